//! Records random threads as a series, and returns the true rows to compare with.

use std::ops::Range;

use serde_json::json;

use super::*;
use crate::fixtures::{self, task, wait};

pub const MS: Nanos = 1_000_000;
pub const SCHED_AND_SAMPLES: &[&str] = &["lifecycle", "sched", "samples"];

/// One run of the recorder.
pub struct Recording<'a> {
    /// The times at which its parts begin and end, in milliseconds.
    pub edges: &'a [Nanos],
    pub boot: &'a str,
    pub classes: &'a [&'a str],
}

/// Returns the rows of three threads, each on a CPU of its own, with ids from `first` on.
fn truth(rng: &mut TestRng, first: i64, time: Range<Nanos>) -> Rows {
    let mut rows = Rows::default();
    for id in first..first + 3 {
        let parent_process_id = (id > first).then_some(ProcessId(first));
        let named = task(id as i32, id as i32, &format!("t{id}"));
        rows.tasks.push(Task { since: time.start, parent_process_id, ..named });
        let mut now = time.start;
        while now < time.end {
            let ran = (now + rng.random_range(1..3) * MS).min(time.end);
            rows.runs.push(fixtures::run(id, (id - first) as i32, now, ran, State::Sleeping));
            let (cpu, task_id, stack_id) = (0, TaskId(id), Some(StackId(first)));
            let (event, cpu_dur) = ("cpu-clock".into(), Some(MS));
            rows.samples.push(Sample {
                ts: now,
                cpu,
                task_id,
                event,
                period: 1,
                cpu_dur,
                stack_id,
                async_id: None,
            });
            now = (ran + rng.random_range(1..25) * MS).min(time.end);
            let runq = rng.random_range(0..=now - ran);
            let throttled = rng.random_range(0..=now - ran - runq);
            let waited = wait(id, ran, now, Some(WaitReason::Io), runq);
            rows.waits.extend((ran < now).then_some(match rng.random_range(0..4) {
                0 => Wait { runq_dur: None, ..waited },
                1 => waited,
                _ => Wait { throttled_dur: Some(throttled), ..waited },
            }));
        }
    }
    let (frame_ids, functions) = (vec![FrameId(first)], vec!["f".into()]);
    rows.stacks.push(Stack {
        stack_id: StackId(first),
        functions,
        frame_ids,
        complete: true,
        cut_reason: None,
    });
    rows.frames.push(Frame { frame_id: FrameId(first), ..arbitrary(rng, 1).remove(0) });
    let mapping = |it| Mapping { ts: time.start, process_id: ProcessId(first), ..it };
    rows.mappings.extend(arbitrary(rng, 2).into_iter().map(mapping));
    rows
}

/// Returns the rows and the whole waits that a part covering `time` holds.
fn slice(truth: &Rows, time: &Range<Nanos>, is_first: bool) -> (Rows, Vec<WholeWait>) {
    let mut rows = truth.clone();
    let touches = |it: &&Wait| it.ts < time.end && it.ts + it.dur > time.start;
    let crosses = |it: &&Wait| it.ts < time.start || it.ts + it.dur > time.end;
    let whole = truth.waits.iter().filter(touches).filter(crosses);
    let whole = whole.filter_map(|it| it.clone().clip(&(0..time.end))).map(WholeWait).collect();
    clip_all(&mut rows.runs, time);
    clip_all(&mut rows.waits, time);
    rows.samples.retain(|sample| time.contains(&sample.ts));
    rows.clocks.push(Clock { ts: time.start, realtime: time.start, boottime: 0 });
    rows.tasks.iter_mut().filter(|_| !is_first).for_each(|task| task.parent_process_id = None);
    // The first part lacks one mapping, as it would if it never referred to that process.
    rows.mappings.truncate(if is_first { 1 } else { 2 });
    (rows, whole)
}

/// Adds the recording's parts to the series at `path`, and returns its unclipped rows.
pub fn record_parts(path: &Path, rng: &mut TestRng, recording: &Recording) -> Rows {
    let Recording { edges, boot, classes } = *recording;
    let time = edges[0] * MS..edges[edges.len() - 1] * MS;
    let destination = Destination::check_for_series(path, false, me()).unwrap();
    let mut series =
        Series::open(destination, time.start, Description::default(), |_| false).unwrap();
    let (first, series_store) = (series.last_id() + 1, series.series_store.clone());
    let mut truth = truth(rng, first, time.clone());
    truth.samples.retain(|_| classes.contains(&"samples"));
    for [from, to] in edges.array_windows() {
        let number = series_store.next_number(SeriesMember::Part);
        let part = Part { number, series_id: series_store.series_id.clone(), realtime_offset: 0 };
        let description = Description {
            settings: serde_json::from_value(json!({ "classes": classes })).unwrap(),
            role: Role { part: Some(part), ..Role::default() },
            ..Description::default()
        };
        let (ts, recording_id) = (from * MS, format!("r{first}").into());
        let header = schema::Trace { ts, recording_id, boot_id: Some(boot.into()), ..header() };
        let name = SeriesMember::Part.name(number);
        let mut writer =
            Writer::create_compact(series_store.draft(&name).unwrap(), header, description)
                .unwrap();
        let (rows, whole) = slice(&truth, &(ts..to * MS), ts == time.start);
        writer.accept(&whole).and_then(|()| writer.append(&rows)).unwrap();
        writer
            .finish(to * MS, &Cost::default())
            .and_then(|()| series_store.publish(&name))
            .unwrap();
    }
    series.finish(time.end, &Cost::default(), first + 3).unwrap();
    truth
}

/// Adds an incident of that time, in milliseconds, to the directory at `path`.
pub fn record_incident(path: &Path, rng: &mut TestRng, time: Range<Nanos>) {
    let time = time.start * MS..time.end * MS;
    let destination = Destination::check_for_series(path, false, me()).unwrap();
    let mut series =
        Series::open(destination, time.start, Description::default(), |_| false).unwrap();
    let name = SeriesMember::Incident.name(series.series_store.next_number(SeriesMember::Incident));
    let role = Role { incident: Some(Incident::default()), ..Role::default() };
    let (header, description) =
        (schema::Trace { ts: time.start, ..header() }, Description { role, ..Default::default() });
    let mut writer =
        Writer::create_compact(series.series_store.draft(&name).unwrap(), header, description)
            .unwrap();
    writer.append(&slice(&truth(rng, 1, time.clone()), &time, true).0).unwrap();
    writer
        .finish(time.end, &Cost::default())
        .and_then(|()| series.series_store.publish(&name))
        .unwrap();
    series.finish(time.end, &Cost::default(), series.last_id()).unwrap();
}

/// Adds beside every file and directory the metadata files that a copy through macOS leaves, and
/// saves each manifest as another editor might.
pub fn add_macos_metadata(path: &Path) {
    for entry in fs::read_dir(path).unwrap().map(Result::unwrap).collect::<Vec<_>>() {
        if entry.path().is_dir() {
            add_macos_metadata(&entry.path());
        }
        let name = format!("._{}", entry.file_name().display());
        fs::write(path.join(name), "\0\x05\x16\x07").unwrap();
    }
    fs::write(path.join(".DS_Store"), "Bud1").unwrap();
    fs::create_dir(path.join("__MACOSX")).unwrap();
    fs::write(path.join("__MACOSX/._a.parquet"), "\0\x05\x16\x07").unwrap();
    if let Ok(text) = fs::read_to_string(path.join("manifest.json")) {
        let saved = format!("\u{feff}{}", text.replace('\n', "\r\n").replace("  ", "\t"));
        fs::write(path.join("manifest.json"), saved).unwrap();
    }
}
