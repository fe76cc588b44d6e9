//! The buffers in which the records of memory limits are built, and the path of a limit's cgroup.

use aya_ebpf::btf_maps::PerCpuArray;
use aya_ebpf::macros::btf_map;
use tracer_common::memory::MemoryLimit;
use tracer_common::records::MAX_CGROUP_PATH;

use super::{at_most, read_kernel, read_kernel_string, read_opaque, setting};

#[btf_map]
static LIMIT_BUFFERS: PerCpuArray<LimitBuffer, { LimitUse::Read as usize + 1 }> =
    PerCpuArray::new();

/// Selects a buffer. Programs can interrupt each other but never themselves, so each has its own.
#[derive(Clone, Copy)]
pub enum LimitUse {
    CgroupReclaim,
    HostReclaim,
    Read,
}

#[repr(C)]
pub struct LimitBuffer {
    pub record: MemoryLimit,
    /// The path has spare space for one more name, which is at most 255 bytes.
    pub path: [u8; MAX_CGROUP_PATH + 256],
    pub path_len: usize,
    /// The address of the `kernfs_node` whose name comes next.
    pub node: u64,
}

#[inline(always)]
pub fn limit_buffer(user: LimitUse) -> Option<&'static mut LimitBuffer> {
    // SAFETY: see `LimitUse`.
    LIMIT_BUFFERS.get_ptr_mut(user as u32).map(|buffer| unsafe { &mut *buffer })
}

/// Appends the name of a `kernfs_node` to a cgroup's path, and moves to its parent. Returns false at
/// the root.
#[inline(always)]
pub fn add_cgroup_name(
    node: &mut u64,
    path: &mut [u8; MAX_CGROUP_PATH + 256],
    path_len: &mut usize,
) -> bool {
    let own = *node;
    *node = read_kernel(own.wrapping_add(setting!(layout.kernfs_parent).into()));
    if *node == 0 {
        return false;
    }
    let name = read_kernel(own.wrapping_add(setting!(layout.kernfs_name).into()));
    let len = at_most::<MAX_CGROUP_PATH>(read_opaque(path_len));
    *path_len = len + read_kernel_string(&mut path[len..len + 256], name);
    true
}
