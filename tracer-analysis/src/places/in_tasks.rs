//! Tells a program's own code from its runtime's and its standard library's, in a goroutine or a task of tokio.
//!
//! These are all linked into one file, so only their names tell them apart.

use super::place::{Code, Layer};
use tracer_format::schema::Name;
use tracer_format::text::libraries::Primitive;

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

/// What a stack says of the task as a whole.
#[derive(Clone, Default)]
pub struct TaskCode {
    /// The outermost function of the program's own, by which a person knows the task.
    pub owner: Option<Name>,
    /// The program called its standard library, and not the runtime itself.
    pub is_in_library: bool,
}

/// Returns whether a trace that has this function may have async tasks.
pub fn is_of_a_runtime(function: &str) -> bool {
    function.starts_with("runtime.") || function.contains("tokio::")
}

impl Code {
    /// Returns this code as it counts in a task. Its layers are those of Python or Java.
    pub(super) fn in_task(&self) -> Self {
        let name = self.short_name.as_deref().unwrap_or_default();
        let package = name.split_once(['.', '/']).map(|it| it.0);
        let layer = match self.layer {
            Layer::Program if RUNTIME_PREFIXES.iter().any(|it| name.starts_with(it)) => {
                Layer::Library
            }
            Layer::Program if GO_STANDARD.split(' ').any(|it| Some(it) == package) => {
                Layer::StandardLibrary
            }
            Layer::Program => Layer::InRuntime,
            layer => layer,
        };
        let collector = COLLECTOR.iter().find(|&&it| name.starts_with(it));
        Self {
            layer,
            short_name: self.short_name.as_deref().map(|it| without_closures(it).into()),
            primitive: collector.map(|&name| (name, Primitive::Collection)).or(self.primitive),
            runtime_primitive: None,
            decisive_primitive: None,
            file: self.file.clone(),
        }
    }
}

impl TaskCode {
    /// The frames are given leaf first.
    pub(super) fn of(frames: &[(&Code, &Name)]) -> Self {
        let code = || frames.iter().map(|it| it.0);
        let own = code().rev().filter(|it| it.layer == Layer::InRuntime);
        let mut own = own.filter_map(|it| it.short_name.as_ref());
        let innermost = code().find(|it| it.layer >= Layer::StandardLibrary);
        Self {
            owner: own.clone().find(|it| !is_anonymous(it)).or_else(|| own.next()).cloned(),
            is_in_library: innermost.is_some_and(|it| it.layer == Layer::StandardLibrary),
        }
    }
}

/// The body of Rust's `async fn handle` is `handle::{{closure}}`.
pub fn without_closures(mut name: &str) -> &str {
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
