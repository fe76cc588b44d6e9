//! Reduces one stack to a place.

use tracer_format::schema::Name;
use tracer_format::text::libraries::{
    ANONYMOUS, Primitive, is_library_file, is_library_function, primitive,
};
use tracer_format::text::runtimes::{self, CALLED, DECISIVE, is_runtime, is_standard};
use tracer_format::text::short::shorten;

/// The maximum number of frames in a place's name, besides the primitive.
const MAX_FRAMES: usize = 3;

/// The owner of a frame's code. The most informative sorts last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Layer {
    Kernel,
    Library,
    Program,
    /// These two are code in Python, Java or JavaScript.
    StandardLibrary,
    InRuntime,
}

/// The name and the kind of a synchronization primitive.
type Called = Option<(&'static str, Primitive)>;

/// What the frames of one function have in common.
pub struct Code {
    pub(super) layer: Layer,
    pub(super) short_name: Option<Name>,
    /// The primitive, if this is a library's function for one.
    pub(super) primitive: Called,
    /// These two hold only in a stack with runtime frames.
    pub(super) runtime_primitive: Called,
    pub(super) decisive_primitive: Called,
    /// The name of the function's file, if it has one.
    pub(super) file: Option<Name>,
}

#[derive(Default, PartialEq, Eq, Hash)]
pub struct Place {
    pub name: Name,
    pub primitive: Option<Primitive>,
    pub function: Option<Name>,
    pub module: Option<Name>,
    /// The functions in the name, innermost first, if they are a runtime's frames.
    pub runtime_functions: Vec<Name>,
}

impl Code {
    /// `source` is the file of a runtime frame, and otherwise empty.
    pub fn new(function: Option<&Name>, module: &str, source: &str, in_kernel: bool) -> Self {
        let file = module.rsplit('/').next().unwrap_or_default();
        // The names of generated code follow rules of their own.
        let is_generated = module == "[jit]" || is_runtime(module);
        let short_name =
            function.map(|name| if is_generated { name.clone() } else { shorten(name).into() });
        let layer = if in_kernel {
            Layer::Kernel
        } else if is_runtime(module) {
            let is_standard = is_standard(module, short_name.as_deref().unwrap_or(""), source);
            if is_standard { Layer::StandardLibrary } else { Layer::InRuntime }
        } else if is_library_file(file) || short_name.as_deref().is_some_and(is_library_function) {
            Layer::Library
        } else {
            Layer::Program
        };
        let in_file = !(file.is_empty() || ANONYMOUS.iter().any(|it| module.starts_with(it)));
        let key = (!matches!(layer, Layer::Kernel | Layer::InRuntime))
            .then(|| runtimes::key(module, short_name.as_deref(), source));
        let by_rules = |rules| runtimes::primitive(rules, key.as_deref()?);
        Self {
            layer,
            runtime_primitive: by_rules(CALLED),
            decisive_primitive: by_rules(DECISIVE),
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
        let runtime = frames.iter().position(|(code, _)| code.layer >= Layer::StandardLibrary);
        let own_layer = if runtime.is_some() { Layer::InRuntime } else { Layer::Program };
        let own = frames.iter().position(|(code, _)| code.layer == own_layer);
        let inside = |end: usize| frames[..end].iter().map(|it| it.0).enumerate();
        let decisive = inside(runtime.map_or(0, |at| at + 1))
            .find_map(|(at, code)| Some((at, code.decisive_primitive?)));
        // One primitive may be built on another, and the outermost is what the program called.
        let called = decisive.or_else(|| {
            inside(own.unwrap_or(frames.len())).rev().find_map(|(at, code)| {
                Some((at, runtime.and(code.runtime_primitive).or(code.primitive)?))
            })
        });
        let primitive = called.map(|(_, primitive)| primitive);
        let callers = &frames[called.map_or(0, |(at, _)| at + 1)..];
        let layer = callers.iter().map(|(code, _)| code.layer).max();
        let callers = callers.iter().filter(|(code, _)| Some(code.layer) == layer);

        let named = callers.clone().filter_map(|(code, _)| code.short_name.as_ref());
        let in_runtime = layer >= Some(Layer::StandardLibrary);
        let runtime_functions =
            named.clone().filter(|_| in_runtime).take(MAX_FRAMES).cloned().collect();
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
            function: function.filter(|_| (own.is_some() || in_runtime) && !is_generated).cloned(),
            runtime_functions,
            module: innermost.filter(|_| own.is_some()).and_then(|code| code.file.clone()),
        })
    }
}
