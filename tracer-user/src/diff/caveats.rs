//! Puts into words how two recordings differ besides the change under test, and what they lack.

use super::labels::trace_name;
use crate::select::why_empty;
use crate::{units, warnings};
use tracer_analysis::Selection;
use tracer_analysis::diff::{Aspect, Both, Caveat, Diff, NoRows};
use tracer_format::schema::Class;

/// Returns every warning about the comparison.
pub fn caveats(diff: &Diff, selections: Both<&Selection>) -> Vec<String> {
    let mut all = Vec::from_iter(diff.caveats.iter().map(caveat));
    for (selection, input) in selections.into_iter().zip(&diff.inputs) {
        let found = warnings::warnings(&selection.trace, &input.losses);
        all.extend(found.iter().map(|warning| format!("{}: {warning}", trace_name(selection))));
    }
    if let Some(function) = &diff.likeliest_function {
        all.push(format!(
            "CPU time changed, but no function's beyond its noise; the likeliest is {function}. To be sure, record for longer or with a higher -F"
        ));
    }
    all
}

fn caveat(caveat: &Caveat) -> String {
    let differ = |what: &str, [before, after]: &Both<String>, effect: &str| {
        format!("the recordings differ in {what} ({before}, then {after}): {effect}")
    };
    match caveat {
        Caveat::Length(durs) => {
            let effect = format!(
                "a sum is `unknown` where that could explain it; compare equal stretches, as with --to {}",
                units::duration(durs[0].min(durs[1]))
            );
            differ("length", &durs.map(units::duration), &effect)
        }
        Caveat::Differs(aspect, values) => {
            let (what, effect) = name_and_effect(*aspect);
            differ(what, values, effect)
        }
        Caveat::WideScope => {
            "the scope is more than the command, so other tasks' sums grow with the command's length".into()
        }
    }
}

fn name_and_effect(aspect: Aspect) -> (&'static str, &'static str) {
    const SAMPLING_COST: &str = "times still compare, but sampling costs CPU time too";
    match aspect {
        Aspect::Classes => ("--classes", "only what both hold is compared"),
        Aspect::Events => ("-e", "their samples are not quite the same measure"),
        Aspect::Frequency => ("-F", SAMPLING_COST),
        Aspect::Period => ("-c", SAMPLING_COST),
        Aspect::Counters => ("--counters", "counting costs CPU time"),
        Aspect::MinDuration => ("--min-duration", "calls are not compared"),
        Aspect::Probes => ("probes", "a probe adds its own cost to each call"),
        Aspect::Scope => ("scope", "they may hold different tasks"),
        Aspect::Machine => ("machine", "that alone may change every time"),
        Aspect::Ending => ("how the command ended", "one may not have done all of its work"),
    }
}

pub fn no_rows(why: NoRows, selections: Both<&Selection>) -> String {
    match why {
        NoRows::NoRecords { side, class } if selections[side].lacks(class) => {
            no_records(selections[side], class)
        }
        // Both traces recorded the class and neither has rows, so neither is named.
        NoRows::NoRecords { side, class } => why_empty(selections[side], class),
        NoRows::NoCommand => {
            "a critical path needs a launched command from its start to its exit, in both traces"
                .into()
        }
        NoRows::NoContainers => "no task of either trace is in a container".into(),
        NoRows::NoTimedSamples => {
            "functions compare by time, which only cycles and the clock events measure".into()
        }
    }
}

pub fn no_records(selection: &Selection, class: Class) -> String {
    format!("{}: {}", trace_name(selection), why_empty(selection, class))
}
