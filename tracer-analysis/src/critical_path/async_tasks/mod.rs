//! Leads a path through goroutines and other async tasks: from a task to the thread that carries it,
//! to the task that it waits for, and to what keeps its runtime's threads from it.
//!
//! `load` reads their runs and waits into a `history`, and notes in `lives` who created whom. `follow`
//! is the part of the walk that is in a task, with `locks` for a mutex and `executors` for a runtime's queue.
//! `processes` lets a main goroutine stand for its process.
//! For a task that has no such rows, `sightings` finds the stretches that other tables account for.

mod event;
mod executors;
mod follow;
mod history;
mod lives;
mod load;
mod locks;
mod processes;
mod sightings;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

pub(super) use self::history::{TaskHistory, Who};
pub(super) use self::load::load_tasks;
pub(super) use self::sightings::Sightings;
