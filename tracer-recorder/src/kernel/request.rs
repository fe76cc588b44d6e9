//! What the kernel is asked to record.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use tracer_common::probes::Cookie;

use super::cgroups::{Cgroup, Hierarchy};
use super::{Event, KernelProbes, Sampling};
use crate::records::Call;
use tracer_format::schema::Classes;
use tracer_format::text::escape_controls;

/// The tasks to record.
#[derive(Default)]
pub struct Scope {
    pub all: bool,
    pub pids: Vec<u32>,
    pub cgroups: Vec<Cgroup>,
    /// The hierarchy in which cgroups may be added to the scope while recording.
    pub grows_in: Option<Hierarchy>,
    /// The launched command is in scope from its exec on.
    pub command: bool,
}

/// The sizes and limits that the eBPF program for uprobes is loaded with. The files to probe are
/// given to `Uprobes` later, as they are found.
#[derive(Clone, Copy, Default)]
pub struct Probes {
    /// How many ids there are for the functions of the class `calls`, for files with OpenSSL, and
    /// for files with an async runtime.
    pub functions: u32,
    pub openssl_files: u32,
    pub async_files: u32,
    /// How many of the functions are known at the start.
    pub first_functions: usize,
    pub sites: u32,
    /// The number of argument rows that cookies can refer to, and the maximum number of arguments
    /// in a row.
    pub argument_rows: u32,
    pub arguments: u32,
    /// How many of the arguments are strings.
    pub texts: u32,
    pub min_duration: Option<Duration>,
    /// A function that is entered more often than this in a second is detached.
    pub max_rate: Option<u64>,
}

impl Probes {
    /// Returns whether files that nobody has named are to be probed.
    pub(super) fn has_automatic(&self) -> bool {
        self.openssl_files + self.async_files > 0
    }
}

impl Request {
    pub(super) fn probes_runtimes(&self) -> bool {
        self.probes.is_some_and(|probes| probes.async_files > 0)
    }

    /// Returns whether the user has asked for probes of calls.
    pub(super) fn probes_calls(&self) -> bool {
        self.probes.is_some_and(|probes| probes.functions > 0)
    }
}

pub struct ProbedFile {
    pub file: File,
    pub path: PathBuf,
    pub sites: Vec<ProbeSite>,
}

impl ProbedFile {
    /// Returns the path with control characters escaped, for a message.
    pub fn shown(&self) -> String {
        escape_controls(&self.path.to_string_lossy()).to_string()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ProbeSite {
    pub offset: u64,
    /// The file offset of a USDT semaphore, which the kernel increments while the probe is in
    /// place, or 0.
    pub semaphore: u64,
    pub cookie: Cookie,
}

impl ProbeSite {
    /// Returns whether the site is a uretprobe, which fires when the function that begins here
    /// returns.
    pub(super) fn on_return(&self) -> bool {
        self.cookie.uretprobe != 0 && self.cookie.roles == Call::RETURN
    }
}

#[derive(Clone, Copy)]
pub struct WaitStacks {
    /// Shorter waits get no stack.
    pub threshold: Duration,
    /// The maximum rate of stacks on each CPU.
    pub per_second: u64,
}

#[derive(Default)]
pub struct Request {
    pub scope: Scope,
    /// The pid of the launched command, whether it is in scope or not.
    pub command_pid: Option<u32>,
    /// The classes that are enabled at the start. Any other class that the request configures can
    /// be enabled later.
    pub enabled_classes: Classes,
    /// The eBPF programs measure their own time.
    pub metered: bool,
    pub argv: bool,
    pub sampling: Option<Sampling>,
    pub wait_stacks: Option<WaitStacks>,
    /// How long the end of a part or an incident waits for the stacks of open waits. The default is
    /// a short time.
    pub stack_timeout: Option<Duration>,
    pub counters: Vec<Event>,
    pub probes: Option<Probes>,
    pub kernel_probes: KernelProbes,
    /// The size of each CPU's ring. It is rounded up to a size that the kernel accepts.
    pub ring_size: Option<u64>,
    /// Nothing will be recorded, so a class that the kernel refuses is only a missing feature.
    pub is_trial: bool,
    /// The eBPF programs' log lines are passed on to the recorder's log.
    pub debug: bool,
}
