//! The cells that name tasks and files, which several tables share.

use crate::table::Cell;
use crate::units;
use tracer_analysis::report::{GroupName, Placement};

/// Returns `cc1 4021`, `worker 4021/4023` or `worker 4021 x8`, or across processes `cc1 x120`.
pub fn threads(group: &GroupName) -> Cell {
    let GroupName { comm, place, .. } = group;
    let threads = units::count(group.threads);
    Cell::Text(match (group.pid, group.tid) {
        (Some(pid), Some(tid)) if pid == tid => format!("{comm} {pid}{place}"),
        (Some(pid), Some(tid)) => format!("{comm} {pid}/{tid}{place}"),
        (Some(pid), None) => format!("{comm} {pid} x{threads}{place}"),
        (None, _) if group.threads > 1 => format!("{comm} x{threads}{place}"),
        (None, _) => format!("{comm}{place}"),
    })
}

/// Returns `cc1 4021`, or for several processes `cc1 x120`.
pub fn processes(group: &GroupName) -> Cell {
    let GroupName { comm, place, .. } = group;
    Cell::Text(match group.pid {
        Some(pid) => format!("{comm} {pid}{place}"),
        None => format!("{comm} x{}{place}", units::count(group.processes)),
    })
}

pub fn container(placement: &Placement) -> Option<Cell> {
    placement.label.as_ref().map(Cell::text)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
