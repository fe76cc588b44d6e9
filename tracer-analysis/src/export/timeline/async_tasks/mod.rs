//! Puts async tasks on the timeline.
//!
//! Each thread gets a track of the tasks that it carried. Each task's own runs and waits go on one of
//! the `lanes` of its name, with an arrow from whatever made it ready. The `rows` are taken in the
//! order of their starts, so only the tasks that have a lane are remembered.

mod lanes;
mod rows;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use self::lanes::Lanes;
use self::rows::{Row, Texts, Wait};
use super::events::{Event, Flow, Sink, Track, int, text};
use super::threads::ExportedThreads;
use crate::Places;
use crate::export::source::Source;
use tracer_format::schema::{AsyncId, AsyncState, Nanos, ParkReason, TaskId, WakeSource};
use tracer_format::sort::sorted;

/// The ids of these arrows begin above those of requests and of threads' wakeups.
const FIRST_ARROW: u64 = 1 << 44;

/// What can be drawn or done only once the rows have reached its time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Wake { woken: AsyncId, waker: Option<AsyncId>, thread: TaskId },
    Exit(AsyncId),
}

struct Painter<'a, S> {
    source: &'a Source<'a>,
    threads: &'a ExportedThreads<'a>,
    sink: &'a mut S,
    texts: &'a Texts,
    places: Places,
    lanes: Lanes,
    due: BinaryHeap<Reverse<(Nanos, Due)>>,
    /// By task: the arrow that ends at its next run.
    arrows: FxHashMap<AsyncId, u64>,
    last_arrow: u64,
    left_out: u64,
}

/// Returns the number of waits that are left out for lack of a lane.
pub fn draw(source: &Source, threads: &ExportedThreads, sink: &mut impl Sink) -> Result<u64> {
    let texts = &Texts::default();
    let mut runs = sorted(|| rows::runs(source, texts))?;
    let mut waits = sorted(|| rows::waits(source, texts))?;
    if runs.peek()?.or(waits.peek()?).is_none() {
        return Ok(0);
    }
    let places = Places::read(&source.selection.trace)?;
    let (lanes, due, arrows) = Default::default();
    let (last_arrow, left_out) = (FIRST_ARROW, 0);
    let mut painter =
        Painter { source, threads, sink, texts, places, lanes, due, arrows, last_arrow, left_out };
    loop {
        let run = runs.peek()?;
        // A wait of no length comes before the run that begins with it.
        let is_first = |wait: &Row| run.is_none_or(|run| (wait.ts, wait.end) <= (run.ts, run.end));
        let Some(row) = waits.next_if(is_first)?.map_or_else(|| runs.next(), |it| Ok(Some(it)))?
        else {
            break;
        };
        painter.catch_up(row.ts)?;
        match row.wait {
            Some(wait) => painter.wait(&row, &wait)?,
            None => painter.run(&row)?,
        }
    }
    painter.catch_up(Nanos::MAX)?;
    Ok(painter.left_out)
}

impl<S: Sink> Painter<'_, S> {
    fn catch_up(&mut self, now: Nanos) -> Result<()> {
        while let Some(&Reverse((ts, due))) = self.due.peek().filter(|it| it.0.0 <= now) {
            self.due.pop();
            match due {
                Due::Exit(id) => self.lanes.release(id),
                Due::Wake { woken, waker, thread } => {
                    let carrier = Track::Carried { tid: self.threads.of_task(thread)?.0.tid };
                    let track = waker.and_then(|it| self.lanes.of(it)).unwrap_or(carrier);
                    self.last_arrow += 1;
                    self.arrows.insert(woken, self.last_arrow);
                    let details = &[("woken_async_id", int(Some(woken.0)))];
                    let event = Event { track, name: "wakes", ts, dur: Some(0), details };
                    self.sink.linked_event(&event, Some(Flow::Wakes(self.last_arrow)))?;
                }
            }
        }
        Ok(())
    }

    fn run(&mut self, run: &Row) -> Result<()> {
        let (thread, chosen) = self.threads.of_task(run.task_id)?;
        let arrow = self.arrows.remove(&run.id).map(Flow::Woken);
        if run.state == AsyncState::Exited {
            self.due.push(Reverse((run.end, Due::Exit(run.id))));
        }
        if !chosen {
            return Ok(());
        }
        let name = self.texts.get(run.name);
        let details = &[
            ("async_id", int(Some(run.id.0))),
            ("number", int(Some(run.id.number()))),
            ("tid", int(Some(thread.tid))),
            ("end_state", text(Some(run.state.as_str()))),
        ];
        let (track, dur) = (Track::Carried { tid: thread.tid }, Some(run.end - run.ts));
        let event = Event { track, name: &name, ts: run.ts, dur, details };
        self.sink.event(&event)?;
        let Some(track) = self.lanes.take(run.id, thread.pid, &name) else { return Ok(()) };
        self.sink.linked_event(&Event { track, name: "running", ..event }, arrow)
    }

    fn wait(&mut self, row: &Row, wait: &Wait) -> Result<()> {
        let (thread, chosen) = self.threads.of_task(row.task_id)?;
        if !chosen {
            return Ok(());
        }
        let Some(track) = self.lanes.take(row.id, thread.pid, &self.texts.get(row.name)) else {
            self.left_out += 1;
            return Ok(());
        };
        let window = &self.source.selection.window;
        let woken = wait.woken.clamp(row.ts, row.end);
        if let Some(thread) =
            wait.waker_task_id.filter(|_| woken == wait.woken && row.end < window.end())
        {
            let wake = Due::Wake { woken: row.id, waker: wait.waker, thread };
            self.due.push(Reverse((woken, wake)));
        }
        let place = wait.stack.and_then(|id| self.places.name(self.places.of_task(Some(id))));
        let detail = wait.detail.map(|detail| self.texts.get(detail));
        let details = &[
            ("async_id", int(Some(row.id.0))),
            ("number", int(Some(row.id.number()))),
            ("state", text(Some(row.state.as_str()))),
            ("detail", text(detail.as_deref())),
            ("where", text(place.as_deref())),
            ("wake_source", text(wait.source.map(WakeSource::as_str))),
            ("waker_async_id", int(wait.waker.map(|id| id.0))),
        ];
        let reason = wait.reason.map_or("unknown", ParkReason::as_str);
        let unsplit = (!wait.is_split).then(|| format!("{reason} or runtime queue"));
        let parked = unsplit.as_deref().unwrap_or(reason);
        for (name, ts, end) in [(parked, row.ts, woken), ("runtime queue", woken, row.end)] {
            if ts < end {
                let (track, dur) = (track.clone(), Some(end - ts));
                self.sink.event(&Event { track, name, ts, dur, details })?;
            }
        }
        Ok(())
    }
}
