//! Names for code that a process has moved or generated, or has from its parent.

use std::fs;
use std::process::Command;

use crate::shapes::*;
use crate::support::*;

tests! {
    code_that_was_moved_before_the_recording_has_its_names_and_tables,
    code_that_is_moved_during_the_recording_has_them_too,
    other_code_in_its_place_does_not_get_them,
    a_probe_in_moved_code_is_a_gap_and_invents_no_call,
    code_in_a_system_v_segment_is_generated_code,
    code_on_huge_pages_is_generated_code,
    a_fork_has_the_names_of_the_code_that_it_inherited_and_no_others,
    a_fork_keeps_them_when_its_parent_exits,
}

const MOVED: [&str; 3] = ["movable", "run_command", "*"];

/// Starts the workload with a `/tmp` of its own, and gives it these commands.
fn mapper(commands: &[&str]) -> Process {
    let _ = fs::remove_dir_all("trace");
    let _ = fs::remove_file("mapper");
    fs::copy(workload("mapper"), "mapper").unwrap();
    let script = format!("{OWN_TMP}; exec ./mapper");
    let mut process = Process::spawn(Command::new("unshare").args(["-m", "sh", "-ec", &script]));
    process.facts();
    commands.iter().for_each(|command| _ = process.ask(command));
    process
}

fn during(trace: &Trace, facts: &Facts) -> Vec<Sampled> {
    sampled(trace, |sample| sample.during(facts))
}

#[track_caller]
fn assert_nameless_caller(samples: &[Sampled]) {
    for sample in assert_chain(samples, &["leaf", "*", "framed"], true) {
        assert!(sample.functions.iter().any(|name| name.starts_with("anon+0x")), "{sample:?}");
    }
}

fn code_that_was_moved_before_the_recording_has_its_names_and_tables() {
    for how in ["whole", "protect"] {
        let process = mapper(&[how]);
        fs::remove_file("mapper").unwrap();
        assert_chain(&profile(process, "spin"), &MOVED, true);
    }
}

fn code_that_is_moved_during_the_recording_has_them_too() {
    let mut process = mapper(&[]);
    let mut recorder = attach(&process);
    process.ask("protect");
    let protected = burn(&mut process, "spin");
    // The recorder looks at the memory again while it is still empty. No record says when it fills.
    recorder.catch_up();
    process.ask("empty");
    recorder.catch_up();
    process.ask("fill");
    wait_until("a stack has made the recorder look once more", || {
        process.ask("spin 20");
        recorder.catch_up();
        let mut mappings = Trace::open("trace").rows("mappings").into_iter();
        mappings.any(|row| row.int("ts") > protected["to"] && !row["build_id"].is_null())
    });
    let filled = burn(&mut process, "spin");
    let trace = recorder.stop();
    for facts in [protected, filled] {
        assert_chain(&during(&trace, &facts), &MOVED, true);
    }
}

fn other_code_in_its_place_does_not_get_them() {
    assert_nameless_caller(&profile(mapper(&["impostor 0"]), "impostor"));
}

fn a_probe_in_moved_code_is_a_gap_and_invents_no_call() {
    let mut process = mapper(&["whole"]);
    process.tell("spin 600000");
    let mut recorder = Recorder::attach(&process, "--probe ./mapper:run_command");
    wait_until("the warning", || recorder.stderr().contains("runs a copy of the code"));
    recorder.catch_up();
    let trace = recorder.stop();
    assert_eq!(trace.rows("calls"), []);
    assert!(!gaps_of(&trace, "not_probed").is_empty());
}

fn assert_generated(memory: &str) {
    let samples = profile(mapper(&[memory, "generate 0"]), "run");
    assert_chain(&samples, &["leaf", "jit_0", "framed"], true);
}

fn code_in_a_system_v_segment_is_generated_code() {
    assert_generated("memory 1");
}

fn code_on_huge_pages_is_generated_code() {
    need_guest();
    shell("echo 1 > /proc/sys/vm/nr_hugepages");
    assert_generated("memory 2");
    shell("echo 0 > /proc/sys/vm/nr_hugepages");
}

fn a_fork_has_the_names_of_the_code_that_it_inherited_and_no_others() {
    let mut process = mapper(&["memory 0", "generate 0", "generate 1", "rename 1"]);
    let fork = process.ask("fork 0")["result"];
    // After the fork, both put a function of their own in the next slot.
    process.ask("parent 2");
    process.ask("unlisted 2");
    let recorder = Recorder::start(&format!("-p {fork} -e cpu-clock -F {}", scaled(499, 49)));
    let [inherited, renamed, own] = [0, 1, 2].map(|slot| {
        process.ask(&format!("slot {slot}"));
        burn(&mut process, "run")
    });
    let trace = recorder.stop();
    assert_chain(&during(&trace, &inherited), &["leaf", "jit_0", "framed"], true);
    assert_nameless_caller(&during(&trace, &renamed));
    assert_nameless_caller(&during(&trace, &own));
}

fn a_fork_keeps_them_when_its_parent_exits() {
    let (mut process, other) = (mapper(&[]), Process::puppet());
    let scope = format!("-p {},{}", process.pid(), other.pid());
    let mut recorder = Recorder::start(&format!("{scope} -e cpu-clock -F {}", scaled(499, 49)));
    process.ask("memory 0");
    process.ask("generate 0");
    recorder.catch_up();
    process.ask("fork 1");
    wait_until("the parent has exited", || process.has_exited());
    let facts = burn(&mut process, "run");
    assert_chain(&during(&recorder.stop(), &facts), &["leaf", "jit_0", "framed"], true);
}
