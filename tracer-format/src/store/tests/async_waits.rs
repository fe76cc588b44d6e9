//! Tests the waits of async tasks that were open at the last flush, in all three readers.

use super::agreement::assert_all_agree;
use super::*;
use crate::excerpt::OpenRowTracker;
use crate::fixtures::{task, wait};

fn open(number: u64, ts: Nanos, ready: Option<Nanos>, now: Nanos) -> AsyncWait {
    AsyncWait {
        ts,
        dur: now - ts,
        async_id: AsyncId::new(1, number),
        runtime: AsyncRuntime::Go,
        task_id: TaskId(1),
        name: Some("main.serve".into()),
        state: AsyncState::Parked,
        reason: Some(ParkReason::Mutex),
        detail: None,
        runq_dur: ready.map(|ready| now - ready),
        wake_source: ready.map(|_| WakeSource::Task),
        waker_async_id: None,
        waker_task_id: ready.map(|_| TaskId(1)),
        stack_id: None,
        cut: true,
    }
}

/// The trace begins at 1000.
#[test]
fn a_killed_trace_has_each_open_wait_once_and_until_its_last_flush() {
    let dir = tempfile::tempdir().unwrap();
    let (mut writer, mut tracker) = (create(dir.path()), OpenRowTracker::default());
    writer.append(&Rows { tasks: vec![task(1, 1, "t")], ..Rows::default() }).unwrap();
    for now in [2000, 3000] {
        let mut async_waits = vec![
            open(1, 1500, None, now),
            open(2, 1600, Some(1700), now),
            open(3, 400, Some(500), now),
        ];
        async_waits.extend((now == 2000).then(|| open(4, 1800, None, now)));
        let waits = vec![Wait { cut: true, ..wait(1, 1200, now, Some(WaitReason::Futex), 0) }];
        writer.note_open(tracker.changes(Rows { async_waits, waits, ..Rows::default() })).unwrap();
        writer.flush(now, &Cost::default()).unwrap();
        let ended = AsyncWait { cut: false, ..open(4, 1800, Some(2400), 2500) };
        let async_waits = Vec::from_iter((now == 2000).then_some(ended));
        writer.append(&Rows { async_waits, ..Rows::default() }).unwrap();
    }
    let trace = assert_all_agree(dir.path());
    let mut waits = read::<AsyncWait>(&trace).unwrap();
    waits.sort_by_key(|wait| wait.async_id);
    let outline = |it: &AsyncWait| (it.ts, it.dur, it.runq_dur, it.wake_source.is_some(), it.cut);
    let expected = [
        (1500, 1500, None, false, true),
        (1600, 1400, Some(1300), true, true),
        (1000, 2000, Some(2000), false, true),
        (1800, 700, Some(100), true, false),
    ];
    assert_eq!(Vec::from_iter(waits.iter().map(outline)), expected);
    assert_eq!(read::<Wait>(&trace).unwrap().len(), 1);
}

#[test]
fn a_check_finds_holes_and_overlaps_unless_a_gap_excuses_the_hole() {
    let run = |number, ts, end: Nanos| AsyncRun {
        ts,
        dur: end - ts,
        async_id: AsyncId::new(1, number),
        runtime: AsyncRuntime::Go,
        task_id: TaskId(1),
        name: None,
        end_state: AsyncState::Parked,
    };
    let violations = |async_runs, gaps| {
        let (tasks, async_waits) = (vec![task(1, 1, "t")], vec![open(1, 20, None, 30)]);
        let rows = Rows { tasks, async_runs, async_waits, gaps, ..Rows::default() };
        crate::check::check_rows(&rows, true).join("\n")
    };
    let gap = |class| vec![crate::fixtures::gap(class, 31, 32, None)];
    assert_eq!(violations(vec![run(1, 10, 20), run(2, 20, 30), run(1, 30, 40)], vec![]), "");
    assert!(violations(vec![run(1, 10, 21)], vec![]).ends_with("overlap"));
    assert!(violations(vec![run(1, 10, 20), run(2, 19, 30)], vec![]).starts_with("thread_id 1"));
    assert!(violations(vec![run(1, 35, 40)], gap(Class::Sched)).starts_with("a hole of 5 ns"));
    assert_eq!(violations(vec![run(1, 35, 40)], gap(Class::Async)), "");
}
