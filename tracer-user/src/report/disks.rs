//! The text table of disk requests.

use super::labels;
use crate::table::{Cell, Table};
use tracer_analysis::report::DiskRow;

pub const LEGEND: &str = "
P50, P99 and MAX are a request's whole time, and QUEUED is the share of that before the disk got it.
Others' requests are recorded only while the scope uses that disk.
";

pub fn table(rows: &[DiskRow]) -> Table<'_> {
    let bytes = |bytes: i64| Cell::Size(bytes.unsigned_abs());
    let count = |count: u64| (count > 0).then_some(Cell::Count(count));
    Table::of(rows)
        .show("DISK", |row| Cell::text(&row.device))
        .show("PID", |row| row.pid.map(Cell::int))
        .show("COMM", |row| Cell::text(&row.comm))
        .show("CONTAINER", |row| labels::container(&row.placement))
        .sparse()
        .show("READ", move |row| bytes(row.read_bytes))
        .show("WRITTEN", move |row| bytes(row.write_bytes))
        .show("REQUESTS", |row| Cell::Count(row.requests))
        .show("FLUSHES", move |row| count(row.flushes))
        .sparse()
        .show("THROTTLED", move |row| count(row.throttled))
        .sparse()
        .show("P50", |row| row.p50_dur.map(Cell::Dur))
        .show("P99", |row| row.p99_dur.map(Cell::Dur))
        .show("MAX", |row| Cell::Dur(row.max_dur))
        .show("QUEUED", |row| row.queue_dur.map(|dur| Cell::Share(dur, row.dur)))
        .show("CGROUP", |row| row.cgroup.as_ref().filter(|_| row.pid.is_none()).map(Cell::text))
        .sparse()
        .done()
}
