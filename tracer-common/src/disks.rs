//! The records of disk requests, and the offsets from which the eBPF programs fill them.
//!
//! A *bio* is what a file system submits, and a *request* is what a device is given: the kernel
//! splits and merges bios to make requests. An *I/O cgroup* is one of the `io` or `blkio` controller,
//! and records identify it by the low half of its serial number.

use bytemuck::{Pod, Zeroable};

use crate::records::ThreadKey;

/// The requests of others are recorded for this many nanoseconds after the scope has used a device.
pub const LINGER: u64 = 3_000_000_000;

/// The values of [`DiskRequest::op`], which are the kernel's `req_op`.
pub mod op {
    pub const READ: u8 = 0;
    pub const WRITE: u8 = 1;
    pub const DISCARD: u8 = 3;
    /// Requests from this value on are commands of a driver, and not I/O.
    pub const FIRST_PRIVATE: u8 = 34;
}

/// The values of [`DiskRequest::origin`].
pub mod origin {
    pub const UNKNOWN: u8 = 0;
    pub const TASK: u8 = 1;
    pub const WRITEBACK: u8 = 2;
    pub const JOURNAL: u8 = 3;
    pub const KERNEL: u8 = 4;
}

/// A request that completed at `ts`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct DiskRequest {
    pub ts: u64,
    pub kind: u8,
    pub op: u8,
    pub origin: u8,
    /// The constants below.
    pub flags: u8,
    /// The thread that caused it, or [`ThreadKey::NONE`].
    pub key: ThreadKey,
    /// When its first bio entered the block layer.
    pub queued: u64,
    /// When the driver got it, or 0.
    pub issued: u64,
    pub bytes: u32,
    /// Its I/O cgroup, or 0.
    pub cgroup: u32,
    /// If a limit held it back, the [`DiskLimit::device`] of that limit. Otherwise 0.
    pub limited_on: u32,
    pub _pad: u32,
    /// The device's name, padded with NULs.
    pub device: [[u8; 4]; 4],
}

impl DiskRequest {
    /// The scope caused it.
    pub const IN_SCOPE: u8 = 1;
    /// Its cgroup may belong to tasks outside the recorder's PID namespace.
    pub const PRIVATE_CGROUP: u8 = 2;
    /// It has been reported, so what is known of its bio is not true of the next at that address.
    pub const DONE: u8 = 4;

    /// What is known of a bio whose submission was not seen.
    pub const UNSEEN: Self = Self {
        flags: Self::DONE,
        ts: 0,
        kind: 0,
        op: 0,
        origin: origin::UNKNOWN,
        key: ThreadKey::NONE,
        queued: 0,
        issued: 0,
        bytes: 0,
        cgroup: 0,
        limited_on: 0,
        _pad: 0,
        device: [[0; 4]; 4],
    };
}

/// Names an I/O cgroup. The names along its path follow, as they do a task's description.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct DiskCgroup {
    pub ts: u64,
    pub kind: u8,
    pub _pad: [u8; 3],
    pub cgroup: u32,
}

/// The limit that has just released a bio of `cgroup`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct DiskLimit {
    pub ts: u64,
    pub kind: u8,
    pub is_write: u8,
    pub _pad: [u8; 2],
    /// The id of the device's queue, plus 1.
    pub device: u32,
    pub cgroup: u32,
    /// The cgroup that has the limit: `cgroup` or an ancestor.
    pub holder: u32,
    /// Bytes and requests a second. All bits are set in one that is not limited.
    pub bps: u64,
    pub iops: u32,
    pub _pad2: u32,
}

/// Offsets in bytes. The recorder's `kernel/bpf/disks.rs` has the kernel's name for each. A part that
/// this kernel lacks is all zeros.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct DiskLayout {
    pub requests: RequestLayout,
    pub cgroups: IoCgroupLayout,
    pub limits: LimitLayout,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RequestLayout {
    pub is_known: u32,
    pub request_queue: u32,
    pub request_bio: u32,
    pub request_flags: u32,
    pub request_bytes: u32,
    pub request_start: u32,
    pub queue_id: u32,
    pub queue_disk: u32,
    pub disk_name: u32,
    pub bio_device: u32,
    pub bio_flags: u32,
    pub bio_bytes: u32,
    pub bio_index: u32,
    pub bio_vectors: u32,
    pub bio_private: u32,
    pub device_queue: u32,
    pub vector_size: u32,
    pub vector_page: u32,
    pub page_head: u32,
    pub page_mapping: u32,
    /// The mask of `REQ_META`.
    pub metadata_flag: u32,
    pub mapping_inode: u32,
    pub inode_mode: u32,
    pub _pad: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct IoCgroupLayout {
    pub is_known: u32,
    /// The pointer to the I/O cgroup in a `css_set`.
    pub set_io: u32,
    pub css_serial: u32,
    /// A bio's `blkcg_gq`, which stands for one cgroup on one device.
    pub bio_group: u32,
    pub group_cgroup: u32,
    pub _pad: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct LimitLayout {
    pub is_known: u32,
    pub task_kthread: u32,
    pub kthread_worker: u32,
    pub worker_work: u32,
    /// A device's `throtl_data`.
    pub queue_throttle: u32,
    pub throttle_work: u32,
    pub throttle_queue: u32,
    pub throttle_line: u32,
    pub group_policies: u32,
    pub policy_count: u32,
    /// The fields of a `throtl_grp`, which has the limits of one `blkcg_gq`.
    pub limits_group: u32,
    pub limits_throttle: u32,
    pub limits_line: u32,
    pub limits_parent_line: u32,
    /// The limits for reads, and those for writes.
    pub limits_bps: [u32; 2],
    pub limits_iops: [u32; 2],
}

const _: () = {
    assert!(size_of::<DiskRequest>() == 64);
    assert!(size_of::<DiskLayout>().is_multiple_of(8));
};
