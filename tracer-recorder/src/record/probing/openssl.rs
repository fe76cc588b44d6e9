//! Keeps probes on the OpenSSL of the scope's processes, so that their TLS requests get names.
//!
//! Files are found by what processes map: at the start, and then wherever the model has seen such a
//! file being mapped, or TLS being spoken. Nobody has asked for these probes, so whatever goes wrong
//! only leaves requests `unknown`, and makes no gap and no error.

use std::collections::{HashSet, VecDeque};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use tracer_common::probes::{Cookie, pairing};
use tracer_common::records::Call;
use tracer_format::text::escape_controls;
use tracer_symbols::probes::openssl::{self, Candidate};
use tracer_symbols::probes::{InodeIdentity, Site};
use tracer_symbols::untrusted::{Pid, Root};

use super::files::File;
use super::members::Members;
use crate::kernel::uprobes::{AttachedFile, Hint, is_being_written};
use crate::kernel::{ProbeSite, Uprobes, clock, confining_uid};
use crate::record::notice::{Events, Notice};

const SECOND: u64 = 1_000_000_000;
/// Above so many calls in a second, a file's probes are removed for a `PAUSE`. At 8 to 15 µs a call,
/// they then take up to a third of a CPU.
const MAX_RATE: u64 = 20_000;
const PAUSE: u64 = 60 * SECOND;
const USE_INTERVAL: u64 = 2 * SECOND;
const MAX_IGNORED: usize = 4096;

/// What the options say about these probes.
#[derive(Clone)]
pub struct OpenSslOptions {
    /// The program of the launched command.
    pub command: Option<String>,
    /// How long the start of the recording waits for the files that are in use already.
    pub patience: Duration,
}

/// What is known of a file with OpenSSL, besides what any probed file has.
#[derive(Default)]
pub struct Usage {
    /// The count of the file's calls when its current second began, and when that was.
    second: (u64, u64),
    paused_until: u64,
    /// A process that runs the file, or sees it at its path.
    holder: Option<Pid>,
}

pub struct OpenSsl {
    /// The ids that no probes have, longest unused first.
    free_ids: VecDeque<u16>,
    /// The files that have no OpenSSL, are refused, or have probes through another path.
    ignored: Vec<InodeIdentity>,
    /// The places at which to look for files.
    pending: VecDeque<Hint>,
    needs_scan: bool,
    use_checked_at: u64,
    /// Why nothing can be probed, if that is so.
    obstacle: Option<String>,
    has_told: bool,
    events: Events,
}

impl OpenSsl {
    pub fn new(uprobes: &Uprobes, events: Events) -> Self {
        let obstacle = match uprobes.why_file_wide() {
            Some(why) => Some(format!("its probes would slow other processes too, since {why}")),
            None => confining_uid().map(|_| {
                "probing it safely takes CAP_KILL, CAP_SYS_PTRACE and CAP_DAC_OVERRIDE".into()
            }),
        };
        Self {
            free_ids: uprobes.meter.openssl_ids().collect(),
            ignored: Vec::new(),
            pending: VecDeque::new(),
            needs_scan: true,
            use_checked_at: clock::now(),
            obstacle,
            has_told: false,
            events,
        }
    }

    /// Finds the files that are in use already, and those that a launched command is likely to use,
    /// since it may be over before it could be looked at.
    pub fn start(&mut self, options: &OpenSslOptions, files: &mut Vec<File>, uprobes: &Uprobes) {
        let deadline = clock::now().saturating_add(clock::nanos(options.patience));
        let names = options.command.iter().flat_map(|program| [program, "libssl"]);
        names
            .flat_map(|name| openssl::named(name, &[]))
            .for_each(|it| _ = self.consider(it, files));
        self.find(deadline, files, uprobes);
    }

    /// Looks for new files until the `deadline`.
    pub fn find(&mut self, deadline: u64, files: &mut Vec<File>, uprobes: &Uprobes) {
        let hints = uprobes.mailbox.take_hints();
        if self.obstacle.is_some() && self.has_told {
            return self.pending.clear();
        }
        let members = Members::of(uprobes);
        if self.pending.is_empty() && std::mem::take(&mut self.needs_scan) {
            self.pending.extend(members.processes().map(Hint::Runs));
        }
        self.pending.extend(hints.into_iter().take(MAX_IGNORED.saturating_sub(self.pending.len())));
        while clock::now() < deadline
            && let Some(hint) = self.pending.pop_front()
        {
            let (Hint::Runs(pid) | Hint::Mapped(pid, ..) | Hint::SpeaksTls(pid)) = hint;
            let pid = pid.live_thread();
            let mut found = openssl::mapped(pid, openssl::is_likely);
            if let Hint::Mapped(_, path, inode) = &hint
                && found.is_empty()
                && !self.known(files).any(|known| known.may_have(*inode))
            {
                // The process has ended, and the next of its kind may be as brief.
                found = in_any_view(path, &members);
                found.retain(|it| it.identity.may_have(*inode));
            }
            let has_openssl =
                found.into_iter().fold(false, |any, it| self.consider(it, files) | any);
            if !has_openssl && matches!(hint, Hint::SpeaksTls(_)) {
                let others = openssl::mapped(pid, |_| true);
                others.into_iter().for_each(|it| _ = self.consider(it, files));
            }
        }
    }

    pub fn has_work(&self) -> bool {
        !self.pending.is_empty()
    }

    fn known<'a>(&'a self, files: &'a [File]) -> impl Iterator<Item = &'a InodeIdentity> {
        files.iter().map(|file| &file.identity).chain(&self.ignored)
    }

    /// Adds the file if it is new and has OpenSSL. Returns whether it is among the `files`.
    fn consider(&mut self, found: Candidate, files: &mut Vec<File>) -> bool {
        let identity = found.identity;
        if files.iter().any(|file| file.is(&identity)) {
            return true;
        }
        if self.ignored.iter().any(|it| it.is_unchanged(&identity)) {
            return false;
        }
        if !found.has_openssl() {
            self.ignore(identity);
            return false;
        }
        if is_being_written(&found.file) {
            return false;
        }
        let path = found.path.clone();
        let planned = match &self.obstacle {
            Some(why) => Err(why.clone()),
            None => found.plan().map_err(|error| format!("{error:#}")),
        };
        match planned {
            Ok(planned) => {
                let sites = planned.sites.iter().map(probe_site).collect();
                files.push(File::new(planned, Vec::new(), sites, None));
                true
            }
            Err(why) => {
                self.tell(&path, &why);
                self.ignore(identity);
                false
            }
        }
    }

    fn ignore(&mut self, identity: InodeIdentity) {
        self.ignored.drain(..self.ignored.len().saturating_sub(MAX_IGNORED));
        self.ignored.push(identity);
    }

    fn tell(&mut self, path: &Path, why: &str) {
        if !std::mem::replace(&mut self.has_told, true) {
            let path = path.to_string_lossy();
            let path = escape_controls(&path);
            self.events
                .tell(Notice::LeftOut(format!("TLS requests through {path} get no names: {why}")));
        }
    }

    /// Places the probes of each file that has none and is not paused. If there was any, returns the
    /// threads that got them.
    pub fn attach(&mut self, files: &mut Vec<File>, uprobes: &mut Uprobes) -> Option<Vec<u32>> {
        let (now, mut threads) = (clock::now(), None);
        let is_due = |file: &File| file.attached.is_none() && file.usage.paused_until <= now;
        while let Some(index) = files.iter().position(is_due) {
            let mut file = files.swap_remove(index);
            let watched = uprobes.alerts.attach();
            let threads = threads.get_or_insert_with(|| Members::of(uprobes).tids());
            match watched.and_then(|()| self.place(&mut file, files, threads, uprobes)) {
                Ok(attached) if !attached.has_twin => {
                    file.attached = Some(attached);
                    files.push(file);
                    continue;
                }
                Ok(_) => {}
                Err(error) => self.tell(&file.probed.path, &format!("{error:#}")),
            }
            self.free_ids.extend(&file.functions);
            self.ignore(file.identity);
        }
        threads
    }

    fn place(
        &mut self,
        file: &mut File,
        others: &[File],
        threads: &[u32],
        uprobes: &Uprobes,
    ) -> Result<AttachedFile> {
        file.functions.extend(self.free_ids.pop_front());
        let &[id] = &file.functions[..] else { anyhow::bail!("too many files have OpenSSL") };
        file.probed.sites.iter_mut().for_each(|site| site.cookie.function = id);
        file.usage.second = (uprobes.meter.openssl_calls(id), clock::now());
        let mut attached = uprobes.guard(&file.probed)?;
        ensure!(!file.has_changed(), "it was written to while it was being read");
        let others = others.iter().filter(|other| other.attached.is_some());
        let others = Vec::from_iter(others.map(|other| &other.probed));
        uprobes
            .place((&file.probed, &mut attached), &others, threads, |_| Some("OpenSSL".into()))?;
        Ok(attached)
    }

    /// Removes the probes of the files that `goes` selects. The files stay known.
    pub fn detach(&mut self, files: &mut [File], uprobes: &Uprobes, goes: impl Fn(&File) -> bool) {
        let members = Members::of(uprobes);
        for file in files.iter_mut().filter(|file| goes(file)) {
            if let Some(mut attached) = file.attached.take() {
                attached.prepare_to_close(members.processes().count());
                drop(attached);
                self.free_ids.extend(file.functions.drain(..));
            }
        }
    }

    /// Has every process looked at again, since the model's hints have not been followed.
    pub fn skip_hints(&mut self, uprobes: &Uprobes) {
        uprobes.mailbox.take_hints();
        self.pending.clear();
        self.needs_scan = true;
    }

    /// Lets go of the files that have changed or are out of use, and pauses those that are too busy.
    pub fn maintain(&mut self, files: &mut Vec<File>, uprobes: &Uprobes) {
        let (now, members) = (clock::now(), Members::of(uprobes));
        let checks_use = now - self.use_checked_at > USE_INTERVAL;
        if checks_use {
            self.use_checked_at = now;
        }
        let is_over =
            |file: &mut File| file.has_changed() || checks_use && !is_held(file, &members);
        let mut over = Vec::from_iter(files.extract_if(.., is_over));
        if !over.is_empty() {
            self.detach(&mut over, uprobes, |_| true);
            // Another path may lead to a file whose probes were those of one of these.
            self.ignored.retain(|it| over.iter().all(|file| file.identity.size() != it.size()));
            self.needs_scan = true;
        }
        for file in files.iter_mut() {
            let &[id] = &file.functions[..] else { continue };
            let (calls, (before, since)) = (uprobes.meter.openssl_calls(id), file.usage.second);
            let elapsed = now.saturating_sub(since).max(SECOND);
            if (calls - before) as f64 > MAX_RATE as f64 * (elapsed as f64 / SECOND as f64) {
                file.usage.paused_until = now + PAUSE;
                let why =
                    format!("it is called over {MAX_RATE} times a second, so its probes pause");
                self.tell(&file.probed.path, &why);
            } else if elapsed > SECOND {
                file.usage.second = (calls, now);
            }
        }
        self.detach(files, uprobes, |file| file.usage.paused_until > now);
    }
}

fn probe_site(site: &Site) -> ProbeSite {
    let cookie = Cookie {
        function: 0,
        arguments: site.function as u16,
        roles: if site.entry { Call::ENTRY } else { Call::RETURN },
        pairing: pairing::OPENSSL,
        condition: Cookie::ALWAYS,
        uretprobe: 0,
    };
    ProbeSite { offset: site.offset.0, semaphore: 0, cookie }
}

/// Returns one process for each set of mounts in the scope.
fn one_of_each_view(members: &Members) -> Vec<Pid> {
    let mut views = HashSet::new();
    members.threads().iter().filter(|it| views.insert(it.view)).map(|it| Pid(it.tid)).collect()
}

fn in_any_view(path: &Path, members: &Members) -> Vec<Candidate> {
    path.to_str().map(|path| openssl::named(path, &one_of_each_view(members))).unwrap_or_default()
}

/// Returns whether a process of the scope runs the file, or would by its path.
fn is_held(file: &mut File, members: &Members) -> bool {
    let sees = |pid: &Pid| {
        let found = Root::of(*pid).and_then(|root| root.find(&file.probed.path));
        found.is_ok_and(|found| file.is(&InodeIdentity::of(&found)))
    };
    let runs = |pid: &Pid| file.is_run_by(*pid);
    let holder = (file.usage.holder.filter(|pid| sees(pid) || runs(pid)))
        .or_else(|| one_of_each_view(members).into_iter().find(sees))
        .or_else(|| members.processes().find(runs));
    file.usage.holder = holder;
    holder.is_some() || !members.are_known()
}
