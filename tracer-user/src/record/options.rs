//! What to record, and checking it before anything is started.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::containers::Chosen;
use super::probing::{Planned, Probing};
use crate::containers::PodName;
use crate::kernel::{Event, Request, Sampling, Scope, WaitStacks, cgroups, clock, proc};
use crate::schema::Class;
use crate::symbols::Pid;
use crate::text::from_bytes;

pub struct Options {
    pub all: bool,
    pub pids: Vec<u32>,
    pub cgroups: Vec<PathBuf>,
    pub containers: Vec<String>,
    pub pods: Vec<PodName>,
    pub command: Vec<OsString>,
    pub user: Option<String>,
    pub output: PathBuf,
    pub overwrite: bool,
    pub duration: Option<Duration>,
    pub sched: bool,
    pub sampling: Option<Sampling>,
    pub wait_stacks: Option<WaitStacks>,
    pub counters: Vec<Event>,
    pub probing: Probing,
    pub argv: bool,
    pub buffer_size: Option<u64>,
    pub flush_interval: Duration,
    pub file_timeout: Option<Duration>,
    pub labels: BTreeMap<String, String>,
    pub debug: bool,
}

impl Options {
    /// Whether the recording is over once the scope is empty: nothing can enter it from outside.
    pub(super) fn ends_with_scope(&self) -> bool {
        !self.pids.is_empty() && !self.all && !self.names_groups()
    }

    fn names_groups(&self) -> bool {
        !(self.cgroups.is_empty() && self.containers.is_empty() && self.pods.is_empty())
    }

    /// Looks up all that is named.
    pub(super) fn request(
        &self,
        command_pid: Option<u32>,
        chosen: Option<&Chosen>,
    ) -> Result<(Request, Planned)> {
        let mut scope = Scope { all: self.all, ..Scope::default() };
        scope.pids = self.pids.iter().map(|&pid| proc::process_of(pid)).collect::<Result<_>>()?;
        chosen.inspect(|chosen| chosen.add_to(&mut scope));
        for name in &self.cgroups {
            scope.cgroups.extend(cgroups::resolve(name)?);
        }
        scope.command =
            !self.command.is_empty() && !self.all && self.pids.is_empty() && !self.names_groups();

        let (probes, planned) = if self.probing.is_empty() {
            Default::default()
        } else {
            let members = scope.cgroups.iter().flat_map(|cgroup| cgroup.members());
            let everyone = if self.all { proc::processes() } else { Vec::new() };
            let roots = scope.pids.iter().copied().chain(members).chain(everyone);
            self.probing.plan(&roots.map(proc::live_thread).map(Pid).collect::<Vec<_>>())?
        };
        let request = Request {
            scope,
            command_pid,
            sched: self.sched,
            argv: self.argv,
            sampling: self.sampling.clone(),
            wait_stacks: self.wait_stacks,
            counters: self.counters.clone(),
            probes,
            ring_size: self.buffer_size,
            debug: self.debug,
        };
        Ok((request, planned))
    }

    /// For the manifest, with what is really sampled and the real size of the rings.
    pub(super) fn settings(
        &self,
        sampling: Option<&Sampling>,
        ring_size: u32,
        command_pid: Option<u32>,
    ) -> Value {
        use crate::kernel::Rate;
        let text = |word: &std::ffi::OsStr| from_bytes(word.as_encoded_bytes());
        let classes = [
            (Class::Lifecycle, true),
            (Class::Sched, self.sched),
            (Class::Samples, sampling.is_some()),
            (Class::WaitStacks, self.wait_stacks.is_some()),
            (Class::Counters, !self.counters.is_empty()),
            (Class::Calls, !self.probing.is_empty()),
        ];
        let classes = classes.iter().filter(|(_, on)| *on).map(|(class, _)| class.as_str());
        let command = self.command.iter().take(if self.argv { usize::MAX } else { 1 });
        let events = sampling.iter().flat_map(|sampling| &sampling.events);
        let (frequency, period) = match sampling.map(|sampling| sampling.rate) {
            Some(Rate::PerSecond(frequency)) => (Some(frequency), None),
            Some(Rate::Period(period)) => (None, Some(period)),
            None => (None, None),
        };
        json!({
            "scope": {
                "all": self.all,
                "pids": self.pids,
                "cgroups": self.cgroups.iter().map(|path| text(path.as_os_str())).collect::<Vec<_>>(),
                "containers": self.containers,
                "pods": self.pods.iter().map(ToString::to_string).collect::<Vec<_>>(),
            },
            "command": command.map(|word| text(word)).collect::<Vec<_>>(),
            "command_pid": command_pid,
            "classes": classes.collect::<Vec<_>>(),
            "events": events.map(ToString::to_string).collect::<Vec<_>>(),
            "frequency": frequency,
            "period": period,
            "wait_threshold": self.wait_stacks.map(|wait| clock::nanos(wait.threshold)),
            "wait_stack_rate": self.wait_stacks.map(|wait| wait.per_second),
            "counters": self.counters.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "probes": self.probing.probes.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "spans": self.probing.spans.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "args": self.probing.args,
            "uretprobe": self.probing.uretprobe,
            "min_duration": self.probing.min_duration.map(clock::nanos),
            "max_call_rate": self.probing.max_call_rate,
            "argv": self.argv,
            "buffer_size": ring_size,
            "flush_interval": clock::nanos(self.flush_interval),
        })
    }
}
