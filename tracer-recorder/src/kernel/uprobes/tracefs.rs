//! Defines uprobe trace events in tracefs. They are the only kind of uprobe that a thread's
//! descendants can inherit.
//!
//! A definition places no breakpoint, but it outlives the process that created it and keeps its
//! file's file system busy. So a second process, the *cleaner*, waits for the recorder to end in
//! any way, and removes what is left.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::mounts;
use crate::kernel::{ProbeSite, clock, signals};

/// The name under which the recorder runs its own executable as the cleaner.
pub const CLEANER: &str = "tracer-cleaner";
const PREFIX: &str = "tracer_";
/// A recorder starts to use an event within this many seconds of defining it, so an older one that
/// is not in use is abandoned.
const MAX_UNUSED: u64 = 60;

pub struct Tracefs {
    root: OwnedFd,
    definitions: File,
    group: String,
    cleaner: Child,
}

/// A trace event's definition. The kernel refuses to remove it while a perf event refers to it.
pub struct Definition {
    name: String,
    definitions: File,
}

fn seconds() -> u64 {
    clock::now() / 1_000_000_000
}

impl Tracefs {
    pub fn open() -> io::Result<Self> {
        let root = mounts::mount(c"tracefs")?;
        let path = format!("/proc/self/fd/{}/uprobe_events", root.as_raw_fd());
        // The file is opened for appending, because truncating it would remove every user's events.
        let definitions = File::options().append(true).open(&path)?;
        for name in abandoned(&String::from_utf8_lossy(&fs::read(&path)?), seconds()) {
            let _ = remove(&definitions, name);
        }
        let group = format!("{PREFIX}{:x}_{:x}", std::process::id(), clock::now());
        let mut cleaner = Command::new("/proc/self/exe");
        cleaner.arg0(CLEANER).arg(&group).current_dir("/").process_group(0);
        cleaner.stdin(Stdio::piped()).stdout(definitions.try_clone()?).stderr(Stdio::null());
        Ok(Self { root, definitions, group, cleaner: cleaner.spawn()? })
    }

    /// Defines one event for all of the sites, and returns it with the kernel's id for it.
    pub fn define(
        &self,
        number: u16,
        file: &File,
        sites: &[ProbeSite],
    ) -> io::Result<(Definition, u64)> {
        let name = format!("{}/e{number}_{}", self.group, seconds());
        let definition = Definition { name, definitions: self.definitions.try_clone()? };
        let name = &definition.name;
        let fd = file.as_raw_fd();
        for site in sites {
            let kind = if site.on_return() { 'r' } else { 'p' };
            let ProbeSite { offset, semaphore, .. } = site;
            let line = format!("{kind}:{name} /proc/self/fd/{fd}:{offset:#x}({semaphore:#x})\n");
            (&self.definitions).write_all(line.as_bytes())?;
        }
        let id = format!("/proc/self/fd/{}/events/{name}/id", self.root.as_raw_fd());
        let id = fs::read_to_string(id)?.trim().parse().map_err(io::Error::other)?;
        Ok((definition, id))
    }
}

impl Drop for Tracefs {
    fn drop(&mut self) {
        // Waiting closes the cleaner's standard input, which tells it to clean up.
        let _ = self.cleaner.wait();
    }
}

impl Drop for Definition {
    fn drop(&mut self) {
        // If the event is still in use, the cleaner removes it later.
        let _ = remove(&self.definitions, &self.name);
    }
}

fn remove(mut definitions: &File, name: &str) -> io::Result<()> {
    definitions.write_all(format!("-:{name}\n").as_bytes())
}

/// Returns the events of recorders that may have been killed together with their cleaners, as
/// happens when a container ends. The kernel refuses to remove any that are in use.
fn abandoned(definitions: &str, now: u64) -> Vec<&str> {
    let names = definitions.lines().filter_map(|line| line.split([':', ' ']).nth(1));
    let is_old = |name: &&str| {
        let created = name.rsplit('_').next().and_then(|seconds| seconds.parse::<u64>().ok());
        name.starts_with(PREFIX)
            && created.is_some_and(|created| now.saturating_sub(created) > MAX_UNUSED)
    };
    let mut names = Vec::from_iter(names.filter(is_old));
    names.dedup();
    names
}

/// The cleaner's main function. Its standard input closes when the recorder ends, and its standard
/// output is `uprobe_events`.
pub fn clean_up(group: &str) {
    const ATTEMPTS: usize = 6000;
    signals::block_all();
    let _ = io::stdin().read(&mut [0]);
    let line = format!("-:{group}/\n");
    // A recorder that was killed closes its descriptors one by one, and each may take a while.
    for _ in 0..ATTEMPTS {
        if rustix::io::write(io::stdout(), line.as_bytes()) != Err(rustix::io::Errno::BUSY) {
            return;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_old_events_of_ours_are_taken_for_abandoned() {
        let definitions = "p:tracer_7_a1/e0_100 /proc/self/fd/9:0x10\n\
                           p:tracer_7_a1/e0_100 /proc/self/fd/9:0x20(0x4000)\n\
                           r:tracer_7_a1/e1_100 /proc/self/fd/9:0x10\n\
                           p:tracer_8_b2/e0_990 /proc/self/fd/9:0x10\n\
                           p:probe_libc/malloc_1 /usr/lib/libc.so.6:0x10\n";
        let found = super::abandoned(definitions, 1000);
        assert_eq!(found, ["tracer_7_a1/e0_100", "tracer_7_a1/e1_100"]);
    }
}
