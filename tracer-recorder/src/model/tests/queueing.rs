//! Tests of what a wait says about its run queues, tasks outside the scope, and the freezer.

use bytemuck::Zeroable;
use syscalls::Sysno;

use super::script::*;
use crate::records::{
    Arrival, Frozen, Queued, Resync, Status, Switch, Task, TaskScanned, Wake, kind,
};
use tracer_format::check::check_rows;
use tracer_format::schema::{Wait, WaitReason};

const PREEMPTED: Status = Status::plain(Status::RUNNABLE);

fn asleep() -> Status {
    blocked_in(Status::SLEEPING, Sysno::futex)
}

/// Thread 10 blocks at 200, is woken at 300 and runs on CPU 1 at 500, just after this record.
fn after(queued: Queued) -> Wait {
    let mut script = Script::starting_with([running(10, 0)]);
    script.at(200, 0, switch(10, asleep(), IDLE));
    script.at(500, 1, Queued { kind: kind::QUEUED, key: key(10), ..queued });
    script.at(500, 1, Switch { wake: Wake::new(Wake::TIMER, 200), ..switch(IDLE, PREEMPTED, 10) });
    script.end(600).waits.remove(0)
}

#[test]
fn only_a_move_since_the_wakeup_counts_and_an_unseen_one_has_no_place() {
    let moved = |migrated_at| {
        let wait = after(Queued { migrations: 1, first_cpu: 2, migrated_at, ..Queued::zeroed() });
        (wait.migrations, wait.first_cpu, wait.migrated_ts)
    };
    assert_eq!(moved(400), (Some(1), Some(2), Some(400)));
    assert_eq!(moved(250), (Some(0), None, None));
    assert_eq!(moved(0), (Some(1), None, None));
}

/// This happens under `sched_ext`, where the fair scheduler's queues never show as throttled.
#[test]
fn a_quota_that_is_not_shown_has_no_share() {
    let share = |maybe_throttled| {
        let wait = after(Queued { maybe_throttled, ..Queued::zeroed() });
        (wait.runq_dur, wait.throttled_dur, wait.maybe_throttled)
    };
    assert_eq!(share(1), (Some(200), None, Some(true)));
    assert_eq!(share(0), (Some(200), Some(0), Some(false)));
}

#[test]
fn only_a_census_says_where_a_thread_starves_at_the_end() {
    let mut script = Script::starting_with([task(10), task(11)]);
    script.stop(500);
    let thread = Resync { kind: kind::TASK_SCANNED, key: key(10), ..Resync::zeroed() };
    script.at(501, CPUS, TaskScanned { thread, arrival: Arrival { cpu: 3, ..Arrival::zeroed() } });
    script.tick(502);
    let waits = script.replay(4096, |_| {}).waits;
    let places = Vec::from_iter(waits.iter().map(|wait| (wait.migrations, wait.first_cpu)));
    assert_eq!(places, [(Some(0), Some(3)), (None, None)]);
}

#[test]
fn an_out_of_scope_run_is_rounded_down_and_begins_after_the_last_run_on_its_cpu() {
    const SECOND: u64 = 1_000_000_000;
    for (ran, kept) in [
        (999, None),
        (3_000_999, Some(3_000_000)),
        (524_287_999, Some(524_287_000)),
        (7 * SECOND + 999_999, Some(7 * SECOND)),
        (u64::MAX, Some(10 * SECOND)),
    ] {
        let mut script = Script::starting_with([running(10, 0), Task { flags: 0, ..task(20) }]);
        script.at(SECOND, 0, switch(10, PREEMPTED, IDLE));
        let mut handover = switch(20, Status::zeroed(), 10);
        handover.set_prev_dur(ran);
        script.at(11 * SECOND, 0, handover);
        assert_eq!(script.end(12 * SECOND).waits[0].prev_dur, kept.map(|dur| dur as i64));
    }
}

#[test]
fn a_thread_that_is_frozen_while_asleep_has_its_wait_split() {
    let frozen = |thread, status| Frozen {
        kind: kind::FROZEN,
        key: key(thread),
        status,
        ..Frozen::zeroed()
    };
    let mut script = Script::starting_with([Task { status: asleep(), ..task(10) }, task(11)]);
    // Thread 11 is runnable, and the second record says nothing new.
    for (ts, thread) in [(200, 10), (200, 11), (250, 10)] {
        script.at(ts, CPUS, frozen(thread, Status::frozen()));
    }
    script.at(400, CPUS, frozen(10, asleep()));
    script.at(450, CPUS, frozen(10, Status::frozen()));
    script.at(500, 0, Switch { wake: Wake::new(Wake::TASK, 10), ..switch(IDLE, PREEMPTED, 10) });
    let rows = script.end(600);
    assert_eq!(
        timeline(&rows, 10),
        [
            "100-200 wait sleeping cut",
            "200-400 wait stopped cut",
            "400-450 wait sleeping cut",
            "450-500 wait stopped",
            "500-600 run running"
        ]
    );
    assert_eq!(timeline(&rows, 11), ["100-600 wait preempted cut"]);
    assert_eq!(rows.waits[1].reason, Some(WaitReason::Frozen));
    assert_eq!(check_rows(&rows, true), [""; 0]);
}
