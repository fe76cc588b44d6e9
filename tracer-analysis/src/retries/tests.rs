//! These tests judge critical paths, since joining the tries of a wait exists to get those right.

use std::collections::BTreeMap;
use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::Sites;
use crate::critical_path::{ThreadState, Woken, critical_path};
use crate::script::By::{self, Nothing, Packet, Signal, Thread, Timer};
use crate::script::{MS, Script, US};
use crate::subject::Subject;
use tracer_format::schema::{Fork, Nanos, ProcessId, TaskId, WakeSource};

/// Returns the milliseconds that the path of thread 1 spent in each state, with the threads that
/// waited meanwhile.
fn path(script: &Script, time: Range<Nanos>, end: Nanos) -> Vec<String> {
    let (_stored, selection) = script.open(end);
    let (mut times, mut at) = (BTreeMap::<String, Nanos>::new(), time.start);
    let sites = Sites::read(&selection.trace).unwrap();
    critical_path(&selection, &sites, &[Subject::of_task(0, time.clone())], |segment| {
        assert_eq!(std::mem::replace(&mut at, segment.time.end), segment.time.start);
        assert!(!segment.time.is_empty());
        let state = match segment.state {
            ThreadState::Running => "runs",
            ThreadState::Blocked(ref blocked, _) if blocked.stopped => "is stopped",
            ThreadState::Blocked(_, Some(Woken::Source(WakeSource::Timer))) => "times out",
            ThreadState::Blocked(_, Some(Woken::NotYet)) => "still waits",
            _ => "waits",
        };
        let arrow = |unanswered| if unanswered { "?" } else { ">" };
        let via =
            segment.via.iter().map(|it| format!("{} {} ", it.task.comm, arrow(it.unanswered)));
        let line = format!("{}{} {state}", String::from_iter(via), segment.task.comm);
        *times.entry(line).or_default() += segment.time.end - segment.time.start;
        Ok(())
    })
    .unwrap();
    assert_eq!(at, time.end);
    times.retain(|_, time| *time >= 10 * MS);
    times
        .iter()
        .map(|(line, time)| format!("{line} {}", (time + 5 * MS) / (10 * MS) * 10))
        .collect()
}

/// Thread 1 waits three times for 300 ms, and thread 2 ends the last. It runs for `between` before the later two.
fn three_tries(places: [&str; 3], first_two: By, between: Nanos) -> Script {
    let mut script = Script::new(&["waiter", "holder", "other"]);
    for (index, place) in (0..).zip(places) {
        let by = if index < 2 { first_two } else { Thread(2) };
        script.waits(1, index * 300 * MS + between..(index + 1) * 300 * MS, place, by);
    }
    script
}

const LOCK: &str = "futex: lock_row; query; main";

#[test]
fn a_wait_that_is_retried_leads_to_its_last_waker() {
    for by in [Timer, Signal(3)] {
        let script = three_tries([LOCK; 3], by, 100 * US);
        assert_eq!(path(&script, 0..900 * MS, 1000 * MS), ["waiter > holder runs 900"]);
        assert_eq!(path(&script, 0..450 * MS, 1000 * MS), ["waiter > holder runs 450"]);
    }
}

#[test]
fn a_timeout_whose_wakeup_the_kernel_withheld_does_not_split_a_wait() {
    let path_with_second_try_until = |end: Nanos| {
        let mut script = Script::new(&["waiter", "holder"]);
        script.waits(1, US..300 * MS, LOCK, Timer).waits(1, 300 * MS + US..end, LOCK, Timer);
        script.waits(1, end + US..900 * MS, LOCK, Thread(2));
        let second = script.rows.waits.iter_mut().find(|wait| wait.ts == 300 * MS + US).unwrap();
        (second.wake_source, second.runq_dur, second.signaled) = (None, None, None);
        path(&script, 0..900 * MS, 1000 * MS)
    };
    assert_eq!(path_with_second_try_until(600 * MS), ["waiter > holder runs 900"]);
    // A shorter try was ended by something else, so the holder is blamed only for the last.
    assert!(path_with_second_try_until(400 * MS).contains(&"waiter > holder runs 500".into()));
}

#[test]
fn a_sleep_a_wait_elsewhere_and_real_work_in_between_are_no_retries() {
    let timed_out = ["waiter > holder runs 300", "waiter times out 600"];
    for places in [["nanosleep: nap; main"; 3], ["futex: nap; main", "futex: nap; main", LOCK]] {
        assert_eq!(path(&three_tries(places, Timer, US), 0..900 * MS, 900 * MS), timed_out);
    }
    assert_eq!(
        path(&three_tries([LOCK; 3], Timer, 100 * MS), 0..900 * MS, 900 * MS),
        ["waiter > holder runs 200", "waiter runs 300", "waiter times out 400"]
    );
    // Each thread that held the lock in turn has its share.
    assert_eq!(
        path(&three_tries([LOCK; 3], Thread(3), US), 0..900 * MS, 900 * MS),
        ["waiter > holder runs 300", "waiter > other runs 600"]
    );
}

#[test]
fn a_short_wait_without_a_stack_does_not_take_over_the_sleep_before_it() {
    let mut script = Script::new(&["waiter", "holder"]);
    script.waits(1, US..500 * MS, "futex: nap; main", Timer);
    script.waits(1, 500 * MS + US..500 * MS + 50 * US, LOCK, Thread(2));
    assert_eq!(path(&script, 0..501 * MS, 600 * MS), ["waiter times out 500"]);
}

const LOOP: &str = "epoll_wait: poll_events; main";
const IDLE: &str = "read: next_request; main";

#[test]
fn a_timer_that_comes_before_a_request_is_not_a_wait_for_its_answer() {
    let mut script = Script::new(&["loop", "db"]);
    script.waits(1, US..500 * MS, LOOP, Timer).waits(
        1,
        500 * MS + 20 * US..600 * MS,
        LOOP,
        Thread(2),
    );
    script.waits(2, 0..500 * MS + 10 * US, IDLE, Thread(1));
    assert_eq!(path(&script, 0..600 * MS, 700 * MS), ["loop > db runs 100", "loop times out 500"]);
}

/// A client waits 500 ms for a loop, which another client wakes every 50 ms from 30 ms on.
fn busy_loop(last: By) -> Script {
    let mut script = Script::new(&["client", "loop", "backend", "other"]);
    script.waits(1, MS..500 * MS + 50 * US, "read: fetch; main", Thread(2));
    script.waits(2, 0..MS, LOOP, Thread(1));
    let mut since = MS + 100 * US;
    for woken in (30..500).step_by(50).map(|millis| millis * MS) {
        script.waits(2, since..woken, LOOP, Thread(4));
        since = woken + 100 * US;
    }
    script.waits(2, since..500 * MS, LOOP, last);
    script
}

#[test]
fn an_event_loop_waits_for_its_backend_however_many_others_wake_it_meanwhile() {
    let mut script = busy_loop(Thread(3));
    script.waits(3, 0..MS + 50 * US, IDLE, Thread(2)).waits(
        3,
        2 * MS..499 * MS,
        "nanosleep: nap",
        Timer,
    );
    assert_eq!(path(&script, 0..501 * MS, 600 * MS), ["client > loop > backend times out 500"]);
}

#[test]
fn a_loop_that_answers_on_a_timer_was_not_waiting_for_its_other_clients() {
    assert_eq!(path(&busy_loop(Timer), 0..501 * MS, 600 * MS), ["client > loop times out 500"]);
}

/// A client gets one answer from its server, and none to its second request.
fn unanswered(by: By, has_answered: bool) -> Script {
    let mut script = Script::new(&["client", "server"]);
    let first = if has_answered { Thread(2) } else { Packet };
    script.waits(1, US..MS, "read: query; main", first).waits(
        1,
        3 * MS..500 * MS,
        "read: query; main",
        by,
    );
    script.waits(2, MS + US..2 * MS, IDLE, Thread(1)).waits(2, 4 * MS..500 * MS, LOCK, Nothing);
    script
}

#[test]
fn a_wait_that_nobody_ended_leads_to_the_peer_that_did_not_answer() {
    for by in [Timer, Nothing] {
        let found = path(&unanswered(by, true), 2 * MS..500 * MS, 500 * MS);
        assert_eq!(found, ["client ? server still waits 500"]);
    }
    // A peer that has never answered may only be reading the client's log.
    let found = path(&unanswered(Timer, false), 2 * MS..500 * MS, 500 * MS);
    assert_eq!(found, ["client times out 500"]);
}

#[test]
fn a_peer_that_drops_a_request_does_not_lead_back_to_its_sender() {
    let mut script = Script::new(&["client", "server"]);
    script.waits(1, US..MS, "read: query; main", Thread(2)).waits(
        1,
        3 * MS..500 * MS,
        "read: query; main",
        Timer,
    );
    script.waits(2, MS + US..2 * MS, IDLE, Thread(1)).waits(2, 4 * MS..501 * MS, IDLE, Thread(1));
    assert_eq!(path(&script, 2 * MS..500 * MS, 600 * MS), ["client ? server waits 500"]);
}

#[test]
fn a_parent_that_hangs_leads_to_its_child_if_it_has_only_one() {
    let mut script = Script::new(&["parent", "stuck", "done"]);
    script.rows.tasks[1..].iter_mut().for_each(|task| task.parent_process_id = Some(ProcessId(1)));
    script.waits(1, MS..500 * MS, "wait4: main", Nothing).waits(2, MS..500 * MS, LOCK, Nothing);
    assert_eq!(path(&script, MS..500 * MS, 500 * MS), ["parent still waits 500"]);
    assert_eq!(
        path(script.exits(3, US), MS..500 * MS, 500 * MS),
        ["parent > stuck still waits 500"]
    );
}

#[test]
fn a_waker_that_is_created_between_two_tries_is_not_waited_for_before_that() {
    let mut script = three_tries([LOCK; 3], Timer, 100 * US);
    script.forks(1, 2, 600 * MS + 50 * US);
    assert_eq!(path(&script, 0..450 * MS, 1000 * MS), ["waiter times out 450"]);
}

#[test]
fn a_stop_is_the_cause_and_not_the_thread_that_ended_it() {
    let mut script = Script::new(&["client", "server", "shell"]);
    script.waits(1, US..501 * MS, "read: query", Thread(2)).waits(
        2,
        US..500 * MS,
        "stopped",
        Thread(3),
    );
    assert_eq!(path(&script, 0..501 * MS, 600 * MS), ["client > server is stopped 500"]);
}

#[test]
fn a_build_goes_through_the_step_that_let_the_next_one_start() {
    const EVENTS: &str = "futex: next_event; main";
    let mut script = Script::new(&["driver", "slow", "quick", "last"]);
    script.forks(1, 2, 10 * US).forks(1, 3, 20 * US).exits(3, 700 * MS);
    script.waits(1, 30 * US..500 * MS, EVENTS, Timer).waits(
        1,
        500 * MS + US..700 * MS,
        EVENTS,
        Thread(3),
    );
    // The slow step reports that its interface is ready, and goes on.
    script.waits(1, 700 * MS + US..800 * MS, EVENTS, Thread(2)).forks(1, 4, 800 * MS + US);
    script.waits(1, 801 * MS..1100 * MS, EVENTS, Thread(2)).exits(2, 1100 * MS);
    script.waits(1, 1100 * MS + US..1200 * MS, EVENTS, Thread(4)).exits(4, 1200 * MS);
    assert_eq!(
        path(&script, 0..1201 * MS, 1300 * MS),
        ["driver > last runs 400", "driver > slow runs 800"]
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..Config::with_cases(96) })]

    /// `path` asserts that the segments tile the interval.
    #[test]
    fn with_random_wakers_the_path_ends_and_tiles(
        timelines in prop::collection::vec(prop::collection::vec((0..3i64, 1..40i64, 0..3usize, 0..8i64), 12), 3),
        creations in prop::collection::vec((1..=3i64, 1..=3i64, 0..200i64), 0..3),
        (start, dur) in (0..100i64, 20..200i64),
    ) {
        let mut script = Script::new(&["a", "b", "c"]);
        for (thread, timeline) in (1..).zip(timelines) {
            let mut now = 0;
            for (ran, waited, place, by) in timeline {
                let time = now + ran * 100 * US..now + (waited + 1) * MS;
                let by = match by {
                    1..=3 => Thread(by),
                    4 => Signal(1),
                    5 => Packet,
                    _ => Timer,
                };
                now = time.end;
                script.waits(thread, time, [LOOP, LOOP, IDLE][place], by);
            }
        }
        let fork = |(parent, child, ts)| Fork { ts: ts * MS, task_id: TaskId(parent), child_task_id: TaskId(child) };
        script.rows.forks.extend(creations.into_iter().filter(|it| it.1 != 1).map(fork));
        let found = path(&script, start * MS..(start + dur) * MS, 600 * MS);
        prop_assert!(found.iter().all(|line| line.starts_with("a ")), "{:?}", found);
    }
}
