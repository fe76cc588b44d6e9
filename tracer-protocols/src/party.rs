//! The two ends of a connection.

use tracer_format::schema::Side;

/// A [`Side`] that is always one of the two, and so can index a pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    Client,
    Server,
}

impl Party {
    pub fn other(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }
}

impl From<Side> for Party {
    fn from(side: Side) -> Self {
        if side == Side::Server { Self::Server } else { Self::Client }
    }
}

impl From<Party> for Side {
    fn from(party: Party) -> Self {
        if party == Party::Server { Self::Server } else { Self::Client }
    }
}
