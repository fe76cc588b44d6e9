//! The words about disks that several commands share.

use crate::units;
use tracer_analysis::IoLimit;

/// Returns a label such as `io.max of /db: writes to vda at 1.00 MiB/s`.
pub fn limit(IoLimit { cgroup, device, is_write, bps, iops }: &IoLimit) -> String {
    let whose = cgroup.as_ref().map(|path| format!(" of {path}")).unwrap_or_default();
    let what = if *is_write { "writes to" } else { "reads from" };
    let bps = bps.map(|bps| format!("{}/s", units::size(bps.unsigned_abs())));
    let iops = iops.map(|iops| format!("{} IOPS", units::count(iops.unsigned_abs())));
    let rates = Vec::from_iter(bps.into_iter().chain(iops)).join(" and ");
    let at = if rates.is_empty() { "" } else { " at " };
    format!("io.max{whose}: {what} {device}{at}{rates}")
}
