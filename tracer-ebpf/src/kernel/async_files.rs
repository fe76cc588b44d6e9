//! The maps in which the recorder describes the files with an async runtime, and their processes.

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::btf_maps::HashMap;
use aya_ebpf::macros::btf_map;
use tracer_common::async_tasks::{AsyncLayout, table_key};

const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;

#[btf_map]
static ASYNC_LAYOUTS: HashMap<u32, AsyncLayout, 1, ON_DEMAND> = HashMap::new();

#[btf_map]
static ASYNC_TABLES: HashMap<u64, u64, 1, ON_DEMAND> = HashMap::new();

#[btf_map]
static ASYNC_PROCESSES: HashMap<u64, u8, 1, ON_DEMAND> = HashMap::new();

/// Returns the layout of the file whose cookies have this `function`.
#[inline(always)]
pub fn async_layout(function: u16) -> Option<&'static AsyncLayout> {
    // SAFETY: the recorder writes a row before the file has probes, and removes it after.
    unsafe { ASYNC_LAYOUTS.get(u32::from(function)) }
}

/// Looks a key up in the table that the runtime's planner made for that file.
#[inline(always)]
pub fn async_table(function: u16, key: u32) -> Option<u64> {
    // SAFETY: as for the layout.
    unsafe { ASYNC_TABLES.get(table_key(function, key)).copied() }
}

/// Returns whether the process has all of that file's breakpoints.
#[inline(always)]
pub fn is_followed(pid: u32, function: u16) -> bool {
    ASYNC_PROCESSES.get_ptr(table_key(function, pid)).is_some()
}
