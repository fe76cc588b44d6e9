//! Finds structures on the kernel stack of a waiting thread.
//!
//! The search goes from the outermost frame inwards, so what is in use comes before what earlier
//! calls left. A word is only followed once its neighbours show that it is the pointer wanted.

use tracer_common::settings::ABSENT;

use crate::kernel::{self, ObjectSearch, kernel_word, setting, word_at};

/// How many words are searched. A file that is only in a register is saved by the innermost frames.
const WHOLE: usize = 512;
const OUTER: usize = 192;

/// Calls `is_it` with each address in turn, until it returns true.
#[inline(always)]
fn scan(search: &mut ObjectSearch, words: usize, is_it: impl Fn(&mut ObjectSearch, u64) -> bool) {
    (search.cursor, search.found) = (search.stack_top, 0);
    kernel::repeat(words, || {
        let at = search.cursor - 8;
        search.cursor = at;
        !is_it(search, at)
    });
}

#[inline(always)]
fn is_kernel_address(word: u64) -> bool {
    (word as i64) < 0
}

/// Returns whether the system call has a reference to the file, or to its socket.
#[inline(always)]
pub fn holds_file(search: &mut ObjectSearch) -> bool {
    search.address = word_at!(search.file, objects.file_private);
    scan(search, WHOLE, |search, at| {
        // A `struct fd` has flags in the low bits.
        let word = kernel_word(at) & !3;
        let is_it = is_kernel_address(word) && (word == search.file || word == search.address);
        search.found = is_it.into();
        is_it
    });
    search.found != 0
}

/// Looks for a `vm_fault`, since nothing else keeps the address of a page fault. It sets `address`,
/// and `found` to what should be the mapping.
#[inline(always)]
pub fn find_fault(search: &mut ObjectSearch) {
    scan(search, OUTER, |search, at| {
        let (address, shift) =
            (word_at!(at, objects.fault_address), setting!(objects.page_shift) & 63);
        let page = address >> shift << shift;
        if page as i64 <= 0 || page != word_at!(at, objects.fault_page) {
            return false;
        }
        (search.address, search.found) = (address, word_at!(at, objects.fault_vma));
        is_kernel_address(search.found)
    });
}

/// Returns the thread's request for a lock on the file, or 0. The thread's `wait_queue_entry` is the
/// only one in that request's queue.
#[inline(always)]
pub fn lock_request(search: &mut ObjectSearch) -> u64 {
    if setting!(objects.lock_waiters) == ABSENT {
        return 0;
    }
    scan(search, OUTER, |search, at| {
        if word_at!(at, objects.waiter_task) != search.task {
            return false;
        }
        let link = at + u64::from(setting!(objects.waiter_list));
        let queue = kernel_word(link);
        let request = queue.wrapping_sub(setting!(objects.lock_waiters).into());
        let is_it = queue == kernel_word(link + 8)
            && kernel_word(queue) == link
            && word_at!(request, objects.lock_file) == search.file;
        if is_it {
            search.found = request;
        }
        is_it
    });
    search.found
}
