//! Breakpoints in other programs: placing them, counting their hits and removing them.
//!
//! The thread that manages the probes owns [`Uprobes`], gives it each file with its sites, and gets
//! an [`AttachedFile`] back. The breakpoints go into the scope's processes only (`events`) where
//! the kernel allows that, and otherwise into every process (`links`). Those that nobody has named
//! go only into the `processes` that run the file. `guard` and `copies` keep
//! them from harming a program whose code changes. The [`Mailbox`] connects that thread with the
//! capture thread. This module does not read symbols or choose sites.
//!
//! The kernel keeps a breakpoint only while one of the recorder's descriptors is open, so the
//! recorder's death restores every instruction.

mod async_files;
mod attach;
mod attached;
mod code;
mod copies;
mod cost;
mod events;
mod guard;
mod hits;
mod links;
mod mailbox;
pub(super) mod mounts;
mod processes;
mod tracefs;

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub use attached::AttachedFile;
pub use code::Code;
pub use copies::Stopped;
pub use cost::TrapCost;
pub use guard::is_being_written;
pub use hits::{HitCounters, HitTotals};
pub use mailbox::{Clue, Hint, Mailbox, Note, Outage};
pub use mounts::unpinned;
pub use processes::ProcessProbes;
pub use tracefs::{CLEANER, clean_up};
use tracer_common::alerts::{Alert, Member};
use tracer_common::probes::Arguments;

use super::bpf::{Alerts, Programs, sys};
use super::pid_namespace::sees_all_processes;
use super::{Probes, confining_uid, perf};
use async_files::AsyncFiles;
use events::Scoped;
use links::Linker;
use tracefs::Tracefs;

/// The largest scope to which breakpoints are confined. The kernel searches a list of the probed
/// threads at each hit, and for each probed process that it releases, it visits every process that
/// maps the file.
const MAX_PROCESSES: usize = 1024;
const MAX_THREADS: usize = 16_384;
/// The maximum number of functions that can be detached singly within a scope. Each needs its own
/// trace event, and the kernel removes those one by one.
const MAX_SINGLE: usize = 32;

/// Which processes get a probed file's breakpoints.
enum ProbeScope {
    Scope(Arc<Scoped>),
    /// All processes that map the file get them. If some of those are outside the scope, the text
    /// says why that could not be avoided.
    File(Option<String>),
}

pub struct Uprobes {
    pub meter: Arc<HitCounters>,
    pub mailbox: Arc<Mailbox>,
    pub alerts: Alerts,
    pub async_files: AsyncFiles,
    probe_scope: ProbeScope,
    /// What probes in chosen processes need, or why there can be none.
    scoped: Result<Arc<Scoped>, String>,
    arguments: OwnedFd,
    /// Each function can be detached by itself.
    singly: bool,
}

impl Uprobes {
    /// The scope's tasks must already have their storage. Nothing is probed until [`Self::place`]
    /// is called.
    pub fn new(probes: &Probes, all: bool, programs: &mut Programs, cpu: u32) -> Result<Self> {
        let mut alerts = Alerts::new(programs)?;
        let confinable = (probes.functions > 0 && (!all || !sees_all_processes()))
            .then(|| alerts.members().and_then(|members| check_confinable(&members, probes)));
        let is_confinable = matches!(confinable, Some(Ok(())));
        let tracefs = match is_confinable || probes.has_automatic() {
            true => Tracefs::open().map_err(|error| {
                format!("keeping probes to the scope takes tracefs and CAP_SYS_ADMIN: {error}")
            }),
            false => Err("no probes were to be kept to the scope".into()),
        };
        // A program that is loaded for links on the whole file cannot be attached to a trace event.
        let needs_links = probes.functions > 0 && !is_confinable || tracefs.is_err();
        let program = programs.load_probe(needs_links)?;
        let scoped = match tracefs {
            Ok(tracefs) => {
                let program =
                    if needs_links { programs.load_probe(false)? } else { program.try_clone()? };
                alerts.report_forks(programs)?;
                let sites = programs.take_map("SITES")?.try_into()?;
                Ok(Arc::new(Scoped::new(tracefs, program, sites)))
            }
            Err(why) => Err(why),
        };
        let probe_scope = match (confinable, &scoped) {
            (Some(Ok(())), Ok(scoped)) => ProbeScope::Scope(scoped.clone()),
            (Some(Ok(())), Err(why)) => ProbeScope::File(Some(why.clone())),
            (Some(Err(error)), _) => ProbeScope::File(Some(format!("{error:#}"))),
            (None, _) => ProbeScope::File(None),
        };
        if probes.functions > 0 {
            alerts.attach()?;
        }
        let linker = Linker::new(program, cpu);
        Ok(Self {
            meter: Arc::new(HitCounters::new(
                programs.map_fd("HITS")?,
                programs.probe_settings,
                linker,
            )?),
            mailbox: Arc::new(Mailbox::new(probes.functions > 0)?),
            alerts,
            async_files: AsyncFiles::new(programs)?,
            probe_scope,
            scoped,
            arguments: programs.map_fd("ARGUMENTS")?.try_clone_to_owned()?,
            singly: probes.max_rate.is_some(),
        })
    }

    /// Returns whether a thread has breakpoints only if it, or one of its ancestors, was passed to
    /// [`Self::place`] or [`AttachedFile::add_threads`].
    pub fn are_per_thread(&self) -> bool {
        matches!(self.probe_scope, ProbeScope::Scope(_))
    }

    /// Returns why processes outside the scope get breakpoints too, if they do.
    pub fn why_file_wide(&self) -> Option<&str> {
        match &self.probe_scope {
            ProbeScope::File(why) => why.as_deref(),
            ProbeScope::Scope(_) => None,
        }
    }

    /// Returns why [`Self::for_processes`] cannot be used, if it cannot.
    pub fn why_not_for_processes(&self) -> Option<String> {
        let lacks_privilege = confining_uid().map(|_| {
            "probing it safely takes CAP_KILL, CAP_SYS_PTRACE and CAP_DAC_OVERRIDE; run as root"
                .into()
        });
        self.scoped.as_ref().err().map(|why| format!("{why}; run as root")).or(lacks_privilege)
    }

    /// Returns whether the kernel removes each site separately, and waits after each.
    pub fn detach_slowly(&self) -> bool {
        !self.are_per_thread() && !self.meter.linker.multi
    }

    pub fn set_arguments(&self, index: u16, row: &Arguments) -> Result<()> {
        sys::set_value(self.arguments.as_fd(), u32::from(index), row)
            .context("the probed files have too many different lists of arguments")
    }
}

impl Drop for Uprobes {
    fn drop(&mut self) {
        self.alerts.detach();
        let stopped = self.alerts.take().into_iter().filter(|alert| alert.kind == Alert::REMAPPED);
        stopped.for_each(|alert| drop(Stopped::wait_for(&alert)));
    }
}

/// Checks that the breakpoints of calls can be confined to this scope. The error says why not.
fn check_confinable(members: &[Member], probes: &Probes) -> Result<()> {
    ensure!(perf::inherits_in_place(), "only Linux 6.12 and later can keep them to the scope");
    let processes = HashSet::<u32>::from_iter(members.iter().map(|member| member.pid)).len();
    ensure!(
        processes <= MAX_PROCESSES && members.len() <= MAX_THREADS,
        "they can be kept only to a scope of up to {MAX_PROCESSES} processes and {MAX_THREADS} threads"
    );
    ensure!(
        probes.max_rate.is_none() || probes.first_functions <= MAX_SINGLE,
        "with --max-call-rate, they can be kept to the scope only for up to {MAX_SINGLE} functions"
    );
    Ok(())
}
