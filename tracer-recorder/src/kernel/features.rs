//! The kernel features that a recording can do without: what each gives, what its absence costs,
//! and how to fix that.

use std::collections::BTreeMap;

struct Facts {
    /// The feature's name in the manifest.
    name: &'static str,
    gives: &'static str,
    /// The consequence of the feature's absence.
    cost: &'static str,
    remedy: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OptionalFeature {
    KernelReads,
    WakeSources,
    PacketSenders,
    Throttling,
    InterruptTime,
    MemoryStalls,
    Disks,
    DiskLimits,
    WaitStacks,
    LastWaitStacks,
    CpuHotplug,
    Mappings,
    Samples,
    HardwareCounters,
    KernelSymbols,
    OtherProcesses,
    Probes,
    Requests,
    UnixCloses,
    AsyncSenders,
    OomKills,
    Retransmits,
}

impl OptionalFeature {
    fn facts(self) -> Facts {
        const PERF: &str = "run with sudo, or `sysctl kernel.perf_event_paranoid=2`; in a container, \
                            allow perf_event_open";
        match self {
            Self::KernelReads => Facts {
                name: "kernel_reads",
                gives: "names, arguments and cgroups read in the kernel",
                cost: "renames are noticed late, and short-lived tasks may lack their arguments and cgroup",
                remedy: "boot with lockdown=integrity instead of lockdown=confidentiality",
            },
            Self::WakeSources => Facts {
                name: "wake_sources",
                gives: "who or what woke each thread",
                cost: "waits name no waker, and no wake source but timers",
                remedy: "boot without lockdown=confidentiality, on a kernel with CONFIG_FAIR_GROUP_SCHED=y",
            },
            Self::PacketSenders => Facts {
                name: "packet_senders",
                gives: "the sender of a local packet as the waker",
                cost: "wakeups by local packets say `net`, with no waker",
                remedy: "fix wake_sources, on a kernel with CONFIG_NET=y",
            },
            Self::Throttling => Facts {
                name: "throttling",
                gives: "time held back by a CPU quota",
                cost: "time under a CPU quota counts as run-queue time with no culprit, and `throttles` has no rows",
                remedy: "boot without lockdown=confidentiality, on a kernel with CONFIG_CFS_BANDWIDTH=y",
            },
            Self::InterruptTime => Facts {
                name: "interrupt_time",
                gives: "the time that interrupts take from a run",
                cost: "that time counts as the thread's own",
                remedy: "fix packet_senders",
            },
            Self::MemoryStalls => Facts {
                name: "memory_stalls",
                gives: "reclaim, swap, thrashing and pauses for dirty pages, with the cgroup at its limit",
                cost: "most waits for memory count as page faults or waits for a disk",
                remedy: "boot without lockdown=confidentiality, on a kernel with CONFIG_BLOCK=y",
            },
            Self::Disks => Facts {
                name: "disks",
                gives: "each disk request, and who caused it",
                cost: "`disk_io` has no rows, and nobody is blamed for a wait for a disk",
                remedy: "use a kernel with CONFIG_BLOCK=y; --debug shows why this one is refused",
            },
            Self::DiskLimits => Facts {
                name: "disk_limits",
                gives: "the I/O limit that held a request back",
                cost: "time under `io.max` has no known cause",
                remedy: "boot without lockdown=confidentiality, on a kernel with CONFIG_BLK_DEV_THROTTLING=y",
            },
            Self::WaitStacks => Facts {
                name: "wait_stacks",
                gives: "a stack for every long wait",
                cost: "only a wait that follows a long one gets a stack",
                remedy: "use Linux 6.16 or later, or allow kprobes: CONFIG_KPROBE_EVENTS=y, no lockdown, sudo",
            },
            Self::LastWaitStacks => Facts {
                name: "last_wait_stacks",
                gives: "stacks of threads that are still waiting at the end",
                cost: "deadlocked and idle threads have no stack",
                remedy: "run with --debug, which shows why the kernel refuses the program that takes them",
            },
            Self::CpuHotplug => Facts {
                name: "cpu_hotplug",
                gives: "CPUs that come online while recording",
                cost: "such a CPU has no samples",
                remedy: "use a kernel with CONFIG_HOTPLUG_CPU=y",
            },
            Self::Mappings => Facts {
                name: "mappings",
                gives: "executable mappings, followed as they change",
                cost: "programs started while recording have no `exe` and no mappings",
                remedy: PERF,
            },
            Self::Samples => Facts {
                name: "samples",
                gives: "sampling with stacks",
                cost: "there are no samples",
                remedy: PERF,
            },
            Self::HardwareCounters => Facts {
                name: "hardware_counters",
                gives: "cycles, instructions and cache events",
                cost: "samples are taken on cpu-clock, which misses code that runs with interrupts off",
                remedy: "use bare metal, or a virtual machine with a virtual PMU (`qemu -cpu host`)",
            },
            Self::KernelSymbols => Facts {
                name: "kernel_symbols",
                gives: "names for kernel frames",
                cost: "kernel frames have no names",
                remedy: "run with sudo or CAP_SYSLOG, and `sysctl kernel.kptr_restrict=1`",
            },
            Self::OtherProcesses => Facts {
                name: "other_processes",
                gives: "the binaries of other users' processes",
                cost: "their frames have no names, and those that ran before the start have no `exe`",
                remedy: "run with sudo, or add CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH",
            },
            Self::Probes => Facts {
                name: "probes",
                gives: "--probe",
                cost: "functions cannot be probed",
                remedy: "run with sudo or CAP_SYS_ADMIN, on a kernel with CONFIG_UPROBE_EVENTS=y",
            },
            Self::Requests => Facts {
                name: "requests",
                gives: "--requests",
                cost: "requests cannot be recorded",
                remedy: "use Linux 6.3 or later, or on x86-64 a kernel with CONFIG_FUNCTION_TRACER=y",
            },
            Self::UnixCloses => Facts {
                name: "unix_closes",
                gives: "the closing of Unix sockets, for --requests",
                cost: "a request on one that is closed unanswered is `cut`, unless its other end is recorded",
                remedy: "use a kernel that allows fentry programs: CONFIG_FUNCTION_TRACER=y",
            },
            Self::OomKills => Facts {
                name: "oom_kills",
                gives: "kills for lack of memory",
                cost: "such a kill looks like any other SIGKILL, and --trigger oom never fires",
                remedy: "run with --debug, which shows why the kernel refuses the programs",
            },
            Self::Retransmits => Facts {
                name: "retransmits",
                gives: "retransmits on the scope's TCP connections",
                cost: "a wait for a lost packet looks like one for a slow peer",
                remedy: "use a kernel with CONFIG_INET=y and CONFIG_NET_NS=y",
            },
            Self::AsyncSenders => Facts {
                name: "async_senders",
                gives: "when the bytes came that a task waited for, and from whom, for --async",
                cost: "a `net` wait names no waker, and includes the delay of the runtime's poller",
                remedy: "use Linux 6.3 or later, or on x86-64 a kernel with CONFIG_FUNCTION_TRACER=y",
            },
        }
    }

    pub fn name(self) -> &'static str {
        self.facts().name
    }

    pub fn gives(self) -> &'static str {
        self.facts().gives
    }

    pub fn cost(self) -> &'static str {
        self.facts().cost
    }

    pub fn remedy(self) -> &'static str {
        self.facts().remedy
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
