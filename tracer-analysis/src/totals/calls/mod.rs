//! Computes the latency of probed calls, for each function.
//!
//! One pass over `calls` fills a [`CallStats`] for each function. Further passes find recursion, and
//! join the counters of each call, only in traces that have them.

mod chosen;
mod counts;
mod read;
mod recursion;
mod slowest;
mod stats;
mod unfinished;

pub use self::counts::count_calls;
pub use self::read::calls;
pub use self::slowest::SlowCall;
pub use self::stats::CallStats;
