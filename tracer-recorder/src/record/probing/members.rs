//! Lists the threads and processes of the scope.

use std::cell::OnceCell;
use std::collections::HashSet;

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

    pub fn tids(&self) -> Vec<u32> {
        self.threads().iter().map(|member| member.tid).collect()
    }
}
