use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::*;
use crate::{Filter, Window};
use tracer_format::fixtures::*;
use tracer_format::schema::State::{Exited, New, Running, Sleeping};
use tracer_format::schema::WaitReason::{Child, Disk, Futex, Io, Sleep};
use tracer_format::schema::{Class, Fork, Nanos, Rows, TaskId, Wait, WakeSource};
use tracer_format::store::Trace;

const THREADS: i32 = 5;

/// Returns the path of thread 1: each segment's time, thread and state.
fn path(mut rows: Rows, time: Range<Nanos>) -> Vec<(Range<Nanos>, i32, String)> {
    rows.tasks = (1..=THREADS).map(|tid| task(tid, tid, "t")).collect();
    let stored = Stored::new(rows, 1000, json!({}));
    let trace = Trace::open(Some(&stored.path())).unwrap();
    let window = Window::new(&trace, None, None).unwrap().unwrap();
    let selection = Selection::new(trace, window, Filter::default()).unwrap();
    let mut found = Vec::new();
    let sites = Sites::read(&selection.trace).unwrap();
    critical_path(&selection, &sites, &[Subject::of_task(0, time.clone())], |segment| {
        let state = match &segment.state {
            ThreadState::Running => "running".into(),
            ThreadState::Queued(CpuHolder::Task(task)) => {
                format!("behind {}", task.tid.unwrap())
            }
            ThreadState::Queued(_) => "behind ?".into(),
            ThreadState::Throttled(_) => "throttled".into(),
            ThreadState::Blocked(blocked, _) => blocked.reason.map_or("?", |it| it.as_str()).into(),
            ThreadState::Taken(taker) => taker.label(),
            ThreadState::Unknown(why) => format!("{why:?}"),
        };
        found.push((segment.time.clone(), segment.task.tid.unwrap(), state));
        Ok(())
    })
    .unwrap();
    let end = found.iter().try_fold(time.start, |at, (next, ..)| {
        (next.start == at && next.end > at).then_some(next.end)
    });
    assert_eq!(end, Some(time.end), "no tiling: {found:?}");
    found
}

fn describe_path(rows: Rows, time: Range<Nanos>) -> Vec<String> {
    let tell = |(time, tid, state): (Range<_>, _, _)| format!("{time:?} {tid} {state}");
    path(rows, time).into_iter().map(tell).collect()
}

fn woken_by(waker: i64, wait: Wait) -> Wait {
    Wait { waker_task_id: Some(TaskId(waker)), wake_source: Some(WakeSource::Task), ..wait }
}

/// Thread 1 waits for 2, which sleeps, is throttled, queues behind 3 and runs.
fn held_lock() -> Rows {
    Rows {
        runs: vec![
            run(1, 1, 0, 100, Sleeping),
            run(3, 0, 0, 500, Sleeping),
            run(2, 0, 500, 600, Running),
            run(2, 0, 600, 800, Sleeping),
            run(1, 1, 700, 900, Running),
        ],
        waits: vec![
            Wait {
                throttled_dur: Some(100),
                prev_task_id: Some(TaskId(3)),
                ..wait(2, 0, 500, Some(Sleep), 100)
            },
            woken_by(2, wait(1, 100, 700, Some(Futex), 0)),
        ],
        throttles: vec![throttle("/", 0, 300, 100)],
        ..Rows::default()
    }
}

#[test]
fn the_path_is_the_wakers_for_as_long_as_the_wait() {
    assert_eq!(
        describe_path(held_lock(), 50..800),
        [
            "50..100 1 running",
            "100..300 2 sleep",
            "300..400 2 throttled",
            "400..500 2 behind 3",
            "500..700 2 running",
            "700..800 1 running"
        ]
    );
}

#[test]
fn a_chain_of_any_length_is_followed_to_its_end_and_its_segments_stay_small() {
    let (last, end) = (300, 1000);
    let mut rows = Rows::default();
    for id in 1..=last {
        rows.tasks.push(task(id as i32, id as i32, "t"));
        let woken = if id < last { end - id } else { 0 };
        rows.runs.push(run(id, 0, woken, end - id + 1, Sleeping));
        rows.waits.extend((id < last).then(|| woken_by(id + 1, wait(id, 0, woken, Some(Io), 0))));
    }
    let stored = Stored::new(rows, end, json!({}));
    let trace = Trace::open(Some(&stored.path())).unwrap();
    let window = Window::new(&trace, None, None).unwrap().unwrap();
    let selection = Selection::new(trace, window, Filter::default()).unwrap();
    let mut path = Vec::new();
    let sites = Sites::read(&selection.trace).unwrap();
    critical_path(&selection, &sites, &[Subject::of_task(0, 0..end)], |segment| {
        let id = segment.task.task_id.0;
        let expected = (1..id).filter(|&it| it < wakers::MAX_WAITERS as i64 || it == id - 1);
        assert!(segment.via.iter().map(|waiter| waiter.task.task_id.0).eq(expected));
        path.push(id);
        Ok(())
    })
    .unwrap();
    assert!(path.into_iter().eq((1..=last).rev()));
}

#[test]
fn the_order_of_the_rows_does_not_change_the_path() {
    let mut rows = held_lock();
    rows.runs.reverse();
    rows.waits.reverse();
    assert_eq!(describe_path(rows, 50..800), describe_path(held_lock(), 50..800));
}

#[test]
fn an_interval_that_ends_within_a_wait_still_follows_its_waker() {
    assert_eq!(describe_path(held_lock(), 150..350), ["150..300 2 sleep", "300..350 2 throttled"]);
}

#[test]
fn a_gap_and_a_waker_outside_the_scope_are_unknown() {
    let mut rows = held_lock();
    rows.waits.remove(0);
    rows.gaps.push(gap(Class::Sched, 200, 400, Some(2)));
    assert_eq!(describe_path(rows, 100..700), ["100..500 2 Gap", "500..700 2 running"]);

    let mut rows = held_lock();
    rows.waits[1].waker_task_id = Some(TaskId(4));
    assert_eq!(describe_path(rows.clone(), 100..700), ["100..700 4 Scope"]);
    rows.waits[1].reason = Some(Disk);
    assert_eq!(describe_path(rows.clone(), 100..700), ["100..700 1 disk"]);
    rows.waits[1].runq_dur = None;
    assert_eq!(describe_path(rows, 100..700), ["100..700 1 Gap"]);
}

#[test]
fn a_packet_in_flight_is_not_its_senders_next_wait() {
    let rows = Rows {
        runs: vec![run(2, 0, 0, 200, Sleeping)],
        waits: vec![woken_by(2, wait(1, 0, 250, Some(Io), 0)), wait(2, 200, 900, Some(Sleep), 0)],
        ..Rows::default()
    };
    assert_eq!(describe_path(rows, 0..250), ["0..200 2 running", "200..250 1 io"]);
}

#[test]
fn the_long_step_is_followed_to_its_creation_past_the_short_one() {
    let created = |child, ts| Fork { ts, task_id: TaskId(1), child_task_id: TaskId(child) };
    let new = |child, ts| woken_by(1, Wait { state: New, ..wait(child, ts, ts + 5, None, 5) });
    let rows = Rows {
        forks: vec![created(2, 10), created(3, 20)],
        exits: vec![exit(3, 395), exit(2, 895)],
        runs: vec![
            run(1, 0, 0, 30, Sleeping),
            run(3, 2, 25, 405, Exited),
            run(1, 0, 400, 410, Sleeping),
            run(2, 1, 15, 905, Exited),
            run(1, 0, 900, 950, Exited),
        ],
        waits: vec![
            new(2, 10),
            new(3, 20),
            woken_by(3, wait(1, 30, 400, Some(Child), 0)),
            woken_by(2, wait(1, 410, 900, Some(Child), 0)),
        ],
        ..Rows::default()
    };
    assert_eq!(
        describe_path(rows, 0..950),
        ["0..10 1 running", "10..15 2 behind 1", "15..900 2 running", "900..950 1 running"]
    );
}

#[test]
fn a_child_that_is_told_to_stop_is_not_the_long_step() {
    let created = |id| Fork { ts: 10, task_id: TaskId(1), child_task_id: TaskId(id) };
    let joined = Rows {
        forks: vec![created(2), created(3)],
        exits: vec![exit(2, 895), exit(3, 865)],
        waits: vec![woken_by(2, wait(1, 880, 900, Some(Futex), 0))],
        ..Rows::default()
    };
    let runs = vec![run(1, 0, 0, 880, Sleeping), run(2, 1, 10, 905, Exited)];
    let path = describe_path(Rows { runs, ..joined.clone() }, 0..900);
    assert_eq!(path, ["0..880 1 running", "880..900 2 running"]);

    // Thread 1 waits for its other child, 3, and then stops 2, which polls or sleeps until it is
    // woken.
    let beside_a_worker = |waits: Vec<Wait>| {
        let mut rows = joined.clone();
        rows.waits.extend(waits);
        rows.runs = vec![
            run(1, 0, 0, 20, Sleeping),
            run(3, 2, 10, 870, Exited),
            run(1, 0, 870, 880, Sleeping),
            run(2, 1, 890, 905, Exited),
        ];
        rows.waits.push(woken_by(3, wait(1, 20, 870, Some(Futex), 0)));
        describe_path(rows, 0..900)[1].clone()
    };
    let sleep =
        |ts| Wait { wake_source: Some(WakeSource::Timer), ..wait(2, ts, ts + 440, Some(Sleep), 0) };
    assert_eq!(beside_a_worker(vec![sleep(10), sleep(450)]), "10..870 3 running");
    let stopped = woken_by(1, wait(2, 10, 890, Some(Sleep), 15));
    assert_eq!(beside_a_worker(vec![stopped]), "10..870 3 running");
}

#[test]
fn the_holder_of_the_cpu_during_a_throttle_is_not_blamed() {
    let mut rows = Rows { throttles: Vec::new(), ..held_lock() };
    rows.runs[1] = run(3, 0, 0, 400, Sleeping);
    rows.runs.push(run(4, 0, 400, 500, Sleeping));
    assert_eq!(describe_path(rows.clone(), 400..500), ["400..500 2 behind ?"]);
    rows.throttles.push(throttle("/", 0, 400, 100));
    assert_eq!(describe_path(rows, 400..500), ["400..500 2 behind 3"]);
}

/// Each thread alternates between runs and waits. A wait that ends while another thread runs may be woken by it.
fn random_threads(lengths: &[Vec<(Nanos, Nanos, usize)>]) -> Rows {
    let (mut rows, mut choices) = (Rows::default(), Vec::new());
    for (life, tid) in lengths.iter().zip(1..) {
        let mut now = 0;
        for &(ran, waited, choice) in life {
            rows.runs.push(run(tid, tid as i32, now, now + ran, Sleeping));
            let runq = (choice as Nanos % 4).min(waited);
            rows.waits.push(wait(tid, now + ran, now + ran + waited, Some(Futex), runq));
            choices.push(choice);
            now += ran + waited;
        }
    }
    for (wait, choice) in rows.waits.iter_mut().zip(choices) {
        let woke = wait.ts + wait.dur - wait.runq_dur.unwrap();
        let running = rows.runs.iter().filter(|run| run.ts < woke && woke <= run.ts + run.dur);
        wait.waker_task_id = running.map(|run| run.task_id).nth(choice % 3);
    }
    rows
}

/// Returns the thread on the path in the nanosecond from `ts`, and its state, straight from the
/// definition.
fn at_instant(rows: &Rows, tid: i64, ts: Nanos) -> (i32, &'static str) {
    let holds = |id: TaskId, start: Nanos, dur| id.0 == tid && (start..start + dur).contains(&ts);
    let state = match rows.waits.iter().find(|wait| holds(wait.task_id, wait.ts, wait.dur)) {
        Some(wait) if ts >= wait.ts + wait.dur - wait.runq_dur.unwrap() => "behind",
        Some(Wait { waker_task_id: Some(waker), .. }) => return at_instant(rows, waker.0, ts),
        Some(_) => "futex",
        None if rows.runs.iter().any(|run| holds(run.task_id, run.ts, run.dur)) => "running",
        None => "Scope",
    };
    (tid as i32, state)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::with_cases(64) })]

    #[test]
    fn segments_tile_the_interval_and_agree_with_the_definition(
        lengths in prop::collection::vec(prop::collection::vec((1..30i64, 1..60i64, 0..12usize), 8), THREADS as usize),
        (start, dur) in (0..200i64, 1..400i64),
    ) {
        let rows = random_threads(&lengths);
        for (time, tid, state) in path(rows.clone(), start..start + dur) {
            for ts in time {
                prop_assert_eq!((tid, state.split(' ').next().unwrap()), at_instant(&rows, 1, ts), "at {}", ts);
            }
        }
    }

    #[test]
    fn even_nonsense_is_tiled(
        nonsense in prop::collection::vec((0..5u8, 1..=5i64, 1..=5i64, -5..60i64, -5..60i64, -5..20i64), 0..40),
    ) {
        let mut rows = Rows::default();
        for (kind, task, other, ts, end, runq) in nonsense {
            match kind {
                0 => rows.runs.push(run(task, other as i32 % 2, ts, end, Sleeping)),
                1 => rows.forks.push(Fork { ts, task_id: TaskId(other), child_task_id: TaskId(task) }),
                2 => rows.exits.push(exit(task, ts)),
                _ => rows.waits.push(woken_by(other, wait(task, ts, end, Some(Child), runq))),
            }
        }
        prop_assert!(!path(rows, 0..50).is_empty());
    }
}
