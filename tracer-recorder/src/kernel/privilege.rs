//! What recording cannot do without, and how to say that it is missing.

use std::fmt::{self, Display};
use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// Why this host cannot record.
#[derive(Debug)]
pub struct Refusal {
    pub found: String,
    pub needed: String,
    pub remedy: String,
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}; needed: {}; remedy: {}", self.found, self.needed, self.remedy)
    }
}

impl std::error::Error for Refusal {}

impl Refusal {
    fn new(found: impl Display, needed: impl Display, remedy: impl Display) -> Self {
        Self { found: found.to_string(), needed: needed.to_string(), remedy: remedy.to_string() }
    }

    pub(super) fn no_btf(path: &str, cause: &dyn Display) -> Self {
        Self::new(
            format_args!("the kernel's type information (BTF) is not usable at {path}: {cause}"),
            "a kernel built with CONFIG_DEBUG_INFO_BTF=y, as those of the main distributions are",
            "boot such a kernel; in a container, mount the host's /sys/kernel/btf read-only",
        )
    }

    pub(super) fn old_kernel(cause: &dyn Display) -> Self {
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        Self::new(
            format_args!("kernel {release} is not supported: {cause}"),
            "Linux 6.1 or later; 5.15 and later may work, and are untested",
            "upgrade the kernel; if it is newer than this tracer, upgrade tracer",
        )
    }

    /// Explains a failure to set up eBPF or perf events, if its cause is a known one.
    pub fn of_bpf(error: anyhow::Error) -> anyhow::Error {
        let verifier_spoke = format!("{error:#}").contains("processed ");
        let errno =
            error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
        match errno {
            _ if error.is::<Self>() => error,
            Some(libc::EMFILE) => Self::file_limit(None).into(),
            Some(libc::EPERM | libc::EACCES | libc::ENOSYS) if !verifier_spoke => Self::new(
                format_args!("permission to use eBPF was denied: {}", error.root_cause()),
                "CAP_BPF and CAP_PERFMON in the host's user namespace, and no seccomp or security \
                 policy against bpf() and perf_event_open()",
                "run it with sudo on the host; start a container with --privileged",
            )
            .into(),
            Some(libc::ENOMEM) => error.context("the kernel is out of memory; lower --buffer-size"),
            _ if verifier_spoke => {
                log::debug!("{error:#}");
                Self::old_kernel(&format_args!("{error} (--debug shows why)")).into()
            }
            _ => error,
        }
    }

    fn file_limit(needed: Option<u64>) -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let needed = needed.unwrap_or(limit.saturating_mul(2));
        Self::new(
            format_args!("too many open files: the limit is {limit}"),
            format_args!("about {needed} file descriptors"),
            format_args!("raise the limit with `ulimit -n {}`", needed.max(1024)),
        )
    }
}

fn held() -> CapabilitySet {
    capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}

pub(super) fn may_lock_memory() -> bool {
    held().contains(CapabilitySet::IPC_LOCK)
}

/// The only user whose processes the recorder may write to and signal, unless it may all.
pub fn confining_uid() -> Option<u32> {
    let needed = CapabilitySet::KILL | CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_OVERRIDE;
    (!held().contains(needed)).then(|| rustix::process::geteuid().as_raw())
}

/// Refuses early, and clearly, what would fail obscurely later.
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

/// Raises the calling thread's priority by this many nice levels, where that is allowed. It then
/// uses no more CPU, but gets its turn among thousands of runnable threads.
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
