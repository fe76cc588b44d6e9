//! Finds out which files a process runs, and gives it their probes.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use procfs::process::{Process, StatFlags};
use tracer_symbols::Region;
use tracer_symbols::probes::Candidate;
use tracer_symbols::untrusted::Pid;

use super::files::Verdict;
use super::{Follower, Purpose};
use crate::kernel::uprobes::{Clue, Hint, Outage};
use crate::kernel::{Uprobes, clock};
use crate::record::probing::members::{Members, is_alive};

impl Follower {
    pub(super) fn is_worth_a_look(&self, hint: &Hint) -> bool {
        let Clue::Mapped(path, inode) = &hint.clue else { return self.purpose == Purpose::OpenSsl };
        let has_it = |id| {
            self.files.taken.iter().any(|it| it.id == id && it.runners.contains_key(&hint.pid))
        };
        self.purpose.is_likely(path)
            && match self.files.recall_mapped(path, *inode) {
                Some(Verdict::Plain) => false,
                Some(Verdict::Taken(id)) => !has_it(id),
                Some(Verdict::Refused) | None => true,
            }
    }

    /// Wants the probes for a process that is about to run this `program`.
    pub(super) fn expect(&mut self, pid: Pid, program: &str, uprobes: &mut Uprobes) {
        let is_openssl = self.purpose == Purpose::OpenSsl;
        // A script's children may be too brief to wait until their library has been read.
        let libraries = is_openssl.then(|| Candidate::named("libssl", &[]));
        for library in libraries.into_iter().flatten() {
            if let Verdict::Taken(id) = self.files.consider(library) {
                self.files.attach(id, uprobes);
            }
        }
        for program in Candidate::named(program, &[]) {
            let linked = is_openssl.then(|| self.files.consider_linked(&program, pid));
            let verdicts = Vec::from_iter(linked.into_iter().chain([self.files.consider(program)]));
            self.want(pid, &verdicts, clock::now(), uprobes);
        }
    }

    pub(super) fn look(&mut self, lead: Hint, members: &Members, uprobes: &Uprobes) {
        let Hint { pid, since, clue } = lead;
        if clue == Clue::Execed && self.files.has_plain_program(pid) {
            return;
        }
        let thread = pid.live_thread();
        let is_wanted = |region: &Region| {
            self.purpose.is_likely(&region.path)
                || self.files.taken.iter().any(|file| file.identity.may_be(region))
        };
        let found = Candidate::mapped(thread, is_wanted);
        let mut verdicts = Vec::new();
        match &clue {
            Clue::Execed if self.purpose == Purpose::OpenSsl => {
                let program = Candidate::program(thread);
                verdicts.extend(program.map(|it| self.files.consider_linked(&it, thread)));
            }
            Clue::Mapped(path, inode) if !found.iter().any(|it| it.identity.may_have(*inode)) => {
                self.note_missed((path, *inode), since, members, uprobes);
            }
            _ => {}
        }
        verdicts.extend(found.into_iter().map(|it| self.files.consider(it)));
        if clue == Clue::SpeaksTls && verdicts.iter().all(|it| *it == Verdict::Plain) {
            let others = Candidate::mapped(thread, |_| true);
            verdicts.extend(others.into_iter().map(|it| self.files.consider(it)));
        }
        // An exec is in the scope, whereas by the time of another lead the process may have left.
        let has_any = verdicts.iter().any(|it| *it != Verdict::Plain);
        if has_any && (clue == Clue::Execed || members.has(pid)) {
            self.want(pid, &verdicts, since, uprobes);
        }
    }

    /// Handles a file whose process ended before it could be looked at. The next of its kind may be
    /// as brief, so the file is read now.
    fn note_missed(
        &mut self,
        (path, inode): (&Path, u64),
        since: u64,
        members: &Members,
        uprobes: &Uprobes,
    ) {
        let verdict = self.files.recall_mapped(path, inode).or_else(|| {
            let mut views = HashSet::new();
            let threads = members.threads().iter().filter(|it| views.insert(it.view));
            let threads = Vec::from_iter(threads.map(|it| Pid(it.tid)));
            let found = Candidate::named(path.to_str()?, &threads);
            Some(self.files.consider(found.into_iter().find(|it| it.identity.may_have(inode))?))
        });
        if verdict.is_some_and(|it| it != Verdict::Plain) {
            drop(self.outage(since, uprobes));
        }
    }

    fn want(&mut self, pid: Pid, verdicts: &[Verdict], since: u64, uprobes: &Uprobes) {
        for verdict in verdicts {
            match *verdict {
                Verdict::Plain => {}
                Verdict::Refused => self.give_up(pid, self.outage(since, uprobes)),
                Verdict::Taken(id) => {
                    let Some(file) = self.files.get(id) else { continue };
                    if file.paused_until > clock::now() || file.covers(pid) {
                        continue;
                    }
                    if file.runners.contains_key(&pid) {
                        if !is_alive(pid) {
                            continue;
                        }
                        file.remove(pid, uprobes);
                        self.note_unprobed(&[pid], uprobes);
                    }
                    self.wanted.insert((id, pid), self.outage(since, uprobes));
                }
            }
        }
    }

    fn give_up(&mut self, pid: Pid, outage: Option<Outage>) {
        self.unprobed.extend(outage.map(|outage| (pid, outage)));
    }

    /// Gives each process the probes that are wanted for it, which ends its gap.
    pub(super) fn give_probes(&mut self, uprobes: &mut Uprobes) {
        for id in BTreeSet::from_iter(self.wanted.keys().map(|(id, _)| *id)) {
            let mut wanted = Vec::from_iter(self.wanted.extract_if(|key, _| key.0 == id));
            self.files.attach(id, uprobes);
            // Reading and attaching a file can take a second.
            let is_refused = self.files.get(id).is_none();
            wanted.retain(|&((_, pid), _)| is_refused || self.files.is_still_needed_by(id, pid));
            let pids = Vec::from_iter(wanted.iter().map(|((_, pid), _)| *pid));
            if let Some(file) = self.files.get(id) {
                let (failed, path) = (file.add(&pids, uprobes), file.probed.path.clone());
                failed.iter().for_each(|(_, why)| self.files.tell(&path, why));
                wanted.retain(|((_, pid), _)| failed.iter().any(|it| it.0 == *pid));
                self.serve_forking_parents(id, &pids);
            }
            wanted.into_iter().for_each(|((_, pid), outage)| self.give_up(pid, outage));
        }
    }

    /// Has the parents of these processes pass the probes on, if their children run without an exec.
    /// A server that forks for each connection would else answer before its child had them.
    fn serve_forking_parents(&mut self, id: u16, children: &[Pid]) {
        let is_wanted = self.purpose == Purpose::OpenSsl;
        let Some(file) = self.files.get(id).filter(|_| is_wanted) else { return };
        for child in children {
            let Ok(stat) = Process::new(child.0 as i32).and_then(|it| it.stat()) else { continue };
            let parent = Pid(stat.ppid as u32);
            if stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0
                && let (Some(runner), Some(probes)) = (file.runners.get(&parent), &mut file.probes)
            {
                // Where the kernel cannot do this, each child gets the probes a little later.
                let _ = probes.bequeath(parent, runner.thread);
            }
        }
    }
}
