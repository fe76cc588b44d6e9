//! Tests of the time that is taken from runs, and of waits for memory.

use bytemuck::Zeroable;

use super::script::*;
use crate::records::{MemoryLimit, Status, Taken, kind, stall};
use tracer_format::check::check_rows;
use tracer_format::schema::{Rows, WaitReason};

const MS: u64 = 1_000_000;
const PREEMPTED: Status = Status::plain(Status::RUNNABLE);
const FAULTING: Status =
    Status { flags: Status::IN_FAULT | Status::IOWAIT, ..Status::plain(Status::UNINTERRUPTIBLE) };

fn taken(since: u64) -> Taken {
    Taken { kind: kind::TAKEN, key: key(10), since, ..Taken::zeroed() }
}

/// Returns each run's end and its `irq_dur`, in milliseconds.
fn interrupts(rows: &Rows) -> Vec<[i64; 2]> {
    assert_eq!(check_rows(rows, true), [""; 0]);
    let ms = |nanos: i64| nanos / MS as i64;
    rows.runs.iter().map(|run| [ms(run.ts + run.dur), ms(run.irq_dur.unwrap())]).collect()
}

#[test]
fn a_burst_in_a_long_run_gets_a_row_of_its_own() {
    let mut script = Script::starting_with([running(10, 0)]);
    for tick in (300..400).step_by(4) {
        script.at((tick + 4) * MS, 0, Taken { irq: 2 * MS, ..taken(tick * MS) });
    }
    assert_eq!(interrupts(&script.end(900 * MS)), [[300, 0], [400, 50], [900, 0]]);
}

#[test]
fn what_reaches_back_past_a_flush_is_kept_and_fits_its_rows() {
    let mut script = Script::starting_with([running(10, 0)]);
    script.tick(10 * MS);
    script.at(11 * MS, 0, Taken { irq: 4 * MS, ..taken(7 * MS) });
    script.tick(12 * MS);
    assert_eq!(interrupts(&script.end(20 * MS)), [[10, 0], [12, 2], [20, 2]]);
}

#[test]
fn stolen_time_is_unknown_until_a_hypervisor_reports_some() {
    let mut script = Script::starting_with([running(10, 0)]);
    script.tick(200);
    script.at(300, 0, Taken { steal: 80, reclaim: 90, ..taken(200) });
    let runs = script.end(300).runs;
    let parts = Vec::from_iter(runs.iter().map(|run| (run.steal_dur, run.reclaim_dur)));
    assert_eq!(parts, [(None, Some(0)), (Some(80), Some(20))]);
}

#[test]
fn a_stall_belongs_to_the_wait_that_begins_with_it_and_names_the_limit() {
    let mut script = Script::starting_with([running(10, 0)]);
    let limit = MemoryLimit { kind: kind::MEMORY_LIMIT, key: key(10), ..MemoryLimit::zeroed() };
    script.with_tail(150, 0, limit, b"app\0pod\0");
    let stalls = [stall::SWAP, stall::NONE, stall::PENALTY, stall::DIRTY_PAGES];
    for (ts, stall) in (200..).step_by(100).zip(stalls) {
        if stall != stall::NONE {
            script.at(ts, 0, Taken { stall, ..taken(ts) });
        }
        script.at(ts, 0, switch(10, FAULTING, IDLE));
        script.at(ts + 10, 0, switch(IDLE, PREEMPTED, 10));
    }
    let waits = script.end(900).waits;
    let causes = waits
        .iter()
        .map(|it| (it.reason.unwrap(), it.detail.as_deref(), it.limit_cgroup.as_deref()));
    assert_eq!(
        Vec::from_iter(causes),
        [
            (WaitReason::Memory, Some("swap"), Some("/pod/app")),
            (WaitReason::PageFault, Some("major_fault"), None),
            // The limit is not `memory.high`, so it imposes no penalty.
            (WaitReason::Memory, None, None),
            (WaitReason::Writeback, Some("dirty_pages"), None),
        ]
    );
}
