//! Where rows end without an event: at losses, exits, execs and limits.

use tracer_format::schema::{AsyncId, GapReason, OptionalClass};

use super::*;
use crate::model::Publish;
use crate::model::async_tasks::cuts::MAX_ASYNC_TASKS;
use crate::model::async_tasks::open_rows::MAX_OPEN_ASYNC_WAITS;
use crate::records::{
    Boundary, ClassToggled, Exit, Loss, Skipped, Task, Tick, class, synthetic_kind,
};

fn loss(class: u8, phase: u8, last: u64) -> Loss {
    Loss { kind: kind::LOSS, class, phase, total: 1, last, ..Loss::zeroed() }
}

fn one_runs_and_one_is_parked() -> Script {
    let mut script = script();
    send(&mut script, &[(200, B, event(START, 2)), (210, B, event(PARK, 2))]);
    send(&mut script, &[(220, A, event(START, 1))]);
    script
}

#[test]
fn a_loss_cuts_every_task_until_its_next_event_after_the_gap() {
    let mut script = one_runs_and_one_is_parked();
    script.at(300, 3, loss(class::ASYNC, Loss::BEGINS, 300));
    script.at(400, 3, loss(class::ASYNC, Loss::ENDED, 300));
    send(&mut script, &[(350, A, event(PARK, 1)), (500, A, event(START, 1))]);
    send(&mut script, &[(600, A, event(READY, 2))]);
    let rows = finish(script, 1000);
    assert_eq!(life(&rows, 1), ["220-300 on 10 unknown", "500-1000 on 10 running"]);
    let parked = ["210-300 parked cut", "500-1000 parked ready 600 by task 1 on 10 cut"];
    assert_eq!(life(&rows, 2)[1..], parked);
    assert_eq!(
        Vec::from_iter(rows.gaps.iter().map(|it| (it.ts, it.dur, it.lost))),
        [(300, 100, Some(1))]
    );
}

#[test]
fn a_loss_whose_end_is_never_marked_hides_only_a_few_milliseconds() {
    let mut script = script();
    script.at(300, 3, loss(class::ASYNC, Loss::BEGINS, 300));
    send(&mut script, &[(4_000_000, A, event(START, 1)), (5_000_000, B, event(START, 2))]);
    script.at(6_000_000, 3, loss(class::ASYNC, Loss::ONGOING, 300));
    let rows = finish(script, 7_000_000);
    assert_eq!((life(&rows, 1).len(), life(&rows, 2).len()), (0, 1));
    assert_eq!(rows.gaps[0].ts + rows.gaps[0].dur, 1 << 22);
}

#[test]
fn other_classes_losses_and_a_process_without_probes_cut_nothing() {
    let mut script = one_runs_and_one_is_parked();
    script.at(300, 3, loss(class::SCHED, Loss::BEGINS, 300));
    script.at(
        400,
        3,
        Skipped::new(class::ASYNC, Skipped::NOT_PROBED, Skipped::ALL_CPUS, 150..400, 0),
    );
    assert_eq!(life(&finish(script, 1000), 1), ["220-1000 on 10 running"]);
}

#[test]
fn only_the_process_that_loses_its_probes_is_cut() {
    let mut script = one_runs_and_one_is_parked();
    send(&mut script, &[(250, OTHER, event(START, 3))]);
    script.at(300, 3, crate::records::Unprobed::new(300, A));
    let gap = Skipped::new(class::ASYNC, Skipped::NOT_PROBED, Skipped::ALL_CPUS, 300..500, 0);
    script.at(500, 3, gap);
    send(&mut script, &[(500, A, event(START, 1))]);
    let rows = finish(script, 1000);
    assert_eq!(life(&rows, 1), ["220-300 on 10 running", "500-1000 on 10 running"]);
    assert_eq!(life(&rows, 2)[1..], ["210-300 parked cut"]);
    assert_eq!(life(&rows, 3), ["250-1000 on 12 running"]);
}

#[test]
fn no_row_spans_a_time_in_which_the_class_was_disabled() {
    let mut script = one_runs_and_one_is_parked();
    script.toggle_class(300, OptionalClass::Async, ClassToggled::OFF);
    script.toggle_class(400, OptionalClass::Async, ClassToggled::ON);
    send(&mut script, &[(350, A, event(START, 2)), (500, A, event(START, 1))]);
    let rows = finish(script, 1000);
    assert_eq!(life(&rows, 1), ["220-300 on 10 running", "500-1000 on 10 running"]);
    assert_eq!(life(&rows, 2)[1..], ["210-300 parked cut"]);
    assert_eq!(rows.async_runs.last().unwrap().async_id, rows.async_runs[1].async_id);
}

#[test]
fn the_last_thread_takes_the_parked_tasks_with_it() {
    let mut script = one_runs_and_one_is_parked();
    for (ts, thread) in [(300, A), (400, B)] {
        script.at(
            ts,
            cpu_of(thread),
            Exit { kind: kind::EXIT, key: key(thread), ..Exit::zeroed() },
        );
    }
    let rows = finish(script, 1000);
    assert_eq!(life(&rows, 1), ["220-300 on 10 exited"]);
    assert_eq!(life(&rows, 2)[1..], ["210-400 parked cut"]);
}

#[test]
fn a_number_means_another_task_after_an_exec_in_another_process_or_in_another_runtime() {
    let mut script = one_runs_and_one_is_parked();
    script.at(300, 0, Task { cause: Task::EXECED, ..running(A, 0) });
    let in_tokio = AsyncEvent { runtime: async_runtime::TOKIO, ..event(START, 1) };
    send(
        &mut script,
        &[(400, A, event(START, 1)), (410, OTHER, event(START, 1)), (420, B, in_tokio)],
    );
    let rows = finish(script, 1000);
    assert_eq!(life(&rows, 1)[0], "220-300 on 10 exited");
    assert_eq!(life(&rows, 2)[1..], ["210-300 parked cut"]);
    let ids = rows.async_runs.iter().map(|run| run.async_id).filter(|id| id.number() == 1);
    assert_eq!(Vec::from_iter(ids), [1, 2, 3, 4].map(|image| AsyncId::new(image, 1)));
}

#[test]
fn a_run_follows_its_thread_into_a_new_row_and_ends_when_that_leaves_the_scope() {
    let mut script = one_runs_and_one_is_parked();
    script.at(300, 0, Task { uid: 5, ..running(A, 0) });
    script.with_tail(400, 0, Task { flags: 0, ..running(A, 0) }, b"outside\0");
    let rows = finish(script, 1000);
    assert_eq!(life(&rows, 1), ["220-300 on 10 running", "300-400 on 10 running"]);
    assert_eq!(task_row(&rows, rows.async_runs[2].task_id).uid, Some(5));
    assert_eq!(life(&rows, 2)[1..], ["210-400 parked cut"]);
}

/// Returns a script in which tasks from 1 on park one after another, from time 1000.
fn with_parked(tasks: usize) -> Script {
    let mut script = script();
    (1..=tasks as u64).for_each(|task| send(&mut script, &[(999 + task, A, event(PARK, task))]));
    script
}

#[test]
fn past_the_limit_the_oldest_tasks_are_forgotten_with_a_gap_and_still_have_no_hole() {
    let mut script = with_parked(MAX_ASYNC_TASKS + 1);
    send(&mut script, &[(500_000, A, event(READY, 1)), (500_000, A, event(READY, 200_000))]);
    let rows = finish(script, 600_000);
    let forgotten =
        ["1000-401000 parked cut", "401000-600000 parked ready 500000 by task on 10 cut"];
    assert_eq!(life(&rows, 1), forgotten);
    assert_eq!(life(&rows, 200_000).len(), 1);
    assert_eq!(Vec::from_iter(rows.gaps.iter().map(|gap| gap.reason)), [GapReason::RateLimited]);
}

#[test]
fn a_cut_and_a_flush_have_rows_for_only_the_latest_of_many_parked_tasks() {
    let mut script = with_parked(3 * MAX_OPEN_ASYNC_WAITS);
    script.at(200_000_000, CPUS, Tick { purpose: Tick::CUT, ..Tick::new(0, 0, 0) });
    script.at(200_000_100, CPUS, Boundary::new(synthetic_kind::CUT_END, 0));
    let mut seen = Vec::new();
    script.drive(1 << 16, |model, publish| {
        if publish == Some(Publish::CutEnds) {
            seen = vec![model.open_rows(), model.open_at_flush()];
        }
    });
    for open in &seen {
        assert_eq!(open.async_waits.len(), MAX_OPEN_ASYNC_WAITS);
        assert_eq!(open.async_waits[0].async_id.number(), 2 * MAX_OPEN_ASYNC_WAITS as i64 + 1);
        assert!(open.async_waits.iter().all(|it| it.cut && it.state == AsyncState::Parked));
    }
    assert_eq!((seen[0].gaps[0].ts, seen[0].gaps[0].reason), (199_999_999, GapReason::Filtered));
}
