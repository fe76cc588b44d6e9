//! The flight recorder: recent rows in memory, the rules that make them worth keeping, and the rows
//! of an incident. No clock and no I/O.

mod hangs;
mod incident;
mod pool;
mod rule;
mod schedule;

pub use hangs::{Hangs, Open};
pub use incident::Contents;
pub use pool::Pool;
pub use rule::{Condition, Rule, Rules};
pub use schedule::{Pending, Schedule};
