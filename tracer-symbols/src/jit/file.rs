//! Follows `/tmp/perf-PID.map` as the process that writes it sees it.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use super::map::Map;
use crate::elf;
use crate::untrusted::{Pid, Root};

const DIRECTORY: &str = "/tmp";
/// Past either, the file is given up: what is unread may replace what was read.
const MAX_FILE: u64 = 1 << 30;
const MAX_MEMORY: usize = 64 << 20;
const CHUNK: u64 = 1 << 20;
/// How much is compared to tell that a file has grown, and was not written anew.
const OVERLAP: u64 = 256;
/// A start time is in clock ticks, and a file's times are as coarse.
const CLOCK_SLACK: Duration = Duration::from_millis(50);

pub struct MapFile {
    /// A container's is held, since it goes with the process. Ours must stay free to be unmounted.
    directory: Option<Root>,
    name: String,
    owner: u32,
    started: SystemTime,
    read_until: u64,
    last_read: Vec<u8>,
    pub map: Map,
}

impl MapFile {
    /// The file itself need not exist yet.
    pub fn of(pid: Pid) -> Option<Self> {
        let process = procfs::process::Process::new(pid.0.try_into().ok()?).ok()?;
        let directory = Root::of(pid).ok()?.directory(Path::new(DIRECTORY)).ok()?;
        let directory = Some(directory).filter(|theirs| !theirs.is_at(Path::new(DIRECTORY)));
        let (status, ticks) = (pid.status(), process.stat().ok()?.starttime);
        // The id in its own namespace, and the user for files.
        let last = |field| status(field)?.split_whitespace().last()?.parse::<u32>().ok();
        let own_pid = last("NSpid").unwrap_or(pid.0);
        let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
        let start = Duration::from_millis(ticks.checked_mul(1000)? / procfs::ticks_per_second());
        Some(Self {
            directory,
            name: format!("perf-{own_pid}.map"),
            owner: last("Uid")?,
            started: SystemTime::now().checked_sub(uptime.saturating_sub(start) + CLOCK_SLACK)?,
            read_until: 0,
            last_read: Vec::new(),
            map: Map::default(),
        })
    }

    /// Reads what is new. After an error, what was read before still holds.
    pub fn refresh(&mut self) -> io::Result<()> {
        let found = match &self.directory {
            Some(directory) => directory.entry(&self.name)?,
            None => Root::Ours.directory(Path::new(DIRECTORY))?.entry(&self.name)?,
        };
        let (metadata, size) = (&found.metadata, found.metadata.len());
        // Anyone can write to /tmp, and an earlier process with this pid may have.
        if ![0, self.owner].contains(&metadata.uid())
            || metadata.nlink() > 1
            || metadata.modified()? < self.started
        {
            return Ok(());
        }
        let file = found.open()?;
        let last = |end: u64| elf::read_at(&file, end.saturating_sub(OVERLAP), end.min(OVERLAP));
        if last(self.read_until).as_ref() != Some(&self.last_read) {
            (self.read_until, self.map) = (0, Map::default());
        }
        while self.read_until < size {
            if size > MAX_FILE || self.map.bytes() > MAX_MEMORY {
                (self.read_until, self.map) = (size, Map::default());
                break;
            }
            let length = CHUNK.min(size - self.read_until);
            let Some(text) = elf::read_at(&file, self.read_until, length) else { break };
            match self.map.extend(&text) {
                0 => break,
                taken => self.read_until += taken as u64,
            }
        }
        self.last_read = last(self.read_until).unwrap_or_default();
        Ok(())
    }
}
