//! Finds new files that the probed paths lead to, as after a deploy or in a new container.
//!
//! A path can lead to a different file in each *view*, which is a root directory with a set of
//! mounts.

use std::collections::HashMap;
use std::fs;

use tracer_common::alerts::Alert;
use tracer_symbols::probes::{self, InodeIdentity, Plan, ProbeRequest, WatchedPaths};
use tracer_symbols::untrusted::{Pid, Root};

use super::files::Files;
use super::members::Members;
use crate::kernel::uprobes::{Outage, is_being_written};
use crate::kernel::{Uprobes, clock};
use crate::records::Skipped;

/// Each view's paths are checked this often, or less often if there are very many views.
const INTERVAL: u64 = 50_000_000;
const INTERVAL_FOR_EACH: u64 = 2_000_000;

/// The processes of the scope that have one root and one set of mounts.
struct MountView {
    /// A thread through which to reach the view, or `None` for the recorder's own view.
    thread: Option<Pid>,
    /// Up to this time, every file that the paths led to was either probed or left out.
    checked_at: u64,
    /// The probes' names have not been looked up in this view yet.
    is_new: bool,
    /// Keeps a gap open while a new file is still being written.
    outage: Option<Outage>,
}

pub struct MountViews {
    watched: Vec<WatchedPaths>,
    /// The scope had no process at the start, so the names were first looked up in the recorder's
    /// own view.
    own_is_scope: bool,
    own: MountView,
    others: HashMap<u64, MountView>,
    checked_at: u64,
}

/// New files, which may have run without probes from `since` on.
pub struct Discovery {
    pub plan: Plan,
    pub since: u64,
    /// Keeps a gap open for the time that planning took.
    pub _outage: Option<Outage>,
}

impl MountView {
    fn new(thread: Option<Pid>, checked_at: u64, is_new: bool) -> Self {
        Self { thread, checked_at, is_new, outage: None }
    }
}

impl MountViews {
    pub fn new(watched: Vec<WatchedPaths>, own_is_scope: bool, members: &Members) -> Self {
        let known = |tid| MountView::new(Some(Pid(tid)), 0, false);
        let others = members.threads().iter().rev().map(|it| (it.view, known(it.tid))).collect();
        Self { watched, own_is_scope, own: MountView::new(None, 0, false), others, checked_at: 0 }
    }

    pub fn note(&mut self, alerts: &[Alert]) {
        for alert in alerts.iter().filter(|it| matches!(it.kind, Alert::EXECED | Alert::ENTERED)) {
            self.add(alert.thread.view, alert.thread.tid, alert.ts);
        }
    }

    pub fn add(&mut self, view: u64, tid: u32, since: u64) {
        self.others.entry(view).or_insert_with(|| MountView::new(Some(Pid(tid)), since, true));
    }

    pub fn is_due(&self) -> bool {
        clock::now() - self.checked_at >= INTERVAL.max(INTERVAL_FOR_EACH * self.others.len() as u64)
    }

    /// Checks the new views, or `all` of them, and passes new files to `found`. Without `wanted`, a
    /// new file only opens a gap.
    pub fn check(
        &mut self,
        all: bool,
        wanted: Option<&ProbeRequest>,
        (files, uprobes): (&mut Files, &Uprobes),
        mut found: impl FnMut(Discovery, &mut Files),
    ) {
        let members = Members::of(uprobes);
        let outage = |since| uprobes.mailbox.outage(Skipped::FILE_CHANGED, since);
        let mut check = |view: &mut MountView, root: &Root, key: Option<u64>| {
            let began = clock::now();
            let mut has_new_files = view.is_new;
            let counts =
                |watched: &WatchedPaths| key.is_some() || self.own_is_scope || watched.is_ours();
            for watched in &self.watched {
                if watched.identity(root).is_some_and(|it| !files.see(&it)) && counts(watched) {
                    view.outage.get_or_insert_with(|| outage(view.checked_at));
                    has_new_files = true;
                }
            }
            let (Some(wanted), true) = (wanted, has_new_files) else {
                view.outage.take_if(|_| !has_new_files);
                view.checked_at = if has_new_files { view.checked_at } else { began };
                return;
            };
            let threads = members.threads().iter().filter(|it| Some(it.view) == key);
            let mut roots = Vec::from_iter(threads.map(|member| (member.pid, Pid(member.tid))));
            roots.dedup_by_key(|(pid, _)| *pid);
            let roots = Vec::from_iter(roots.into_iter().map(|(_, tid)| tid).chain(view.thread));
            let mut is_unfinished = false;
            let is_new = |file: &fs::File, identity: &InodeIdentity| {
                let is_new = !files.see(identity);
                let is_written = is_new && is_being_written(file);
                is_unfinished |= is_written;
                is_new && !is_written
            };
            let only_ours = key.is_none() && !self.own_is_scope;
            let Ok(plan) = probes::plan_new(wanted, &roots, &self.watched, only_ours, is_new)
            else {
                // The view's last process has just exited.
                return drop(outage(view.checked_at));
            };
            let since = view.checked_at;
            found(Discovery { plan, since, _outage: view.outage.take() }, files);
            (view.is_new, view.outage) = (is_unfinished, is_unfinished.then(|| outage(since)));
            view.checked_at = if is_unfinished { since } else { began };
        };
        if all {
            check(&mut self.own, &Root::Ours, None);
        }
        self.others.retain(|&key, view| {
            if !all && !view.is_new {
                return true;
            }
            let live_tasks = members.threads_lazily().filter(|member| member.view == key);
            let mut threads =
                view.thread.into_iter().chain(live_tasks.map(|member| Pid(member.tid)));
            let Some((thread, root)) = threads.find_map(|it| Some((it, Root::of(it).ok()?))) else {
                // The view has no process left, so what it ran can no longer be found out.
                if view.is_new && self.watched.iter().any(|watched| !watched.is_ours()) {
                    outage(view.checked_at);
                }
                return false;
            };
            view.thread = Some(thread);
            check(view, &root, Some(key));
            true
        });
        if all {
            self.checked_at = clock::now();
        }
    }

    pub fn watch(&mut self, more: Vec<WatchedPaths>) {
        for watched in more {
            if !self.watched.contains(&watched) {
                self.watched.push(watched);
            }
        }
    }
}
