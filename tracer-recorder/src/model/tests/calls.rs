use bytemuck::Zeroable;
use proptest::prelude::*;
use tracer_common::probes::pairing;

use super::script::*;
use crate::records::{Call, CallsLost, Detached, Exit, Reading, Skipped, class, kind};
use tracer_format::schema::{GapReason, Rows};

const OUTER: u16 = 0;
const INNER: u16 = 1;

fn call(role: u8, function: u16, position: u64) -> Call {
    let value = if role == Call::ENTRY { 0 } else { -5i64 as u64 };
    Call { kind: kind::CALL, role, function, key: key(10), position, value, ..Call::zeroed() }
}

fn enter(function: u16, position: u64) -> Call {
    call(Call::ENTRY, function, position)
}

fn leave(function: u16, position: u64) -> Call {
    call(Call::RETURN, function, position)
}

/// Returns a script with one record every 10 ns from time 200, in a process with threads 10 and 11.
fn script(calls: &[Call]) -> Script {
    let mut script = Script::starting_with([running(10, 0), thread_of(10, running(11, 1))]);
    calls.iter().zip(20..).for_each(|(call, n)| script.at(n * 10, 0, *call));
    script
}

fn calls(rows: &Rows) -> Vec<String> {
    let mut calls = rows.calls.clone();
    calls.sort_by_key(|call| call.ts);
    let or_none = |value: Option<i64>| value.map_or("-".into(), |value| value.to_string());
    let line = |call: &tracer_format::schema::Call| {
        let (depth, dur) = (or_none(call.depth.map(i64::from)), or_none(call.dur));
        format!("{} {} depth {depth} dur {dur}", call.function, call.ended.as_str())
    };
    calls.iter().map(line).collect()
}

fn exit(thread: u32) -> Exit {
    Exit { kind: kind::EXIT, key: key(thread), ..Exit::zeroed() }
}

#[test]
fn time_off_the_cpu_is_not_the_calls_cpu_time() {
    let steps = [
        Call { off_cpu: 1000, ..enter(OUTER, 900) },
        Call { off_cpu: 1004, ..leave(OUTER, 900) },
        enter(OUTER, 900),
        Call { unseen_switches: 1, ..leave(OUTER, 900) },
    ];
    let rows = script(&steps).end(400);
    let found: Vec<_> =
        rows.calls.iter().map(|call| (call.ts, call.cpu_dur, call.retval)).collect();
    assert_eq!(found, [(200, Some(6), Some(-5)), (220, None, Some(-5))]);
}

#[test]
fn counters_are_scaled_and_null_across_a_missed_switch() {
    let readings = |count, enabled, running| {
        let readings = [Reading { count, enabled, running }, Reading::NONE];
        bytemuck::cast_slice::<_, u8>(&readings).to_vec()
    };
    let mut script = script(&[]);
    script.with_tail(200, 0, enter(OUTER, 900), &readings(100, 10, 10));
    script.with_tail(210, 0, leave(OUTER, 900), &readings(130, 20, 15));
    script.with_tail(220, 0, enter(OUTER, 900), &readings(130, 20, 15));
    let missed = Call { uncounted_switches: 1, ..leave(OUTER, 900) };
    script.with_tail(230, 0, missed, &readings(140, 30, 25));
    let values: Vec<_> = script.end(400).call_counters.iter().map(|row| row.value).collect();
    assert_eq!(values, [Some(60), None, None, None]);
}

#[test]
fn a_tail_call_ends_at_the_jump() {
    let steps = [
        enter(OUTER, 900),
        call(Call::TAIL_CALL, OUTER, 900),
        enter(INNER, 900),
        leave(INNER, 900),
    ];
    let rows = script(&steps).end(400);
    assert_eq!(calls(&rows), ["outer tail_call depth 0 dur 10", "inner return depth 0 dur 10"]);
    assert_eq!(rows.calls[0].retval, None);
}

#[test]
fn a_call_that_was_jumped_over_is_unwound() {
    let rows = script(&[enter(OUTER, 900), enter(INNER, 800), leave(OUTER, 900)]).end(400);
    assert_eq!(calls(&rows), ["outer return depth 0 dur 20", "inner unwound depth 1 dur -"]);
}

#[test]
fn an_overwritten_return_address_ends_a_call_that_was_never_passed() {
    let steps = [enter(OUTER, 900), enter(INNER, 800), Call { value: 800, ..enter(INNER, 700) }];
    assert_eq!(
        calls(&script(&steps).end(400)),
        ["outer cut depth 0 dur -", "inner unwound depth 1 dur -", "inner cut depth 1 dur -"]
    );
}

#[test]
fn a_call_on_another_stack_is_not_taken_for_unwound() {
    let far = 1 << 30;
    let steps = [
        enter(INNER, 100),
        enter(OUTER, far),
        leave(OUTER, far),
        enter(OUTER, 50),
        leave(OUTER, 50),
        leave(INNER, 100),
    ];
    let rows = script(&steps).end(400);
    assert_eq!(
        calls(&rows),
        [
            "inner return depth 0 dur 50",
            "outer return depth 0 dur 10",
            "outer return depth - dur 10"
        ]
    );
    assert_eq!(rows.calls[2].cpu_dur, None);
}

#[test]
fn a_coroutine_that_changes_threads_keeps_its_calls_apart() {
    let on_other = |call| Call { key: key(11), ..call };
    let (entry, exit) = (enter(OUTER, 900), leave(OUTER, 900));
    let rows = script(&[entry, on_other(exit), on_other(entry), exit]).end(400);
    assert_eq!(calls(&rows), ["outer return depth 0 dur 10"; 2]);
    assert!(rows.calls.iter().all(|call| call.cpu_dur.is_none() && !call.own_thread));
}

#[test]
fn a_call_that_was_left_is_not_paired_with_an_exit_of_the_next_on_its_stack() {
    let on_other = Call { key: key(11), ..enter(OUTER, 900) };
    let rows = script(&[enter(OUTER, 900), on_other, leave(OUTER, 900)]).end(400);
    assert_eq!(calls(&rows), ["outer unwound depth 0 dur -", "outer return depth 0 dur 10"]);
}

#[test]
fn delayed_entries_find_their_own_exits_however_late_and_often_they_come() {
    // Each call begins on one thread and ends on the other, where the kernel delays the next entry.
    let mut script = script(&[]);
    script.probed.min_duration = 5;
    let exit = |thread, entered| Call { key: key(thread), goid: entered, ..leave(OUTER, 900) };
    let entry = |thread| Call { key: key(thread), ..enter(OUTER, 900) };
    script.at(210, 1, exit(11, 200));
    // A delayed record lies behind newer records in its ring.
    script.tick(249);
    for _ in 0..2 {
        script.at(200, CPUS, entry(10));
    }
    script.at(250, 0, exit(10, 220));
    script.tick(260);
    script.at(220, CPUS, entry(11));
    let rows = script.end(400);
    assert_eq!(calls(&rows), ["outer return depth - dur 10", "outer return depth - dur 30"]);
    assert!(
        rows.calls.iter().all(|call| !call.own_thread && call.end_task_id != Some(call.task_id))
    );
}

fn seen(rows: &Rows) -> Vec<(i64, Option<i64>)> {
    let mut all = Vec::from_iter(rows.calls.iter().map(|call| (call.ts, call.seen_dur)));
    all.sort_unstable();
    all
}

#[test]
fn a_missing_exit_alone_is_no_sign_that_a_call_goes_on() {
    for pairing in [pairing::STACK, pairing::THREAD, pairing::ID] {
        let steps = [leave(INNER, 900), enter(OUTER, 900)].map(|call| Call { pairing, ..call });
        assert_eq!(seen(&script(&steps).end(400)), [(100, None), (210, None)]);
    }
}

#[test]
fn a_goroutine_is_in_its_call_until_a_panic_a_gap_a_detach_or_the_end() {
    let entry = in_goroutine(7, 10, enter(OUTER, 900));
    let after = |event: &dyn Fn(&mut Script)| {
        let mut script = script(&[entry]);
        event(&mut script);
        seen(&script.end(400))[0].1
    };
    let lost = Skipped::new(class::CALLS, Skipped::BY_KERNEL, Skipped::ALL_CPUS, 240..300, 1);
    assert_eq!(after(&|_| {}), Some(200));
    assert_eq!(after(&|it| it.at(230, 0, Call { role: Call::UNWINDS, ..entry })), Some(30));
    assert_eq!(after(&|it| it.at(300, CPUS, lost)), Some(40));
    assert_eq!(
        after(&|it| it.at(250, CPUS, Detached::new(0, OUTER, Detached::OVER_RATE))),
        Some(50)
    );
    for (watches_panics, seen_dur) in [(false, 200), (true, 50)] {
        let detach_another = |it: &mut Script| {
            it.probed.functions[usize::from(INNER)].watches_panics = watches_panics;
            it.at(250, CPUS, Detached::new(0, INNER, Detached::OVER_RATE));
        };
        assert_eq!(after(&detach_another), Some(seen_dur));
    }
    assert_eq!(
        after(&|it| [10, 11].into_iter().for_each(|thread| it.at(260, 0, exit(thread)))),
        Some(60)
    );
    let from_before = script(&[in_goroutine(7, 10, leave(OUTER, 900))]).end(400);
    assert_eq!(seen(&from_before), [(100, Some(100))]);
}

#[test]
fn an_exit_that_code_jumps_to_from_elsewhere_is_no_call() {
    let steps = [enter(OUTER, 900), leave(INNER, 800), leave(OUTER, 900), leave(INNER, 900)];
    assert_eq!(calls(&script(&steps).end(400)), ["outer return depth 0 dur 20"]);
}

#[test]
fn a_loss_cuts_the_calls_that_it_may_have_touched() {
    let mut script = script(&[enter(OUTER, 900), enter(INNER, 800)]);
    let lost =
        CallsLost { kind: kind::CALLS_LOST, key: key(10), highest_sp: 800, ..Zeroable::zeroed() };
    script.at(300, 0, lost);
    script.at(301, 0, enter(INNER, 700));
    script.at(310, 0, leave(INNER, 700));
    script.at(320, 0, leave(INNER, 800));
    script.at(330, 0, leave(OUTER, 900));
    assert_eq!(
        calls(&script.end(400)),
        [
            "outer return depth 0 dur 130",
            "inner cut depth 1 dur -",
            "inner cut depth - dur -",
            "inner return depth - dur 9"
        ]
    );
}

fn in_goroutine(goid: u64, thread: u32, call: Call) -> Call {
    Call { pairing: pairing::GOROUTINE, goroutine: 0xc000, goid, key: key(thread), ..call }
}

#[test]
fn a_goroutine_outlives_its_thread_and_not_its_process() {
    let mut script =
        script(&[in_goroutine(7, 10, enter(OUTER, 900)), in_goroutine(7, 10, enter(INNER, 800))]);
    script.at(250, 0, exit(10));
    script.at(260, 1, in_goroutine(7, 11, leave(INNER, 800)));
    script.at(270, 1, exit(11));
    let rows = script.end(400);
    assert_eq!(calls(&rows), ["outer unwound depth 0 dur -", "inner return depth 1 dur 50"]);
    let moved = &rows.calls[0];
    assert_eq!((moved.goroutine, moved.cpu_dur), (Some(7), None));
    assert_eq!(task_row(&rows, moved.end_task_id.unwrap()).tid, Some(11));
}

#[test]
fn a_new_goroutine_is_not_within_the_calls_of_the_one_that_had_its_memory() {
    let steps = [in_goroutine(7, 10, enter(OUTER, 900)), in_goroutine(8, 10, enter(INNER, 800))];
    assert_eq!(
        calls(&script(&steps).end(400)),
        ["outer unwound depth 0 dur -", "inner cut depth 0 dur -"]
    );
}

#[test]
fn no_goroutine_or_span_is_timed_across_a_loss() {
    for pairing in [pairing::GOROUTINE, pairing::THREAD, pairing::ID] {
        let steps =
            [Call { pairing, ..enter(OUTER, 9) }, Call { pairing, losses: 2, ..leave(OUTER, 9) }];
        let found = calls(&script(&steps).end(400));
        assert!(found == ["outer cut depth 0 dur -"], "{found:?}");
    }
}

#[test]
fn an_id_that_begins_twice_leaves_the_first_unknown() {
    let steps = [enter(OUTER, 1), enter(OUTER, 1), leave(OUTER, 1), leave(OUTER, 2)];
    let rows = script(&steps.map(|call| Call { pairing: pairing::ID, ..call })).end(400);
    assert_eq!(
        calls(&rows),
        ["outer cut depth - dur -", "outer unknown depth 0 dur -", "outer return depth 0 dur 10"]
    );
}

#[test]
fn short_calls_are_one_gap_that_cuts_nothing() {
    let mut script = script(&[enter(OUTER, 900), enter(INNER, 800), leave(INNER, 800)]);
    script.probed.min_duration = 11;
    script.at(250, CPUS, Skipped::new(class::CALLS, Skipped::FILTERED, Skipped::ALL_CPUS, 0..0, 6));
    script.at(260, 0, exit(10));
    let rows = script.end(400);
    assert_eq!(calls(&rows), ["outer unwound depth 0 dur -"]);
    let gaps: Vec<_> =
        rows.gaps.iter().map(|gap| (gap.reason, gap.ts, gap.dur, gap.lost)).collect();
    assert_eq!(gaps, [(GapReason::Filtered, 100, 300, Some(8))]);
}

#[test]
fn a_detached_function_is_cut_and_missing_from_then_on() {
    let mut script = script(&[enter(OUTER, 900), enter(INNER, 800)]);
    script.at(250, CPUS, Detached::new(0, INNER, Detached::OVER_RATE));
    script.at(260, 0, leave(INNER, 800));
    script.at(270, 0, leave(OUTER, 900));
    script.tick(300);
    let rows = script.end(400);
    assert_eq!(calls(&rows), ["outer return depth 0 dur 70", "inner cut depth 1 dur -"]);
    let gaps: Vec<_> = rows.gaps.iter().map(|gap| (gap.reason, gap.ts, gap.dur)).collect();
    assert_eq!(gaps, [(GapReason::RateLimited, 250, 50), (GapReason::RateLimited, 300, 100)]);
}

#[test]
fn any_program_that_calls_returns_and_unwinds_gets_its_true_calls() {
    let config = ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(5),
        failure_persistence: None,
        ..Default::default()
    };
    proptest!(config, |(steps in prop::collection::vec((0..5u8, 1..4usize), 0..60), go: bool)| {
        let position = |depth: usize| 9000 - 64 * depth as u64;
        let (mut records, mut truth, mut open) = (Vec::new(), Vec::new(), Vec::new());
        for (step, count) in steps {
            match step {
                0..3 => {
                    records.push(enter(INNER, position(open.len())));
                    truth.push(format!("inner unwound depth {} dur -", open.len()));
                    open.push((truth.len() - 1, records.len()));
                }
                3 => if let Some((row, entered)) = open.pop() {
                    records.push(leave(INNER, position(open.len())));
                    let dur = 10 * (records.len() - entered);
                    truth[row] = format!("inner return depth {} dur {dur}", open.len());
                },
                _ => open.truncate(open.len().saturating_sub(count)),
            }
        }
        if go {
            records.iter_mut().for_each(|record| *record = in_goroutine(7, 10, *record));
        }
        let mut script = script(&records);
        [10, 11].into_iter().for_each(|thread| script.at(2000, 0, exit(thread)));
        prop_assert_eq!(calls(&script.end(3000)), truth);
    });
}

#[test]
fn a_lost_exit_in_the_kernel_cuts_its_call_and_no_other() {
    let system = |call: Call| Call { pairing: pairing::SYSCALL, ..call };
    let kernel = |losses, call: Call| Call { pairing: pairing::KERNEL, losses, ..call };
    let steps = [
        // The first system call has lost its exit.
        system(enter(OUTER, 200)),
        system(enter(OUTER, 210)),
        kernel(0, enter(INNER, 900)),
        kernel(0, leave(INNER, 900)),
        // Records were lost between these two, so they may be of different calls.
        kernel(0, enter(INNER, 900)),
        kernel(2, leave(INNER, 900)),
        system(leave(OUTER, 210)),
        system(enter(OUTER, 270)),
    ];
    let rows = script(&steps).end(400);
    let expected = [
        "outer cut depth 0 dur -",
        "outer return depth 0 dur 50",
        "inner return depth 1 dur 10",
        "inner cut depth 1 dur -",
        "outer cut depth 0 dur -",
    ];
    assert_eq!(calls(&rows), expected);
    let seen = rows.calls.iter().filter_map(|call| Some((call.ts, call.seen_dur?)));
    assert_eq!(Vec::from_iter(seen), [(270, 130)]);
}
