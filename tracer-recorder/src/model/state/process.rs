//! The state of one process: its threads, its mappings and its title.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tracer_format::schema::{AsyncRuntime, Name, Nanos, ProcessId};
use tracer_symbols::{ModuleId, Region};

use super::address_space::AddressSpace;
use crate::records::ThreadKey;

/// A process of which at least one thread is known and alive.
pub struct Process {
    pub id: ProcessId,
    pub pid: u32,
    pub known_since: Nanos,
    /// Whether some row of `tasks` names this process.
    pub published: bool,
    pub threads: FxHashSet<ThreadKey>,
    pub threads_in_scope: usize,
    pub image: ProcessImage,
    pub title: ProcessTitle,
    /// The latest move of the whole process into the scope.
    pub moved_in: Option<CgroupMove>,
    /// At that move the process had other threads, which only a task scan is sure to find.
    pub brought_threads: bool,
    /// The CPU time of the threads that have exited.
    pub exited_cpu: Nanos,
    pub exit_reported: bool,
}

/// A process's program and executable mappings.
#[derive(Default)]
pub struct ProcessImage {
    pub exe: Option<Name>,
    /// The address at which the main stack begins. It changes with each exec, and so identifies
    /// one.
    pub start_stack: u64,
    /// The mappings, or `None` if they are not followed or must be read again. A fork shares its
    /// parent's until either changes.
    pub space: Option<Arc<AddressSpace>>,
    pub exec: Option<OngoingExec>,
    /// How many reads in a row have timed out, and when the last read was.
    pub timeouts: (u32, Nanos),
    pub runtime: ProcessRuntime,
    pub unsettled: Vec<Unsettled>,
}

/// A mapping that has no names yet, and is to be looked at again.
#[derive(Clone)]
pub struct Unsettled {
    pub region: Region,
    /// The module that it has meanwhile.
    pub module: ModuleId,
    pub due: Nanos,
    pub tries: u32,
    /// It may come to hold a file's code. Otherwise it maps a file that has changed.
    pub may_be_copy: bool,
}

/// What is known of an interpreter or a JIT in the program.
#[derive(Default)]
pub struct ProcessRuntime {
    /// The module of the runtime that the host has attached to.
    pub attached: Option<ModuleId>,
    /// The modules that hold none, or one that is not supported.
    pub refused: Vec<ModuleId>,
    /// The serial number in the ids of each async runtime's tasks.
    pub async_serials: Vec<(AsyncRuntime, u32)>,
    /// Where its Go code keeps a goroutine's id, once a module has said so.
    pub goid_offset: Option<u32>,
}

impl ProcessImage {
    pub fn forget_mappings(&mut self) {
        self.space = None;
    }

    /// Forgets the mappings, because records of mappings were lost and some may have been this
    /// process's.
    pub fn mark_incomplete(&mut self) {
        (self.space, self.exec) = (None, None);
    }
}

pub struct CgroupMove {
    pub ts: Nanos,
    pub destination: Option<Name>,
}

/// An exec that has begun and has not ended.
pub struct OngoingExec {
    pub began: Nanos,
    /// The regions that the exec has mapped so far.
    pub regions: Vec<Region>,
}

pub struct MaskedTitle {
    /// The hash of the title as it was read, before its secrets were masked.
    pub raw_hash: u64,
    pub text: Name,
}

/// What is known of a process's command line and title.
#[derive(Default)]
pub struct ProcessTitle {
    pub launch: Launch,
    pub command: Option<Name>,
    /// The secrets that were masked in the arguments, which a title may repeat.
    pub secrets: Arc<[String]>,
    /// When a thread of the process last ended.
    pub thread_left_at: Nanos,
    pub latest: Option<MaskedTitle>,
    /// The time up to which the process has rows in `titles`.
    pub until: Nanos,
}

/// What the first argument was before the program could rewrite it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Launch {
    #[default]
    NotAsked,
    Unknown,
    /// The hash of the first argument.
    Program(u64),
    Rewritten,
}
