//! Stops a process that moves its code to other memory, such as huge pages, before it runs the
//! copy.
//!
//! The copy contains our breakpoints, but the kernel only recognizes breakpoints in mappings of the
//! probed file. In the copy they would kill the process, so the recorder removes them from it and
//! then resumes the process.

use tracer_common::alerts::Remapped;
use tracer_common::settings::ABSENT;

use super::alerts;
use crate::kernel::{self, Object, Task, X86, follow, setting};
use crate::storage::{Remapping, Thread};

pub const MMAP: u64 = if X86 { 9 } else { 222 };
pub const MPROTECT: u64 = if X86 { 10 } else { 226 };
pub const MUNMAP: u64 = if X86 { 11 } else { 215 };
pub const MREMAP: u64 = if X86 { 25 } else { 216 };
pub const PKEY_MPROTECT: u64 = if X86 { 329 } else { 288 };
/// The words of `pt_regs` that hold a system call's arguments.
const ARGUMENTS: [u32; 5] = if X86 { [14, 13, 12, 7, 9] } else { [0, 1, 2, 3, 4] };

const PROT_EXEC: u64 = 0x4;
const MAP_FIXED: u64 = 0x10;
/// `MAP_DENYWRITE` has no effect, and only the dynamic loader still passes it, so it identifies the
/// loader's mappings.
const MAP_DENYWRITE: u64 = 0x800;
const MREMAP_FIXED: u64 = 0x2;
const VM_EXEC: u64 = 0x4;
const MMF_HAS_UPROBES: u64 = 1 << 19;
/// This many attempts take about a millisecond.
const MAX_ATTEMPTS: usize = 20_000;

#[inline(always)]
pub fn forget(task: Task) {
    if let Some(remapping) = kernel::remapping(task, false) {
        remapping.code.end = 0;
    }
}

/// Examines a system call that may change mappings. Without fentry this runs for every system call
/// on the host, so it returns at once for all the others.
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
        // The addresses have been reused for something else.
        remapping.code.end = 0;
        return;
    }
    let (true, Some(thread), code) = (runs, Thread::of(task), remapping.code) else { return };
    // Tracking continues only after `mmap`, since new memory may still be filled from a copy and
    // then protected.
    if number != MMAP {
        remapping.code.end = 0;
    }
    if !thread.is_recorder() && can_be_repaired(task) && alerts::remapped(task, thread, code) {
        kernel::stop_current();
    }
}

/// Returns whether the recorder may signal the process. Any other process would stay stopped
/// permanently.
#[inline(always)]
fn can_be_repaired(task: Task) -> bool {
    let (credentials, uid) = (follow!(task.0, task_real_cred), setting!(probes.repairs_uid));
    uid == ABSENT
        || !credentials.is_null() && credentials.get::<u32>(setting!(layout.cred_uid)) == uid
}

/// Returns the range if it maps a file's code and has private pages, which is what breakpoints
/// create. Otherwise the result is all zeros.
#[inline(always)]
fn patched_code(task: Task, start: u64, end: u64) -> Remapped {
    let (memory, mut found) = (follow!(task.0, task_mm), Remapped::default());
    let program = memory.get::<u64>(setting!(probes.layout.mm_start_code))
        ..memory.get::<u64>(setting!(probes.layout.mm_end_code));
    // Another thread may have the mappings locked. Only the main program's code is worth retrying
    // for.
    let attempts = if start < program.end && end > program.start { MAX_ATTEMPTS } else { 1 };
    kernel::repeat(attempts, || {
        let mut find_at = |address| {
            kernel::find_mapping(task, address, |mapping| {
                if let Some(bias) = bias_of_patched(mapping) {
                    found = Remapped { start, end, bias };
                }
            })
        };
        // A range that is rounded to huge pages can begin before the code, and end after it.
        !(find_at(start) && find_at(start / 2 + end / 2) && find_at(end.wrapping_sub(1)))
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
