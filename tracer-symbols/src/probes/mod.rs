//! Finds where a function can be probed safely.
//!
//! A call is timed from a probe at its entry to one at the instruction by which it leaves; the
//! stack pointer is the same at both. A breakpoint in the wrong place corrupts the program and a
//! missed exit is a wrong answer, so a function that is in any doubt is refused.
//!
//! The `planner` takes each `spec` that the user typed through these steps. `files` finds the
//! binaries, `image` reads one, and `decode` gives its instructions. `hazards` refuses the functions
//! that a probe would break or time wrongly. `flow` follows the others to their entries and exits,
//! and `usdt` finds static probes. The result is a [`Plan`]. Nothing here attaches a probe, or knows
//! what becomes of its hits.

mod arg_types;
pub mod cookies;
mod decode;
mod files;
mod flow;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod hazards;
mod image;
mod plan;
mod planner;
mod site;
mod spec;
mod spelling;
#[cfg(test)]
mod tests;
mod usdt;

pub use arg_types::ArgTypes;
pub use files::identity::InodeIdentity;
pub use files::processes::{has_moved, runs};
pub use files::watched::WatchedPaths;
pub use plan::{Function, Plan, ProbedFile};
pub use planner::candidates::Candidate;
pub use planner::listing::{Listed, Listing, list};
pub use planner::{openssl, plan, plan_new, runtimes};
pub use site::{Exit, Kind, Site};
pub use spec::{ProbeRequest, SpanSpec, Spec};
pub use spelling::nearest;
