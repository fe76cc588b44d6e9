//! Reads information about processes and the machine from `/proc`.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, bail};

pub use super::pid_namespace::sees_all_processes;
use crate::records::MAX_ARGV;
use tracer_symbols::untrusted::Pid;

/// Returns the process that a `-p` argument names. A thread id means that thread's process.
pub fn process_of(id: u32) -> Result<u32> {
    let field = Pid(id).status();
    let Some(pid) = field("Tgid").and_then(|pid| pid.parse().ok()) else {
        bail!("there is no process {id}; `ps -e` lists those that run");
    };
    if field("State").is_some_and(|state| state.starts_with('Z'))
        && field("Threads").as_deref() == Some("1")
    {
        bail!("process {id} has exited already; `ps -e` lists those that run");
    }
    Ok(pid)
}

/// Returns the processes of this PID namespace and of those below it.
pub fn processes() -> Vec<u32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Returns the path of the process's executable, provided that its stack still begins at
/// `start_stack`. Otherwise the process has called exec since.
pub fn program(pid: u32, start_stack: u64) -> Option<Vec<u8>> {
    let link = std::fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let path = link.as_os_str().as_bytes();
    (Pid(pid).start_stack() == Some(start_stack))
        .then(|| path.strip_suffix(b" (deleted)").unwrap_or(path).into())
}

/// Returns the process's arguments, on the same condition as [`program`]. It reads one byte more
/// than is kept, so that the caller can tell whether they are truncated.
pub fn arguments(pid: u32, start_stack: u64) -> Option<Vec<u8>> {
    let mut arguments = Vec::new();
    let file = std::fs::File::open(format!("/proc/{pid}/cmdline")).ok()?;
    file.take(MAX_ARGV as u64 + 1).read_to_end(&mut arguments).ok()?;
    let is_same_program = program(pid, start_stack).is_some();
    is_same_program.then_some(arguments)
}

/// Returns the recorder's peak resident memory, in bytes.
pub fn peak_memory() -> u64 {
    let kib = Pid::own().status()("VmHWM").and_then(|it| it.strip_suffix(" kB")?.parse().ok());
    kib.unwrap_or(0) * 1024
}

pub struct Machine {
    pub host: String,
    pub boot_id: Option<String>,
    pub kernel: String,
    pub page_size: u64,
}

pub fn machine() -> Machine {
    let names = rustix::system::uname();
    Machine {
        host: super::host_name::host_name(),
        boot_id: procfs::sys::kernel::random::boot_id().ok().map(|id| id.trim().to_owned()),
        kernel: tracer_format::text::from_bytes(names.release().to_bytes()),
        page_size: rustix::param::page_size() as u64,
    }
}

/// Returns the CPU time of the recorder's live threads whose names are among `names`, in
/// nanoseconds.
pub fn cpu_of_own_threads(names: &[&str]) -> u64 {
    let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let cpu = threads.filter_map(|thread| {
        let read = |file| std::fs::read_to_string(thread.path().join(file)).ok();
        names.contains(&read("comm")?.trim_end()).then_some(())?;
        read("schedstat")?.split(' ').next()?.parse::<u64>().ok()
    });
    cpu.sum()
}
