//! Child processes, and the lines of facts that workloads print.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::ops::Index;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use rustix::process::{Pid, Signal, kill_process};

use super::{skip, timeout, wait_until, workload};

/// A workload answers with a line of `name=integer` pairs, which this holds.
#[derive(Debug)]
pub struct Facts(BTreeMap<String, i64>);

impl Facts {
    pub fn parse(line: &str) -> Self {
        if let Some(reason) = line.strip_prefix("skip ") {
            skip(reason.trim());
        }
        let pair = |word: &str| {
            let (name, value) = word.split_once('=')?;
            Some((name.to_owned(), value.parse().ok()?))
        };
        let pairs = line.split_whitespace().map(pair).collect::<Option<_>>();
        Self(pairs.unwrap_or_else(|| panic!("not a workload's line: {line:?}")))
    }
}

impl Index<&str> for Facts {
    type Output = i64;

    #[track_caller]
    fn index(&self, name: &str) -> &i64 {
        self.0.get(name).unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }
}

#[derive(Debug)]
pub struct Output {
    /// The code is `None` after a fatal signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit {code}: {self:#?}");
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        self
    }

    /// Asserts that standard error has each of these, in any case.
    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            let found = self.stderr.to_lowercase().contains(&phrase.to_lowercase());
            assert!(found, "no {phrase:?} in:\n{}", self.stderr);
        }
        self
    }
}

pub fn run(command: &mut Command) -> Output {
    let mut process = Process::spawn(command);
    process.close_input();
    process.finish()
}

/// A child process with pipes for its input and output. It is killed when dropped.
pub struct Process {
    child: Child,
    input: Option<std::process::ChildStdin>,
    lines: Receiver<String>,
    stderr: File,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let stderr = tempfile::tempfile().unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.try_clone().unwrap());
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            let mut lines = stdout.split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Self { input: child.stdin.take(), child, lines, stderr }
    }

    /// Starts a workload, and waits for its first line.
    pub fn workload(name: &str, args: &[&str]) -> (Self, Facts) {
        let mut process = Self::spawn(Command::new(workload(name)).args(args));
        let facts = process.facts();
        (process, facts)
    }

    pub fn puppet() -> Self {
        Self::workload("puppet", &[]).0
    }

    pub fn pid(&self) -> i64 {
        self.child.id().into()
    }

    #[track_caller]
    pub fn facts(&mut self) -> Facts {
        match self.lines.recv_timeout(timeout()) {
            Ok(line) => Facts::parse(&line),
            Err(error) => panic!("no answer ({error}); standard error:\n{}", self.stderr()),
        }
    }

    pub fn tell(&mut self, line: &str) {
        self.input.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn ask(&mut self, line: &str) -> Facts {
        self.tell(line);
        self.facts()
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stderr(&self) -> String {
        let mut text = vec![0; self.stderr.metadata().unwrap().len() as usize];
        self.stderr.read_exact_at(&mut text, 0).unwrap();
        String::from_utf8_lossy(&text).into_owned()
    }

    /// Waits for it to exit by itself.
    #[track_caller]
    pub fn finish(&mut self) -> Output {
        wait_until("the process exits", || self.has_exited());
        self.close_input();
        let lines = std::iter::from_fn(|| self.lines.recv_timeout(timeout()).ok());
        let stdout = lines.map(|line| line + "\n").collect();
        Output { code: self.child.wait().unwrap().code(), stdout, stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
