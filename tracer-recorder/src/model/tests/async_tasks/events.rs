//! What events make of a task's life, in whatever order two CPUs put them.

use super::*;
use crate::model::tests::script::{IDLE, blocked_in, switch, user_stack};
use crate::records::{Mapped, StackRecord, Status, synthetic_kind};

#[test]
fn a_task_that_moves_between_threads_has_one_unbroken_account() {
    let rows = replay(&[
        (200, A, event(START, 1)),
        (210, A, event(SPAWN, 2)),
        (220, B, event(START, 2)),
        (230, B, park(2, park_reason::MUTEX)),
        (300, A, event(READY, 2)),
        (305, B, ready(2, ready_source::TIMER, 0)),
        (310, A, event(YIELD, 1)),
        (320, A, event(START, 2)),
        (330, A, park(0, park_reason::SLEEP)),
        (500, B, ready(2, ready_source::TIMER, 70)),
        (510, B, event(START, 2)),
        (520, B, event(EXIT, 0)),
    ]);
    let expected = [
        "210-220 new ready 210 by task 1 on 10",
        "220-230 on 11 parked",
        "230-320 parked mutex ready 300 by task 1 on 10",
        "320-330 on 10 parked",
        "330-510 parked sleep ready 430 by timer",
        "510-520 on 11 exited",
    ];
    assert_eq!(life(&rows, 2), expected);
    assert_eq!(life(&rows, 1), ["200-310 on 10 yielded", "310-1000 yielded ready 310 cut"]);
}

#[test]
fn a_timer_can_be_late_by_more_than_32_bits() {
    let late = AsyncEvent { late_high: 1, ..ready(1, ready_source::TIMER, 70) };
    let rows = replay(&[
        (200, A, event(START, 1)),
        (330, A, park(0, park_reason::SLEEP)),
        (500, B, late),
        (510, B, event(START, 1)),
    ]);
    // It was due before the task parked.
    assert_eq!(life(&rows, 1)[1], "330-510 parked sleep ready 330 by timer");
}

#[test]
fn a_wake_that_precedes_the_parking_ends_that_wait() {
    let by_channel = AsyncEvent { reason: park_reason::CHANNEL, ..event(READY, 1) };
    let rows = replay(&[
        (200, A, event(START, 1)),
        (205, B, event(START, 2)),
        (210, B, by_channel),
        (220, A, event(PARK, 1)),
        (250, A, event(START, 1)),
        (260, A, event(READY, 1)),
        (270, A, event(PARK, 1)),
        (280, A, event(START, 1)),
        (290, A, event(PARK, 1)),
        (295, A, ready(1, ready_source::UNKNOWN, AsyncEvent::ALL_ALONG)),
        (300, A, event(START, 1)),
        (310, A, event(PARK, 1)),
        (400, A, event(START, 1)),
    ]);
    let waits = Vec::from_iter(life(&rows, 1).into_iter().skip(1).step_by(2));
    let expected = [
        "220-250 parked channel ready 220 by task 2 on 11",
        "270-280 yielded ready 270",
        "290-300 yielded ready 290",
        "310-400 parked",
    ];
    assert_eq!(waits, expected);
}

#[test]
fn a_start_elsewhere_ends_the_run_and_the_late_parking_is_ignored() {
    let rows = replay(&[
        (200, A, event(START, 1)),
        (210, OTHER, event(START, 1)),
        (220, B, event(READY, 1)),
        (230, B, event(START, 1)),
        (240, B, event(EXIT, 1)),
        (250, A, event(PARK, 1)),
    ]);
    let expected = [
        "200-230 on 10 unknown",
        "210-1000 on 12 running",
        "230-230 unknown ready 230 by task on 11",
        "230-240 on 11 exited",
    ];
    assert_eq!(life(&rows, 1), expected);
    assert!(rows.gaps.is_empty());
}

#[test]
fn a_start_on_a_busy_thread_leaves_the_earlier_task_in_an_unknown_wait() {
    let rows =
        replay(&[(200, A, event(START, 1)), (300, A, event(START, 2)), (400, B, event(START, 1))]);
    let expected = ["200-300 on 10 unknown", "300-400 unknown", "400-1000 on 11 running"];
    assert_eq!(life(&rows, 1), expected);
}

#[test]
fn a_run_that_was_not_seen_to_start_is_a_gap_and_no_wait() {
    let rows =
        replay(&[(200, A, event(START, 1)), (300, A, event(PARK, 1)), (500, B, event(PARK, 1))]);
    assert_eq!(life(&rows, 1), ["200-300 on 10 parked", "500-1000 parked cut"]);
    assert_eq!(Vec::from_iter(rows.gaps.iter().map(|gap| (gap.ts, gap.dur))), [(300, 200)]);
}

#[test]
fn a_task_found_in_mid_life_has_a_cut_wait_only_if_it_cannot_be_new() {
    let rows = replay(&[
        (200, A, event(START, 1)),
        (300, A, event(READY, 2)),
        (310, B, event(START, 2)),
        (320, B, event(EXIT, 2)),
        (400, B, event(START, 3)),
        (410, B, event(EXIT, 3)),
        (420, A, event(SPAWN, 9)),
        (500, B, event(START, 4)),
        (600, A, event(EXIT, 9)),
    ]);
    assert_eq!(life(&rows, 2)[0], "200-310 parked ready 300 by task 1 on 10 cut");
    assert_eq!(life(&rows, 3), ["400-410 on 11 exited"]);
    assert_eq!(life(&rows, 4)[0], "200-500 unknown cut");
    assert_eq!(life(&rows, 9), ["420-600 new ready 420 by task 1 on 10 cut"]);
    assert_eq!(life(&rows, 1), ["200-1000 on 10 running"]);
}

#[test]
fn a_coroutine_has_no_wait_from_before_it_was_first_switched_to() {
    let detail = tracer_common::goroutines::detail("coroutine");
    let rows = replay(&[
        (200, A, event(START, 1)),
        (500, A, AsyncEvent { detail, ..event(READY, 2) }),
        (501, A, event(PARK, 1)),
        (502, A, event(START, 2)),
    ]);
    assert_eq!(life(&rows, 2)[0], "500-502 parked ready 500 by task 1 on 10 cut");
}

#[test]
fn a_stop_of_the_world_is_a_gc_wait_for_each_task_that_it_keeps_from_running() {
    let rows = replay(&[
        (200, A, event(START, 1)),
        (200, B, event(START, 4)),
        (201, B, park(4, park_reason::CHANNEL)),
        (205, B, event(START, 2)),
        (210, A, event(SPAWN, 3)),
        (300, A, event(STOP_WORLD, 0)),
        (310, B, event(YIELD, 2)),
        (400, A, event(START_WORLD, 0)),
        (420, B, event(START, 2)),
        (430, B, event(EXIT, 2)),
        (450, B, event(START, 3)),
    ]);
    assert_eq!(life(&rows, 2)[1], "310-420 yielded gc ready 400");
    let kept_back = ["210-300 new ready 210 by task 1 on 10", "300-450 yielded gc ready 400"];
    assert_eq!(life(&rows, 3)[..2], kept_back);
    assert_eq!(life(&rows, 4)[1..], ["201-1000 parked channel cut"]);
}

#[test]
fn a_task_is_named_by_its_entry_and_a_stack_goes_to_its_wait() {
    let mut script = script();
    let (kind, start, size) = (synthetic_kind::MAPPED, 0x10000, 0x10000);
    script.with_tail(150, 0, Mapped { kind, pid: A, start, size, ..Mapped::zeroed() }, b"/bin/app");
    let mut stack = |ts, thread, ip| {
        let record = user_stack(kind::ASYNC_STACK, [ip, 0x9000, 0], 0);
        script.at(ts, cpu_of(thread), StackRecord { key: key(thread), period: 1, ..record });
    };
    stack(301, A, 0x13000);
    stack(601, B, 0x14000);
    let spawn = AsyncEvent { key: key(A), entry: 0x12000, ..event(SPAWN, 1) };
    script.at(200, 3, spawn);
    for (ts, thread, what) in
        [(210, A, START), (300, A, PARK), (400, A, START), (500, A, PARK), (600, B, START)]
    {
        script.at(ts, 3, AsyncEvent { key: key(thread), ..event(what, 1) });
    }
    let rows = finish(script, 1000);
    let page = |name: &str| name.rsplit('#').next().unwrap().to_owned();
    let names =
        rows.async_runs.iter().map(|it| &it.name).chain(rows.async_waits.iter().map(|it| &it.name));
    assert_eq!(Vec::from_iter(names.map(|name| page(name.as_ref().unwrap()))), ["2"; 6]);
    let leaf = |id| page(&rows.stacks.iter().find(|it| it.stack_id == id).unwrap().functions[0]);
    let places = Vec::from_iter(rows.async_waits.iter().map(|wait| wait.stack_id.map(leaf)));
    assert_eq!(places, [None, Some("3".into()), Some("4".into())]);
}

#[test]
fn the_samples_and_waits_of_a_thread_know_the_task_that_it_carries() {
    let mut script = script();
    let sample = StackRecord { tid: A, ..user_stack(kind::SAMPLE, [0, 0, 0], 0) };
    let sleeps = switch(A, blocked_in(Status::SLEEPING, syscalls::Sysno::read), IDLE);
    let resumes = switch(IDLE, Status::plain(Status::RUNNABLE), A);
    for (ts, starts) in [(200, START), (400, PARK)] {
        send(&mut script, &[(ts, A, event(starts, 7))]);
        script.at(ts + 10, 0, sample);
        script.at(ts + 20, 0, sleeps);
        script.at(ts + 30, 0, resumes);
    }
    let rows = finish(script, 1000);
    let expected = [Some(rows.async_runs[0].async_id), None];
    assert_eq!(Vec::from_iter(rows.samples.iter().map(|it| it.async_id)), expected);
    assert_eq!(Vec::from_iter(rows.waits.iter().map(|it| it.async_id)), expected);
    assert_eq!(life(&rows, 7)[0], "200-400 on 10 parked");
}
