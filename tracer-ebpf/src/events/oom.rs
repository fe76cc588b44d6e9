//! Reports the processes of the scope that the kernel kills for lack of memory.
//!
//! `mark_victim` alone is no proof: it also fires for a process that was dying anyway. A kill is a
//! SIGKILL from the kernel, and then that tracepoint for the same task. `__oom_kill_process` holds
//! the victim's lock over both, so they come on one CPU.

use tracer_common::events::OomKill;
use tracer_common::records::{MAX_CGROUP_PATH, class, kind};
use tracer_common::settings::ABSENT;

use super::{at, read};
use crate::kernel::{self, Bytes, OomBuffer, Task, at_most, read_opaque, setting};
use crate::ring;
use crate::storage::Thread;

const SIGKILL: u32 = 9;
const SEND_SIG_PRIV: u64 = 1;
const MAX_DEPTH: usize = 32;
/// A counter without a limit has `PAGE_COUNTER_MAX`, which is above this for any size of page.
const NO_LIMIT: u64 = 1 << 46;
/// A charge fails with up to this many pages to spare.
const CHARGE_SLACK: u64 = 128;

/// Prepares the record, while the victim still holds its memory.
#[inline(always)]
pub fn signalled(signal: u32, info: u64, task: Task) {
    if signal != SIGKILL {
        return;
    }
    let Some(buffer) = kernel::oom_buffer() else { return };
    buffer.victim = 0;
    // The verifier allows no comparison of a pointer with 1, unless it is read back as a number.
    buffer.at = info;
    kernel::barrier();
    if read_opaque(&buffer.at) != SEND_SIG_PRIV {
        return;
    }
    let Some(thread) = Thread::of(task).filter(|thread| thread.in_scope.get()) else { return };
    (buffer.victim, buffer.sender) = (task.global_tid(), Task::current().global_tid());
    (buffer.record.kind, buffer.record.key) = (kind::OOM_KILL, thread.key);
    (buffer.record.short_of, buffer.path_len) = (OomKill::UNKNOWN, 0);
    if setting!(read_kernel) != 0 && at!(css_set_memcg) != ABSENT {
        find_limit(task, buffer);
    }
}

/// `victim` is a global thread id.
#[inline(always)]
pub fn marked(victim: u32) {
    let Some(buffer) = kernel::oom_buffer() else { return };
    let is_killed = buffer.victim == victim && buffer.sender == Task::current().global_tid();
    buffer.victim = 0;
    if !is_killed || !ring::recording() {
        return;
    }
    let ts = kernel::now();
    buffer.record.ts = ts;
    let len = size_of::<OomKill>() + at_most::<MAX_CGROUP_PATH>(buffer.path_len);
    // The record is as rare and as urgent as an exit, so it gets the same room.
    if !ring::send(class::LIFECYCLE, ts, Bytes::prefix(&buffer.record, len)) {
        ring::lose(class::EVENTS, ts, false);
    }
}

/// No tracepoint names the cgroup. It is one of the victim's that has just counted an OOM event, and
/// is still full.
#[inline(always)]
fn find_limit(task: Task, buffer: &mut OomBuffer) {
    buffer.at = task.cgroups().follow(at!(css_set_memcg)).address();
    (buffer.fullest, buffer.room) = (0, u64::MAX);
    kernel::repeat(MAX_DEPTH, || check_cgroup(buffer));
    if buffer.at != 0 {
        return;
    }
    if buffer.fullest == 0 {
        buffer.record.short_of = OomKill::MACHINE;
    } else if buffer.room <= buffer.record.limit / 16 + CHARGE_SLACK {
        buffer.record.short_of = OomKill::CGROUP;
        let cgroup = read(buffer.fullest, setting!(layout.css_cgroup));
        buffer.at = read(cgroup, setting!(layout.cgroup_kn));
        kernel::repeat(MAX_DEPTH + 1, || {
            kernel::add_cgroup_name(&mut buffer.at, &mut buffer.path, &mut buffer.path_len)
        });
        if buffer.at != 0 || buffer.path_len > MAX_CGROUP_PATH {
            buffer.path_len = 0;
        }
    }
}

/// Checks one memory cgroup and moves to its parent. Returns false after the root.
#[inline(always)]
fn check_cgroup(buffer: &mut OomBuffer) -> bool {
    let memcg = read_opaque(&buffer.at);
    if read::<u64>(memcg, at!(memcg_ooms)) != 0 {
        check_counter(buffer, memcg, at!(memcg_memory));
        let root = read(read(memcg, setting!(layout.css_cgroup)), setting!(layout.cgroup_root));
        if read::<u32>(root, setting!(layout.cgroup_root_id)) != 0 {
            check_counter(buffer, memcg, at!(memcg_with_swap));
        }
    }
    buffer.at = read(memcg, at!(css_parent));
    buffer.at != 0
}

#[inline(always)]
fn check_counter(buffer: &mut OomBuffer, memcg: u64, counter: u32) {
    let limit: u64 = read(memcg, counter + at!(counter_max));
    let room = limit.saturating_sub(read(memcg, counter + at!(counter_usage)));
    if limit < NO_LIMIT && room < buffer.room {
        (buffer.fullest, buffer.room, buffer.record.limit) = (memcg, room, limit);
    }
}
