//! The waits that a lack of memory causes, and the cgroup whose limit is behind them.

use bytemuck::{Pod, Zeroable};

use crate::records::ThreadKey;

/// Why memory makes a thread block.
pub mod stall {
    pub const NONE: u8 = 0;
    /// It blocks while it reclaims.
    pub const RECLAIM: u8 = 1;
    /// The kernel counts it as a memory stall, and it waits for a read.
    pub const THRASHING: u8 = 2;
    /// It reads again what its cgroup's limit has evicted, and the kernel counts no stall.
    pub const REFAULT: u8 = 3;
    pub const SWAP: u8 = 4;
    /// The kernel counts it as a memory stall, and it sleeps as `memory.high` makes a thread do.
    pub const PENALTY: u8 = 5;
    /// It is any other memory stall.
    pub const OTHER: u8 = 6;
    /// `balance_dirty_pages` makes it pause.
    pub const DIRTY_PAGES: u8 = 7;
}

/// From now on, this is the cgroup whose limit makes the thread reclaim and read. The names along its
/// path follow, leaf first. There are none if no limit does.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MemoryLimit {
    pub ts: u64,
    pub kind: u8,
    /// The limit is `memory.high`.
    pub is_high: u8,
    pub _pad: [u8; 2],
    pub key: ThreadKey,
}

/// Offsets in the kernel's structures, as in [`crate::settings::Layout`]. One that the kernel lacks
/// is [`crate::settings::ABSENT`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MemoryLayout {
    /// The run queue's total of stolen time.
    pub rq_steal: u32,
    pub task_in_memstall_bit: u32,
    /// The pointer to the task's memory cgroup. If this is present, so are the next five.
    pub css_set_memory: u32,
    pub css_parent: u32,
    /// The pages that a memory cgroup uses, has used at most, and may use.
    pub memcg_usage: u32,
    pub memcg_peak: u32,
    pub memcg_max: u32,
    pub memcg_high: u32,
    /// If this is present, so are all below but the last.
    pub bio_operation: u32,
    pub bio_bytes: u32,
    pub bio_vectors: u32,
    pub vector_page: u32,
    pub folio_flags: u32,
    pub folio_mapping: u32,
    pub folio_index: u32,
    /// The numbers of two bits in a folio's flags.
    pub swap_backed_flag: u32,
    pub up_to_date_flag: u32,
    pub page_shift: u32,
    pub mapping_inode: u32,
    pub mapping_root: u32,
    pub node_shift: u32,
    pub node_count: u32,
    pub node_values: u32,
    pub node_slots: u32,
    /// The offset of `pause` among the arguments of the tracepoint `balance_dirty_pages`.
    pub dirty_pause: u32,
    pub _pad: u32,
}
