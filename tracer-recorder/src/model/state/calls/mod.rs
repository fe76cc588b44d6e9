//! The calls and spans that have begun and not ended.
//!
//! An [`OpenCall`] lies on the `stack` of a thread or a goroutine, or in a list of spans; `owners`
//! has those for each thread and process. A call that ends without an exit is passed to a callback,
//! so nothing here makes rows.

mod checks;
mod open;
mod owners;
mod stack;

pub use checks::{RecentWaits, StackInterval};
pub use open::{Clocks, OpenCall, Presence, is_function, is_in_kernel};
pub use owners::{ProcessCalls, ThreadCalls};
