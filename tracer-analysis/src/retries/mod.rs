//! Finds when a wait really began, and whose answer it was for.
//!
//! The kernel sees many waits where the program sees one. A thread that a timer or a signal wakes
//! often goes back to the same wait, and an event loop serves other clients until its answer comes.
//! Each of the kernel's waits is called a *try*.
//!
//! The caller passes each thread's [`KernelWait`]s in order to [`Retries`], which returns the
//! [`LogicalWait`] that each is part of. This module never looks ahead, and knows nothing of critical
//! paths or stalls, which both use it.

mod sites;
#[cfg(test)]
mod tests;
mod tracker;
mod waits;

pub use self::sites::{GilUse, Site, Sites};
pub use self::tracker::Retries;
pub use self::waits::{KernelWait, LogicalWait};
