//! The part of a row that belongs to a range of time, where its table's time rule does not say it all.

use std::ops::Range;

use super::{AsyncRun, AsyncWait, Call, Counter, DiskIo, Request, Run, Task, Wait};
use crate::schema::info::inside;
use crate::schema::{AsyncState, Nanos, State};

/// A piece of a run keeps its share of the time that was taken from the run.
pub fn run(mut run: Run, time: &Range<Nanos>) -> Option<Run> {
    let (ts, dur) = inside(run.ts, run.dur, time)?;
    [run.irq_dur, run.steal_dur, run.reclaim_dur] = run.taken_in(dur);
    let goes_on = run.ts.saturating_add(run.dur) > time.end;
    Some(Run { ts, dur, end_state: if goes_on { State::Running } else { run.end_state }, ..run })
}

/// A piece of a wait says nothing about what happened after its end.
pub fn wait(mut wait: Wait, time: &Range<Nanos>) -> Option<Wait> {
    let (ts, dur) = inside(wait.ts, wait.dur, time)?;
    if (ts, dur) == (wait.ts, wait.dur) {
        return Some(wait);
    }
    let end = wait.ts.saturating_add(wait.dur);
    let runnable = wait.runq_dur.unwrap_or(0).saturating_add(wait.throttled_dur.unwrap_or(0));
    let woken = end.saturating_sub(runnable);
    let kept = inside(woken, runnable, time).map_or(0, |(_, kept)| kept.min(dur));
    // The trace does not say whether queueing or throttling came first, so each keeps its share.
    let share = |all| (i128::from(all) * i128::from(kept) / i128::from(runnable.max(1))) as Nanos;
    wait.throttled_dur = wait.throttled_dur.map(share);
    wait.runq_dur = wait.runq_dur.map(|_| kept.saturating_sub(wait.throttled_dur.unwrap_or(0)));
    if end > time.end {
        if wait.migrations == Some(0) && kept > 0 {
            wait.first_cpu = wait.first_cpu.or(wait.cpu);
        }
        (wait.cpu, wait.prev_task_id, wait.prev_dur) = (None, None, None);
    }
    if woken > time.end {
        // A holder that was seen when a signal came may not have had the lock earlier.
        wait.holder_task_id = wait.holder_task_id.filter(|_| wait.signaled != Some(true));
        (wait.waker_task_id, wait.wake_source, wait.signaled) = (None, None, None);
        wait.waker_stack_id = None;
    }
    Some(Wait { ts, dur, cut: true, ..wait })
}

pub fn async_run(run: AsyncRun, time: &Range<Nanos>) -> Option<AsyncRun> {
    let (ts, dur) = inside(run.ts, run.dur, time)?;
    let goes_on = run.ts.saturating_add(run.dur) > time.end;
    let end_state = if goes_on { AsyncState::Running } else { run.end_state };
    Some(AsyncRun { ts, dur, end_state, ..run })
}

pub fn async_wait(mut wait: AsyncWait, time: &Range<Nanos>) -> Option<AsyncWait> {
    let (ts, dur) = inside(wait.ts, wait.dur, time)?;
    if (ts, dur) == (wait.ts, wait.dur) {
        return Some(wait);
    }
    let queued = wait.runq_dur.unwrap_or(0);
    let woken = wait.ts.saturating_add(wait.dur).saturating_sub(queued);
    let kept = inside(woken, queued, time).map_or(0, |(_, kept)| kept.min(dur));
    wait.runq_dur = wait.runq_dur.map(|_| kept);
    // A wake is dated by `runq_dur`, so only the piece in which it came can name its waker.
    if woken > time.end || woken < time.start {
        (wait.wake_source, wait.waker_async_id, wait.waker_task_id) = (None, None, None);
    }
    Some(AsyncWait { ts, dur, cut: true, ..wait })
}

pub fn task(task: Task, time: &Range<Nanos>) -> Option<Task> {
    (task.since <= time.end).then_some(task)
}

/// A call belongs to every range that it touches, but is not known to have gone on beyond its end.
pub fn call(call: Call, time: &Range<Nanos>) -> Option<Call> {
    let touches = call.ts <= time.end && call.dur.is_none_or(|dur| call.ts + dur >= time.start);
    touches.then(|| Call { seen_dur: call.seen_dur.map(|dur| dur.min(time.end - call.ts)), ..call })
}

/// A request belongs to every range that it touches, as a call does.
pub fn request(request: Request, time: &Range<Nanos>) -> Option<Request> {
    let end = request.ts.saturating_add(request.min_known_dur().unwrap_or(0));
    let seen_dur = request.seen_dur.map(|dur| dur.min(time.end.saturating_sub(request.ts)));
    (request.ts <= time.end && end >= time.start).then_some(Request { seen_dur, ..request })
}

/// A count belongs to the range in which it was read.
pub fn counter(counter: Counter, time: &Range<Nanos>) -> Option<Counter> {
    (time.start..=time.end).contains(&(counter.ts + counter.dur)).then_some(counter)
}

/// A disk request belongs to the one range in which it completed, so that its bytes count once.
pub fn disk_io(request: DiskIo, time: &Range<Nanos>) -> Option<DiskIo> {
    let end = request.ts.saturating_add(request.dur);
    (time.start < end && end <= time.end).then_some(request)
}

#[cfg(test)]
mod tests {
    use crate::fixtures::{run, wait};
    use crate::schema::{Run, State, Table, TaskId, Wait, WaitReason};

    #[test]
    fn the_pieces_of_a_run_share_what_was_taken_from_it() {
        let whole = run(1, 0, 100, 200, State::Sleeping);
        let whole = Run { irq_dur: Some(70), reclaim_dur: Some(30), ..whole };
        let taken = |time| whole.clone().clip(&time).map(|it| it.taken_in(it.dur));
        assert_eq!(taken(0..110), Some([Some(7), None, Some(3)]));
        assert_eq!(taken(110..300), Some([Some(63), None, Some(27)]));
        assert_eq!(taken(0..300), Some([Some(70), None, Some(30)]));
    }

    #[test]
    fn the_pieces_of_a_wait_add_up_and_know_nothing_of_the_future() {
        let whole = wait(1, 10, 50, Some(WaitReason::Io), 13);
        let whole = Wait { throttled_dur: Some(7), waker_task_id: Some(TaskId(2)), ..whole };
        for cut in 11..50 {
            let [before, after] = [0..cut, cut..60].map(|time| whole.clone().clip(&time).unwrap());
            let runnable = |it: &Wait| it.runq_dur.unwrap() + it.throttled_dur.unwrap();
            assert_eq!((before.dur + after.dur, runnable(&before) + runnable(&after)), (40, 20));
            assert!(before.cut && after.cut && before.cpu.is_none() && after.cpu.is_some());
            assert_eq!(before.waker_task_id.is_some(), cut >= 30);
        }
        assert_eq!([0..10, 50..60].map(|time| whole.clone().clip(&time)), [None, None]);
        assert_eq!(whole.clone().clip(&(10..50)), Some(whole));
    }
}
