//! Threads that a signal or a freezer stops in the middle of a wait.

use std::fs;
use std::process::Command;

use crate::support::*;

tests! {
    a_restarted_wait_keeps_its_reason,
    the_v1_freezer_stops_threads_that_were_blocked_already,
    the_v2_freezer_stops_threads_that_were_blocked_already,
}

fn timed() -> Process {
    let process = Process::workload("timed", &[]).0;
    procfs::wait_asleep(process.pid());
    process
}

/// The state and the reason of each thread's wait at that time, with the reason that its name says.
fn waits_at(trace: &Trace, process: &Process, time: i64) -> Vec<[String; 3]> {
    let at = |tid| {
        let waits = trace.of("waits", tid);
        let wait = waits.iter().find(|wait| (wait.int("ts")..wait.end()).contains(&time));
        let wait = wait.unwrap_or_else(|| panic!("none at {time}: {waits:?}"));
        let name = procfs::status(tid, "Name")[0].replace("-cpu", "");
        [wait["state"].as_str().unwrap().into(), wait["reason"].as_str().unwrap().into(), name]
    };
    let waits = Vec::from_iter(procfs::tids(process.pid()).into_iter().map(at));
    assert_eq!(waits.len(), 4);
    waits
}

#[track_caller]
fn assert_ordinary(waits: &[[String; 3]]) {
    assert!(waits.iter().all(|it| it[0] == "sleeping" && it[1] == it[2]), "{waits:?}");
}

#[track_caller]
fn assert_stopped(waits: &[[String; 3]], reason: &str) {
    assert!(waits.iter().all(|it| it[0] == "stopped" && it[1] == reason), "{waits:?}");
}

fn a_restarted_wait_keeps_its_reason() {
    let process = timed();
    let stop_and_go = || {
        process.signal(Signal::STOP);
        procfs::wait_for_state(process.pid(), "T");
        let stopped = now();
        process.signal(Signal::CONT);
        procfs::wait_asleep(process.pid());
        stopped
    };
    // The recorder never sees the calls that were first made.
    stop_and_go();
    let recorder = Recorder::attach(&process, "--classes sched");
    let (before, stopped, after) = (now(), stop_and_go(), now());
    let trace = recorder.stop();
    assert_ordinary(&waits_at(&trace, &process, before));
    assert_stopped(&waits_at(&trace, &process, stopped), "stopped");
    assert_ordinary(&waits_at(&trace, &process, after));
    assert!(trace.rows("waits").iter().any(|wait| wait["syscall"] == "restart_syscall"));
}

/// Thaws the group when it is dropped, since a frozen process may not die.
struct Freezer<'a>(&'a Group, Version);

impl Freezer<'_> {
    fn ask(&self, frozen: bool) {
        let (file, word) = match self.1 {
            Version::V1 => ("freezer.state", if frozen { "FROZEN" } else { "THAWED" }),
            Version::V2 => ("cgroup.freeze", if frozen { "1" } else { "0" }),
        };
        fs::write(format!("{}/{file}", self.0.dir()), word).unwrap();
    }

    fn freeze(&self) {
        self.ask(true);
        let (file, word) = match self.1 {
            Version::V1 => ("freezer.state", "FROZEN"),
            Version::V2 => ("cgroup.events", "frozen 1"),
        };
        let file = format!("{}/{file}", self.0.dir());
        wait_until("it is frozen", || fs::read_to_string(&file).unwrap().contains(word));
    }
}

impl Drop for Freezer<'_> {
    fn drop(&mut self) {
        self.ask(false);
    }
}

fn freeze_and_thaw(version: Version) {
    let (group, process) = (Group::with(version, "freezer"), timed());
    group.take(&process);
    let freezer = Freezer(&group, version);
    let mut recorder = Recorder::attach(&process, "--classes sched --flush-interval 100ms");
    // This waits for two flushes, since the first may have been under way.
    let mut a_moment_later = || {
        recorder.catch_up();
        recorder.catch_up();
        now()
    };
    let before = now();
    freezer.freeze();
    let frozen = a_moment_later();
    freezer.ask(false);
    procfs::wait_asleep(process.pid());
    let after = a_moment_later();
    let trace = recorder.stop();
    trace.assert_whole();
    assert_ordinary(&waits_at(&trace, &process, before));
    assert_stopped(&waits_at(&trace, &process, frozen), "frozen");
    assert_ordinary(&waits_at(&trace, &process, after));
}

fn the_v1_freezer_stops_threads_that_were_blocked_already() {
    if !in_guest() {
        return freeze_and_thaw(Version::V1);
    }
    run(Command::new("sh").args(["-c", "mkdir v1 && mount -t cgroup -o freezer none v1"]))
        .exited(0);
    freeze_and_thaw(Version::V1);
    run(Command::new("umount").arg("v1")).exited(0);
}

fn the_v2_freezer_stops_threads_that_were_blocked_already() {
    freeze_and_thaw(Version::V2);
}
