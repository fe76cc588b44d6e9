//! A path as people read it: a few sentences, the steps of a build, and the tree of waiters.

use std::io::Write;

use anyhow::Result;

use super::headline;
use super::opening::opening;
use super::unknowns::cannot_tell;
use crate::output;
use crate::table::{Cell, Table};
use crate::units::quantity;
use tracer_analysis::Selection;
use tracer_analysis::explain::{Line, PathSummary, PathTree, Role, Steps, ThreadState};
use tracer_format::schema::Nanos;
use tracer_format::text::escape_controls;

const DEFAULT_LINES: usize = 15;

pub struct PathText<'a> {
    pub sentences: Vec<String>,
    /// How to see what is unknown, where the sentences do not say.
    pub advice: Vec<String>,
    pub tree: PathTree<'a>,
    steps: Option<Steps>,
}

impl<'a> PathText<'a> {
    pub fn new(selection: &Selection, path: PathSummary<'a>) -> Result<Self> {
        let has_all_in_scope = selection.has_all_in_scope();
        let mut sentences = vec![opening(selection, &path)?];
        sentences.extend(headline::sentences(&path, has_all_in_scope));
        let PathSummary { tree, headline, steps, .. } = path;
        let advice = |unknown| format!("the {}", cannot_tell(unknown, &tree, has_all_in_scope));
        Ok(Self {
            sentences,
            advice: headline.other_unknowns.iter().map(advice).collect(),
            tree,
            steps,
        })
    }

    /// Returns the tree as a table of `limit` lines. 0 means all, and the default is the notable ones.
    pub fn table(&self, limit: Option<usize>) -> Table<'_> {
        let tree = &self.tree;
        let lines = &self.tree.lines;
        let table = if tree.is_contrast {
            (Table::of(lines).show("EXTRA", |line| Cell::Dur(line.excess())))
                .show("SLOW", |line| Cell::Dur(line.time[0]))
                .show("TYPICAL", |line| Cell::Dur(line.time[1]))
        } else {
            (Table::of(lines).show("TIME", |line| Cell::Dur(line.time[0])))
                .show("SHARE", |line| Cell::Share(line.time[0], tree.total))
        };
        let (ranks, notable) = rank_lines(tree);
        let mut table = table
            .show("THREAD", |line| Cell::Text("  ".repeat(line.depth) + &tree.thread_label(line)))
            .show("WAS", |line| match tree.needs_async(line) {
                true => Cell::text("unknown: --async would explain it"),
                false => Cell::Text(tree.state_label(line)),
            })
            .show("ON", |line| line.notable_object().map(|(_, object)| Cell::text(object)))
            .sparse()
            .show("SERVING", |line| serving(tree, line))
            .sparse()
            .show("COMMAND", |line| {
                let index = lines.element_offset(line)?;
                let is_new = index == 0 || line.task.process_id != lines[0].task.process_id;
                let is_new = is_new && line.tasks.is_none();
                tree.commands[index].as_ref().filter(|_| is_new).map(|it| Cell::Text(it.unquoted()))
            })
            .sparse()
            .show("WHERE", place)
            .sparse()
            .done()
            .ranked(ranks);
        table.limit(
            limit.map_or(notable.clamp(1, DEFAULT_LINES), |n| if n == 0 { usize::MAX } else { n }),
        );
        table
    }

    pub fn write(&self, out: &mut dyn Write, limit: Option<usize>) -> Result<()> {
        self.sentences
            .iter()
            .try_for_each(|sentence| writeln!(out, "{}", escape_controls(sentence)))?;
        let width = output::terminal_width().unwrap_or(usize::MAX);
        if let Some(steps) = &self.steps {
            writeln!(out)?;
            write_steps(steps, out, width)?;
        }
        let table = self.table(limit);
        if table.rows() > 0 {
            writeln!(out)?;
            table.write_text(out, 0, width)?;
        }
        let hidden = (table.rows() - table.shown().count()) as u64;
        if hidden > 0 {
            writeln!(
                out,
                "({}; -n 0 shows all)",
                quantity(hidden, "smaller line", "smaller lines")
            )?;
        }
        Ok(())
    }
}

/// Returns each line's rank for being shown, and the number of lines that have 1% or more.
fn rank_lines(tree: &PathTree) -> (Vec<usize>, usize) {
    // No line outranks the one that waits for it, so that the tree stays connected.
    let mut weights = Vec::new();
    let mut above = Vec::<Nanos>::new();
    for line in &tree.lines {
        above.truncate(line.depth);
        above.push(line.excess().saturating_abs().min(above.last().copied().unwrap_or(Nanos::MAX)));
        weights.push(above[line.depth]);
    }
    let mut order: Vec<_> = (0..weights.len()).collect();
    order.sort_by_key(|&line| std::cmp::Reverse(weights[line]));
    let mut ranks = vec![0; order.len()];
    order.iter().enumerate().for_each(|(rank, &line)| ranks[line] = rank);
    (ranks, weights.iter().filter(|&&weight| weight >= tree.total / 100).count())
}

/// Names what a thread served, unless the line above it, or the opening sentence, says that.
fn serving(tree: &PathTree, line: &Line) -> Option<Cell> {
    let earlier = &tree.lines[..tree.lines.element_offset(line)?];
    let waiter = earlier.iter().rfind(|it| it.depth < line.depth)?;
    let (above, own) = (&waiter.requests.duty, &line.requests);
    let is_news =
        above.awaited().is_none() && above.queue().is_none() && !own.served.names.is_empty();
    is_news.then(|| Cell::Text(own.served.names.join(", ").replace('`', "")))
}

fn place(line: &Line) -> Option<Cell> {
    let (name, share) = match &line.unnamed {
        Some((file, share @ 0.5..)) if matches!(line.role, Role::Does(ThreadState::Running)) => {
            let file = file.as_ref().map(|file| format!(" in {file}"));
            (format!("[no names{}]", file.unwrap_or_default()), *share)
        }
        _ => line.place.as_ref().filter(|it| it.1 >= 0.01).map(|it| (it.0.to_string(), it.1))?,
    };
    Some(Cell::Text(if share >= 0.9 { name } else { format!("({:.0}%) {name}", 100.0 * share) }))
}

fn write_steps(steps: &Steps, out: &mut dyn Write, width: usize) -> Result<()> {
    let named = steps
        .named
        .iter()
        .map(|it| (Some(it.start), it.time, it.command.clone(), it.mostly.as_ref()));
    let rest =
        steps.rest.map(|(count, time)| (None, time, format!("({count} shorter steps)"), None));
    let rows = Vec::from_iter(named.chain(rest));
    let table = (Table::of(&rows).show("START", |(start, ..)| start.map(Cell::Dur)))
        .show("TIME", |&(_, time, ..)| Cell::Dur(time))
        .show("SHARE", |&(_, time, ..)| Cell::Share(time, steps.total))
        .show("STEP", |(_, _, command, _)| Cell::text(command))
        .show("WAS MOSTLY", |(.., mostly)| mostly.map(Cell::text));
    Ok(table.done().write_text(out, 0, width)?)
}
