//! The instructions that get uprobes, and the kinds of thing that they time.

use tracer_common::probes::Operand;

use crate::address::FileOffset;

/// An instruction that gets a uprobe, and what a hit there means.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub offset: FileOffset,
    /// An index into the plan's `functions`.
    pub function: u32,
    pub entry: bool,
    pub exit: Option<Exit>,
    /// A static probe's semaphore: the counter that tells the program that the probe is attached.
    pub semaphore: Option<FileOffset>,
    /// Where a static probe's arguments are.
    pub arguments: Vec<Operand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Return,
    TailCall,
    /// A conditional jump out of the function, with its x86 condition code: 0 is `jo`, 15 is `jg`.
    TailCallIf(u8),
    /// The site is an entry, and a uretprobe catches the return.
    Uretprobe,
    /// The site is in Go's runtime, where any of the goroutine's calls may end without a return.
    Unwinds,
}

/// What a set of sites times, which decides how its entries are paired with its exits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Native,
    /// A function that uses Go's register convention. `goid_offset` is the offset of the
    /// goroutine's id in `runtime.g`.
    Go {
        goid_offset: Option<u32>,
    },
    /// A static probe; each of its sites is an entry.
    Mark,
    /// A pair of static probes, matched by thread or by their first argument.
    Span {
        by_id: bool,
    },
}
