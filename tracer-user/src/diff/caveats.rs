//! How two recordings differ in other ways than the change under test.

use tracer_format::store::Settings;

use super::{Comparison, Input};
use crate::select::why_empty;
use crate::{units, warnings};
use tracer_analysis::diff::{Kind, Measure, Verdict, lengths_differ};
use tracer_format::schema::Class;

/// A flag that changes what is measured or what measuring costs.
struct Flag {
    name: &'static str,
    value: fn(&Settings) -> String,
    /// It matters only if both recordings have samples.
    is_for_sampling: bool,
    /// What it means that two recordings differ in it.
    effect: &'static str,
}

const FLAGS: [Flag; 6] = [
    Flag {
        name: "--classes",
        value: |it| shown(it.classes.iter().flatten()),
        is_for_sampling: false,
        effect: "only what both hold is compared",
    },
    Flag {
        name: "-e",
        value: |it| shown(&it.events),
        is_for_sampling: true,
        effect: "their samples are not quite the same measure",
    },
    Flag {
        name: "-F",
        value: |it| shown(it.frequency),
        is_for_sampling: true,
        effect: "times still compare, but sampling costs CPU time too",
    },
    Flag {
        name: "-c",
        value: |it| shown(it.period),
        is_for_sampling: true,
        effect: "times still compare, but sampling costs CPU time too",
    },
    Flag {
        name: "--counters",
        value: |it| shown(&it.counters),
        is_for_sampling: false,
        effect: "counting costs CPU time",
    },
    Flag {
        name: "--min-duration",
        value: |it| shown(it.min_duration),
        is_for_sampling: false,
        effect: "calls are not compared",
    },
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
    let have_samples = inputs.iter().all(|input| !input.selection.lacks(Class::Samples));
    for flag in FLAGS.iter().filter(|flag| have_samples || !flag.is_for_sampling) {
        differ(flag.name, inputs.map(|input| (flag.value)(settings(input))), flag.effect);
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
    let scope = &settings(input).scope;
    let flags = [
        (scope.all, "-a"),
        (!scope.pids.is_empty(), "-p"),
        (!scope.cgroups.is_empty(), "--cgroup"),
        (!scope.containers.is_empty(), "--container"),
        (!scope.pods.is_empty(), "--pod"),
    ];
    let given = Vec::from_iter(flags.iter().filter(|(is_given, _)| *is_given).map(|it| it.1));
    if given.is_empty() { COMMAND.into() } else { given.join(" ") }
}

fn settings(input: &Input) -> &Settings {
    input.selection.trace.manifest().settings()
}

fn shown(values: impl IntoIterator<Item = impl ToString>) -> String {
    let values = Vec::from_iter(values.into_iter().map(|value| value.to_string()));
    if values.is_empty() { "none".into() } else { values.join(",") }
}
