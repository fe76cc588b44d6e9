//! Puts into a sentence why a path waited for a disk.

use crate::disks::limit;
use crate::units::duration;
use tracer_analysis::explain::{DiskCause, DiskFinding, PathTree};

pub fn sentence(tree: &PathTree, DiskFinding { time, device, cause }: &DiskFinding) -> String {
    let time = format!("{} ({:.0}%)", duration(*time), tree.share(*time));
    let behind = |whose: &str| format!("For {time} the disk {device} was busy with {whose}.");
    match cause {
        DiskCause::Traffic(who) => behind(&format!("the traffic of {who}")),
        DiskCause::Crowd(who) => behind(&format!("the traffic of many others, most of all {who}")),
        DiskCause::Unnamed => behind("other traffic, whose cause the trace does not show"),
        DiskCause::Limit(held) => {
            format!("For {time} an I/O limit held its requests back ({}).", limit(held))
        }
        DiskCause::Journal => format!(
            "The disk {device} took {time} over its requests and the file system's journal; the trace shows no neighbor that accounts for that."
        ),
        DiskCause::Own => format!(
            "The disk {device} took {time} over that process's own requests; the trace shows no other traffic that accounts for that."
        ),
    }
}
