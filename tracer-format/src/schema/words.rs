//! The fixed words that columns hold. Each set is an enum, and is stored as strings.

use super::cells::{Cells, Cursor, Value};
use super::kind::{Kind, Scalar, UNRECOGNIZED, WordSet};

macro_rules! words {
    ($(
        $(#[doc = $doc:literal])+
        $Set:ident { $($(#[doc = $word_doc:literal])+ $Word:ident = $text:literal,)+ }
    )+) => {$(
        $(#[doc = $doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $Set {
            $($(#[doc = $word_doc])+ $Word,)+
            /// A word from a later version. The recorder never writes it.
            Unrecognized,
        }

        impl $Set {
            pub const ALL: &[Self] = &[$(Self::$Word),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$Word => $text,)+
                    Self::Unrecognized => UNRECOGNIZED,
                }
            }
        }

        impl Value for $Set {
            const KIND: Kind = Kind::of(Scalar::Word(&WordSet {
                name: stringify!($Set),
                doc: concat!($($doc),+).trim_ascii(),
                words: &[$(($text, concat!($($word_doc),+).trim_ascii()),)+],
            }));

            #[inline]
            fn put(&self, cells: &mut Cells) {
                cells.numbers.push(*self as i64);
            }

            #[inline]
            fn put_all<'a>(values: impl Iterator<Item = &'a Self> + Clone, cells: &mut Cells) {
                cells.numbers.extend(values.map(|value| *value as i64));
            }

            #[inline]
            fn take(cursor: &mut Cursor) -> Option<Self> {
                let word = Self::ALL.get(cursor.number()? as usize).copied();
                Some(word.unwrap_or(Self::Unrecognized))
            }
        }
    )+};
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
        /// A lack of memory: reclaim, a cgroup's limit, swap, or pages that were evicted while in use.
        Memory = "memory",
        /// It was held back for writing dirty pages faster than the disk takes them.
        Writeback = "writeback",
        /// A lock on a file, from `flock` or `fcntl`.
        FileLock = "file_lock",
        /// A lock inside the kernel.
        KernelLock = "kernel_lock",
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

    /// What a disk was asked to do.
    DiskOp {
        /// To read.
        Read = "read",
        /// To write.
        Write = "write",
        /// To make lasting what is in its cache, as `fsync` asks.
        Flush = "flush",
        /// To forget blocks that are no longer used.
        Discard = "discard",
        /// Anything else, such as to write zeros.
        Other = "other",
    }

    /// How a disk request came about.
    DiskOrigin {
        /// A task submitted it.
        Task = "task",
        /// A kernel thread wrote a file's dirty pages. They are charged to the file's last writer.
        Writeback = "writeback",
        /// A kernel thread wrote a file system's journal or metadata, which all of its users share.
        Journal = "journal",
        /// Any other work of a kernel thread, such as a loop device's use of its backing file.
        Kernel = "kernel",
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

    /// The end of a socket at which a request was seen.
    Side {
        /// It received the request.
        Server = "server",
        /// It sent the request.
        Client = "client",
    }

    /// What a request was spoken in.
    Protocol {
        /// HTTP/1.0 or HTTP/1.1.
        Http = "http",
        /// HTTP/2.
        Http2 = "http2",
        /// gRPC.
        Grpc = "grpc",
        /// PostgreSQL's.
        Postgres = "postgres",
        /// MySQL's and MariaDB's.
        Mysql = "mysql",
        /// Redis's.
        Redis = "redis",
        /// DNS.
        Dns = "dns",
        /// Encrypted or custom. It is timed by its turns.
        Unknown = "unknown",
    }

    /// How a request ended.
    RequestEnded {
        /// It was answered.
        Response = "response",
        /// Its socket was closed, or its stream reset, before the answer was whole.
        Closed = "closed",
        /// Its end lies outside the trace, or in a gap.
        Cut = "cut",
    }

    /// What schedules an async task.
    AsyncRuntime {
        /// The task is a goroutine.
        Go = "go",
        /// It is a task of Rust's tokio.
        Tokio = "tokio",
        /// It is a virtual thread.
        Java = "java",
    }

    /// How an async task's run ended, and so how the wait after it began.
    AsyncState {
        /// It waits until something makes it ready.
        Parked = "parked",
        /// It yielded or was preempted, and is still ready.
        Yielded = "yielded",
        /// The task's last run.
        Exited = "exited",
        /// Cut by a flush, a new task row or the end. The task kept its thread.
        Running = "running",
        /// It is not known.
        Unknown = "unknown",
        /// The wait between a task's creation and its first run.
        New = "new",
    }

    /// Why an async task parked.
    ParkReason {
        /// A lock.
        Mutex = "mutex",
        /// Sending to a channel, or receiving from one.
        Channel = "channel",
        /// Several things at once.
        Select = "select",
        /// A socket, or another descriptor that the runtime polls.
        Net = "net",
        /// It asked to sleep.
        Sleep = "sleep",
        /// Garbage collection.
        Gc = "gc",
        /// Anything else; `detail` may say more.
        Other = "other",
    }

    /// Where a frame's code lives.
    FrameKind {
        /// In the process.
        User = "user",
        /// In the kernel.
        Kernel = "kernel",
        /// In the process, inlined into the next frame of its stack. `tracer symbolize` adds these.
        Inlined = "inlined",
        /// A function that CPython runs.
        Python = "python",
        /// A method that HotSpot runs.
        Java = "java",
        /// A function that V8 runs.
        Javascript = "javascript",
    }

    /// Why a stack ends before its outermost frame.
    CutReason {
        /// The stack is deeper than what is copied of it.
        TooDeep = "too_deep",
        /// The caller is in memory that was not copied, such as a coroutine's other stack or a page that was swapped out.
        NotCopied = "not_copied",
        /// No unwind table covers the code, and its instructions do not prove where it returns to.
        NoUnwindTable = "no_unwind_table",
        /// The binary could not be read.
        Unreadable = "unreadable",
        /// The return address is in no known mapping.
        Unmapped = "unmapped",
        /// The code was generated at run time, and keeps no frame pointer.
        Generated = "generated",
        /// The thread had no user stack, as in an exec or an exit.
        NoUserStack = "no_user_stack",
        /// Some frames of a runtime such as CPython could not be read.
        Runtime = "runtime",
    }

    /// Why a frame has no name.
    NamelessReason {
        /// No symbol covers the address.
        Stripped = "stripped",
        /// The binary could not be read.
        Unreadable = "unreadable",
        /// The code was generated at run time, and nothing names it.
        Generated = "generated",
        /// The kernel hides its symbols, or has none for the address.
        Hidden = "hidden",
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
        /// Reads and writes of sockets, from which requests are made.
        Requests = "requests",
        /// The scheduling of goroutines and other async tasks.
        Async = "async",
        /// Requests to disks.
        Disk = "disk",
        /// Kills for lack of memory, retransmits and tracepoints.
        Events = "events",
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
        /// Left out on request, or as the oldest of [many parked tasks](async.md#limits). It cuts nothing.
        Filtered = "filtered",
        /// A probed file was rewritten or replaced, and the new code had no probes.
        FileChanged = "file_changed",
        /// A process had no probes: it had just begun or entered the scope, it had moved its code, or its async runtime cannot be followed.
        NotProbed = "not_probed",
        /// No part of a directory covers this time. `tracer` adds these as it reads the directory.
        NotRecorded = "not_recorded",
        /// A file of the trace is damaged or missing, and its rows lay in this time. `tracer` adds these as it reads.
        Damaged = "damaged",
    }
}
