//! One file with automatic probes, and the processes that have them.

use std::collections::HashMap;
use std::io;

use anyhow::{Context, Result, ensure};
use tracer_symbols::probes::runtimes::RuntimePlan;
use tracer_symbols::probes::{self, Candidate, InodeIdentity};
use tracer_symbols::untrusted::Pid;

use super::purpose::Sites;
use crate::kernel::uprobes::{ProcessProbes, unpinned};
use crate::kernel::{ProbedFile, Uprobes, clock};
use crate::record::probing::members::is_alive;

/// To take a live process's probes away, the kernel visits every process that maps the file, once
/// for each site. So the end of a recording grows with the square of this.
const MAX_PROCESSES: usize = 256;

/// A process that has the probes.
pub struct Runner {
    /// The thread on which they depend.
    pub thread: Pid,
    pub added_at: u64,
}

pub struct File {
    pub probed: ProbedFile,
    /// The `function` of the file's cookies.
    pub id: u16,
    /// The file's identity, as seen through a path that leads to it.
    pub identity: InodeIdentity,
    /// The identity that the open file had when it was last checked for changes.
    latest: InodeIdentity,
    runtime: Option<RuntimePlan>,
    pub probes: Option<ProcessProbes>,
    pub runners: HashMap<Pid, Runner>,
    /// When a process last ran the file.
    pub used_at: u64,
    /// The count of the file's calls when its current second began, and when that was.
    pub second: (u64, u64),
    pub paused_until: u64,
}

impl File {
    pub fn new(found: Candidate, Sites { mut sites, runtime }: Sites, id: u16) -> Self {
        let Candidate { file, path, identity } = found;
        sites.iter_mut().for_each(|site| site.cookie.function = id);
        Self {
            probed: ProbedFile { file: unpinned(file), path, sites },
            id,
            identity,
            latest: identity,
            runtime,
            probes: None,
            runners: HashMap::new(),
            used_at: clock::now(),
            second: (0, 0),
            paused_until: 0,
        }
    }

    /// Returns whether the file's code differs from what was decoded. A `touch` does not count.
    pub fn has_changed(&mut self) -> bool {
        let now = InodeIdentity::of_file(&self.probed.file).unwrap_or(self.latest);
        let before = std::mem::replace(&mut self.latest, now);
        match &self.probes {
            Some(probes) => probes.saw_writer() || now != before && !probes.fits(&self.probed),
            None => !now.has_contents_of(&before),
        }
    }

    /// Has the kernel prepare the probes, unless it has. No process gets them by this.
    pub fn attach(&mut self, uprobes: &mut Uprobes) -> Result<()> {
        if self.probes.is_some() {
            return Ok(());
        }
        uprobes.alerts.attach()?;
        if let Some(plan) = &self.runtime {
            uprobes.async_files.add(self.id, plan).context("too many files have a runtime")?;
        }
        let probes = uprobes.for_processes(&self.probed)?;
        ensure!(!self.has_changed(), "it was written to while it was being read");
        self.second = (uprobes.meter.entries(self.id), clock::now());
        self.probes = Some(probes);
        Ok(())
    }

    /// Removes the probes from every process, and from the kernel.
    pub fn detach(&mut self, uprobes: &Uprobes) {
        self.runners.drain().for_each(|(pid, _)| uprobes.async_files.unfollow(self.id, pid));
        self.probes = None;
        self.runtime.iter().for_each(|plan| uprobes.async_files.remove(self.id, plan));
    }

    /// Gives the probes to these processes. Returns those that live and could not get them, each
    /// with the reason.
    pub fn add(&mut self, pids: &[Pid], uprobes: &Uprobes) -> Vec<(Pid, String)> {
        let Some(probes) = &mut self.probes else { return Vec::new() };
        let (mut added, mut failed) = (Vec::new(), Vec::new());
        for &pid in pids {
            let thread = pid.live_thread();
            if self.runners.len() + added.len() >= MAX_PROCESSES {
                failed.push((pid, format!("over {MAX_PROCESSES} processes run it; record fewer")));
                continue;
            }
            match probes.add(pid, thread) {
                Ok(()) => added.push((pid, thread)),
                Err(error) => failed.push((pid, format!("a process cannot be probed: {error}"))),
            }
        }
        // A child has its parent's breakpoints, and code that is mapped from now on gets its own.
        let mut lacking = added.clone();
        lacking.retain(|(_, thread)| !probes.are_in(*thread, &self.identity));
        let placed = if lacking.is_empty() { Ok(()) } else { probes.place() };
        for (pid, thread) in added {
            let is_whole = !lacking.contains(&(pid, thread)) || self.is_whole_in(thread);
            let followed = match (is_whole, &placed) {
                (false, Err(error)) => Err(format!("the kernel refuses its probes: {error}")),
                (false, Ok(())) => Err("the kernel left out some of its probes".into()),
                _ if self.has_moved_in(thread) => Err(MOVED.into()),
                _ => self.follow(pid, uprobes).map_err(|_| "too many processes have one".into()),
            };
            self.runners.insert(pid, Runner { thread, added_at: clock::now() });
            if let Err(why) = followed {
                self.remove(pid, uprobes);
                failed.push((pid, why));
            }
        }
        self.used_at = clock::now();
        // A process that has ended or called exec meanwhile needs no probes.
        failed.retain(|(pid, _)| is_alive(*pid) && probes::runs(pid.live_thread(), &self.identity));
        failed
    }

    fn follow(&self, pid: Pid, uprobes: &Uprobes) -> io::Result<()> {
        let Some(plan) = &self.runtime else { return Ok(()) };
        uprobes.async_files.follow(self.id, pid)?;
        uprobes.mailbox.follows(pid, plan.runtime, plan.layout);
        Ok(())
    }

    pub fn remove(&mut self, pid: Pid, uprobes: &Uprobes) {
        if let (Some(_), Some(probes)) = (self.runners.remove(&pid), &mut self.probes) {
            uprobes.async_files.unfollow(self.id, pid);
            probes.remove(pid);
            self.used_at = clock::now();
        }
    }

    fn is_whole_in(&self, thread: Pid) -> bool {
        self.probes.as_ref().is_some_and(|probes| probes.are_in(thread, &self.identity))
    }

    /// Returns whether the process runs a copy of a runtime's code, which has no probes.
    fn has_moved_in(&self, thread: Pid) -> bool {
        let has_moved = || {
            let offsets = self.probed.sites.iter().map(|site| site.offset);
            probes::has_moved(thread, &self.identity, &self.probed.path, offsets)
        };
        // The check runs twice, because for an instant a file that is being loaded looks moved.
        self.runtime.is_some() && has_moved() && has_moved()
    }

    /// Returns whether the process was given the probes, and still has them all.
    pub fn covers(&self, pid: Pid) -> bool {
        self.runners.get(&pid).is_some_and(|&Runner { thread, .. }| {
            thread == pid.live_thread() && self.is_whole_in(thread) && !self.has_moved_in(thread)
        })
    }
}

const MOVED: &str = "a process runs a copy of its code, as on huge pages, where the kernel has no \
                     probes; start it without moving its code";
