//! `tracer diff` on real recordings of a program whose CPU time is set by its own clock.

use std::fs;

use serde_json::Value;

use crate::support::*;

tests! {
    #[alone] a_planted_slowdown_of_a_fifth_is_flagged_and_its_function_named,
    #[alone] pairs_of_unchanged_runs_raise_no_alarm,
    #[alone] two_runs_with_a_hundred_samples_each_are_noise,
    wall_time_that_went_to_a_childs_sleep_is_said_to,
    a_few_calls_fail_a_gate_if_all_are_slower_and_never_pass_it,
}

/// A virtual machine's host can take the CPU from a running thread, which then truly holds it for
/// longer than its clock says. Such a run, or one with a gap, is not what was planted, and is redone.
fn record_stages(name: &str, hertz: u32, [parse, render]: [u32; 2]) {
    wait_until("a run is undisturbed", || {
        let _ = fs::remove_dir_all(name);
        let line = format!("record -o {name} --classes sched,samples -F {hertz}");
        let output = run(&mut tracer(&format!("{line} -- @stages {parse} {render}"))).exited(0);
        let (clock, trace) = (Facts::parse(&output.stdout)["cpu"], Trace::complete(name));
        let excess = sum(&trace.rows("runs"), "dur") - clock;
        trace.rows("gaps").is_empty() && excess.abs() < clock / 40
    });
}

/// The rows about CPU time that are not noise. Waits follow the machine's load, and do differ.
fn findings(line: &str, code: i32) -> Vec<String> {
    let output = run(&mut tracer(&format!("diff {line} --format json"))).exited(code);
    let rows: Vec<Value> = serde_json::from_str(&output.stdout).unwrap();
    assert!(rows.iter().any(|row| row["name"] == "render"), "{rows:?}");
    let of_cpu = rows.iter().filter(|row| row["by"] == "function" || row["measure"] == "cpu");
    let words = |row: &Value| {
        let words = ["name", "measure", "verdict"].map(|key| row[key].as_str());
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    };
    of_cpu.filter(|row| row["verdict"] != "noise").map(words).collect()
}

fn a_planted_slowdown_of_a_fifth_is_flagged_and_its_function_named() {
    record_stages("before", 999, [1500, 300]);
    record_stages("after", 999, [1800, 300]);
    let found = findings("before after --fail-above 10", 3);
    assert_eq!(found[..2], ["cpu more", "parse self more"]);
    assert!(!found.iter().any(|row| row.starts_with("render")), "{found:?}");
    let text = run(&mut tracer("diff before after")).exited(0).stdout;
    assert!(text.contains("slower; parse changed most"), "{text}");
    findings("before after --fail-above 25", 0);
    assert_eq!(findings("after before --fail-above 10", 0)[..2], ["cpu less", "parse self less"]);
}

fn pairs_of_unchanged_runs_raise_no_alarm() {
    for _ in 0..widened(2, 10) {
        for name in ["before", "after"] {
            record_stages(name, 999, [150, 100]);
        }
        assert_eq!(findings("before after --fail-above 10", 0), [""; 0]);
    }
}

fn two_runs_with_a_hundred_samples_each_are_noise() {
    for name in ["before", "after"] {
        record_stages(name, 199, [300, 200]);
        assert_near("samples", Trace::complete(name).rows("samples").len() as i64, 100, 50, 0);
    }
    assert_eq!(findings("before after", 0), [""; 0]);
}

fn wall_time_that_went_to_a_childs_sleep_is_said_to() {
    for (name, parse, nap) in [("before", 50, "0.01"), ("after", 100, "1.5")] {
        // The reader in the background is idle for as long as the command takes.
        let work = format!("{} {parse} 10; sleep {nap}", workload("stages"));
        fs::write("script", format!("{{ {work}; }} | cat")).unwrap();
        run(&mut tracer(&format!("record -o {name} -F 999 -- /bin/sh script"))).exited(0);
    }
    let output = run(&mut tracer("diff before after --metric wall --fail-above 50")).exited(3);
    let headline = output.stdout.lines().nth(2).unwrap();
    assert!(headline.contains("sleeping") && !headline.contains("parse"), "{headline}");
    let rows = json("diff before after --by path");
    assert_eq!(rows[0]["name"], "sleep");
    assert_near("the sleep", rows[0]["change_dur"].as_i64().unwrap(), 1490 * MS, 10, 0);
}

fn a_few_calls_fail_a_gate_if_all_are_slower_and_never_pass_it() {
    for (name, parse) in [("before", 20), ("after", 800)] {
        let probe = format!("--probe {}:parse", workload("stages"));
        run(&mut tracer(&format!("record -o {name} {probe} -- @stages {parse} 0"))).exited(0);
    }
    let gate = |pair| run(&mut tracer(&format!("diff {pair} --metric p99:parse --fail-above 15")));
    gate("before after").exited(3).says(&["p99 of parse rose"]);
    gate("before before").exited(1).says(&["too few calls (10, then 10)", "needs about 900"]);
}
