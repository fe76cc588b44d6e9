//! Where in its code a thread was, in a few words. `store/views/places.sql` says the same in SQL.

#[cfg(test)]
mod sql_tests;
#[cfg(test)]
mod tests;

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Primitive;
use tracer_format::schema::{Frame, FrameId, FrameKind, Name, Stack, StackId};
use tracer_format::store::Trace;
use tracer_format::text::libraries::{ANONYMOUS, is_library_file, is_library_function, primitive};
use tracer_format::text::short::shorten;

/// Besides the primitive.
const MAX_FRAMES: usize = 3;

/// Whose code a frame is. The most telling comes last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layer {
    Kernel,
    Library,
    Program,
}

/// What the frames of one function have in common.
struct Code {
    layer: Layer,
    short_name: Option<Name>,
    primitive: Option<(&'static str, Primitive)>,
    /// The name of its file, if it has one.
    file: Option<Name>,
}

#[derive(PartialEq, Eq, Hash)]
struct Place {
    name: Name,
    primitive: Option<Primitive>,
    function: Option<Name>,
    module: Option<Name>,
}

/// Without stacks, every wait is in one place.
#[derive(Default)]
pub struct Places {
    by_stack: FxHashMap<StackId, usize>,
    /// The first is for waits without a stack.
    places: IndexSet<Place, FxBuildHasher>,
}

impl Places {
    pub fn read(trace: &Trace) -> Result<Self> {
        let (mut functions, mut by_frame) =
            (IndexSet::<_, FxBuildHasher>::default(), FxHashMap::<FrameId, usize>::default());
        for frame in trace.rows::<Frame>(None) {
            let Frame { frame_id, function, module, kind, .. } = frame?;
            let key = (function, module, kind == FrameKind::Kernel);
            by_frame.insert(frame_id, functions.insert_full(key).0);
        }
        let code = Vec::from_iter(functions.iter().map(|(function, module, in_kernel)| {
            Code::new(function.as_ref(), module.as_deref().unwrap_or_default(), *in_kernel)
        }));

        let mut this = Self::default();
        let name = "[no stack]".into();
        this.places.insert(Place { name, primitive: None, function: None, module: None });
        for stack in trace.rows::<Stack>(None) {
            let stack = stack?;
            let frames = stack.frame_ids.iter().zip(&stack.functions);
            let frames = frames.filter_map(|(id, shown)| Some((&code[*by_frame.get(id)?], shown)));
            if let Some(place) = Place::of(&Vec::from_iter(frames)) {
                this.by_stack.insert(stack.stack_id, this.places.insert_full(place).0);
            }
        }
        Ok(this)
    }

    pub fn of(&self, stack: Option<StackId>) -> usize {
        stack.and_then(|stack| self.by_stack.get(&stack)).copied().unwrap_or(0)
    }

    /// As in `pthread_mutex_lock < lookup < handle`.
    pub fn name(&self, place: usize) -> Option<Name> {
        Some(self.places.get_index(place)?.name.clone())
    }

    /// What the program called to wait, if the stack shows it.
    pub fn primitive(&self, place: usize) -> Option<Primitive> {
        self.places.get_index(place)?.primitive
    }

    /// The innermost named function of the program's own code. Nameless generated code has none,
    /// since the runtime that entered it says nothing of it.
    pub fn function(&self, place: usize) -> Option<Name> {
        self.places.get_index(place)?.function.clone()
    }

    /// The file name of the innermost frame of the program's own code, if that is in a file.
    pub fn module(&self, place: usize) -> Option<Name> {
        self.places.get_index(place)?.module.clone()
    }
}

impl Code {
    fn new(function: Option<&Name>, module: &str, in_kernel: bool) -> Self {
        let file = module.rsplit('/').next().unwrap_or_default();
        // The names of generated code follow rules of their own.
        let short_name = function
            .map(|name| if module == "[jit]" { name.clone() } else { shorten(name).into() });
        let layer = if in_kernel {
            Layer::Kernel
        } else if is_library_file(file) || short_name.as_deref().is_some_and(is_library_function) {
            Layer::Library
        } else {
            Layer::Program
        };
        let in_file = !(file.is_empty() || ANONYMOUS.iter().any(|it| module.starts_with(it)));
        Self {
            layer,
            primitive: short_name
                .as_deref()
                .filter(|_| layer == Layer::Library)
                .and_then(primitive),
            short_name,
            file: in_file.then(|| file.into()),
        }
    }
}

impl Place {
    /// Each frame comes with the name that its stack gives it, which may be an address.
    fn of(frames: &[(&Code, &Name)]) -> Option<Self> {
        // One primitive may be built on another, and the outermost is what the program called.
        let own = frames.iter().position(|(code, _)| code.layer == Layer::Program);
        let called = frames[..own.unwrap_or(frames.len())]
            .iter()
            .rposition(|(code, _)| code.primitive.is_some());
        let primitive = called.and_then(|at| frames[at].0.primitive);
        let callers = &frames[called.map_or(0, |at| at + 1)..];
        let layer = callers.iter().map(|(code, _)| code.layer).max();
        let callers = callers.iter().filter(|(code, _)| Some(code.layer) == layer);

        let named = callers.clone().filter_map(|(code, _)| code.short_name.as_ref());
        let (innermost, function) = (callers.clone().next().map(|it| it.0), named.clone().next());
        let nameless = innermost.filter(|code| code.short_name.is_none());
        let unknown =
            nameless.map(|code| format!("[{}]", code.file.as_deref().unwrap_or("unknown")));
        let mut words = Vec::from_iter(primitive.map(|(name, _)| name));
        if function.is_some() {
            words.extend(
                unknown.as_deref().into_iter().chain(named.map(|it| &**it)).take(MAX_FRAMES),
            );
        } else {
            // Only addresses tell these places apart.
            words.extend(callers.map(|(_, shown)| &***shown).take(MAX_FRAMES));
        }
        let is_generated = nameless.is_some_and(|code| code.file.is_none());
        (!words.is_empty()).then(|| Self {
            name: words.join(" < ").into(),
            primitive: primitive.map(|(_, primitive)| primitive),
            function: function.filter(|_| own.is_some() && !is_generated).cloned(),
            module: innermost.filter(|_| own.is_some()).and_then(|code| code.file.clone()),
        })
    }
}
