//! Identifies the call sites at which threads wait, by all of their user frames, and notes what a stack
//! shows of CPython's GIL and of Go.

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use tracer_format::schema::{Frame, FrameKind, Name, Stack, StackId};
use tracer_format::store::Trace;

/// The functions in which Go's threads wait when they have no goroutine to run.
const GO_IDLING: &[&str] = &["runtime.futex", "runtime.netpoll", "runtime.usleep"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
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
    in_go: FxHashSet<StackId>,
    between_requests: FxHashSet<StackId>,
}

impl Sites {
    pub fn read(trace: &Trace) -> Result<Self> {
        let mut in_kernel = FxHashSet::default();
        let mut in_python = FxHashSet::default();
        let mut gil_uses = FxHashMap::default();
        let mut in_go = FxHashSet::default();
        let mut between_requests = FxHashSet::default();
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
            if functions.iter().any(|name| GO_IDLING.iter().any(|it| name.starts_with(it))) {
                in_go.insert(stack_id);
            }
            if functions.iter().any(|name| name.starts_with("net/http.(*conn).serve"))
                && !functions.iter().any(|name| name.contains("ServeHTTP"))
            {
                between_requests.insert(stack_id);
            }
            if !functions.is_empty() {
                let depth = complete.then_some(functions.len());
                sites.insert(stack_id, Site { id: distinct.insert_full(functions).0, depth });
            }
        }
        Ok(Self { sites, gil_uses, in_go, between_requests })
    }

    pub fn of(&self, stack: Option<StackId>) -> Option<Site> {
        self.sites.get(&stack?).copied()
    }

    pub fn is_in_go(&self, stack: Option<StackId>) -> bool {
        stack.is_some_and(|stack| self.in_go.contains(&stack))
    }

    /// Returns whether the stack is in Go's HTTP server, and in none of its handlers.
    pub fn is_between_requests(&self, stack: Option<StackId>) -> bool {
        stack.is_some_and(|stack| self.between_requests.contains(&stack))
    }

    pub fn gil_use(&self, stack: Option<StackId>) -> Option<GilUse> {
        self.gil_uses.get(&stack?).copied()
    }
}
