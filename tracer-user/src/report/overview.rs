//! The first lines of the summary, about the trace and the window as a whole.

use jiff::tz::TimeZone;

use super::calls;
use crate::{incident, units, warnings};
use tracer_analysis::report::{Overview, Summary};
use tracer_analysis::{Selection, Window};

pub fn lines(selection: &Selection, summary: &Summary) -> Vec<String> {
    let Summary { trace: overview, gaps, .. } = summary;
    let flaws = warnings::result_warnings(&selection.trace);
    let losses = || gaps.iter().filter(|loss| !loss.was_asked_for());

    let mut totals = totals(overview).unwrap_or("Context switches were not recorded".into());
    if !selection.filter.is_empty() {
        totals.insert_str(0, "Chosen tasks: ");
    }
    if losses().next().is_none() && flaws.is_empty() {
        totals += "; nothing lost";
    }
    let mut lines = vec![when_and_where(overview, &selection.window), totals];
    lines.extend(overview.recorder_cpu_dur.map(|cpu| {
        let share = 100.0 * cpu as f64 / overview.dur.max(1) as f64;
        let cpu = units::duration(cpu);
        format!("The recorder used {cpu} of that ({share:.1}% of a CPU), and is left out below")
    }));
    lines.extend(overview.incident.iter().map(|it| format!("INCIDENT: {}", incident::summary(it))));
    lines.extend(flaws);
    lines.extend(warnings::describe_all(losses()).map(|loss| format!("GAPS: {loss}")));
    lines.extend(calls::left_out(selection, gaps));
    lines
}

fn when_and_where(overview: &Overview, window: &Window) -> String {
    let mut line = format!("{}: {}", overview.path, units::duration(overview.dur));
    if !window.is_whole_trace() {
        line += &format!(" of {}", units::duration(window.trace_dur()));
    }
    if let Some(time) = overview.time {
        let time = TimeZone::system().to_datetime(time);
        line += &format!(" from {}", time.strftime("%Y-%m-%d %H:%M:%S"));
    }
    // A trace that has lost its header has neither the CPUs nor the host.
    if let Some(cpus) = overview.cpus {
        let cpus = units::quantity(cpus.unsigned_abs().into(), "CPU", "CPUs");
        line += &format!(" on {}, {cpus}", overview.host);
    }
    line
}

fn totals(overview: &Overview) -> Option<String> {
    let cpu = overview.cpu_dur?;
    Some(format!(
        "{} of CPU ({:.2} CPUs busy), {}, {}, {}",
        units::duration(cpu),
        cpu as f64 / overview.dur.max(1) as f64,
        units::quantity(overview.switches?, "switch", "switches"),
        units::quantity(overview.processes?, "process", "processes"),
        units::quantity(overview.threads?, "thread", "threads"),
    ))
}
