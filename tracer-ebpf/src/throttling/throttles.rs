//! Reports each throttle of a queue: once when it is first seen, and once when it is over.

use core::cell::Cell;

use tracer_common::records::{MAX_CGROUP_PATH, class, kind};
use tracer_common::throttling::{MAX_DEPTH, Throttled};

use super::clock;
use crate::kernel::{self, Bytes, CfsRq, QueueWalk, SharedWord, Throttle, at_most};
use crate::ring;

/// Reports any change in a queue's throttle, as of `walk.wait.ts`. A throttle that began and ended
/// unobserved is reported too, if the queue still has its start time and that is after
/// `walk.wait.since`.
#[inline(always)]
pub fn observe(queue: CfsRq, walk: &mut QueueWalk) {
    let (throttled, stamp) = (queue.is_throttled(), queue.throttled_since());
    let now = walk.wait.ts;
    if let Some(known) = queue.reported() {
        let same = known.stamp.get() == stamp;
        if known.open.get() != 0 && !(throttled && same) {
            // If no timer is running, a change of the quota ended the throttle. The queue's clock
            // then gives the end, unless a throttled ancestor has kept that clock running.
            if known.refilling.get() != 0 {
                end(queue, known, Throttled::ENDED, now, walk);
            } else if kernel::is_timed()
                && queue.clock_running_since().wrapping_sub(1) >= known.stamp.get()
            {
                let until = known.origin.get().wrapping_add(queue.throttled_total());
                end(
                    queue,
                    known,
                    Throttled::RELEASED,
                    until.wrapping_add(clock::offset(now)),
                    walk,
                );
            } else {
                end(queue, known, Throttled::ENDED_UNSEEN, now, walk);
            }
        }
        if same {
            return;
        }
    }
    if stamp == 0 || !(throttled || stamp.wrapping_add(clock::offset(now)) >= walk.wait.since) {
        return;
    }
    queue.set_reported(&Throttle {
        stamp: Cell::new(stamp),
        origin: Cell::new(queue.clock_running_since().wrapping_sub(queue.throttled_total())),
        open: Cell::new(throttled.into()),
        refilling: Cell::new(0),
    });
    if throttled {
        report_ongoing(queue, stamp, walk);
    } else {
        send(queue, stamp, Throttled::ENDED_UNSEEN, now, walk);
    }
}

#[inline(always)]
pub fn report_ongoing(queue: CfsRq, stamp: u64, walk: &mut QueueWalk) {
    send(queue, stamp, Throttled::ONGOING, walk.wait.ts + queue.group().period(), walk);
}

#[inline(always)]
pub fn end(queue: CfsRq, known: &Throttle, phase: u8, until: u64, walk: &mut QueueWalk) {
    known.open.set(0);
    send(queue, known.stamp.get(), phase, until, walk);
}

#[inline(never)]
fn send(queue: CfsRq, stamp: u64, phase: u8, until: u64, walk: &mut QueueWalk) {
    let record = &mut walk.throttled;
    (record.ts, record.kind, record.phase) = (walk.wait.ts, kind::THROTTLED, phase);
    (record.queue, record.stamp, record.until) = (queue.0, stamp, until);
    record.since = stamp.wrapping_add(clock::offset(record.ts));
    record.cpu = queue.cpu();
    record.quota = queue.group().quota();
    record.period = queue.group().period();

    (walk.path_node, walk.path_len) = (queue.group().node(), 0);
    kernel::repeat(MAX_DEPTH + 1, || {
        kernel::add_cgroup_name(&mut walk.path_node, &mut walk.path, &mut walk.path_len)
    });
    let whole = walk.path_node == 0 && walk.path_len <= MAX_CGROUP_PATH;
    let len = at_most::<MAX_CGROUP_PATH>(if whole { walk.path_len } else { 0 });
    let record = Bytes::prefix(&walk.throttled, size_of::<Throttled>() + len);
    if !ring::send_or_lose(class::THROTTLES, walk.wait.ts, record)
        && let Some(shared) = kernel::quota_shared()
    {
        shared.lost_at.write(walk.wait.ts);
    }
}
