//! Keeps the probes on the requested code in the scope's processes, while files and processes
//! change.

use anyhow::{Error, Result};
use tracer_common::alerts::Alert;
use tracer_format::schema::OptionalClass;

use super::automatic::{Follower, News, Purpose};
use super::files::{File, Files};
use super::hazards::{self, Hazards};
use super::members::Members;
use super::mount_views::{Discovery, MountViews};
use super::plan::{Planned, ProbeOptions};
use super::scope::ProbedThreads;
use crate::kernel::uprobes::{AttachedFile, Note, Outage};
use crate::kernel::{EventSourceHandle, Uprobes, clock};
use crate::record::notice::{Event, Events, Notice};
use crate::records::{Detached, Skipped};

pub struct ProbeManager {
    probing: ProbeOptions,
    /// These two fields are dropped before `uprobes`, whose cleaner process must outlive every perf event.
    files: Files,
    automatic: Vec<Follower>,
    pub uprobes: Uprobes,
    views: MountViews,
    probed_threads: ProbedThreads,
    hazards: Hazards,
    pub event_source: EventSourceHandle,
    events: Events,
    polled_at: u64,
    lost_alerts: u64,
    over_rate: usize,
    /// Keeps a gap open while some thread of the scope could not be given the probes.
    unprobed_threads: Option<Outage>,
}

impl ProbeManager {
    /// Attaches the probes if the class `calls` is enabled. Fails if the kernel refuses one.
    pub fn new(
        planned: Planned,
        mut uprobes: Uprobes,
        event_source: EventSourceHandle,
        events: Events,
    ) -> Result<Self> {
        let Planned { probing, files, watched, automatic, own_is_scope, .. } = planned;
        let members = Members::of(&uprobes);
        if !probing.is_empty() {
            hazards::check_privilege(&members, &events);
        }
        let views = MountViews::new(watched, own_is_scope, &members);
        if automatic.purposes.contains(&Purpose::Runtimes) {
            uprobes.alerts.watch_tasks()?;
        }
        let start = |&purpose| {
            Follower::start(
                purpose,
                &automatic,
                &mut uprobes,
                (event_source.clone(), events.clone()),
            )
        };
        let automatic = automatic.purposes.iter().map(start).collect();
        let (probed_threads, hazards, polled_at, lost_alerts, over_rate, unprobed_threads) =
            Default::default();
        let mut manager = Self {
            probing,
            files,
            uprobes,
            automatic,
            views,
            probed_threads,
            hazards,
            event_source,
            events,
            polled_at,
            lost_alerts,
            over_rate,
            unprobed_threads,
        };
        if manager.uprobes.mailbox.is_wanted() {
            manager.attach().into_iter().next().map_or(Ok(()), Err)?;
        }
        Ok(manager)
    }

    /// Returns whether only a wakeup through the mailbox, or a class being enabled, can bring work.
    pub fn is_idle(&self) -> bool {
        self.probing.is_empty()
            && self.automatic.iter().all(|it| it.attached().next().is_none() && !it.has_work())
    }

    /// Handles all that has happened since the last poll. The `last` poll attaches nothing, and
    /// only reports what is not probed.
    pub fn poll(&mut self, last: bool) {
        let before = self.polled_at;
        self.polled_at = clock::now();
        let alerts = self.handle_urgent_alerts();
        self.detach_over_rate();
        let lost = self.uprobes.alerts.lost();
        let has_lost = std::mem::replace(&mut self.lost_alerts, lost) != lost;
        let unreported_since = self.uprobes.mailbox.take_growth().or(has_lost.then_some(before));
        self.follow_scope(&alerts, unreported_since, before);
        if !self.probing.is_empty() {
            self.follow_calls(&alerts, before, last);
        }
        self.follow_automatic(&alerts, unreported_since, last);
    }

    fn follow_automatic(&mut self, alerts: &[Alert], unreported_since: Option<u64>, last: bool) {
        let Self { automatic, uprobes, .. } = self;
        let (hints, dropped_since) = uprobes.mailbox.take_hints();
        let unreported_since = unreported_since.into_iter().chain(dropped_since).min();
        let news = News { alerts, hints: &hints, unreported_since, as_of: clock::now() };
        let classes = self.event_source.classes();
        let watches_tasks = classes.has(OptionalClass::Async);
        if watches_tasks {
            // The model's hints stand in for the alerts until this works.
            let _ = uprobes.alerts.watch_tasks();
        }
        for follower in automatic.iter_mut() {
            let on = classes.has(follower.purpose.class());
            if last {
                follower.finish(&news, on, uprobes)
            } else {
                follower.poll(&news, on, uprobes)
            }
        }
        if self.probing.is_empty() && automatic.iter().all(|it| it.attached().next().is_none()) {
            uprobes.alerts.stop_watching_code();
            if !watches_tasks {
                uprobes.alerts.detach();
            }
        }
    }

    fn follow_calls(&mut self, alerts: &[Alert], before: u64, last: bool) {
        let wanted = self.uprobes.mailbox.is_wanted();
        self.views.note(alerts);
        let mut changed = self.files.take_changed();
        let _outage = (!changed.is_empty())
            .then(|| self.uprobes.mailbox.outage(Skipped::FILE_CHANGED, before));
        self.retire(&mut changed);
        let all = last || !changed.is_empty() || self.views.is_due();
        self.find_new_files(all, last);
        if !wanted {
            self.files.remove_probes(&Members::of(&self.uprobes));
            self.files.forget_attachments();
        } else if !last {
            let errors = self.attach();
            errors.iter().for_each(|error| self.warn(error));
            self.uprobes.mailbox.answer(&errors.into_iter().next().map_or(Ok(()), Err));
        }
        // A process that has opened one of these files is blocked until now, and so is probed from
        // its first call.
        drop(changed);
        if all && !last {
            let mut unused = self.files.take_unused(self.polled_at, &Members::of(&self.uprobes));
            self.retire(&mut unused);
        }
        self.hazards.follow(alerts, &self.files, &self.uprobes, &self.events);
    }

    /// Returns the new alerts, after handling those that cannot wait.
    pub fn handle_urgent_alerts(&mut self) -> Vec<Alert> {
        let alerts = self.uprobes.alerts.take();
        self.automatic.iter_mut().for_each(|follower| follower.release(&alerts, &self.uprobes));
        let files = (&self.files, &self.automatic[..]);
        self.hazards.resume_stopped(&alerts, files, &self.uprobes, &self.events);
        alerts
    }

    fn warn(&self, error: &Error) {
        self.events.tell(Notice::LeftOut(format!("{error:#}")));
    }

    fn attach(&mut self) -> Vec<Error> {
        if !self.files.is_any_unattached() {
            return Vec::new();
        }
        let since = clock::now();
        let threads = Members::of(&self.uprobes).tids();
        let mut errors = self.files.attach(&self.uprobes, &threads);
        if self.uprobes.are_per_thread() {
            errors.extend(
                self.probed_threads.catch_up(&threads, &mut self.files, &self.uprobes).err(),
            );
        }
        self.hazards.find_moves(since, &self.files, &self.uprobes, &self.events);
        errors
    }

    fn detach_over_rate(&mut self) {
        for function in self.uprobes.meter.over_rate().split_off(self.over_rate) {
            self.over_rate += 1;
            self.files.attached().for_each(|attached| attached.detach(function));
            if let Some(name) = self.files.ids.retire_id(function) {
                self.events.tell(Notice::Detached(name));
            }
        }
    }

    /// Gives the probes to threads that entered the scope, or to all threads if alerts were lost.
    fn follow_scope(&mut self, alerts: &[Alert], unreported_since: Option<u64>, before: u64) {
        let Self { files, uprobes, probed_threads, .. } = self;
        let _outage =
            unreported_since.map(|since| uprobes.mailbox.outage(Skipped::NOT_PROBED, since));
        if let Some(since) = unreported_since.filter(|_| !self.probing.is_empty()) {
            let members = Members::of(uprobes);
            members.threads().iter().for_each(|it| self.views.add(it.view, it.tid, since));
        }
        if !uprobes.are_per_thread() || files.attached().next().is_none() {
            return;
        }
        let followed = match unreported_since {
            Some(_) => probed_threads.renew(files, uprobes),
            None => probed_threads.follow(alerts, files, uprobes),
        };
        if probed_threads.is_complete() {
            self.unprobed_threads = None;
        } else if self.unprobed_threads.is_none() {
            self.unprobed_threads = Some(uprobes.mailbox.outage(Skipped::NOT_PROBED, before));
            if let Err(error) = followed {
                self.warn(&error);
            }
        }
    }

    /// Removes the breakpoints of these files. They stay guarded until they are dropped.
    fn retire(&mut self, files: &mut [File]) {
        let functions = Vec::from_iter(files.iter().flat_map(|file| &file.functions).copied());
        self.deliver(functions.iter().map(|&it| Note::Detached(it, Detached::FILE_GONE)).collect());
        AttachedFile::remove_probes(files.iter_mut().filter_map(|file| file.attached.as_mut()));
        self.files.ids.release(&functions);
    }

    /// Sends notes about attached and detached functions to the model, through the capture thread.
    fn deliver(&self, notes: Vec<Note>) {
        if !notes.is_empty() {
            self.uprobes.mailbox.deliver(notes, || self.event_source.wake());
        }
    }

    /// Adds the files that the probed paths newly lead to, and tells the model and the supervisor
    /// of their functions.
    fn find_new_files(&mut self, all: bool, last: bool) {
        let mut ids = Vec::new();
        let mut watched = Vec::new();
        let found = |Discovery { plan, since, _outage }, files: &mut Files| {
            let outage = || Some(self.uprobes.mailbox.outage(Skipped::FILE_CHANGED, since));
            plan.warnings.into_iter().for_each(|text| self.events.tell(Notice::LeftOut(text)));
            plan.left_out.into_iter().for_each(|identity| files.leave_out(identity, outage()));
            watched.extend(plan.watched);
            for file in plan.files {
                let identity = file.identity;
                match files.add(file, &plan.functions, outage()) {
                    Ok(added) => ids.extend(added),
                    Err(error) => {
                        self.events.tell(Notice::LeftOut(format!("{error:#}")));
                        files.leave_out(identity, outage());
                    }
                }
            }
        };
        let wanted = (!last).then(|| self.probing.wanted());
        self.views.check(all, wanted.as_ref(), (&mut self.files, &self.uprobes), found);
        self.views.watch(watched);
        let added = ids.into_iter().filter_map(|it| Some((it, self.files.ids.function(it)?)));
        let notes = added.map(|(function, found)| {
            self.events.send(Event::Probed(function, found.clone()));
            Note::Attached {
                function,
                name: found.name.clone(),
                module: found.module.clone(),
                inode: found.inode,
                watches_panics: found.watches_panics,
            }
        });
        self.deliver(notes.collect());
    }
}

impl Drop for ProbeManager {
    fn drop(&mut self) {
        // This order leaves no process stopped, and none with a breakpoint that is no longer
        // watched.
        self.files.remove_probes(&Members::of(&self.uprobes));
        self.automatic.iter_mut().for_each(|follower| follower.detach(&self.uprobes));
        self.uprobes.alerts.detach();
        self.handle_urgent_alerts();
    }
}
