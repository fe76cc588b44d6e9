//! What the recorder fixes before it loads the programs. The verifier sees these as constants, so
//! it accepts them as field offsets and removes the code that they switch off.

use bytemuck::{Pod, Zeroable};

use crate::probes::ProbeSettings;

/// Stands for the offset of a field that this kernel lacks.
pub const ABSENT: u32 = u32::MAX;

/// How many cgroup hierarchies the programs look at.
pub const MAX_HIERARCHIES: usize = 4;

/// When the stack of a wait is taken.
pub mod wait_stacks {
    pub const NEVER: u32 = 0;
    pub const ON_RESUME: u32 = 1;
    /// Or as it begins, if the recorder finds that it may not make a kprobe.
    pub const ON_RESUME_IF_ALLOWED: u32 = 2;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    pub probes: ProbeSettings,
    /// A wait at least this long gets a stack, and a CPU takes one at most this often on average.
    pub wait_threshold: u64,
    pub wait_stack_interval: u64,
    /// One of [`wait_stacks`].
    pub wait_stacks: u32,
    /// The inode of the recorder's PID namespace.
    pub pid_namespace: u32,
    pub recorder_pid: u32,
    /// Its child, or 0.
    pub command_pid: u32,
    /// Everything in that namespace is in scope.
    pub all: u32,
    /// The recorder's child is in scope from its exec on.
    pub follow_command: u32,
    /// The programs time themselves.
    pub metered: u32,
    pub argv: u32,
    /// How many events are counted.
    pub counters: u32,
    /// `bpf_perf_event_read_value` is there. Some 6.12 kernels lack it.
    pub counter_times: u32,
    pub ring_size: u32,
    /// In each CPU's lane; a power of two.
    pub switch_slots: u32,
    /// `CPUHP_ONLINE`.
    pub cpu_online: u32,
    /// `bpf_probe_read_kernel` is allowed. Lockdown refuses it.
    pub read_kernel: u32,
    /// `sched_switch` has its fourth argument.
    pub switch_has_state: u32,
    /// Offsets of pointers in `css_set`, or [`ABSENT`]. A task is described by the first of these
    /// hierarchies in which it is not in the root group.
    pub hierarchies: [u32; MAX_HIERARCHIES],
    /// How many of them, from the first, hold a group of the scope.
    pub scope_hierarchies: u32,
    pub throttling: crate::throttling::ThrottleSettings,
    pub layout: Layout,
    pub _pad: u32,
}

/// A key of the map that holds the roots of the scope.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ScopeRoot {
    /// A cgroup's id, or a pid.
    pub id: u64,
    /// An index into [`Settings::hierarchies`], or [`ScopeRoot::PROCESS`].
    pub space: u64,
}

impl ScopeRoot {
    pub const PROCESS: u64 = MAX_HIERARCHIES as u64;
}

/// A key of the map of groups that are to be roots of the scope whenever they are made.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct GroupName {
    /// As `/proc/PID/cgroup` numbers it.
    pub hierarchy: u64,
    /// The id of its parent, or one of the constants below.
    pub parent: u64,
    /// Padded with NULs.
    pub name: [u8; 256],
}

impl GroupName {
    /// The first group of this name is meant, wherever it is made.
    pub const ANYWHERE: u64 = u64::MAX;
    /// `name` is the whole path from the root of the hierarchy.
    pub const BY_PATH: u64 = 0;
}

/// A cgroup has been made.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct NewCgroup {
    pub ts: u64,
    pub id: u64,
    /// It is in the scope.
    pub inside: u64,
    /// As much of its path as fits. Under lockdown that is nothing.
    pub path: GroupName,
}

/// Offsets in the running kernel's structures, in bytes; those that end in `_bit`, in bits.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Layout {
    pub task_state: u32,
    pub task_flags: u32,
    pub task_on_cpu: u32,
    pub task_cpu: u32,
    pub task_pid: u32,
    pub task_tgid: u32,
    pub task_comm: u32,
    pub task_start_time: u32,
    pub task_thread_pid: u32,
    pub task_group_leader: u32,
    pub task_real_parent: u32,
    pub task_real_cred: u32,
    pub task_signal: u32,
    pub task_pending_signals: u32,
    pub task_blocked_signals: u32,
    pub task_mm: u32,
    pub task_cgroups: u32,
    pub task_nvcsw: u32,
    pub task_nivcsw: u32,
    pub task_runtime: u32,
    /// What that was when the fair scheduler last picked it.
    pub task_runtime_at_pick: u32,
    pub task_migrations: u32,
    pub task_priority: u32,
    /// The flags that `sched_ext` keeps.
    pub task_ext_flags: u32,
    /// Its `task_group`, and in that the parent and the quota.
    pub task_group: u32,
    pub group_parent: u32,
    pub group_quota: u32,
    /// The futex's address and flags, in the union that `restart_syscall` goes by.
    pub restart_address: u32,
    pub restart_flags: u32,
    pub task_exit_state: u32,
    pub task_exit_code: u32,
    pub task_in_iowait_bit: u32,
    pub task_in_execve_bit: u32,
    pub task_frozen_bit: u32,
    /// The word with `TS_COMPAT` on x86-64, or `TIF_32BIT` on arm64.
    pub task_compat: u32,
    /// Where a realtime kernel counts softirqs.
    pub task_softirq_count: u32,
    /// arm64 keeps the preempt count in the task.
    pub task_preempt_count: u32,
    /// The address of its thread-local storage, as of its latest switch.
    pub task_tls: u32,
    pub task_cfs_rq: u32,
    pub cfs_rq_rq: u32,
    pub rq_clock: u32,
    /// When it last got a CPU, by `rq_clock`.
    pub task_last_arrival: u32,
    /// x86-64 keeps it per CPU, this signed distance from the CPU's run queue.
    pub rq_to_preempt_count: u32,
    pub regs_syscall: u32,
    pub cred_uid: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    /// `pid.numbers` is a flexible array, so the verifier allows loads from all of it.
    pub pid_numbers_flexible: u32,
    pub upid_size: u32,
    pub upid_nr: u32,
    pub upid_ns: u32,
    pub pid_namespace_inum: u32,
    pub signal_pending: u32,
    pub signal_live: u32,
    pub signal_threads: u32,
    pub signal_flags: u32,
    pub signal_exit_code: u32,
    pub signal_runtime: u32,
    pub signal_maxrss: u32,
    pub mm_arg_start: u32,
    pub mm_arg_end: u32,
    pub mm_start_stack: u32,
    pub binprm_exec: u32,
    pub css_set_default: u32,
    pub css_cgroup: u32,
    pub cgroup_kn: u32,
    pub cgroup_root: u32,
    pub cgroup_root_id: u32,
    pub kernfs_parent: u32,
    pub kernfs_name: u32,
    pub kernfs_id: u32,
    pub skb_dev: u32,
    pub skb_iif: u32,
}
