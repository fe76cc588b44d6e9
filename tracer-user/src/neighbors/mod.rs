//! `tracer neighbors`: who kept whom waiting for a CPU or a disk.
//!
//! This module turns flags into a question for `tracer_analysis::neighbors`, and prints the answer.
//! `tables` has the text tables and the notes, which the HTML report uses too.

mod command;
mod disks;
mod tables;
#[cfg(test)]
mod tests;

pub use self::command::{Args, run};
pub use self::tables::{caveats, charges, label, victims};
