//! The maps and helpers that alerts use.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::btf_maps::{Array, RingBuf};
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::btf_map;
use tracer_common::alerts::AlertState;

use super::maps::{MMAPABLE, TaskStorage};
use super::{Object, Ring, Task};
use crate::storage::Remapping;

#[btf_map]
static ALERTS: RingBuf<u8, { 64 << 10 }> = RingBuf::new();

#[btf_map]
static ALERT_STATE: Array<AlertState, 1, MMAPABLE> = Array::new();

#[btf_map]
static REMAPPINGS: TaskStorage<Remapping> = TaskStorage::new();

#[inline(always)]
pub fn alerts() -> Ring {
    Ring(ptr::from_ref(&ALERTS).cast_mut().cast())
}

#[inline(always)]
pub fn alert_state() -> Option<&'static AlertState> {
    ALERT_STATE.get(0)
}

/// Returns the state of a task that may be moving its code. `task` must be the current task.
#[inline(always)]
pub fn remapping(task: Task, create: bool) -> Option<&'static mut Remapping> {
    // SAFETY: only the task's own system calls reach it, and those do not nest.
    unsafe { REMAPPINGS.of(task, create) }
}

/// Calls `visit` with the `vm_area_struct` at that address, if there is one. Returns false if the
/// task's mappings are locked.
#[inline(always)]
pub fn find_mapping<F: FnMut(Object)>(task: Task, address: u64, mut visit: F) -> bool {
    const EBUSY: i64 = 16;
    extern "C" fn call<F: FnMut(Object)>(_: *const u8, mapping: *const u8, visit: &mut F) -> u64 {
        visit(Object(mapping));
        0
    }
    let (function, context) = (call::<F> as *mut c_void, (&raw mut visit).cast());
    // SAFETY: the helper passes the context on to the function, and keeps neither.
    unsafe { helpers::bpf_find_vma(task.0.0 as _, address, function, context, 0) != -EBUSY }
}

/// Sends SIGSTOP to the current thread, which stops its whole process when it next returns from the
/// kernel.
#[inline(always)]
pub fn stop_current() {
    const SIGSTOP: u32 = 19;
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::bpf_send_signal_thread(SIGSTOP) };
}
