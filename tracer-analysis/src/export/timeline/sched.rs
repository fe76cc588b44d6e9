//! Puts runs and waits on the timeline.
//!
//! A filter selects the threads whose waits are drawn. The runs and wakeups of all threads are
//! kept, because any of them may be what delayed a selected thread.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::events::{Event, SchedSlice, Sink, Track, Wakeup, int, text};
use super::threads::ExportedThreads;
use crate::export::source::Source;
use crate::{Places, Split};
use tracer_format::schema::{Nanos, Run, State, Wait, WakeSource};
use tracer_format::sort::sorted;

/// Sorts the runs by time, and joins those that no context switch separates.
pub fn runs(source: &Source, threads: &ExportedThreads, sink: &mut impl Sink) -> Result<()> {
    let key = |run: Run| (run.ts, run.dur, run.cpu, run.task_id, run.end_state);
    let mut runs = sorted(|| source.rows::<Run>().map(|run| run.map(key)))?;
    let mut open = BTreeMap::<i32, SchedSlice>::new();
    while let Some((ts, whole, cpu, task_id, state)) = runs.next()? {
        let Some((start, dur)) = source.clip(ts, whole) else { continue };
        let (thread, chosen) = threads.of_task(task_id)?;
        let end = start.saturating_add(dur);
        let end_state = if end < ts.saturating_add(whole) { State::Running } else { state };
        let mut slice = SchedSlice { thread, chosen, cpu, start, end, end_state };
        if let Some(last) = open.remove(&cpu) {
            ensure!(
                last.end <= start,
                "the trace is damaged: two runs overlap on CPU {cpu}; try `tracer check`"
            );
            let continues = (last.end, last.end_state) == (start, State::Running);
            if continues && (last.thread.tid, last.chosen) == (thread.tid, chosen) {
                slice.start = last.start;
            } else {
                sink.sched_slice(&last)?;
            }
        }
        open.insert(cpu, slice);
    }
    open.values().try_for_each(|slice| sink.sched_slice(slice))
}

/// Draws each wait as its blocked part, its wakeup, and the part spent waiting for a CPU.
pub fn waits(source: &Source, threads: &ExportedThreads, sink: &mut impl Sink) -> Result<()> {
    let window = &source.selection.window;
    let places = Places::read(&source.selection.trace)?;
    for wait in source.rows::<Wait>() {
        let wait = wait?;
        if source.clip(wait.ts, wait.dur).is_none() {
            continue;
        }
        let (thread, chosen) = threads.of_task(wait.task_id)?;
        let waker =
            wait.waker_task_id.map(|id| threads.of_task(id)).transpose()?.map(|(waker, _)| waker);
        let Split { woken, end, runq, throttled } = Split::of(&wait);

        // A `runq_dur` of 0 does not prove a wakeup: a thread that was still asleep at the end of
        // the trace has one too.
        let was_woken = wait.runq_dur.is_some() && (woken < end || wait.cpu.is_some());
        if was_woken && wait.state != State::Preempted && window.contains(woken) {
            sink.wakeup(&Wakeup {
                thread,
                chosen,
                waker,
                by_interrupt: wait.wake_source.is_some_and(|it| it != WakeSource::Task),
                // The wakeup may have come while the thread was still leaving the CPU, and viewers
                // must see the switch first.
                ts: woken.max(wait.ts.saturating_add(1)).min(end),
                end: end.min(window.bounds.end),
                cpu: wait.cpu,
            })?;
        }
        if !chosen {
            continue;
        }

        let track = || Track::Waits { tid: thread.tid };
        let part = |from, to: Nanos| source.clip(from, to - from).filter(|&(_, dur)| dur > 0);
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
                // The trace does not say whether the throttling or the queueing came first.
                let name = if runq == 0 { "throttled" } else { "throttled and runnable" };
                let details =
                    &[("throttled_dur", int(Some(throttled))), ("runq_dur", int(wait.runq_dur))];
                sink.event(&Event { name, details, ..event })?;
            }
        }
    }
    Ok(())
}
