//! What the kernel is asked to record.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tracer_common::probes::{Arguments, Cookie};

use super::cgroups::{Cgroup, Hierarchy};
use super::{Event, Sampling};
use crate::records::Call;
use crate::schema::Classes;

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

#[derive(Default)]
pub struct Probes {
    pub files: Vec<ProbedFile>,
    /// For errors: those of the functions that cookies refer to.
    pub names: Vec<String>,
    /// The rows that cookies refer to.
    pub arguments: Vec<Arguments>,
    pub min_duration: Option<Duration>,
    /// A function that is entered more often than this in a second is detached.
    pub max_rate: Option<u64>,
}

pub struct ProbedFile {
    pub file: File,
    /// When it had last been written to, as it was decoded.
    pub modified: SystemTime,
    pub path: PathBuf,
    pub sites: Vec<ProbeSite>,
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
    pub probes: Arc<Probes>,
    /// For each CPU; rounded up to what the kernel takes.
    pub ring_size: Option<u64>,
    /// Pass the programs' own log lines on.
    pub debug: bool,
}
