//! Gives the probes to the threads that enter the scope, and takes them from those that leave it.
//!
//! A thread has the probes through perf events of its own. One that is created in the scope
//! inherits them. A thread that leaves cannot be singled out, so a *renewal* opens new events for
//! all threads of the scope and then closes the old ones.

use std::cell::OnceCell;
use std::collections::HashSet;

use anyhow::{Context, Result};
use tracer_common::alerts::{Alert, Member};

use super::files::Files;
use crate::kernel::uprobes::AttachedFile;
use crate::kernel::{Uprobes, clock};
use crate::records::Skipped;
use tracer_symbols::untrusted::{Pid, Root};

/// A fork that was under way when its parent got an event has ended within this time.
const SETTLING: u64 = 250_000_000;
const RENEWAL_INTERVAL: u64 = 1_000_000_000;
/// Catching up stops after this many rounds. A scope that forks without pause always has new
/// threads, but by then they inherit the events.
const MAX_ROUNDS: usize = 3;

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

/// Tracks which threads have been given perf events, and when a renewal is due.
#[derive(Default)]
pub struct Admissions {
    /// A process that was forked before this time may have inherited only some of the events.
    settled_at: u64,
    /// The events from before the latest renewal are still open.
    is_renewing: bool,
    needs_renewal: bool,
    /// Some thread could not be given events since the latest successful renewal.
    has_failed: bool,
    /// How many threads were given events since the latest renewal. Each holds descriptors even
    /// when it is dead, since its descendants depend on them.
    admitted: usize,
    /// When the latest renewal was, and how many threads it covered.
    renewed: (u64, usize),
}

impl Admissions {
    /// After probes were attached for the threads in `done`, adds the threads that those have
    /// created meanwhile.
    pub fn catch_up(&mut self, done: &[u32], files: &mut Files, uprobes: &Uprobes) -> Result<()> {
        let mut done = HashSet::<u32>::from_iter(done.iter().copied());
        self.renewed.0 = clock::now();
        for _ in 0..MAX_ROUNDS {
            if !self.admit(files, uprobes, |member| done.insert(member.tid))? {
                break;
            }
        }
        (self.settled_at, self.admitted) = (clock::now() + SETTLING, 0);
        self.renewed = (clock::now(), done.len());
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        !self.has_failed
    }

    /// Gives events to the members that are `wanted`. Returns whether there were any.
    fn admit(
        &mut self,
        files: &mut Files,
        uprobes: &Uprobes,
        wanted: impl FnMut(&&Member) -> bool,
    ) -> Result<bool> {
        let admitted = uprobes.alerts.members().and_then(|members| {
            let threads = Vec::from_iter(members.iter().filter(wanted).map(|member| member.tid));
            self.admitted += threads.len();
            files.placed().try_for_each(|placed| placed.add_threads(&threads))?;
            Ok(!threads.is_empty())
        });
        self.has_failed |= admitted.is_err();
        admitted.context("cannot probe a process that has entered the scope")
    }

    pub fn follow(&mut self, alerts: &[Alert], files: &mut Files, uprobes: &Uprobes) -> Result<()> {
        let lacks_events = |alert: &&Alert| match alert.kind {
            Alert::ENTERED => true,
            // The kernel also takes the events from a process that runs a setuid program.
            Alert::FORKED | Alert::EXECED => alert.thread.has_events == 0,
            _ => false,
        };
        let is_in_doubt =
            |alert: &&Alert| alert.kind == Alert::FORKED && alert.ts < self.settled_at;
        let entering = alerts.iter().filter(|alert| lacks_events(alert) || is_in_doubt(alert));
        let entering = HashSet::<u32>::from_iter(entering.map(|alert| alert.thread.pid));
        if !entering.is_empty() {
            self.admit(files, uprobes, |it| it.has_events == 0 || entering.contains(&it.pid))?;
            let may_have_called = |alert: &&Alert| {
                let pid = Pid(alert.thread.tid);
                alert.kind == Alert::EXECED
                    || files.all.iter().any(|file| file.is_run_by(pid))
                    || Root::of(pid).is_err()
            };
            if let Some(first) = alerts.iter().filter(lacks_events).find(may_have_called) {
                uprobes.mailbox.outage(Skipped::NOT_PROBED, first.ts);
            }
        }
        self.needs_renewal |= alerts.iter().any(|alert| alert.kind == Alert::LEFT);
        self.renew_if_due(files, uprobes)
    }

    /// Gives new events to every thread of the scope. The old ones are closed once every child has
    /// the new.
    pub fn renew(&mut self, files: &mut Files, uprobes: &Uprobes) -> Result<()> {
        self.is_renewing = false;
        files.placed().for_each(AttachedFile::mark_stale);
        self.catch_up(&[], files, uprobes)?;
        (self.is_renewing, self.needs_renewal, self.has_failed) = (true, false, false);
        Ok(())
    }

    fn renew_if_due(&mut self, files: &mut Files, uprobes: &Uprobes) -> Result<()> {
        let (now, (renewed_at, threads)) = (clock::now(), self.renewed);
        if self.is_renewing && now > self.settled_at {
            self.is_renewing = false;
            files.placed().for_each(AttachedFile::close_stale);
        }
        let is_wanted = self.needs_renewal || self.has_failed || self.admitted > threads + 64;
        match is_wanted && now > renewed_at + RENEWAL_INTERVAL {
            true => self.renew(files, uprobes),
            false => Ok(()),
        }
    }
}
