//! A disk that fills, fails or stalls.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::*;

tests! {
    a_full_disk_fails_the_recording_cleanly,
    a_write_error_fails_the_recording_cleanly,
    a_stalled_disk_is_a_gap_and_holds_nothing_up,
}

/// Records into `disk/trace`, which `trace` leads to.
fn record_on_disk(line: &str) -> Recorder {
    symlink("disk/trace", "trace").unwrap();
    Recorder::spawn(&mut tracer(&format!("record -o disk/trace --flush-interval 100ms {line}")))
}

fn fails_cleanly(mut recorder: Recorder, cause: &str, break_disk: impl FnOnce(&Recorder)) {
    let pid = recorder.facts()["pid"];
    let child = recorder.ask("fork 1")["result"];
    recorder.catch_up();
    break_disk(&recorder);
    recorder.tell("pingpong 1000000000");
    recorder.finish().exited(1).says(&[cause]);
    wait_until("the command is gone", || !fs::exists(format!("/proc/{pid}")).unwrap());

    let trace = Trace::open("disk/trace");
    assert_eq!(trace.manifest["state"], "failed");
    trace.read_every_table();
    assert_eq!(trace.of("exits", child).len(), 1);
    run(&mut tracer("report disk/trace")).exited(0).says(&["failed"]);
}

fn a_full_disk_fails_the_recording_cleanly() {
    let _disk = Mount::new("-t tmpfs -o size=16m none");
    fails_cleanly(record_on_disk("-- @puppet"), "No space left", |recorder| {
        // Stopped, the recorder can free nothing while the last block is taken.
        recorder.signal(Signal::STOP);
        procfs::wait_for_state(recorder.pid(), "T");
        io::copy(&mut io::repeat(0), &mut File::create("disk/ballast").unwrap()).unwrap_err();
        recorder.signal(Signal::CONT);
    });
}

fn a_write_error_fails_the_recording_cleanly() {
    fs::create_dir("disk").unwrap();
    fails_cleanly(record_on_disk("-- @puppet"), "File too large", |recorder| {
        // This limit leaves space for a manifest, and not for a flush of runs.
        let limit = Rlimit { current: Some(6000), maximum: Some(6000) };
        prlimit(Pid::from_raw(recorder.pid() as i32), Resource::Fsize, limit).unwrap();
    });
}

/// Every write to `./disk` blocks until this is dropped.
struct Frozen;

impl Frozen {
    fn new() -> Self {
        run(Command::new("fsfreeze").args(["--freeze", "disk"])).exited(0);
        Self
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = Command::new("fsfreeze").args(["--unfreeze", "disk"]).status();
    }
}

fn a_stalled_disk_is_a_gap_and_holds_nothing_up() {
    need_program("mkfs.ext4");
    need_program("fsfreeze");
    run(Command::new("mkfs.ext4").args(["-q", "image", "256M"])).exited(0);
    let _disk = Mount::new("-o loop image");
    let mut puppet = Process::puppet();
    puppet.ask("stay");
    let recorder = record_on_disk(&format!("-p {} --classes sched", puppet.pid()));

    let frozen = Frozen::new();
    // Each ping-pong produces more records than the recorder's pool holds.
    let [full, later] = [(); 2].map(|()| {
        puppet.ask("pingpong 400000");
        procfs::number(recorder.pid(), "VmRSS") << 10
    });
    drop(frozen);
    assert!(later <= full + (2 << 20), "the recorder grew from {full} to {later} bytes");
    let gaps = recorder.stop().rows("gaps");
    assert!(sum(gaps.iter().filter(|gap| gap["reason"] == "pool_full"), "lost") > 0, "{gaps:?}");
}
