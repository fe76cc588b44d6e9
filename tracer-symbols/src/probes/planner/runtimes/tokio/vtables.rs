//! Finds the vtables of tokio's tasks. Each is seven functions and then three offsets into a task.

use std::array;

use super::code::Code;
use super::{STARTS_POLL, find_text, scan};

const FUNCTIONS: usize = 7;
const WORDS: usize = FUNCTIONS + 3;
/// A task's header has at least a state, a link, its vtable and its owner.
const HEADER_BYTES: u64 = 32;
/// No future is aligned to more than a page, or takes more than a gigabyte.
const MAX_ALIGNMENT: u64 = 4096;
const MAX_TASK_BYTES: u64 = 1 << 30;
const MAX_SCHEDULER_BYTES: u64 = 64;
/// A build that inlines nothing has so many calls between a poll and [`STARTS_POLL`].
const MAX_CALLS: usize = 5;

#[derive(Clone, Copy)]
pub(super) struct Vtable {
    pub address: u64,
    pub poll: u64,
    pub schedule: u64,
    pub dealloc: u64,
    pub shutdown: u64,
    pub id_offset: u16,
    /// Whether its tasks run on the blocking pool. Every other scheduler is a single pointer.
    pub is_blocking: bool,
}

pub(super) fn find(code: &Code) -> Vec<Vtable> {
    let image = code.image;
    let mut found = Vec::new();
    // Constants with pointers in them are in the second section if the program is not relocatable.
    for section in [&b".data.rel.ro"[..], b".rodata"] {
        scan(image.file, &image.elf, section, 8 * (WORDS as u64 - 1), |start, bytes| {
            for (index, words) in bytes.as_chunks::<8>().0.array_windows::<WORDS>().enumerate() {
                let offsets = array::from_fn(|it| u64::from_le_bytes(words[FUNCTIONS + it]));
                found.extend(read(code, start.wrapping_add(8 * index as u64), offsets));
            }
        });
    }
    let starts_poll = find_text(image.file, &image.elf, STARTS_POLL);
    found.retain(|vtable| {
        code.is_in(vtable.poll, "tokio::runtime::task::raw::poll")
            || code.uses(vtable.poll, MAX_CALLS, &starts_poll)
    });
    found
}

fn read(code: &Code, address: u64, [trailer, scheduler, id]: [u64; 3]) -> Option<Vtable> {
    let is_task = (HEADER_BYTES..=MAX_ALIGNMENT).contains(&scheduler)
        && (scheduler..=scheduler + MAX_SCHEDULER_BYTES).contains(&id)
        && (id + 8..MAX_TASK_BYTES).contains(&trailer)
        && (trailer | scheduler | id).is_multiple_of(8);
    if !is_task {
        return None;
    }
    let function = |index: u64| {
        code.image.pointer(address.wrapping_add(8 * index)).filter(|&it| code.is_function(it))
    };
    let functions: Vec<u64> = (0..FUNCTIONS as u64).map(function).collect::<Option<_>>()?;
    let &[poll, schedule, dealloc, .., shutdown] = &functions[..] else { return None };
    let (id_offset, is_blocking) = (id as u16, id - scheduler != 8);
    Some(Vtable { address, poll, schedule, dealloc, shutdown, id_offset, is_blocking })
}
