//! Finds the file that is mapped at an address.
//!
//! `bpf_find_vma` needs the `mmap_lock`, and so fails when that is contended. This walks the maple
//! tree with no lock, and checks the result instead.

use tracer_common::settings::ABSENT;
use tracer_common::wait_objects::{WaitObject, call};

use super::kernel_stack;
use crate::kernel::{self, ObjectSearch, kernel_word, setting, word_at};

/// The kinds of node, from `enum maple_type`. A pointer to a node has its kind in the low byte.
const LEAF: u64 = 1;
const GAP_RANGE: u64 = 3;
/// Each step compares one pivot, and no tree is deeper than eight nodes of sixteen.
const MAX_STEPS: usize = 128;
const VM_MAYSHARE: u64 = 0x80;

#[inline(always)]
pub fn find_file(search: &mut ObjectSearch) {
    if setting!(objects.mm_tree_root) == ABSENT {
        return;
    }
    search.address = search.object.arguments[0];
    if search.object.call == call::FAULT {
        kernel_stack::find_fault(search);
    }
    let mm = word_at!(search.task, layout.task_mm);
    (search.cursor, search.index) = (word_at!(mm, objects.mm_tree_root), 0);
    kernel::repeat(MAX_STEPS, || descend(search));
    let vma = search.vma;
    if vma == 0 || word_at!(vma, objects.vma_mm) != mm {
        return;
    }
    let start = word_at!(vma, objects.vma_start);
    if search.address < start || search.address >= word_at!(vma, objects.vma_end) {
        return;
    }
    if search.object.call == call::FUTEX && word_at!(vma, objects.vma_flags) & VM_MAYSHARE == 0 {
        search.object.flags |= WaitObject::PRIVATE;
    } else if search.object.call != call::FAULT || vma == search.found {
        let first = word_at!(vma, objects.vma_page) << (setting!(objects.page_shift) & 63);
        search.object.offset = first.wrapping_add(search.address - start);
        search.file = word_at!(vma, objects.vma_file);
    }
}

/// Compares the address with one pivot. Returns whether there is further to go.
#[inline(always)]
fn descend(search: &mut ObjectSearch) -> bool {
    let (node, kind, index) = (search.cursor & !0xff, search.cursor >> 3 & 0xf, search.index);
    if node == 0 {
        return false;
    }
    let (slots, pivots) = match kind {
        GAP_RANGE => (setting!(objects.gap_range_slots), setting!(objects.gap_range_pivot_count)),
        _ => (setting!(objects.range_slots), setting!(objects.range_pivot_count)),
    };
    // A pivot is the last address of its slot. The last slot has none, or one of 0.
    let pivot = word_at!(node + 8 * index, objects.node_pivots);
    if index < pivots.into() && pivot != 0 && pivot < search.address {
        search.index = index + 1;
        return true;
    }
    let entry = kernel_word(node + u64::from(slots) + 8 * index);
    (search.cursor, search.index) = (entry, 0);
    if kind == LEAF {
        search.vma = entry;
    }
    kind != LEAF
}
