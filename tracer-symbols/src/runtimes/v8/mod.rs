//! The frames of JavaScript, as V8 runs it in Node.
//!
//! `build` examines a binary for its `layout` and its `builtins`. In a `process`, the stack is
//! unwound by frame pointers, and `slots` says what each frame is. The eBPF programs have said which
//! function each frame ran, and `functions` names it. `code` finds the compiled code, and `optimised`
//! the functions inlined there, by the tables that `positions` and `maglev` decode. `scripts` turns a
//! position into a line. Those read objects through `heap`, and keep them within a `budget`.

mod budget;
mod build;
mod builtins;
mod code;
mod functions;
mod heap;
mod layout;
mod maglev;
mod optimised;
mod positions;
mod process;
mod scripts;
mod slots;
#[cfg(test)]
mod tests;

use super::Family;

pub(super) const FAMILY: Family = Family {
    is_named: |name| matches!(name, "node" | "nodejs") || name.starts_with("libnode.so"),
    marker: "_ZN2v82V810GetVersionEv",
    examine: build::examine,
};
