//! Assembles `views.sql` from the `.sql` files of this folder and from the schema.

use super::places;
use super::sql::{no_rows, quoted};
use crate::schema::{Call, Gap, Request, Stack, TABLES, Table, TableInfo, Task};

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

/// This SQL defines `with_open_rows`, from the macros `published`, `noted` and `unfinished`.
pub(crate) const OPEN: &str = include_str!("open.sql");

/// These views answer common questions. Each begins with a comment that the reference page quotes.
pub(crate) const QUESTIONS: &str = include_str!("questions.sql");

/// Returns the text of `views.sql`. It names no path, so it also works for a trace that was moved
/// or copied.
pub(crate) fn views() -> String {
    let stored = stored();
    views_over(&format!(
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

/// Returns the text of `views.sql` for a series.
pub(crate) fn views_of_parts(series_id: &str) -> String {
    let id = quoted(series_id);
    let parts = include_str!("parts.sql").replace("{STORED}", &stored()).replace("{OPEN}", OPEN);
    views_over(&format!("\nCREATE OR REPLACE MACRO series_id() AS {id};\n\n{parts}\n{}", joined()))
}

/// Returns the macros that find a trace's files, below the path that `trace_glob` gives.
fn stored() -> String {
    let row = |table: &&TableInfo| {
        let name = table.name;
        let classes = table.classes.iter();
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

/// Returns the SQL of all the views. `tables` must define the macros `trace_table` and
/// `damage_gaps`, from which they read.
pub(crate) fn views_over(tables: &str) -> String {
    let views: String = TABLES.iter().map(|table| table_view(table)).collect();
    let tasks = format!(
        "CREATE OR REPLACE MACRO task_rows() AS TABLE {};\n",
        with_every_column(Task::INFO)
    );
    format!("{HEADING}{tables}{PRELUDE}{tasks}\n{}{views}\n{QUESTIONS}", places::macros())
}

/// Returns SQL that defines `trace_table` for a series, from `parts` and the macros `part_table`
/// and `joined_id`.
pub(crate) fn joined() -> String {
    const JOINED: &str = include_str!("joined.sql");
    let mut sql = format!("{JOINED}\n");
    for TableInfo { name, .. } in
        TABLES.iter().filter(|it| !JOINED.contains(&format!("joined.{} ", it.name)))
    {
        sql += &format!("CREATE OR REPLACE VIEW joined.{name} AS FROM rows_of_parts('{name}');\n");
    }
    sql + "\nCREATE OR REPLACE MACRO trace_table(name) AS TABLE FROM query_table('joined.' || name);\n"
}

/// Returns a query for the table with all its current columns. A trace of an earlier version lacks
/// those that have been added since.
fn with_every_column(table: &TableInfo) -> String {
    format!("FROM trace_table('{}') UNION ALL BY NAME {}", table.name, no_rows(table))
}

/// Returns the view of one table, which adds the wall clock time, the task's columns and the
/// stack's place where they apply.
fn table_view(table: &TableInfo) -> String {
    let mut columns = String::new();
    let mut joins = String::new();
    if let Some(moment) = ["ts", "since"].into_iter().find(|name| table.position(name).is_some()) {
        columns += &format!(", wall_clock(r.{moment}, c.steps) AS time");
        joins += "\nLEFT JOIN clock_steps() c ON c.trace_id = r.trace_id";
    }
    let mut conditions = Vec::new();
    // Rows of these three tables still hold after their `ts`, so a window does not filter them.
    if table.position("ts").is_some() && !["traces", "mappings", "clocks"].contains(&table.name) {
        let lasts = table.position("dur").is_some();
        conditions.push(match lasts {
            _ if [Call::INFO.name, Request::INFO.name].contains(&table.name) => {
                "in_window(r.ts, coalesce(r.dur, r.seen_dur))"
            }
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
