//! Reads the structures in which a runtime keeps its frames, at the moment of a stack.
//!
//! The recorder gives the layout for each program that needs this. All that is read is the traced
//! program's to choose, so each walk is bounded. Nothing here makes a name.

mod cpython;
mod deadline;
mod hotspot;
mod startup;
mod v8;
pub mod virtual_threads;

pub use startup::is_starting;
use startup::is_young;
use tracer_common::runtimes::MAX_RUNTIME_DATA;

use crate::kernel::{self, StackBuffer, UserMemory};

/// Appends the data of the process's runtime, if the recorder has described one.
#[inline(never)]
pub fn copy<const OTHER: bool>(buffer: &mut StackBuffer, memory: UserMemory<OTHER>) {
    let Some(settings) = kernel::runtime_settings(memory.0) else { return };
    let before = buffer.len;
    let limit = buffer.limit;
    buffer.limit = before + MAX_RUNTIME_DATA;
    buffer.head.user.runtime_tag = settings.tag;
    // Zeros in place of an absent page would be taken for the runtime's data.
    let skips_holes = core::mem::take(&mut buffer.skips_holes);
    deadline::start::<OTHER>(buffer);
    match settings.kind {
        tracer_common::runtimes::hotspot::KIND => hotspot::copy(buffer, memory, settings),
        tracer_common::runtimes::v8::KIND => v8::copy(buffer, memory, settings),
        tracer_common::runtimes::cpython::KIND => cpython::copy(buffer, memory, settings, limit),
        _ => {}
    }
    (buffer.limit, buffer.skips_holes) = (limit, skips_holes);
    buffer.head.runtime_len = (kernel::read_opaque(&buffer.len) - before) as u32;
}
