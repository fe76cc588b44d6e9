//! The rules for getting from a frame to its caller's, in one form for every kind of unwind table.

pub(crate) const ARM64: bool = cfg!(target_arch = "aarch64");

/// The registers that can lead to a caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Register {
    Sp,
    Fp,
    /// This is x86-64's `rbx`, by which the dynamic loader finds its frame while it binds a symbol.
    Bx,
}

/// Where the caller's value of a register can be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    /// The register still holds it.
    Unchanged,
    /// It is stored at this offset from the caller's stack pointer.
    InFrame(i32),
    /// It is stored at this offset from a register.
    At(Register, i32),
    Lost,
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
    pub bx: Saved,
    /// Whether the caller was interrupted and made no call. Its address is then that of an
    /// instruction yet to run.
    pub interrupted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Layout(Layout),
    /// A thread or a goroutine begins here.
    Outermost,
    /// The caller is on another stack, to which only frame pointers lead.
    SwitchesStacks,
    /// No table covers the code. `likely` means that its prologue sets up a frame pointer.
    FramePointer {
        likely: bool,
    },
    /// The caller cannot be found.
    Stop,
}

impl Rule {
    /// The rule at a function's first instruction.
    pub const ENTRY: Self = Self::Layout(Layout {
        frame: (Register::Sp, if ARM64 { 0 } else { 8 }),
        indirect: None,
        return_address: if ARM64 { Saved::Unchanged } else { Saved::InFrame(-8) },
        fp: Saved::Unchanged,
        bx: Saved::Unchanged,
        interrupted: false,
    });

    /// The rule where a signal handler returns to. The stack there holds the kernel's
    /// `rt_sigframe`.
    pub const SIGNAL_RETURN: Self = {
        // These are the offsets of the registers in `sigcontext`, from the stack pointer.
        let [sp, ip, fp] = if ARM64 { [560, 568, 544] } else { [160, 168, 120] };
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

/// The offset of the link register in arm64's `rt_sigframe`.
pub(super) const INTERRUPTED_LR: u64 = 552;
