//! The planner's result, from which the recorder attaches uprobes.

use std::fs::File;
use std::path::PathBuf;

use super::files::identity::InodeIdentity;
use super::files::watched::WatchedPaths;
use super::site::{Kind, Site};
use tracer_format::schema::Name;

#[derive(Debug, Default)]
pub struct Plan {
    pub functions: Vec<Function>,
    pub files: Vec<ProbedFile>,
    /// The files that a request named, but in which nothing can be probed.
    pub left_out: Vec<InodeIdentity>,
    pub watched: Vec<WatchedPaths>,
    /// Each warning says what was left out, and why.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub name: Name,
    /// The binary's path, as the traced processes see it.
    pub module: Name,
    pub kind: Kind,
    /// The low half of the inode number of a native function's file, by which the function is
    /// recognised in a stack. It is 0 for other kinds.
    pub inode: u32,
    /// Whether this function's sites include those that see the panics of all the Go functions in
    /// its file.
    pub watches_panics: bool,
}

#[derive(Debug)]
pub struct ProbedFile {
    /// The file that was decoded. Attach through it: `path` may be in another root.
    pub file: File,
    pub path: PathBuf,
    /// The file's identity, taken before it was read.
    pub identity: InodeIdentity,
    /// The sites, sorted by offset. An instruction may have several, such as a mark that also
    /// begins a span.
    pub sites: Vec<Site>,
}
