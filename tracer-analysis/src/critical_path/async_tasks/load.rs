//! Reads the runs and waits of async tasks, forwards in time, into a [`TaskHistory`].

use std::ops::Range;

use anyhow::Result;

use super::event::{Event, Kind};
use super::history::{Carrier, TaskHistory};
use crate::critical_path::activity::{ActivityFields, FieldSet};
use crate::critical_path::load::MARGIN;
use crate::retries::Sites;
use crate::{Grouping, Selection, Split};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{
    AsyncId, AsyncRun, AsyncRuntime, AsyncState, AsyncWait, Class, Gap, GapReason, Nanos,
    ParkReason, Wait, WakeSource,
};
use tracer_format::sort::in_stored_order;
use tracer_format::store::TraceState;

/// Reads the history of the given `times`, which are in order. `fields` gains those of the waits.
pub fn load_tasks(
    selection: &Selection,
    sites: &Sites,
    times: &[Range<Nanos>],
    fields: &mut FieldSet,
) -> Result<TaskHistory> {
    let Selection { trace, tasks, .. } = selection;
    // What lies beyond a time says how the waits in it end. Before it, only creations matter.
    let around = |it: &Range<Nanos>| (it.start.saturating_sub(1), it.end.saturating_add(MARGIN));
    let near = || Intervals::union(times.iter().map(around).collect());
    let span = times.first().zip(times.last()).map(|(first, last)| around(first).0..around(last).1);
    let threads = tasks.leaders(Grouping::Thread);
    let mut history = TaskHistory::new(threads.clone(), near(), gaps(selection)?);
    let near = near();
    let leaders = tasks.leaders(Grouping::Process);
    let leader = |task: usize| (leaders[task], &tasks.all()[leaders[task]]);
    let is_near = |ts: Nanos, dur: Nanos| near.touch(ts, ts.saturating_add(dur.max(0)));

    let runs = trace.rows::<AsyncRun>(span.clone());
    let runs = runs.filter(|run| run.as_ref().map_or(true, |it| is_near(it.ts, it.dur)));
    let waits = trace.rows::<AsyncWait>(span.clone());
    let waits = waits.filter(|wait| wait.as_ref().map_or(true, |it| is_near(it.ts, it.dur)));
    let wakeup = |wait: Wait| {
        let woke = Split::of(&wait).woken;
        let Some(waker) = wait.waker_task_id.filter(|_| is_near(woke, 0)) else { return Ok(None) };
        let event = Event::new(Kind::Wakeup, AsyncId(0), tasks.position(waker)?, woke, 0);
        Ok(Some(Event { fields: threads[tasks.position(wait.task_id)?] as u32, ..event }))
    };
    let wakeups = trace.rows::<Wait>(span).filter_map(|wait| wait.and_then(wakeup).transpose());

    // Each table is nearly in order, so merging them keeps the stack nearly sorted.
    let (mut runs, mut waits) = (in_stored_order(runs), in_stored_order(waits));
    let mut wakeups = in_stored_order(wakeups);
    loop {
        let wait = waits.next()?;
        let until = wait.as_ref().map_or(Nanos::MAX, |it| it.ts.saturating_add(it.dur));
        let mut catch_up = |history: &mut TaskHistory, ts: Nanos| {
            while let Some(wakeup) = wakeups.next_if(|it| it.end <= ts)? {
                history.earlier.push(wakeup)?;
            }
            anyhow::Ok(())
        };
        while let Some(run) = runs.next_if(|it| it.ts.saturating_add(it.dur) <= until)? {
            catch_up(&mut history, run.ts.saturating_add(run.dur))?;
            let (task, time) =
                (tasks.position(run.task_id)?, run.ts..run.ts.saturating_add(run.dur));
            history.note_main((run.async_id, run.runtime), leader(task), time);
            history.add_run(task, run)?;
        }
        let Some(wait) = wait else { return Ok(history) };
        catch_up(&mut history, until)?;
        let own = ActivityFields::of_parked(&wait, selection)?;
        history.note_main((wait.async_id, wait.runtime), leader(own.task), wait.ts..until);
        history.add_wait(own, wait, sites, fields)?;
    }
}

fn gaps(Selection { trace, .. }: &Selection) -> Result<Intervals> {
    let mut times = Vec::new();
    for gap in trace.rows::<Gap>(None) {
        let gap = gap?;
        if matches!(gap.class, Class::Async | Class::Lifecycle) && gap.reason != GapReason::Filtered
        {
            times.push((gap.ts, gap.lasts_until()));
        }
    }
    // In an unfinished trace a wait that is still open may have no row.
    let manifest = trace.manifest();
    if manifest.state != TraceState::Complete
        && manifest.settings().records(Class::Async) == Some(true)
    {
        times.push((Nanos::MIN, Nanos::MAX));
    }
    Ok(Intervals::union(times))
}

impl TaskHistory {
    fn add_run(&mut self, task: usize, run: AsyncRun) -> Result<()> {
        let event = Event::new(Kind::Run, run.async_id, task, run.ts, run.dur);
        let life = self.lives.add(&event, run.runtime, run.name);
        life.exit = (run.end_state == AsyncState::Exited).then_some(event.end);
        if event.ts == event.end {
            return Ok(());
        }
        let carrier = self.carriers.entry(self.threads[task]).or_insert_with(|| {
            self.executors.entry(run.async_id.image()).or_default().push(task);
            Carrier { run: None, last_end: Nanos::MIN }
        });
        let earlier = std::mem::replace(&mut carrier.last_end, event.end);
        self.earlier.push(Event { earlier, ..event })
    }

    fn add_wait(
        &mut self,
        own: ActivityFields,
        wait: AsyncWait,
        sites: &Sites,
        all: &mut FieldSet,
    ) -> Result<()> {
        let kind = if wait.cut { Kind::CutWait } else { Kind::Wait };
        let mut event = Event::new(kind, wait.async_id, own.task, wait.ts, wait.dur);
        event.woke = event.end.saturating_sub(wait.runq_dur.unwrap_or(0).max(0)).max(event.ts);
        let waker = wait.waker_async_id.filter(|_| wait.wake_source == Some(WakeSource::Task));
        event.waker = waker.map_or(0, |id| id.0);
        let is_first = wait.state == AsyncState::New && !(wait.cut && wait.wake_source.is_none());
        if let Some(thread) = own.wait.as_ref().and_then(|it| it.waker) {
            let woke = if is_first { event.ts } else { event.woke };
            self.earlier.push(Event::new(Kind::Wakeup, wait.async_id, thread, woke, 0))?;
        }
        event.fields = all.insert_full(own).0 as u32;
        if wait.reason == Some(ParkReason::Net) && sites.is_between_requests(wait.stack_id) {
            self.idle_waits.insert(event.fields);
        }
        if let Some(stack) = wait.stack_id.filter(|_| wait.reason == Some(ParkReason::Mutex)) {
            let kind = Kind::Release as u64;
            self.earlier.push(Event { end: event.woke, earlier: stack.0, kind, ..event })?;
        }
        let is_polled = matches!(wait.wake_source, Some(WakeSource::Net | WakeSource::Timer));
        if is_polled && wait.runtime == AsyncRuntime::Tokio {
            self.earlier.push(Event { end: event.woke, kind: Kind::Poll as u64, ..event })?;
        }
        event.earlier = self.lives.add(&event, wait.runtime, wait.name).own();
        if is_first {
            self.lives.create(&event);
        }
        if event.ts < event.end { self.earlier.push(event) } else { Ok(()) }
    }
}
