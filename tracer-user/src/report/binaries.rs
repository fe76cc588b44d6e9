//! The text table of cut and nameless stacks, and the summary's lines about them.

use std::collections::BTreeSet;

use super::labels::file_name;
use crate::table::{Cell, Table};
use tracer_analysis::report::{BinaryRow, Fix, Flaw, StackFlaw};
use tracer_format::text::libraries::is_file;

const LEGEND: &str = "
SAMPLES and WAITS count the stacks with a frame in the binary. Of those, CUT end there with callers
missing, and NAMELESS have a frame there that is only an offset.
";

pub fn table(rows: &[BinaryRow]) -> Table<'_> {
    let share = |part: u64, whole: u64| Cell::Share(part as i64, whole as i64);
    Table::of(rows)
        .show("BINARY", |row| Cell::text(name(row.module.as_deref())))
        .show("SAMPLES", |row| Cell::Count(row.samples))
        .show("CUT", move |row| share(row.cut_samples, row.samples))
        .show("NAMELESS", move |row| share(row.nameless_samples, row.samples))
        .show("WAITS", |row| Cell::Count(row.waits))
        .show("CUT", move |row| share(row.cut_waits, row.waits))
        .show("NAMELESS", move |row| share(row.nameless_waits, row.waits))
        .show("WHY CUT", |row| row.cut_reason.map(Cell::text))
        .sparse()
        .show("FIX", |row| row.fix.map(|fix| Cell::text(wording(fix).0)))
        .sparse()
        .done()
}

/// Explains the columns, and spells out the fixes that these rows have.
pub fn legend(rows: impl Iterator<Item = BinaryRow>) -> String {
    let fixes = BTreeSet::from_iter(rows.filter_map(|row| row.fix)).into_iter().map(wording);
    let lines = fixes.map(|(label, advice)| format!("  {label:<16}{advice}\n"));
    let lines = String::from_iter(lines);
    if lines.is_empty() {
        LEGEND.into()
    } else {
        format!("{LEGEND}\nTo fix a binary's stacks:\n{lines}")
    }
}

pub fn summary_line(StackFlaw { module, flaw, of, share, fix }: &StackFlaw) -> String {
    let what = match flaw {
        Flaw::Cut => "lose their callers",
        Flaw::NamelessLeaf => "are nameless",
    };
    let binary = name(module.as_deref());
    format!("{:.0}% of {of} {what} in {binary}; {}", 100.0 * share, wording(*fix).1)
}

/// Returns the label of a fix in the table, and the advice that it stands for.
fn wording(fix: Fix) -> (&'static str, &'static str) {
    match fix {
        Fix::DebugSymbols => {
            ("debug symbols", "install its debug symbols and run tracer symbolize")
        }
        Fix::KeepSymbols => ("keep symbols", "it has no build id, so record it unstripped"),
        Fix::Symbolize => ("symbolize", "run tracer symbolize where the file can be read"),
        Fix::UnwindTables => ("unwind tables", "build it with -fasynchronous-unwind-tables"),
        Fix::FileTimeout => ("readable file", "keep the file in place, or raise --file-timeout"),
        Fix::FramePointers => ("frame pointers", "have its JIT compiler keep frame pointers"),
        Fix::PerfMap => ("perf map", "have its runtime write /tmp/perf-PID.map"),
        Fix::KernelSymbols => {
            ("kernel symbols", "record with CAP_SYSLOG and kptr_restrict below 2")
        }
    }
}

fn name(module: Option<&str>) -> &str {
    match module {
        None => "[unknown]",
        Some("" | "//anon") => "[generated]",
        Some(path) if is_file(path) => file_name(path),
        Some(other) => other,
    }
}
