//! Reports each throttle of a queue: once when it is first seen, and once when it is over.

use core::cell::Cell;

use tracer_common::records::{MAX_CGROUP_PATH, class, kind};
use tracer_common::throttling::{MAX_DEPTH, Throttled};

use super::clock;
use crate::kernel::{
    self, Bytes, Queue, SharedWord, Survey, Throttle, at_most, opaque, read_kernel, setting,
};
use crate::ring;

/// Brings the recorder up to date with a queue, as of `survey.held.ts`. A throttle that came and
/// went unseen is reported if it left a trace and began after `survey.held.since`.
#[inline(always)]
pub fn observe(queue: Queue, survey: &mut Survey) {
    let (throttled, stamp) = (queue.is_throttled(), queue.throttled_since());
    let now = survey.held.ts;
    if let Some(known) = queue.reported() {
        let same = known.stamp.get() == stamp;
        if known.open.get() != 0 && !(throttled && same) {
            // Without a timer, it was a change of the quota that ended it. The queue's clock then
            // says when, unless an ancestor has kept that running.
            if known.refilling.get() != 0 {
                end(queue, known, Throttled::ENDED, now, survey);
            } else if kernel::is_timed() && queue.held_since().wrapping_sub(1) >= known.stamp.get()
            {
                let until = known.origin.get().wrapping_add(queue.held_total());
                end(
                    queue,
                    known,
                    Throttled::RELEASED,
                    until.wrapping_add(clock::offset(now)),
                    survey,
                );
            } else {
                end(queue, known, Throttled::ENDED_UNSEEN, now, survey);
            }
        }
        if same {
            return;
        }
    }
    if stamp == 0 || !(throttled || stamp.wrapping_add(clock::offset(now)) >= survey.held.since) {
        return;
    }
    queue.set_reported(&Throttle {
        stamp: Cell::new(stamp),
        origin: Cell::new(queue.held_since().wrapping_sub(queue.held_total())),
        open: Cell::new(throttled.into()),
        refilling: Cell::new(0),
    });
    if throttled {
        goes_on(queue, stamp, survey);
    } else {
        send(queue, stamp, Throttled::ENDED_UNSEEN, now, survey);
    }
}

#[inline(always)]
pub fn goes_on(queue: Queue, stamp: u64, survey: &mut Survey) {
    send(queue, stamp, Throttled::ONGOING, survey.held.ts + queue.group().period(), survey);
}

#[inline(always)]
pub fn end(queue: Queue, known: &Throttle, phase: u8, until: u64, survey: &mut Survey) {
    known.open.set(0);
    send(queue, known.stamp.get(), phase, until, survey);
}

#[inline(never)]
fn send(queue: Queue, stamp: u64, phase: u8, until: u64, survey: &mut Survey) {
    let record = &mut survey.throttled;
    (record.ts, record.kind, record.phase) = (survey.held.ts, kind::THROTTLED, phase);
    (record.queue, record.stamp, record.until) = (queue.0, stamp, until);
    record.since = stamp.wrapping_add(clock::offset(record.ts));
    record.cpu = queue.cpu();
    record.quota = queue.group().quota();
    record.period = queue.group().period();

    (survey.path_node, survey.path_len) = (queue.group().node(), 0);
    kernel::repeat(MAX_DEPTH + 1, || add_name(survey));
    let whole = survey.path_node == 0 && survey.path_len <= MAX_CGROUP_PATH;
    let len = at_most::<MAX_CGROUP_PATH>(if whole { survey.path_len } else { 0 });
    let record = Bytes::prefix(&survey.throttled, size_of::<Throttled>() + len);
    if !ring::send_or_lose(class::THROTTLES, survey.held.ts, record)
        && let Some(shared) = kernel::quota_shared()
    {
        shared.lost_at.write(survey.held.ts);
    }
}

#[inline(always)]
fn add_name(survey: &mut Survey) -> bool {
    let node = survey.path_node;
    survey.path_node = read_kernel(node.wrapping_add(setting!(layout.kernfs_parent).into()));
    if survey.path_node == 0 {
        return false;
    }
    let name = read_kernel(node.wrapping_add(setting!(layout.kernfs_name).into()));
    let len = at_most::<MAX_CGROUP_PATH>(opaque(&survey.path_len));
    survey.path_len = len + kernel::read_kernel_string(&mut survey.path[len..len + 256], name);
    true
}
