//! Computes the rate, errors and latency of requests.
//!
//! A *service* is the processes that share a name and a container. One pass over `requests` sums
//! them by name, side and service (`groups`). A second pass sums them by who called whom
//! (`callers`). Both keep their figures in a `latency`.

mod callers;
mod chosen;
mod groups;
mod latency;

pub use self::callers::{Edge, Party, callers};
pub use self::chosen::{Services, chosen, end, is_chosen};
pub use self::groups::{RequestGroup, RequestGroups, Waiting};
pub use self::latency::Latency;
