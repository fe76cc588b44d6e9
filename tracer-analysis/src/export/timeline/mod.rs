//! What a timeline shows, whatever its format: tracks, and the events on them.

mod cast;
mod lanes;
mod sched;

use std::borrow::Cow;

use anyhow::Result;
use rustc_hash::FxHashMap;

pub use self::cast::{Actor, Cast, UNUSED_IDS};
use self::lanes::Lanes;
pub use self::sched::{Stint, Wakeup};
use super::Source;
use tracer_format::schema::{Call, Counter, Gap, Mark, Name, Nanos, Throttle};

/// The slices of one track nest or are disjoint. Those that would overlap are in different lanes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Track {
    Gaps {
        lane: usize,
    },
    Throttles {
        cpu: i32,
        lane: usize,
    },
    /// Marks that no thread made.
    Notes,
    Waits {
        tid: i32,
    },
    Calls {
        tid: i32,
        lane: usize,
    },
    /// A goroutine changes threads, so its calls belong to its process.
    Goroutine {
        pid: i32,
        id: i64,
        lane: usize,
    },
    Marks {
        tid: i32,
    },
    Counter {
        tid: i32,
        event: Name,
    },
}

pub enum Value<'a> {
    Int(i64),
    Text(Cow<'a, str>),
}

pub struct Event<'a> {
    pub track: Track,
    pub name: &'a str,
    pub ts: Nanos,
    /// `None` for an instant.
    pub dur: Option<Nanos>,
    /// What is unknown is `None`, and is left out.
    pub details: &'a [(&'static str, Option<Value<'a>>)],
}

/// Events come table by table, not by time. Those of one instant on one track are in order.
pub trait Sink {
    fn event(&mut self, event: &Event) -> Result<()>;
    /// Sets a [`Track::Counter`] from `ts` on.
    fn level(&mut self, track: Track, ts: Nanos, value: f64) -> Result<()>;
    /// The time that a chosen thread only waited for a CPU.
    fn runnable(&mut self, event: &Event) -> Result<()>;
    /// All of these come before the first stint.
    fn wakeup(&mut self, wakeup: &Wakeup) -> Result<()>;
    /// In order of time on each CPU.
    fn stint(&mut self, stint: &Stint) -> Result<()>;
}

pub fn draw(source: &Source, cast: &Cast, sink: &mut impl Sink) -> Result<()> {
    gaps(source, sink)?;
    throttles(source, sink)?;
    sched::waits(source, cast, sink)?;
    sched::runs(source, cast, sink)?;
    calls(source, cast, sink)?;
    marks(source, cast, sink)?;
    counters(source, cast, sink)
}

fn int<'a>(number: Option<impl Into<i64>>) -> Option<Value<'a>> {
    number.map(|number| Value::Int(number.into()))
}

fn text(text: Option<&str>) -> Option<Value<'_>> {
    text.map(|text| Value::Text(text.into()))
}

fn list<'a>(numbers: &Option<Vec<i64>>) -> Option<Value<'a>> {
    numbers.as_ref().map(|numbers| Value::Text(format!("{numbers:?}").into()))
}

/// The start and duration of a row's part in the window, which is empty for an instant.
fn clip(source: &Source, ts: Nanos, dur: Nanos) -> Option<(Nanos, Nanos)> {
    let window = &source.selection.window;
    let end = ts.saturating_add(dur.max(0));
    window.overlaps(ts, end).then(|| (ts.max(window.bounds.start), window.clip(ts, end)))
}

fn gaps(source: &Source, sink: &mut impl Sink) -> Result<()> {
    let mut lanes = Lanes::default();
    for gap in source.rows::<Gap>() {
        let gap = gap?;
        let Some((ts, dur)) = clip(source, gap.ts, gap.dur) else { continue };
        sink.event(&Event {
            track: Track::Gaps { lane: lanes.place(ts, dur, Some(0)) },
            name: &format!("{} gap: {}", gap.class.as_str(), gap.reason.as_str()),
            ts,
            dur: Some(dur),
            details: &[("cpu", int(gap.cpu)), ("lost", int(gap.lost))],
        })?;
    }
    Ok(())
}

fn throttles(source: &Source, sink: &mut impl Sink) -> Result<()> {
    let mut lanes = FxHashMap::<i32, Lanes>::default();
    for throttle in source.rows::<Throttle>() {
        let Throttle { ts, dur, cpu, cgroup, .. } = throttle?;
        let Some((ts, dur)) = clip(source, ts, dur) else { continue };
        let lane = lanes.entry(cpu).or_default().place(ts, dur, Some(0));
        let (track, name) = (Track::Throttles { cpu, lane }, cgroup.as_deref());
        let name = name.unwrap_or("[unknown]");
        sink.event(&Event { track, name, ts, dur: Some(dur), details: &[] })?;
    }
    Ok(())
}

/// A call that the window cuts is drawn whole, since part of a call is not a latency.
fn calls(source: &Source, cast: &Cast, sink: &mut impl Sink) -> Result<()> {
    let mut lanes = FxHashMap::<(i32, Option<i64>), Lanes>::default();
    for call in source.rows::<Call>() {
        let call = call?;
        let (actor, chosen) = cast.of(call.task_id)?;
        if !chosen || clip(source, call.ts, call.min_known_dur().unwrap_or(0)).is_none() {
            continue;
        }
        let owner = if call.goroutine.is_some() { actor.pid } else { actor.tid };
        let dur = call.min_known_dur().map(|dur| dur.max(0));
        let lane = dur.map_or(0, |dur| {
            lanes.entry((owner, call.goroutine)).or_default().place(call.ts, dur, call.depth)
        });
        let (function, ended) = (&*call.function, call.ended.as_str());
        let name: Cow<_> = match (call.dur, dur) {
            (Some(_), _) => function.into(),
            (None, Some(_)) => format!("{function} ({ended}, at least)").into(),
            (None, None) => format!("{function} ({ended})").into(),
        };
        let ender = call.end_task_id.map(|id| cast.of(id)).transpose()?.map(|(it, _)| it.tid);
        sink.event(&Event {
            track: match call.goroutine {
                Some(id) => Track::Goroutine { pid: owner, id, lane },
                None => Track::Calls { tid: owner, lane },
            },
            name: &name,
            ts: call.ts,
            dur,
            details: &[
                ("call_id", int(Some(call.call_id.0))),
                ("ended", text(Some(call.ended.as_str()))),
                ("cpu_dur", int(call.cpu_dur)),
                ("args", list(&call.args)),
                ("retval", int(call.retval)),
                ("goroutine", int(call.goroutine)),
                ("entry_tid", int(call.goroutine.map(|_| actor.tid))),
                ("end_tid", int(ender.filter(|&tid| tid != actor.tid))),
            ],
        })?;
    }
    Ok(())
}

fn marks(source: &Source, cast: &Cast, sink: &mut impl Sink) -> Result<()> {
    for mark in source.rows::<Mark>() {
        let Mark { ts, task_id, text, args } = mark?;
        let track = match task_id.map(|id| cast.of(id)).transpose()? {
            None => Track::Notes,
            Some((actor, true)) => Track::Marks { tid: actor.tid },
            Some((_, false)) => continue,
        };
        if source.selection.window.contains(ts) {
            let details = &[("args", list(&args))];
            sink.event(&Event { track, name: &text, ts, dur: None, details })?;
        }
    }
    Ok(())
}

/// As events a second while the thread runs, and 0 while it does not.
fn counters(source: &Source, cast: &Cast, sink: &mut impl Sink) -> Result<()> {
    for counter in source.rows::<Counter>() {
        let counter = counter?;
        let (&Actor { tid, .. }, chosen) = cast.of(counter.task_id)?;
        let inside = clip(source, counter.ts, counter.dur).filter(|&(_, dur)| chosen && dur > 0);
        let Some((ts, dur)) = inside else { continue };
        if let Some(value) = counter.value {
            let track = Track::Counter { tid, event: counter.event };
            sink.level(track.clone(), ts, value as f64 * 1e9 / counter.dur as f64)?;
            sink.level(track, ts.saturating_add(dur), 0.0)?;
        } else {
            let (track, name) = (Track::Marks { tid }, &format!("{} not counted", counter.event));
            sink.event(&Event { track, name, ts, dur: None, details: &[("dur", int(Some(dur)))] })?;
        }
    }
    Ok(())
}
