//! What a goroutine's stack shows of how far into its work it was.

use tracer_format::schema::Name;

/// The packages through which a goroutine parks, whatever it is waiting for.
const PLUMBING: &[&str] = &[
    "runtime.",
    "internal/",
    "sync.",
    "time.",
    "os.",
    "io.",
    "bufio.",
    "bytes.",
    "net.",
    "net/textproto.",
    "crypto/tls.",
];

/// The ends of the names of the functions by which `net/http` and gRPC call a handler.
const HANDLERS: &[&str] = &[".ServeHTTP", ".processUnaryRPC"];

#[derive(Clone, Copy)]
pub struct Shape {
    /// The number of frames up to the goroutine's first function, apart from the plumbing.
    pub depth: usize,
    pub in_handler: bool,
}

impl Shape {
    /// `functions` begins with the leaf, and `name` is the goroutine's.
    pub fn of(functions: &[Name], name: Option<&Name>) -> Self {
        let first = functions.iter().rposition(|function| Some(function) == name);
        let own = functions[..first.map_or(functions.len(), |first| first + 1)].iter();
        let is_own = |function: &&Name| {
            !function.contains(".gowrap") && !PLUMBING.iter().any(|it| function.starts_with(it))
        };
        let is_handler = |function: &Name| HANDLERS.iter().any(|it| function.ends_with(it));
        Self { depth: own.filter(is_own).count(), in_handler: functions.iter().any(is_handler) }
    }
}
