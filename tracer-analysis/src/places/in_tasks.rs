//! Tells a program's own code from its runtime's and its standard library's, in a goroutine or a task of tokio.
//!
//! These are all linked into one file, so only their names tell them apart.

use super::place::{Code, Layer, Place};
use tracer_format::schema::Name;
use tracer_format::text::libraries::Primitive;
use tracer_format::text::short::shorten;

const RUNTIME_PREFIXES: &[&str] = &[
    "runtime.",
    "runtime/",
    "internal/",
    "sync.",
    "sync/",
    "syscall.",
    "time.Sleep",
    "tokio::",
    "mio::",
    "futures_",
    "__rust",
    "__rdl_",
];
/// The first elements of the paths of Go's other standard packages.
const GO_STANDARD: &str = "archive bufio bytes cmp compress container context crypto database debug \
    encoding errors expvar flag fmt go hash html image index io iter log maps math mime net os path \
    reflect regexp slices sort strconv strings text time unicode unique vendor";
const COLLECTOR: &[&str] = &[
    "runtime.gcAssistAlloc",
    "runtime.gcBgMarkWorker",
    "runtime.gcDrain",
    "runtime.gcStart",
    "runtime.gcMarkDone",
    "runtime.bgsweep",
    "runtime.deductSweepCredit",
    "runtime.GC",
];

/// Before Go 1.24 the runtime's own words for this wait are only `semacquire`.
const WAIT_GROUP: &str = "sync.(*WaitGroup).Wait";

/// Returns whether a trace that has this function may have async tasks.
pub fn is_of_a_runtime(function: &str) -> bool {
    function.starts_with("runtime.") || function.contains("tokio::")
}

impl Code {
    /// Returns this code as it counts in a task. Its layers are those of Python or Java.
    pub(super) fn in_task(&self) -> Self {
        let name = self.short_name.as_deref().unwrap_or_default();
        let layer = match self.layer {
            Layer::Program if RUNTIME_PREFIXES.iter().any(|it| name.starts_with(it)) => {
                Layer::Library
            }
            Layer::Program if is_standard(name) => Layer::StandardLibrary,
            Layer::Program => Layer::InRuntime,
            layer => layer,
        };
        let collector = COLLECTOR.iter().find(|&&it| name.starts_with(it));
        let join = (name == WAIT_GROUP).then_some((WAIT_GROUP, Primitive::Join));
        Self {
            layer,
            short_name: self.short_name.as_deref().map(|it| without_closures(it).into()),
            primitive: collector
                .map(|&name| (name, Primitive::Collection))
                .or(join)
                .or(self.primitive),
            runtime_primitive: None,
            decisive_primitive: None,
            file: self.file.clone(),
        }
    }
}

impl Place {
    /// The frames are given leaf first, each as it counts in a task.
    pub(super) fn of_task(frames: &[(&Code, &Name)]) -> Option<Self> {
        let place = Self::of(frames)?;
        // The runtime's own tasks have no other code, and would pass for code without names.
        let is_runtimes = frames.iter().all(|(code, _)| code.layer <= Layer::Library);
        let innermost = frames.iter().find(|(code, _)| code.layer == Layer::Library);
        let innermost = innermost.and_then(|(code, _)| code.short_name.clone());
        Some(Self { function: if is_runtimes { innermost } else { place.function }, ..place })
    }
}

/// Returns the outermost function of the program's own, by which a person knows a task. Of closures,
/// the innermost says most.
pub(super) fn owner(frames: &[(&Code, &Name)]) -> Option<Name> {
    let own = frames.iter().rev().filter(|(code, _)| code.layer == Layer::InRuntime);
    let own = own.filter_map(|(code, _)| code.short_name.as_ref());
    own.clone().find(|it| !is_anonymous(it)).or_else(|| own.clone().next_back()).cloned()
}

fn is_standard(function: &str) -> bool {
    let package = function.split_once(['.', '/']).map(|it| it.0);
    GO_STANDARD.split(' ').any(|it| Some(it) == package)
}

/// Shortens the function with which a task began. One of Go's standard library is mostly a nameless
/// wrapper, so its package says as much.
pub fn task_name(function: &str) -> Name {
    let short = shorten(function);
    match short.split_once('.') {
        Some(("runtime", "main")) => "main.main".into(),
        Some((package, _)) if is_standard(&short) && !package.starts_with("vendor") => {
            package.into()
        }
        _ => without_closures(&short).into(),
    }
}

/// The body of Rust's `async fn handle` is `handle::{{closure}}`.
fn without_closures(mut name: &str) -> &str {
    while let Some((outer, _)) = name.rsplit_once("::").filter(|it| it.1.starts_with('{')) {
        name = outer;
    }
    name
}

/// Returns whether this is a name such as Go's `main.main.func2`, or the `main` around a block of Rust.
fn is_anonymous(name: &str) -> bool {
    let last = name.rsplit(['.', ':']).next().unwrap_or_default();
    let word = last.trim_end_matches(char::is_numeric);
    (word.len() < last.len() && matches!(word, "" | "func" | "gowrap")) || last == "main"
}
