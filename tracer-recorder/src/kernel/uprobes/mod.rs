//! Breakpoints in other programs: placing them, counting their hits and taking them out.
//!
//! The kernel keeps a breakpoint only while a descriptor of ours is open, so the recorder's death
//! restores every instruction.

mod attach;
mod code;
mod copies;
mod cost;
mod events;
mod guard;
mod hits;
mod links;
mod mailbox;
mod mounts;
mod tracefs;

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub use attach::AttachedFile;
pub use copies::Stopped;
pub use cost::TrapCost;
pub use guard::is_being_written;
pub use hits::{HitCounters, HitTotals};
pub use mailbox::{Mailbox, Note, Outage};
pub use mounts::unpinned;
pub use tracefs::{CLEANER, clean_up};
use tracer_common::alerts::{Alert, Member};
use tracer_common::probes::Arguments;

use super::bpf::{Alerts, Programs, sys};
use super::{Probes, perf};
use events::Scoped;
use links::Linker;
use tracefs::Tracefs;

/// `PROC_PID_INIT_INO`: the PID namespace that holds every process.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
/// The kernel searches a list of the probed threads at each hit, and visits every process that
/// maps the file for each probed process that it gives up.
const MAX_PROCESSES: usize = 1024;
const MAX_THREADS: usize = 16_384;
/// Functions that can be detached singly are an event each, and the kernel removes those one by one.
const MAX_SINGLE: usize = 32;

/// Which processes get a probed file's breakpoints.
enum Reach {
    Scope(Arc<Scoped>),
    /// All that map the file. If they are not all in the scope, this says why it is so.
    File(Option<String>),
}

pub struct Uprobes {
    pub meter: Arc<HitCounters>,
    pub mailbox: Arc<Mailbox>,
    pub alerts: Alerts,
    reach: Reach,
    arguments: OwnedFd,
    /// Each function can be detached by itself.
    singly: bool,
}

impl Uprobes {
    /// The scope's tasks must have been adopted. Nothing is probed until [`Self::place`].
    pub fn new(probes: &Probes, all: bool, programs: &mut Programs, cpu: u32) -> Result<Self> {
        let mut alerts = Alerts::new(programs)?;
        let namespace = rustix::fs::stat("/proc/self/ns/pid")?.st_ino;
        let tracefs = (!all || namespace != FIRST_PID_NAMESPACE)
            .then(|| alerts.members().and_then(|members| tracefs_for(&members, probes)));
        let program = programs.load_probe(!matches!(tracefs, Some(Ok(_))))?;
        let reach = match tracefs {
            Some(Ok(tracefs)) => {
                alerts.report_forks(programs)?;
                let sites = programs.take_map("SITES")?.try_into()?;
                Reach::Scope(Arc::new(Scoped::new(tracefs, program.try_clone()?, sites)))
            }
            Some(Err(error)) => Reach::File(Some(format!("{error:#}"))),
            None => Reach::File(None),
        };
        let linker = Linker::new(program, cpu);
        Ok(Self {
            meter: Arc::new(HitCounters::new(
                programs.map_fd("HITS")?,
                programs.probe_settings,
                linker,
            )?),
            mailbox: Arc::new(Mailbox::new()?),
            alerts,
            reach,
            arguments: programs.map_fd("ARGUMENTS")?.try_clone_to_owned()?,
            singly: probes.max_rate.is_some(),
        })
    }

    /// Whether a thread has breakpoints only if it, or one that it descends from, was admitted.
    pub fn are_per_thread(&self) -> bool {
        matches!(self.reach, Reach::Scope(_))
    }

    /// Why processes outside the scope get breakpoints too, if they do.
    pub fn why_file_wide(&self) -> Option<&str> {
        match &self.reach {
            Reach::File(why) => why.as_deref(),
            Reach::Scope(_) => None,
        }
    }

    /// Whether the kernel takes each site out by itself, and waits after each.
    pub fn detach_slowly(&self) -> bool {
        !self.are_per_thread() && !self.meter.linker.multi
    }

    pub fn set_arguments(&self, index: u16, row: &Arguments) -> Result<()> {
        sys::set_value(self.arguments.as_fd(), index.into(), row)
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

fn tracefs_for(members: &[Member], probes: &Probes) -> Result<Tracefs> {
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
    Tracefs::open().context("keeping them to the scope takes tracefs and CAP_SYS_ADMIN")
}
