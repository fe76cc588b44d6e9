//! Finds what weakens a comparison: how the recordings differ, and what they lack.

use super::compare::lengths_differ;
use super::row::{Both, Kind, Measure, Row, RowKey, Verdict};
use super::side::Side;
use crate::Selection;
use tracer_format::schema::{Class, Name, Nanos};
use tracer_format::store::Settings;

/// The scope of a recording that follows only its launched command.
const COMMAND_SCOPE: &str = "-- COMMAND";

pub enum Caveat {
    /// The windows have these different lengths, and no launched command accounts for that.
    Length(Both<Nanos>),
    /// The recordings have these different values for something besides the change under test.
    Differs(Aspect, Both<String>),
    /// The scope is more than the launched command, so other tasks' sums grow with its length.
    WideScope,
}

/// Something that changes what is measured, or what measuring costs.
#[derive(Clone, Copy)]
pub enum Aspect {
    Classes,
    Events,
    Frequency,
    Period,
    Counters,
    MinDuration,
    Probes,
    Scope,
    Machine,
    Ending,
}

/// Why there are no rows of some kind.
#[derive(Clone, Copy, Debug)]
pub enum NoRows {
    /// One selection has no records of the class. `side` is 0 for the trace before.
    NoRecords {
        side: usize,
        class: Class,
    },
    /// A critical path needs a whole launched command in both traces.
    NoCommand,
    NoContainers,
    /// Only events that do not measure time were sampled.
    NoTimedSamples,
}

pub fn caveats(selections: Both<&Selection>, sides: Both<&Side>) -> Vec<Caveat> {
    let [before, after] = sides;
    let settings = selections.map(|it| it.trace.manifest().settings());
    let mut values = vec![(Aspect::Classes, settings.map(|it| list(it.classes.iter().flatten())))];
    if selections.iter().all(|it| !it.lacks(Class::Samples)) {
        values.push((Aspect::Events, settings.map(|it| list(&it.events))));
        values.push((Aspect::Frequency, settings.map(|it| list(it.frequency))));
        values.push((Aspect::Period, settings.map(|it| list(it.period))));
    }
    values.push((Aspect::Counters, settings.map(|it| list(&it.counters))));
    values.push((Aspect::MinDuration, settings.map(|it| list(it.min_duration))));
    if let (Some(before), Some(after)) = (&before.calls, &after.calls) {
        values.push((Aspect::Probes, [before, after].map(|calls| calls.probes.join(","))));
    }
    values.push((Aspect::Scope, settings.map(scope)));
    let headers = selections.map(|it| it.trace.header());
    let machines = headers.map(|it| format!("{} {} with {} CPUs", it.arch, it.kernel, it.cpus));
    values.push((Aspect::Machine, machines));
    if let (Some(before), Some(after)) = (before.ending, after.ending) {
        values.push((Aspect::Ending, [before, after].map(|ending| ending.to_string())));
    }

    let length = lengths_differ(before, after).then_some(Caveat::Length([before.dur, after.dur]));
    let different = values.into_iter().filter(|(_, [before, after])| before != after);
    let is_wide = before.command.and(after.command).is_some()
        && settings.iter().any(|it| scope(it) != COMMAND_SCOPE);
    (length.into_iter())
        .chain(different.map(|(aspect, values)| Caveat::Differs(aspect, values)))
        .chain(is_wide.then_some(Caveat::WideScope))
        .collect()
}

/// If the CPU time changed and the samples are too few to say where, returns the likeliest function.
pub fn likeliest_function(rows: &[Row]) -> Option<Name> {
    let cpu = RowKey::CPU.find(rows).filter(|cpu| cpu.has_changed())?;
    let mut functions = rows.iter().filter(|row| row.key.kind == Kind::Function);
    if functions.clone().any(|row| row.verdict != Verdict::Noise) {
        return None;
    }
    let agrees = |row: &Row| (row.change() > 0) == (cpu.change() > 0);
    functions.find(|row| row.key.measure == Measure::Own && agrees(row))?.key.name.clone()
}

pub fn why_no_rows(kind: Kind, selections: Both<&Selection>, sides: Both<&Side>) -> NoRows {
    let class = match kind {
        Kind::Function => Class::Samples,
        Kind::Call => Class::Calls,
        Kind::Request => Class::Requests,
        Kind::Total | Kind::Path | Kind::Reason | Kind::Container => Class::Sched,
    };
    match (selections.iter().position(|it| it.lacks(class)), kind) {
        (None, Kind::Path) => NoRows::NoCommand,
        (None, Kind::Container) => NoRows::NoContainers,
        (None, Kind::Function) if sides.iter().any(|it| it.profile.is_none()) => {
            NoRows::NoTimedSamples
        }
        (side, _) => NoRows::NoRecords { side: side.unwrap_or(0), class },
    }
}

/// Returns the recorder's flags that set the scope. Their values are left out, since a pid or a
/// container may rightly differ between two runs.
fn scope(Settings { scope, .. }: &Settings) -> String {
    let flags = [
        (scope.all, "-a"),
        (!scope.pids.is_empty(), "-p"),
        (!scope.cgroups.is_empty(), "--cgroup"),
        (!scope.containers.is_empty(), "--container"),
        (!scope.pods.is_empty(), "--pod"),
    ];
    let given = Vec::from_iter(flags.iter().filter(|(is_given, _)| *is_given).map(|it| it.1));
    if given.is_empty() { COMMAND_SCOPE.into() } else { given.join(" ") }
}

fn list(values: impl IntoIterator<Item = impl ToString>) -> String {
    let values = Vec::from_iter(values.into_iter().map(|value| value.to_string()));
    if values.is_empty() { "none".into() } else { values.join(",") }
}
