//! Reduces one stack to a place.

use tracer_format::schema::Name;
use tracer_format::text::libraries::{
    ANONYMOUS, Primitive, is_library_file, is_library_function, primitive,
};
use tracer_format::text::short::shorten;

/// The maximum number of frames in a place's name, besides the primitive.
const MAX_FRAMES: usize = 3;

/// The owner of a frame's code. The most informative sorts last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layer {
    Kernel,
    Library,
    Program,
}

/// What the frames of one function have in common.
pub struct Code {
    layer: Layer,
    short_name: Option<Name>,
    /// The name and kind of the synchronization primitive, if this is a library's function for one.
    primitive: Option<(&'static str, Primitive)>,
    /// The name of the function's file, if it has one.
    file: Option<Name>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Place {
    pub name: Name,
    pub primitive: Option<Primitive>,
    pub function: Option<Name>,
    pub module: Option<Name>,
}

impl Code {
    pub fn new(function: Option<&Name>, module: &str, in_kernel: bool) -> Self {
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
    /// Finds the place of a stack, given leaf first. Each frame comes with the name that its stack
    /// gives it, which may be an address.
    pub fn of(frames: &[(&Code, &Name)]) -> Option<Self> {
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
        let innermost = callers.clone().next().map(|it| it.0);
        let function = named.clone().next();
        let unnamed = innermost.filter(|code| code.short_name.is_none());
        let unknown =
            unnamed.map(|code| format!("[{}]", code.file.as_deref().unwrap_or("unknown")));
        let mut words = Vec::from_iter(primitive.map(|(name, _)| name));
        if function.is_some() {
            words.extend(
                unknown.as_deref().into_iter().chain(named.map(|it| &**it)).take(MAX_FRAMES),
            );
        } else {
            // Only addresses tell these places apart.
            words.extend(callers.map(|(_, shown)| &***shown).take(MAX_FRAMES));
        }
        let is_generated = unnamed.is_some_and(|code| code.file.is_none());
        (!words.is_empty()).then(|| Self {
            name: words.join(" < ").into(),
            primitive: primitive.map(|(_, primitive)| primitive),
            function: function.filter(|_| own.is_some() && !is_generated).cloned(),
            module: innermost.filter(|_| own.is_some()).and_then(|code| code.file.clone()),
        })
    }
}
