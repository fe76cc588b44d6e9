//! The input of every analysis: a trace, narrowed to a window of time and to some tasks.
//!
//! The caller's [`Moment`]s become a [`Window`], and its [`Filter`] marks the chosen rows of `tasks`.
//! A [`Selection`] holds both with the trace, and an analysis reads rows through it. This module
//! must not know what any analysis computes.

mod clock;
mod containers;
mod filter;
mod input;
mod launched;
mod moment;
mod moment_text;
mod off_cpu;
mod recorder;
mod split;
mod task;
mod tasks;
mod throttles;
mod window;

pub use self::clock::WallClock;
pub use self::filter::Filter;
pub use self::input::Selection;
pub(crate) use self::launched::Launched;
pub use self::moment::Moment;
pub use self::moment_text::{InvalidMoment, is_whole_minute, parse_moment};
pub use self::off_cpu::OffCpu;
pub(crate) use self::split::Split;
pub use self::task::Task;
pub(crate) use self::tasks::Tasks;
pub use self::tasks::{Group, Grouping};
pub(crate) use self::throttles::Throttles;
pub use self::window::Window;
