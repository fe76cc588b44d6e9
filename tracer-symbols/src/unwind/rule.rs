//! The rules for getting from a frame to its caller's, in one form for every kind of unwind table.

use tracer_format::schema::CutReason;

use super::registers::{ARM64, PRESERVED, Register};

/// Where the caller's value of a register can be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    /// A register holds it.
    In(Register),
    /// It is stored at this offset from the caller's stack pointer.
    InFrame(i32),
    /// It is stored at this offset from a register.
    At(Register, i32),
    Lost,
}

/// Where a register that seldom leads to a caller is stored, as an offset from the caller's stack
/// pointer. This is smaller than [`Saved`], since a rule is cached for every address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub i16);

impl Slot {
    pub const UNCHANGED: Self = Self(0);
    pub const LOST: Self = Self(i16::MIN);

    pub(super) fn of(register: Register, saved: Saved) -> Self {
        match saved {
            Saved::In(holder) if holder == register => Self::UNCHANGED,
            Saved::InFrame(offset @ ..0) => offset.try_into().map_or(Self::LOST, Self),
            _ => Self::LOST,
        }
    }
}

/// How to recover the caller's registers from a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The caller's stack pointer is this register plus this offset, unless `indirect` is set.
    pub frame: (Register, i32),
    /// If this is set, the caller's stack pointer is the word at the address that `frame` gives,
    /// plus this offset.
    pub indirect: Option<i32>,
    pub return_address: Saved,
    pub fp: Saved,
    /// The other registers that a function preserves.
    pub others: [Slot; PRESERVED.len()],
    /// Whether the caller was interrupted and made no call. Its address is then that of an
    /// instruction yet to run.
    pub interrupted: bool,
}

impl Layout {
    /// The layout at a 64-bit function's first instruction.
    pub const ENTRY: Self = Self {
        frame: (Register::SP, if ARM64 { 0 } else { 8 }),
        indirect: None,
        return_address: if ARM64 { Saved::In(Register::LR) } else { Saved::InFrame(-8) },
        fp: Saved::In(Register::FP),
        others: [Slot::UNCHANGED; PRESERVED.len()],
        interrupted: false,
    };

    /// Returns the layout of a frame that ends with the caller's frame pointer and the return
    /// address, at `offset` from `base`. It says nothing of the other registers.
    pub const fn ending_at(base: Register, offset: i32) -> Self {
        Self {
            frame: (base, offset),
            indirect: None,
            return_address: Saved::InFrame(-8),
            fp: Saved::InFrame(-16),
            others: [Slot::LOST; PRESERVED.len()],
            interrupted: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A table gives the layout.
    Layout(Layout),
    /// The layout was worked out from the instructions, so the return address must be checked.
    Inferred(Layout),
    /// A signal handler returns to this code, and the stack holds the kernel's `rt_sigframe`.
    SignalReturn,
    /// A thread or a goroutine begins here.
    Outermost,
    /// Nothing gives the layout, but the code may keep a frame pointer. `likely` means that its
    /// prologue sets one up.
    FramePointer { likely: bool },
    /// The code was generated at run time.
    Generated,
    /// This function of Go's runtime can move the thread to its system stack. The layout is that of its
    /// frame on the stack where it was called.
    GoSwitch {
        layout: Layout,
        /// Whether it first saves the goroutine's registers.
        saves_goroutine: bool,
    },
    /// This one moves a call from C back to the goroutine's stack, and has a frame on both.
    GoCallback(Layout),
    /// This one has given up the goroutine that the thread came from, and may have chosen another.
    GoScheduler(Layout),
    /// Go saves this address for a goroutine that is on its system stack. Nothing ever called it.
    GoPlaceholder(Layout),
    /// The caller cannot be found.
    Stop(CutReason),
}
