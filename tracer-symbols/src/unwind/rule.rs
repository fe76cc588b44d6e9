//! How to get from a frame to its caller's, whichever table said so.

/// The registers that can lead to a caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Register {
    Sp,
    Fp,
    /// x86-64's `rbx`, by which the dynamic loader finds its frame while it binds a symbol.
    Bx,
}

/// Where a caller's register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    Unchanged,
    /// At this offset from the caller's stack pointer.
    InFrame(i32),
    /// At this offset from a register.
    At(Register, i32),
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The caller's stack pointer is this register plus this offset,
    pub frame: (Register, i32),
    /// or the word at that address plus this.
    pub indirect: Option<i32>,
    pub return_address: Saved,
    pub fp: Saved,
    pub bx: Saved,
    /// The caller made no call: its address is that of an instruction yet to run.
    pub interrupted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Layout(Layout),
    /// A thread or a goroutine begins here.
    Outermost,
    /// The caller is on another stack, to which only frame pointers lead.
    SwitchesStacks,
    /// No table covers it. If `likely`, there is reason to think that it keeps a frame pointer.
    FramePointer {
        likely: bool,
    },
    Stop,
}

impl Rule {
    /// At a function's first instruction.
    pub const ENTRY: Self = Self::Layout(Layout {
        frame: (Register::Sp, if super::ARM64 { 0 } else { 8 }),
        indirect: None,
        return_address: if super::ARM64 { Saved::Unchanged } else { Saved::InFrame(-8) },
        fp: Saved::Unchanged,
        bx: Saved::Unchanged,
        interrupted: false,
    });

    /// Where a signal handler returns to: the stack holds the kernel's `rt_sigframe`.
    pub const SIGNAL_RETURN: Self = {
        // Offsets of the `sigcontext` fields.
        let [sp, ip, fp] = if super::ARM64 { [560, 568, 544] } else { [160, 168, 120] };
        Self::Layout(Layout {
            frame: (Register::Sp, sp),
            indirect: Some(0),
            return_address: Saved::At(Register::Sp, ip),
            fp: Saved::At(Register::Sp, fp),
            bx: Saved::At(Register::Sp, 128),
            interrupted: true,
        })
    };
}

/// Where arm64's `rt_sigframe` has the link register.
pub(super) const INTERRUPTED_LR: u64 = 552;
