//! The eBPF programs that monitor probed processes, and the alerts that they send.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, anyhow};
use aya::maps::{MapData, RingBuf};
use tracer_common::alerts::{Alert, AlertState, Member};

use super::{Programs, TaskIterReader, sys};
use crate::kernel::mapping::Mapping;

const REMAPPING_CALLS: [&str; 5] =
    ["sys_mmap", "sys_mprotect", "sys_munmap", "sys_mremap", "sys_pkey_mprotect"];

pub struct Alerts {
    /// aya reads this ring, with the memory ordering that `ring.rs` explains. An alert is complete
    /// in itself, so nothing else needs to be ordered with it.
    ring: RingBuf<MapData>,
    state: Mapping,
    list_members: OwnedFd,
    tracepoints: Vec<OwnedFd>,
    /// The programs for [`REMAPPING_CALLS`], if the kernel takes them, and the one for `sys_enter`.
    system_calls: (Result<Vec<OwnedFd>>, OwnedFd),
    /// The links are owned here and not by [`Programs`], so that these programs stay attached for
    /// as long as any breakpoint exists.
    task_links: Vec<OwnedFd>,
    code_links: Vec<OwnedFd>,
}

impl Alerts {
    /// Loads the programs. They cost nothing until [`Self::attach`] is called.
    pub fn new(programs: &mut Programs) -> Result<Self> {
        let state = programs.map_fd("ALERT_STATE")?;
        let state = Mapping::new(state, 0, size_of::<AlertState>(), false)?;
        let list_members = programs.iterator("list_members")?;
        let tracepoints = vec![
            programs.load_tracepoint("alert_exec", "sched_process_exec")?,
            programs.load_tracepoint("alert_move", "cgroup_attach_task")?,
            programs.load_tracepoint("signal_generate", "signal_generate")?,
        ];
        let each = REMAPPING_CALLS.iter().map(|name| programs.load_system_call(name)).collect();
        let system_calls = (each, programs.load_tracepoint("sys_enter", "sys_enter")?);
        let ring = programs.take_map("ALERTS")?.try_into()?;
        Ok(Self {
            ring,
            state,
            list_members,
            tracepoints,
            system_calls,
            task_links: Vec::new(),
            code_links: Vec::new(),
        })
    }

    /// Adds alerts for new threads, which probes in the whole file do not need.
    pub fn report_forks(&mut self, programs: &mut Programs) -> Result<()> {
        self.tracepoints.push(programs.load_tracepoint("alert_fork", "task_newtask")?);
        Ok(())
    }

    /// Attaches the programs that report forks, execs and moves, unless they are attached already.
    pub fn watch_tasks(&mut self) -> Result<()> {
        if self.task_links.is_empty() {
            self.task_links = link(&self.tracepoints)?;
        }
        Ok(())
    }

    /// Attaches all the programs, as must be done before any breakpoint is placed.
    pub fn attach(&mut self) -> Result<()> {
        self.watch_tasks()?;
        if !self.code_links.is_empty() {
            return Ok(());
        }
        let (each, any) = &self.system_calls;
        let each = each.as_ref().map_err(|error| anyhow!("{error:#}")).and_then(|it| link(it));
        // A program on `sys_enter` slows every system call on the host, so it is the last resort.
        self.code_links = each.or_else(|error| {
            log::debug!("no fentry: {error:#}");
            link(std::slice::from_ref(any))
        })?;
        Ok(())
    }

    /// Detaches the programs. No more alerts arrive once this returns.
    pub fn detach(&mut self) {
        self.task_links.clear();
        self.stop_watching_code();
    }

    /// Detaches the programs that watch for code being moved.
    pub fn stop_watching_code(&mut self) {
        if std::mem::take(&mut self.code_links).is_empty() {
            return;
        }
        // Closing a link does not wait for a program that is still running, which takes
        // microseconds.
        std::thread::sleep(std::time::Duration::from_millis(2));
    }

    pub fn take(&mut self) -> Vec<Alert> {
        let next = || self.ring.next().map(|bytes| bytemuck::pod_read_unaligned(&bytes));
        std::iter::from_fn(next).collect()
    }

    /// Returns how many alerts have not fitted in their ring so far.
    ///
    /// Relaxed is enough, because the count publishes no other memory. The caller only checks
    /// whether it has grown, and sees at its next poll any increment that it misses now.
    pub fn lost(&self) -> u64 {
        self.state.word(std::mem::offset_of!(AlertState, lost) / 8).load(Relaxed)
    }

    /// Lists the threads of the scope, and the command that is about to enter it.
    pub fn members(&self) -> Result<Vec<Member>> {
        let reader = sys::iterate(self.list_members.as_fd()).context("cannot list tasks")?;
        let output = TaskIterReader(reader.into()).read(u64::MAX)?;
        Ok(output.records().map(bytemuck::pod_read_unaligned).collect())
    }
}

fn link(programs: &[OwnedFd]) -> Result<Vec<OwnedFd>> {
    let links = programs.iter().map(|program| sys::link_tracing(program.as_fd()));
    links.collect::<Result<_, _>>().context("cannot watch the probed processes")
}

impl AsFd for Alerts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}
