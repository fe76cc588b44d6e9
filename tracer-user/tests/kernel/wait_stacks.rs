//! The stacks of waits, in a workload without frame pointers.

use rustix::process::{Pid, kill_process};

use crate::support::*;

tests!(
    long_waits_get_their_own_stacks,
    short_waits_get_none_and_still_count,
    stacks_over_the_rate_are_a_counted_gap,
    deadlocked_threads_get_their_stacks,
    a_command_that_is_ended_in_a_deadlock_keeps_its_stacks,
);

fn naps(trace: &Trace) -> Vec<Row> {
    let mut naps = trace.rows("waits");
    naps.retain(|wait| wait["reason"] == "sleep");
    assert!(naps.len() > 40, "{naps:?}");
    naps
}

/// Some hosts withhold the switch that ends a wait, and then it has no stack.
fn is_tracked(trace: &Trace, wait: &Row) -> bool {
    in_guest()
        || wait["prev_task_id"].is_null()
        || trace.task(wait, "prev_task_id")["comm"] != "[unknown]"
}

fn waiting_by_place(place: &str) -> i64 {
    let report = run(&mut tracer("report trace --by wait --format json")).exited(0);
    let rows: Vec<serde_json::Value> = serde_json::from_str(&report.stdout).unwrap();
    let rows = rows.iter().filter(|row| row["reason"] == "sleep");
    let rows = rows.filter(|row| row["where"].as_str().unwrap().starts_with(place));
    rows.map(|row| row["dur"].as_i64().unwrap()).sum()
}

fn long_waits_get_their_own_stacks() {
    let trace = record("-- @waiter naps");
    trace.assert_whole();
    let naps = naps(&trace);
    // A nap is shorter than asked for if its thread was held up on the way there.
    let mut long = naps.iter().filter(|nap| nap.int("dur") > 1_100_000 && is_tracked(&trace, nap));
    assert_eq!(long.find(|nap| nap["stack_id"].is_null()), None);
    let stacks = trace.stacks(&naps);
    let count = |stack: &[String], name: &str| stack.iter().filter(|frame| *frame == name).count();
    for stack in &stacks {
        let frames =
            ["long_nap", "descend", "other_nap", "main", "_start"].map(|name| count(stack, name));
        assert!(frames == [1, 201, 0, 1, 1] || frames == [0, 0, 1, 1, 1], "{stack:?}");
        assert!(stack.iter().any(|frame| frame.contains("sys_clock_nanosleep")), "{stack:?}");
        assert!(!stack.iter().any(|frame| frame.contains("bpf")), "{stack:?}");
    }
    let places = ["long_nap < descend < descend", "other_nap < main", "[no stack]"];
    let [deep, shallow, none] = places.map(waiting_by_place);
    assert!(deep > 0 && shallow > 0);
    assert_eq!(deep + shallow + none, sum(&naps, "dur"));
}

fn short_waits_get_none_and_still_count() {
    let trace = record("--wait-threshold 10m -- @waiter naps");
    let naps = naps(&trace);
    assert!(trace.stacks(&naps).is_empty());
    assert_eq!(waiting_by_place("[no stack]"), sum(&naps, "dur"));
}

fn stacks_over_the_rate_are_a_counted_gap() {
    let trace = record("--wait-stack-rate 1 -- @waiter naps");
    let mut long = trace.rows("waits");
    long.retain(|wait| wait.int("dur") >= 1_000_000);
    let mut gaps = trace.rows("gaps");
    gaps.retain(|gap| gap["class"] == "wait-stacks" && gap["reason"] == "rate_limited");
    let hidden = long.iter().filter(|wait| !is_tracked(&trace, wait) && wait["stack_id"].is_null());
    let (taken, lost) = (trace.stacks(&long).len() as i64, sum(&gaps, "lost"));
    assert!(taken > 0 && lost > 0, "{taken} and {lost}");
    assert!(
        (long.len() - hidden.count()..=long.len()).contains(&((taken + lost) as usize)),
        "{taken} + {lost} of {}",
        long.len()
    );
    run(&mut tracer("report trace")).exited(0).says(&["--wait-stack-rate"]);
}

fn deadlocked_threads_get_their_stacks() {
    let (workload, _) = Process::workload("waiter", &["deadlock"]);
    procfs::wait_asleep(workload.pid());
    let trace = Recorder::attach(&workload, "-d 100ms").ends();
    let waits = trace.rows("waits");
    assert!(waits.len() == 3 && waits.iter().all(|wait| wait["cut"] == true), "{waits:?}");
    let stacks = trace.stacks(&waits);
    let through =
        |name: &str| stacks.iter().filter(|stack| stack.iter().any(|frame| frame == name)).count();
    assert_eq!(["take_second_lock", "contend", "main"].map(through), [2, 2, 1], "{stacks:?}");
    assert!(trace.rows("stacks").iter().all(|stack| stack["complete"] == true), "{stacks:?}");
}

/// The command's threads die while their stacks are being taken: of the recorder's SIGTERM, or of a
/// SIGINT that reaches both, as Ctrl-C does.
fn a_command_that_is_ended_in_a_deadlock_keeps_its_stacks() {
    let more = scaled(200, 20);
    for interrupts_both in [false, true] {
        let mut recorder =
            Recorder::start(&format!("--classes sched,wait-stacks -- @waiter deadlock {more}"));
        let pid = recorder.facts()["pid"];
        procfs::wait_asleep(pid);
        let asleep = now();
        wait_until("the waits are long", || now() > asleep + 2 * MS);
        recorder.signal(Signal::INT);
        if interrupts_both {
            // The recorder may have ended it already.
            let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::INT);
        }
        recorder.finish();
        let trace = Trace::complete("trace");
        let mut waits = trace.rows("waits");
        waits.retain(|wait| (wait.int("ts")..wait.end()).contains(&asleep));
        assert_eq!(waits.len() as i64, more + 3);
        waits.retain(|wait| is_tracked(&trace, wait));
        let stacks = trace.stacks(&waits);
        let locking = stacks.iter().filter(|stack| stack.contains(&"take_second_lock".into()));
        assert!(locking.count() + 1 >= waits.len(), "{} of {}", stacks.len(), waits.len());
        std::fs::remove_dir_all("trace").unwrap();
    }
}
