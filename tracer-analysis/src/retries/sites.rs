//! Identifies the call sites at which threads wait, by all of their user frames.

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use tracer_format::schema::{Frame, FrameKind, Stack, StackId};
use tracer_format::store::Trace;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Site {
    id: usize,
    /// The number of its user frames, if the stack is whole.
    pub depth: Option<usize>,
}

pub struct Sites(FxHashMap<StackId, Site>);

impl Sites {
    pub fn read(trace: &Trace) -> Result<Self> {
        let mut in_kernel = FxHashSet::default();
        for frame in trace.rows::<Frame>(None) {
            let frame = frame?;
            in_kernel.extend((frame.kind == FrameKind::Kernel).then_some(frame.frame_id));
        }
        // Names are compared, since the parts of a directory give one frame several ids.
        let (mut distinct, mut sites) =
            (IndexSet::<_, FxBuildHasher>::default(), FxHashMap::default());
        for stack in trace.rows::<Stack>(None) {
            let Stack { stack_id, mut functions, frame_ids, complete, .. } = stack?;
            let kernel_frames = frame_ids.iter().take_while(|id| in_kernel.contains(id)).count();
            functions.drain(..kernel_frames.min(functions.len()));
            if !functions.is_empty() {
                let depth = complete.then_some(functions.len());
                sites.insert(stack_id, Site { id: distinct.insert_full(functions).0, depth });
            }
        }
        Ok(Self(sites))
    }

    pub fn of(&self, stack: Option<StackId>) -> Option<Site> {
        self.0.get(&stack?).copied()
    }
}
