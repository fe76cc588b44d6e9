//! The names of a recording's requests.

/// The names that all connections share, so that their number is bounded.
#[derive(Default)]
pub struct Names {}
