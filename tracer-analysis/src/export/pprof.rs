//! pprof's `profile.proto`. A message's fields may come in any order, so each is written as it is made.

use std::io::Write;

use anyhow::Result;
use prost::Message;
use prost::encoding::{int64, message, string};
use rustc_hash::FxHashMap;

use super::profile::Entry;
use super::{Profile, Time, printable};
use crate::{Selection, WallClock};
use tracer_format::schema::Frame;

/// The fields of `Profile`.
const SAMPLE_TYPE: u32 = 1;
const SAMPLE: u32 = 2;
const MAPPING: u32 = 3;
const LOCATION: u32 = 4;
const FUNCTION: u32 = 5;
const STRING_TABLE: u32 = 6;
const TIME_NANOS: u32 = 9;
const DURATION_NANOS: u32 = 10;
const COMMENT: u32 = 13;

/// Every string in these is an index into the string table.
#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    r#type: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// Leaf first.
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    str: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    /// The greatest, from a start of 0, tells pprof that addresses are as the linker gave them.
    #[prost(uint64, tag = "3")]
    memory_limit: u64,
    #[prost(int64, tag = "5")]
    filename: i64,
    #[prost(int64, tag = "6")]
    build_id: i64,
    /// So that pprof does not look for the file.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, required, tag = "4")]
    line: Line,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    filename: i64,
}

pub fn pprof(
    selection: &Selection,
    profile: &Profile,
    notes: &[String],
    out: &mut dyn Write,
) -> Result<()> {
    let mut writer = Writer::default();
    writer.string("");
    let counted = if profile.time == Time::Cpu { "samples" } else { "events" };
    for (name, unit) in [(counted, "count"), (profile.time.as_str(), "nanoseconds")] {
        let sample_type = ValueType { r#type: writer.string(name), unit: writer.string(unit) };
        message::encode(SAMPLE_TYPE, &sample_type, &mut writer.buffer);
    }
    if let Some(time) = WallClock::read(&selection.trace)?.time(selection.window.start()) {
        int64::encode(TIME_NANOS, &(time.as_nanosecond() as i64), &mut writer.buffer);
    }
    int64::encode(DURATION_NANOS, &selection.window.dur(), &mut writer.buffer);
    for note in notes {
        int64::encode(COMMENT, &writer.string(note), &mut writer.buffer);
    }
    for entry in &profile.entries {
        writer.sample(profile, entry);
        out.write_all(&writer.buffer)?;
        writer.buffer.clear();
    }
    Ok(out.write_all(&writer.buffer)?)
}

#[derive(Default)]
struct Writer<'a> {
    buffer: Vec<u8>,
    strings: FxHashMap<String, i64>,
    /// By name, and by index in the profile if it is there.
    locations: FxHashMap<(&'a str, Option<u32>), u64>,
    functions: FxHashMap<(i64, i64), u64>,
    mappings: FxHashMap<(i64, i64), u64>,
}

impl<'a> Writer<'a> {
    fn string(&mut self, text: &str) -> i64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            let index = self.strings.len() as i64;
            string::encode(STRING_TABLE, &printable(text).into_owned(), &mut self.buffer);
            self.strings.insert(text.into(), index);
            index
        })
    }

    fn sample(&mut self, profile: &'a Profile, entry: &Entry) {
        let wait = entry.activity.frame().map(|(name, _)| name);
        // From the root, because pprof takes the first mapping for the program's.
        let mut location_id = Vec::from_iter(entry.stack.iter().map(|&index| {
            let location = &profile.locations[index as usize];
            self.location(&location.function, Some(index), location.frame.as_ref())
        }));
        location_id.extend(wait.map(|name| self.location(name, None, None)));
        location_id.reverse();
        let task = entry.task;
        let [pid, tid] = [task.pid, task.tid].map(|id| id.map(|id| id.to_string()));
        let labels = [
            ("comm", Some(&*task.comm)),
            ("pid", pid.as_deref()),
            ("tid", tid.as_deref()),
            ("container", task.container_label().map(|label| &**label)),
            ("state", Some(wait.map_or("running", |name| name.trim_matches(['[', ']'])))),
        ];
        let label = labels.into_iter().filter_map(|(key, value)| {
            Some(Label { str: self.string(value?), key: self.string(key) })
        });
        let sample =
            Sample { location_id, value: vec![entry.count, entry.dur], label: label.collect() };
        message::encode(SAMPLE, &sample, &mut self.buffer);
    }

    fn location(&mut self, function: &'a str, index: Option<u32>, frame: Option<&Frame>) -> u64 {
        if let Some(&id) = self.locations.get(&(function, index)) {
            return id;
        }
        let name = self.string(function);
        let filename = self.string(frame.and_then(|it| it.file.as_deref()).unwrap_or_default());
        let id = self.functions.len() as u64 + 1;
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            message::encode(FUNCTION, &Function { id, name, filename }, &mut self.buffer);
            id
        });
        let location = Location {
            id: self.locations.len() as u64 + 1,
            mapping_id: frame.and_then(|frame| self.mapping(frame)).unwrap_or(0),
            address: frame.and_then(|frame| frame.address).unwrap_or(0) as u64,
            line: Line { function_id, line: frame.and_then(|it| it.line).unwrap_or(0).into() },
        };
        message::encode(LOCATION, &location, &mut self.buffer);
        self.locations.insert((function, index), location.id);
        location.id
    }

    fn mapping(&mut self, frame: &Frame) -> Option<u64> {
        let filename = self.string(frame.module.as_deref()?);
        let build_id = self.string(frame.build_id.as_deref().unwrap_or_default());
        let id = self.mappings.len() as u64 + 1;
        Some(*self.mappings.entry((filename, build_id)).or_insert_with(|| {
            let mapping =
                Mapping { id, memory_limit: u64::MAX, filename, build_id, has_functions: true };
            message::encode(MAPPING, &mapping, &mut self.buffer);
            id
        }))
    }
}
