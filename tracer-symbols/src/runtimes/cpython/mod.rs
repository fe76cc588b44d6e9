//! Shows the functions that CPython runs.
//!
//! Its frames are on the heap and change at once, so the eBPF programs read them, by a `layout` that
//! follows from the binary's `version`. `data` splits what they send. `code` and `lines` decode a code
//! object, which `cache` keeps. `place` finds the native frame that runs each Python frame, and
//! `merge` makes one list of both. `gil` names a wait for the GIL. `process` ties these together.

mod cache;
mod code;
mod data;
mod gil;
mod layout;
mod lines;
mod merge;
mod place;
mod process;
#[cfg(test)]
mod tests;
mod version;

use super::Family;

pub(super) const FAMILY: Family = Family {
    is_named: |name| name.starts_with("python") || name.starts_with("libpython"),
    marker: place::LOOP,
    examine: process::examine,
};
