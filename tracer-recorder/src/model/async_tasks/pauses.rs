//! Remembers when a runtime stopped the world, and makes `gc` waits of the time that this kept
//! ready tasks from running.

use std::collections::VecDeque;

use tracer_format::schema::{AsyncState, AsyncWait, Name, Nanos, ParkReason};

/// A task that has queued through more pauses than this shows the earliest as plain queueing.
const MAX_PAUSES: usize = 256;

struct Pause {
    began: Nanos,
    /// This is `Nanos::MAX` while the world is stopped.
    ended: Nanos,
    reason: ParkReason,
    detail: Name,
}

/// The latest pauses, oldest first.
#[derive(Default)]
pub struct Pauses(VecDeque<Pause>);

impl Pauses {
    pub fn begin(&mut self, began: Nanos, reason: Option<ParkReason>, detail: Option<Name>) {
        // A pause whose end was not seen has no known length.
        self.0.pop_back_if(|pause| pause.ended == Nanos::MAX);
        if self.0.len() == MAX_PAUSES {
            self.0.pop_front();
        }
        self.0.push_back(Pause {
            began: began.max(self.0.back().map_or(began, |pause| pause.ended)),
            ended: Nanos::MAX,
            reason: reason.unwrap_or(ParkReason::Gc),
            detail: detail.unwrap_or_else(|| "stop the world".into()),
        });
    }

    pub fn end(&mut self, ended: Nanos) {
        if let Some(pause) = self.0.back_mut().filter(|pause| pause.ended == Nanos::MAX) {
            pause.ended = ended.max(pause.began);
        }
    }

    /// Appends the wait to `rows`. Each pause that finds the task ready ends the row so far and
    /// begins another, whose `runq_dur` is the queueing after that pause.
    pub fn split(&self, mut wait: AsyncWait, rows: &mut Vec<AsyncWait>) {
        let end = wait.ts + wait.dur;
        let mut ready = end - wait.runq_dur.unwrap_or(0);
        let first = self.0.partition_point(|pause| pause.ended <= ready);
        for pause in self.0.range(first..) {
            let (began, ended) = (pause.began.max(ready), pause.ended.min(end));
            if began >= ended {
                continue;
            }
            let stopped = AsyncWait {
                ts: began,
                dur: end - began,
                state: AsyncState::Yielded,
                reason: Some(pause.reason),
                detail: Some(pause.detail.clone()),
                runq_dur: Some(end - ended),
                wake_source: None,
                waker_async_id: None,
                waker_task_id: None,
                ..wait.clone()
            };
            let before = std::mem::replace(&mut wait, stopped);
            if began > before.ts || before.wake_source.is_some() {
                let (dur, runq_dur) = (began - before.ts, Some(began - ready));
                rows.push(AsyncWait { dur, runq_dur, ..before });
            }
            ready = ended;
        }
        rows.push(wait);
    }
}
