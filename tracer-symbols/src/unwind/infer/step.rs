//! An instruction, reduced to what it does to control flow, the general registers and the stack.

use crate::unwind::Register;

pub(super) struct Step {
    /// The address of the next instruction.
    pub next: u64,
    pub flow: Flow,
    /// These happen in order.
    pub effects: Vec<Effect>,
    /// An address that the instruction puts in a register.
    pub reference: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    /// A no-op, which may be padding.
    Nop,
    /// A call, with its target if that is fixed.
    Call(Option<u64>),
    Jump(u64),
    /// A conditional jump.
    Branch(u64),
    /// A jump through a register or memory: a tail call, or a `switch`.
    Indirect,
    Return,
    /// An instruction that raises a signal.
    Trap,
}

#[derive(Clone, Copy)]
pub(super) enum Effect {
    /// The first register gets the second plus the offset.
    Set(Register, Register, i32),
    /// The first register gets the word at the second plus the offset.
    Load(Register, Register, i32),
    /// The first register is stored at the second plus the offset.
    Store(Register, Register, i32),
    Zero(Register),
    /// The register gets a value that is not followed.
    Clobber(Register),
    /// On arm64, this may start a thread.
    SystemCall,
}
