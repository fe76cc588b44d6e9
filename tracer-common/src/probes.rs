//! What the eBPF program for uprobes is told about each site. A site is one probed instruction.

use core::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

/// The maximum number of arguments that a call or a static probe keeps, as in `sys/sdt.h`.
pub const MAX_ARGUMENTS: usize = 12;

/// The maximum number of those arguments that are strings.
pub const MAX_TEXTS: usize = 4;

/// Returns how many bytes are kept of each string, if a call has so many. They share 1 KiB.
#[inline(always)]
pub const fn text_limit(texts: u32) -> usize {
    match texts {
        1 => 1024,
        2 => 512,
        _ => 256,
    }
}

/// Returns how many words of a record each of so many strings may take: its head, its bytes, and a
/// word in which to see whether it goes on.
#[inline(always)]
pub const fn text_words(texts: u32) -> usize {
    text_limit(texts) / 8 + 2
}

/// The maximum number of words that the strings of a record take.
pub const MAX_TEXT_WORDS: usize = MAX_TEXTS * text_words(MAX_TEXTS as u32);

/// How many words of `pt_regs` an [`Operand`] can name. On x86-64 only the first 21 are registers.
pub const REGISTERS: usize = 33;

/// Where an argument is: `displacement + base + (index << scale)`, or the memory at that address.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Operand {
    pub displacement: i64,
    /// `base` and `index` are registers, given as word indexes into `pt_regs`, or
    /// [`Operand::NO_REGISTER`]. The instruction pointer holds the site's own address.
    pub base: u8,
    pub index: u8,
    pub scale: u8,
    pub in_memory: u8,
    /// The value is shifted right by this many bits, which is 8 for `%ah`.
    pub shift: u8,
    /// After the shift, this many bytes of the value are kept: 1, 2, 4 or 8.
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

/// Where a site's arguments are. Sites with the same arguments share one row of the `ARGUMENTS`
/// map.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Arguments {
    pub count: u32,
    /// The offset of the goroutine's id in `runtime.g`, or 0.
    pub goid_offset: u32,
    pub operands: [Operand; MAX_ARGUMENTS],
    pub texts: [TextArgument; MAX_TEXTS],
}

/// Which of a site's arguments are a string.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct TextArgument {
    /// The index of the pointer.
    pub first: u8,
    /// It is 2 if the length follows the pointer, 1 if the string ends at a NUL, and 0 after the
    /// last string.
    pub words: u8,
}

/// The ways to pair an exit with its entry.
pub mod pairing {
    /// They have the same thread and stack pointer.
    pub const STACK: u8 = 0;
    /// They have the same goroutine and the same distance from the top of its stack, since the
    /// stack itself can move.
    pub const GOROUTINE: u8 = 1;
    /// An exit ends the thread's latest entry.
    pub const THREAD: u8 = 2;
    /// They have the same process and first argument.
    pub const ID: u8 = 3;
    /// The site is a mark, which has no exit.
    pub const NONE: u8 = 4;
    /// The cookie belongs to a trace event with many sites. See [`super::site_key`].
    pub const BY_SITE: u8 = 5;
    /// The site is in OpenSSL, and belongs to the class `requests`. See [`crate::openssl`].
    pub const OPENSSL: u8 = 6;
    /// The site is in the scheduler of an async runtime, which the cookie's `condition` names.
    pub const ASYNC: u8 = 7;
    /// The call is a system call. Both records have the time of the entry as their position.
    pub const SYSCALL: u8 = 8;
    /// The call is of a kernel function. Both records have the same place on the kernel's stack.
    pub const KERNEL: u8 = 9;
}

/// Describes a site in one word, which is given to the kernel as the probe's BPF cookie.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Cookie {
    pub function: u16,
    /// The index of the site's row of [`Arguments`].
    pub arguments: u16,
    /// Any of the roles of [`crate::records::Call`]. One instruction can be both the entry and an
    /// exit.
    pub roles: u8,
    /// One of [`pairing`].
    pub pairing: u8,
    /// The x86 condition code under which the exit is taken, or [`Cookie::ALWAYS`].
    pub condition: u8,
    /// The site uses a uretprobe: the kernel catches the return by replacing the return address.
    pub uretprobe: u8,
}

/// Returns the key of a site's cookie in the `SITES` map. Mappings begin on a page, so in any
/// process a site's address ends in the same twelve bits as its file offset. No two sites of one
/// trace event share those bits.
#[inline(always)]
pub const fn site_key(event: u16, address: u64) -> u32 {
    (event as u32) << 12 | address as u32 & 0xfff
}

impl Cookie {
    pub const ALWAYS: u8 = u8::MAX;

    /// Returns whether the exit is taken with these x86 `flags`.
    #[inline(always)]
    pub const fn leaves(self, flags: u64) -> bool {
        let (carry, parity, zero) = (flags & 1, flags >> 2 & 1, flags >> 6 & 1);
        let (sign, overflow) = (flags >> 7 & 1, flags >> 11 & 1);
        let less = sign ^ overflow;
        // There is one bit for each pair of condition codes. The odd code of a pair is the negation
        // of the even one.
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
    /// Calls shorter than this many nanoseconds are left out.
    pub min_duration: u64,
    pub functions: u32,
    /// So many of the first ids are for the class `calls`. The next are for files with OpenSSL.
    pub call_functions: u32,
    /// Each function has this many [`Hits`], a power of two, so that CPUs seldom share one.
    pub shards: u32,
    /// The largest number of arguments that any site has.
    pub max_arguments: u32,
    /// How many of them are strings.
    pub texts: u32,
    /// So many ids are for files with an async runtime. They follow those for OpenSSL.
    pub async_files: u32,
    /// Whether any probes are placed automatically, so that an exec cannot wait.
    pub automatic: u32,
    pub page_shift: u32,
    /// The only user from whose processes the recorder can remove copied breakpoints, or
    /// [`crate::settings::ABSENT`] if it can for all users.
    pub repairs_uid: u32,
    pub layout: crate::alerts::Layout,
}

/// The hit counters of one function, for some of the CPUs. The recorder maps them and adds them up.
#[repr(C)]
pub struct Hits {
    /// The number of entries into the function, in any process.
    pub entries: AtomicU64,
    /// The hits of all the function's sites, by threads inside and outside the scope. The
    /// recorder's own threads count in neither.
    pub inside: AtomicU64,
    pub outside: AtomicU64,
    /// The number of calls that were too short to be kept.
    pub filtered: AtomicU64,
    /// The number of records that could not be created, because memory ran out or a page of the
    /// process was not resident.
    pub skipped: AtomicU64,
}
