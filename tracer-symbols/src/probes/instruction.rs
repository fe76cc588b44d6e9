//! What following control flow needs to know of an instruction, on any architecture.

#[derive(Clone, Debug)]
pub struct Instruction {
    pub address: u64,
    pub end: u64,
    pub flow: Flow,
    /// An address that it takes or reads.
    pub reference: Option<u64>,
    /// It loads `reference` from among the code, as arm64 does with large constants.
    pub loads_literal: bool,
    /// The kernel accepts a uprobe here, and then runs the instruction correctly.
    pub probeable: bool,
    /// It leaves the stack pointer, the return address and the arguments alone. Like `moves_stack`,
    /// it is only worked out for the first [`PROLOGUE`] instructions.
    pub keeps_call: bool,
    pub moves_stack: bool,
    /// It stores a byte of 0.
    pub clears_byte: bool,
    /// It only copies a register or a constant into a register.
    pub only_moves: bool,
    /// Of a branch that depends on x86's flags alone: its condition code.
    pub condition: Option<u8>,
}

/// How far into a function its entry site can be.
pub const PROLOGUE: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// A no-op, which may be padding.
    Nothing,
    /// Marks a place where an indirect branch may land.
    Landing,
    /// With its target, if that is fixed.
    Call(Option<u64>),
    Jump(u64),
    /// A conditional jump.
    Branch(u64),
    /// A jump through a pointer: a tail call, or a computed `goto`.
    Pointer,
    /// A jump through a table.
    Table(Table),
    /// A jump to one of the function's own labels, by a table that is not read.
    Switch,
    Return,
    /// It raises a signal.
    Trap,
    /// It goes somewhere that cannot be told.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub address: u64,
    /// Entries are 32-bit distances from the table, not pointers.
    pub relative: bool,
    /// How many entries the range check before the jump allows; zero if none was seen.
    pub checked: u64,
}

impl Flow {
    pub fn target(&self) -> Option<u64> {
        match *self {
            Self::Jump(target) | Self::Branch(target) => Some(target),
            _ => None,
        }
    }

    pub fn falls_through(&self) -> bool {
        matches!(self, Self::Next | Self::Nothing | Self::Landing | Self::Call(_) | Self::Branch(_))
    }
}
