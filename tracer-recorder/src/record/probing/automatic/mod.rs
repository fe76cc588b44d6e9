//! Keeps probes on the files that nobody has named: the scope's OpenSSL, and its async runtimes.
//!
//! A [`Follower`] does that for one `purpose`. It takes its `leads` from the alerts and the model,
//! and `look`s at each such process for the `files` that it runs. Only a process that runs a `file`
//! gets its probes, since any other would see breakpoints if it read that file through a mapping.
//! `upkeep` takes them away again.

mod file;
mod files;
mod leads;
mod look;
mod purpose;
mod upkeep;

use std::collections::HashMap;
use std::time::Duration;

use tracer_common::alerts::Alert;
use tracer_symbols::untrusted::Pid;

use self::files::Files;
use self::leads::Leads;
pub use self::purpose::Purpose;
use super::members::Members;
use crate::kernel::uprobes::{Code, Hint, Outage};
use crate::kernel::{EventSourceHandle, ProbedFile, Uprobes, clock};
use crate::record::notice::{Events, Notice};
use crate::records::{Skipped, class};

/// For how many nanoseconds one poll goes on looking at processes, since alerts wait meanwhile.
const SEARCH_TIME: u64 = 20_000_000;
const LAST_SEARCH_TIME: u64 = 300_000_000;

/// What the options say about the automatic probes.
#[derive(Clone, Default)]
pub struct AutomaticOptions {
    pub purposes: Vec<Purpose>,
    /// The launched command, which has yet to call exec, and its program.
    pub command: Option<(Pid, String)>,
    /// How long the start of the recording waits for the processes that run already.
    pub patience: Duration,
}

/// What has happened since the last poll.
pub struct News<'a> {
    pub alerts: &'a [Alert],
    pub hints: &'a [Hint],
    /// Some alerts or hints from this time on are missing.
    pub unreported_since: Option<u64>,
    /// A time before the classes were read. One that was off then may be on again by now.
    pub as_of: u64,
}

pub struct Follower {
    pub purpose: Purpose,
    files: Files,
    leads: Leads,
    /// The processes that are about to get a file's probes, by the file's id.
    wanted: HashMap<(u16, Pid), Option<Outage>>,
    /// The processes whose runtime cannot be followed. Each keeps a gap open.
    unprobed: HashMap<Pid, Outage>,
    swept_at: u64,
    event_source: EventSourceHandle,
    events: Events,
}

impl Follower {
    /// Probes the processes that run already, and the launched command from its first instruction.
    pub fn start(
        purpose: Purpose,
        options: &AutomaticOptions,
        uprobes: &mut Uprobes,
        (event_source, events): (EventSourceHandle, Events),
    ) -> Self {
        let (now, ids) = (clock::now(), uprobes.meter.ids_of(purpose.class()));
        let mut this = Self {
            purpose,
            files: Files::new(purpose, ids, uprobes, events.clone()),
            leads: Leads::default(),
            wanted: HashMap::new(),
            unprobed: HashMap::new(),
            swept_at: now,
            event_source,
            events,
        };
        if let Some((pid, program)) = &options.command {
            this.expect(*pid, program, uprobes);
        }
        this.leads.need_scan(now);
        this.search(clock::now().saturating_add(clock::nanos(options.patience)), uprobes);
        this.give_probes(uprobes);
        this
    }

    /// Brings the probes up to date, or removes them all if their class is not `on`.
    pub fn poll(&mut self, news: &News, on: bool, uprobes: &mut Uprobes) {
        if !on {
            self.unprobed.clear();
            self.detach(uprobes);
            self.maintain(news.alerts, uprobes);
            return self.leads.skip_until(news.as_of);
        }
        self.take(news);
        self.maintain(news.alerts, uprobes);
        self.search(clock::now() + SEARCH_TIME, uprobes);
        self.give_probes(uprobes);
    }

    /// Reports what has gone unprobed at the end of the recording.
    pub fn finish(&mut self, news: &News, on: bool, uprobes: &Uprobes) {
        if on {
            self.take(news);
            self.search(clock::now() + LAST_SEARCH_TIME, uprobes);
        }
        if self.purpose == Purpose::Runtimes && !self.files.has_found_any {
            self.events.tell(Notice::LeftOut(
                "--async found nothing to follow: no process of the scope was seen to run Go, \
                 tokio or a JVM; check the scope, or leave the flag out"
                    .into(),
            ));
        }
    }

    fn take(&mut self, news: &News) {
        news.unreported_since.into_iter().for_each(|since| self.leads.need_scan(since));
        news.alerts.iter().for_each(|alert| self.leads.note(alert));
        for hint in news.hints {
            if self.is_worth_a_look(hint) {
                self.leads.push(hint.clone());
            }
        }
    }

    fn search(&mut self, deadline: u64, uprobes: &Uprobes) {
        let members = Members::of(uprobes);
        self.leads
            .add_due(clock::now().saturating_sub(self.purpose.fork_patience()), || members.pids());
        while clock::now() < deadline
            && let Some(lead) = self.leads.pop()
        {
            self.look(lead, &members, uprobes);
        }
    }

    /// Opens a gap, if a lack of these probes makes one.
    fn outage(&self, since: u64, uprobes: &Uprobes) -> Option<Outage> {
        (self.purpose == Purpose::Runtimes)
            .then(|| uprobes.mailbox.outage_of(class::ASYNC, Skipped::NOT_PROBED, since))
    }

    pub fn detach(&mut self, uprobes: &Uprobes) {
        let attached = self.files.taken.iter_mut().filter(|file| file.probes.is_some());
        attached.for_each(|file| file.detach(uprobes));
    }

    /// Returns the files that have probes, each with its code around them.
    pub fn attached(&self) -> impl Iterator<Item = (&ProbedFile, &Code)> {
        self.files.taken.iter().filter_map(|it| Some((&it.probed, &it.probes.as_ref()?.code)))
    }

    pub fn has_work(&self) -> bool {
        self.leads.are_queued() || !self.unprobed.is_empty()
    }
}
