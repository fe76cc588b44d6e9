//! Under `lockdown=confidentiality`, which lasts until the guest is shut down.

use std::fs;

use crate::cgroups::assert_gap_at;
use crate::containers::{docker, new_id, start};
use crate::support::*;
use crate::wakes::expect_wakes;

tests! {
    recording_goes_on_and_says_what_is_missing,
    no_bystander_is_blamed,
    a_quota_that_is_not_seen_blames_no_neighbor,
    waits_get_stacks_without_a_kprobe,
    a_brief_group_or_container_leaves_a_gap,
}

fn lock_down() {
    need_guest();
    let path = "/sys/kernel/security/lockdown";
    if !fs::read_to_string(path).unwrap().contains("[confidentiality]") {
        fs::write(path, "confidentiality").unwrap();
    }
}

fn recording_goes_on_and_says_what_is_missing() {
    lock_down();
    run(&mut tracer("record -o trace -- @spawn many 3")).exited(0).says(&["lockdown"]);
    let trace = Trace::complete("trace");
    trace.assert_whole();
    assert!(!trace.has_feature("kernel_reads") && !trace.has_feature("throttling"));
    assert!(trace.rows("waits").iter().all(|wait| wait["throttled_dur"].is_null()));
    assert_eq!(trace.traced_pids().len(), 4);
    let execs = trace.rows("execs");
    assert_eq!(execs.len(), 4);
    // Arguments come from /proc here, so a short life may leave none.
    let known =
        |argv: &serde_json::Value| argv.is_null() || argv[1] == "child" || argv[1] == "many";
    assert!(execs.iter().all(|exec| known(&exec["argv"])), "{execs:?}");
    run(&mut tracer("record -o slow -d 3 -- sleep 600")).exited(0);
    assert_eq!(Trace::complete("slow").rows("execs")[0]["argv"][1], "600");
    assert_eq!(sum(&trace.rows("exits"), "code"), 1 + 2);
    assert!(run(&mut tracer("doctor")).exited(0).stdout.contains("lockdown"));
}

fn no_bystander_is_blamed() {
    lock_down();
    expect_wakes("timer", 50, "sleep", Some("timer"));
    fs::remove_dir_all("trace").unwrap();
    // Only arm64 keeps the preempt count where a direct load reaches it.
    expect_wakes("disk", 50, "disk", cfg!(target_arch = "aarch64").then_some("disk"));
}

fn a_quota_that_is_not_seen_blames_no_neighbor() {
    lock_down();
    let top = Limited::new();
    let (inner, mut hog) = (top.child("inner"), Process::puppet());
    let mut victim = inner.puppet();
    hog.ask("stay");
    let recorder = Recorder::attach(&victim, &format!("--classes sched -p {}", hog.pid()));
    top.limit(10, 100);
    hog.tell("spin 1000000");
    victim.ask("spin 50");
    recorder.stop();
    let rows = json("neighbors trace --by process");
    let blames = |one: &Process, other: &Process| {
        let mut charges = rows.as_array().unwrap().iter().filter(|row| row["dur"] != 0);
        charges.any(|row| row["victim_pid"] == one.pid() && row["culprit_pid"] == other.pid())
    };
    assert!(!blames(&victim, &hog) && blames(&hog, &victim), "{rows}");
}

fn waits_get_stacks_without_a_kprobe() {
    lock_down();
    let trace = record("-- @waiter naps");
    let mut naps = trace.rows("waits");
    naps.retain(|wait| wait["reason"] == "sleep");
    let stacks = trace.stacks(&naps);
    assert!(stacks.len() * 2 > naps.len(), "{} of {}", stacks.len(), naps.len());
    for stack in stacks {
        assert!(stack.last().unwrap().contains("clock_nanosleep"), "{stack:?}");
    }
}

fn a_brief_group_or_container_leaves_a_gap() {
    lock_down();
    let (top, id) = (Group::describing(), new_id());
    docker(&id, "web");
    for scope in [format!("--cgroup {}/{id}", top.dir()), "--container web".into()] {
        let first = top.child(&id);
        let mut recorder = start(&scope);
        recorder.freeze();
        drop(first);
        let lived = top.child(&id).puppet().ask("nap 1");
        recorder.signal(Signal::CONT);
        recorder.catch_up();
        assert_gap_at(&recorder.stop(), lived["from"]);
        fs::remove_dir_all("trace").unwrap();
    }
}
