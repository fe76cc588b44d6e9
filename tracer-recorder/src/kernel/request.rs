//! What the kernel is asked to record.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use tracer_common::probes::Cookie;

use super::cgroups::{Cgroup, Hierarchy};
use super::{Event, Sampling};
use crate::records::Call;
use tracer_format::schema::Classes;
use tracer_format::text::escape_controls;

#[derive(Default)]
pub struct Scope {
    pub all: bool,
    pub pids: Vec<u32>,
    pub cgroups: Vec<Cgroup>,
    /// Where groups may be added while recording.
    pub grows_in: Option<Hierarchy>,
    /// The recorder's child, from its exec on.
    pub command: bool,
}

/// What the programs need room for. The files are given to [`super::Uprobes`] as they are found.
#[derive(Clone, Copy, Default)]
pub struct Probes {
    pub functions: u32,
    /// How many of those there are at the start.
    pub first_functions: usize,
    pub sites: u32,
    /// How many rows of arguments cookies can refer to, and the most arguments in one.
    pub argument_rows: u32,
    pub arguments: u32,
    pub min_duration: Option<Duration>,
    /// A function that is entered more often than this in a second is detached.
    pub max_rate: Option<u64>,
}

pub struct ProbedFile {
    pub file: File,
    pub path: PathBuf,
    pub sites: Vec<ProbeSite>,
}

impl ProbedFile {
    /// Its path, for a message.
    pub fn shown(&self) -> String {
        escape_controls(&self.path.to_string_lossy()).to_string()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ProbeSite {
    pub offset: u64,
    /// The offset of a counter that the kernel raises while the probe is in place, or 0.
    pub semaphore: u64,
    pub cookie: Cookie,
}

impl ProbeSite {
    /// Whether it fires when the function that begins here returns.
    pub(super) fn on_return(&self) -> bool {
        self.cookie.uretprobe != 0 && self.cookie.roles == Call::RETURN
    }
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
    /// The classes that it begins with. Any other that it describes can be switched on later.
    pub on: Classes,
    /// The programs time themselves.
    pub metered: bool,
    pub argv: bool,
    pub sampling: Option<Sampling>,
    pub wait_stacks: Option<WaitStacks>,
    /// How long a cut waits for the stacks of open waits, if not briefly.
    pub stack_timeout: Option<Duration>,
    pub counters: Vec<Event>,
    pub probes: Option<Probes>,
    /// For each CPU; rounded up to what the kernel takes.
    pub ring_size: Option<u64>,
    /// Pass the programs' own log lines on.
    pub debug: bool,
}
