//! The part of a row that lies in a stretch of time.

use std::ops::Range;

use super::{Gap, Nanos, Run, State, Throttle, Title, Wait};

pub trait Clip: Sized {
    /// `None` if none of it lies in `time`. A row that takes no time does if it begins there.
    fn clip(self, time: &Range<Nanos>) -> Option<Self>;
}

/// The new `ts` and `dur`.
fn inside(ts: Nanos, dur: Nanos, time: &Range<Nanos>) -> Option<(Nanos, Nanos)> {
    let (start, end) = (ts.max(time.start), ts.saturating_add(dur).min(time.end));
    (start < end || time.contains(&ts)).then(|| (start, end.saturating_sub(start)))
}

impl Clip for Run {
    fn clip(self, time: &Range<Nanos>) -> Option<Self> {
        let (ts, dur) = inside(self.ts, self.dur, time)?;
        let goes_on = self.ts.saturating_add(self.dur) > time.end;
        Some(Self {
            ts,
            dur,
            end_state: if goes_on { State::Running } else { self.end_state },
            ..self
        })
    }
}

impl Clip for Wait {
    fn clip(mut self, time: &Range<Nanos>) -> Option<Self> {
        let (ts, dur) = inside(self.ts, self.dur, time)?;
        if (ts, dur) == (self.ts, self.dur) {
            return Some(self);
        }
        let end = self.ts.saturating_add(self.dur);
        let runnable = self.runq_dur.unwrap_or(0).saturating_add(self.throttled_dur.unwrap_or(0));
        let woken = end.saturating_sub(runnable);
        let kept = inside(woken, runnable, time).map_or(0, |(_, kept)| kept.min(dur));
        // The trace does not say which came first, so each gets its share.
        let share =
            |all| (i128::from(all) * i128::from(kept) / i128::from(runnable.max(1))) as Nanos;
        self.throttled_dur = self.throttled_dur.map(share);
        self.runq_dur = self.runq_dur.map(|_| kept.saturating_sub(self.throttled_dur.unwrap_or(0)));
        if end > time.end {
            if self.migrations == Some(0) && kept > 0 {
                self.first_cpu = self.first_cpu.or(self.cpu);
            }
            (self.cpu, self.prev_task_id, self.prev_dur) = (None, None, None);
        }
        if woken > time.end {
            (self.waker_task_id, self.wake_source, self.signaled) = (None, None, None);
        }
        Some(Self { ts, dur, cut: true, ..self })
    }
}

impl Clip for Throttle {
    fn clip(self, time: &Range<Nanos>) -> Option<Self> {
        inside(self.ts, self.dur, time).map(|(ts, dur)| Self { ts, dur, ..self })
    }
}

impl Clip for Title {
    fn clip(self, time: &Range<Nanos>) -> Option<Self> {
        inside(self.ts, self.dur, time).map(|(ts, dur)| Self { ts, dur, ..self })
    }
}

impl Clip for Gap {
    /// It keeps its count, which cannot be shared out.
    fn clip(self, time: &Range<Nanos>) -> Option<Self> {
        inside(self.ts, self.dur, time).map(|(ts, dur)| Self { ts, dur, ..self })
    }
}

pub fn clip_all<T: Clip>(rows: &mut Vec<T>, time: &Range<Nanos>) {
    *rows = std::mem::take(rows).into_iter().filter_map(|row| row.clip(time)).collect();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::wait;
    use crate::schema::{TaskId, WaitReason};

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
