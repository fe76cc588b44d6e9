//! What the program for probes is told about each site.

use core::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

/// The most arguments that a call or a static probe keeps, as in `sys/sdt.h`.
pub const MAX_ARGUMENTS: usize = 12;

/// How many words of `pt_regs` an [`Operand`] can name. On x86-64 only the first 21 are registers.
pub const REGISTERS: usize = 33;

/// Where an argument is: `displacement + base + (index << scale)`, or the memory at that address.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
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

/// A row of the table that sites with the same arguments share.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Arguments {
    pub count: u32,
    /// Where a goroutine keeps its number, or 0.
    pub goid_offset: u32,
    pub operands: [Operand; MAX_ARGUMENTS],
}

/// What says which entry an exit belongs to.
pub mod pairing {
    /// The thread and its stack pointer.
    pub const STACK: u8 = 0;
    /// The goroutine, and the distance from the top of its stack, which moves.
    pub const GOROUTINE: u8 = 1;
    /// The thread's latest entry.
    pub const THREAD: u8 = 2;
    /// The process and the first argument.
    pub const ID: u8 = 3;
    /// A mark has no exit.
    pub const NONE: u8 = 4;
    /// The cookie belongs to a trace event with many sites. See [`super::site_key`].
    pub const BY_SITE: u8 = 5;
}

/// What a probe is attached with, as one word.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Cookie {
    pub function: u16,
    /// A row of [`Arguments`].
    pub arguments: u16,
    /// Those of `Call`. One instruction can be both the entry and an exit.
    pub roles: u8,
    /// One of [`pairing`].
    pub pairing: u8,
    /// The x86 condition code under which the exit is taken, or [`Cookie::ALWAYS`].
    pub condition: u8,
    /// The kernel catches the return, by replacing the return address.
    pub uretprobe: u8,
}

/// Finds a site's own cookie. Mappings begin on a page, so a site's address in any process ends in
/// the same twelve bits as its offset in the file, and no two sites of a trace event share those.
#[inline(always)]
pub const fn site_key(event: u16, address: u64) -> u32 {
    (event as u32) << 12 | address as u32 & 0xfff
}

impl Cookie {
    pub const ALWAYS: u8 = u8::MAX;

    /// Whether the exit is taken with these x86 `flags`.
    #[inline(always)]
    pub const fn leaves(self, flags: u64) -> bool {
        let (carry, parity, zero) = (flags & 1, flags >> 2 & 1, flags >> 6 & 1);
        let (sign, overflow) = (flags >> 7 & 1, flags >> 11 & 1);
        let less = sign ^ overflow;
        // One bit for each pair of codes, of which the odd one is the negation.
        let holds = overflow
            | carry << 1
            | zero << 2
            | (carry | zero) << 3
            | sign << 4
            | parity << 5
            | less << 6
            | (less | zero) << 7;
        let code = self.condition as u64;
        self.condition == Self::ALWAYS || (holds >> (code >> 1 & 7) ^ code) & 1 != 0
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ProbeSettings {
    /// Shorter calls are left out.
    pub min_duration: u64,
    pub functions: u32,
    /// Each function has this many [`Hits`], a power of two, so that CPUs seldom share one.
    pub shards: u32,
    /// Of any site.
    pub max_arguments: u32,
    pub page_shift: u32,
    /// The only user whose processes the recorder can repair, or [`crate::settings::ABSENT`] for all.
    pub repairs_uid: u32,
    pub layout: crate::alerts::Layout,
}

/// What one function's probes have done on some of the CPUs. The recorder maps these.
#[repr(C)]
pub struct Hits {
    /// In any process.
    pub entries: AtomicU64,
    /// Of all its sites, by threads of the scope and by others but the recorder's.
    pub inside: AtomicU64,
    pub outside: AtomicU64,
    /// Calls that were too short to be kept.
    pub filtered: AtomicU64,
    /// Records that could not be made, for want of memory or of a page of the process.
    pub skipped: AtomicU64,
}
