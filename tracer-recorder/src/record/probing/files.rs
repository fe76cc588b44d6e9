//! Tracks each probed file, from when it is found until it changes or goes out of use.

use anyhow::{Error, Result, ensure};
use tracer_symbols::probes::{self, Function, InodeIdentity};
use tracer_symbols::untrusted::Pid;

use super::function_ids::FunctionIds;
use super::members::Members;
use crate::kernel::uprobes::{AttachedFile, Outage, unpinned};
use crate::kernel::{ProbeSite, ProbedFile, Uprobes, clock};
use crate::records::Skipped;

/// A file that no path leads to is kept for this long, in case its container is only restarting.
const GRACE: u64 = 2_000_000_000;

pub struct File {
    pub probed: ProbedFile,
    pub functions: Vec<u16>,
    /// The file's probes in the kernel, or `None` while the class `calls` is disabled.
    pub attached: Option<AttachedFile>,
    /// The file's identity, as seen through a path that leads to it.
    pub identity: InodeIdentity,
    /// The identity that the open file had when it was last checked for changes.
    latest: InodeIdentity,
    /// When a path last led to the file.
    seen_at: u64,
    /// The process that was last found to run the file.
    user: Option<Pid>,
    /// Keeps a gap open until the file's probes are attached.
    _outage: Option<Outage>,
}

/// A file that has nothing that can be probed.
struct LeftOut {
    identity: InodeIdentity,
    seen_at: u64,
    _outage: Option<Outage>,
}

pub struct Files {
    /// The files with probes of the class `calls`.
    pub all: Vec<File>,
    pub ids: FunctionIds,
    left_out: Vec<LeftOut>,
}

impl File {
    pub fn new(
        found: probes::ProbedFile,
        functions: Vec<u16>,
        sites: Vec<ProbeSite>,
        outage: Option<Outage>,
    ) -> Self {
        let probes::ProbedFile { file, path, identity, .. } = found;
        Self {
            probed: ProbedFile { file: unpinned(file), path, sites },
            functions,
            attached: None,
            identity,
            latest: identity,
            seen_at: clock::now(),
            user: None,
            _outage: outage,
        }
    }

    pub fn is_run_by(&self, pid: Pid) -> bool {
        probes::runs(pid, &self.identity)
    }

    /// Returns whether the file's code differs from what was decoded. A `touch` does not count.
    pub fn has_changed(&mut self) -> bool {
        let now = InodeIdentity::of_file(&self.probed.file).unwrap_or(self.latest);
        let before = std::mem::replace(&mut self.latest, now);
        match &self.attached {
            Some(attached) => {
                attached.saw_writer() || now != before && !attached.fits(&self.probed)
            }
            None => !now.has_contents_of(&before),
        }
    }
}

impl Files {
    pub fn new(ids: FunctionIds) -> Self {
        Self { all: Vec::new(), ids, left_out: Vec::new() }
    }

    /// Adds a file, and returns the ids of its functions.
    pub fn add(
        &mut self,
        found: probes::ProbedFile,
        functions: &[Function],
        outage: Option<Outage>,
    ) -> Result<Vec<u16>> {
        let (functions, sites) = self.ids.assign(functions, &found.sites)?;
        self.all.push(File::new(found, functions.clone(), sites, outage));
        Ok(functions)
    }

    /// Notes a file that cannot be probed. The `outage` lasts for as long as a path leads to the
    /// file.
    pub fn leave_out(&mut self, identity: InodeIdentity, outage: Option<Outage>) {
        self.left_out.push(LeftOut { identity, seen_at: clock::now(), _outage: outage });
    }

    /// Notes that a path leads to this file. Returns whether the file is already probed or left
    /// out.
    pub fn see(&mut self, identity: &InodeIdentity) -> bool {
        let probed = self
            .all
            .iter_mut()
            .filter(|file| file.identity.leads_to(identity))
            .map(|file| &mut file.seen_at);
        let left_out = self.left_out.iter_mut().filter(|file| file.identity.is_unchanged(identity));
        let same = probed.chain(left_out.map(|file| &mut file.seen_at));
        same.map(|seen_at| *seen_at = clock::now()).count() > 0
    }

    pub fn attached(&mut self) -> impl Iterator<Item = &mut AttachedFile> {
        self.all.iter_mut().filter_map(|file| file.attached.as_mut())
    }

    pub fn is_any_unattached(&self) -> bool {
        self.all.iter().any(|file| file.attached.is_none())
    }

    /// Attaches the probes of each file that has none. A file that the kernel refuses is left out
    /// from then on.
    pub fn attach(&mut self, uprobes: &Uprobes, threads: &[u32]) -> Vec<Error> {
        let mut errors = Vec::new();
        while let Some(index) = self.all.iter().position(|file| file.attached.is_none()) {
            let file = self.all.remove(index);
            match self.attach_file(&file, uprobes, threads) {
                Ok(attached) => {
                    let is_same = |it: &&mut File| {
                        attached.has_twin && it.identity.has_same_inode_as(&file.identity)
                    };
                    match self.all.iter_mut().rev().find(is_same) {
                        // This is a probed file that was touched through an overlay, and had been
                        // copied up before.
                        Some(same) => {
                            (same.identity, same.seen_at) = (file.identity, file.seen_at);
                            self.ids.release(&file.functions);
                        }
                        None => {
                            self.all.push(File { attached: Some(attached), _outage: None, ..file })
                        }
                    }
                }
                Err(error) => {
                    errors.push(error);
                    self.ids.release(&file.functions);
                    // A file that had probes before the class was disabled has no outage yet.
                    let outage = uprobes.mailbox.outage(Skipped::FILE_CHANGED, clock::now());
                    self.leave_out(file.identity, Some(outage));
                }
            }
        }
        errors
    }

    fn attach_file(
        &mut self,
        file: &File,
        uprobes: &Uprobes,
        threads: &[u32],
    ) -> Result<AttachedFile> {
        self.ids.publish(uprobes)?;
        let mut attached = uprobes.guard(&file.probed)?;
        ensure!(
            InodeIdentity::of_file(&file.probed.file)?.has_contents_of(&file.latest),
            "{} was written to while it was being read",
            file.probed.shown()
        );
        let others = self.all.iter().filter(|other| other.attached.is_some());
        let others = Vec::from_iter(others.map(|other| &other.probed));
        let name = |id| self.ids.name(id);
        uprobes.place((&file.probed, &mut attached), &others, threads, name)?;
        Ok(attached)
    }

    /// Removes all breakpoints of calls. The files stay guarded, and their code stays known, until
    /// [`Self::forget_attachments`].
    pub fn remove_probes(&mut self, members: &Members) {
        let mut all = Vec::from_iter(self.attached());
        all.iter_mut().for_each(|attached| attached.prepare_to_close(members.processes().count()));
        AttachedFile::remove_probes(all.into_iter());
    }

    pub fn forget_attachments(&mut self) {
        self.all.iter_mut().for_each(|file| file.attached = None);
    }

    pub fn take_changed(&mut self) -> Vec<File> {
        self.take(File::has_changed)
    }

    /// Takes the files that no path has led to for a while before `now`, and that no process of the
    /// scope runs.
    pub fn take_unused(&mut self, now: u64, members: &Members) -> Vec<File> {
        let is_stale = |seen_at: u64| now.saturating_sub(seen_at) > GRACE;
        self.left_out.retain(|file| !is_stale(file.seen_at));
        self.take(|file| {
            is_stale(file.seen_at) && {
                let user = file.user.filter(|&pid| file.is_run_by(pid));
                file.user = user.or_else(|| members.processes().find(|&pid| file.is_run_by(pid)));
                file.user.is_none() && members.are_known()
            }
        })
    }

    /// Takes the files that `goes` selects. Files that may share their breakpoints go too, to be
    /// found and probed again.
    fn take(&mut self, goes: impl FnMut(&mut File) -> bool) -> Vec<File> {
        let mut taken = Vec::from_iter(self.all.extract_if(.., goes));
        let twins = Vec::from_iter(self.all.extract_if(.., |file| {
            file.attached.as_ref().is_some_and(|attached| attached.has_twin)
                && taken.iter().any(|gone| gone.latest.size() == file.latest.size())
        }));
        taken.extend(twins);
        taken
    }
}
