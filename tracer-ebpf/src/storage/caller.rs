//! The state that only some tasks have, when functions are probed.

use tracer_common::alerts::Remapped;
use tracer_common::probes::{MAX_ARGUMENTS, MAX_TEXT_WORDS, REGISTERS};
use tracer_common::records::{Call, MAX_COUNTERS, Reading};

/// The state of a thread that has hit a probe. It begins as zeros.
#[repr(C)]
pub struct Caller {
    pub counted: Counted,
    pub frames: Frames,
    pub registers: Saved,
    pub progress: Progress,
    pub sender: CallSender,
}

/// The totals of one thread's perf counters.
#[repr(C)]
pub struct Counted {
    /// The sums over the thread's intervals on a CPU that have ended.
    pub totals: [Reading; MAX_COUNTERS],
    /// The sum of this and the kernel's count of the thread's switches stays constant as long as no
    /// interval is missed.
    pub balance: u64,
}

pub const MAX_FRAMES: usize = 16;

/// The innermost open calls of a thread.
#[repr(C)]
pub struct Frames {
    /// A ring with the stack pointer and the return address of each call. The address is 0 if it is
    /// not known.
    pub ring: [[u64; 2]; MAX_FRAMES],
    pub top: usize,
    pub len: usize,
}

/// A copy of the registers, because the verifier allows no variable index into the context. The
/// last word stays 0, and is what an operand without a register reads.
pub type Saved = [u64; REGISTERS + 1];

/// What a scan needs to know about a thread's open calls.
#[repr(C)]
pub struct Progress {
    /// The time since which the thread has had a call or a span open, or 0.
    pub busy_since: u64,
    pub spans: u64,
    /// The kernel's count of the thread's switches when its stack was last copied.
    pub scanned_at: u64,
}

/// A thread's buffer of held entries, followed by the record that is being built.
#[repr(C)]
pub struct CallSender {
    /// How many bytes of entries are held. The outermost entry comes first.
    pub held: usize,
    /// How often the held entries have been sent. A scan compares it to detect that its copies are
    /// invalid.
    pub sends: u64,
    /// The time of the latest entry that a scan has copied.
    pub copied_until: u64,
    pub buffers: CallBuffers,
}

/// A call record with space for its counter readings, arguments and strings.
#[repr(C)]
pub struct CallBuffer {
    pub call: Call,
    pub tail: [u64; 3 * MAX_COUNTERS + MAX_ARGUMENTS + MAX_TEXT_WORDS],
}

/// Call records laid end to end. The settings determine the length of each.
#[repr(C)]
pub struct CallBuffers(pub [u64; (Self::LAST + size_of::<CallBuffer>()) / 8]);

impl CallBuffers {
    /// The largest offset at which a record can begin.
    pub const LAST: usize = 1536;
}

/// How far a thread has got with moving its code. It begins as zeros.
#[repr(C)]
pub struct Remapping {
    pub code: Remapped,
    /// Other memory has been mapped at the code's addresses. Until then, the code may merely have
    /// been unloaded.
    pub replaced: u64,
}
