//! Names where in its code a thread was, in a few words.
//!
//! A *place* is the synchronisation primitive that a stack is in, if any, and the innermost few
//! frames of the program's own code. In a stack with frames of Python, Java or JavaScript, only those
//! are its own. [`Places::read`] reduces every stack of a trace to one, and
//! analyses then group by its index. This module knows nothing of waits or samples. The view in
//! `places.sql` of `tracer-format` follows the same rules, and `sql_tests` compares the two.

mod in_tasks;
mod place;
#[cfg(test)]
mod sql_tests;
#[cfg(test)]
mod tests;

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

pub use self::in_tasks::task_name;
use self::place::{Code, Layer, Place};
use tracer_format::schema::{Frame, FrameId, FrameKind, Name, Stack, StackId};
use tracer_format::store::Trace;
use tracer_format::text::libraries::Primitive;
use tracer_format::text::runtimes::is_runtime;

/// The places of a trace's stacks. In a trace without stacks, every wait is in one place.
#[derive(Default)]
pub struct Places {
    by_stack: FxHashMap<StackId, usize>,
    /// The same for stacks that are an async task's, each with its owner. It is empty unless the trace may have those.
    in_tasks: FxHashMap<StackId, (usize, Option<Name>)>,
    /// The first place is that of waits without a stack.
    places: IndexSet<Place, FxBuildHasher>,
}

impl Places {
    pub fn read(trace: &Trace) -> Result<Self> {
        let (mut functions, mut by_frame) =
            (IndexSet::<_, FxBuildHasher>::default(), FxHashMap::<FrameId, usize>::default());
        for frame in trace.rows::<Frame>(None) {
            let Frame { frame_id, function, module, kind, file, .. } = frame?;
            let source = file.filter(|_| module.as_deref().is_some_and(is_runtime));
            let key = (function, module, source, kind == FrameKind::Kernel);
            by_frame.insert(frame_id, functions.insert_full(key).0);
        }
        let code = Vec::from_iter(functions.iter().map(|(function, module, source, in_kernel)| {
            let [module, source] = [module, source].map(|it| it.as_deref().unwrap_or_default());
            Code::new(function.as_ref(), module, source, *in_kernel)
        }));

        let mut names = functions.iter().filter_map(|it| it.0.as_deref());
        let has_tasks = names.any(in_tasks::is_of_a_runtime);
        let in_task = Vec::from_iter(code.iter().filter(|_| has_tasks).map(Code::in_task));

        let mut this = Self::default();
        this.places.insert(Place { name: "[no stack]".into(), ..Place::default() });
        for stack in trace.rows::<Stack>(None) {
            let stack = stack?;
            let frames = stack.frame_ids.iter().zip(&stack.functions);
            let frames = frames.filter_map(|(id, shown)| Some((*by_frame.get(id)?, shown)));
            let own = Vec::from_iter(frames.clone().map(|(at, shown)| (&code[at], shown)));
            if let Some(place) = Place::of(&own) {
                this.by_stack.insert(stack.stack_id, this.places.insert_full(place).0);
            }
            if has_tasks && own.iter().all(|(code, _)| code.layer <= Layer::Program) {
                let own = Vec::from_iter(frames.map(|(at, shown)| (&in_task[at], shown)));
                let place = Place::of_task(&own).map_or(0, |it| this.places.insert_full(it).0);
                this.in_tasks.insert(stack.stack_id, (place, in_tasks::owner(&own)));
            }
        }
        Ok(this)
    }

    /// Returns the index of a stack's place.
    pub fn of(&self, stack: Option<StackId>) -> usize {
        stack.and_then(|stack| self.by_stack.get(&stack)).copied().unwrap_or(0)
    }

    /// Does the same for the stack of a goroutine or of a task of tokio. The place leaves out the frames
    /// of the runtime, and of Go's standard library if the program has any of its own.
    pub fn of_task(&self, stack: Option<StackId>) -> usize {
        stack.and_then(|stack| self.in_tasks.get(&stack)).map_or_else(|| self.of(stack), |it| it.0)
    }

    /// Returns the outermost function of the program's own in the stack of such a task.
    pub fn owner(&self, stack: Option<StackId>) -> Option<&Name> {
        self.in_tasks.get(&stack?)?.1.as_ref()
    }

    /// Returns a name such as `pthread_mutex_lock < lookup < handle`.
    pub fn name(&self, place: usize) -> Option<Name> {
        Some(self.places.get_index(place)?.name.clone())
    }

    /// Returns what the program called to wait, if the stack shows it.
    pub fn primitive(&self, place: usize) -> Option<Primitive> {
        self.places.get_index(place)?.primitive
    }

    /// Returns the innermost named function of the program's own code. Generated code without a
    /// name has none, since the runtime function that entered it says nothing about it.
    pub fn function(&self, place: usize) -> Option<Name> {
        self.places.get_index(place)?.function.clone()
    }

    /// Returns that function and its callers in the place's name, if they are a runtime's frames.
    pub fn runtime_functions(&self, place: usize) -> &[Name] {
        self.places.get_index(place).map_or(&[], |place| &place.runtime_functions)
    }

    /// Returns the file name of the innermost frame of the program's own code, if that is in a
    /// file.
    pub fn module(&self, place: usize) -> Option<Name> {
        self.places.get_index(place)?.module.clone()
    }
}
