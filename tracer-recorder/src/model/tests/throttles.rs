//! Tests of CPU quotas. Thread 10 waits on the `cfs_rq` `APP`, whose parent is `POD`.

use bytemuck::{Zeroable, cast_slice};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::script::*;
use crate::records::*;
use tracer_format::schema::{Class, Nanos, Rows};

const APP: u64 = 0xa000;
const POD: u64 = 0xb000;
const RUNNABLE: Status = Status::plain(Status::RUNNABLE);
const SLEEPING: Status = Status::plain(Status::SLEEPING);
const BOTH: u8 = ThrottledWait::TIMED | ThrottledWait::ALL_REPORTED;

impl Script {
    /// Thread 10 leaves CPU 0 at time 200.
    fn leaving_as(status: Status) -> Self {
        let mut script = Self::starting_with([running(10, 0)]);
        script.at(200, 0, switch(10, status, IDLE));
        script
    }

    fn throttle(&mut self, ts: u64, queue: u64, phase: u8, since: u64, until: u64) {
        let (kind, stamp) = (kind::THROTTLED, since);
        let record = Throttled { kind, phase, queue, stamp, since, until, ..Throttled::zeroed() };
        let path: &[u8] = if queue == APP { b"app\0pod\0" } else { b"pod\0" };
        self.with_tail(ts, 0, record, path);
    }

    fn ended(&mut self, queue: u64, since: u64, until: u64) {
        self.throttle(until, queue, Throttled::ENDED, since, until);
    }

    fn throttled_wait(&mut self, ts: u64, cpu: u32, flags: u8, since: u64, dur: u64) {
        let throttled_wait = ThrottledWait {
            kind: kind::THROTTLED_WAIT,
            flags,
            key: key(10),
            since,
            dur,
            ..ThrottledWait::zeroed()
        };
        self.with_tail(ts, cpu, throttled_wait, cast_slice(&[APP, POD]));
    }

    /// Ends the trace with a task scan that finds thread 10.
    fn end_with_task_scan(mut self, ts: u64) -> Rows {
        let thread = Resync { kind: kind::TASK_SCANNED, key: key(10), ..Resync::zeroed() };
        self.at(ts, CPUS, TaskScanned { thread, ..TaskScanned::zeroed() });
        self.tick(ts);
        self.replay(4096, |_| {})
    }
}

/// Returns `runq_dur` and `throttled_dur` of each wait.
fn splits(rows: &Rows) -> Vec<(Option<Nanos>, Option<Nanos>)> {
    rows.waits.iter().map(|wait| (wait.runq_dur, wait.throttled_dur)).collect()
}

fn throttles(rows: &Rows) -> Vec<(Nanos, Nanos, &str)> {
    rows.throttles.iter().map(|row| (row.ts, row.dur, row.cgroup.as_deref().unwrap())).collect()
}

fn gaps(rows: &Rows) -> Vec<(Nanos, Nanos, Class)> {
    rows.gaps.iter().map(|gap| (gap.ts, gap.dur, gap.class)).collect()
}

#[test]
fn a_wait_with_no_record_of_throttling_was_not_throttled_unless_the_kernel_cannot_say() {
    for (throttling, expected) in [(true, Some(0)), (false, None)] {
        let mut script = Script::leaving_as(RUNNABLE);
        script.throttling = throttling;
        script.at(300, 0, switch(IDLE, RUNNABLE, 10));
        assert_eq!(splits(&script.end(400)), [(Some(100), expected)]);
    }
}

#[test]
fn a_wait_is_blocked_then_throttled_then_queued() {
    for (flags, dur) in [(BOTH, 300), (ThrottledWait::ALL_REPORTED, 7)] {
        let mut script = Script::leaving_as(SLEEPING);
        script.ended(POD, 250, 700);
        script.throttled_wait(750, 0, flags, 400, dur);
        let wake = Wake::new(Wake::TIMER, 350);
        script.at(750, 0, Switch { wake, ..switch(IDLE, RUNNABLE, 10) });
        let rows = script.end(800);
        assert_eq!(splits(&rows), [(Some(50), Some(300))]);
        assert_eq!(throttles(&rows), [(250, 450, "/pod")]);
    }
}

#[test]
fn without_its_wakeup_a_wait_has_no_split() {
    let mut script = Script::leaving_as(SLEEPING);
    script.throttled_wait(750, 0, BOTH, 400, 300);
    script.at(750, 0, switch(IDLE, RUNNABLE, 10));
    assert_eq!(splits(&script.end(800)), [(None, None)]);
}

#[test]
fn throttled_times_on_both_sides_of_a_migration_add_up() {
    let mut script = Script::leaving_as(RUNNABLE);
    script.throttled_wait(500, 0, BOTH, 200, 250);
    script.throttled_wait(900, 1, BOTH, 500, 390);
    script.at(900, 1, switch(IDLE, RUNNABLE, 10));
    assert_eq!(splits(&script.end(950)), [(Some(60), Some(640))]);
}

#[test]
fn a_throttle_that_two_cpus_report_has_one_row() {
    let mut script = Script::leaving_as(RUNNABLE);
    script.throttle(210, APP, Throttled::ONGOING, 200, 1000);
    script.ended(APP, 200, 500);
    script.throttle(501, APP, Throttled::ONGOING, 200, 1000);
    script.throttle(502, APP, Throttled::ENDED, 200, 502);
    assert_eq!(throttles(&script.end(600)), [(200, 300, "/pod/app")]);
}

#[test]
fn a_throttle_whose_end_was_not_seen_is_a_gap_and_only_a_clock_can_split_its_wait() {
    for (flags, split) in
        [(BOTH, (Some(50), Some(350))), (ThrottledWait::ALL_REPORTED, (Some(400), None))]
    {
        let mut script = Script::leaving_as(RUNNABLE);
        script.throttle(600, APP, Throttled::ENDED_UNSEEN, 200, 600);
        script.throttled_wait(600, 0, flags, 200, 350);
        script.at(600, 0, switch(IDLE, RUNNABLE, 10));
        let rows = script.end(700);
        assert_eq!((splits(&rows), throttles(&rows)), (vec![split], vec![]));
        assert_eq!(gaps(&rows), [(200, 400, Class::Throttles)]);
    }
}

#[test]
fn a_lifted_quota_ends_with_its_clock_unless_an_ancestor_kept_that_running() {
    const MS: u64 = 1_000_000;
    for (pod_until, rows_of_app) in [(5 * MS, 1), (20 * MS, 0)] {
        let mut script = Script::leaving_as(RUNNABLE);
        script.ended(POD, 300, pod_until);
        script.throttle(21 * MS, APP, Throttled::RELEASED, 200, 20 * MS);
        let rows = script.end(30 * MS);
        assert_eq!((rows.throttles.len(), rows.gaps.len()), (1 + rows_of_app, 1 - rows_of_app));
    }
}

#[test]
fn throttled_time_that_no_clock_or_complete_rows_explain_is_unknown() {
    for (flags, row) in [(0, true), (ThrottledWait::ALL_REPORTED, false)] {
        let mut script = Script::leaving_as(RUNNABLE);
        if row {
            script.ended(APP, 200, 500);
        }
        script.throttled_wait(600, 0, flags, 200, 300);
        script.at(600, 0, switch(IDLE, RUNNABLE, 10));
        assert_eq!(splits(&script.end(700)), [(Some(400), None)]);
    }
}

#[test]
fn a_wait_and_a_throttle_are_clipped_to_the_start() {
    let mut script = Script::starting_with([task(10)]);
    script.throttle(60, APP, Throttled::ONGOING, 10, 1000);
    script.ended(APP, 10, 300);
    script.throttled_wait(320, 0, BOTH, 60, 240);
    script.at(320, 0, switch(IDLE, RUNNABLE, 10));
    let rows = script.end(400);
    assert_eq!(splits(&rows), [(Some(20), Some(200))]);
    assert_eq!(throttles(&rows), [(100, 200, "/pod/app")]);
}

#[test]
fn a_wait_and_a_throttle_are_clipped_to_the_end() {
    let mut script = Script::leaving_as(RUNNABLE);
    script.stop(500);
    script.throttle(550, APP, Throttled::ONGOING, 230, 1000);
    script.throttled_wait(550, 0, BOTH, 200, 320);
    let rows = script.end_with_task_scan(560);
    assert_eq!(splits(&rows), [(Some(30), Some(270))]);
    assert_eq!(throttles(&rows), [(230, 270, "/pod/app")]);
}

#[test]
fn a_throttle_that_missed_its_refill_is_not_taken_to_last_to_the_end() {
    let mut script = Script::leaving_as(SLEEPING);
    script.throttle(210, APP, Throttled::ONGOING, 200, 400);
    let rows = script.end(900);
    assert_eq!((throttles(&rows), gaps(&rows)), (vec![], vec![(200, 700, Class::Throttles)]));
}

#[test]
fn waits_on_either_side_of_a_gap_have_no_split() {
    let mut script = Script::leaving_as(RUNNABLE);
    let resync = Resync { kind: kind::RESYNC, key: key(10), ..Resync::zeroed() };
    script.throttled_wait(800, 0, BOTH, 500, 250);
    script.at(800, 0, Resync { lost_at: 400, since: 500, status: RUNNABLE, ..resync });
    script.at(800, 0, switch(IDLE, RUNNABLE, 10));
    assert_eq!(splits(&script.end(900)), [(Some(200), None), (Some(300), None)]);
}

#[test]
fn a_thread_that_enters_the_scope_runnable_has_no_split_for_that_wait() {
    let mut script = Script::starting_with([]);
    script.at(200, 0, Task { cause: Task::MOVED, ..task(10) });
    script.at(300, 0, switch(IDLE, RUNNABLE, 10));
    assert_eq!(splits(&script.end(400)), [(Some(100), None)]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

    /// Each queue alternates between free and throttled, for these lengths.
    #[test]
    fn nested_throttles_count_once(
        lengths in prop::array::uniform2(prop::collection::vec((1..40u64, 1..40u64), 1..8)),
        woken in 200..260u64,
    ) {
        let mut ends = Vec::new();
        for (queue, lengths) in [APP, POD].into_iter().zip(lengths) {
            let mut at = 260;
            for (free, throttled) in lengths {
                ends.push((at + free + throttled, at + free, queue));
                at += free + throttled;
            }
        }
        ends.sort_unstable();
        let mut script = Script::leaving_as(SLEEPING);
        ends.iter().for_each(|&(until, since, queue)| script.ended(queue, since, until));
        script.throttled_wait(1000, 0, ThrottledWait::ALL_REPORTED, woken, 0);
        let wake = Wake::new(Wake::TIMER, 1000 - woken);
        script.at(1000, 0, Switch { wake, ..switch(IDLE, RUNNABLE, 10) });
        let rows = script.end(1100);

        let is_throttled = |ts: &u64| ends.iter().any(|(until, since, _)| (since..until).contains(&ts));
        let throttled = (woken..1000).filter(is_throttled).count() as Nanos;
        prop_assert_eq!(splits(&rows), [(Some(1000 - woken as Nanos - throttled), Some(throttled))]);
        prop_assert_eq!(rows.throttles.len(), ends.len());
    }
}
