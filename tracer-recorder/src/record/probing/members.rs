//! Lists the threads and processes of the scope.

use std::cell::OnceCell;
use std::collections::HashSet;

use procfs::process::{Process, StatFlags};
use tracer_common::alerts::Member;
use tracer_symbols::untrusted::Pid;

use crate::kernel::Uprobes;

/// The threads of the scope. Listing them visits every task of the host, so it is done only on
/// demand.
pub struct Members<'a> {
    uprobes: &'a Uprobes,
    listed: OnceCell<Option<Vec<Member>>>,
}

impl<'a> Members<'a> {
    pub fn of(uprobes: &'a Uprobes) -> Self {
        Self { uprobes, listed: OnceCell::new() }
    }

    fn listed(&self) -> Option<&[Member]> {
        self.listed.get_or_init(|| self.uprobes.alerts.members().ok()).as_deref()
    }

    /// Returns whether the listing worked. If the recorder is out of descriptors or memory, the
    /// scope looks empty.
    pub fn are_known(&self) -> bool {
        self.listed().is_some()
    }

    pub fn threads(&self) -> &[Member] {
        self.listed().unwrap_or_default()
    }

    /// Like [`Self::threads`], but lists them only when the first item is needed.
    pub fn threads_lazily(&self) -> impl Iterator<Item = &Member> {
        std::iter::once(self).flat_map(Self::threads)
    }

    /// Returns one thread of each process. This need not be the leader, which shows no memory once
    /// it has exited and is then no member.
    pub fn processes(&self) -> impl Iterator<Item = Pid> {
        let mut seen = HashSet::new();
        self.threads().iter().filter(move |it| seen.insert(it.pid)).map(|it| Pid(it.tid))
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        let mut seen = HashSet::new();
        self.threads().iter().map(|it| Pid(it.pid)).filter(move |pid| seen.insert(*pid))
    }

    pub fn has(&self, pid: Pid) -> bool {
        self.threads().iter().any(|it| it.pid == pid.0)
    }

    pub fn tids(&self) -> Vec<u32> {
        self.threads().iter().map(|member| member.tid).collect()
    }
}

/// Returns whether the process has a thread that is neither exiting nor about to.
pub fn is_alive(pid: Pid) -> bool {
    let stat = Process::new(pid.live_thread().0 as i32).and_then(|thread| thread.stat());
    let ending = (StatFlags::PF_EXITING | StatFlags::PF_SIGNALED).bits();
    stat.is_ok_and(|stat| stat.flags & ending == 0 && stat.signal >> (libc::SIGKILL - 1) & 1 == 0)
}
