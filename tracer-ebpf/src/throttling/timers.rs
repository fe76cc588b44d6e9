//! The two timers that hand a group's quota out to its throttled queues.
//!
//! A throttle can begin with no event at all, as a thread is put on a queue. But it stays on its
//! group's list until one of these ends it, unless the quota is changed.

use tracer_common::throttling::Throttled;

use super::{clock, throttles};
use crate::kernel::{
    self, Group, MAX_LISTED, Object, Queue, Surveyor, Task, at_most, follow, opaque, read_kernel,
    setting,
};

#[inline(always)]
pub fn begins(timer: Object) {
    // The functions have no symbol here, but every group's timers have the same two.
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
    let (Some(refill), Some(survey)) = (kernel::refill(), kernel::survey(Surveyor::Timer)) else {
        return;
    };
    // The verifier takes a pointer for a number once it has been through a map.
    refill.group = timer.address();
    refill.group = opaque(&refill.group).wrapping_sub(offset.into());
    if !Group(refill.group).is_watched() {
        return;
    }
    (survey.held.ts, survey.held.since) = (kernel::now(), u64::MAX);
    (survey.cursor, refill.len) = (Group(refill.group).throttled_list(), 0);
    kernel::repeat(MAX_LISTED, || {
        survey.cursor = read_kernel(survey.cursor);
        if survey.cursor == 0 || survey.cursor == Group(refill.group).throttled_list() {
            return false;
        }
        let queue = Queue::of_list_node(survey.cursor);
        throttles::observe(queue, survey);
        if let Some(known) = queue.reported().filter(|known| known.open.get() != 0) {
            known.refilling.set(1);
            let index = at_most::<{ MAX_LISTED - 1 }>(opaque(&refill.len));
            (refill.queues[index], refill.len) = (queue.0, index + 1);
        }
        true
    });
}

#[inline(always)]
pub fn ends() {
    clock::compare();
    let Some(refill) = kernel::refill().filter(|refill| refill.len != 0) else { return };
    let Some(survey) = kernel::survey(Surveyor::Timer) else { return };
    survey.held.ts = kernel::now();
    kernel::repeat(MAX_LISTED, || {
        let index = at_most::<{ MAX_LISTED - 1 }>(opaque(&refill.len).wrapping_sub(1));
        refill.len = index;
        let queue = Queue(refill.queues[index]);
        if let Some(known) = queue.reported().filter(|known| known.refilling.get() != 0) {
            let stamp = known.stamp.get();
            // One that has been given time is released by its own CPU, in a moment.
            let over =
                queue.has_runtime() || !queue.is_throttled() || queue.throttled_since() != stamp;
            match known.open.get() {
                0 => {}
                _ if over => throttles::end(queue, known, Throttled::ENDED, survey.held.ts, survey),
                _ => throttles::goes_on(queue, stamp, survey),
            }
            known.refilling.set(0);
        }
        index != 0
    });
}
