//! Sums time by task, stack and activity, for every format of profile.
//!
//! A [`ProfileQuery`] says which time counts. `within` finds when each thread was inside the
//! function or the `route` that the query names, `sums` adds up samples and waits, giving them to the
//! async task that the thread `carried`, and `stacks` reads the stacks that those sums refer to.
//! `entries` joins the three into a [`Profile`], which `tree` can turn
//! into the boxes of a flame graph.
//!
//! Memory grows with the number of distinct sums and of the calls or requests of that name, not
//! with the number of samples or waits. This module knows no file format.

mod activity;
mod carried;
mod entries;
mod kind;
mod query;
mod route;
mod stacks;
mod sums;
mod tree;
mod within;

pub use self::entries::{Entry, Profile};
pub use self::kind::Kind;
pub use self::query::{ProfileQuery, Reason, Time};
pub use self::route::RouteCoverage;
