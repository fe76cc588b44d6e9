//! Remembers what is in each file that has been looked at, so that none is read twice.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};

use tracer_format::text::escape_controls;
use tracer_symbols::probes::{Candidate, InodeIdentity, runs};
use tracer_symbols::untrusted::{Pid, UnopenedFile};

use super::file::File;
use super::purpose::Purpose;
use crate::kernel::Uprobes;
use crate::kernel::uprobes::is_being_written;
use crate::record::notice::{Events, Notice};
use crate::record::probing::members::is_alive;

const MAX_PASSED_OVER: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    /// The file has nothing to probe.
    Plain,
    /// It has, and cannot be probed.
    Refused,
    /// It is the file with this id.
    Taken(u16),
}

pub struct Files {
    purpose: Purpose,
    pub taken: Vec<File>,
    /// The files that get no probes, newest first.
    passed_over: VecDeque<(InodeIdentity, PathBuf, Verdict)>,
    /// The ids that no file has, longest unused first.
    free_ids: VecDeque<u16>,
    /// The programs that have been run, newest first, and the library that each loads, if that is
    /// worth probing.
    linked: VecDeque<(InodeIdentity, Option<InodeIdentity>)>,
    /// The recorder's own program, which has tokio in it.
    own: Option<InodeIdentity>,
    /// Why nothing can be probed, if that is so.
    obstacle: Option<String>,
    pub has_found_any: bool,
    told: Vec<PathBuf>,
    events: Events,
}

impl Files {
    pub fn new(purpose: Purpose, ids: Range<u16>, uprobes: &Uprobes, events: Events) -> Self {
        Self {
            purpose,
            taken: Vec::new(),
            passed_over: VecDeque::new(),
            free_ids: ids.collect(),
            linked: VecDeque::new(),
            own: program_of(Pid::own()),
            obstacle: uprobes.why_not_for_processes(),
            has_found_any: false,
            told: Vec::new(),
            events,
        }
    }

    pub fn get(&mut self, id: u16) -> Option<&mut File> {
        self.taken.iter_mut().find(|file| file.id == id)
    }

    fn recall(&self, identity: &InodeIdentity) -> Option<Verdict> {
        let taken = self.taken.iter().find(|file| file.identity.leads_to(identity));
        let passed_over = || self.passed_over.iter().find(|it| it.0.is_unchanged(identity));
        taken.map(|file| Verdict::Taken(file.id)).or_else(|| passed_over().map(|it| it.2))
    }

    /// Returns the verdict on a file of which only a mapping's path and inode number are known.
    pub fn recall_mapped(&self, path: &Path, inode: u64) -> Option<Verdict> {
        let is_it = |identity: &InodeIdentity, known: &Path| {
            identity.may_have(inode) && known.file_name() == path.file_name()
        };
        let taken = self.taken.iter().find(|file| is_it(&file.identity, &file.probed.path));
        let passed_over = || self.passed_over.iter().find(|it| is_it(&it.0, &it.1));
        taken.map(|file| Verdict::Taken(file.id)).or_else(|| passed_over().map(|it| it.2))
    }

    /// Returns the verdict on a file, and reads it if it is new.
    pub fn consider(&mut self, found: Candidate) -> Verdict {
        if let Some(verdict) = self.recall(&found.identity) {
            return verdict;
        }
        let is_own = self.own.is_some_and(|own| own.is(&found.identity));
        let Some(planned) = (!is_own).then(|| self.purpose.plan(&found).transpose()).flatten()
        else {
            return self.pass_over(found.identity, found.path, Verdict::Plain);
        };
        self.has_found_any = true;
        if is_being_written(&found.file) {
            return Verdict::Refused;
        }
        let why = match (planned, &self.obstacle) {
            (Err(error), _) => format!("{error:#}"),
            (_, Some(why)) => why.clone(),
            (Ok(sites), None) => match self.free_ids.pop_front() {
                Some(id) => {
                    if let Some(caveat) = sites.runtime.as_ref().and_then(|plan| plan.caveat) {
                        let path = found.path.to_string_lossy();
                        self.tell_once(
                            &found.path,
                            format!("{}: {caveat}", escape_controls(&path)),
                        );
                    }
                    self.taken.push(File::new(found, sites, id));
                    return Verdict::Taken(id);
                }
                None => "too many files are probed already; record fewer processes".into(),
            },
        };
        self.tell(&found.path, &why);
        self.pass_over(found.identity, found.path, Verdict::Refused)
    }

    /// Returns the verdict on the `libssl` that the loader is about to give this process for its
    /// program. A brief process would be over before that could be seen in its mappings.
    pub fn consider_linked(&mut self, program: &Candidate, pid: Pid) -> Verdict {
        let known = self.linked.iter().position(|it| it.0.is_unchanged(&program.identity));
        match known.map(|at| self.linked[at].1.map(|library| self.recall(&library))) {
            Some(None) => return Verdict::Plain,
            Some(Some(Some(verdict))) => return verdict,
            _ => known.and_then(|at| self.linked.remove(at)),
        };
        let library = program.linked(pid, |name| self.purpose.is_likely(Path::new(name)));
        // The search fails if the process ends meanwhile, which says nothing of its program.
        if library.is_some() || is_alive(pid) {
            self.linked.truncate(MAX_PASSED_OVER);
            self.linked.push_front((program.identity, library.as_ref().map(|it| it.identity)));
        }
        library.map_or(Verdict::Plain, |library| self.consider(library))
    }

    /// Returns what a program is known to load: `Some(None)` if that is nothing to probe.
    fn library_of(&self, program: &InodeIdentity) -> Option<Option<InodeIdentity>> {
        self.linked.iter().find(|it| it.0.is_unchanged(program)).map(|it| it.1)
    }

    /// Returns whether the process's program is known to need no probes. That is all the work that
    /// most of a build's processes cause.
    pub fn has_plain_program(&self, pid: Pid) -> bool {
        program_of(pid).is_some_and(|program| match (self.recall(&program), self.purpose) {
            (Some(Verdict::Plain), Purpose::Runtimes) => true,
            (Some(Verdict::Plain) | None, Purpose::OpenSsl) => {
                self.library_of(&program) == Some(None)
            }
            _ => false,
        })
    }

    /// Returns whether the program of a process is this file, or is known to load it.
    pub fn is_run_by(&self, id: u16, pid: Pid) -> bool {
        let is_it = |file: InodeIdentity| self.recall(&file) == Some(Verdict::Taken(id));
        program_of(pid)
            .is_some_and(|it| is_it(it) || self.library_of(&it).flatten().is_some_and(is_it))
    }

    /// Returns whether a process that was found to need this file's probes has not called exec or
    /// ended since. A launched command still runs the recorder's program.
    pub fn is_still_needed_by(&self, id: u16, pid: Pid) -> bool {
        let thread = pid.live_thread();
        self.taken.iter().any(|file| file.id == id && runs(thread, &file.identity))
            || self.is_run_by(id, thread)
            || self.own.is_some_and(|own| runs(thread, &own))
    }

    fn pass_over(&mut self, identity: InodeIdentity, path: PathBuf, verdict: Verdict) -> Verdict {
        self.passed_over.truncate(MAX_PASSED_OVER);
        self.passed_over.push_front((identity, path, verdict));
        verdict
    }

    /// Has the kernel prepare a file's probes. If that fails, the file is refused.
    pub fn attach(&mut self, id: u16, uprobes: &mut Uprobes) {
        if let Some(Err(error)) = self.get(id).map(|file| file.attach(uprobes))
            && let Some(File { identity, probed, .. }) = self.forget(id, uprobes)
        {
            self.tell(&probed.path, &format!("{error:#}"));
            self.pass_over(identity, probed.path, Verdict::Refused);
        }
    }

    /// Removes a file's probes. It is read again if a process is found to run it.
    pub fn forget(&mut self, id: u16, uprobes: &Uprobes) -> Option<File> {
        let mut file = self.taken.swap_remove(self.taken.iter().position(|it| it.id == id)?);
        file.detach(uprobes);
        self.free_ids.push_back(id);
        Some(file)
    }

    /// Tells the user, once, why a file has no probes.
    pub fn tell(&mut self, path: &Path, why: &str) {
        self.tell_once(path, self.purpose.refusal(path, why));
    }

    fn tell_once(&mut self, path: &Path, text: String) {
        if self.told.len() < self.purpose.max_notices() && !self.told.iter().any(|it| it == path) {
            self.told.push(path.into());
            self.events.tell(Notice::LeftOut(text));
        }
    }
}

fn program_of(pid: Pid) -> Option<InodeIdentity> {
    UnopenedFile::at(format!("/proc/{}/exe", pid.0)).ok().map(|found| InodeIdentity::of(&found))
}
