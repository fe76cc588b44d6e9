//! Stops a process that moves its code to other memory, as onto huge pages, before it runs the copy.
//!
//! The copy holds our breakpoints, which the kernel knows only in the file's own mappings. There
//! they would be fatal, so the recorder takes them out of the copy and lets the process go on.

use tracer_common::alerts::Remapped;

use super::alerts;
use crate::kernel::{self, Object, Task, X86, setting};
use crate::thread::Thread;

const MMAP: u64 = if X86 { 9 } else { 222 };
const MPROTECT: u64 = if X86 { 10 } else { 226 };
const MUNMAP: u64 = if X86 { 11 } else { 215 };
const MREMAP: u64 = if X86 { 25 } else { 216 };
const PKEY_MPROTECT: u64 = if X86 { 329 } else { 288 };
/// The words of `pt_regs` that hold a system call's arguments.
const ARGUMENTS: [u32; 5] = if X86 { [14, 13, 12, 7, 9] } else { [0, 1, 2, 3, 4] };

const PROT_EXEC: u64 = 0x4;
const MAP_FIXED: u64 = 0x10;
/// It has no effect, and only the dynamic loader still passes it.
const MAP_DENYWRITE: u64 = 0x800;
const MREMAP_FIXED: u64 = 0x2;
const VM_EXEC: u64 = 0x4;

/// How far a thread has got with moving code. It begins as zeros.
#[repr(C)]
pub struct Remapping {
    code: Remapped,
    /// Other memory is there now. Until then, the code may only have been unloaded.
    replaced: u64,
}

#[inline(always)]
pub fn forget(task: Task) {
    if let Some(remapping) = kernel::remapping(task, false) {
        remapping.code.end = 0;
    }
}

/// Runs for every system call on the host, so most leave at once.
#[inline(always)]
pub fn system_call(number: u64, registers: Object) {
    if !matches!(number, MMAP | MPROTECT | MUNMAP | MREMAP | PKEY_MPROTECT) {
        return;
    }
    let argument = |index: usize| registers.get::<u64>(8 * ARGUMENTS[index]);
    let (task, executable) = (Task::current(), argument(2) & PROT_EXEC != 0);
    let (start, len, replaces, runs) = match number {
        MMAP if argument(3) & (MAP_FIXED | MAP_DENYWRITE) == MAP_FIXED => {
            (argument(0), argument(1), true, executable)
        }
        MREMAP if argument(3) & MREMAP_FIXED != 0 => (argument(4), argument(2), true, true),
        MPROTECT | PKEY_MPROTECT if executable => (argument(0), argument(1), false, true),
        MUNMAP => (argument(0), argument(1), false, false),
        _ => return,
    };
    let end = start.wrapping_add(len);
    let found =
        if replaces || !runs { patched_code(task, start, end) } else { Remapped::default() };
    let Some(remapping) = kernel::remapping(task, found.end != 0) else { return };
    if found.end != 0 {
        *remapping = Remapping { code: found, replaced: 0 };
    }
    if start >= remapping.code.end || end <= remapping.code.start {
        return;
    }
    if replaces || !runs {
        remapping.replaced = replaces.into();
    }
    if let (true, Some(thread)) = (runs && remapping.replaced != 0, Thread::of(task))
        && !thread.is_recorder()
        && alerts::remapped(task, thread, remapping.code)
    {
        kernel::stop_current();
    }
}

/// The range, if it holds a file's code with pages of its own, as breakpoints make them.
#[inline(always)]
fn patched_code(task: Task, start: u64, end: u64) -> Remapped {
    let mut found = Remapped::default();
    // A range that is rounded to huge pages can begin before the code, and end after it.
    for address in [start, start / 2 + end / 2, end.wrapping_sub(1)] {
        kernel::find_mapping(task, address, |mapping| {
            let word = |offset| mapping.get::<u64>(offset);
            if word(setting!(probes.layout.vma_flags)) & VM_EXEC != 0
                && !mapping.follow(setting!(probes.layout.vma_file)).is_null()
                && !mapping.follow(setting!(probes.layout.vma_private_pages)).is_null()
            {
                let offset = word(setting!(probes.layout.vma_page_offset));
                let bias = word(setting!(probes.layout.vma_start))
                    .wrapping_sub(offset << (setting!(probes.page_shift) & 63));
                found = Remapped { start, end, bias };
            }
        });
    }
    found
}
