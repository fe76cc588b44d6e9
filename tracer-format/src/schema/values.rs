//! The ids and the fixed words that columns hold.

use super::declare_values::{ids, words};

ids! {
    /// A row of `tasks`: a thread as it was named and placed.
    TaskId in tasks.task_id;
    /// A thread, for its whole life.
    ThreadId in tasks.thread_id, shared;
    /// A process, for its whole life.
    ProcessId in tasks.process_id, shared;
    /// A row of `stacks`.
    StackId in stacks.stack_id;
    /// A row of `frames`.
    FrameId in frames.frame_id;
    /// A row of `calls`.
    CallId in calls.call_id;
}

words! {
    /// How a run ended, and so how the wait after it began.
    State {
        /// It left the CPU but could have gone on.
        Preempted = "preempted",
        /// It blocked, and a signal can wake it.
        Sleeping = "sleeping",
        /// It blocked, and ordinary signals cannot wake it.
        Uninterruptible = "uninterruptible",
        /// A signal, a debugger or the freezer stopped it.
        Stopped = "stopped",
        /// The thread's last run.
        Exited = "exited",
        /// Cut by a flush, a new task row or the end. Not a context switch.
        Running = "running",
        /// A gap follows.
        Unknown = "unknown",
        /// The wait between a thread's creation and its first run.
        New = "new",
    }

    /// Why a thread blocked.
    WaitReason {
        /// A lock or a condition variable.
        Futex = "futex",
        /// It asked to sleep.
        Sleep = "sleep",
        /// `poll`, `select`, `epoll` or `io_uring`.
        Poll = "poll",
        /// A pipe, a socket or a terminal.
        Io = "io",
        /// Storage.
        Disk = "disk",
        /// A page fault in user code.
        PageFault = "page_fault",
        /// A child process.
        Child = "child",
        /// Its cgroup was frozen, as by `docker pause`.
        Frozen = "frozen",
        /// A signal or a debugger stopped it.
        Stopped = "stopped",
        /// Anything else; `syscall` may say more.
        Other = "other",
    }

    /// What ended the blocked part of a wait.
    WakeSource {
        /// Another thread, directly or through a local packet.
        Task = "task",
        /// A timer.
        Timer = "timer",
        /// A packet that no local thread is known to have sent.
        Net = "net",
        /// A finished disk request.
        Disk = "disk",
        /// Any other interrupt.
        Interrupt = "interrupt",
    }

    /// How a probed call ended.
    Ended {
        /// It returned.
        Return = "return",
        /// It jumped to another function; `dur` ends at the jump.
        TailCall = "tail_call",
        /// An exception, `longjmp`, exec or exit passed through it.
        Unwound = "unwound",
        /// Its entry or its return lies outside the trace, or in a gap.
        Cut = "cut",
        /// It was not seen to end.
        Unknown = "unknown",
    }

    /// Where a frame's code lives.
    FrameKind {
        /// In the process.
        User = "user",
        /// In the kernel.
        Kernel = "kernel",
        /// In the process, inlined into the next frame of its stack. `tracer symbolize` adds these.
        Inlined = "inlined",
    }

    /// A kind of record.
    Class {
        /// Forks, execs, exits, renames and cgroup moves.
        Lifecycle = "lifecycle",
        /// Context switches.
        Sched = "sched",
        /// Wakeups. A wait that lost its wakeup has no `runq_dur` or `wake_source`.
        Wakeups = "wakeups",
        /// Throttles by a CPU quota.
        Throttles = "throttles",
        /// Counter and clock samples.
        Samples = "samples",
        /// Stacks of waits.
        WaitStacks = "wait-stacks",
        /// Counters read at switches.
        Counters = "counters",
        /// Entries into probed functions, and returns from them.
        Calls = "calls",
        /// Executable mappings.
        Mappings = "mappings",
    }

    /// Why records are missing.
    GapReason {
        /// A kernel ring filled before the recorder drained it.
        RingFull = "ring_full",
        /// The recorder's buffers were full, usually because the disk or the reader of a stream was slow.
        PoolFull = "pool_full",
        /// The kernel did not deliver the event.
        KernelSkipped = "kernel_skipped",
        /// A rate or size limit was reached.
        RateLimited = "rate_limited",
        /// The class was switched off.
        Disabled = "disabled",
        /// Left out on request. It cuts nothing.
        Filtered = "filtered",
        /// A probed file was rewritten or replaced, and the new code had no probes.
        FileChanged = "file_changed",
        /// A process had no probes: it had just entered the scope, or it had moved its code.
        NotProbed = "not_probed",
        /// No part of a directory covers this time. `tracer` adds these as it reads the directory.
        NotRecorded = "not_recorded",
        /// A file of the trace is damaged or missing, and its rows lay in this time. `tracer` adds these as it reads.
        Damaged = "damaged",
    }
}
