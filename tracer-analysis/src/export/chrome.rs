//! Writes a timeline as Chrome's Trace Event JSON.
//!
//! The only tracks that the format has are threads, so every other track is written as a thread
//! with a made-up tid.

use std::fmt;
use std::io::Write;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::names::printable;
use super::source::Source;
use super::timeline::{
    self, Event, ExportedThreads, FIRST_UNUSED_ID, Flow, SchedSlice, Sink, Track, Value, Wakeup,
};
use tracer_format::schema::{MAX_EXACT, Nanos};

/// This made-up process holds the tracks of the CPUs, and all others that belong to no task.
const MACHINE_PID: i32 = FIRST_UNUSED_ID;

/// The ids of wakeups' arrows begin here. Perfetto numbers the arrows between requests itself, from
/// 0, and takes the two kinds from one set of ids.
const FIRST_WAKEUP_ID: u64 = 1 << 40;

/// Returns the number of async tasks' waits that are left out, since too many tasks lived at once.
pub fn chrome(source: &Source, out: &mut dyn Write) -> Result<u64> {
    let threads = ExportedThreads::new(source.selection);
    let origin = source.selection.window.trace.start;
    write!(out, r#"{{"displayTimeUnit":"ns","otherData":{{"ts":"{origin}"}},"traceEvents":["#)?;
    let (rows, processes) = Default::default();
    let mut writer = Writer { out, threads: &threads, origin, rows, processes, events: 0 };
    let left_out = timeline::draw(source, &threads, &mut writer)?;
    writeln!(out, "\n]}}")?;
    Ok(left_out)
}

/// Prints nanoseconds as microseconds, without the rounding of a float.
struct Micros(Nanos);

impl fmt::Display for Micros {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let nanos = self.0.unsigned_abs();
        write!(out, "{sign}{}.{:03}", nanos / 1000, nanos % 1000)
    }
}

fn quoted(text: &str) -> serde_json::Value {
    printable(text).into()
}

/// A row of the timeline, which the viewer treats as one thread.
#[derive(Clone, PartialEq, Eq, Hash)]
enum ViewerRow {
    Cpu(i32),
    /// A thread's runs and waits share one row, since they never overlap.
    Thread(i32),
    Other(Track),
}

type PidTid = (i32, i32);

struct Writer<'a> {
    out: &'a mut dyn Write,
    threads: &'a ExportedThreads<'a>,
    /// Times are relative to this one, because viewers hold them as doubles, which round large
    /// numbers.
    origin: Nanos,
    rows: FxHashMap<ViewerRow, PidTid>,
    /// The processes whose names have been written.
    processes: FxHashSet<i32>,
    /// How many events have been written.
    events: u64,
}

impl Writer<'_> {
    /// Writes one event. `rest` holds its other members, as JSON.
    fn write(&mut self, phase: char, ids: PidTid, name: &str, rest: fmt::Arguments) -> Result<()> {
        let (comma, (pid, tid)) = (if self.events == 0 { "" } else { "," }, ids);
        self.events += 1;
        write!(self.out, "{comma}\n{{\"ph\":\"{phase}\",\"pid\":{pid},\"tid\":{tid},")?;
        Ok(write!(self.out, "\"name\":{},{rest}}}", quoted(name))?)
    }

    fn time(&self, ts: Nanos) -> Micros {
        Micros(ts.saturating_sub(self.origin))
    }

    fn name(&mut self, ids: PidTid, key: &str, name: &str) -> Result<()> {
        self.write('M', ids, key, format_args!(r#""args":{{"name":{}}}"#, quoted(name)))
    }

    /// Returns a row's pid and tid. On first use, it writes the names of the row and of its
    /// process.
    fn ids(&mut self, row: ViewerRow) -> Result<PidTid> {
        if let Some(&ids) = self.rows.get(&row) {
            return Ok(ids);
        }
        let threads = self.threads;
        let of_thread = |tid, what| {
            let thread = threads.thread(tid);
            (thread.pid, format!("{} {tid} {what}", thread.name))
        };
        let mut tid = FIRST_UNUSED_ID.saturating_add(self.rows.len() as i32 + 1);
        let (pid, name) = match row {
            ViewerRow::Cpu(cpu) => (MACHINE_PID, format!("CPU {cpu}")),
            ViewerRow::Thread(own)
            | ViewerRow::Other(Track::Waits { tid: own } | Track::Counter { tid: own, .. }) => {
                tid = own;
                (threads.thread(tid).pid, threads.thread(tid).name.clone())
            }
            ViewerRow::Other(Track::Gaps { .. }) => (MACHINE_PID, "Gaps".into()),
            ViewerRow::Other(Track::Throttles { cpu, .. }) => {
                (MACHINE_PID, format!("Throttled on CPU {cpu}"))
            }
            ViewerRow::Other(Track::GlobalMarks) => (MACHINE_PID, "Marks".into()),
            ViewerRow::Other(Track::Goroutine { pid, id, .. }) => (pid, format!("goroutine {id}")),
            ViewerRow::Other(Track::Requests { pid, side, .. }) => {
                (pid, format!("{} requests", side.as_str()))
            }
            ViewerRow::Other(Track::Carried { tid }) => of_thread(tid, "tasks"),
            ViewerRow::Other(Track::AsyncTask { pid, ref name, lane }) => {
                (pid, format!("{name} #{lane}"))
            }
            ViewerRow::Other(Track::Calls { tid, .. }) => of_thread(tid, "calls"),
            ViewerRow::Other(Track::Marks { tid }) => of_thread(tid, "marks"),
        };
        if self.processes.insert(pid) {
            let name = if pid == MACHINE_PID { "Machine" } else { threads.process_name(pid) };
            self.name((pid, pid), "process_name", name)?;
        }
        self.name((pid, tid), "thread_name", &name)?;
        self.rows.insert(row, (pid, tid));
        Ok((pid, tid))
    }

    fn write_slice(&mut self, row: ViewerRow, name: &str, slice: &SchedSlice) -> Result<()> {
        let ids = self.ids(row)?;
        let ts = self.time(slice.start);
        let SchedSlice { cpu, thread, .. } = slice;
        let dur = Micros(slice.end - slice.start);
        let tid = thread.tid;
        let state = slice.end_state.as_str();
        let args = format_args!(r#""args":{{"cpu":{cpu},"tid":{tid},"end_state":"{state}"}}"#);
        self.write('X', ids, name, format_args!(r#""ts":{ts},"dur":{dur},{args}"#))
    }
}

impl Sink for Writer<'_> {
    fn linked_event(&mut self, event: &Event, flow: Option<Flow>) -> Result<()> {
        let ids = self.ids(ViewerRow::Other(event.track.clone()))?;
        let args = event.details.iter().filter_map(|(key, value)| {
            let value = match value.as_ref()? {
                // Viewers would round such a number to a double, so it is written as a string.
                Value::Int(number) if number.unsigned_abs() > MAX_EXACT => {
                    number.to_string().into()
                }
                Value::Int(number) => (*number).into(),
                Value::Text(text) => quoted(text),
            };
            Some((key.to_string(), value))
        });
        let args = serde_json::Value::Object(args.collect());
        let ts = self.time(event.ts);
        let bound = match flow {
            Some(Flow::Wakes(id)) => {
                format!(r#","cat":"wakeup","bind_id":"{id:#x}","flow_out":true"#)
            }
            Some(Flow::Woken(id)) => {
                format!(r#","cat":"wakeup","bind_id":"{id:#x}","flow_in":true"#)
            }
            _ => String::new(),
        };
        let rest = format_args!(r#""ts":{ts},"args":{args}{bound}"#);
        match event.dur.map(Micros) {
            Some(dur) => self.write('X', ids, event.name, format_args!(r#""dur":{dur},{rest}"#))?,
            None => self.write('i', ids, event.name, format_args!(r#""s":"t",{rest}"#))?,
        }
        // A request's arrow has events of its own, since a viewer reorders slices that begin together.
        let (phase, id) = match flow {
            Some(Flow::From(id)) => ('s', id),
            Some(Flow::To(id)) => ('f', id),
            _ => return Ok(()),
        };
        let rest = format_args!(r#""cat":"request","id":"{id:#x}","bp":"e","ts":{ts}"#);
        self.write(phase, ids, "request", rest)
    }

    fn counter(&mut self, track: Track, ts: Nanos, value: f64) -> Result<()> {
        let Track::Counter { tid, event } = track else { return Ok(()) };
        let ids = self.ids(ViewerRow::Thread(tid))?;
        let ts = self.time(ts);
        // In this format a counter belongs to a process, so its name must say which thread it
        // counts.
        let name = format!("{} {tid}", self.threads.thread(tid).name);
        let event = quoted(&format!("{event}/s"));
        self.write('C', ids, &name, format_args!(r#""ts":{ts},"args":{{{event}:{value}}}"#))
    }

    fn runnable(&mut self, event: &Event) -> Result<()> {
        self.event(event)
    }

    /// Writes a flow arrow. An arrow must begin and end on slices, and the waker may have none at
    /// that time, so each end gets an empty slice of its own.
    fn wakeup(&mut self, wakeup: &Wakeup) -> Result<()> {
        let Some(waker) = wakeup.waker.filter(|_| wakeup.chosen && wakeup.ts < wakeup.end) else {
            return Ok(());
        };
        let id = FIRST_WAKEUP_ID + self.events;
        let ends = [(waker, "wakes", wakeup.ts, "out"), (wakeup.thread, "woken", wakeup.end, "in")];
        for (thread, name, ts, direction) in ends {
            let ids = self.ids(ViewerRow::Thread(thread.tid))?;
            let ts = self.time(ts);
            let flow =
                format_args!(r#""cat":"wakeup","bind_id":"{id:#x}","flow_{direction}":true"#);
            self.write('X', ids, name, format_args!(r#""ts":{ts},"dur":0,{flow}"#))?;
        }
        Ok(())
    }

    fn sched_slice(&mut self, slice: &SchedSlice) -> Result<()> {
        self.write_slice(ViewerRow::Cpu(slice.cpu), &slice.thread.name, slice)?;
        if slice.chosen {
            self.write_slice(ViewerRow::Thread(slice.thread.tid), "running", slice)?;
        }
        Ok(())
    }
}
