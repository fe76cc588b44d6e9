//! Reads runs and waits, forwards in time, into a [`ThreadHistory`].
//!
//! Retries and joins can only be recognised going forwards, so they are noted on each wait here.

use std::cell::RefCell;
use std::ops::Range;

use anyhow::Result;

use super::activity::{Activity, ActivityFields, FieldSet, WaitFields};
use super::history::ThreadHistory;
use super::joins::{Joins, MAX_EXIT_DELAY};
use super::lifetimes::Lifetimes;
use super::taken::TakenShares;
use crate::prefetch::prefetch;
use crate::retries::{KernelWait, Retries, Sites};
use crate::{Selection, Task};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{Nanos, Run, Wait};
use tracer_format::sort::{Sorted, in_stored_order, sorted};

/// Waits are read this far around the times in question, to learn which threads answer which, and
/// how a retried wait ends.
pub const MARGIN: Nanos = 1_000_000_000;

/// Reads the history of the given `times`, which are in order.
pub fn load(selection: &Selection, sites: &Sites, times: &[Range<Nanos>]) -> Result<ThreadHistory> {
    let Selection { trace, tasks, .. } = selection;
    let span = times.first().zip(times.last()).map(|(first, last)| first.start..last.end);
    let wanted = Intervals::union(times.iter().map(|time| (time.start, time.end)).collect());
    let is_wanted = |ts: Nanos, dur: Nanos| dur > 0 && wanted.touch(ts, ts.saturating_add(dur));
    let around =
        |time: &Range<Nanos>| time.start.saturating_sub(MARGIN)..time.end.saturating_add(MARGIN);
    let near = Intervals::union(times.iter().map(around).map(|it| (it.start, it.end)).collect());
    let is_near = |ts: Nanos, dur: Nanos| dur > 0 && near.touch(ts, ts.saturating_add(dur));
    let fields = RefCell::new(FieldSet::default());
    let numbered = |row: Result<(Activity, ActivityFields)>| {
        let (activity, known) = row?;
        Ok(Activity { fields: fields.borrow_mut().insert_full(known).0 as u32, ..activity })
    };
    let runs = || {
        let rows = trace.rows::<Run>(span.clone());
        rows.filter(|run| run.as_ref().map_or(true, |it| is_wanted(it.ts, it.dur))).map(|run| {
            let run = run?;
            let taken = TakenShares::of(&run);
            let Run { ts, dur, cpu, task_id, limit_cgroup: limit, .. } = run;
            let fields = ActivityFields {
                task: tasks.position(task_id)?,
                cpu: Some(cpu),
                wait: None,
                limit,
            };
            numbered(Ok((Activity { taken, ..Activity::of_run(ts, dur) }, fields)))
        })
    };
    let waits = || {
        let rows = trace.rows::<Wait>(span.as_ref().map(around));
        let rows = rows.filter(|it| it.as_ref().map_or(true, |it| is_near(it.ts, it.dur)));
        rows.map(|wait| {
            wait.and_then(|it| Ok((Activity::of_wait(&it), ActivityFields::of(it, selection)?)))
        })
    };
    // Sorting would read everything twice. Only the order of each thread's own rows matters,
    // and a recorder keeps that, so the rows are first taken as they were written.
    let mut history = ThreadHistory::new(Lifetimes::read(selection)?);
    let was_in_order = std::thread::scope(|scope| {
        let waits = prefetch(scope, || Ok(waits()))?.map(numbered);
        add_all(
            &mut history,
            in_stored_order(runs()),
            in_stored_order(waits),
            &fields,
            sites,
            tasks.all(),
        )
    })?;
    if !was_in_order {
        history = ThreadHistory::new(history.lifetimes);
        add_all(
            &mut history,
            sorted(runs)?,
            sorted(|| waits().map(numbered))?,
            &fields,
            sites,
            tasks.all(),
        )?;
    }
    history.fields = fields.take();
    history.gil.finish(selection, sites, &history.lifetimes.threads, span.unwrap_or(0..0))?;
    Ok(history)
}

/// Merges the runs and waits into `history`. Stops and returns false at an activity that ends
/// before an earlier one of its thread.
fn add_all(
    history: &mut ThreadHistory,
    mut runs: Sorted<Activity, impl Iterator<Item = Result<Activity>>>,
    mut waits: Sorted<Activity, impl Iterator<Item = Result<Activity>>>,
    fields: &RefCell<FieldSet>,
    sites: &Sites,
    tasks: &[Task],
) -> Result<bool> {
    let mut joins = Joins::new(&history.lifetimes);
    let mut retries = Retries::new(sites, history.seen.len());
    // By thread: the end of its latest activity, and the end and the CPU of its latest run.
    let mut latest = vec![(Nanos::MIN, (Nanos::MIN, -1)); history.seen.len()];
    loop {
        let until = waits.peek()?.map_or(Nanos::MAX, |wait| wait.end);
        let next = runs.next_if(|run| run.end <= until).transpose();
        let Some(mut activity) = next.map_or_else(|| waits.next(), |run| run.map(Some))? else {
            return Ok(true);
        };
        let fields = &fields.borrow()[activity.fields as usize];
        let thread = history.lifetimes.threads[fields.task];
        let (end, last_run) = &mut latest[thread];
        if std::mem::replace(end, activity.end) > activity.end {
            return Ok(false);
        }
        match fields.wait {
            None => *last_run = (activity.end, fields.cpu.unwrap_or(-1)),
            Some(_) if last_run.0 == activity.ts => activity.last_cpu = last_run.1,
            Some(_) => {}
        }
        history.seen[thread] = true;
        if let Some(wait) = &fields.wait {
            history.gil.add(sites, (tasks[fields.task].process_id, thread), &activity, wait);
            let wait = kernel_wait(&history.lifetimes, thread, &activity, wait);
            activity.set_logical_wait(retries.add(&wait));
        }
        activity.join = joins.add(&history.lifetimes, &activity, fields) as u16;
        history.push(activity)?;
    }
}

fn kernel_wait<'a>(
    lifetimes: &Lifetimes,
    thread: usize,
    activity: &Activity,
    wait: &'a WaitFields,
) -> KernelWait<'a> {
    let waker = wait.waker.map(|waker| lifetimes.threads[waker]);
    let has_exited = |waker| {
        lifetimes
            .exits
            .get(&waker)
            .is_some_and(|&ts| ts <= activity.woke.saturating_add(MAX_EXIT_DELAY))
    };
    let is_child_exit =
        |waker| has_exited(waker) && lifetimes.child_toward(thread, waker).is_some();
    KernelWait {
        thread,
        ts: activity.ts,
        woke: activity.woke,
        end: activity.end,
        state: wait.state,
        reason: wait.reason,
        syscall: wait.syscall.as_deref(),
        stack: wait.stack,
        source: wait.source,
        waker,
        interrupted: wait.interrupted && !waker.is_some_and(is_child_exit),
    }
}
