//! What each runtime implements, and what it is given.

use std::sync::Arc;

use tracer_common::runtimes::RuntimeSettings;
use tracer_format::schema::{CutReason, FrameKind, Name};

use super::binary::Binary;
use super::memory::Memory;
use crate::unwind::{Frame, Rule, UserStack, Walked};

/// One kind of runtime, in all its versions.
pub(crate) struct Family {
    /// Says whether a file name suggests the runtime. Such a binary is examined as soon as it is
    /// mapped, and any other only once a stack passes through it.
    pub is_named: fn(&str) -> bool,
    /// A function that every version exports.
    pub marker: &'static str,
    /// Examines a binary that has the marker. The error names the runtime and its version, and says
    /// why its frames cannot be shown.
    pub examine: fn(&Binary) -> Result<Arc<dyn Build>, String>,
}

/// One binary of a runtime. All the processes that map it share this.
pub(crate) trait Build: Send + Sync {
    /// Returns the runtime and its version, as in `CPython 3.12.1`.
    fn name(&self) -> String;

    /// `bias` is added to an address from the linker to get the process's.
    fn attach(self: Arc<Self>, bias: u64) -> Box<dyn Runtime>;
}

/// The runtime of one process. It may not have started up yet.
pub(crate) trait Runtime: Send {
    /// Returns what the eBPF programs are to read at each stack. This is asked when the runtime is
    /// found, and again for each stack that comes without the data.
    fn settings(&mut self, _memory: &mut dyn Memory) -> Option<RuntimeSettings> {
        None
    }

    /// Returns the rule for a frame in generated code or in the runtime's binary, or `None` to leave
    /// it to the native unwinder.
    fn rule(&mut self, _frame: &Frame, _place: Place, _memory: &mut dyn Memory) -> Option<Rule> {
        None
    }

    /// Lists the frames to show, leaf first, given all that the walk has passed. An error means that
    /// the list ends early or lacks some of the runtime's frames.
    fn frames(
        &mut self,
        stack: &UserStack,
        native: &[NativeFrame],
        memory: &mut dyn Memory,
        shown: &mut Vec<Shown>,
    ) -> Result<(), CutReason>;

    /// Returns the runtime's name for the thread that the process knows as `tid`.
    fn thread_name(&mut self, _tid: u32, _memory: &mut dyn Memory) -> Option<String> {
        None
    }

    /// Returns, once, why the process gets only native frames after all.
    fn take_failure(&mut self) -> Option<String> {
        None
    }
}

/// Where a frame's code is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In the runtime's own binary.
    Own,
    Generated,
    Other,
}

pub struct NativeFrame<'a> {
    pub walked: Walked,
    pub place: Place,
    /// The frame's text in a stack. It is empty for generated code.
    pub function: &'a str,
}

pub enum Shown {
    /// The native frame with this index.
    Native(usize),
    /// A function that is stripped or inlined, in the binary of the native frame with this index.
    Within(usize, &'static str),
    Runtime(RuntimeFrame),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeFrame {
    pub kind: FrameKind,
    pub function: Name,
    pub file: Option<Name>,
    pub line: Option<i32>,
}
