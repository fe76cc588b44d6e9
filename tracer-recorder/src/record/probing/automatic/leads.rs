//! Queues the processes that are to be looked at, from the alerts and the model's hints.

use std::collections::{HashMap, VecDeque};

use tracer_common::alerts::Alert;
use tracer_symbols::untrusted::Pid;

use crate::kernel::uprobes::{Clue, Hint};

const MAX_LEADS: usize = 16_384;

#[derive(Default)]
pub struct Leads {
    queue: VecDeque<Hint>,
    /// The children that have not called exec, and when each was forked.
    forks: HashMap<Pid, u64>,
    /// Every process is to be looked at, since what they did from this time on is not known.
    scan_since: Option<u64>,
}

impl Leads {
    pub fn need_scan(&mut self, since: u64) {
        self.scan_since = Some(self.scan_since.map_or(since, |earlier| earlier.min(since)));
    }

    /// Forgets all leads, since nothing is wanted until after `now`.
    pub fn skip_until(&mut self, now: u64) {
        *self = Self { scan_since: Some(now), ..Self::default() };
    }

    pub fn push(&mut self, hint: Hint) {
        match self.queue.len() < MAX_LEADS {
            true => self.queue.push_back(hint),
            false => self.need_scan(hint.since),
        }
    }

    /// Takes the lead that an alert gives.
    pub fn note(&mut self, alert: &Alert) {
        let (pid, since) = (Pid(alert.thread.pid), alert.ts);
        let clue = match alert.kind {
            Alert::FORKED if alert.thread.pid == alert.thread.tid => {
                self.forks.insert(pid, since);
                return;
            }
            Alert::EXECED => {
                self.forks.remove(&pid);
                Clue::Execed
            }
            Alert::ENTERED if alert.thread.pid == alert.thread.tid => Clue::Runs,
            Alert::REMAPPED => Clue::Runs,
            _ => return,
        };
        self.push(Hint { pid, since, clue });
    }

    /// Queues the children that were forked `before` this time, and all `processes` if a scan is
    /// needed.
    pub fn add_due<I: Iterator<Item = Pid>>(&mut self, before: u64, processes: impl FnOnce() -> I) {
        let due = Vec::from_iter(self.forks.extract_if(|_, ts| *ts < before));
        due.into_iter().for_each(|(pid, since)| self.push(Hint { pid, since, clue: Clue::Runs }));
        if let Some(since) = self.scan_since.take_if(|_| self.queue.len() < MAX_LEADS / 2) {
            self.queue.extend(processes().map(|pid| Hint { pid, since, clue: Clue::Runs }));
        }
    }

    pub fn pop(&mut self) -> Option<Hint> {
        self.queue.pop_front()
    }

    pub fn are_queued(&self) -> bool {
        !self.queue.is_empty()
    }
}
