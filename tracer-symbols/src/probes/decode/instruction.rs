//! An instruction, reduced to what the analysis of control flow needs on any architecture.

#[derive(Clone, Debug)]
pub(crate) struct Instruction {
    pub address: u64,
    pub end: u64,
    pub flow: Flow,
    /// An address that the instruction computes or reads from.
    pub reference: Option<u64>,
    /// Whether it loads `reference` from among the code, as arm64 does with large constants.
    pub loads_literal: bool,
    /// Whether the kernel accepts a uprobe here, and then runs the instruction correctly.
    pub probeable: bool,
    /// Whether it leaves the stack pointer, the return address and the arguments alone. Like
    /// `moves_stack`, this is only worked out for a function's first [`PROLOGUE`] instructions.
    pub keeps_call: bool,
    pub moves_stack: bool,
    /// Whether it stores a zero byte.
    pub clears_byte: bool,
    /// Whether it only copies a register or a constant into a register.
    pub only_moves: bool,
    /// The condition code, if this is a branch that depends on x86's flags alone.
    pub condition: Option<u8>,
}

/// A function's entry site is among its first this many instructions.
pub(crate) const PROLOGUE: usize = 16;

/// Where control goes after an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    /// A no-op, which may be padding.
    Nop,
    /// A marker for a place where an indirect branch may land: `endbr64` or `bti`.
    Landing,
    /// A call, with its target if that is fixed.
    Call(Option<u64>),
    Jump(u64),
    /// A conditional jump.
    Branch(u64),
    /// A jump through a pointer: a tail call, or a computed `goto`.
    Pointer,
    /// A jump through a table.
    JumpTable(JumpTable),
    /// A jump to one of the function's own labels, by a table that is not read.
    Switch,
    Return,
    /// An instruction that raises a signal.
    Trap,
    /// A jump whose target cannot be determined.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct JumpTable {
    pub address: u64,
    /// Whether the entries are 32-bit distances from the table, and not pointers.
    pub relative: bool,
    /// How many entries the range check before the jump allows. It is zero if no check was seen.
    pub checked: u64,
}

impl Flow {
    pub(crate) fn target(&self) -> Option<u64> {
        match *self {
            Self::Jump(target) | Self::Branch(target) => Some(target),
            _ => None,
        }
    }

    pub(crate) fn falls_through(&self) -> bool {
        matches!(self, Self::Next | Self::Nop | Self::Landing | Self::Call(_) | Self::Branch(_))
    }
}
