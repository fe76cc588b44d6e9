use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::fixtures::{call, gap, run, task, wait};
use crate::schema::{Call, Class, Clock, GapReason, Rows, StackId, State, Task, TaskId};

/// Thread 1 is unaccounted for from 10 to 20.
fn with_hole() -> Rows {
    Rows {
        tasks: vec![task(1, 1, "a")],
        runs: vec![run(1, 0, 0, 10, State::Running), run(1, 0, 20, 30, State::Exited)],
        ..Rows::default()
    }
}

#[test]
fn only_a_sched_gap_that_touches_a_hole_excuses_it() {
    let violations = |gap| check_rows(&Rows { gaps: vec![gap], ..with_hole() }, true);
    assert_eq!(
        violations(gap(Class::Sched, 21, 25, None)),
        [
            "thread_id 1: a hole of 10 ns between the run 0..10 of task_id 1 and the run 20..30 of task_id 1"
        ]
    );
    assert_eq!(violations(gap(Class::Sched, 20, 20, None)).len(), 0);
    assert_eq!(violations(gap(Class::Sched, 5, 10, None)).len(), 0);
    assert_eq!(violations(gap(Class::Samples, 10, 20, None)).len(), 1);
    let filtered = Gap { reason: GapReason::Filtered, ..gap(Class::Sched, 10, 20, None) };
    assert_eq!(violations(filtered).len(), 1);
}

#[test]
fn a_thread_may_leave_the_scope_only_by_changing_cgroup() {
    let violations = |cgroup: &str, back| {
        let mut rows = with_hole();
        let outside = Some(cgroup.into());
        rows.tasks.push(Task { task_id: TaskId(2), since: 10, cgroup: outside, ..task(1, 1, "a") });
        rows.tasks.push(Task { task_id: TaskId(3), since: back, ..task(1, 1, "a") });
        rows.runs[1].task_id = TaskId(3);
        check_rows(&rows, true).len()
    };
    assert_eq!(violations("/other", 20), 0);
    assert_eq!(violations("/other", 19), 1);
    assert_eq!(violations("/", 20), 1);
}

#[test]
fn an_unfinished_trace_may_have_holes_after_its_last_flush_but_no_missing_ids() {
    let flushed_at =
        |ts| Rows { clocks: vec![Clock { ts, realtime: 0, boottime: 0 }], ..with_hole() };
    assert_eq!(check_rows(&flushed_at(20), false).len(), 1);
    let mut rows = flushed_at(19);
    assert_eq!(check_rows(&rows, false).len(), 0);
    rows.runs.push(run(-70, 1, 40, 50, State::Exited));
    assert_eq!(check_rows(&rows, false), ["runs.task_id -70 is not in tasks"]);
}

#[test]
fn bad_rows_are_named() {
    let rows = Rows {
        tasks: vec![task(1, 1, "a"), task(2, 2, "b"), task(2, 2, "b")],
        runs: vec![run(1, 3, 0, 10, State::Sleeping), run(2, 3, 9, 12, State::Exited)],
        waits: vec![Wait { stack_id: Some(StackId(4)), ..wait(1, 8, 20, None, 13) }],
        calls: vec![
            call(1, 1, "f", 5, Some(1)),
            Call { cpu_dur: None, ..call(1, 1, "f", 7, Some(-1)) },
        ],
        gaps: vec![gap(Class::Sched, 0, 20, None)],
        ..Rows::default()
    };
    assert_eq!(
        check_rows(&rows, true),
        [
            "thread_id 1: the run 0..10 of task_id 1 and the wait 8..20 of task_id 1 overlap by 2 ns",
            "CPU 3: the run 0..10 of task_id 1 and the run 9..12 of task_id 2 overlap by 1 ns",
            "tasks.task_id 2 appears more than once",
            "calls.call_id 1 appears more than once",
            "waits.stack_id 4 is not in stacks",
            "waits: runq_dur + throttled_dur is 13 but dur is 12 at ts 8",
            "calls: dur is -1 at ts 7",
        ]
    );
}

/// Three threads take turns on one CPU for the given lengths of time, which may be 0.
fn schedule(turns: &[(i32, Nanos)]) -> Rows {
    let mut rows = Rows { tasks: (0..3).map(|id| task(id, id, "t")).collect(), ..Rows::default() };
    let (mut now, mut off_since) = (0, [0; 3]);
    for &(thread, dur) in turns {
        let since = std::mem::replace(&mut off_since[thread as usize], now + dur);
        rows.waits.push(wait(thread.into(), since, now, None, now - since));
        rows.runs.push(run(thread.into(), 0, now, now + dur, State::Preempted));
        now += dur;
    }
    rows
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        failure_persistence: None,
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_schedule_passes_in_any_order_and_fails_when_one_row_is_off_by_one(
        turns in prop::collection::vec((0..3, 0..4i64), 1..900),
        scramble: i64,
        victim: prop::sample::Index,
        error in prop::sample::select(vec![-1, 1]),
    ) {
        // The last three turns put a row after every other.
        let mut rows = schedule(&[&turns[..], &[(0, 1), (1, 1), (2, 1)]].concat());
        let mut wrong = rows.clone();
        wrong.runs[victim.index(turns.len())].dur += error;
        for rows in [&mut rows, &mut wrong] {
            rows.runs.sort_by_key(|run| run.ts.wrapping_mul(scramble));
            rows.waits.sort_by_key(|wait| wait.ts.wrapping_mul(!scramble));
        }
        prop_assert_eq!(check_rows(&rows, true), [""; 0]);
        prop_assert!(!check_rows(&wrong, true).is_empty());
    }
}
