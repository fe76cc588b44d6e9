//! The path of a build or a script, as the processes that it passed through, in their order.

use indexmap::IndexMap;

use super::commands::Command;
use super::story::Story;
use super::words::{doing, doings};
use crate::table::{Cell, Table};
use tracer_analysis::explain::{Line, Role};
use tracer_format::schema::Nanos;

/// In percent. The lesser steps are one row, at the end.
const MIN_SHARE: f64 = 2.0;
const MAX_STEPS: usize = 20;

struct Step {
    start: Option<Nanos>,
    time: Nanos,
    command: String,
    mostly: Option<String>,
    /// The lines in which it did something itself, the greatest first.
    leaves: Vec<usize>,
}

pub struct Steps {
    rows: Vec<Step>,
    total: Nanos,
}

impl Steps {
    /// `None` unless it took several.
    pub fn of(story: &Story) -> Option<Self> {
        let (lines, mut processes) = (&story.lines, IndexMap::<_, Vec<_>>::new());
        for (index, line) in
            lines.iter().enumerate().filter(|(_, it)| matches!(it.role, Role::Does(_)))
        {
            processes.entry(line.task.process_id).or_default().push(index);
        }
        let mut rows = Vec::from_iter(processes.into_values().map(|mut leaves| {
            leaves.sort_by_key(|&line| std::cmp::Reverse(lines[line].excess()));
            let own = || leaves.iter().map(|&line| &lines[line]);
            let command = story.commands[leaves[0]].as_ref().map(Command::unquoted);
            let doings = doings(own().map(|line| (doing(line, true), line.excess())));
            Step {
                start: own().map(|line| line.span.start.saturating_sub(story.time.start)).min(),
                time: own().map(Line::excess).fold(0, Nanos::saturating_add),
                command: command.unwrap_or_else(|| story.who(&lines[leaves[0]])),
                mostly: doings.into_iter().next().map(|(what, _)| what),
                leaves,
            }
        }));
        rows.sort_by_key(|step| std::cmp::Reverse(step.time));
        let total = rows.iter().map(|step| step.time).fold(0, Nanos::saturating_add);
        let notable = rows.partition_point(|step| story.share(step.time) >= MIN_SHARE);
        let rest = rows.split_off(notable.min(MAX_STEPS));
        if notable < 2 && rest.len() < MAX_STEPS {
            return None;
        }
        rows.sort_by_key(|step| step.start);
        let time = rest.iter().map(|step| step.time).fold(0, Nanos::saturating_add);
        if story.share(time) >= MIN_SHARE {
            let command = format!("({} shorter steps)", rest.len());
            rows.push(Step { start: None, time, command, mostly: None, leaves: Vec::new() });
        }
        Some(Self { rows, total })
    }

    /// The lines of each.
    pub fn all(&self) -> impl Iterator<Item = &[usize]> {
        self.rows.iter().map(|step| &step.leaves[..])
    }

    pub fn table(&self) -> Table<'_> {
        (Table::of(&self.rows).show("START", |step| step.start.map(Cell::Dur)))
            .show("TIME", |step| Cell::Dur(step.time))
            .show("SHARE", |step| Cell::Share(step.time, self.total))
            .show("STEP", |step| Cell::text(&step.command))
            .show("WAS MOSTLY", |step| step.mostly.as_ref().map(Cell::text))
            .done()
    }
}
