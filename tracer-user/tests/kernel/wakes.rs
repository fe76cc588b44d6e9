//! Who or what ended a wait, while a bystander spins on the sleeper's CPU.

use std::process::Command;

use crate::support::*;

tests! {
    a_pipe_names_its_writer,
    a_wakeup_that_races_with_the_switch_keeps_its_waker,
    a_timer_has_no_waker,
    a_disk_has_no_waker,
    a_packet_from_a_network_card_has_no_waker,
    a_loopback_packet_names_its_sender,
    a_packet_over_veth_names_its_sender,
    a_packet_over_a_bridge_names_its_sender,
    a_waker_outside_the_scope_is_named_but_not_traced,
}

/// Every wait of the sleeper has this reason and source, and only `task` has a waker: the sender.
pub fn expect_wakes(how: &str, rounds: i64, reason: &str, source: Option<&str>) {
    let (mut workload, threads) = Process::workload("wake", &[how, &rounds.to_string()]);
    let recorder = Recorder::attach(&workload, "--classes sched");
    let facts = workload.ask("go");
    let trace = recorder.ends();
    trace.assert_whole();

    let mut waits = trace.of("waits", threads["pid"]);
    waits.retain(|wait| wait.during(&facts) && wait["state"] != "preempted");
    assert_near("blocked waits", waits.len() as i64, facts["blocks"], 0, 0);
    // A page fault may block too.
    waits.retain(|wait| !wait["syscall"].is_null());
    // So may a spinlock, on a realtime kernel.
    if std::fs::read_to_string("/proc/version").unwrap().contains("PREEMPT_RT") {
        waits.retain(|wait| wait["state"] != "uninterruptible" || wait["reason"] != "other");
    }
    if waits.is_empty() {
        skip("nothing made the workload block");
    }
    let sender = (source == Some("task")).then_some(threads["sender"]);
    let wrong: Vec<_> = (waits.iter())
        .filter(|wait| {
            let waker = wait["waker_task_id"].as_i64().map(|_| trace.task(wait, "waker_task_id"));
            wait["reason"] != reason
                || wait["wake_source"].as_str() != source
                || waker.map(|task| task["tid"].as_i64()) != sender.map(Some)
                || !(0..=wait.int("dur")).contains(&wait["runq_dur"].as_i64().unwrap_or(-1))
        })
        .collect();
    assert!(wrong.is_empty(), "{} of {}, as {:?}; {threads:?}", wrong.len(), waits.len(), wrong[0]);
}

fn rounds() -> i64 {
    scaled(200, 50)
}

fn a_pipe_names_its_writer() {
    expect_wakes("pipe", rounds(), "io", Some("task"));
}

fn a_wakeup_that_races_with_the_switch_keeps_its_waker() {
    expect_wakes("race", scaled(5000, 200), "io", Some("task"));
}

fn a_timer_has_no_waker() {
    expect_wakes("timer", rounds(), "sleep", Some("timer"));
}

fn a_disk_has_no_waker() {
    expect_wakes("disk", rounds(), "disk", Some("disk"));
}

fn a_packet_from_a_network_card_has_no_waker() {
    expect_wakes("card", rounds(), "io", Some("net"));
}

fn a_loopback_packet_names_its_sender() {
    expect_wakes("loopback", rounds(), "io", Some("task"));
}

fn a_packet_over_veth_names_its_sender() {
    expect_wakes("veth", rounds(), "io", Some("task"));
}

fn a_packet_over_a_bridge_names_its_sender() {
    expect_wakes("bridge", rounds(), "io", Some("task"));
}

fn a_waker_outside_the_scope_is_named_but_not_traced() {
    let mut puppet = Process::puppet();
    let recorder = Recorder::attach(&puppet, "");
    run(Command::new(workload("spawn")).args(["many", "2"])).exited(0);
    procfs::wait_asleep(puppet.pid());
    let time = now();
    puppet.ask("nap 0");
    let trace = recorder.stop();

    let waits = trace.of("waits", puppet.pid());
    let waker = trace.task(waits.iter().find(|wait| wait.end() > time).unwrap(), "waker_task_id");
    assert_eq!(waker["pid"], std::process::id());
    assert_eq!(waker["comm"], procfs::status(waker.int("tid"), "Name")[0]);
    assert_eq!(trace.traced_pids(), [puppet.pid()].into());
    assert_eq!(trace.rows("execs"), []);
}
