//! The error for a host that cannot record, with its cause and remedy.

use std::fmt::{self, Display};
use std::io;

use rustix::process::{Resource, getrlimit};

use super::OptionalFeature;

/// Why this host cannot record: what was found, what is needed, and how to fix it.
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
    pub(super) fn new(found: impl Display, needed: impl Display, remedy: impl Display) -> Self {
        Self { found: found.to_string(), needed: needed.to_string(), remedy: remedy.to_string() }
    }

    /// Refuses a recording that asks for something which needs a missing feature.
    pub(super) fn missing(feature: OptionalFeature, cause: impl Display) -> anyhow::Error {
        Self::new(cause, feature.gives(), feature.remedy()).into()
    }

    pub(super) fn no_btf(path: &str, cause: &dyn Display) -> Self {
        Self::new(
            format_args!("the kernel's type information (BTF) is not usable at {path}: {cause}"),
            "a kernel built with CONFIG_DEBUG_INFO_BTF=y, as those of the main distributions are",
            "boot such a kernel; in a container, mount the host's /sys/kernel/btf read-only",
        )
    }

    /// Refuses a kernel for something that it lacks. The version number is never the reason, since
    /// distributions backport features to kernels with old numbers.
    pub(super) fn old_kernel(cause: &dyn Display) -> Self {
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        Self::new(
            format_args!("kernel {release} is not supported: {cause}"),
            "Linux 6.1 or later",
            "upgrade the kernel; if it is newer than this tracer, upgrade tracer",
        )
    }

    /// Explains a failure to set up eBPF or perf events, if its cause is a known one.
    pub fn of_bpf(error: anyhow::Error) -> anyhow::Error {
        let verifier_refused = format!("{error:#}").contains("processed ");
        let errno =
            error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
        match errno {
            _ if error.is::<Self>() => error,
            Some(libc::EMFILE) => Self::file_limit(None).into(),
            Some(libc::EPERM | libc::EACCES | libc::ENOSYS) if !verifier_refused => Self::new(
                format_args!("permission to use eBPF was denied: {}", error.root_cause()),
                "CAP_BPF and CAP_PERFMON in the host's user namespace, and no seccomp or security \
                 policy against bpf() and perf_event_open()",
                "run it with sudo on the host; start a container with --privileged",
            )
            .into(),
            Some(libc::ENOMEM) => error.context("the kernel is out of memory; lower --buffer-size"),
            _ if verifier_refused => {
                log::debug!("{error:#}");
                let log = format!("{error:#}");
                // The verifier's last words come before its statistics.
                let reason = log.split("verification time").next().and_then(|it| it.lines().last());
                let reason = reason.unwrap_or_default();
                Self::old_kernel(&format_args!("{error}: {reason} (--debug shows more)")).into()
            }
            _ => error,
        }
    }

    pub(super) fn file_limit(needed: Option<u64>) -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let needed = needed.unwrap_or(limit.saturating_mul(2));
        Self::new(
            format_args!("too many open files: the limit is {limit}"),
            format_args!("about {needed} file descriptors"),
            format_args!("raise the limit with `ulimit -n {}`", needed.max(1024)),
        )
    }
}
