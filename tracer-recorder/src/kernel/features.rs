//! The kernel features that a recording can do without: what each gives, what its absence costs,
//! and how to fix that.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OptionalFeature {
    KernelReads,
    WakeSources,
    PacketSenders,
    Throttling,
    WaitStacks,
    LastWaitStacks,
    CpuHotplug,
    Mappings,
    Samples,
    HardwareCounters,
    KernelSymbols,
    OtherProcesses,
    Probes,
}

impl OptionalFeature {
    /// Returns the feature's name in the manifest, what it gives, what its absence costs, and the
    /// remedy.
    fn facts(self) -> [&'static str; 4] {
        const PERF: &str = "run with sudo, or `sysctl kernel.perf_event_paranoid=2`; in a container, \
                            allow perf_event_open";
        match self {
            Self::KernelReads => [
                "kernel_reads",
                "names, arguments and cgroups read in the kernel",
                "renames are noticed late, and short-lived tasks may lack their arguments and cgroup",
                "boot with lockdown=integrity instead of lockdown=confidentiality",
            ],
            Self::WakeSources => [
                "wake_sources",
                "who or what woke each thread",
                "waits name no waker, and no wake source but timers",
                "boot without lockdown=confidentiality, on a kernel with CONFIG_FAIR_GROUP_SCHED=y",
            ],
            Self::PacketSenders => [
                "packet_senders",
                "the sender of a local packet as the waker",
                "wakeups by local packets say `net`, with no waker",
                "fix wake_sources, on a kernel with CONFIG_NET=y",
            ],
            Self::Throttling => [
                "throttling",
                "time held back by a CPU quota",
                "time under a CPU quota counts as run-queue time with no culprit, and `throttles` has no rows",
                "boot without lockdown=confidentiality, on a kernel with CONFIG_CFS_BANDWIDTH=y",
            ],
            Self::WaitStacks => [
                "wait_stacks",
                "a stack for every long wait",
                "only a wait that follows a long one gets a stack",
                "use Linux 6.16 or later, or allow kprobes: CONFIG_KPROBE_EVENTS=y, no lockdown, sudo",
            ],
            Self::LastWaitStacks => [
                "last_wait_stacks",
                "stacks of threads that are still waiting at the end",
                "deadlocked and idle threads have no stack",
                "run with --debug, which shows why the kernel refuses the program that takes them",
            ],
            Self::CpuHotplug => [
                "cpu_hotplug",
                "CPUs that come online while recording",
                "such a CPU has no samples",
                "use a kernel with CONFIG_HOTPLUG_CPU=y",
            ],
            Self::Mappings => [
                "mappings",
                "executable mappings, followed as they change",
                "programs started while recording have no `exe` and no mappings",
                PERF,
            ],
            Self::Samples => ["samples", "sampling with stacks", "there are no samples", PERF],
            Self::HardwareCounters => [
                "hardware_counters",
                "cycles, instructions and cache events",
                "samples are taken on cpu-clock, which misses code that runs with interrupts off",
                "use bare metal, or a virtual machine with a virtual PMU (`qemu -cpu host`)",
            ],
            Self::KernelSymbols => [
                "kernel_symbols",
                "names for kernel frames",
                "kernel frames have no names",
                "run with sudo or CAP_SYSLOG, and `sysctl kernel.kptr_restrict=1`",
            ],
            Self::OtherProcesses => [
                "other_processes",
                "the binaries of other users' processes",
                "their frames have no names, and those that ran before the start have no `exe`",
                "run with sudo, or add CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH",
            ],
            Self::Probes => [
                "probes",
                "--probe",
                "functions cannot be probed",
                "run with sudo or CAP_SYS_ADMIN, on a kernel with CONFIG_UPROBE_EVENTS=y",
            ],
        }
    }

    pub fn name(self) -> &'static str {
        self.facts()[0]
    }

    pub fn gives(self) -> &'static str {
        self.facts()[1]
    }

    pub fn cost(self) -> &'static str {
        self.facts()[2]
    }

    pub fn remedy(self) -> &'static str {
        self.facts()[3]
    }
}

/// Whether a feature is available, with the cause if it is not.
pub type Feature = Result<(), String>;

/// The features that have been tried. The others have no entry.
pub type Features = BTreeMap<OptionalFeature, Feature>;

pub(super) fn tried<T>(outcome: &anyhow::Result<T>) -> Feature {
    match outcome {
        Ok(_) => Ok(()),
        Err(error) => {
            log::debug!("{error:#}");
            let cause = error.root_cause().to_string();
            Err(if cause == error.to_string() { cause } else { format!("{error}: {cause}") })
        }
    }
}

pub(super) fn kernel_symbols() -> Feature {
    use std::io::{BufRead, BufReader};
    let file = std::fs::File::open("/proc/kallsyms").map_err(|e| format!("/proc/kallsyms: {e}"))?;
    let mut lines = BufReader::new(file).lines().map_while(Result::ok);
    // A text symbol is checked, because per-CPU symbols come first and can have the address 0 even
    // when addresses are shown.
    let text = lines.find(|line| line.contains(" T ")).unwrap_or_default();
    let shown = text.split(' ').next().is_some_and(|address| address.contains(|c| c != '0'));
    shown.then_some(()).ok_or_else(|| "/proc/kallsyms hides its addresses".into())
}

pub(super) fn other_processes() -> Feature {
    use rustix::thread::{CapabilitySet as Set, capabilities};
    let held = capabilities(None).map_or(Set::empty(), |sets| sets.effective);
    let may =
        held.contains(Set::SYS_PTRACE) && held.intersects(Set::DAC_READ_SEARCH | Set::DAC_OVERRIDE);
    may.then_some(()).ok_or_else(|| "CAP_SYS_PTRACE or CAP_DAC_READ_SEARCH is missing".into())
}
