//! Reads a JVM's count of unloaded classes. Its frames are all in the copy of the stack.

use tracer_common::runtimes::RuntimeSettings;

use crate::kernel::{StackBuffer, UserMemory};

#[inline(always)]
pub fn copy<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    settings: &RuntimeSettings,
) {
    let [counter, ..] = settings.layout;
    let mut count = [0; 8];
    if memory.read(&mut count, counter) {
        buffer.push([counter, u64::from_ne_bytes(count)]);
    }
}
