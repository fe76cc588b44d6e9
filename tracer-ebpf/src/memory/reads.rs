//! Recognises reads from swap, and reads of file pages that a cgroup's limit has evicted.
//!
//! The kernel counts a refault as a stall only if the page was on the active list, which misses most
//! of a file that is read over and over. But eviction leaves a *shadow entry* in the file's page
//! cache. The entries of the pages being read are gone by now, so those around them are the evidence.

use super::{limit, peek};
use crate::kernel::{LimitUse, Object, Task, read_kernel, setting};
use crate::storage::{Paging, Thread};

/// `REQ_OP_MASK`. The operation of a read is 0.
const OPERATION: u32 = 0xff;
/// `XA_CHUNK_SIZE`.
const SLOTS: u64 = 64;
/// A tree of this many levels covers 256 TiB.
const MAX_LEVELS: usize = 6;
/// These bits of `folio.mapping` are set for memory that belongs to no file.
const MAPPING_FLAGS: u64 = 3;

/// What the page cache says of the pages near a read.
mod past {
    pub const UNKNOWN: u32 = 0;
    pub const NEVER_READ: u32 = 1;
    pub const EVICTED: u32 = 2;
}

/// Handles `block_bio_queue`, which runs in the thread that submits the request.
#[inline(always)]
pub fn submitted(bio: Object) {
    let task = Task::current();
    let Some(thread) = Thread::of(task).filter(|thread| thread.in_scope.get()) else { return };
    let Paging { reading, reclaiming, .. } = &thread.paging;
    if bio.get::<u32>(setting!(memory.bio_operation)) & OPERATION != 0 {
        if reading.get() == Paging::SWAP_JUST_NOW && !reclaiming.get() {
            reading.set(Paging::SWAP);
        }
        return;
    }
    let vectors: u64 = read_kernel(bio.address() + u64::from(setting!(memory.bio_vectors)));
    let folio: u64 = peek!(vectors, vector_page);
    let (flags, mapping): (u64, u64) = (peek!(folio, folio_flags), peek!(folio, folio_mapping));
    let is_swap = flags >> setting!(memory.swap_backed_flag) & 1 != 0;
    // Direct I/O reads into pages that already have contents.
    if flags >> setting!(memory.up_to_date_flag) & 1 != 0
        || !is_swap && (mapping == 0 || mapping & MAPPING_FLAGS != 0)
    {
        return reading.set(Paging::NOTHING);
    }
    let found = limit::reached(task);
    limit::report(thread, found, LimitUse::Read);
    if is_swap {
        return reading.set(Paging::SWAP_JUST_NOW);
    }
    if found == 0 {
        return reading.set(Paging::NOTHING);
    }
    let pages = bio.get::<u32>(setting!(memory.bio_bytes)) >> setting!(memory.page_shift);
    let first: u64 = peek!(folio, folio_index);
    match past_of(mapping, first.wrapping_add(pages.into())) {
        past::EVICTED => reading.set(Paging::EVICTED),
        // Readahead fills whole nodes, and only its last request has absent pages after it.
        past::UNKNOWN if reading.get() == Paging::EVICTED => {}
        _ => reading.set(Paging::NOTHING),
    }
}

/// Returns the [`past`] of most of the absent pages in the node of the `xarray` that has `index`.
#[inline(never)]
fn past_of(mapping: u64, index: u64) -> u32 {
    let inode: u64 = peek!(mapping, mapping_inode);
    let size: u64 = read_kernel(inode.wrapping_add(setting!(layout.inode_size).into()));
    let last = size.saturating_sub(1) >> setting!(memory.page_shift);
    let index = index.min(last);
    let mut entry: u64 = peek!(mapping, mapping_root);
    for level in 0..MAX_LEVELS {
        // As in `xa_is_value` and `xa_is_node`.
        if entry & 1 != 0 {
            return past::EVICTED;
        } else if entry == 0 {
            return past::NEVER_READ;
        } else if entry & 3 != 2 || entry <= 4096 {
            break;
        }
        let node = entry - 2;
        let shift: u8 = peek!(node, node_shift);
        let slot = index >> (shift & 63);
        if level == 0 && slot >= SLOTS {
            return past::NEVER_READ;
        }
        if shift == 0 {
            let (used, shadows): (u8, u8) = (peek!(node, node_count), peek!(node, node_values));
            let in_file = (last - (index & !(SLOTS - 1)) + 1).min(SLOTS);
            return match (u64::from(shadows), in_file.saturating_sub(used.into())) {
                (0, 0) => past::UNKNOWN,
                (shadows, empty) if shadows > empty => past::EVICTED,
                _ => past::NEVER_READ,
            };
        }
        entry = peek!(node.wrapping_add(slot % SLOTS * 8), node_slots);
    }
    past::UNKNOWN
}
