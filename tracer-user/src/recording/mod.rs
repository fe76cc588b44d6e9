//! The commands that need a live Linux host: `record`, `ctl`, `top`, `doctor` and `list`.
//!
//! They turn flags into the options of `tracer-recorder`, and its notices into messages. No other
//! part of the command may use that crate, so that the reading commands build on any Unix.

mod class;
pub mod ctl;
mod debug;
pub mod doctor;
mod functions;
pub mod list;
mod list_containers;
pub mod record;
mod scope;
pub mod top;
mod values;

use std::ffi::OsString;
use std::io::{self, Write};

use tracer_format::text::escape_controls;
use tracer_recorder::kernel::{Refusal, uprobes};

use crate::output;

/// Returns whether this process was started to remove a recorder's uprobe events, and has done so.
pub fn run_as_cleaner(arguments: &[OsString]) -> bool {
    let [name, group] = arguments else { return false };
    let is_cleaner = name == uprobes::CLEANER;
    if is_cleaner {
        uprobes::clean_up(&group.to_string_lossy());
    }
    is_cleaner
}

/// Returns whether the error is the kernel's refusal, which is printed with lines of its own.
pub fn print_refusal(error: &anyhow::Error) -> bool {
    let Some(Refusal { found, needed, remedy }) = error.downcast_ref() else { return false };
    output::note(found);
    let _ = writeln!(io::stderr(), "  needed: {needed}\n  remedy: {}", escape_controls(remedy));
    true
}
