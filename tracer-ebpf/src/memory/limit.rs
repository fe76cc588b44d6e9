//! Finds the cgroup that is at its memory limit, and tells the recorder when that changes.
//!
//! Only recent kernels pass the cgroup to reclaim's tracepoint, and nothing passes it to a read. So it
//! is found by its counters, which cgroup v1 and v2 share.

use tracer_common::memory::MemoryLimit;
use tracer_common::records::{MAX_CGROUP_PATH, class, kind};
use tracer_common::settings::ABSENT;
use tracer_common::throttling::MAX_DEPTH;

use super::peek;
use crate::kernel::{self, Bytes, LimitUse, Task, at_most, read_kernel, setting};
use crate::ring;
use crate::storage::Thread;

/// A charge can be refused this many pages below the limit, which is two huge pages.
const MAX_CHARGE: u64 = 1024;
/// Reclaim leaves a cgroup below its limit, by up to the limit divided by this.
const SLACK_DIVISOR: u64 = 8;
/// This bit of a cgroup's address says that the limit is `memory.high`.
const IS_HIGH: u64 = 1;

/// Returns the address of the task's cgroup, or of an ancestor, that has reached its limit and is
/// still near it. Of several it is the nearest. Returns 0 if there is none.
#[inline(never)]
pub fn reached(task: Task) -> u64 {
    if setting!(memory.css_set_memory) == ABSENT {
        return 0;
    }
    let own = task.cgroups().address() + u64::from(setting!(memory.css_set_memory));
    let (mut cgroup, mut found, mut least_room) = (read_kernel::<u64>(own), 0, u64::MAX);
    kernel::repeat(MAX_DEPTH, || {
        let (max, high): (u64, u64) = (peek!(cgroup, memcg_max), peek!(cgroup, memcg_high));
        let (usage, peak): (u64, u64) = (peek!(cgroup, memcg_usage), peek!(cgroup, memcg_peak));
        let limit = max.min(high);
        let room = limit.saturating_sub(usage);
        if room < least_room
            && room <= MAX_CHARGE.max(limit / SLACK_DIVISOR)
            && limit.saturating_sub(peak) <= MAX_CHARGE.min(limit / SLACK_DIVISOR)
        {
            (found, least_room) = (cgroup | if high < max { IS_HIGH } else { 0 }, room);
        }
        cgroup = peek!(cgroup, css_parent);
        cgroup != 0
    });
    found
}

/// Sends what [`reached`] has `found`, unless the recorder knows it. If the record does not fit, the
/// next call tries again.
#[inline(never)]
pub fn report(thread: &Thread, found: u64, user: LimitUse) {
    if found == 0 && thread.paging.limit.get() == 0 {
        return;
    }
    let cgroup: u64 =
        read_kernel((found & !IS_HIGH).wrapping_add(setting!(layout.css_cgroup).into()));
    let node: u64 = read_kernel(cgroup.wrapping_add(setting!(layout.cgroup_kn).into()));
    let id: u32 = read_kernel(node.wrapping_add(setting!(layout.kernfs_id).into()));
    let tag = if found == 0 { 0 } else { id << 1 | (found & IS_HIGH) as u32 };
    if tag == thread.paging.limit.get() || !thread.known.get() || !ring::is_intact(class::SCHED) {
        return;
    }
    let Some(buffer) = kernel::limit_buffer(user) else { return };
    let (ts, is_high) = (kernel::now(), (found & IS_HIGH) as u8);
    buffer.record =
        MemoryLimit { ts, kind: kind::MEMORY_LIMIT, is_high, _pad: [0; 2], key: thread.key };
    (buffer.node, buffer.path_len) = (if found == 0 { 0 } else { node }, 0);
    kernel::repeat(MAX_DEPTH + 1, || {
        kernel::add_cgroup_name(&mut buffer.node, &mut buffer.path, &mut buffer.path_len)
    });
    let whole = buffer.node == 0 && buffer.path_len <= MAX_CGROUP_PATH;
    let len = at_most::<MAX_CGROUP_PATH>(if whole { buffer.path_len } else { 0 });
    if ring::send(class::SCHED, ts, Bytes::prefix(&buffer.record, size_of::<MemoryLimit>() + len)) {
        thread.paging.limit.set(tag);
    }
}
