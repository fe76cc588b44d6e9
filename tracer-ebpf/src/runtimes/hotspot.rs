//! Reads a JVM's count of unloaded classes, and the thread's virtual thread. Its frames are all in the
//! copy of the stack.

use tracer_common::runtimes::RuntimeSettings;
use tracer_common::runtimes::hotspot::Layout;

use super::virtual_threads;
use crate::kernel::{self, StackBuffer, UserMemory};
use crate::ring;

#[inline(always)]
pub fn copy<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    settings: &RuntimeSettings,
) {
    let layout: &Layout = kernel::runtime_layout(settings);
    virtual_threads::note(buffer, memory, &layout.carriers);
    let counter = layout.unloaded_classes;
    let mut count = [0; 8];
    if counter != 0 && memory.read(&mut count, counter) {
        buffer.push([counter, u64::from_ne_bytes(count)]);
    }
    // Names can only be read while the JVM lives, so its stacks must not lie in the ring for long.
    if !OTHER {
        let now = kernel::now();
        if super::is_young(memory.0, now) {
            ring::hurry(now);
        } else {
            ring::wake_if_slow_polling(now);
        }
    }
}
