//! Writes a timeline in Perfetto's protobuf format.
//!
//! Runs and wakeups become ftrace events (`ftrace`), which are buffered by CPU and written in
//! bundles. Everything else becomes a track event. Packets are written as they are made, in no
//! particular order: Perfetto sorts events by time, and keeps the file's order in a tie.

mod ftrace;
mod proto;

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use prost::Message;
use rustc_hash::FxHashMap;

use self::ftrace::CurrentThread;
use self::proto::*;
use super::names::printable;
use super::source::Source;
use super::timeline::{self, Event, ExportedThreads, Flow, SchedSlice, Sink, Track, Value, Wakeup};
use crate::WallClock;
use tracer_format::schema::Nanos;

const EVENTS_PER_BUNDLE: usize = 256;

/// Returns the number of async tasks' waits that are left out, since too many tasks lived at once.
pub fn perfetto(source: &Source, out: &mut dyn Write) -> Result<u64> {
    let trace = &source.selection.trace;
    let start = source.selection.window.start();
    let threads = ExportedThreads::new(source.selection);
    let mut writer = Writer {
        out,
        threads: &threads,
        start,
        buffer: Vec::new(),
        uuids: FxHashMap::default(),
        bundles: BTreeMap::new(),
        current: BTreeMap::new(),
    };
    // The kernel release tells Perfetto what the bits of `prev_state` mean.
    let utsname = Utsname {
        sysname: "Linux".into(),
        release: printable(&trace.header().kernel).into(),
        machine: printable(&trace.header().arch).into(),
    };
    writer
        .packet(TracePacket { system_info: Some(SystemInfo { utsname }), ..Default::default() })?;
    if let Some(time) = WallClock::read(trace)?.time(start) {
        // The trace's monotonic clock is declared as BOOTTIME, which is Perfetto's default clock,
        // so that an event has the same `ts` in both tools.
        let clocks = [(BOOTTIME, start), (REALTIME, time.as_nanosecond() as Nanos)];
        let clocks = clocks.map(|(clock_id, timestamp)| Clock { clock_id, timestamp }).into();
        let clock_snapshot = Some(ClockSnapshot { clocks });
        writer.packet(TracePacket { clock_snapshot, ..Default::default() })?;
    }
    let left_out = timeline::draw(source, &threads, &mut writer)?;
    for (cpu, current) in std::mem::take(&mut writer.current) {
        writer.ftrace(cpu, current.switch_to_idle())?;
    }
    let bundles = std::mem::take(&mut writer.bundles);
    bundles.into_iter().try_for_each(|(cpu, events)| writer.bundle(cpu, events))?;
    Ok(left_out)
}

/// Identifies something that has a `TrackDescriptor`, and so a uuid.
#[derive(Clone, PartialEq, Eq, Hash)]
enum TrackKey {
    Process(i32),
    Thread(i32),
    Track(Track),
}

struct Writer<'a> {
    out: &'a mut dyn Write,
    threads: &'a ExportedThreads<'a>,
    start: Nanos,
    buffer: Vec<u8>,
    uuids: FxHashMap<TrackKey, u64>,
    /// For each CPU, the ftrace events that have not been written yet.
    bundles: BTreeMap<i32, Vec<FtraceEvent>>,
    /// For each CPU, the thread that was last switched in.
    current: BTreeMap<i32, CurrentThread<'a>>,
}

impl Writer<'_> {
    fn packet(&mut self, packet: TracePacket) -> Result<()> {
        self.buffer.clear();
        let packet = TracePacket { trusted_packet_sequence_id: 1, ..packet };
        Trace { packet }.encode(&mut self.buffer)?;
        Ok(self.out.write_all(&self.buffer)?)
    }

    fn ftrace(&mut self, cpu: i32, event: FtraceEvent) -> Result<()> {
        let events = self.bundles.entry(cpu).or_default();
        events.push(event);
        if events.len() < EVENTS_PER_BUNDLE {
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
        let timestamp = Some(ts);
        let track_event = Some(event);
        self.packet(TracePacket { timestamp, track_event, ..Default::default() })
    }

    /// Returns a track's uuid. On first use, it writes the track's descriptor, after that of its
    /// parent.
    fn uuid(&mut self, key: TrackKey) -> Result<u64> {
        if let Some(&uuid) = self.uuids.get(&key) {
            return Ok(uuid);
        }
        let mut descriptor = TrackDescriptor::default();
        let parent = match key {
            TrackKey::Process(pid) => {
                let process_name = self.threads.process_name(pid).into();
                descriptor.process = Some(ProcessDescriptor { pid, process_name });
                None
            }
            TrackKey::Thread(tid) => {
                let thread = self.threads.thread(tid);
                let pid = thread.pid;
                let thread_name = thread.name.clone();
                descriptor.thread = Some(ThreadDescriptor { pid, tid, thread_name });
                Some(TrackKey::Process(pid))
            }
            TrackKey::Track(ref track) => {
                let parent;
                (descriptor.name, parent) = self.name_and_parent(track);
                descriptor.counter =
                    matches!(track, Track::Counter { .. }).then_some(CounterDescriptor {});
                parent
            }
        };
        descriptor.parent_uuid = parent.map(|parent| self.uuid(parent)).transpose()?;
        let uuid = self.uuids.len() as u64 + 1;
        self.uuids.insert(key, uuid);
        let track_descriptor = Some(TrackDescriptor { uuid, ..descriptor });
        let timestamp = Some(self.start);
        self.packet(TracePacket { timestamp, track_descriptor, ..Default::default() })?;
        Ok(uuid)
    }

    /// Perfetto merges sibling tracks that have the same name, so all subtracks of a track share
    /// its name.
    fn name_and_parent(&self, track: &Track) -> (String, Option<TrackKey>) {
        let of_thread = |tid, content: &str| {
            let name = format!("{} {tid} {content}", self.threads.thread(tid).name);
            (name, Some(TrackKey::Thread(tid)))
        };
        match *track {
            Track::Gaps { .. } => ("Gaps".into(), None),
            Track::Throttles { cpu, .. } => (format!("Throttled on CPU {cpu}"), None),
            Track::GlobalMarks => ("Marks".into(), None),
            Track::Goroutine { pid, .. } => ("goroutines".into(), Some(TrackKey::Process(pid))),
            Track::Requests { pid, side, .. } => {
                (format!("{} requests", side.as_str()), Some(TrackKey::Process(pid)))
            }
            Track::Carried { tid } => of_thread(tid, "tasks"),
            Track::AsyncTask { pid, ref name, lane } => {
                (format!("{} #{lane}", printable(name)), Some(TrackKey::Process(pid)))
            }
            Track::Waits { tid } => of_thread(tid, "waits"),
            Track::Calls { tid, .. } => of_thread(tid, "calls"),
            Track::Marks { tid } => of_thread(tid, "marks"),
            Track::Counter { tid, ref event } => of_thread(tid, &format!("{}/s", printable(event))),
        }
    }
}

impl Sink for Writer<'_> {
    fn linked_event(&mut self, event: &Event, flow: Option<Flow>) -> Result<()> {
        let track_uuid = self.uuid(TrackKey::Track(event.track.clone()))?;
        let annotations = event.details.iter().filter_map(|(name, value)| {
            let (int_value, string_value) = match value.as_ref()? {
                Value::Int(number) => (Some(*number), None),
                Value::Text(text) => (None, Some(printable(text).into())),
            };
            Some(DebugAnnotation { name: (*name).into(), int_value, string_value })
        });
        let mut begin = TrackEvent {
            r#type: if event.dur.is_some() { SLICE_BEGIN } else { INSTANT },
            track_uuid,
            name: printable(event.name).into(),
            debug_annotations: annotations.collect(),
            ..Default::default()
        };
        match flow {
            Some(Flow::From(id) | Flow::Wakes(id)) => begin.flow_id = Some(id),
            Some(Flow::To(id) | Flow::Woken(id)) => begin.terminating_flow_id = Some(id),
            None => {}
        }
        self.track_event(event.ts, begin)?;
        let Some(dur) = event.dur else { return Ok(()) };
        let end = TrackEvent { r#type: SLICE_END, track_uuid, ..Default::default() };
        self.track_event(event.ts.saturating_add(dur), end)
    }

    fn counter(&mut self, track: Track, ts: Nanos, value: f64) -> Result<()> {
        let track_uuid = self.uuid(TrackKey::Track(track))?;
        let double_counter_value = Some(value);
        let event =
            TrackEvent { r#type: COUNTER, track_uuid, double_counter_value, ..Default::default() };
        self.track_event(ts, event)
    }

    /// Writes nothing, since Perfetto derives this state from the ftrace events.
    fn runnable(&mut self, _: &Event) -> Result<()> {
        Ok(())
    }

    /// A trace does not say on which CPU the waker was, so the event is put on the CPU where the
    /// woken thread ran next.
    fn wakeup(&mut self, wakeup: &Wakeup) -> Result<()> {
        for thread in wakeup.waker.into_iter().chain([wakeup.thread]) {
            self.uuid(TrackKey::Thread(thread.tid))?;
        }
        self.ftrace(wakeup.cpu.unwrap_or(0), ftrace::waking(wakeup))
    }

    fn sched_slice(&mut self, slice: &SchedSlice) -> Result<()> {
        let thread = self.threads.thread(slice.thread.tid);
        self.uuid(TrackKey::Thread(thread.tid))?;
        let last = self.current.insert(slice.cpu, CurrentThread::new(thread, slice));
        ftrace::switches(last, slice).try_for_each(|switch| self.ftrace(slice.cpu, switch))
    }
}
