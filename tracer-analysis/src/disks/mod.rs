//! Finds whose traffic a wait for a disk stood behind, or which limit held it.
//!
//! `catalog` reads `disk_io` once for its names and for how quick each device usually is. `log` reads
//! it again, and keeps the requests around the wait at hand. `awaited` finds the request that a wait
//! was for, and `blame` divides the wait's time. `neighbors`, `explain` and `report` sum the results.

mod awaited;
mod blame;
mod catalog;
mod log;
#[cfg(test)]
mod tests;

pub(crate) use self::awaited::DiskWait;
pub(crate) use self::blame::{DiskBlame, DiskHolder};
pub use self::catalog::IoLimit;
pub(crate) use self::catalog::Owner;
