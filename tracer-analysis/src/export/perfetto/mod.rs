//! Perfetto's protobuf. Its reader sorts events by time, and keeps the file's order in a tie.

mod ftrace;
mod proto;

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use rustc_hash::FxHashMap;

use self::ftrace::Holder;
use self::proto::*;
use super::timeline::{self, Cast, Event, Sink, Stint, Track, Value, Wakeup};
use super::{Source, printable};
use crate::WallClock;
use tracer_format::schema::Nanos;

const BUNDLE_EVENTS: usize = 256;

pub fn perfetto(source: &Source, out: &mut dyn Write) -> Result<()> {
    let (trace, start) = (&source.selection.trace, source.selection.window.start());
    let cast = Cast::new(source.selection);
    let mut writer = Writer {
        out,
        cast: &cast,
        start,
        buffer: Vec::new(),
        uuids: FxHashMap::default(),
        bundles: BTreeMap::new(),
        holders: BTreeMap::new(),
    };
    // The release tells the reader what the bits of `prev_state` mean.
    let utsname = Utsname {
        sysname: "Linux".into(),
        release: printable(&trace.header().kernel).into(),
        machine: printable(&trace.header().arch).into(),
    };
    writer
        .packet(TracePacket { system_info: Some(SystemInfo { utsname }), ..Default::default() })?;
    if let Some(time) = WallClock::read(trace)?.time(start) {
        // Our clock passes for Perfetto's own, so that `ts` is the same in both.
        let clocks = [(BOOTTIME, start), (REALTIME, time.as_nanosecond() as Nanos)];
        let clocks = clocks.map(|(clock_id, timestamp)| Clock { clock_id, timestamp }).into();
        let clock_snapshot = Some(ClockSnapshot { clocks });
        writer.packet(TracePacket { clock_snapshot, ..Default::default() })?;
    }
    timeline::draw(source, &cast, &mut writer)?;
    for (cpu, holder) in std::mem::take(&mut writer.holders) {
        writer.ftrace(cpu, holder.leave())?;
    }
    let bundles = std::mem::take(&mut writer.bundles);
    bundles.into_iter().try_for_each(|(cpu, events)| writer.bundle(cpu, events))
}

/// What has a descriptor.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Described {
    Process(i32),
    Thread(i32),
    Track(Track),
}

struct Writer<'a> {
    out: &'a mut dyn Write,
    cast: &'a Cast<'a>,
    start: Nanos,
    buffer: Vec<u8>,
    uuids: FxHashMap<Described, u64>,
    /// By CPU.
    bundles: BTreeMap<i32, Vec<FtraceEvent>>,
    holders: BTreeMap<i32, Holder<'a>>,
}

impl Writer<'_> {
    fn packet(&mut self, packet: TracePacket) -> Result<()> {
        self.buffer.clear();
        let packet = TracePacket { trusted_packet_sequence_id: 1, ..packet };
        prost::encoding::message::encode(1, &packet, &mut self.buffer);
        Ok(self.out.write_all(&self.buffer)?)
    }

    fn ftrace(&mut self, cpu: i32, event: FtraceEvent) -> Result<()> {
        let events = self.bundles.entry(cpu).or_default();
        events.push(event);
        if events.len() < BUNDLE_EVENTS {
            return Ok(());
        }
        let events = std::mem::take(events);
        self.bundle(cpu, events)
    }

    fn bundle(&mut self, cpu: i32, event: Vec<FtraceEvent>) -> Result<()> {
        let ftrace_events = Some(FtraceEventBundle { cpu, event });
        self.packet(TracePacket { ftrace_events, ..Default::default() })
    }

    fn track_event(&mut self, ts: Nanos, event: TrackEvent) -> Result<()> {
        let (timestamp, track_event) = (Some(ts), Some(event));
        self.packet(TracePacket { timestamp, track_event, ..Default::default() })
    }

    /// Describes it the first time, after its parent.
    fn uuid(&mut self, what: Described) -> Result<u64> {
        if let Some(&uuid) = self.uuids.get(&what) {
            return Ok(uuid);
        }
        let mut descriptor = TrackDescriptor::default();
        let parent = match what {
            Described::Process(pid) => {
                let process_name = self.cast.process_name(pid).into();
                descriptor.process = Some(ProcessDescriptor { pid, process_name });
                None
            }
            Described::Thread(tid) => {
                let actor = self.cast.thread(tid);
                let (pid, thread_name) = (actor.pid, actor.name.clone());
                descriptor.thread = Some(ThreadDescriptor { pid, tid, thread_name });
                Some(Described::Process(pid))
            }
            Described::Track(ref track) => {
                let parent;
                (descriptor.name, parent) = self.name(track);
                descriptor.counter =
                    matches!(track, Track::Counter { .. }).then_some(CounterDescriptor {});
                parent
            }
        };
        descriptor.parent_uuid = parent.map(|parent| self.uuid(parent)).transpose()?;
        let uuid = self.uuids.len() as u64 + 1;
        self.uuids.insert(what, uuid);
        let track_descriptor = Some(TrackDescriptor { uuid, ..descriptor });
        let timestamp = Some(self.start);
        self.packet(TracePacket { timestamp, track_descriptor, ..Default::default() })?;
        Ok(uuid)
    }

    /// And its parent. Siblings of one name are drawn as one track, so lanes share theirs.
    fn name(&self, track: &Track) -> (String, Option<Described>) {
        let of_thread = |tid, what: &str| {
            let name = format!("{} {tid} {what}", self.cast.thread(tid).name);
            (name, Some(Described::Thread(tid)))
        };
        match *track {
            Track::Gaps { .. } => ("Gaps".into(), None),
            Track::Throttles { cpu, .. } => (format!("Throttled on CPU {cpu}"), None),
            Track::Notes => ("Marks".into(), None),
            Track::Goroutine { pid, .. } => ("goroutines".into(), Some(Described::Process(pid))),
            Track::Waits { tid } => of_thread(tid, "waits"),
            Track::Calls { tid, .. } => of_thread(tid, "calls"),
            Track::Marks { tid } => of_thread(tid, "marks"),
            Track::Counter { tid, ref event } => of_thread(tid, &format!("{}/s", printable(event))),
        }
    }
}

impl Sink for Writer<'_> {
    fn event(&mut self, event: &Event) -> Result<()> {
        let track_uuid = self.uuid(Described::Track(event.track.clone()))?;
        let annotations = event.details.iter().filter_map(|(name, value)| {
            let (int_value, string_value) = match value.as_ref()? {
                Value::Int(number) => (Some(*number), None),
                Value::Text(text) => (None, Some(printable(text).into())),
            };
            Some(DebugAnnotation { name: (*name).into(), int_value, string_value })
        });
        let begin = TrackEvent {
            r#type: if event.dur.is_some() { SLICE_BEGIN } else { INSTANT },
            track_uuid,
            name: printable(event.name).into(),
            debug_annotations: annotations.collect(),
            double_counter_value: None,
        };
        self.track_event(event.ts, begin)?;
        let Some(dur) = event.dur else { return Ok(()) };
        let end = TrackEvent { r#type: SLICE_END, track_uuid, ..Default::default() };
        self.track_event(event.ts.saturating_add(dur), end)
    }

    fn level(&mut self, track: Track, ts: Nanos, value: f64) -> Result<()> {
        let (track_uuid, double_counter_value) = (self.uuid(Described::Track(track))?, Some(value));
        let event =
            TrackEvent { r#type: COUNTER, track_uuid, double_counter_value, ..Default::default() };
        self.track_event(ts, event)
    }

    /// The thread's state shows it.
    fn runnable(&mut self, _: &Event) -> Result<()> {
        Ok(())
    }

    /// A trace does not say on which CPU the waker was, so the event goes to the target's.
    fn wakeup(&mut self, wakeup: &Wakeup) -> Result<()> {
        for actor in wakeup.waker.into_iter().chain([wakeup.actor]) {
            self.uuid(Described::Thread(actor.tid))?;
        }
        self.ftrace(wakeup.cpu.unwrap_or(0), ftrace::waking(wakeup))
    }

    fn stint(&mut self, stint: &Stint) -> Result<()> {
        let actor = self.cast.thread(stint.actor.tid);
        self.uuid(Described::Thread(actor.tid))?;
        let last = self.holders.insert(stint.cpu, Holder::new(actor, stint));
        ftrace::switches(last, stint).try_for_each(|switch| self.ftrace(stint.cpu, switch))
    }
}
