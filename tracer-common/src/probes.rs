//! What the program for probes is told about each site.

use bytemuck::{Pod, Zeroable};

/// The most arguments that a call or a static probe keeps, as in `sys/sdt.h`.
pub const MAX_ARGUMENTS: usize = 12;

/// How many words of `pt_regs` an [`Operand`] can name. On x86-64 only the first 21 are registers.
pub const REGISTERS: usize = 33;

/// Where an argument is: `displacement + base + (index << scale)`, or the memory at that address.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Operand {
    pub displacement: i64,
    /// Registers, as the numbers of their words in `pt_regs`, or [`Operand::NO_REGISTER`]. The
    /// instruction pointer holds the site's own address.
    pub base: u8,
    pub index: u8,
    pub scale: u8,
    pub in_memory: u8,
    /// The value is shifted right by this many bits, which is 8 for `%ah`.
    pub shift: u8,
    /// Then this many of its bytes are kept: 1, 2, 4 or 8.
    pub size: u8,
    pub signed: u8,
    pub _pad: u8,
}

impl Operand {
    pub const NO_REGISTER: u8 = u8::MAX;

    pub const fn constant(value: i64) -> Self {
        Self {
            displacement: value,
            base: Self::NO_REGISTER,
            index: Self::NO_REGISTER,
            scale: 0,
            in_memory: 0,
            shift: 0,
            size: 8,
            signed: 1,
            _pad: 0,
        }
    }

    pub const fn register(base: u8) -> Self {
        Self { base, ..Self::constant(0) }
    }

    pub const fn memory(base: u8, displacement: i64) -> Self {
        Self { base, in_memory: 1, ..Self::constant(displacement) }
    }
}
