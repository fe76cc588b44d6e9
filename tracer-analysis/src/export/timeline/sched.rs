//! Runs and waits on a timeline. Filters choose victims, never culprits: every run and wakeup stays.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{Actor, Cast, Event, Sink, Track, clip, int, text};
use crate::export::Source;
use crate::{Places, Split};
use tracer_format::schema::{Nanos, Run, State, Wait, WakeSource};
use tracer_format::sort::sorted;

/// From one context switch to the next, which may be several runs.
pub struct Stint<'a> {
    pub actor: &'a Actor,
    pub chosen: bool,
    pub cpu: i32,
    pub start: Nanos,
    pub end: Nanos,
    /// `Running` if it was cut.
    pub end_state: State,
}

pub struct Wakeup<'a> {
    pub actor: &'a Actor,
    pub chosen: bool,
    pub waker: Option<&'a Actor>,
    pub by_interrupt: bool,
    pub ts: Nanos,
    /// When the wait ended, or the window did.
    pub end: Nanos,
    /// Where it ran next.
    pub cpu: Option<i32>,
}

pub fn runs(source: &Source, cast: &Cast, sink: &mut impl Sink) -> Result<()> {
    let key = |run: Run| (run.ts, run.dur, run.cpu, run.task_id, run.end_state);
    let mut runs = sorted(|| source.rows::<Run>().map(|run| run.map(key)))?;
    let mut open = BTreeMap::<i32, Stint>::new();
    while let Some((ts, whole, cpu, task_id, state)) = runs.next()? {
        let Some((start, dur)) = clip(source, ts, whole) else { continue };
        let (actor, chosen) = cast.of(task_id)?;
        let end = start.saturating_add(dur);
        let end_state = if end < ts.saturating_add(whole) { State::Running } else { state };
        let mut stint = Stint { actor, chosen, cpu, start, end, end_state };
        if let Some(last) = open.remove(&cpu) {
            ensure!(
                last.end <= start,
                "the trace is damaged: two runs overlap on CPU {cpu}; try `tracer check`"
            );
            let goes_on = (last.end, last.end_state) == (start, State::Running);
            if goes_on && (last.actor.tid, last.chosen) == (actor.tid, chosen) {
                stint.start = last.start;
            } else {
                sink.stint(&last)?;
            }
        }
        open.insert(cpu, stint);
    }
    open.values().try_for_each(|stint| sink.stint(stint))
}

pub fn waits(source: &Source, cast: &Cast, sink: &mut impl Sink) -> Result<()> {
    let window = &source.selection.window;
    let places = Places::read(&source.selection.trace)?;
    for wait in source.rows::<Wait>() {
        let wait = wait?;
        if clip(source, wait.ts, wait.dur).is_none() {
            continue;
        }
        let (actor, chosen) = cast.of(wait.task_id)?;
        let waker = wait.waker_task_id.map(|id| cast.of(id)).transpose()?.map(|(waker, _)| waker);
        let Split { woken, end, runq, throttled } = Split::of(&wait);

        // A thread that was still asleep at the end has a `runq_dur` of 0 too.
        let was_woken = wait.runq_dur.is_some() && (woken < end || wait.cpu.is_some());
        if was_woken && wait.state != State::Preempted && window.contains(woken) {
            sink.wakeup(&Wakeup {
                actor,
                chosen,
                waker,
                by_interrupt: wait.wake_source.is_some_and(|it| it != WakeSource::Task),
                // The wakeup may have come as it left the CPU, and viewers must see it leave first.
                ts: woken.max(wait.ts.saturating_add(1)).min(end),
                end: end.min(window.bounds.end),
                cpu: wait.cpu,
            })?;
        }
        if !chosen {
            continue;
        }

        let track = || Track::Waits { tid: actor.tid };
        let part = |from, to: Nanos| clip(source, from, to - from).filter(|&(_, dur)| dur > 0);
        if let Some((ts, dur)) = part(wait.ts, woken) {
            let place = wait.stack_id.and_then(|id| places.name(places.of(Some(id))));
            let reason = wait.reason.map_or("unknown", |reason| reason.as_str());
            let unsplit = wait.runq_dur.is_none().then(|| format!("{reason} or runnable"));
            sink.event(&Event {
                track: track(),
                name: unsplit.as_deref().unwrap_or(reason),
                ts,
                dur: Some(dur),
                details: &[
                    ("syscall", text(wait.syscall.as_deref())),
                    ("where", text(place.as_deref())),
                    ("wake_source", text(wait.wake_source.map(WakeSource::as_str))),
                    ("waker", text(waker.map(|waker| &*waker.name))),
                    ("waker_tid", int(waker.map(|waker| waker.tid))),
                ],
            })?;
        }
        if let Some((ts, dur)) = part(woken, end) {
            let event =
                Event { track: track(), name: "runnable", ts, dur: Some(dur), details: &[] };
            if throttled == 0 {
                sink.runnable(&event)?;
            } else {
                // The trace does not say which of the two came first.
                let name = if runq == 0 { "throttled" } else { "throttled and runnable" };
                let details =
                    &[("throttled_dur", int(Some(throttled))), ("runq_dur", int(wait.runq_dur))];
                sink.event(&Event { name, details, ..event })?;
            }
        }
    }
    Ok(())
}
