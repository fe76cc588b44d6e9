//! Learns the habits of async tasks: where they park, and at which of those points they are idle.
//!
//! Most tasks live too briefly to have habits of their own, so all tasks of one name in one service
//! are taken together. `points` gathers their waits, `shapes` reads what the stacks show, and
//! `idleness` decides. `carriers` tells which threads only wait for a task to run. Memory grows
//! with the number of names and stacks, and not with the number of tasks.

mod carriers;
mod idleness;
mod points;
mod shapes;
mod split;

pub use self::carriers::Carriers;
pub use self::points::{Point, Points};
pub use self::split::{Parts, async_gaps, task_name};
