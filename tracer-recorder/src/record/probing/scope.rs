//! Gives the probes to the threads that enter the scope, and takes them from those that leave it.
//!
//! A thread has the probes through perf events of its own. One that is created in the scope
//! inherits them. A thread that leaves cannot be singled out, so a *renewal* opens new events for
//! all threads of the scope and then closes the old ones.

use std::collections::HashSet;

use anyhow::{Context, Result};
use tracer_common::alerts::{Alert, Member};
use tracer_symbols::untrusted::{Pid, Root};

use super::files::Files;
use crate::kernel::uprobes::AttachedFile;
use crate::kernel::{Uprobes, clock};
use crate::records::Skipped;

/// A fork that was under way when its parent got an event has ended within this time.
const FORK_GRACE: u64 = 250_000_000;
const RENEWAL_INTERVAL: u64 = 1_000_000_000;
/// Catching up stops after this many rounds. A scope that forks without pause always has new
/// threads, but by then they inherit the events.
const MAX_ROUNDS: usize = 3;

/// Tracks which threads have been given perf events, and when a renewal is due.
#[derive(Default)]
pub struct ProbedThreads {
    /// A process that was forked before this time may have inherited only some of the events.
    settled_at: u64,
    /// The events from before the latest renewal are still open.
    is_renewing: bool,
    needs_renewal: bool,
    /// Some thread could not be given events since the latest successful renewal.
    has_failed: bool,
    /// How many threads were given events since the latest renewal. Each holds descriptors even
    /// when it is dead, since its descendants depend on them.
    added: usize,
    /// When the latest renewal was, and how many threads it covered.
    renewed: (u64, usize),
}

impl ProbedThreads {
    /// After probes were attached for the threads in `done`, adds the threads that those have
    /// created meanwhile.
    pub fn catch_up(&mut self, done: &[u32], files: &mut Files, uprobes: &Uprobes) -> Result<()> {
        let mut done = HashSet::<u32>::from_iter(done.iter().copied());
        self.renewed.0 = clock::now();
        for _ in 0..MAX_ROUNDS {
            if !self.add_threads(files, uprobes, |member| done.insert(member.tid))? {
                break;
            }
        }
        (self.settled_at, self.added) = (clock::now() + FORK_GRACE, 0);
        self.renewed = (clock::now(), done.len());
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        !self.has_failed
    }

    /// Gives events to the members that are `wanted`. Returns whether there were any.
    fn add_threads(
        &mut self,
        files: &mut Files,
        uprobes: &Uprobes,
        wanted: impl FnMut(&&Member) -> bool,
    ) -> Result<bool> {
        let added = uprobes.alerts.members().and_then(|members| {
            let threads = Vec::from_iter(members.iter().filter(wanted).map(|member| member.tid));
            self.added += threads.len();
            files.attached().try_for_each(|attached| attached.add_threads(&threads))?;
            Ok(!threads.is_empty())
        });
        self.has_failed |= added.is_err();
        added.context("cannot probe a process that has entered the scope")
    }

    /// Gives events to the threads that the alerts show to lack them, and reports a gap if they may
    /// have made calls meanwhile.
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
            self.add_threads(files, uprobes, |it| {
                it.has_events == 0 || entering.contains(&it.pid)
            })?;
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
        files.attached().for_each(AttachedFile::mark_stale);
        self.catch_up(&[], files, uprobes)?;
        (self.is_renewing, self.needs_renewal, self.has_failed) = (true, false, false);
        Ok(())
    }

    fn renew_if_due(&mut self, files: &mut Files, uprobes: &Uprobes) -> Result<()> {
        let (now, (renewed_at, threads)) = (clock::now(), self.renewed);
        if self.is_renewing && now > self.settled_at {
            self.is_renewing = false;
            files.attached().for_each(AttachedFile::close_stale);
        }
        let is_wanted = self.needs_renewal || self.has_failed || self.added > threads + 64;
        match is_wanted && now > renewed_at + RENEWAL_INTERVAL {
            true => self.renew(files, uprobes),
            false => Ok(()),
        }
    }
}
