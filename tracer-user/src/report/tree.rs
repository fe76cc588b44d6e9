//! The text table of `--by tree`.

use std::borrow::Cow;

use super::labels;
use crate::table::{Cell, Table};
use tracer_analysis::report::TreeRow;

/// Deeper levels are numbered instead of indented further.
const MAX_INDENT: usize = 16;

/// The signals from 1 on, as Linux numbers them on x86-64 and arm64. The reader's own numbers may
/// differ, so they are not taken from its C library.
const SIGNALS: [&str; 15] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM",
];

pub fn table(rows: &[TreeRow]) -> Table<'_> {
    Table::of(rows)
        .show("PID", |row| row.pid.map(Cell::int))
        .show("START", |row| row.start.map(Cell::Dur))
        .show("LIVED", |row| row.dur.map(Cell::Dur))
        .show("CPU", |row| row.cpu_dur.map(Cell::Dur))
        .show("TREE CPU", |row| row.tree_cpu_dur.map(Cell::Dur))
        .show("MAX RSS", |row| row.max_rss.map(Cell::Size))
        .show("EXIT", status)
        .show("CONTAINER", |row| labels::container(&row.placement))
        .sparse()
        .show("COMMAND", command)
        .done()
}

fn status(row: &TreeRow) -> Option<Cell> {
    let Some(signal) = row.signal else { return row.code.map(Cell::int) };
    Some(Cell::Figure(signal_name(signal)))
}

pub fn signal_name(signal: i32) -> String {
    let name = (1..).zip(SIGNALS).find(|&(number, _)| number == signal);
    name.map_or(format!("SIG{signal}"), |(_, name)| format!("SIG{name}"))
}

fn command(row: &TreeRow) -> Cell {
    let mut line = "  ".repeat(row.depth.min(MAX_INDENT));
    if row.depth > MAX_INDENT {
        line += &format!("({}) ", row.depth);
    }
    match &row.argv {
        Some(argv) if !argv.is_empty() => {
            line += &argv.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
            line += if row.truncated == Some(true) { "…" } else { "" };
        }
        _ => line += &format!("[{}]", row.comm),
    }
    Cell::Text(line)
}

/// Quotes just enough to show where an argument ends. The result is not safe to paste into a shell.
fn quoted(word: &str) -> Cow<'_, str> {
    if word.is_empty() || word.contains(char::is_whitespace) {
        format!("'{word}'").into()
    } else {
        word.into()
    }
}
