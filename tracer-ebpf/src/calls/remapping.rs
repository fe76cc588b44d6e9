//! Stops a process that moves its code to other memory, as onto huge pages, before it runs the copy.
//!
//! The copy holds our breakpoints, which the kernel knows only in the file's own mappings. There
//! they would be fatal, so the recorder takes them out of the copy and lets the process go on.

use tracer_common::alerts::Remapped;
use tracer_common::settings::ABSENT;

use super::alerts;
use crate::kernel::{self, Object, Task, X86, follow, setting};
use crate::thread::Thread;

pub const MMAP: u64 = if X86 { 9 } else { 222 };
pub const MPROTECT: u64 = if X86 { 10 } else { 226 };
pub const MUNMAP: u64 = if X86 { 11 } else { 215 };
pub const MREMAP: u64 = if X86 { 25 } else { 216 };
pub const PKEY_MPROTECT: u64 = if X86 { 329 } else { 288 };
/// The words of `pt_regs` that hold a system call's arguments.
const ARGUMENTS: [u32; 5] = if X86 { [14, 13, 12, 7, 9] } else { [0, 1, 2, 3, 4] };

const PROT_EXEC: u64 = 0x4;
const MAP_FIXED: u64 = 0x10;
/// It has no effect, and only the dynamic loader still passes it.
const MAP_DENYWRITE: u64 = 0x800;
const MREMAP_FIXED: u64 = 0x2;
const VM_EXEC: u64 = 0x4;
const MMF_HAS_UPROBES: u64 = 1 << 19;
/// About a millisecond's worth.
const MAX_ATTEMPTS: usize = 20_000;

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

/// Without fentry it runs for every system call on the host, so most leave at once.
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
    let (end, memory) = (start.wrapping_add(len), follow!(task.0, task_mm));
    if memory.get::<u64>(setting!(probes.layout.mm_flags)) & MMF_HAS_UPROBES == 0 {
        return;
    }
    let unmaps = replaces || !runs;
    let found = if unmaps { patched_code(task, start, end) } else { Remapped::default() };
    let Some(remapping) = kernel::remapping(task, found.end != 0) else { return };
    if found.end != 0 {
        *remapping = Remapping { code: found, replaced: replaces.into() };
    } else if start >= remapping.code.end || end <= remapping.code.start {
        return;
    } else if replaces && remapping.replaced == 0 && start == remapping.code.start {
        remapping.replaced = 1;
    } else if unmaps || remapping.replaced == 0 {
        // The addresses have found another use.
        remapping.code.end = 0;
        return;
    }
    let (true, Some(thread), code) = (runs, Thread::of(task), remapping.code) else { return };
    // Only memory that is new may still be filled from a copy, and then protected.
    if number != MMAP {
        remapping.code.end = 0;
    }
    if !thread.is_recorder() && can_be_repaired(task) && alerts::remapped(task, thread, code) {
        kernel::stop_current();
    }
}

/// Any other process would stay stopped, since the recorder may not signal it.
#[inline(always)]
fn can_be_repaired(task: Task) -> bool {
    let (credentials, uid) = (follow!(task.0, task_real_cred), setting!(probes.repairs_uid));
    uid == ABSENT
        || !credentials.is_null() && credentials.get::<u32>(setting!(layout.cred_uid)) == uid
}

/// The range, if it holds a file's code with pages of its own, as breakpoints make them.
#[inline(always)]
fn patched_code(task: Task, start: u64, end: u64) -> Remapped {
    let (memory, mut found) = (follow!(task.0, task_mm), Remapped::default());
    let program = memory.get::<u64>(setting!(probes.layout.mm_start_code))
        ..memory.get::<u64>(setting!(probes.layout.mm_end_code));
    // Another thread may have the mappings locked. Only the program's own code is worth waiting for.
    let attempts = if start < program.end && end > program.start { MAX_ATTEMPTS } else { 1 };
    kernel::repeat(attempts, || {
        let mut look = |address| {
            kernel::find_mapping(task, address, |mapping| {
                if let Some(bias) = bias_of_patched(mapping) {
                    found = Remapped { start, end, bias };
                }
            })
        };
        // A range that is rounded to huge pages can begin before the code, and end after it.
        !(look(start) && look(start / 2 + end / 2) && look(end.wrapping_sub(1)))
    });
    found
}

#[inline(always)]
fn bias_of_patched(mapping: Object) -> Option<u64> {
    let word = |offset| mapping.get::<u64>(offset);
    let is_patched = word(setting!(probes.layout.vma_flags)) & VM_EXEC != 0
        && !mapping.follow(setting!(probes.layout.vma_file)).is_null()
        && !mapping.follow(setting!(probes.layout.vma_private_pages)).is_null();
    let offset =
        word(setting!(probes.layout.vma_page_offset)) << (setting!(probes.page_shift) & 63);
    is_patched.then(|| word(setting!(probes.layout.vma_start)).wrapping_sub(offset))
}
