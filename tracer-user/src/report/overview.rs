//! The head of the bare report.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;

use super::calls;
use crate::{incident, units, warnings};
use tracer_analysis::{Loss, Selection, Usage};
use tracer_format::schema::Nanos;

/// What is said of the window as a whole.
pub struct Overview<'a> {
    pub selection: &'a Selection,
    pub losses: &'a [Loss],
    pub time: Option<Timestamp>,
    /// `None` if context switches were not recorded.
    pub usage: Option<Usage>,
    /// The part of that which is the recorder's, if its threads are in no table.
    pub recorder_cpu: Option<Nanos>,
    pub processes: u64,
    pub threads: u64,
}

impl Overview<'_> {
    pub fn lines(&self) -> Vec<String> {
        let Selection { trace, window, .. } = self.selection;
        let (header, dur) = (trace.header(), units::duration(window.dur()));
        let mut first = format!("{}: {dur}", trace.path().display());
        if !window.is_whole_trace() {
            first += &format!(" of {}", units::duration(window.trace_dur()));
        }
        if let Some(time) = self.time {
            let time = TimeZone::system().to_datetime(time);
            first += &format!(" from {}", time.strftime("%Y-%m-%d %H:%M:%S"));
        }
        let cpus = units::quantity(header.cpus.unsigned_abs().into(), "CPU", "CPUs");
        // A trace that has lost its header has neither.
        if header.cpus > 0 {
            first += &format!(" on {}, {cpus}", header.host);
        }
        let mut lines = vec![first];
        lines.push(match &self.usage {
            Some(usage) => format!(
                "{} of CPU ({:.2} CPUs busy), {}, {}, {}",
                units::duration(usage.cpu),
                usage.cpu as f64 / window.dur().max(1) as f64,
                units::quantity(usage.switches, "switch", "switches"),
                units::quantity(self.processes, "process", "processes"),
                units::quantity(self.threads, "thread", "threads"),
            ),
            None => "Context switches were not recorded".into(),
        });
        let flaws = warnings::flaws(trace);
        if !self.selection.filter.is_empty() {
            lines[1].insert_str(0, "Chosen tasks: ");
        }
        let losses = || self.losses.iter().filter(|loss| !loss.was_asked_for());
        if losses().next().is_none() && flaws.is_empty() {
            lines[1] += "; nothing lost";
        }
        lines.extend(self.recorder_cpu.map(|cpu| {
            let (share, cpu) =
                (100.0 * cpu as f64 / window.dur().max(1) as f64, units::duration(cpu));
            format!("The recorder used {cpu} of that ({share:.1}% of a CPU), and is left out below")
        }));
        lines.extend(
            trace
                .manifest()
                .role
                .incident
                .iter()
                .map(|it| format!("INCIDENT: {}", incident::summary(it))),
        );
        lines.extend(flaws);
        lines.extend(warnings::describe_all(losses()).map(|loss| format!("GAPS: {loss}")));
        lines.extend(calls::left_out(self.selection, self.losses));
        lines
    }

    pub fn json(&self) -> serde_json::Value {
        let Selection { trace, window, .. } = self.selection;
        let (header, manifest, usage) = (trace.header(), trace.manifest(), self.usage.as_ref());
        json!({
            "path": trace.path().to_string_lossy(),
            "trace_id": manifest.trace_id,
            "state": warnings::state(trace),
            "error": manifest.error,
            "damage": trace.damage(),
            "host": *header.host,
            "kernel": *header.kernel,
            "cpus": (header.cpus > 0).then_some(header.cpus),
            "labels": header.labels,
            "features": manifest.features,
            "incident": manifest.role.incident,
            "ts": window.start(),
            "time": self.time.map(|time| time.to_string()),
            "dur": window.dur(),
            "cpu_dur": usage.map(|usage| usage.cpu),
            "recorder_cpu_dur": self.recorder_cpu,
            "runq_dur": usage.map(|usage| usage.off_cpu.runq),
            "switches": usage.map(|usage| usage.switches),
            "processes": usage.map(|_| self.processes),
            "threads": usage.map(|_| self.threads),
            "min_duration": self.selection.min_duration(),
            "calls_left_out": self.losses.iter().find_map(Loss::short_calls).unwrap_or(0),
        })
    }
}
