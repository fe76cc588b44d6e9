//! The capabilities, limits and priority that the recorder needs.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::Refusal;

fn held() -> CapabilitySet {
    capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}

pub(super) fn may_lock_memory() -> bool {
    held().contains(CapabilitySet::IPC_LOCK)
}

/// Returns the only user whose processes the recorder may write to and signal, or `None` if it may
/// for all users.
pub fn confining_uid() -> Option<u32> {
    let needed = CapabilitySet::KILL | CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_OVERRIDE;
    (!held().contains(needed)).then(|| rustix::process::geteuid().as_raw())
}

/// Checks the privileges that every recording needs, so that their absence is refused clearly and
/// does not fail obscurely later.
pub fn check_core() -> Result<(), Refusal> {
    let held = held();
    let missing = (CapabilitySet::BPF | CapabilitySet::PERFMON).difference(held);
    if !missing.is_empty() && !held.contains(CapabilitySet::SYS_ADMIN) {
        let names: Vec<_> = missing.iter_names().map(|(name, _)| format!("CAP_{name}")).collect();
        let program = std::env::current_exe().unwrap_or_else(|_| "tracer".into());
        return Err(Refusal::new(
            format_args!("no permission to trace: this process lacks {}", names.join(" and ")),
            "root, or the capabilities CAP_BPF and CAP_PERFMON",
            format_args!(
                "run it with sudo; or, to let all who can run it trace everything: sudo setcap cap_bpf,cap_perfmon+ep {}",
                program.display()
            ),
        ));
    }
    let own = std::fs::read_link("/proc/self").ok();
    if own.is_none_or(|pid| pid.as_os_str() != std::process::id().to_string().as_str()) {
        return Err(Refusal::new(
            "/proc is missing, or belongs to another PID namespace",
            "the /proc of the recorder's own PID namespace",
            "mount it: `mount -t proc proc /proc`, or add --mount-proc to unshare",
        ));
    }
    Ok(())
}

/// Raises the calling thread's priority by this many nice levels, where that is allowed. The thread
/// uses no more CPU time for it, but is scheduled promptly even among thousands of runnable
/// threads.
pub fn raise_priority(levels: i32) {
    let _ = rustix::process::nice(-levels);
}

pub(super) fn raise_file_limit(needed: u64) -> Result<(), Refusal> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    match getrlimit(Resource::Nofile).current {
        Some(limit) if limit < needed => Err(Refusal::file_limit(Some(needed))),
        _ => Ok(()),
    }
}
