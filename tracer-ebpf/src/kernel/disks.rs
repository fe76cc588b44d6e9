//! Reads bios and requests, and holds the maps that remember who caused them.

use aya_ebpf::btf_maps::{Array, LruHashMap};
use aya_ebpf::macros::btf_map;
use core::sync::atomic::AtomicU64;
use tracer_common::disks::DiskRequest;
use tracer_common::records::ThreadKey;

use super::{Object, Task, field, read_kernel, setting};

const PF_WQ_WORKER: u32 = 0x20;
/// A kernel thread with this flag writes to files for others, as a loop device's worker and `nfsd` do.
const PF_LOCAL_THROTTLE: u32 = 0x10_0000;
const DEVICE_SLOTS: usize = 4096;

/// By a bio's address: the record of the request that it will begin. Entries are overwritten and not
/// removed, since the kernel soon reuses an address.
#[btf_map]
static BIOS: LruHashMap<u64, DiskRequest, 16384> = LruHashMap::new();

/// By the address of a file's `address_space`: who last dirtied one of its pages.
#[btf_map]
static WRITERS: LruHashMap<u64, Cause, 32768> = LruHashMap::new();

/// By the id of a device's queue: when the scope last used it.
#[btf_map]
static DEVICES: Array<AtomicU64, DEVICE_SLOTS> = Array::new();

macro_rules! offset {
    ($name:ident) => {
        setting!(disks.requests.$name)
    };
}

/// The values of the fields of [`DiskRequest`] that say who caused it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Cause {
    pub key: ThreadKey,
    pub origin: u8,
    pub flags: u8,
    pub _pad: u16,
}

/// Reads a field of the structure at an address that the verifier knows no type for.
#[inline(always)]
pub fn read_at<T: Copy + Default>(address: u64, offset: u32) -> T {
    read_kernel(address.wrapping_add(offset.into()))
}

#[derive(Clone, Copy)]
pub struct Bio(pub Object);

impl Bio {
    #[inline(always)]
    pub fn op(self) -> u8 {
        self.0.get::<u32>(offset!(bio_flags)) as u8
    }

    #[inline(always)]
    pub fn is_metadata(self) -> bool {
        self.0.get::<u32>(offset!(bio_flags)) & offset!(metadata_flag) != 0
    }

    #[inline(always)]
    pub fn bytes(self) -> u32 {
        self.0.get(offset!(bio_bytes))
    }

    #[inline(always)]
    pub fn queue(self) -> Queue {
        Queue(self.0.follow(offset!(bio_device)).follow(offset!(device_queue)))
    }

    /// Returns the address of the bio that this one was split from, to which `bio_chain` points it.
    #[inline(always)]
    pub fn parent(self) -> u64 {
        self.0.get(offset!(bio_private))
    }

    /// Returns the address of the `address_space` of its first page. It may only be called if the
    /// setting `read_kernel` is on.
    #[inline(always)]
    pub fn mapping(self) -> u64 {
        let index: u32 = self.0.get(offset!(bio_index));
        let vectors: u64 = read_at(self.0.address(), offset!(bio_vectors));
        let vector = vectors.wrapping_add(u64::from(index) * u64::from(offset!(vector_size)));
        let page: u64 = read_at(vector, offset!(vector_page));
        // A page within a folio has a pointer to the first. Some kernels keep a mask there instead.
        let head = match read_at::<u64>(page, offset!(page_head)) {
            link if link & 1 == 0 => page,
            link if link >> 32 == u64::from(u32::MAX) => page & link,
            link => link - 1,
        };
        read_at(head, offset!(page_mapping))
    }
}

/// Returns whether an `address_space` is that of a block device, and not of a file.
#[inline(always)]
pub fn is_of_a_device(mapping: u64) -> bool {
    const S_IFMT: u16 = 0o170_000;
    const S_IFBLK: u16 = 0o060_000;
    read_at::<u16>(read_at(mapping, offset!(mapping_inode)), offset!(inode_mode)) & S_IFMT
        == S_IFBLK
}

#[derive(Clone, Copy)]
pub struct Request(pub Object);

impl Request {
    /// Returns `None` for the flush that the kernel sends for other requests, which complete after it.
    #[inline(always)]
    pub fn first_bio(self) -> Option<u64> {
        let bio = self.0.follow(offset!(request_bio));
        (!bio.is_null()).then(|| bio.address())
    }

    #[inline(always)]
    pub fn op(self) -> u8 {
        self.0.get::<u32>(offset!(request_flags)) as u8
    }

    #[inline(always)]
    pub fn bytes_left(self) -> u32 {
        self.0.get(offset!(request_bytes))
    }

    /// Returns when the request was made, or 0 if the device keeps no statistics.
    #[inline(always)]
    pub fn made_at(self) -> u64 {
        self.0.get(offset!(request_start))
    }

    #[inline(always)]
    pub fn queue(self) -> Queue {
        Queue(self.0.follow(offset!(request_queue)))
    }
}

/// A device's `request_queue`.
#[derive(Clone, Copy)]
pub struct Queue(pub Object);

impl Queue {
    #[inline(always)]
    pub fn id(self) -> u32 {
        self.0.get(offset!(queue_id))
    }

    /// Returns the four bytes of the device's name that begin at `4 * index`.
    #[inline(always)]
    pub fn name_part(self, index: u32) -> [u8; 4] {
        self.0.follow(offset!(queue_disk)).get::<u32>(offset!(disk_name) + 4 * index).to_ne_bytes()
    }

    #[inline(always)]
    pub fn used_by_scope_at(self) -> Option<&'static AtomicU64> {
        DEVICES.get(self.id() % DEVICE_SLOTS as u32)
    }
}

impl Task {
    #[inline(always)]
    pub fn is_worker(self) -> bool {
        let flags: u32 = field!(self.0, task_flags);
        flags & PF_WQ_WORKER != 0
    }

    #[inline(always)]
    pub fn writes_for_others(self) -> bool {
        let flags: u32 = field!(self.0, task_flags);
        flags & PF_LOCAL_THROTTLE != 0
    }
}

#[inline(always)]
pub fn pending_request(bio: u64) -> Option<&'static mut DiskRequest> {
    // SAFETY: the kernel passes a bio from one stage to the next, so one program has it at a time.
    BIOS.get_ptr_mut(bio).map(|request| unsafe { &mut *request })
}

/// Works like [`pending_request`], but makes an entry that is [`DiskRequest::DONE`] if there is none.
#[inline(always)]
pub fn request_slot(bio: u64) -> Option<&'static mut DiskRequest> {
    pending_request(bio).or_else(|| {
        let _ = BIOS.insert(bio, DiskRequest::UNSEEN, 0);
        pending_request(bio)
    })
}

#[inline(always)]
pub fn last_writer(mapping: u64) -> Option<Cause> {
    // SAFETY: the entry outlives the program's run, and is one aligned word.
    WRITERS
        .get_ptr(mapping)
        .map(|it| unsafe { core::mem::transmute::<u64, Cause>(it.cast::<u64>().read_volatile()) })
}

#[inline(always)]
pub fn set_last_writer(mapping: u64, writer: Cause) {
    if last_writer(mapping).is_none_or(|it| it.key != writer.key || it.flags != writer.flags) {
        let _ = WRITERS.insert(mapping, writer, 0);
    }
}
