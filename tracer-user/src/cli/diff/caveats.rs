//! How two recordings differ in other ways than the change under test.

use serde_json::Value;

use super::{Comparison, Input};
use crate::analysis::diff::{Kind, Measure, Verdict, lengths_differ};
use crate::cli::select::why_empty;
use crate::cli::{units, warnings};
use crate::schema::Class;

/// Settings that change what is measured or what measuring costs, and what a difference means.
const SETTINGS: [(&str, &str, &str); 5] = [
    ("events", "-e", "their samples are not quite the same measure"),
    ("frequency", "-F", "times still compare, but sampling costs CPU time too"),
    ("period", "-c", "times still compare, but sampling costs CPU time too"),
    ("counters", "--counters", "counting costs CPU time"),
    ("min_duration", "--min-duration", "calls are not compared"),
];

pub fn caveats(comparison: &Comparison) -> Vec<String> {
    let inputs = comparison.inputs.each_ref();
    let [before, after] = inputs;
    let mut all = Vec::new();
    let mut differ = |what: &str, [a, b]: [String; 2], effect: &str| {
        if a != b {
            all.push(format!("the recordings differ in {what} ({a}, then {b}): {effect}"));
        }
    };
    if lengths_differ(&before.side, &after.side) {
        let shorter = before.side.dur.min(after.side.dur);
        let effect = format!(
            "a sum is `unknown` where that could explain it; compare equal stretches, as with --to {}",
            units::duration(shorter)
        );
        differ("length", inputs.map(|input| units::duration(input.side.dur)), &effect);
    }
    let setting = |key: &str| inputs.map(|input| shown(&settings(input)[key]));
    differ("--classes", setting("classes"), "only what both hold is compared");
    for (key, flag, effect) in SETTINGS {
        let is_sampling = matches!(key, "events" | "frequency" | "period");
        if !is_sampling || inputs.iter().all(|input| !input.selection.lacks(Class::Samples)) {
            differ(flag, setting(key), effect);
        }
    }
    if let (Some(a), Some(b)) = (&before.side.calls, &after.side.calls) {
        let probes = [a, b].map(|calls| calls.probes.join(","));
        differ("probes", probes, "a probe adds its own cost to each call");
    }
    differ("scope", inputs.map(scope), "they may hold different tasks");
    let machines = inputs.map(|input| {
        let header = input.selection.trace.header();
        format!("{} {} with {} CPUs", header.arch, header.kernel, header.cpus)
    });
    differ("machine", machines, "that alone may change every time");
    if let (Some(a), Some(b)) = (before.side.ending, after.side.ending) {
        let endings = [a, b].map(|ending| ending.to_string());
        differ("how the command ended", endings, "one may not have done all of its work");
    }
    if before.side.command.and(after.side.command).is_some()
        && inputs.iter().any(|input| scope(input) != COMMAND)
    {
        all.push(
                "the scope is more than the command, so other tasks' sums grow with the command's length"
                    .into(),
            );
    }
    for input in inputs {
        let found = warnings::warnings(&input.selection.trace, &input.side.losses);
        all.extend(found.into_iter().map(|warning| format!("{}: {warning}", input.name())));
    }
    all.extend(too_coarse(comparison));
    all
}

/// The CPU time changed, and the samples are too few to say where.
fn too_coarse(Comparison { rows, .. }: &Comparison) -> Option<String> {
    let of = |kind, measure| {
        rows.iter().filter(move |row| (row.subject.kind, row.subject.measure) == (kind, measure))
    };
    let cpu = of(Kind::Total, Measure::Cpu).find(|row| row.has_changed())?;
    let mut functions = rows.iter().filter(|row| row.subject.kind == Kind::Function);
    functions.all(|row| row.verdict == Verdict::Noise).then_some(())?;
    let likeliest =
        of(Kind::Function, Measure::Own).find(|row| (row.change() > 0) == (cpu.change() > 0))?;
    Some(format!(
        "CPU time changed, but no function's beyond its noise; the likeliest is {}. To be sure, record for longer or with a higher -F",
        likeliest.subject.name.as_ref()?
    ))
}

/// Why there are no rows of a kind.
pub fn why_none(comparison: &Comparison, kind: Kind) -> String {
    let class = match kind {
        Kind::Function => Class::Samples,
        Kind::Call => Class::Calls,
        Kind::Total | Kind::Path | Kind::Reason | Kind::Container => Class::Sched,
    };
    let inputs = &comparison.inputs;
    match inputs.iter().find(|input| input.selection.lacks(class)) {
        Some(input) => format!("{}: {}", input.name(), why_empty(&input.selection, class)),
        None if kind == Kind::Path => {
            "a critical path needs a launched command from its start to its exit, in both traces"
                .into()
        }
        None if kind == Kind::Container => "no task of either trace is in a container".into(),
        None if kind == Kind::Function && inputs.iter().any(|it| it.side.profile.is_none()) => {
            "functions compare by time, which only cycles and the clock events measure".into()
        }
        None => why_empty(&inputs[0].selection, class),
    }
}

const COMMAND: &str = "-- COMMAND";

/// The flags that gave it. Their values may rightly differ.
fn scope(input: &Input) -> String {
    let scope = &settings(input)["scope"];
    let flags = [
        ("all", "-a"),
        ("pids", "-p"),
        ("cgroups", "--cgroup"),
        ("containers", "--container"),
        ("pods", "--pod"),
    ];
    let given = flags.iter().filter(|(key, _)| scope[key] == true || !scope[key][0].is_null());
    let given = Vec::from_iter(given.map(|&(_, flag)| flag));
    if given.is_empty() { COMMAND.into() } else { given.join(" ") }
}

fn settings(input: &Input) -> &Value {
    &input.selection.trace.manifest().settings
}

fn shown(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if !items.is_empty() => {
            Vec::from_iter(items.iter().map(shown)).join(",")
        }
        Value::Null | Value::Array(_) => "none".into(),
        other => other.to_string(),
    }
}
