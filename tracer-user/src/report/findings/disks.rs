//! Waits for a disk that a neighbor's traffic or an I/O limit caused.

use anyhow::Result;

use super::Context;
use crate::disks::limit;
use crate::neighbors::label;
use crate::units::duration;
use tracer_analysis::neighbors::{DiskCharge, DiskCulprit, Unit, disk_neighbors};
use tracer_analysis::report::Finding;
use tracer_format::schema::WaitReason;

pub fn find(context: &Context) -> Result<Vec<Finding>> {
    if !context.may_matter(&[WaitReason::Disk, WaitReason::PageFault]) {
        return Ok(Vec::new());
    }
    let found = disk_neighbors(context.selection, Unit::Container)?;
    let finding = |charge: &DiskCharge| {
        let victim = &found.victims[charge.victim];
        let (who, dur, device) =
            (label(&victim.group), duration(charge.dur), charge.device.as_ref()?);
        let behind = |culprit: &str| {
            format!("{who} waited {dur} for the disk {device}, behind the traffic of {culprit}.")
        };
        let text = match &charge.culprit {
            // The processes of one program, such as a build's compilers, only compete with themselves.
            DiskCulprit::Neighbor(culprit) if culprit.name != victim.group.name => {
                behind(&label(culprit))
            }
            DiskCulprit::Cgroup(path) => behind(&format!("the cgroup {path}")),
            DiskCulprit::Limit(held) => {
                format!("An I/O limit held {who} back for {dur} ({}).", limit(held))
            }
            _ => return None,
        };
        let command = context.command("neighbors", "--resource disk");
        let matters = charge.dur >= context.min_delay().max(victim.waited / 3);
        matters.then_some(Finding { kind: "disk", text, command, dur: Some(charge.dur) })
    };
    Ok(found.charges.iter().filter_map(finding).collect())
}
