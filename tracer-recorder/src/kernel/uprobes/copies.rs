//! Removes breakpoints from a copy that a process has made of its own code.
//!
//! The kernel only recognizes a breakpoint in a mapping of the probed file. Anywhere else, hitting
//! it raises SIGTRAP.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use memchr::memmem::Finder;
use procfs::process::{MMPermissions, MMapPath, Process};
use rustix::process::{Signal, kill_process};
use tracer_common::alerts::{Alert, Remapped};

use super::code::{BREAKPOINT, Code, Window};
use tracer_symbols::untrusted::Pid;

/// How long to wait for the process to stop, which it does when its system call returns.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// How much of the process's memory is searched for a copy that has not been moved to its final
/// address yet.
const MAX_SEARCHED: u64 = 2 << 30;
const CHUNK: u64 = 1 << 20;

/// A process that the eBPF programs have stopped because it is moving its code. Dropping this
/// resumes the process.
pub struct Stopped {
    pid: u32,
    tid: u32,
    place: Remapped,
}

impl Stopped {
    pub fn wait_for(alert: &Alert) -> Self {
        let thread = alert.thread;
        let began = Instant::now();
        let is_running = |state: String| !state.starts_with(['T', 't', 'Z', 'X']);
        while Pid(thread.tid).status()("State").is_some_and(is_running)
            && began.elapsed() < STOP_TIMEOUT
        {
            std::thread::sleep(Duration::from_micros(200));
        }
        Self { pid: thread.pid, tid: thread.tid, place: alert.remapped }
    }

    /// Restores the original instructions in the copy, and returns how many of the file's
    /// breakpoints it contained.
    pub fn restore(&self, code: &Code) -> io::Result<usize> {
        let Remapped { start, end, bias } = self.place;
        let offsets = start.saturating_sub(bias)..end.saturating_sub(bias);
        let Some(first) = code.within(offsets.clone()).next() else { return Ok(0) };
        // Only `/proc/PID/mem` can write to memory that the process itself may not write to.
        let memory =
            File::options().read(true).write(true).open(format!("/proc/{}/mem", self.tid))?;
        let restore_at = |bias| {
            let windows = code.within(offsets.clone());
            windows.map(|window| restore(&memory, bias, code, &window).map(usize::from)).sum()
        };
        match restore_at(bias) {
            Ok(0) => self.search(&memory, code, &first).into_iter().map(restore_at).sum(),
            restored => restored,
        }
    }

    /// Searches for copies of this window's breakpoint, in mappings that are large enough to hold
    /// all the code, and returns the bias (address minus file offset) of each. A process may fill
    /// the code's new memory from such a buffer without any further system call.
    fn search(&self, memory: &File, code: &Code, window: &Window) -> Vec<u64> {
        let after = (window.breakpoint - window.start) as usize + BREAKPOINT.len();
        let plain = (window.start + after as u64..).zip(&window.bytes[after..]);
        let plain = plain.take_while(|(offset, _)| !code.is_covered(*offset)).map(|(_, byte)| byte);
        let needle = Vec::from_iter(BREAKPOINT.iter().chain(plain).copied());
        let finder = Finder::new(&needle);
        let mut biases = Vec::new();
        let mut bytes = vec![0; CHUNK as usize + needle.len() - 1];
        let chunks = self.buffers().into_iter().flat_map(|range| range.step_by(CHUNK as usize));
        for chunk in chunks.take((MAX_SEARCHED / CHUNK) as usize) {
            let len = memory.read_at(&mut bytes, chunk).unwrap_or(0);
            let found = finder.find_iter(&bytes[..len]);
            biases.extend(found.map(|at| (chunk + at as u64).wrapping_sub(window.breakpoint)));
        }
        biases
    }

    /// Returns the anonymous mappings that are large enough to hold the code, smallest first.
    fn buffers(&self) -> Vec<Range<u64>> {
        let maps = Process::new(self.tid as i32).and_then(|process| process.maps());
        let maps = maps.into_iter().flatten().filter(|map| {
            matches!(map.pathname, MMapPath::Anonymous | MMapPath::Heap)
                && map.perms.contains(MMPermissions::READ)
                && map.address.1 - map.address.0 >= self.place.end - self.place.start
        });
        let mut buffers = Vec::from_iter(maps.map(|map| map.address.0..map.address.1));
        buffers.sort_by_key(|range| range.end - range.start);
        buffers
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        if let Some(pid) = rustix::process::Pid::from_raw(self.pid as i32) {
            let _ = kill_process(pid, Signal::CONT);
        }
    }
}

/// Restores one instruction, and returns whether it did. It only writes if the memory around it
/// matches the file in every byte that no breakpoint covers.
fn restore(memory: &File, bias: u64, code: &Code, window: &Window) -> io::Result<bool> {
    let mut found = vec![0; window.bytes.len()];
    let at = (window.breakpoint - window.start) as usize;
    let is_copy = memory.read_exact_at(&mut found, window.start.wrapping_add(bias)).is_ok()
        && found[at..].starts_with(BREAKPOINT)
        && (window.start..)
            .zip(found.iter().zip(window.bytes))
            .all(|(offset, (found, stored))| found == stored || code.is_covered(offset));
    if is_copy {
        let original = &window.bytes[at..at + BREAKPOINT.len()];
        memory.write_all_at(original, window.breakpoint.wrapping_add(bias))?;
    }
    Ok(is_copy)
}
