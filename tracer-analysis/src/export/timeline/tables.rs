//! Puts gaps, throttles, calls, marks, events and counters on the timeline.

use std::borrow::Cow;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::events::{Event, Sink, Track, int, list, text, texts};
use super::subtracks::Subtracks;
use super::threads::{ExportedThread, ExportedThreads};
use crate::export::source::Source;
use tracer_format::schema::{self, Call, Counter, Gap, Mark, Throttle};

pub fn gaps(source: &Source, sink: &mut impl Sink) -> Result<()> {
    let mut subtracks = Subtracks::default();
    for gap in source.rows::<Gap>() {
        let gap = gap?;
        let Some((ts, dur)) = source.clip(gap.ts, gap.dur) else { continue };
        sink.event(&Event {
            track: Track::Gaps { subtrack: subtracks.place(ts, dur, Some(0)) },
            name: &format!("{} gap: {}", gap.class.as_str(), gap.reason.as_str()),
            ts,
            dur: Some(dur),
            details: &[("cpu", int(gap.cpu)), ("lost", int(gap.lost))],
        })?;
    }
    Ok(())
}

pub fn throttles(source: &Source, sink: &mut impl Sink) -> Result<()> {
    let mut subtracks = FxHashMap::<i32, Subtracks>::default();
    for throttle in source.rows::<Throttle>() {
        let Throttle { ts, dur, cpu, cgroup, .. } = throttle?;
        let Some((ts, dur)) = source.clip(ts, dur) else { continue };
        let subtrack = subtracks.entry(cpu).or_default().place(ts, dur, Some(0));
        let track = Track::Throttles { cpu, subtrack };
        let name = cgroup.as_deref();
        let name = name.unwrap_or("[unknown]");
        sink.event(&Event { track, name, ts, dur: Some(dur), details: &[] })?;
    }
    Ok(())
}

/// A call that the window cuts is drawn whole, since the length of a part would be mistaken for
/// its latency.
pub fn calls(source: &Source, threads: &ExportedThreads, sink: &mut impl Sink) -> Result<()> {
    let mut subtracks = FxHashMap::<(i32, Option<i64>), Subtracks>::default();
    for call in source.rows::<Call>() {
        let call = call?;
        let (thread, chosen) = threads.of_task(call.task_id)?;
        if !chosen || source.clip(call.ts, call.min_known_dur().unwrap_or(0)).is_none() {
            continue;
        }
        let owner = if call.goroutine.is_some() { thread.pid } else { thread.tid };
        let dur = call.min_known_dur().map(|dur| dur.max(0));
        let subtrack = dur.map_or(0, |dur| {
            subtracks.entry((owner, call.goroutine)).or_default().place(call.ts, dur, call.depth)
        });
        let function = &*call.function;
        let ended = call.ended.as_str();
        let name: Cow<_> = match (call.dur, dur) {
            (Some(_), _) => function.into(),
            (None, Some(_)) => format!("{function} ({ended}, at least)").into(),
            (None, None) => format!("{function} ({ended})").into(),
        };
        let end_tid =
            call.end_task_id.map(|id| threads.of_task(id)).transpose()?.map(|(it, _)| it.tid);
        sink.event(&Event {
            track: match call.goroutine {
                Some(id) => Track::Goroutine { pid: owner, id, subtrack },
                None => Track::Calls { tid: owner, subtrack },
            },
            name: &name,
            ts: call.ts,
            dur,
            details: &[
                ("call_id", int(Some(call.call_id.0))),
                ("ended", text(Some(call.ended.as_str()))),
                ("cpu_dur", int(call.cpu_dur)),
                ("args", list(&call.args)),
                ("text_args", texts(&call.text_args)),
                ("retval", int(call.retval)),
                ("goroutine", int(call.goroutine)),
                ("entry_tid", int(call.goroutine.map(|_| thread.tid))),
                ("end_tid", int(end_tid.filter(|&tid| tid != thread.tid))),
            ],
        })?;
    }
    Ok(())
}

pub fn marks(source: &Source, threads: &ExportedThreads, sink: &mut impl Sink) -> Result<()> {
    for mark in source.rows::<Mark>() {
        let Mark { ts, task_id, text, args, text_args } = mark?;
        let track = match task_id.map(|id| threads.of_task(id)).transpose()? {
            None => Track::GlobalMarks,
            Some((thread, true)) => Track::Marks { tid: thread.tid },
            Some((_, false)) => continue,
        };
        if source.selection.window.contains(ts) {
            let details = &[("args", list(&args)), ("text_args", texts(&text_args))];
            sink.event(&Event { track, name: &text, ts, dur: None, details })?;
        }
    }
    Ok(())
}

/// The kernel's events share the tracks of marks.
pub fn events(source: &Source, threads: &ExportedThreads, sink: &mut impl Sink) -> Result<()> {
    for event in source.rows::<schema::Event>() {
        let schema::Event { ts, cpu, task_id, name, fields, .. } = event?;
        let track = match task_id.map(|id| threads.of_task(id)).transpose()? {
            None if source.selection.filter.is_empty() => Track::GlobalMarks,
            Some((thread, true)) => Track::Marks { tid: thread.tid },
            _ => continue,
        };
        if source.selection.window.contains(ts) {
            let details = &[("cpu", int(Some(cpu))), ("fields", text(fields.as_deref()))];
            sink.event(&Event { track, name: &name, ts, dur: None, details })?;
        }
    }
    Ok(())
}

/// A counter is drawn as events per second while its thread runs, and as 0 while it does not.
pub fn counters(source: &Source, threads: &ExportedThreads, sink: &mut impl Sink) -> Result<()> {
    for counter in source.rows::<Counter>() {
        let counter = counter?;
        let (&ExportedThread { tid, .. }, chosen) = threads.of_task(counter.task_id)?;
        let inside = source.clip(counter.ts, counter.dur).filter(|&(_, dur)| chosen && dur > 0);
        let Some((ts, dur)) = inside else { continue };
        if let Some(value) = counter.value {
            let track = Track::Counter { tid, event: counter.event };
            sink.counter(track.clone(), ts, value as f64 * 1e9 / counter.dur as f64)?;
            sink.counter(track, ts.saturating_add(dur), 0.0)?;
        } else {
            let track = Track::Marks { tid };
            let name = &format!("{} not counted", counter.event);
            sink.event(&Event { track, name, ts, dur: None, details: &[("dur", int(Some(dur)))] })?;
        }
    }
    Ok(())
}
