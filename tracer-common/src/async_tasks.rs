//! The records and settings of the class `async`: goroutines, tokio's tasks and virtual threads.
//!
//! Each runtime's probes describe its scheduler in the same few events, so the model knows no
//! runtime's internals.

use bytemuck::{Pod, Zeroable};

use crate::records::ThreadKey;

/// The runtimes whose tasks can be followed.
pub mod async_runtime {
    pub const GO: u8 = 1;
    pub const TOKIO: u8 = 2;
    pub const JAVA: u8 = 3;
}

/// What can happen to a task.
pub mod async_event {
    /// The task was created, and is ready.
    pub const SPAWN: u8 = 1;
    /// The thread begins to run the task.
    pub const START: u8 = 2;
    /// The task leaves the thread, and waits until it is made ready.
    pub const PARK: u8 = 3;
    /// The task leaves the thread, and is still ready.
    pub const YIELD: u8 = 4;
    /// The task leaves the thread for good.
    pub const EXIT: u8 = 5;
    /// The task was made ready.
    pub const READY: u8 = 6;
    /// No task of the process may run from now on. The event names no task.
    pub const STOP_WORLD: u8 = 7;
    pub const START_WORLD: u8 = 8;
}

/// Why a task parked.
pub mod park_reason {
    /// This event does not say. Another event of the same wait may.
    pub const UNKNOWN: u8 = 0;
    pub const MUTEX: u8 = 1;
    pub const CHANNEL: u8 = 2;
    pub const SELECT: u8 = 3;
    pub const NET: u8 = 4;
    pub const SLEEP: u8 = 5;
    pub const GC: u8 = 6;
    pub const OTHER: u8 = 7;
}

/// What made a task ready.
pub mod ready_source {
    pub const UNKNOWN: u8 = 0;
    /// The thread that sent the event, or the task that it was running.
    pub const CALLER: u8 = 1;
    pub const TIMER: u8 = 2;
    pub const POLLER: u8 = 3;
}

/// A change in the state of a task.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct AsyncEvent {
    pub ts: u64,
    pub kind: u8,
    /// One of [`async_event`].
    pub event: u8,
    /// One of [`async_runtime`].
    pub runtime: u8,
    /// One of [`park_reason`].
    pub reason: u8,
    /// The thread on which it happened.
    pub key: ThreadKey,
    /// The runtime's own number for the task, such as a goroutine's id.
    pub task: u64,
    /// The address of the code by which the task is named, or 0.
    pub entry: u64,
    /// How long before `ts` the task became ready, if that is known to be earlier, as for a timer.
    pub late: u32,
    /// One of [`ready_source`].
    pub source: u8,
    /// The runtime's own words for the reason, as an index into [`DETAILS`].
    pub detail: u8,
    /// The bits of that time above those of `late`.
    pub late_high: u16,
}

impl AsyncEvent {
    /// As the `late` of a wake without a source, this says that the task only let others go first.
    pub const ALL_ALONG: u32 = u32::MAX;

    pub const fn lateness(&self) -> u64 {
        (self.late_high as u64) << 32 | self.late as u64
    }
}

/// The first thing that a task did with a socket after it resumed was to read these bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct AsyncArrival {
    pub ts: u64,
    pub kind: u8,
    pub _pad: [u8; 3],
    /// The thread that read them.
    pub key: ThreadKey,
    /// When the first of them reached the socket.
    pub arrived_at: u64,
    /// The local thread that sent it, or none.
    pub sender: ThreadKey,
    pub _pad2: u32,
}

/// The mark of a lost event also stands for those that its CPU loses until this time, about 4 ms
/// later at most. So the recorder knows that events are missing before it handles any later one.
pub const fn end_of_marked_loss(ts: u64) -> u64 {
    (ts | ((1 << 22) - 1)).wrapping_add(1)
}

/// The words for `async_waits.detail`. The first stands for none.
pub const DETAILS: &[&str] = &[
    "",
    // These are Go's own words, and two for what it has no word for.
    "IO wait",
    "chan receive (nil chan)",
    "chan send (nil chan)",
    "panicwait",
    "select",
    "select (no cases)",
    "GC assist wait",
    "GC sweep wait",
    "GC scavenge wait",
    "chan receive",
    "chan send",
    "finalizer wait",
    "force gc (idle)",
    "semacquire",
    "sleep",
    "sync.Cond.Wait",
    "trace reader (blocked)",
    "wait for GC cycle",
    "GC worker (idle)",
    "preempted",
    "debug call",
    "sync.Mutex.Lock",
    "sync.RWMutex.RLock",
    "sync.RWMutex.Lock",
    "trace goroutine status",
    "coroutine",
    "GC weak to strong wait",
    "sync.WaitGroup.Wait",
    "synctest.Run",
    "synctest.Wait",
    "chan receive (synctest)",
    "chan send (synctest)",
    "select (synctest)",
    "GOMAXPROCS updater (idle)",
    "chan receive (durable)",
    "chan send (durable)",
    "select (durable)",
    "sync.WaitGroup.Wait (durable)",
    "cleanup wait",
    "syscall",
    "cgo callback (idle)",
    // These are the primitives through which tokio's tasks are woken.
    "abort",
    "broadcast",
    "duplex",
    "join",
    "mpsc",
    "notify",
    "oneshot",
    "semaphore",
    "watch",
];

/// A cookie's `condition` has this bit beside the runtime if the kernel has to single-step the site.
pub const STEPPED_SITE: u8 = 0x80;

/// Returns the key of a row that belongs to the file whose cookies have this `function`.
#[inline(always)]
pub const fn table_key(function: u16, key: u32) -> u64 {
    (function as u64) << 32 | key as u64
}

/// What a runtime's eBPF code needs to know of one probed file. Each runtime gives the words its
/// own meaning.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct AsyncLayout(pub [u64; 32]);

const _: () = assert!(size_of::<AsyncEvent>() == 40);
