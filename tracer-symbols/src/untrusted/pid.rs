//! A process id, and what can be read of another user's process through it.

use std::io::{self, IoSliceMut};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};

/// A process id in the recorder's PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pid(pub u32);

impl Pid {
    pub fn own() -> Self {
        Self(std::process::id())
    }

    /// Returns the id under which `/proc` shows the process's memory. That is another thread's id
    /// if the main thread has exited.
    pub fn live_thread(self) -> Self {
        let Self(pid) = self;
        let has_memory = |id: &u32| std::fs::read_link(format!("/proc/{id}/exe")).is_ok();
        if has_memory(&pid) {
            return self;
        }
        let threads =
            std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let mut threads =
            threads.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).take(8);
        threads.find(has_memory).map_or(self, Self)
    }

    /// Returns where the main stack of the thread's process begins, which tells one exec from another.
    pub fn start_stack(self) -> Option<u64> {
        // The process's own file would add up the times of all its threads.
        let stat = std::fs::read(format!("/proc/{0}/task/{0}/stat", self.0)).ok()?;
        // The name is the second field and can contain anything. `startstack` is the 26th field after
        // it.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        str::from_utf8(after_name).ok()?.split_whitespace().nth(25)?.parse().ok()
    }

    /// Reads the process's memory. It does not use `/proc/PID/mem`, since a program with file
    /// capabilities may not open its own.
    pub fn read_memory(self, address: u64, to: &mut [u8]) -> io::Result<()> {
        let from = RemoteIoVec { base: address as usize, len: to.len() };
        let pid = nix::unistd::Pid::from_raw(self.0 as i32);
        let read = process_vm_readv(pid, &mut [IoSliceMut::new(to)], &[from])?;
        if read == from.len { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    /// Reads the word at each address, in few system calls. One that is not mapped is `None`.
    pub fn read_words(self, addresses: &[u64]) -> io::Result<Vec<Option<u64>>> {
        /// This is the kernel's `UIO_MAXIOV`.
        const MAX_AT_ONCE: usize = 1024;
        let pid = nix::unistd::Pid::from_raw(self.0 as i32);
        let mut words = Vec::with_capacity(addresses.len());
        while words.len() < addresses.len() {
            let next = addresses[words.len()..].iter().take(MAX_AT_ONCE);
            let from = Vec::from_iter(next.map(|&at| RemoteIoVec { base: at as usize, len: 8 }));
            let mut to = vec![0u64; from.len()];
            let slice = IoSliceMut::new(bytemuck::cast_slice_mut(&mut to));
            // The kernel stops at the first that it cannot read.
            let count = match process_vm_readv(pid, &mut [slice], &from) {
                Err(nix::errno::Errno::EFAULT) => 0,
                result => result? / 8,
            };
            words.extend(to[..count].iter().copied().map(Some));
            words.extend((count < from.len()).then_some(None));
        }
        Ok(words)
    }

    /// Reads `/proc/PID/status`, and returns a function that looks up a field by name. It does not
    /// use `procfs`, since the task's name in that file need not be UTF-8.
    pub fn status(self) -> impl Fn(&str) -> Option<String> {
        let status = std::fs::read(format!("/proc/{}/status", self.0)).unwrap_or_default();
        move |name| {
            let value =
                |line: &str| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into());
            String::from_utf8_lossy(&status).lines().find_map(value)
        }
    }
}
