//! What the readers of debug info say about an address.

use tracer_format::schema::Name;

/// An address with more inlined calls than this gets none.
pub(super) const MAX_INLINED: usize = 256;

/// One function at an address, and the place in its source that the address belongs to.
#[derive(Default)]
pub(super) struct SourceFrame {
    pub function: Option<Name>,
    pub file: Option<Name>,
    pub line: Option<i32>,
}
