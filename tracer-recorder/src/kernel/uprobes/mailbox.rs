//! The messages between the thread that manages the probes and the capture thread.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::event::{EventfdFlags, eventfd};

use crate::kernel::clock;
use crate::records::{AsyncFollowed, Attached, Detached, Queue, Skipped, Unprobed, class};
use tracer_common::async_tasks::AsyncLayout;
use tracer_format::schema::Name;
use tracer_symbols::untrusted::Pid;

/// The capture thread only takes this long if it has ended.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(1);

/// A change in the probes, which the model must be told.
pub enum Note {
    Attached {
        function: u16,
        name: Name,
        module: Name,
        inode: u32,
        watches_panics: bool,
    },
    /// The values are the function's id and its `Detached::why`.
    Detached(u16, u8),
    /// The process has lost the probes in its async runtime.
    Unprobed(Pid),
}

/// A process that may need automatic probes, from this time on.
#[derive(Clone)]
pub struct Hint {
    pub pid: Pid,
    pub since: u64,
    pub clue: Clue,
}

#[derive(Clone, PartialEq)]
pub enum Clue {
    Runs,
    Execed,
    /// It has mapped the file with this path and this inode number.
    Mapped(PathBuf, u64),
    SpeaksTls,
}

/// So many hints can wait for the thread that manages the probes.
const MAX_HINTS: usize = 1024;

#[derive(Default)]
struct State {
    hints: Vec<Hint>,
    dropped_since: Option<u64>,
    wanted: bool,
    /// The result of placing the probes since they were last asked for, if there is one yet.
    placed: Option<Result<(), String>>,
    notes: Vec<Note>,
    followed: Vec<(Pid, u8, AsyncLayout)>,
    grown_since: Option<u64>,
    /// For each class and `Skipped::why`, how many outages are going on, and since when they have
    /// not been reported.
    outages: BTreeMap<(u8, u8), (usize, u64)>,
}

pub struct Mailbox {
    /// Whether there are probes of the class `calls`. Without any, their outage is no gap.
    pub has_calls: bool,
    state: Mutex<State>,
    delivered: Condvar,
    wake: OwnedFd,
}

/// A time in which records may be missing from the trace. It lasts until this value is dropped, and
/// becomes a gap.
pub struct Outage {
    mailbox: Arc<Mailbox>,
    key: (u8, u8),
}

impl Mailbox {
    pub(super) fn new(has_calls: bool) -> io::Result<Self> {
        let wake = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { has_calls, state: Mutex::default(), delivered: Condvar::new(), wake })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the mailbox's descriptor readable until [`Self::clear_wakeup`] is called.
    pub fn wake(&self) {
        let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
    }

    pub fn clear_wakeup(&self) {
        let _ = rustix::io::read(&self.wake, &mut [0; 8]);
    }

    /// Asks for the probes to be placed or removed.
    pub fn want(&self, wanted: bool) {
        let mut state = self.state();
        if state.wanted != wanted {
            (state.wanted, state.placed) = (wanted, None);
            self.wake();
        }
    }

    pub fn is_wanted(&self) -> bool {
        self.state().wanted
    }

    /// Answers the latest [`Self::want`], unless it has been answered already.
    pub fn answer(&self, placed: &Result<()>) {
        let mut state = self.state();
        if state.wanted && state.placed.is_none() {
            state.placed = Some(placed.as_ref().copied().map_err(|error| format!("{error:#}")));
        }
    }

    pub fn placed(&self) -> Option<Result<()>> {
        self.state().placed.clone().map(|placed| placed.map_err(|error| anyhow!(error)))
    }

    /// Reports that a cgroup was added late, so no alert covers the tasks that ran in it `since`
    /// then.
    pub(in crate::kernel) fn scope_grew(&self, since: u64) {
        self.state().grown_since.get_or_insert(since);
        self.wake();
    }

    pub fn take_growth(&self) -> Option<u64> {
        self.state().grown_since.take()
    }

    pub fn hint(&self, hint: Hint) {
        let mut state = self.state();
        let is_repeated = |last: &Hint| (last.pid, &last.clue) == (hint.pid, &hint.clue);
        if state.hints.len() == MAX_HINTS {
            state.dropped_since.get_or_insert(hint.since);
        } else if !state.hints.last().is_some_and(is_repeated) {
            state.hints.push(hint);
            self.wake();
        }
    }

    /// Returns the hints, and the time of the first that did not fit.
    pub fn take_hints(&self) -> (Vec<Hint>, Option<u64>) {
        let mut state = self.state();
        (std::mem::take(&mut state.hints), state.dropped_since.take())
    }

    /// Reports that a process has all the probes of an async runtime.
    pub fn follows(&self, pid: Pid, runtime: u8, layout: AsyncLayout) {
        self.state().followed.push((pid, runtime, layout));
    }

    /// Turns those reports into records. Unlike notes, they outlast the start of the trace.
    pub(in crate::kernel) fn collect_followed(&self, records: &mut Queue) {
        for (Pid(pid), runtime, layout) in std::mem::take(&mut self.state().followed) {
            let head = AsyncFollowed::new(clock::now(), runtime, pid);
            records.push_bytes(bytemuck::bytes_of(&head), bytemuck::bytes_of(&layout));
        }
    }

    /// Sends notes, and returns once they have become records, so that they precede any later hit.
    pub fn deliver(&self, notes: impl IntoIterator<Item = Note>, wake_capture: impl FnOnce()) {
        let mut state = self.state();
        state.notes.extend(notes);
        wake_capture();
        let is_waiting = |state: &mut State| !state.notes.is_empty();
        drop(self.delivered.wait_timeout_while(state, DELIVERY_TIMEOUT, is_waiting));
    }

    /// Begins an outage of the class `calls`.
    pub fn outage(self: &Arc<Self>, why: u8, since: u64) -> Outage {
        self.outage_of(class::CALLS, why, since)
    }

    pub fn outage_of(self: &Arc<Self>, class: u8, why: u8, since: u64) -> Outage {
        let mut state = self.state();
        let (open, from) = state.outages.entry((class, why)).or_insert((0, since));
        (*open, *from) = (*open + 1, since.min(*from));
        Outage { mailbox: self.clone(), key: (class, why) }
    }

    /// Turns the notes, and the outages that have ended, into records. With `all`, it also reports
    /// the outages that are still going on.
    pub(in crate::kernel) fn collect(&self, all: bool, records: &mut Queue) {
        let mut state = self.state();
        let now = clock::now();
        for note in std::mem::take(&mut state.notes) {
            match note {
                Note::Attached { function, name, module, inode, watches_panics } => {
                    let head = Attached::new(now, function, inode, watches_panics);
                    let text = format!("{name}\0{module}");
                    records.push_bytes(bytemuck::bytes_of(&head), text.as_bytes());
                }
                Note::Detached(function, why) => records.push(&Detached::new(now, function, why)),
                Note::Unprobed(pid) => records.push(&Unprobed::new(now, pid.0)),
            }
            self.delivered.notify_all();
        }
        state.outages.retain(|&(class, why), (open, since)| {
            if (self.has_calls || class != class::CALLS) && (all || *open == 0) {
                let time = std::mem::replace(since, now)..now;
                records.push(&Skipped::new(class, why, Skipped::ALL_CPUS, time, 0));
            }
            *open > 0
        });
    }
}

impl AsFd for Mailbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wake.as_fd()
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        self.mailbox.state().outages.entry(self.key).and_modify(|(open, _)| *open -= 1);
    }
}
