//! The main maps. The recorder sets the real size of most of those that are declared with one
//! entry.

use core::cell::Cell;
use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::AtomicU64;

use aya_ebpf::bindings::bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE;
use aya_ebpf::bindings::{
    BPF_F_MMAPABLE, BPF_F_NO_PREALLOC, BPF_LOCAL_STORAGE_GET_F_CREATE, BPF_RB_AVAIL_DATA,
    BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP,
};
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, HashMap, PerCpuArray, RingBuf};
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::btf_map;
use tracer_common::records::{self, MAX_ARGV, MAX_CGROUP_PATH, MAX_FILENAME, ThreadKey};
use tracer_common::settings::{GroupName, ScopeRoot};
use tracer_common::shared::{Control, CpuState, SwitchSlot};

use super::{Bytes, Task};
use crate::storage::Thread;

pub(super) const MMAPABLE: usize = BPF_F_MMAPABLE as usize;

#[btf_map]
static CONTROL: Array<Control, 1, MMAPABLE> = Array::new();

#[btf_map]
static CPUS: Array<CpuState, 1, MMAPABLE> = Array::new();

#[btf_map]
static RINGS: ArrayOfMaps<RingBuf<u8, { 64 << 10 }>, 1> = ArrayOfMaps::new();

/// The slots of CPU 0's switch ring, then those of CPU 1's, and so on.
#[btf_map]
static SWITCH_RINGS: Array<SwitchSlot, 1, MMAPABLE> = Array::new();

/// The roots of the scope: the cgroups and processes that are recorded with all their descendants.
#[btf_map]
static SCOPE: HashMap<ScopeRoot, u32, 1> = HashMap::new();

/// The cgroups that become roots of the scope when they are created. The value is the key in
/// `SCOPE` of the latest cgroup with that name.
#[btf_map]
static EXPECTED_CGROUPS: HashMap<GroupName, ScopeRoot, 1, { BPF_F_NO_PREALLOC as usize }> =
    HashMap::new();

/// The log of new cgroups, as `NewCgroup` records.
#[btf_map]
static GROUPS: RingBuf<u8, { 64 << 10 }> = RingBuf::new();

#[btf_map]
static THREADS: TaskStorage<Thread> = TaskStorage::new();

#[btf_map]
static DESCRIPTIONS: PerCpuArray<Description, { Program::TaskScan as usize + 1 }> =
    PerCpuArray::new();

#[btf_map]
static EXECS: PerCpuArray<ExecBuffer, 1> = PerCpuArray::new();

#[btf_map]
static PACKETS: Array<Packet, { 1 << PACKET_BITS }> = Array::new();

const PACKET_BITS: u32 = 12;

#[btf_map]
static OUT_OF_SCOPE: Array<OutOfScopeTask, OUT_OF_SCOPE_SLOTS> = Array::new();

const OUT_OF_SCOPE_SLOTS: usize = 1 << 15;

/// Each file has two slots, so that two programs with the same index do not evict each other.
#[btf_map]
static RECENT_PROGRAMS: Array<[RecentProgram; 2], { 1 << PROGRAM_BITS }> = Array::new();

const PROGRAM_BITS: u32 = 10;

/// Multiplying by this spreads a number over the high bits.
pub const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// aya has no type for this kind of map. The loader reads the definition from its BTF.
#[repr(C)]
pub(super) struct TaskStorage<T> {
    r#type: *const [i32; BPF_MAP_TYPE_TASK_STORAGE as usize],
    key: *const i32,
    value: *const T,
    map_flags: *const [i32; BPF_F_NO_PREALLOC as usize],
}

// SAFETY: the pointers only carry types, and are never read.
unsafe impl<T> Sync for TaskStorage<T> {}

impl<T> TaskStorage<T> {
    pub(super) const fn new() -> Self {
        Self { r#type: ptr::null(), key: ptr::null(), value: ptr::null(), map_flags: ptr::null() }
    }

    /// Returns the task's value. With `create`, a missing value is created as zeros.
    ///
    /// # Safety
    ///
    /// While the caller runs, no other program may change the parts of the value that the caller
    /// reads.
    #[inline(always)]
    pub(super) unsafe fn of(&self, task: Task, create: bool) -> Option<&'static mut T> {
        let map = ptr::from_ref(self).cast_mut().cast();
        let flags = if create { BPF_LOCAL_STORAGE_GET_F_CREATE } else { 0 };
        // SAFETY: the storage outlives the program's run.
        unsafe {
            helpers::bpf_task_storage_get(map, task.0.0 as _, ptr::null_mut(), flags.into())
                .cast::<T>()
                .as_mut()
        }
    }
}

/// Selects a scratch buffer. Programs can interrupt each other but never themselves, so each has
/// its own.
#[derive(Clone, Copy)]
pub enum Program {
    Switch,
    Waking,
    Packet,
    Arrival,
    Bio,
    Dirty,
    Fork,
    Exec,
    Exit,
    Move,
    TaskScan,
}

/// The scratch buffer in which a thread's description is built.
#[repr(C)]
pub struct Description {
    pub task: records::Task,
    /// The path has spare space for one more name, which is at most 255 bytes.
    pub cgroup: [u8; MAX_CGROUP_PATH + 256],
    pub cgroup_len: usize,
}

#[repr(C)]
pub struct ExecBuffer {
    pub exec: records::Exec,
    pub text: [u8; MAX_FILENAME + MAX_ARGV],
}

/// A packet that a local thread has sent, and that has not been received yet.
#[repr(C)]
pub struct Packet {
    pub address: Cell<u64>,
    pub device: Cell<u64>,
    pub sender: Cell<ThreadKey>,
}

/// One slot of the cache in [`crate::out_of_scope`].
#[repr(C)]
pub struct OutOfScopeTask {
    pub tag: AtomicU64,
    pub cgroups: AtomicU64,
}

/// One slot of the cache in [`crate::new_programs`].
#[repr(C)]
pub struct RecentProgram {
    pub file: AtomicU64,
    pub run_at: AtomicU64,
}

#[inline(always)]
pub fn recent_programs(hash: u64) -> Option<&'static [RecentProgram; 2]> {
    RECENT_PROGRAMS.get((hash >> (64 - PROGRAM_BITS)) as u32)
}

#[inline(always)]
pub fn out_of_scope_slot(task: Task) -> Option<&'static OutOfScopeTask> {
    OUT_OF_SCOPE.get(task.global_tid() % OUT_OF_SCOPE_SLOTS as u32)
}

#[inline(always)]
pub fn control() -> Option<&'static Control> {
    CONTROL.get(0)
}

#[inline(always)]
pub fn cpu_state(cpu: u32) -> Option<&'static CpuState> {
    CPUS.get(cpu)
}

#[inline(always)]
pub fn switch_slot(index: u32) -> Option<&'static mut SwitchSlot> {
    // SAFETY: only `sched_switch` on the slot's own CPU writes to it, and the recorder reads it
    // only after it is published.
    SWITCH_RINGS.get_ptr_mut(index).map(|slot| unsafe { &mut *slot })
}

#[inline(always)]
pub fn is_scope_root(root: ScopeRoot) -> bool {
    SCOPE.get_ptr(root).is_some()
}

#[inline(always)]
pub fn replace_scope_root(old: ScopeRoot, new: ScopeRoot) {
    let _ = SCOPE.remove(old);
    // If the insertion fails, the recorder finds the cgroup missing and reports a gap.
    let _ = SCOPE.insert(new, 1, 0);
}

#[inline(always)]
pub fn expected_root(name: &GroupName) -> Option<&'static Cell<ScopeRoot>> {
    // SAFETY: a `Cell` has the layout of its content, and the entry outlives the program's run.
    EXPECTED_CGROUPS.get_ptr_mut(name).map(|root| unsafe { &*root.cast() })
}

/// Returns the one slot in which a packet at this address is remembered. The verifier allows no
/// arithmetic on a pointer, so the address must have been stored in a map and read back.
#[inline(always)]
pub fn packet_slot(address: u64) -> Option<&'static Packet> {
    PACKETS.get((address.wrapping_mul(GOLDEN_RATIO) >> (64 - PACKET_BITS)) as u32)
}

#[inline(always)]
pub fn description(program: Program) -> Option<&'static mut Description> {
    // SAFETY: see `Program`.
    DESCRIPTIONS.get_ptr_mut(program as u32).map(|buffer| unsafe { &mut *buffer })
}

#[inline(always)]
pub fn exec_buffer() -> Option<&'static mut ExecBuffer> {
    // SAFETY: only the exec program uses it, and the kernel never nests a program in itself.
    EXECS.get_ptr_mut(0).map(|buffer| unsafe { &mut *buffer })
}

/// Returns the task's storage. If there is none and `initial` is given, it is created with that
/// value.
#[inline(always)]
pub fn storage(task: Task, initial: Option<&Thread>) -> Option<&'static Thread> {
    let map = (&raw const THREADS).cast_mut().cast();
    let (value, flags) = match initial {
        Some(thread) => (ptr::from_ref(thread), BPF_LOCAL_STORAGE_GET_F_CREATE),
        None => (ptr::null(), 0),
    };
    // SAFETY: the storage outlives the program's run, and every field of it is a `Cell`.
    unsafe {
        helpers::bpf_task_storage_get(map, task.0.0 as _, value as _, flags.into())
            .cast::<Thread>()
            .as_ref()
    }
}

/// A BPF ring buffer.
#[derive(Clone, Copy)]
pub struct Ring(pub(super) *mut c_void);

impl Ring {
    #[inline(always)]
    pub fn of(cpu: u32) -> Option<Self> {
        RINGS.get(cpu).map(|ring| Self(ptr::from_ref(ring).cast_mut().cast()))
    }

    #[inline(always)]
    pub fn of_groups() -> Self {
        Self((&raw const GROUPS).cast_mut().cast())
    }

    #[inline(always)]
    pub fn used(self) -> u64 {
        // SAFETY: the pointer is a ring buffer map.
        unsafe { helpers::bpf_ringbuf_query(self.0, BPF_RB_AVAIL_DATA.into()) }
    }

    #[inline(always)]
    pub fn write(self, record: Bytes, wake_reader: bool) -> bool {
        let flags = if wake_reader { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
        // SAFETY: the verifier checks the buffer.
        unsafe {
            helpers::bpf_ringbuf_output(self.0, record.data as _, record.len as u64, flags.into())
                == 0
        }
    }
}
