//! What the user asked to probe.

use std::fmt;
use std::str::FromStr;

/// `BINARY:FUNCTION`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub(super) binary: String,
    pub(super) function: String,
}

impl FromStr for Spec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            Some((binary, function)) if !binary.is_empty() && !function.is_empty() => {
                Ok(Self { binary: binary.into(), function: function.into() })
            }
            _ => Err("expected BINARY:FUNCTION, such as ./server:handle_request".into()),
        }
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.binary, self.function)
    }
}
