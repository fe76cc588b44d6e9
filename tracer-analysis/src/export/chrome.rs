//! Chrome's Trace Event JSON. It has one track for each thread, so every other track is a made-up one.

use std::fmt;
use std::io::Write;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::timeline::{self, Cast, Event, Sink, Stint, Track, UNUSED_IDS, Value, Wakeup};
use super::{Source, printable};
use tracer_format::schema::{MAX_EXACT, Nanos};

/// The process that holds the CPUs' tracks, and the others that belong to no task.
const MACHINE: i32 = UNUSED_IDS;

pub fn chrome(source: &Source, out: &mut dyn Write) -> Result<()> {
    let cast = Cast::new(source.selection);
    let origin = source.selection.window.trace.start;
    write!(out, r#"{{"displayTimeUnit":"ns","otherData":{{"ts":"{origin}"}},"traceEvents":["#)?;
    let (rows, processes) = Default::default();
    let mut writer = Writer { out, cast: &cast, origin, rows, processes, events: 0 };
    timeline::draw(source, &cast, &mut writer)?;
    Ok(writeln!(out, "\n]}}")?)
}

/// Exact to the nanosecond.
struct Micros(Nanos);

impl fmt::Display for Micros {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (sign, nanos) = (if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs());
        write!(out, "{sign}{}.{:03}", nanos / 1000, nanos % 1000)
    }
}

fn quoted(text: &str) -> serde_json::Value {
    printable(text).into()
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Row {
    Cpu(i32),
    /// A thread's runs and waits, which tile.
    Thread(i32),
    Other(Track),
}

/// A pid and a tid.
type Place = (i32, i32);

struct Writer<'a> {
    out: &'a mut dyn Write,
    cast: &'a Cast<'a>,
    /// Times count from here, since readers hold them as doubles.
    origin: Nanos,
    rows: FxHashMap<Row, Place>,
    processes: FxHashSet<i32>,
    events: u64,
}

impl Writer<'_> {
    fn write(&mut self, phase: char, place: Place, name: &str, rest: fmt::Arguments) -> Result<()> {
        let (comma, (pid, tid)) = (if self.events == 0 { "" } else { "," }, place);
        self.events += 1;
        write!(self.out, "{comma}\n{{\"ph\":\"{phase}\",\"pid\":{pid},\"tid\":{tid},")?;
        Ok(write!(self.out, "\"name\":{},{rest}}}", quoted(name))?)
    }

    fn time(&self, ts: Nanos) -> Micros {
        Micros(ts.saturating_sub(self.origin))
    }

    fn name(&mut self, place: Place, key: &str, name: &str) -> Result<()> {
        self.write('M', place, key, format_args!(r#""args":{{"name":{}}}"#, quoted(name)))
    }

    /// Names the row and its process the first time.
    fn place(&mut self, row: Row) -> Result<Place> {
        if let Some(&place) = self.rows.get(&row) {
            return Ok(place);
        }
        let cast = self.cast;
        let of_thread = |tid, what| {
            let actor = cast.thread(tid);
            (actor.pid, format!("{} {tid} {what}", actor.name))
        };
        let mut tid = UNUSED_IDS.saturating_add(self.rows.len() as i32 + 1);
        let (pid, name) = match row {
            Row::Cpu(cpu) => (MACHINE, format!("CPU {cpu}")),
            Row::Thread(own)
            | Row::Other(Track::Waits { tid: own } | Track::Counter { tid: own, .. }) => {
                tid = own;
                (cast.thread(tid).pid, cast.thread(tid).name.clone())
            }
            Row::Other(Track::Gaps { .. }) => (MACHINE, "Gaps".into()),
            Row::Other(Track::Throttles { cpu, .. }) => {
                (MACHINE, format!("Throttled on CPU {cpu}"))
            }
            Row::Other(Track::Notes) => (MACHINE, "Marks".into()),
            Row::Other(Track::Goroutine { pid, id, .. }) => (pid, format!("goroutine {id}")),
            Row::Other(Track::Calls { tid, .. }) => of_thread(tid, "calls"),
            Row::Other(Track::Marks { tid }) => of_thread(tid, "marks"),
        };
        if self.processes.insert(pid) {
            let name = if pid == MACHINE { "Machine" } else { cast.process_name(pid) };
            self.name((pid, pid), "process_name", name)?;
        }
        self.name((pid, tid), "thread_name", &name)?;
        self.rows.insert(row, (pid, tid));
        Ok((pid, tid))
    }

    fn slice(&mut self, row: Row, name: &str, stint: &Stint) -> Result<()> {
        let (place, ts) = (self.place(row)?, self.time(stint.start));
        let Stint { cpu, actor, .. } = stint;
        let (dur, tid, state) =
            (Micros(stint.end - stint.start), actor.tid, stint.end_state.as_str());
        let args = format_args!(r#""args":{{"cpu":{cpu},"tid":{tid},"end_state":"{state}"}}"#);
        self.write('X', place, name, format_args!(r#""ts":{ts},"dur":{dur},{args}"#))
    }
}

impl Sink for Writer<'_> {
    fn event(&mut self, event: &Event) -> Result<()> {
        let place = self.place(Row::Other(event.track.clone()))?;
        let args = event.details.iter().filter_map(|(key, value)| {
            let value = match value.as_ref()? {
                // A double would round it.
                Value::Int(number) if number.unsigned_abs() > MAX_EXACT => {
                    number.to_string().into()
                }
                Value::Int(number) => (*number).into(),
                Value::Text(text) => quoted(text),
            };
            Some((key.to_string(), value))
        });
        let (args, ts) = (serde_json::Value::Object(args.collect()), self.time(event.ts));
        let rest = format_args!(r#""ts":{ts},"args":{args}"#);
        match event.dur.map(Micros) {
            Some(dur) => self.write('X', place, event.name, format_args!(r#""dur":{dur},{rest}"#)),
            None => self.write('i', place, event.name, format_args!(r#""s":"t",{rest}"#)),
        }
    }

    fn level(&mut self, track: Track, ts: Nanos, value: f64) -> Result<()> {
        let Track::Counter { tid, event } = track else { return Ok(()) };
        let (place, ts) = (self.place(Row::Thread(tid))?, self.time(ts));
        // Counters belong to processes.
        let name = format!("{} {tid}", self.cast.thread(tid).name);
        let event = quoted(&format!("{event}/s"));
        self.write('C', place, &name, format_args!(r#""ts":{ts},"args":{{{event}:{value}}}"#))
    }

    fn runnable(&mut self, event: &Event) -> Result<()> {
        self.event(event)
    }

    /// An arrow must begin and end on slices, and the waker may have none, so it brings its own.
    fn wakeup(&mut self, wakeup: &Wakeup) -> Result<()> {
        let Some(waker) = wakeup.waker.filter(|_| wakeup.chosen && wakeup.ts < wakeup.end) else {
            return Ok(());
        };
        let id = self.events + 1;
        let ends = [(waker, "wakes", wakeup.ts, "out"), (wakeup.actor, "woken", wakeup.end, "in")];
        for (actor, name, ts, way) in ends {
            let (place, ts) = (self.place(Row::Thread(actor.tid))?, self.time(ts));
            let flow = format_args!(r#""cat":"wakeup","bind_id":"{id:#x}","flow_{way}":true"#);
            self.write('X', place, name, format_args!(r#""ts":{ts},"dur":0,{flow}"#))?;
        }
        Ok(())
    }

    fn stint(&mut self, stint: &Stint) -> Result<()> {
        self.slice(Row::Cpu(stint.cpu), &stint.actor.name, stint)?;
        if stint.chosen {
            self.slice(Row::Thread(stint.actor.tid), "running", stint)?;
        }
        Ok(())
    }
}
