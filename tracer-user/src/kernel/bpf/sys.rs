//! The `bpf` commands that aya does not offer.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use bytemuck::{NoUninit, bytes_of};

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const MAP_DELETE_ELEM: i32 = 3;
const PROG_TEST_RUN: i32 = 10;
const MAP_UPDATE_BATCH: i32 = 26;
const MAP_TYPE_PERF_EVENT_ARRAY: u32 = 4;
const MAP_TYPE_RINGBUF: u32 = 27;

/// # Safety
/// `attributes` must be the command's part of `union bpf_attr`, and its pointers valid.
unsafe fn bpf<T: NoUninit>(command: i32, attributes: &mut T) -> io::Result<i64> {
    let size = bytes_of(attributes).len();
    // SAFETY: passed on to the caller. The kernel takes the fields past `size` for zero.
    match unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

pub fn create_ring(size: u32) -> io::Result<OwnedFd> {
    create([MAP_TYPE_RINGBUF, 0, 0, size])
}

pub fn create_perf_array(slots: u32) -> io::Result<OwnedFd> {
    create([MAP_TYPE_PERF_EVENT_ARRAY, 4, 4, slots])
}

/// From the type, the sizes of keys and values, and the number of entries.
fn create(mut attributes: [u32; 4]) -> io::Result<OwnedFd> {
    // SAFETY: these are the first fields of the command, and none is a pointer.
    let fd = unsafe { bpf(MAP_CREATE, &mut attributes) }?;
    // SAFETY: the command returns a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// Puts maps into an array of maps. Each update by itself would wait for an RCU grace period.
pub fn set_inner_maps(outer: BorrowedFd, entries: &[(u32, BorrowedFd)]) -> io::Result<()> {
    #[repr(C)]
    #[derive(Clone, Copy, NoUninit)]
    struct Batch {
        cursors: [u64; 2],
        keys: u64,
        values: u64,
        count: u32,
        map: i32,
    }
    let (keys, values): (Vec<u32>, Vec<i32>) =
        entries.iter().map(|(key, inner)| (*key, inner.as_raw_fd())).unzip();
    let mut batch = Batch {
        cursors: [0; 2],
        keys: keys.as_ptr() as u64,
        values: values.as_ptr() as u64,
        count: keys.len() as u32,
        map: outer.as_raw_fd(),
    };
    // SAFETY: both arrays have `count` entries of the map's four bytes, and outlive the call.
    if unsafe { bpf(MAP_UPDATE_BATCH, &mut batch) }.is_ok() {
        return Ok(());
    }
    // Kernels before 5.19 have no batches for this kind of map.
    entries.iter().try_for_each(|&(key, inner)| set_descriptor(outer, key, inner))
}

/// For an array of maps or of perf events.
pub fn set_descriptor(map: BorrowedFd, key: u32, value: BorrowedFd) -> io::Result<()> {
    let value = value.as_raw_fd();
    let mut update = [map.as_raw_fd() as u64, &raw const key as u64, &raw const value as u64];
    // SAFETY: the map, a key and a value, which outlive the call.
    unsafe { bpf(MAP_UPDATE_ELEM, &mut update) }.map(drop)
}

pub fn delete(map: BorrowedFd, key: u32) -> io::Result<()> {
    // SAFETY: the map, and a key that outlives the call.
    unsafe { bpf(MAP_DELETE_ELEM, &mut [map.as_raw_fd() as u64, &raw const key as u64]) }.map(drop)
}

/// Runs a raw tracepoint's program there, from an interrupt unless it is this CPU, and waits for it.
pub fn run_on_cpu(program: BorrowedFd, cpu: u32) -> io::Result<()> {
    const TEST_RUN_ON_CPU: u32 = 1;
    let mut attributes = [0u32; 18];
    (attributes[0], attributes[16], attributes[17]) =
        (program.as_raw_fd() as u32, TEST_RUN_ON_CPU, cpu);
    // SAFETY: the program, its flags and the CPU; all pointers between them are null.
    unsafe { bpf(PROG_TEST_RUN, &mut attributes) }.map(drop)
}
