//! The `bpf` commands that aya does not offer.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::generated::bpf_insn;
use bytemuck::{NoUninit, bytes_of};

/// An error number that is internal to the kernel, so `libc` has no name for it.
pub const ENOTSUPP: i32 = 524;

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const MAP_DELETE_ELEM: i32 = 3;
const PROG_LOAD: i32 = 5;
const PROG_TEST_RUN: i32 = 10;
const RAW_TRACEPOINT_OPEN: i32 = 17;
const MAP_UPDATE_BATCH: i32 = 26;
const LINK_CREATE: i32 = 28;
const ITER_CREATE: i32 = 33;
const PROG_TYPE_KPROBE: u32 = 2;
pub const ATTACH_FENTRY: u32 = 24;
pub const ATTACH_FEXIT: u32 = 25;
const ATTACH_ITERATOR: u32 = 28;
const ATTACH_PERF_EVENT: u32 = 41;
const ATTACH_UPROBE_MULTI: u32 = 48;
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

/// # Safety
/// As for [`bpf`], and the command must return a new descriptor.
unsafe fn new_descriptor<T: NoUninit>(command: i32, attributes: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: passed on to the caller.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, attributes)? as i32)) }
}

pub fn create_ring(size: u32) -> io::Result<OwnedFd> {
    create([MAP_TYPE_RINGBUF, 0, 0, size])
}

pub fn create_perf_array(slots: u32) -> io::Result<OwnedFd> {
    create([MAP_TYPE_PERF_EVENT_ARRAY, 4, 4, slots])
}

/// Creates a map from its type, key size, value size and number of entries.
fn create(mut attributes: [u32; 4]) -> io::Result<OwnedFd> {
    // SAFETY: these are the first fields of the command, and none is a pointer.
    unsafe { new_descriptor(MAP_CREATE, &mut attributes) }
}

/// Puts maps into an array of maps. It uses one batch, because each separate update would wait for
/// an RCU grace period.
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
    unsafe { bpf(MAP_UPDATE_BATCH, &mut batch) }.map(drop)
}

/// Stores a descriptor in an array of perf events.
pub fn set_descriptor(map: BorrowedFd, key: u32, value: BorrowedFd) -> io::Result<()> {
    set_value(map, key, &value.as_raw_fd())
}

/// Stores a value in a map. `K` and `T` must be the types of the map's keys and values.
pub fn set_value<K: NoUninit, T: NoUninit>(map: BorrowedFd, key: K, value: &T) -> io::Result<()> {
    let mut update = [map.as_raw_fd() as u64, &raw const key as u64, &raw const *value as u64];
    // SAFETY: the fields are the map and pointers to a key and a value, which outlive the call and
    // are only read.
    unsafe { bpf(MAP_UPDATE_ELEM, &mut update) }.map(drop)
}

pub fn delete<K: NoUninit>(map: BorrowedFd, key: K) -> io::Result<()> {
    // SAFETY: the fields are the map and a pointer to a key that outlives the call.
    unsafe { bpf(MAP_DELETE_ELEM, &mut [map.as_raw_fd() as u64, &raw const key as u64]) }.map(drop)
}

/// Runs a raw tracepoint program on a CPU and waits for it. On another CPU than the current one, it
/// runs in an interrupt.
pub fn run_on_cpu(program: BorrowedFd, cpu: u32) -> io::Result<()> {
    const TEST_RUN_ON_CPU: u32 = 1;
    let mut attributes = [0u32; 18];
    (attributes[0], attributes[16], attributes[17]) =
        (program.as_raw_fd() as u32, TEST_RUN_ON_CPU, cpu);
    // SAFETY: the fields set are the program, the flags and the CPU. All pointers between them are
    // null.
    unsafe { bpf(PROG_TEST_RUN, &mut attributes) }.map(drop)
}

/// Returns a descriptor that runs an iterator program from its first step as it is read.
pub fn iterate(program: BorrowedFd) -> io::Result<OwnedFd> {
    // SAFETY: these are the first fields of each command, and none is a pointer.
    unsafe {
        let link =
            new_descriptor(LINK_CREATE, &mut [program.as_raw_fd() as u32, 0, ATTACH_ITERATOR])?;
        new_descriptor(ITER_CREATE, &mut [link.as_raw_fd(), 0])
    }
}

/// Loads a program for [`link_uprobes`] if `multi` is set and the kernel has such links, and
/// otherwise for [`link_perf_event`]. The verifier writes its log to `log`, unless that is empty.
pub fn load_uprobe(
    code: &[bpf_insn],
    license: &CStr,
    multi: bool,
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    #[repr(C)]
    #[derive(Clone, Copy, NoUninit)]
    struct Load {
        kind: u32,
        len: u32,
        code: u64,
        license: u64,
        log_level: u32,
        log_len: u32,
        log: u64,
        version_and_flags: [u32; 2],
        name: [u8; 16],
        device: u32,
        attach_type: u32,
    }
    let mut load = Load {
        kind: PROG_TYPE_KPROBE,
        len: code.len() as u32,
        code: code.as_ptr() as u64,
        license: license.as_ptr() as u64,
        log_level: (!log.is_empty()).into(),
        log_len: log.len() as u32,
        log: if log.is_empty() { 0 } else { log.as_mut_ptr() as u64 },
        version_and_flags: [0; 2],
        name: *b"probe\0\0\0\0\0\0\0\0\0\0\0",
        device: 0,
        attach_type: if multi { ATTACH_UPROBE_MULTI } else { 0 },
    };
    // SAFETY: each pointer is to as much as its length says, and outlives the call.
    unsafe { new_descriptor(PROG_LOAD, &mut load) }
}

/// Creates a `uprobe_multi` link. Each site is a file offset, the offset of its semaphore or 0, and
/// a cookie.
pub fn link_uprobes(
    program: BorrowedFd,
    path: &CStr,
    sites: &[[u64; 3]],
    on_return: bool,
) -> io::Result<OwnedFd> {
    #[repr(C)]
    #[derive(Clone, Copy, NoUninit)]
    struct Link {
        head: [u32; 4],
        path: u64,
        columns: [u64; 3],
        count: u32,
        on_return: u32,
    }
    let columns = [0, 1, 2].map(|i| sites.iter().map(|site| site[i]).collect::<Vec<_>>());
    let mut link = Link {
        head: [program.as_raw_fd() as u32, 0, ATTACH_UPROBE_MULTI, 0],
        path: path.as_ptr() as u64,
        columns: columns.each_ref().map(|column| column.as_ptr() as u64),
        count: sites.len() as u32,
        on_return: on_return.into(),
    };
    // SAFETY: the path and the three arrays of `count` words outlive the call.
    unsafe { new_descriptor(LINK_CREATE, &mut link) }
}

/// Attaches a program to a perf event. The link keeps the event open.
pub fn link_perf_event(program: BorrowedFd, event: BorrowedFd, cookie: u64) -> io::Result<OwnedFd> {
    let [low, high]: [u32; 2] = bytemuck::cast(cookie);
    let program = program.as_raw_fd() as u32;
    let event = event.as_raw_fd() as u32;
    // SAFETY: these are the first fields of the command, and none is a pointer.
    unsafe { new_descriptor(LINK_CREATE, &mut [program, event, ATTACH_PERF_EVENT, 0, low, high]) }
}

/// Attaches a `tp_btf` or fentry program to what it was loaded for.
pub fn link_tracing(program: BorrowedFd) -> io::Result<OwnedFd> {
    // SAFETY: these are the first fields of the command, and its one pointer is null.
    unsafe { new_descriptor(RAW_TRACEPOINT_OPEN, &mut [0, 0, program.as_raw_fd() as u32, 0]) }
}

/// Attaches an fentry or fexit program to the function that it was loaded for.
pub fn link_function(program: BorrowedFd, attach_type: u32, cookie: u64) -> io::Result<OwnedFd> {
    let [low, high]: [u32; 2] = bytemuck::cast(cookie);
    let mut attributes = [program.as_raw_fd() as u32, 0, attach_type, 0, 0, 0, low, high];
    // SAFETY: these are the first fields of the command, and none is a pointer.
    unsafe { new_descriptor(LINK_CREATE, &mut attributes) }
}
