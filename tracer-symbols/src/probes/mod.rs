//! Finds where a function can be probed safely.
//!
//! A call is timed from a probe at its entry to one at the instruction by which it leaves; the
//! stack pointer is the same at both. A breakpoint in the wrong place corrupts the program and a
//! missed exit is a wrong answer, so a function that is in any doubt is refused.

mod arm64;
mod body;
pub mod cookies;
mod coroutines;
mod dynamic;
mod entry;
mod file;
mod function;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod go;
mod identity;
mod ifunc;
mod image;
mod instruction;
mod libraries;
mod listing;
mod lookup;
mod names;
mod planner;
mod processes;
mod resolve;
mod self_reading;
mod sites;
mod spec;
#[cfg(test)]
mod tests;
mod usdt;
mod watched;
mod x86;

use std::fs::File;
use std::path::PathBuf;

use tracer_common::probes::Operand;

use crate::FileOffset;
use tracer_format::schema::Name;

pub use identity::Identity;
pub use listing::{Listed, list};
pub use planner::{plan, plan_new};
pub use processes::{has_moved, runs};
pub use spec::{SpanSpec, Spec};
pub use watched::WatchedPaths;

#[derive(Clone, Copy, Debug, Default)]
pub struct ProbeRequest<'a> {
    pub probes: &'a [Spec],
    pub spans: &'a [SpanSpec],
    /// Let the kernel catch returns, by rewriting the return address.
    pub uretprobe: bool,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub functions: Vec<Function>,
    pub files: Vec<ProbedFile>,
    /// The files that were meant, and in which nothing can be probed.
    pub left_out: Vec<Identity>,
    pub watched: Vec<WatchedPaths>,
    /// What was left out, and why.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub name: Name,
    /// The binary's path, as the traced processes see it.
    pub module: Name,
    pub kind: Kind,
    /// Of a native function: the low half of its file's inode number, by which a stack is known to
    /// hold it. Otherwise 0.
    pub inode: u32,
    /// It has the sites that see the panics of all the Go functions in its file.
    pub watches_panics: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Native,
    /// It uses Go's register convention. `goid_offset` is where a goroutine keeps its number.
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

#[derive(Debug)]
pub struct ProbedFile {
    /// The file that was decoded. Attach through it: `path` may be in another root.
    pub file: File,
    pub path: PathBuf,
    /// From before it was read.
    pub identity: Identity,
    /// In order of offset. An instruction may have several, such as a mark that also begins a span.
    pub sites: Vec<Site>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub offset: FileOffset,
    /// An index into [`Plan::functions`].
    pub function: u32,
    pub entry: bool,
    pub exit: Option<Exit>,
    /// Of a static probe: the counter that tells the program that someone listens.
    pub semaphore: Option<FileOffset>,
    /// Of a static probe.
    pub arguments: Vec<Operand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Return,
    TailCall,
    /// A conditional jump out of the function, with its x86 condition code: 0 is `jo`, 15 is `jg`.
    TailCallIf(u8),
    /// On an entry: the kernel is to catch the return.
    Uretprobe,
    /// In Go's runtime: any of the goroutine's calls may end here without a return.
    Unwinds,
}
