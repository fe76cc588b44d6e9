//! Observes the period timer and the slack timer, which distribute a cgroup's quota to its
//! throttled queues.
//!
//! A throttle can begin without any tracepoint firing, when a thread is put on a queue. But the
//! queue then stays on its task group's list until one of these timers ends the throttle, unless
//! the quota is changed.

use tracer_common::throttling::Throttled;

use super::{clock, throttles};
use crate::kernel::{
    self, CfsRq, MAX_LISTED, Object, QueueWalker, Task, TaskGroup, at_most, follow, read_kernel,
    read_opaque, setting,
};

/// Runs as any high-resolution timer begins. For a quota timer of a watched task group, it reports
/// the group's throttled queues and remembers them for [`ends`].
#[inline(always)]
pub fn begins(timer: Object) {
    // An eBPF program has no symbols for the timers' functions. But all task groups use the same
    // two, so they are compared with those of the current task's group.
    let function = setting!(throttling.timer_function);
    let any_group =
        follow!(Task::current().0, task_cfs_rq).follow(setting!(throttling.queue_group));
    let is = |offset: u32| any_group.get::<u64>(offset + function) == timer.get::<u64>(function);
    let (period, slack) =
        (setting!(throttling.group_period_timer), setting!(throttling.group_slack_timer));
    let offset = match () {
        () if is(period) => period,
        () if is(slack) => slack,
        () => return,
    };
    let (Some(refill), Some(walk)) = (kernel::refill(), kernel::queue_walk(QueueWalker::Timer))
    else {
        return;
    };
    // The verifier treats a pointer as a number once it has been stored in a map and read back.
    refill.group = timer.address();
    refill.group = read_opaque(&refill.group).wrapping_sub(offset.into());
    if !TaskGroup(refill.group).is_watched() {
        return;
    }
    (walk.wait.ts, walk.wait.since) = (kernel::now(), u64::MAX);
    (walk.cursor, refill.len) = (TaskGroup(refill.group).throttled_list(), 0);
    kernel::repeat(MAX_LISTED, || {
        walk.cursor = read_kernel(walk.cursor);
        if walk.cursor == 0 || walk.cursor == TaskGroup(refill.group).throttled_list() {
            return false;
        }
        let queue = CfsRq::of_list_node(walk.cursor);
        throttles::observe(queue, walk);
        if let Some(known) = queue.reported().filter(|known| known.open.get() != 0) {
            known.refilling.set(1);
            let index = at_most::<{ MAX_LISTED - 1 }>(read_opaque(&refill.len));
            (refill.queues[index], refill.len) = (queue.0, index + 1);
        }
        true
    });
}

/// Runs as any high-resolution timer ends, and reports which of the remembered queues it has
/// unthrottled.
#[inline(always)]
pub fn ends() {
    clock::compare();
    let Some(refill) = kernel::refill().filter(|refill| refill.len != 0) else { return };
    let Some(walk) = kernel::queue_walk(QueueWalker::Timer) else { return };
    walk.wait.ts = kernel::now();
    kernel::repeat(MAX_LISTED, || {
        let index = at_most::<{ MAX_LISTED - 1 }>(read_opaque(&refill.len).wrapping_sub(1));
        refill.len = index;
        let queue = CfsRq(refill.queues[index]);
        if let Some(known) = queue.reported().filter(|known| known.refilling.get() != 0) {
            let stamp = known.stamp.get();
            // A queue that has been given runtime counts as unthrottled, since its own CPU will do
            // that in a moment.
            let over =
                queue.has_runtime() || !queue.is_throttled() || queue.throttled_since() != stamp;
            match known.open.get() {
                0 => {}
                _ if over => throttles::end(queue, known, Throttled::ENDED, walk.wait.ts, walk),
                _ => throttles::report_ongoing(queue, stamp, walk),
            }
            known.refilling.set(0);
        }
        index != 0
    });
}
