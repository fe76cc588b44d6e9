//! The DuckDB views over a trace.

mod masked;
mod places;
mod verified;

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub use self::verified::views_of;
use super::directory::show;
use crate::schema::{
    Call, CallCounter, ColumnInfo, Gap, Nanos, Scalar, Shape, Stack, TABLES, Table, TableInfo,
    Task, TaskId,
};
use crate::text::escape_controls;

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

/// Defines `with_open_rows`, from the macros `published`, `noted` and `unfinished`.
const OPEN: &str = include_str!("open.sql");

/// Views that answer a common question. Each begins with a comment that the reference page quotes.
pub(super) const QUESTIONS: &str = include_str!("questions.sql");

/// The text of `views.sql`. It names no path, so it holds for a trace that was moved or copied.
pub fn views() -> String {
    let stored = stored();
    over(&format!(
        "
CREATE OR REPLACE MACRO trace_glob() AS coalesce(getvariable('trace'), '.');

{stored}
CREATE OR REPLACE MACRO published(name) AS TABLE SELECT * EXCLUDE (stored_in) FROM stored_table(name);

{OPEN}
-- A complete trace is spared that work, and so its rows keep the order of its files.
SET VARIABLE complete_glob = (SELECT trace_glob() FROM manifests() HAVING bool_and((json ->> 'state') = 'complete'));
CREATE OR REPLACE MACRO trace_table(name) AS TABLE
FROM query('FROM ' || CASE WHEN getvariable('complete_glob') = trace_glob() THEN 'published' ELSE 'with_open_rows' END || '(''' || name || ''')');
CREATE OR REPLACE MACRO damage_gaps() AS TABLE FROM gaps_of_missing_files();
"
    ))
}

/// The same for a directory of parts and incidents.
pub fn views_of_parts(series_id: &str) -> String {
    let (id, parts) = (
        quoted(series_id),
        include_str!("parts.sql").replace("{STORED}", &stored()).replace("{OPEN}", OPEN),
    );
    over(&format!("\nCREATE OR REPLACE MACRO series_id() AS {id};\n\n{parts}\n{}", joined()))
}

/// The macros that find files, wherever `trace_glob` says.
fn stored() -> String {
    let row = |table: &&TableInfo| {
        let (name, classes) = (table.name, table.classes.iter());
        classes.map(move |it| {
            format!("('{name}', '{}', '{}')", it.as_str(), it.recorded_with().as_str())
        })
    };
    format!(
        "CREATE OR REPLACE MACRO classes_of_tables() AS TABLE\nFROM (VALUES\n    {}\n) AS needs(name, class, recorded_with);\n\n{}",
        Vec::from_iter(TABLES.iter().flat_map(row)).join(",\n    "),
        include_str!("stored.sql")
    )
}

/// `tables` defines the macros `trace_table` and `damage_gaps`.
fn over(tables: &str) -> String {
    let views: String = TABLES.iter().map(|table| table_view(table)).collect();
    let tasks = format!(
        "CREATE OR REPLACE MACRO task_rows() AS TABLE {};\n",
        with_every_column(Task::INFO)
    );
    format!("{HEADING}{tables}{PRELUDE}{tasks}\n{}{views}\n{QUESTIONS}", places::macros())
}

/// Defines `trace_table`, from `parts` and the macros `part_table` and `joined_id`.
fn joined() -> String {
    const JOINED: &str = include_str!("joined.sql");
    let mut sql = format!("{JOINED}\n");
    for TableInfo { name, .. } in
        TABLES.iter().filter(|it| !JOINED.contains(&format!("joined.{} ", it.name)))
    {
        sql += &format!("CREATE OR REPLACE VIEW joined.{name} AS FROM rows_of_parts('{name}');\n");
    }
    sql + "\nCREATE OR REPLACE MACRO trace_table(name) AS TABLE FROM query_table('joined.' || name);\n"
}

fn quoted(text: &str) -> String {
    format!("'{}'", escape_controls(text).replace('\'', "''"))
}

/// As SQL for a glob that matches only that path.
pub fn pattern(path: &Path) -> Result<String> {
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

/// A query that has the table's columns.
fn no_rows(table: &TableInfo) -> String {
    let column = |ColumnInfo { name, kind, .. }: &ColumnInfo| {
        let scalar = match kind.scalar {
            Scalar::Bool => "BOOLEAN",
            Scalar::Int32 => "INTEGER",
            Scalar::Int64 | Scalar::Id(_) => "BIGINT",
            Scalar::Double => "DOUBLE",
            Scalar::Text | Scalar::Word(_) => "VARCHAR",
        };
        match kind.shape {
            Shape::One => format!(", NULL::{scalar} AS \"{name}\""),
            Shape::List => format!(", NULL::{scalar}[] AS \"{name}\""),
            Shape::Map => format!(", NULL::MAP({scalar}, {scalar}) AS \"{name}\""),
        }
    };
    let columns = String::from_iter(table.columns.iter().map(column));
    format!("SELECT NULL::VARCHAR AS trace_id{columns} WHERE false")
}

/// A trace of an earlier version lacks the columns that have been added since.
fn with_every_column(table: &TableInfo) -> String {
    format!("FROM trace_table('{}') UNION ALL BY NAME {}", table.name, no_rows(table))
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
        conditions.push(match lasts {
            _ if table.name == Call::INFO.name => "in_window(r.ts, coalesce(r.dur, r.seen_dur))",
            true => "in_window(r.ts, r.dur)",
            false => "in_window(r.ts, 0)",
        });
    }
    if table.name != Task::INFO.name && table.position("task_id").is_some() {
        conditions.push("is_chosen(r.task_id)");
        columns += ", t.* EXCLUDE (trace_id, task_id, since)";
        joins += "\nLEFT JOIN task_rows() t ON t.trace_id = r.trace_id AND t.task_id = r.task_id";
    }
    if table.name != Stack::INFO.name && table.position("stack_id").is_some() {
        columns += ", p.place, p.primitive";
        joins +=
            "\nLEFT JOIN stack_places() p ON p.trace_id = r.trace_id AND p.stack_id = r.stack_id";
    }
    if !conditions.is_empty() {
        joins += &format!("\nWHERE {}", conditions.join(" AND "));
    }
    let TableInfo { name, doc, .. } = table;
    let mut rows = with_every_column(table);
    if *name == Gap::INFO.name {
        rows += " UNION ALL BY NAME FROM damage_gaps()";
    }
    format!(
        "\n-- {doc}\nCREATE OR REPLACE VIEW {name} AS\nSELECT r.*{columns}\nFROM ({rows}) r{joins};\n"
    )
}
