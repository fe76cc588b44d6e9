//! Takes the probes from the processes that have ended or left the scope, and from the files that
//! have changed, are out of use or are too busy.

use std::collections::HashSet;

use tracer_common::alerts::Alert;
use tracer_symbols::untrusted::Pid;

use super::{Follower, Purpose};
use crate::kernel::uprobes::{Clue, Hint, Note};
use crate::kernel::{Uprobes, clock};
use crate::record::probing::members::{Members, is_alive};

const SECOND: u64 = 1_000_000_000;
/// Above so many calls in a second, OpenSSL's probes are removed for a `PAUSE`. At 8 to 15 µs a call,
/// they then take up to a third of a CPU.
const MAX_RATE: u64 = 20_000;
const PAUSE: u64 = 60 * SECOND;
/// A file that no process runs is kept for this long, since a build runs its compiler over and over.
const KEPT_UNUSED: u64 = 20 * SECOND;
/// The model has reported a process's mappings within this time.
const HINT_DELAY: u64 = SECOND;

impl Follower {
    /// Takes a file's probes from each process that has called exec and no longer runs it. That
    /// cannot wait, since the new program may read the file.
    pub fn release(&mut self, alerts: &[Alert], uprobes: &Uprobes) {
        for alert in alerts {
            let pid = Pid(alert.thread.pid);
            // A new process may have the pid of one that has ended.
            let is_new = alert.kind == Alert::FORKED && alert.thread.tid == pid.0;
            if alert.kind != Alert::EXECED && !is_new {
                continue;
            }
            self.unprobed.remove(&pid);
            let had = self.files.taken.iter().filter(|file| {
                file.runners.get(&pid).is_some_and(|runner| !is_new || runner.added_at < alert.ts)
            });
            for id in Vec::from_iter(had.map(|file| file.id)) {
                // One that has ended stays known for now, lest its mappings be taken for unprobed.
                let stays = !is_new && (self.files.is_run_by(id, pid) || !is_alive(pid));
                if let (false, Some(file)) = (stays, self.files.get(id)) {
                    file.remove(pid, uprobes);
                }
            }
        }
    }

    pub(super) fn maintain(&mut self, alerts: &[Alert], uprobes: &Uprobes) {
        let now = clock::now();
        // This is checked at each poll, so that a gap ends soon after its process.
        self.unprobed.retain(|pid, _| is_alive(*pid));
        let has_left = alerts.iter().any(|alert| alert.kind == Alert::LEFT);
        if has_left || now - self.swept_at > SECOND {
            self.sweep(has_left, uprobes);
        }
        let mut over = Vec::new();
        for file in &mut self.files.taken {
            let idle = now.saturating_sub(file.used_at.max(file.paused_until));
            if file.has_changed() || file.runners.is_empty() && idle > KEPT_UNUSED {
                over.push((file.id, Vec::from_iter(file.runners.keys().copied())));
            }
        }
        for (id, runners) in over {
            // The events stop at once, whereas the kernel is slow to remove the probes.
            runners.iter().for_each(|pid| uprobes.async_files.unfollow(id, *pid));
            self.look_again(runners, now, uprobes);
            self.files.forget(id, uprobes);
        }
        if self.purpose == Purpose::OpenSsl {
            self.limit_rate(uprobes);
        }
    }

    /// Forgets the processes that have ended or left the scope.
    fn sweep(&mut self, has_left: bool, uprobes: &Uprobes) {
        let (now, members) = (clock::now(), Members::of(uprobes));
        let before = std::mem::replace(&mut self.swept_at, now);
        let has_runners = self.files.taken.iter().any(|file| !file.runners.is_empty());
        if !has_runners && self.unprobed.is_empty() || !members.are_known() {
            return;
        }
        let (pids, tids) = (HashSet::<Pid>::from_iter(members.pids()), members.tids());
        let tids = HashSet::<u32>::from_iter(tids);
        self.unprobed.retain(|pid, _| pids.contains(pid));
        let mut orphaned = Vec::new();
        for file in &mut self.files.taken {
            let gone = file.runners.iter().filter(|(_, it)| {
                let is_due = has_left || it.added_at + HINT_DELAY < now;
                is_due && !tids.contains(&it.thread.0)
            });
            for pid in Vec::from_iter(gone.map(|(pid, _)| *pid)) {
                file.remove(pid, uprobes);
                // Only the thread on which the probes depended has ended.
                orphaned.extend(pids.get(&pid));
            }
            if let (true, Some(probes)) = (has_left, &mut file.probes) {
                probes.revoke_bequests();
            }
        }
        self.look_again(orphaned, before, uprobes);
    }

    /// Queues the processes that have lost their probes, of those that still live.
    fn look_again(&mut self, mut pids: Vec<Pid>, since: u64, uprobes: &Uprobes) {
        pids.retain(|pid| is_alive(*pid));
        self.note_unprobed(&pids, uprobes);
        pids.into_iter().for_each(|pid| self.leads.push(Hint { pid, since, clue: Clue::Runs }));
    }

    /// Has the model cut the open rows of these processes' tasks, before any gets probes again.
    pub(super) fn note_unprobed(&self, pids: &[Pid], uprobes: &Uprobes) {
        if self.purpose == Purpose::Runtimes && !pids.is_empty() {
            let notes = pids.iter().copied().map(Note::Unprobed);
            uprobes.mailbox.deliver(notes, || self.event_source.wake());
        }
    }

    fn limit_rate(&mut self, uprobes: &Uprobes) {
        let (now, mut paused) = (clock::now(), Vec::new());
        for file in &mut self.files.taken {
            if (1..=now).contains(&file.paused_until) {
                (file.paused_until, file.used_at) = (0, now);
                self.leads.need_scan(now);
            }
            if file.probes.is_none() {
                continue;
            }
            let (calls, (before, since)) = (uprobes.meter.entries(file.id), file.second);
            let elapsed = now.saturating_sub(since).max(SECOND);
            if (calls - before) as f64 > MAX_RATE as f64 * (elapsed as f64 / SECOND as f64) {
                file.paused_until = now + PAUSE;
                paused.push(file.probed.path.clone());
                file.detach(uprobes);
            } else if elapsed > SECOND {
                file.second = (calls, now);
            }
        }
        for path in paused {
            let why = format!("it is called over {MAX_RATE} times a second, so its probes pause");
            self.files.tell(&path, &why);
        }
    }
}
