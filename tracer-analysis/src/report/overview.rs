//! The facts about the trace and the window as a whole, with which the summary begins.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::{Completion, Group, Loss, Selection, TakenTime, Usage, WallClock};
use tracer_format::schema::{Class, Incident, Name, Nanos};
use tracer_format::store::Features;

/// The figures about CPU time, switches and tasks are `None` if context switches were not recorded.
#[derive(Serialize)]
pub struct Overview {
    /// The number of calls that `--min-duration` left out.
    pub calls_left_out: u64,
    pub cpu_dur: Option<Nanos>,
    /// This is `None` for a trace that has lost its header.
    pub cpus: Option<i32>,
    pub damage: Vec<String>,
    pub dur: Nanos,
    pub error: Option<String>,
    #[serde(serialize_with = "with_sorted_keys")]
    pub features: Option<Features>,
    pub host: Name,
    #[serde(serialize_with = "with_sorted_keys")]
    pub incident: Option<Incident>,
    pub kernel: Name,
    pub labels: BTreeMap<String, String>,
    pub min_duration: Option<Nanos>,
    pub path: String,
    pub processes: Option<u64>,
    /// The recorder's part of `cpu_dur`, if its threads are left out of the sections.
    pub recorder_cpu_dur: Option<Nanos>,
    pub runq_dur: Option<Nanos>,
    pub state: Completion,
    pub switches: Option<u64>,
    /// The parts of `cpu_dur` that were not the tasks' own work.
    #[serde(flatten)]
    pub taken: TakenTime,
    pub threads: Option<u64>,
    /// The wall-clock time at which the window starts.
    #[serde(serialize_with = "as_text")]
    pub time: Option<Timestamp>,
    pub trace_id: String,
    pub ts: Nanos,
}

/// Sorts the keys of a part of the manifest, like those of every other nested object.
fn with_sorted_keys<S: Serializer>(value: &impl Serialize, out: S) -> Result<S::Ok, S::Error> {
    serde_json::to_value(value).map_err(serde::ser::Error::custom)?.serialize(out)
}

fn as_text<S: Serializer>(time: &Option<Timestamp>, out: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.to_string()).serialize(out)
}

impl Overview {
    /// `chosen` is the usage of the chosen tasks, and `recorder` that of the recorder if it is left out.
    pub(super) fn new<'a>(
        selection: &Selection,
        losses: &[Loss],
        chosen: &[(Group<'a>, Usage)],
        recorder: Option<&(Group<'a>, Usage)>,
    ) -> Result<Self> {
        let Selection { trace, window, .. } = selection;
        let header = trace.header();
        let manifest = trace.manifest();
        let mut usage = Usage::default();
        let mut processes = 0;
        let mut threads = 0;
        for (group, part) in chosen.iter().chain(recorder) {
            usage.merge(part);
            processes += group.processes;
            threads += group.threads;
        }
        let has_sched = !selection.lacks(Class::Sched);
        Ok(Self {
            calls_left_out: losses.iter().find_map(Loss::short_calls).unwrap_or(0),
            cpu_dur: has_sched.then_some(usage.cpu),
            cpus: (header.cpus > 0).then_some(header.cpus),
            damage: trace.damage(),
            dur: window.dur(),
            error: manifest.error.clone(),
            features: manifest.features.clone(),
            host: Name::from(&*header.host),
            incident: manifest.role.incident.clone(),
            kernel: Name::from(&*header.kernel),
            labels: header.labels.clone(),
            min_duration: selection.min_duration(),
            path: trace.path().to_string_lossy().into_owned(),
            processes: has_sched.then_some(processes),
            recorder_cpu_dur: recorder.map(|(_, usage)| usage.cpu),
            runq_dur: has_sched.then_some(usage.off_cpu.runq),
            state: Completion::of(trace),
            switches: has_sched.then_some(usage.switches),
            taken: usage.taken,
            threads: has_sched.then_some(threads),
            time: WallClock::read(trace)?.time(window.start()),
            trace_id: manifest.trace_id.clone(),
            ts: window.start(),
        })
    }
}
