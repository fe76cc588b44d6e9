//! What the kernel is asked to record.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use super::cgroups::Cgroup;
use super::{Event, Sampling};

#[derive(Default)]
pub struct Scope {
    pub all: bool,
    pub pids: Vec<u32>,
    pub cgroups: Vec<Cgroup>,
    /// The recorder's child, from its exec on.
    pub command: bool,
}

/// Instructions of one file, each with the cookie that its records carry.
pub struct Probe {
    pub file: File,
    pub path: PathBuf,
    pub sites: Vec<(u64, u64)>,
}

#[derive(Clone, Copy)]
pub struct WaitStacks {
    /// Shorter waits get no stack.
    pub threshold: Duration,
    /// On each CPU.
    pub per_second: u64,
}

#[derive(Default)]
pub struct Request {
    pub scope: Scope,
    /// The recorder's child, in scope or not.
    pub command_pid: Option<u32>,
    pub sched: bool,
    pub argv: bool,
    pub sampling: Option<Sampling>,
    pub wait_stacks: Option<WaitStacks>,
    pub counters: Vec<Event>,
    pub probes: Vec<Probe>,
    /// For each CPU; rounded up to what the kernel takes.
    pub ring_size: Option<u64>,
    /// Pass the programs' own log lines on.
    pub debug: bool,
}
