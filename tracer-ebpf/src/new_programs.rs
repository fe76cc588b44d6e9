//! Wakes the recorder when the scope runs a program whose file it may not have open.
//!
//! A program can end and be deleted long before the next poll, as the tests of `configure` are. The
//! programs that a build runs over and over are open already, and wake nobody.

use tracer_common::settings::ABSENT;
use tracer_common::shared::NEW_PROGRAM_SLOTS;

use crate::kernel::{self, Object, SharedWord, field, follow, setting};
use crate::ring;

/// The recorder keeps a file open for at least this many nanoseconds after its last use.
const KEPT_OPEN: u64 = 2_000_000_000;
/// The bits above these are flags, such as `I_CTIME_QUERIED`.
const NANOSECONDS: u32 = (1 << 30) - 1;

/// Notes an exec. Two CPUs may write a slot at once, which at worst costs one more wakeup.
#[inline(always)]
pub fn note(binprm: Object, pid: u32, ts: u64) {
    let file = identity(follow!(follow!(binprm, binprm_file), file_inode));
    let (Some([first, second]), Some(control)) = (kernel::recent_programs(file), kernel::control())
    else {
        return;
    };
    let is_first = first.file.read() == file
        || second.file.read() != file && first.run_at.read() <= second.run_at.read();
    let slot = if is_first { first } else { second };
    let is_open = slot.file.read() == file && ts < slot.run_at.read() + KEPT_OPEN;
    slot.file.write(file);
    slot.run_at.write(ts);
    if !is_open {
        // The ring's lock orders this store before the wakeup.
        control.new_programs[pid as usize % NEW_PROGRAM_SLOTS].write(pid.into());
        ring::send_wakeup(ts);
    }
}

/// Returns a hash that changes when the file is written or renamed, or another gets its number.
#[inline(always)]
fn identity(inode: Object) -> u64 {
    let number: u64 = field!(inode, inode_number);
    let generation: u32 = field!(inode, inode_generation);
    let changed: u32 =
        if setting!(layout.inode_changed) == ABSENT { 0 } else { field!(inode, inode_changed) };
    // A ctime is only as fine as the timer's tick.
    let size: u64 = field!(inode, inode_size);
    let mix = |hash: u64, word: u64| (hash ^ word).wrapping_mul(kernel::GOLDEN_RATIO);
    mix(mix(mix(0, number), size), u64::from(changed & NANOSECONDS) << 32 | u64::from(generation))
}
