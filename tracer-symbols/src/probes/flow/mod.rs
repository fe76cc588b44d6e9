//! Follows a function's control flow, to find the instructions at which its calls begin and end.
//!
//! `body` gathers all of the function's code, `entry` chooses the entry site, and `sites` finds every
//! exit. Any jump that cannot be accounted for is an error. `go` and `go_panics` add what Go's runtime
//! does to a call. Nothing here knows how the function was named or chosen.

pub(super) mod body;
mod entry;
mod go;
pub(super) mod go_panics;
pub(super) mod sites;
