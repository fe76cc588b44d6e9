//! Writes a profile in pprof's protobuf format.
//!
//! Concatenated protobuf messages are read as one, with their repeated fields appended. So the file
//! is streamed as many small `Profile` messages. Each has one sample, and the strings, functions,
//! locations and mappings that this sample is the first to use.

mod program;
mod proto;

use std::io::Write;

use anyhow::Result;
use prost::Message;
use rustc_hash::FxHashMap;

use self::proto::{Function, Label, Line, Location, Mapping, Sample, ValueType};
use super::names::printable;
use super::profile::{Entry, Profile, Time};
use crate::{Selection, WallClock};
use tracer_format::schema::Frame;

/// `notes` become the profile's comments.
pub fn pprof(
    selection: &Selection,
    profile: &Profile,
    notes: &[String],
    out: &mut dyn Write,
) -> Result<()> {
    let mut writer = Writer::default();
    // The format requires the first string to be empty.
    writer.string("");
    let counted = if profile.time == Time::Cpu { "samples" } else { "events" };
    for (name, unit) in [(counted, "count"), (profile.time.as_str(), "nanoseconds")] {
        let sample_type = ValueType { r#type: writer.string(name), unit: writer.string(unit) };
        writer.pending.sample_type.push(sample_type);
    }
    let start = WallClock::read(&selection.trace)?.time(selection.window.start());
    writer.pending.time_nanos = start.map(|time| time.as_nanosecond() as i64);
    writer.pending.duration_nanos = Some(selection.window.dur());
    writer.pending.comment = notes.iter().map(|note| writer.string(note)).collect();
    // pprof takes the first mapping to be the main binary.
    if let Some((path, build_id)) = program::main_program(selection, profile)? {
        writer.mapping(&path, build_id.as_deref());
    }
    writer.flush(out)?;
    for entry in &profile.entries {
        writer.sample(profile, entry);
        writer.flush(out)?;
    }
    Ok(())
}

/// Gives an id to each distinct string, location, function and mapping, and defines it on first
/// use.
#[derive(Default)]
struct Writer<'a> {
    /// The part of the profile that has been defined since the last flush.
    pending: proto::Profile,
    strings: FxHashMap<String, i64>,
    /// The key is the function's name and the index in `Profile::locations`. A frame that names a
    /// wait or an async task has no such index.
    locations: FxHashMap<(&'a str, Option<u32>), u64>,
    /// The key is the function's name and its source file.
    functions: FxHashMap<(i64, i64), u64>,
    /// The key is the binary's path and its build id.
    mappings: FxHashMap<(i64, i64), u64>,
}

impl<'a> Writer<'a> {
    fn flush(&mut self, out: &mut dyn Write) -> Result<()> {
        Ok(out.write_all(&std::mem::take(&mut self.pending).encode_to_vec())?)
    }

    fn string(&mut self, text: &str) -> i64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            let index = self.strings.len() as i64;
            self.pending.string_table.push(printable(text).into_owned());
            self.strings.insert(text.into(), index);
            index
        })
    }

    fn sample(&mut self, profile: &'a Profile, entry: &'a Entry) {
        let wait = entry.activity.frame().map(|(name, _)| name);
        let root = entry.async_name.as_deref().map(|name| self.location(name, None, None));
        let mut location_id = Vec::from_iter(root);
        location_id.extend(entry.stack.iter().map(|&index| {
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
            ("tid", tid.as_deref().filter(|_| root.is_none())),
            ("task", entry.async_name.as_deref()),
            ("container", task.container_label().map(|label| &**label)),
            ("state", Some(wait.map_or("running", |name| name.trim_matches(['[', ']'])))),
        ];
        let label = labels.into_iter().filter_map(|(key, value)| {
            Some(Label { str: self.string(value?), key: self.string(key) })
        });
        let sample =
            Sample { location_id, value: vec![entry.count, entry.dur], label: label.collect() };
        self.pending.sample.push(sample);
    }

    fn location(&mut self, function: &'a str, index: Option<u32>, frame: Option<&Frame>) -> u64 {
        if let Some(&id) = self.locations.get(&(function, index)) {
            return id;
        }
        let name = self.string(function);
        let filename = self.string(frame.and_then(|it| it.file.as_deref()).unwrap_or_default());
        let id = self.functions.len() as u64 + 1;
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            self.pending.function.push(Function { id, name, filename });
            id
        });
        let id = self.locations.len() as u64 + 1;
        let location = Location {
            id,
            mapping_id: frame
                .and_then(|it| Some(self.mapping(it.module.as_deref()?, it.build_id.as_deref())))
                .unwrap_or(0),
            address: frame.and_then(|frame| frame.address).unwrap_or(0) as u64,
            line: Line { function_id, line: frame.and_then(|it| it.line).unwrap_or(0).into() },
        };
        self.pending.location.push(location);
        self.locations.insert((function, index), id);
        id
    }

    fn mapping(&mut self, path: &str, build_id: Option<&str>) -> u64 {
        let filename = self.string(path);
        let build_id = self.string(build_id.unwrap_or_default());
        let id = self.mappings.len() as u64 + 1;
        *self.mappings.entry((filename, build_id)).or_insert_with(|| {
            let mapping =
                Mapping { id, memory_limit: u64::MAX, filename, build_id, has_functions: true };
            self.pending.mapping.push(mapping);
            id
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::export::{ProfileQuery, Source};
    use crate::{Filter, Window};
    use tracer_format::fixtures::{Stored, stacks, task};
    use tracer_format::schema::{Sample, StackId, Task, TaskId};
    use tracer_format::store::Trace;

    #[test]
    fn the_first_mapping_is_the_program_with_the_most_time() {
        let mut rows = stacks(["f in /bin/brief", "g in /bin/node; ? in //anon"]);
        rows.frames[1].build_id = Some("abcd".into());
        for (id, name) in [(1, "brief"), (2, "node")] {
            rows.tasks
                .push(Task { exe: Some(format!("/bin/{name}").into()), ..task(id, id, name) });
        }
        rows.samples.extend([1, 2].map(|id| Sample {
            ts: id,
            cpu: 0,
            task_id: TaskId(id),
            event: "cpu-clock".into(),
            period: id,
            cpu_dur: Some(id),
            stack_id: Some(StackId(id)),
            async_id: None,
        }));
        let stored = Stored::new(rows, 10, json!({}));
        let trace = Trace::open(Some(&stored.path())).unwrap();
        let window = Window::new(&trace, None, None).unwrap().unwrap();
        let selection = Selection::new(trace, window, Filter::default()).unwrap();
        let source = Source { selection: &selection, progress: &|_, _| {} };
        let profile = Profile::read(&source, &ProfileQuery::default()).unwrap();

        let mut bytes = Vec::new();
        pprof(&selection, &profile, &[], &mut bytes).unwrap();
        let written = proto::Profile::decode(&*bytes).unwrap();
        let Mapping { filename, build_id, .. } = written.mapping[0];
        let main = [filename, build_id].map(|index| &*written.string_table[index as usize]);
        assert_eq!((main, written.mapping.len()), (["/bin/node", "abcd"], 3));
    }
}
