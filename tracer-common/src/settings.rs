//! The settings that the recorder fills in before it loads the eBPF programs. The verifier sees
//! them as constants, so it accepts them as field offsets and removes the code that they disable.

use bytemuck::{Pod, Zeroable};

use crate::probes::ProbeSettings;

/// The offset given for a field that this kernel lacks.
pub const ABSENT: u32 = u32::MAX;

/// The maximum number of cgroup hierarchies that the eBPF programs read.
pub const MAX_HIERARCHIES: usize = 4;

/// When the stack of a wait is taken.
pub mod wait_stacks {
    pub const NEVER: u32 = 0;
    pub const ON_RESUME: u32 = 1;
    /// The stack is taken on resuming if the recorder may create a kprobe, and otherwise as the
    /// wait begins.
    pub const ON_RESUME_IF_ALLOWED: u32 = 2;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    pub probes: ProbeSettings,
    pub events: crate::events::EventSettings,
    /// A wait of at least this many nanoseconds gets a stack.
    pub wait_threshold: u64,
    /// On average, a CPU takes at most one wait stack in this many nanoseconds.
    pub wait_stack_interval: u64,
    /// One of [`wait_stacks`].
    pub wait_stacks: u32,
    /// The inode of the recorder's PID namespace.
    pub pid_namespace: u32,
    pub recorder_pid: u32,
    /// The pid of the launched command, or 0.
    pub command_pid: u32,
    /// Every task in the recorder's PID namespace is in scope.
    pub all: u32,
    /// The launched command is in scope from its exec on.
    pub follow_command: u32,
    /// The eBPF programs time themselves, for `--max-overhead`.
    pub metered: u32,
    /// Command lines and process titles are copied.
    pub argv: u32,
    /// How many perf events are counted.
    pub counters: u32,
    /// `bpf_perf_event_read_value` is available. Some 6.12 kernels lack it.
    pub counter_times: u32,
    pub ring_size: u32,
    /// The number of slots in each CPU's switch ring, a power of two.
    pub switch_slots: u32,
    /// The value of `CPUHP_ONLINE` in this kernel.
    pub cpu_online: u32,
    /// `bpf_probe_read_kernel` is allowed. Lockdown refuses it.
    pub read_kernel: u32,
    /// For each cgroup hierarchy, the offset of its pointer in `css_set`, or [`ABSENT`]. A task's
    /// description gives its cgroup in the first of these hierarchies where it is not in the root
    /// cgroup.
    pub hierarchies: [u32; MAX_HIERARCHIES],
    /// How many of those hierarchies, counted from the first, hold a cgroup of the scope.
    pub scope_hierarchies: u32,
    pub disks: crate::disks::DiskLayout,
    pub throttling: crate::throttling::ThrottleSettings,
    pub memory: crate::memory::MemoryLayout,
    pub sockets: crate::sockets::SocketLayout,
    pub objects: crate::wait_objects::ObjectLayout,
    pub layout: Layout,
}

/// A key of the map of the scope's roots: the cgroups and processes that are recorded with all
/// their descendants.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ScopeRoot {
    /// A cgroup's id, or a pid.
    pub id: u64,
    /// What `id` belongs to: an index into [`Settings::hierarchies`], or [`ScopeRoot::PROCESS`].
    pub space: u64,
}

impl ScopeRoot {
    pub const PROCESS: u64 = MAX_HIERARCHIES as u64;
}

/// A key of the map of cgroups to watch for. Such a cgroup becomes a root of the scope whenever it
/// is created.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct GroupName {
    /// The hierarchy's number, as in `/proc/PID/cgroup`.
    pub hierarchy: u64,
    /// The id of the parent cgroup, or one of the constants below.
    pub parent: u64,
    /// The cgroup's name, padded with NULs.
    pub name: [u8; 256],
}

impl GroupName {
    /// The key matches the first cgroup with this name, under any parent.
    pub const ANYWHERE: u64 = u64::MAX;
    /// `name` is the whole path from the root of the hierarchy.
    pub const BY_PATH: u64 = 0;
}

/// A record in the log of newly created cgroups.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct NewCgroup {
    pub ts: u64,
    pub id: u64,
    /// The cgroup is in the scope.
    pub inside: u64,
    /// As much of the cgroup's path as fits. Under lockdown it is empty.
    pub path: GroupName,
}

/// Offsets in the running kernel's structures. They are in bytes, except that those ending in
/// `_bit` are in bits. The recorder's `kernel/bpf/layout.rs` has the kernel's name for each.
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
    /// The task's runtime when the fair scheduler last picked it.
    pub task_runtime_at_pick: u32,
    pub task_migrations: u32,
    pub task_priority: u32,
    /// The flags that `sched_ext` keeps.
    pub task_ext_flags: u32,
    /// The task's `task_group`, and the parent and the quota in that structure.
    pub task_group: u32,
    pub group_parent: u32,
    pub group_quota: u32,
    /// The futex's address and flags, in the union from which `restart_syscall` resumes a call.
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
    /// The address of the task's thread-local storage, as of its latest switch.
    pub task_tls: u32,
    /// The start and the size of the stack for signal handlers.
    pub task_signal_stack: u32,
    pub task_signal_stack_size: u32,
    /// The task's `uprobe_task`. While the task steps a probed instruction, that structure has the
    /// probe, the instruction's own address and the address of its copy.
    pub task_uprobes: u32,
    pub uprobes_active: u32,
    pub uprobes_address: u32,
    pub uprobes_copy: u32,
    pub task_cfs_rq: u32,
    pub cfs_rq_rq: u32,
    pub rq_clock: u32,
    /// When the task last got a CPU, by `rq_clock`.
    pub task_last_arrival: u32,
    /// x86-64 keeps the preempt count per CPU, at this signed distance from the CPU's run queue.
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
    pub binprm_file: u32,
    pub file_inode: u32,
    pub inode_number: u32,
    pub inode_generation: u32,
    pub inode_size: u32,
    /// The nanoseconds of the inode's ctime.
    pub inode_changed: u32,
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
