//! The DuckDB views over a trace.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::process::{DumpableBehavior, dumpable_behavior};

use super::Trace;
use super::directory::show;
use crate::schema::{CallCounter, Nanos, TABLES, Table, TableInfo, Task, TaskId};
use crate::text::inert;

const HEADING: &str = "\
-- Views over a trace, for DuckDB. Read this file from inside the trace, or first name the trace:
--   SET VARIABLE trace = 'path/to/trace';
";

const PRELUDE: &str = "
-- The wall clock keeps its distance from CLOCK_MONOTONIC until it is set or the host is suspended.
CREATE OR REPLACE MACRO clock_steps() AS TABLE
SELECT trace_id, list({ts: ts, shift: shift} ORDER BY ts) AS steps
FROM (
    SELECT trace_id, ts, realtime - ts AS shift
    FROM trace_table('clocks')
    QUALIFY coalesce(abs(realtime - ts - lag(realtime - ts) OVER (PARTITION BY trace_id ORDER BY ts)) > 1000000, true)
)
GROUP BY trace_id;

CREATE OR REPLACE MACRO wall_clock(moment, steps) AS
make_timestamp_ns(moment + coalesce([step['shift'] FOR step IN steps IF step['ts'] <= moment][-1], steps[1]['shift']));

-- Replace these to narrow every view, as the filters of `tracer query` do.
CREATE OR REPLACE MACRO is_chosen(task) AS true;
CREATE OR REPLACE MACRO in_window(began, lasted) AS true;
";

/// Views that answer a common question. Each begins with a comment that the reference page quotes.
pub(super) const QUESTIONS: &str = include_str!("questions.sql");

/// The text of `views.sql`. It names no path, so it holds for a trace that was moved or copied.
pub fn views() -> String {
    over(&table_macro("trace_table", &glob("/")))
}

/// The same for a directory of parts.
pub fn views_of_parts(series_id: &str) -> String {
    over(&joined(series_id, &glob("/part-*[0-9]/")))
}

/// The SQL for a table's files, with `between` the trace's path and the table's name.
fn glob(between: &str) -> String {
    format!("coalesce(getvariable('trace'), '.') || '{between}' || name || '/*.parquet'")
}

fn table_macro(name: &str, files: &str) -> String {
    format!(
        "\nCREATE OR REPLACE MACRO {name}(name) AS TABLE\nFROM read_parquet({files}, hive_partitioning = false);\n"
    )
}

/// `tables` defines the macro `trace_table`.
fn over(tables: &str) -> String {
    let views: String = TABLES.iter().map(|table| table_view(table)).collect();
    format!("{HEADING}{tables}{PRELUDE}{views}\n{QUESTIONS}")
}

fn joined(series_id: &str, files: &str) -> String {
    const JOINED: &str = include_str!("joined.sql");
    let mut sql = table_macro("part_table", files);
    sql +=
        &format!("\nCREATE OR REPLACE MACRO series_id() AS {};\n\n{JOINED}\n", quoted(series_id));
    for TableInfo { name, .. } in
        TABLES.iter().filter(|it| !JOINED.contains(&format!("joined.{} ", it.name)))
    {
        sql += &format!("CREATE OR REPLACE VIEW joined.{name} AS FROM rows_of_parts('{name}');\n");
    }
    sql + "\nCREATE OR REPLACE MACRO trace_table(name) AS TABLE FROM query_table('joined.' || name);\n"
}

fn quoted(text: &str) -> String {
    format!("'{}'", inert(text).replace('\'', "''"))
}

/// The views over `trace`, which hold while it is open.
pub fn views_of(trace: &Trace) -> Result<String> {
    let Some(parts) = trace.parts() else { return views_at(trace.path()) };
    // By descriptor, since the recorder may swap or remove a part at any moment. The kernel hides
    // those of a program that has file capabilities.
    let is_open = dumpable_behavior() == Ok(DumpableBehavior::Dumpable);
    let process = Path::new("/proc/self").canonicalize().ok().filter(|_| is_open);
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for part in parts {
        let held =
            process.as_ref().map(|it| it.join(format!("fd/{}", part.root.as_fd().as_raw_fd())));
        let root = held.as_deref().unwrap_or(part.root.path());
        for (table, listing) in &part.tables {
            for name in listing.names() {
                tables.entry(table).or_default().push(pattern(&root.join(table).join(name))?);
            }
        }
    }
    let lists = tables
        .iter()
        .map(|(table, paths)| format!("SET VARIABLE files_of_{table} = [{}];\n", paths.join(",")));
    Ok(String::from_iter(lists)
        + &over(&joined(&trace.manifest().trace_id, "getvariable('files_of_' || name)")))
}

pub(super) fn views_at(path: &Path) -> Result<String> {
    Ok(format!("SET VARIABLE trace = {};\n{}", pattern(path)?, views()))
}

/// As SQL for a glob that matches only that path.
fn pattern(path: &Path) -> Result<String> {
    let unusable =
        || format!("DuckDB cannot open {}; run `tracer query` from inside it", show(path));
    let text = path.to_str().with_context(unusable)?;
    // DuckDB takes a backslash for a separator when it expands a glob.
    ensure!(!text.contains('\\'), unusable());
    // `./` keeps a relative path from being taken for a URL or a home directory.
    let mut pattern = String::from(if path.is_absolute() { "" } else { "./" });
    for character in text.chars() {
        match character {
            '*' | '?' | '[' => pattern.extend(['[', character, ']']),
            '\'' => pattern.push_str("''"),
            _ => pattern.push(character),
        }
    }
    Ok(format!("'{pattern}'"))
}

/// SQL to run after the views, so that they hold only rows of `tasks` that touch `window`.
pub fn narrowing(tasks: Option<&[TaskId]>, window: Option<&Range<Nanos>>) -> String {
    let mut sql = String::new();
    if let Some(tasks) = tasks {
        let ids = Vec::from_iter(tasks.iter().map(|id| id.0.to_string())).join(",");
        sql += &format!(
            "SET VARIABLE chosen_tasks = '[{ids}]'::BIGINT[];
CREATE OR REPLACE MACRO is_chosen(task) AS task IS NULL OR task IN (SELECT unnest(getvariable('chosen_tasks')));\n"
        );
    }
    if let Some(Range { start, end }) = window {
        sql += &format!(
            "CREATE OR REPLACE MACRO in_window(began, lasted) AS began < {end} AND (began >= {start} OR began + coalesce(lasted, 0) > {start});\n"
        );
    }
    if !sql.is_empty() {
        let name = CallCounter::INFO.name;
        sql += &format!(
            "CREATE OR REPLACE VIEW {name} AS FROM trace_table('{name}') SEMI JOIN calls USING (trace_id, call_id);\n"
        );
    }
    sql
}

fn table_view(table: &TableInfo) -> String {
    let (mut columns, mut joins) = (String::new(), String::new());
    if let Some(moment) = ["ts", "since"].into_iter().find(|name| table.position(name).is_some()) {
        columns += &format!(", wall_clock(r.{moment}, c.steps) AS time");
        joins += "\nLEFT JOIN clock_steps() c ON c.trace_id = r.trace_id";
    }
    let mut conditions = Vec::new();
    // These describe what lasts beyond their `ts`.
    if table.position("ts").is_some() && !["traces", "mappings", "clocks"].contains(&table.name) {
        let lasts = table.position("dur").is_some();
        conditions.push(if lasts { "in_window(r.ts, r.dur)" } else { "in_window(r.ts, 0)" });
    }
    if table.name != Task::INFO.name && table.position("task_id").is_some() {
        conditions.push("is_chosen(r.task_id)");
        columns += ", t.* EXCLUDE (trace_id, task_id, since)";
        joins += "\nLEFT JOIN trace_table('tasks') t ON t.trace_id = r.trace_id AND t.task_id = r.task_id";
    }
    if !conditions.is_empty() {
        joins += &format!("\nWHERE {}", conditions.join(" AND "));
    }
    let TableInfo { name, doc, .. } = table;
    format!(
        "\n-- {doc}\nCREATE OR REPLACE VIEW {name} AS\nSELECT r.*{columns}\nFROM trace_table('{name}') r{joins};\n"
    )
}
