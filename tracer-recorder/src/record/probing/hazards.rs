//! Handles the processes that conflict with probes: those that move their code, and those under a
//! debugger.
//!
//! A program that copies its code, as onto huge pages, copies the breakpoints too. The kernel has
//! no probes there, so the program would die of the first that it hits.

use std::collections::HashSet;

use tracer_common::alerts::Alert;
use tracer_format::text::escape_controls;
use tracer_symbols::probes;
use tracer_symbols::untrusted::Pid;

use super::automatic::Follower;
use super::files::{File, Files};
use super::members::Members;
use crate::kernel::uprobes::{Outage, Stopped};
use crate::kernel::{ProbedFile, Uprobes, clock, confining_uid};
use crate::record::notice::{Events, Notice};
use crate::records::Skipped;

const MAX_DEBUGGED: usize = 64;

#[derive(Default)]
pub struct Hazards {
    /// A process of the scope that runs a copy of probed code, and the gap that lasts while any
    /// does.
    moved: Option<(Pid, Outage)>,
    has_warned_of_move: bool,
    /// The processes under a debugger that run no probed file yet.
    debugged: HashSet<Pid>,
    /// The pids of the debuggers that the user has been warned of.
    debuggers: HashSet<String>,
}

fn name(pid: Pid) -> String {
    format!("{} {}", escape_controls(&pid.status()("Name").unwrap_or_default()), pid.0)
}

fn moved_from(pid: Pid, files: &Files) -> Option<&File> {
    let has_moved = |file: &File| {
        let offsets = file.probed.sites.iter().map(|site| site.offset);
        probes::has_moved(pid, &file.identity, &file.probed.path, offsets)
    };
    // The check runs twice, because for an instant a file that is being loaded looks moved.
    files.all.iter().find(|file| has_moved(file) && has_moved(file))
}

/// Warns if the scope has a process from whose copied code the recorder may not remove breakpoints.
pub fn check_privilege(members: &Members, events: &Events) {
    let Some(own) = confining_uid().map(|uid| uid.to_string()) else { return };
    let is_another_users = |pid: &Pid| {
        pid.status()("Uid").is_some_and(|ids| ids.split_whitespace().next() != Some(&own))
    };
    if let Some(pid) = members.processes().find(is_another_users) {
        events.tell(Notice::LeftOut(format!(
            "{} belongs to another user, and would die if it moved its probed code onto huge pages; \
             to prevent that, give tracer CAP_KILL, CAP_SYS_PTRACE and CAP_DAC_OVERRIDE",
            name(pid)
        )));
    }
}

impl Hazards {
    /// Removes the breakpoints from the copied code of the processes that were stopped for moving
    /// it, and resumes them.
    pub fn resume_stopped(
        &mut self,
        alerts: &[Alert],
        (files, automatic): (&Files, &[Follower]),
        uprobes: &Uprobes,
        events: &Events,
    ) {
        for alert in alerts.iter().filter(|alert| alert.kind == Alert::REMAPPED) {
            let stopped = Stopped::wait_for(alert);
            let pid = Pid(alert.thread.tid);
            let of_calls = files
                .all
                .iter()
                .filter_map(|file| Some(((&file.probed, &file.attached.as_ref()?.code), true)));
            let others = automatic.iter().flat_map(Follower::attached).map(|it| (it, false));
            for ((file, code), has_calls) in of_calls.chain(others) {
                match stopped.restore(code) {
                    Ok(0) => {}
                    Ok(_) if !has_calls => {}
                    Ok(_) if Members::of(uprobes).tids().contains(&pid.0) => {
                        self.note_move((pid, alert.ts), file, uprobes, events)
                    }
                    Ok(_) => {}
                    Err(error) => events.tell(Notice::LeftOut(format!(
                        "{} has copied the code of {}, and may die of the breakpoints in the copy, \
                         which cannot be taken out: {error}; start it before the recording",
                        name(pid),
                        file.shown()
                    ))),
                }
            }
        }
    }

    /// Looks for a process that runs a copy of probed code, and opens a gap from `since` if there
    /// is one.
    pub fn find_moves(&mut self, since: u64, files: &Files, uprobes: &Uprobes, events: &Events) {
        let members = Members::of(uprobes);
        match members.processes().find_map(|pid| Some((pid, moved_from(pid, files)?))) {
            Some((pid, file)) => self.note_move((pid, since), &file.probed, uprobes, events),
            None => self.moved = None,
        }
    }

    fn note_move(
        &mut self,
        (pid, since): (Pid, u64),
        file: &ProbedFile,
        uprobes: &Uprobes,
        events: &Events,
    ) {
        self.moved = Some((pid, uprobes.mailbox.outage(Skipped::NOT_PROBED, since)));
        if !std::mem::replace(&mut self.has_warned_of_move, true) {
            events.tell(Notice::LeftOut(format!(
                "{} runs a copy of the code of {}, as on huge pages, where the kernel has no probes; \
                 to record those calls, start it without moving its code",
                name(pid),
                file.shown()
            )));
        }
    }

    /// Ends the gap for moved code once no process runs a copy, and warns of new debuggers.
    pub fn follow(&mut self, alerts: &[Alert], files: &Files, uprobes: &Uprobes, events: &Events) {
        // When that process has gone, its children may still run the same copy.
        if self.moved.as_ref().is_some_and(|(pid, _)| moved_from(*pid, files).is_none()) {
            self.find_moves(clock::now(), files, uprobes, events);
        }
        let stopped = alerts.iter().filter(|alert| alert.kind == Alert::DEBUGGED);
        let capacity = MAX_DEBUGGED - self.debugged.len();
        let stopped = HashSet::<Pid>::from_iter(stopped.map(|alert| Pid(alert.thread.pid)));
        self.debugged.extend(stopped.into_iter().take(capacity));
        self.debugged.retain(|&pid| {
            let debugger = pid.status()("TracerPid").filter(|debugger| debugger != "0");
            let Some(debugger) = debugger.filter(|it| !self.debuggers.contains(it)) else {
                return false;
            };
            let attached = files.all.iter().filter(|file| file.attached.is_some());
            let Some(file) = attached.into_iter().find(|file| file.is_run_by(pid)) else { return true };
            events.tell(Notice::LeftOut(format!(
                "{} is attached to {}, which runs {}; a debugger's breakpoint on the first \
                 instruction or a return of a probed function does not stop it, as the kernel gives \
                 that trap to the probe; break elsewhere, or use `tracer ctl TRACE disable calls`",
                name(Pid(debugger.parse().unwrap_or(0))),
                name(pid),
                file.probed.shown()
            )));
            self.debuggers.insert(debugger);
            false
        });
    }
}
