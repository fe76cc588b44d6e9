//! Reads `/tmp/perf-PID.map` as it grows, in the root of the process that writes it.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use super::map::PerfMap;
use super::writer::Writer;
use crate::binary::elf;
use crate::untrusted::Root;

const DIRECTORY: &str = "/tmp";
/// Past either limit, the whole map is dropped, since lines that were not read may replace those
/// that were.
const MAX_FILE: u64 = 1 << 30;
const MAX_MEMORY: usize = 64 << 20;
const CHUNK: u64 = 1 << 20;
/// This many bytes at the end of what was read are compared, to tell a file that has grown from one
/// that was rewritten.
const OVERLAP: u64 = 256;
/// A process's start time is in clock ticks, and a file's timestamps are just as coarse.
const CLOCK_SLACK: Duration = Duration::from_millis(50);

pub(crate) struct PerfMapFile {
    /// A container's `/tmp` is held open, since it disappears with the process. This is `None` for
    /// our own, which must stay free to be unmounted.
    directory: Option<Root>,
    name: String,
    owner: u32,
    started: SystemTime,
    read_until: u64,
    last_read: Vec<u8>,
    pub map: PerfMap,
}

impl PerfMapFile {
    /// Prepares to read the process's map. The file itself need not exist yet.
    pub(super) fn of(Writer { pid, started: ticks }: Writer) -> Option<Self> {
        let directory = Root::of(pid).ok()?.directory(Path::new(DIRECTORY)).ok()?;
        let directory = Some(directory).filter(|theirs| !theirs.is_at(Path::new(DIRECTORY)));
        let status = pid.status();
        // The last field is the pid in the process's own namespace, or the uid that it uses for
        // files.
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
            map: PerfMap::default(),
        })
    }

    /// Reads the lines that were added. After an error, the lines read before are still valid.
    pub(crate) fn refresh(&mut self) -> io::Result<()> {
        let found = match &self.directory {
            Some(directory) => directory.entry(&self.name)?,
            None => Root::Ours.directory(Path::new(DIRECTORY))?.entry(&self.name)?,
        };
        let metadata = &found.metadata;
        let size = found.metadata.len();
        // Anyone can write to /tmp, and an earlier process with this pid may have left a map there.
        if ![0, self.owner].contains(&metadata.uid())
            || metadata.nlink() > 1
            || metadata.modified()? < self.started
        {
            return Ok(());
        }
        let file = found.open()?;
        let last = |end: u64| elf::read_at(&file, end.saturating_sub(OVERLAP), end.min(OVERLAP));
        if last(self.read_until).as_ref() != Some(&self.last_read) {
            (self.read_until, self.map) = (0, PerfMap::default());
        }
        while self.read_until < size {
            if size > MAX_FILE || self.map.heap_bytes() > MAX_MEMORY {
                (self.read_until, self.map) = (size, PerfMap::default());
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
