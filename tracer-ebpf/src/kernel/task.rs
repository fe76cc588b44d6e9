//! Reads a `task_struct`.

use aya_ebpf::helpers::generated as helpers;
use tracer_common::records::{Ids, ProcessKey, Status};
use tracer_common::settings::ABSENT;

use super::{Object, read_kernel, setting};

pub const X86: bool = cfg!(bpf_target_arch = "x86_64");

/// Bits of `task_struct.__state`, from `include/linux/sched.h`.
pub mod state {
    pub const INTERRUPTIBLE: u32 = 0x1;
    pub const UNINTERRUPTIBLE: u32 = 0x2;
    pub const STOPPED: u32 = 0x4;
    pub const TRACED: u32 = 0x8;
    pub const PARKED: u32 = 0x40;
    pub const DEAD: u32 = 0x80;
    pub const WAKEKILL: u32 = 0x100;
    pub const WAKING: u32 = 0x200;
    pub const NOLOAD: u32 = 0x400;
    pub const RTLOCK_WAIT: u32 = 0x1000;
    pub const FROZEN: u32 = 0x8000;
}

const PF_EXITING: u32 = 0x4;
const PF_IO_WORKER: u32 = 0x10;
const PF_SIGNALED: u32 = 0x400;
const PF_USER_WORKER: u32 = 0x4000;
const PF_KTHREAD: u32 = 0x20_0000;
/// `TS_COMPAT` or `TIF_32BIT`.
const COMPAT: u32 = if X86 { 0x2 } else { 1 << 22 };
const MAX_PID_NS_LEVEL: u32 = 32;
/// `__NR_restart_syscall` for 64-bit programs. For 32-bit programs it is 0.
const RESTART_SYSCALL: u32 = if X86 { 219 } else { 128 };
/// The first `prio` value of the fair class. Real-time tasks have lower values, and deadline tasks
/// negative ones.
pub const FIRST_FAIR_PRIORITY: i32 = 100;

#[derive(Clone, Copy)]
pub struct Task(pub Object);

/// A system call's number, and some of its arguments.
pub struct SystemCall {
    pub number: u32,
    pub second: u64,
    pub third: u64,
    pub fifth: u64,
}

/// Reads a field by its name in `Layout`.
macro_rules! field {
    ($object:expr, $name:ident) => {
        $object.get($crate::kernel::setting!(layout.$name))
    };
}
pub(crate) use field;

/// Follows a pointer field by its name in `Layout`.
macro_rules! follow {
    ($object:expr, $name:ident) => {
        $object.follow($crate::kernel::setting!(layout.$name))
    };
}
pub(crate) use follow;

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(Object(unsafe { helpers::bpf_get_current_task_btf() }.cast()))
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(follow!(self.0, task_group_leader))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(follow!(self.0, task_real_parent))
    }

    #[inline(always)]
    pub fn global_tid(self) -> u32 {
        field!(self.0, task_pid)
    }

    #[inline(always)]
    pub fn is_idle(self) -> bool {
        self.global_tid() == 0
    }

    #[inline(always)]
    pub fn is_kernel_thread(self) -> bool {
        self.flags() & PF_KTHREAD != 0
    }

    #[inline(always)]
    pub fn is_zombie(self) -> bool {
        let exit_state: u32 = field!(self.0, task_exit_state);
        exit_state != 0
    }

    /// Returns whether the task's system call is one of a 32-bit program.
    #[inline(always)]
    pub fn is_compat(self) -> bool {
        let compat: u32 = field!(self.0, task_compat);
        compat & COMPAT != 0
    }

    #[inline(always)]
    pub fn in_iowait(self) -> bool {
        self.0.bit(setting!(layout.task_in_iowait_bit))
    }

    /// Returns whether a signal is pending, computed as in `recalc_sigpending`. `TIF_SIGPENDING` is
    /// not used, because its bit differs between kernels.
    #[inline(always)]
    pub fn has_signal(self) -> bool {
        let own: u64 = field!(self.0, task_pending_signals);
        let shared: u64 = field!(follow!(self.0, task_signal), signal_pending);
        let blocked: u64 = field!(self.0, task_blocked_signals);
        (own | shared) & !blocked != 0
    }

    #[inline(always)]
    pub fn state(self) -> u32 {
        field!(self.0, task_state)
    }

    #[inline(always)]
    pub fn priority(self) -> i32 {
        field!(self.0, task_priority)
    }

    /// Returns the four bytes of the task's name that begin at `4 * index`.
    #[inline(always)]
    pub fn name_part(self, index: u32) -> [u8; 4] {
        self.0.get::<u32>(setting!(layout.task_comm) + 4 * index).to_ne_bytes()
    }

    #[inline(always)]
    fn flags(self) -> u32 {
        field!(self.0, task_flags)
    }

    /// Returns the kernel's count of the task's switches off a CPU. `__schedule` counts a switch
    /// before its tracepoint fires.
    #[inline(always)]
    pub fn switches(self) -> u64 {
        let voluntary: u64 = field!(self.0, task_nvcsw);
        let involuntary: u64 = field!(self.0, task_nivcsw);
        voluntary.wrapping_add(involuntary)
    }

    /// Returns the kernel's count of the task's migrations between CPUs.
    #[inline(always)]
    pub fn migrations(self) -> u32 {
        let all: u64 = field!(self.0, task_migrations);
        all as u32
    }

    /// Returns the task's `css_set`, which changes when the task moves to another cgroup.
    #[inline(always)]
    pub fn cgroups(self) -> Object {
        follow!(self.0, task_cgroups)
    }

    #[inline(always)]
    pub fn process_key(self) -> ProcessKey {
        ProcessKey::new(field!(self.0, task_tgid), field!(self.leader().0, task_start_time))
    }

    /// Returns the task's saved user-mode registers.
    #[inline(always)]
    pub fn registers(self) -> Object {
        // SAFETY: the pointer is a task.
        Object(unsafe { helpers::bpf_task_pt_regs(self.0.0 as _) } as _)
    }

    /// Returns the 64-bit system call that the current task is in. One that has returned does not
    /// count: `io_uring` does its work on the way back to user code.
    #[inline(always)]
    pub fn system_call(self) -> Option<SystemCall> {
        const ENOSYS: i64 = -38;
        let saved = self.registers();
        let word = |x86: u32, arm64: u32| saved.get::<u64>(if X86 { x86 } else { arm64 });
        // The result takes the place of a mark on x86-64, and of the first argument on arm64.
        let before = if X86 { ENOSYS as u64 } else { word(0, 272) };
        let compat: u32 = field!(self.0, task_compat);
        (word(80, 0) == before && compat & COMPAT == 0).then(|| SystemCall {
            number: field!(saved, regs_syscall),
            second: word(104, 8),
            third: word(96, 16),
            fifth: word(72, 32),
        })
    }

    /// Returns what a task that is off the CPU in this `state` is doing.
    #[inline(always)]
    pub fn status(self, state: u32) -> Status {
        use state::*;
        let frozen = setting!(layout.task_frozen_bit);
        let state = if state & DEAD != 0 {
            return Status::plain(Status::DEAD);
        } else if state & FROZEN != 0 {
            return Status::frozen();
        } else if state & (STOPPED | TRACED) != 0 {
            return Status::plain(Status::STOPPED);
        } else if state & (INTERRUPTIBLE | PARKED | NOLOAD) != 0 {
            Status::SLEEPING
        } else if state & (UNINTERRUPTIBLE | RTLOCK_WAIT) != 0 {
            Status::UNINTERRUPTIBLE
        } else {
            return Status::plain(Status::RUNNABLE);
        };
        // The cgroup v2 freezer parks a task in an ordinary sleep.
        if frozen != ABSENT && self.0.bit(frozen) && state == Status::SLEEPING {
            return Status::frozen();
        }

        let mut status = Status::plain(state);
        if self.in_iowait() {
            status.flags |= Status::IOWAIT;
        }
        let flags = self.flags();
        if flags & (PF_KTHREAD | PF_IO_WORKER | PF_USER_WORKER) != 0 {
            return status;
        }
        let syscall: u32 = field!(self.registers(), regs_syscall);
        if syscall < Status::RESTARTED_SLEEP.into() {
            status.syscall = syscall as u16;
            let compat: u32 = field!(self.0, task_compat);
            if compat & COMPAT != 0 {
                status.flags |= Status::COMPAT;
            }
            let restart = if compat & COMPAT != 0 { 0 } else { RESTART_SYSCALL };
            if syscall == restart
                && setting!(layout.restart_address) != ABSENT
                && setting!(layout.restart_flags) != ABSENT
            {
                status.syscall = self.restarted_call(compat & COMPAT != 0);
            }
        } else if syscall == u32::MAX && flags & (PF_EXITING | PF_SIGNALED) == 0 {
            status.flags |= Status::IN_FAULT;
        }
        status
    }

    /// Identifies the call that `restart_syscall` resumes by its saved arguments, because an eBPF
    /// program has no symbol for the function that resumes it.
    #[inline(always)]
    fn restarted_call(self, compat: bool) -> u16 {
        /// `MAX_CLOCKS`. The clocks of processes and threads have negative ids, which contain a
        /// 22-bit pid.
        const CLOCKS: i32 = 16;
        const FIRST_CPU_CLOCK: i32 = -(1 << 25);
        // A sleep stores its clock and a `timespec_type` where a futex or a poll stores an address.
        let address: u64 = field!(self.0, restart_address);
        let first_clock = if compat { 0 } else { FIRST_CPU_CLOCK };
        if address >> 32 <= 2 && (first_clock..CLOCKS).contains(&(address as i32)) {
            return Status::RESTARTED_SLEEP;
        }
        // A futex stores `FLAGS_HAS_TIMEOUT` where a poll stores a boolean.
        let flags: u32 = field!(self.0, restart_flags);
        if flags > 1 { Status::RESTARTED_FUTEX } else { Status::RESTARTED_POLL }
    }

    #[inline(always)]
    pub fn is_on_cpu(self) -> bool {
        let on_cpu: u8 = field!(self.0, task_on_cpu);
        on_cpu != 0
    }

    /// Returns how long a running task has been on its CPU, as of the run queue's latest clock
    /// update.
    #[inline(always)]
    pub fn time_on_cpu(self) -> Option<u64> {
        let (clock, arrival) = (self.run_queue_clock(), self.last_arrival());
        // Some kernels update `last_arrival` only while scheduler statistics are enabled.
        clock.checked_sub(arrival).filter(|_| arrival != 0)
    }

    /// Returns a lower bound on how long a task that is leaving its CPU has run. It is the smaller
    /// of two measures, because either can include an earlier run: the time since `last_arrival`
    /// does after a preemption on the way to sleep, and the runtime since the last pick does
    /// outside the fair class.
    #[inline(always)]
    pub fn last_run(self) -> u64 {
        let (total, at_pick): (u64, u64) =
            (field!(self.0, task_runtime), field!(self.0, task_runtime_at_pick));
        self.time_on_cpu().unwrap_or(0).min(total.wrapping_sub(at_pick))
    }

    /// Returns the scheduler's clock on the task's CPU as of its latest update, or 0 if it cannot
    /// be read.
    #[inline(always)]
    pub fn run_queue_clock(self) -> u64 {
        if setting!(layout.cfs_rq_rq) == ABSENT {
            return 0;
        }
        field!(follow!(follow!(self.0, task_cfs_rq), cfs_rq_rq), rq_clock)
    }

    /// Returns when the task last got a CPU by the scheduler's clock, or 0 if the kernel does not
    /// record that.
    #[inline(always)]
    pub fn last_arrival(self) -> u64 {
        if setting!(layout.task_last_arrival) == ABSENT {
            0
        } else {
            field!(self.0, task_last_arrival)
        }
    }

    /// Returns the task's ids, if it is in the recorder's PID namespace or below and has not
    /// released them yet.
    #[inline(always)]
    pub fn ids(self) -> Option<Ids> {
        let tids = pid_numbers(follow!(self.0, task_thread_pid));
        if tids as u32 == 0 {
            return None;
        }
        let pids = pid_numbers(follow!(self.leader().0, task_thread_pid));
        Some(Ids {
            pid: pids as u32,
            tid: tids as u32,
            ns_pid: (pids >> 32) as u32,
            ns_tid: (tids >> 32) as u32,
        })
    }

    /// Returns the preempt count of this CPU. `self` must be the current task.
    #[inline(always)]
    pub fn preempt_count(self) -> Option<u32> {
        let count: u32 = if !X86 {
            field!(self.0, task_preempt_count)
        } else if setting!(layout.rq_to_preempt_count) != ABSENT && setting!(read_kernel) != 0 {
            // Many kernels have no symbol for per-CPU variables. The run queue is per-CPU too, so
            // the count lies at a fixed distance from it.
            let run_queue = follow!(follow!(self.0, task_cfs_rq), cfs_rq_rq).address();
            let distance = setting!(layout.rq_to_preempt_count) as i32;
            read_kernel(run_queue.wrapping_add_signed(distance.into()))
        } else {
            return None;
        };
        let softirqs = setting!(layout.task_softirq_count);
        Some(if softirqs == ABSENT { count } else { count | self.0.get::<u32>(softirqs) })
    }
}

/// Returns two numbers of a `struct pid`. The low half is its number in the recorder's namespace,
/// or 0, and the high half is its number in its own namespace.
#[inline(never)]
fn pid_numbers(pid: Object) -> u64 {
    let depth: u32 = field!(pid, pid_level);
    let mut offset = setting!(layout.pid_numbers);
    let (mut ours, mut own) = (0u32, 0u32);
    for level in 0..MAX_PID_NS_LEVEL + 1 {
        let (nr, ns) = (offset + setting!(layout.upid_nr), offset + setting!(layout.upid_ns));
        let inum = setting!(layout.pid_namespace_inum);
        let namespace: u32;
        if setting!(layout.pid_numbers_flexible) != 0 || level == 0 {
            own = pid.get(nr);
            namespace = pid.follow(ns).get(inum);
        } else if setting!(read_kernel) != 0 {
            own = read_kernel(pid.address() + u64::from(nr));
            namespace =
                read_kernel(read_kernel::<u64>(pid.address() + u64::from(ns)) + u64::from(inum));
        } else {
            own = 0;
            break;
        }
        if namespace == setting!(pid_namespace) {
            ours = own;
        }
        if level >= depth {
            break;
        }
        offset += setting!(layout.upid_size);
    }
    u64::from(own) << 32 | u64::from(ours)
}
