use bytemuck::Zeroable;

use super::script::*;
use crate::records::{Call, CallsLost, Exit, Status, kind};
use crate::schema::Rows;

const OUTER: u16 = 0;
const INNER: u16 = 1;

fn call(role: u8, function: u16, sp: u64) -> Call {
    Call {
        kind: kind::CALL,
        role,
        function,
        key: key(10),
        sp,
        retval: -5i64 as u64,
        ..Call::zeroed()
    }
}

/// One record every 10 ns from time 200, on a thread that runs throughout.
fn script(calls: &[Call]) -> Script {
    let mut script = Script::starting_with([running(10, 0)]);
    calls.iter().zip(20..).for_each(|(call, n)| script.at(n * 10, 0, *call));
    script
}

fn calls(rows: &Rows) -> Vec<String> {
    let mut calls = rows.calls.clone();
    calls.sort_by_key(|call| call.ts);
    let or_none = |value: Option<i64>| value.map_or("-".into(), |value| value.to_string());
    let line = |call: &crate::schema::Call| {
        let (depth, dur) = (or_none(call.depth.map(i64::from)), or_none(call.dur));
        format!("{} {} depth {depth} dur {dur}", call.function, call.ended.as_str())
    };
    calls.iter().map(line).collect()
}

#[test]
fn time_off_the_cpu_is_not_the_calls_cpu_time() {
    let mut script = script(&[call(Call::ENTRY, OUTER, 900)]);
    script.at(230, 0, switch(10, Status::plain(Status::RUNNABLE), IDLE));
    script.at(300, 1, switch(IDLE, Status::plain(Status::RUNNABLE), 10));
    script.tick(310);
    script.at(320, 1, call(Call::RETURN, OUTER, 900));
    let call = &script.end(400).calls[0];
    assert_eq!(
        (call.ts, call.dur, call.cpu_dur, call.retval),
        (200, Some(120), Some(50), Some(-5))
    );
}

#[test]
fn a_tail_call_ends_at_the_jump() {
    let steps = [
        (Call::ENTRY, OUTER),
        (Call::TAIL_CALL, OUTER),
        (Call::ENTRY, INNER),
        (Call::RETURN, INNER),
    ];
    let rows = script(&steps.map(|(role, function)| call(role, function, 900))).end(400);
    assert_eq!(calls(&rows), ["outer tail_call depth 0 dur 10", "inner return depth 0 dur 10"]);
    assert_eq!(rows.calls[0].retval, None);
}

#[test]
fn a_call_that_was_jumped_over_is_unwound() {
    let mut script = script(&[
        call(Call::ENTRY, OUTER, 900),
        call(Call::ENTRY, INNER, 800),
        call(Call::RETURN, OUTER, 900),
    ]);
    script.at(300, 0, Exit { kind: kind::EXIT, key: key(10), ..Exit::zeroed() });
    assert_eq!(
        calls(&script.end(400)),
        ["outer return depth 0 dur 20", "inner unwound depth 1 dur -"]
    );
}

#[test]
fn a_call_on_another_stack_is_not_taken_for_unwound() {
    let steps = [
        (Call::ENTRY, INNER, 100),
        (Call::ENTRY, OUTER, 900),
        (Call::RETURN, OUTER, 900),
        (Call::RETURN, INNER, 100),
    ];
    let rows = script(&steps.map(|(role, function, sp)| call(role, function, sp))).end(400);
    assert_eq!(calls(&rows), ["inner return depth 0 dur 30", "outer return depth 0 dur 10"]);
    assert_eq!(rows.calls[1].cpu_dur, None);
}

#[test]
fn a_loss_cuts_the_calls_that_it_may_have_touched() {
    let mut script = script(&[call(Call::ENTRY, OUTER, 900), call(Call::ENTRY, INNER, 800)]);
    script.at(
        300,
        0,
        CallsLost { kind: kind::CALLS_LOST, key: key(10), highest_sp: 800, ..CallsLost::zeroed() },
    );
    script.at(301, 0, call(Call::ENTRY, INNER, 700));
    script.at(310, 0, call(Call::RETURN, INNER, 700));
    script.at(320, 0, call(Call::RETURN, INNER, 800));
    script.at(330, 0, call(Call::RETURN, OUTER, 900));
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
