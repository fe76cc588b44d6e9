//! Identifies the call sites at which threads wait, by all of their user frames, and notes what a stack
//! shows of CPython's GIL.

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use tracer_format::schema::{Frame, FrameKind, Name, Stack, StackId};
use tracer_format::store::Trace;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Site {
    id: usize,
    /// The number of its user frames, if the stack is whole.
    pub depth: Option<usize>,
}

/// What a stack shows of the GIL.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GilUse {
    /// The thread wants the GIL.
    Taking,
    /// The thread is in the interpreter, which it cannot be without the GIL.
    Holding,
}

pub struct Sites {
    sites: FxHashMap<StackId, Site>,
    gil_uses: FxHashMap<StackId, GilUse>,
}

impl Sites {
    pub fn read(trace: &Trace) -> Result<Self> {
        let mut in_kernel = FxHashSet::default();
        let mut in_python = FxHashSet::default();
        let mut gil_uses = FxHashMap::default();
        for frame in trace.rows::<Frame>(None) {
            let frame = frame?;
            in_kernel.extend((frame.kind == FrameKind::Kernel).then_some(frame.frame_id));
            in_python.extend((frame.kind == FrameKind::Python).then_some(frame.frame_id));
        }
        // Names are compared, since the parts of a directory give one frame several ids.
        let (mut distinct, mut sites) =
            (IndexSet::<_, FxBuildHasher>::default(), FxHashMap::default());
        for stack in trace.rows::<Stack>(None) {
            let Stack { stack_id, mut functions, frame_ids, complete, .. } = stack?;
            let kernel_frames = frame_ids.iter().take_while(|id| in_kernel.contains(id)).count();
            functions.drain(..kernel_frames.min(functions.len()));
            let python = frame_ids.iter().position(|id| in_python.contains(id));
            // Any other function may be called with the GIL or without it.
            let is_api = |name: &Name| name.trim_start_matches('_').starts_with("Py");
            let in_api =
                python.is_some() && kernel_frames == 0 && functions.first().is_some_and(is_api);
            if functions.iter().any(|name| name.starts_with("take_gil")) {
                gil_uses.insert(stack_id, GilUse::Taking);
            } else if python == Some(0) || in_api {
                gil_uses.insert(stack_id, GilUse::Holding);
            }
            if !functions.is_empty() {
                let depth = complete.then_some(functions.len());
                sites.insert(stack_id, Site { id: distinct.insert_full(functions).0, depth });
            }
        }
        Ok(Self { sites, gil_uses })
    }

    pub fn of(&self, stack: Option<StackId>) -> Option<Site> {
        self.sites.get(&stack?).copied()
    }

    pub fn gil_use(&self, stack: Option<StackId>) -> Option<GilUse> {
        self.gil_uses.get(&stack?).copied()
    }
}
