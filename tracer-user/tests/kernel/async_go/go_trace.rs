//! Compares a recording with what `runtime/trace` says of the same run.

use std::collections::BTreeMap;

use super::{Go, finish, launch};
use crate::support::*;

/// These index a goroutine's totals.
const RUNNING: usize = 0;
const BLOCKED: usize = 1;
const QUEUED: usize = 2;

/// A time, a goroutine, and the state that it enters, which is `None` at its end.
type Change = (i64, i64, Option<usize>);

/// The two read the clock a microsecond apart, which becomes a whole time slice if other work takes
/// the CPU just then. So the four workers are taken together.
pub fn assert_agreement(go: &Go) {
    let mut recorder = launch("--buffer-size 16M");
    let said = recorder.ask("traced 100");
    let all = finish(recorder);
    let totals = totals(go);
    let ids = [0, 1, 2, 3].map(|index| said[&*format!("id{index}")]);
    let theirs: [i64; 3] =
        [RUNNING, BLOCKED, QUEUED].map(|it| ids.iter().map(|id| totals[id][it]).sum());
    let [runs, waits] =
        [ids.map(|id| all.runs_of(id)).concat(), ids.map(|id| all.waits_of(id)).concat()];
    let queued = sum(waits.iter().copied(), "runq_dur");
    let ours = [sum(runs, "dur"), sum(waits, "dur") - queued, queued];
    println!("they ran, were blocked and queued for {ours:?}; Go says {theirs:?}");
    assert_near("running", ours[RUNNING], theirs[RUNNING], 5, 0);
    assert_near("blocked", ours[BLOCKED], theirs[BLOCKED], 5, 0);
}

fn totals(go: &Go) -> BTreeMap<i64, [i64; 3]> {
    let flag = match go.release {
        ..22 => "-d",
        22 | 23 => "-d=1",
        _ => "-d=parsed",
    };
    let dump = go.run(&format!("tool trace {flag} go.trace"));
    let parse = if go.release < 22 { old_change } else { new_change };
    let (mut totals, mut states) = (BTreeMap::<_, [i64; 3]>::new(), BTreeMap::new());
    for (time, id, state) in dump.lines().filter_map(parse) {
        if let Some((since, Some(before))) = states.insert(id, (time, state)) {
            totals.entry(id).or_default()[before] += time - since;
        }
    }
    totals
}

/// Parses a line such as `5330956 GoUnblock p=0 g=127 off=285 g=125 seq=0`. The last `g` is the one
/// that changes.
fn old_change(line: &str) -> Option<Change> {
    let mut words = line.split_whitespace();
    let time = words.next()?.parse().ok()?;
    let state = match words.next()? {
        "GoStart" => Some(RUNNING),
        "GoCreate" | "GoUnblock" | "GoSched" | "GoPreempt" | "GoSysExit" => Some(QUEUED),
        "GoEnd" => None,
        name if name == "GoSleep" || name.starts_with("GoBlock") => Some(BLOCKED),
        _ => return None,
    };
    Some((time, words.filter_map(|word| word.strip_prefix("g=")).next_back()?.parse().ok()?, state))
}

/// Parses a line such as `M=1 P=0 G=7 StateTransition Time=5330956 GoID=9 Waiting->Runnable`.
fn new_change(line: &str) -> Option<Change> {
    let number = |key| line.split_whitespace().find_map(|it| it.strip_prefix(key)?.parse().ok());
    let state = match line.split_whitespace().find_map(|word| word.split_once("->"))?.1 {
        "Running" | "Syscall" => Some(RUNNING),
        "Waiting" => Some(BLOCKED),
        "Runnable" => Some(QUEUED),
        _ => None,
    };
    Some((number("Time=")?, number("GoID=")?, state))
}
