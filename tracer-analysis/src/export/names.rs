//! Makes the names in a trace safe to hand to other tools.

use std::borrow::Cow;

use tracer_format::text::escape_controls;

/// Spells out control characters, because other tools print names on a terminal, and the two
/// noncharacters that XML forbids.
pub fn printable(name: &str) -> Cow<'_, str> {
    match escape_controls(name) {
        name if name.contains(['\u{fffe}', '\u{ffff}']) => {
            name.replace('\u{fffe}', r"\u{fffe}").replace('\u{ffff}', r"\u{ffff}").into()
        }
        name => name,
    }
}
