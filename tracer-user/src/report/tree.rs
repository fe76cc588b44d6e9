//! The columns of `--by tree`.

use std::borrow::Cow;
use std::cmp::Reverse;

use super::containers;
use crate::table::{Cell, Table};
use tracer_analysis::{TreeNode, Window};

/// Deeper levels are numbered instead of indented further.
const MAX_INDENT: usize = 16;

pub fn table<'a>(rows: &'a [TreeNode<'a>], window: &Window) -> Table<'a> {
    let start = window.trace.start;
    let max_rss = |row: &TreeNode| u64::try_from(row.exit.as_ref()?.max_rss?).ok();
    let table = Table::of(rows)
        .data("process_id", |row| Cell::Int(row.process.process_id.0))
        .data("parent_process_id", |row| row.process.parent_process_id.map(|id| Cell::Int(id.0)))
        .data("depth", |row| Cell::Count(row.depth as u64))
        .both("pid", "PID", |row| row.process.pid.map(Cell::int))
        .data("comm", |row| Cell::text(&row.process.comm))
        .both("start", "START", move |row| row.born.map(|ts| Cell::Dur(ts.saturating_sub(start))))
        .both("dur", "LIVED", |row| row.dur.map(Cell::Dur))
        .both("cpu_dur", "CPU", |row| row.cpu.map(Cell::Dur))
        .both("tree_cpu_dur", "TREE CPU", |row| row.tree_cpu.map(Cell::Dur))
        .both("max_rss", "MAX RSS", move |row| max_rss(row).map(Cell::Size))
        .data("code", |row| row.exit.as_ref()?.code.map(Cell::int))
        .data("signal", |row| row.exit.as_ref()?.signal.map(Cell::int))
        .data("filename", |row| row.exec.as_ref()?.filename.as_ref().map(Cell::text))
        .data("argv", |row| row.exec.as_ref()?.argv.clone().map(Cell::List))
        .data("truncated", |row| Some(Cell::Bool(row.exec.as_ref()?.truncated)))
        .show("EXIT", status);
    containers::columns(table, |row| row.process)
        .show("COMMAND", command)
        .done()
        .ranked(ranks(rows))
}

/// A limit keeps the dearest branches. No process outranks its parent, so they stay whole.
fn ranks(rows: &[TreeNode]) -> Vec<usize> {
    let mut order: Vec<_> = (0..rows.len()).collect();
    order.sort_by_key(|&row| (Reverse(rows[row].tree_cpu), rows[row].depth));
    let mut ranks = vec![0; rows.len()];
    order.into_iter().enumerate().for_each(|(rank, row)| ranks[row] = rank);
    ranks
}

fn status(row: &TreeNode) -> Option<Cell> {
    let exit = row.exit.as_ref()?;
    let Some(signal) = exit.signal else { return exit.code.map(Cell::int) };
    // The same on x86-64 and arm64.
    const NAMES: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
        "PIPE", "ALRM", "TERM",
    ];
    let name = (1..).zip(NAMES).find(|&(number, _)| number == signal);
    Some(Cell::Figure(name.map_or(format!("SIG{signal}"), |(_, name)| format!("SIG{name}"))))
}

fn command(row: &TreeNode) -> Cell {
    let mut line = "  ".repeat(row.depth.min(MAX_INDENT));
    if row.depth > MAX_INDENT {
        line += &format!("({}) ", row.depth);
    }
    match row.exec.as_ref().and_then(|exec| Some((exec.argv.as_ref()?, exec.truncated))) {
        Some((argv, truncated)) if !argv.is_empty() => {
            line += &argv.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
            line += if truncated { "…" } else { "" };
        }
        _ => line += &format!("[{}]", row.process.comm),
    }
    Cell::Text(line)
}

/// Enough to show where an argument ends; not for pasting into a shell.
fn quoted(word: &str) -> Cow<'_, str> {
    if word.is_empty() || word.contains(char::is_whitespace) {
        format!("'{word}'").into()
    } else {
        word.into()
    }
}
