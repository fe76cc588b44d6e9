//! Sums the path of a build or a script into steps: the processes that it passed through, in order.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::commands::Command;
use super::line::{Line, Role, sum_by_key};
use super::tree::PathTree;
use tracer_format::schema::Nanos;

/// The percentage of the path that a step needs to be named.
const MIN_SHARE: f64 = 2.0;
const MAX_STEPS: usize = 20;

#[derive(Clone)]
pub struct Step {
    /// The time from the beginning of the path to the step's first segment.
    pub start: Nanos,
    pub time: Nanos,
    pub command: String,
    /// The label of the state that has most of the time.
    pub mostly: Option<String>,
    /// The lines in which the process did something itself, with the greatest first.
    pub(super) leaves: Vec<usize>,
}

#[derive(Clone)]
pub struct Steps {
    /// The notable steps, in order of time.
    pub named: Vec<Step>,
    /// The number and the time of the other steps, if together they are notable.
    pub rest: Option<(usize, Nanos)>,
    pub total: Nanos,
}

impl Steps {
    /// Returns `None` unless the path passed through several steps.
    pub(super) fn of(tree: &PathTree) -> Option<Self> {
        let mut processes = IndexMap::<_, Vec<_>>::new();
        for (index, line) in tree.lines.iter().enumerate() {
            if matches!(line.role, Role::Does(_)) {
                processes.entry(line.task.process_id).or_default().push(index);
            }
        }
        let mut named =
            Vec::from_iter(processes.into_values().map(|leaves| Step::of(tree, leaves)));
        named.sort_by_key(|step| Reverse(step.time));
        let sum =
            |steps: &[Step]| steps.iter().map(|step| step.time).fold(0, Nanos::saturating_add);
        let total = sum(&named);
        let notable = named.partition_point(|step| tree.share(step.time) >= MIN_SHARE);
        let rest = named.split_off(notable.min(MAX_STEPS));
        if notable < 2 && rest.len() < MAX_STEPS {
            return None;
        }
        named.sort_by_key(|step| step.start);
        let rest =
            Some((rest.len(), sum(&rest))).filter(|&(_, time)| tree.share(time) >= MIN_SHARE);
        Some(Self { named, rest, total })
    }
}

impl Step {
    fn of(tree: &PathTree, mut leaves: Vec<usize>) -> Self {
        leaves.sort_by_key(|&line| Reverse(tree.excess(line)));
        let own = || leaves.iter().map(|&line| &tree.lines[line]);
        let start = own().map(|line| line.span.start).min().unwrap_or(tree.time.start);
        let command = tree.commands[leaves[0]].as_ref().map(Command::unquoted);
        let states = sum_by_key(own().map(|line| (line.label(true), line.excess())));
        Self {
            start: start.saturating_sub(tree.time.start),
            time: own().map(Line::excess).fold(0, Nanos::saturating_add),
            command: command.unwrap_or_else(|| tree.thread_label(&tree.lines[leaves[0]])),
            mostly: states.into_iter().next().map(|(label, _)| label),
            leaves,
        }
    }
}
