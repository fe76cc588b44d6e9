//! The `bpf` commands that aya does not offer.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use bytemuck::{NoUninit, bytes_of};

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_BATCH: i32 = 26;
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
    // The type, the sizes of keys and values, and the number of entries.
    let mut attributes = [MAP_TYPE_RINGBUF, 0, 0, size];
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
    const MAP_UPDATE_ELEM: i32 = 2;
    keys.iter().zip(&values).try_for_each(|(key, value)| {
        let mut update =
            [outer.as_raw_fd() as u64, &raw const *key as u64, &raw const *value as u64];
        // SAFETY: the map, a key and a value, which outlive the call.
        unsafe { bpf(MAP_UPDATE_ELEM, &mut update) }.map(drop)
    })
}
