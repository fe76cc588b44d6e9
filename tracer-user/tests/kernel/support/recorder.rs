//! Running `tracer`. Command lines are split at spaces, and `@NAME` is a workload's path.

use std::fs;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::process::Command;

use super::{Process, Signal, Trace, manifest, now, run, tracer_path, wait_until, workload};

fn words(line: &str) -> impl Iterator<Item = String> {
    line.split_whitespace().map(|word| word.strip_prefix('@').map_or(word.into(), workload))
}

pub fn tracer(line: &str) -> Command {
    let mut command = Command::new(tracer_path());
    // An unoptimised recorder is slow to read binaries, above all under emulation.
    let patient = line.strip_prefix("record ").filter(|rest| !rest.contains("--file-timeout"));
    let patient = patient.map(|rest| format!("record --file-timeout 60s {rest}"));
    command.args(words(patient.as_deref().unwrap_or(line)));
    command
}

/// `tracer` under `confine.c`. It and `./puppet` are put where any user can reach them.
pub fn confined(how: &str, line: &str) -> Command {
    for (from, to) in [(tracer_path(), "tracer"), (workload("puppet"), "puppet")] {
        if !Path::new(to).exists() && fs::hard_link(&from, to).is_err() {
            fs::copy(from, to).unwrap();
        }
    }
    let mut command = Command::new(workload("confine"));
    command.args(words(how)).args(["--", "./tracer"]).args(words(line));
    command
}

/// Runs `tracer ctl` on the recorder of `trace`, and returns what that prints.
#[track_caller]
pub fn ctl(line: &str) -> String {
    run(&mut tracer(&format!("ctl trace --timeout 10m {line}"))).exited(0).stdout
}

/// Returns what a command prints with `--format json`.
#[track_caller]
pub fn json(line: &str) -> serde_json::Value {
    serde_json::from_str(&run(&mut tracer(&format!("{line} --format json"))).exited(0).stdout)
        .unwrap()
}

/// Records into `trace` until the recording ends by itself.
#[track_caller]
pub fn record(line: &str) -> Trace {
    run(&mut tracer(&format!("record -o trace {line}"))).exited(0);
    Trace::complete("trace")
}

/// A live recording into `trace`. A launched command is spoken to through it.
pub struct Recorder(Process);

impl Recorder {
    #[track_caller]
    pub fn start(line: &str) -> Self {
        Self::spawn(&mut tracer(&format!("record -o trace {line}")))
    }

    #[track_caller]
    pub fn attach(target: &Process, line: &str) -> Self {
        Self::start(&format!("-p {} {line}", target.pid()))
    }

    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let mut recorder = Self(Process::spawn(command));
        recorder.wait_for("recording is live", || Path::new("trace/manifest.json").exists());
        recorder
    }

    #[track_caller]
    pub fn wait_for(&mut self, what: &str, condition: impl Fn() -> bool) {
        wait_until(what, || self.has_exited() || condition());
        assert!(condition(), "tracer exited before {what}: {:#?}", self.finish());
    }

    /// Stops every thread of it, until SIGCONT.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        wait_until("the recorder has stopped", || {
            let mut threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
            threads.all(|thread| {
                fs::read_to_string(thread.path().join("stat"))
                    .is_ok_and(|stat| stat.contains(") T "))
            })
        });
    }

    /// Waits until all that has happened so far is published.
    #[track_caller]
    pub fn catch_up(&mut self) {
        let time = now();
        self.wait_for("a flush", || manifest("trace")["complete_until"].as_i64() > Some(time));
    }

    #[track_caller]
    pub fn stop(self) -> Trace {
        self.signal(Signal::INT);
        self.ends()
    }

    /// Stops a recording that writes a directory of parts or incidents.
    #[track_caller]
    pub fn stop_series(mut self) -> super::Output {
        ctl("stop");
        assert_eq!(manifest("trace")["state"], "complete");
        self.finish().exited(0)
    }

    /// Waits for the recording to end by itself.
    #[track_caller]
    pub fn ends(mut self) -> Trace {
        self.finish().exited(0);
        Trace::complete("trace")
    }
}

impl Deref for Recorder {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}

impl DerefMut for Recorder {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.0
    }
}
