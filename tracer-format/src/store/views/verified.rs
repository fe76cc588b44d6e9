//! Generates the views for `tracer query`. They read only the files that have been verified, and
//! add the gaps and placeholder rows that replace the damaged ones.

use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

use anyhow::Result;

use super::definitions::{OPEN, joined, views_over};
use super::masked;
use super::sql::{glob_literal, no_rows, quoted};
use crate::schema::{self, Exec, Gap, Table, Task};
use crate::store::layout::{all_tables, is_open_table};
use crate::store::os;
use crate::store::read::{StoredTrace, Trace, damage_gaps, lost_tasks, reaches};

/// This many descriptors are left free, for reading the trace and for running DuckDB.
const SPARE_DESCRIPTORS: u64 = 20;

/// Returns the SQL of the views. It is valid only while `trace` is open.
pub fn views_of(trace: &Trace) -> Result<String> {
    trace.verify()?;
    let stored = trace.stored();
    let mut sql = String::new();
    let directories = trace_paths(stored)?;
    let is_mixed = stored.array_windows().any(|[a, b]| a.manifest.columns != b.manifest.columns);
    for table in all_tables() {
        let mut paths = Vec::new();
        let mut to_mask = Vec::new();
        for (stored_trace, root) in stored.iter().zip(&directories) {
            if table.name == Exec::INFO.name && stored_trace.has_unmasked_secrets()? {
                to_mask.push(stored_trace);
                continue;
            }
            for name in stored_trace.tables.get(table.name).into_iter().flat_map(|it| it.intact()) {
                paths.push(glob_literal(&root.join(table.name).join(name))?);
            }
        }
        let name = table.name;
        let mut rows = if paths.is_empty() {
            no_rows(table)
        } else {
            sql += &format!("SET VARIABLE files_of_{name} = [{}];\n", paths.join(","));
            let options = format!("hive_partitioning = false, union_by_name = {is_mixed}");
            format!("FROM read_parquet(getvariable('files_of_{name}'), {options})")
        };
        rows += &masked::execs(&to_mask)?;
        if name == Task::INFO.name {
            rows += &lost_task_rows(stored)?;
        } else if name == schema::Trace::INFO.name {
            rows += &lost_header_rows(stored);
        }
        sql += &format!("SET VARIABLE rows_of_{name} = {};\n", quoted(&rows));
    }
    let name = if trace.parts().is_some() { "part_table" } else { "trace_table" };
    sql += "CREATE MACRO published(name) AS TABLE FROM query(getvariable('rows_of_' || name));\n";
    let open = open_rows(stored);
    let rows = if open.is_some() { "with_open_rows" } else { "published" };
    sql += &open.unwrap_or_default();
    sql += &format!("CREATE MACRO {name}(name) AS TABLE FROM {rows}(name);\n");
    let id = quoted(&trace.manifest().trace_id);
    let gaps = stored.iter().flat_map(damage_gaps).map(|Gap { ts, dur, class, reason, .. }| {
        format!("{id}, {ts}, {dur}, '{}', '{}'", class.as_str(), reason.as_str())
    });
    let gaps = no_rows(Gap::INFO) + &union_with("trace_id, ts, dur, class, reason", gaps);
    sql += &format!("CREATE MACRO damage_gaps() AS TABLE {gaps};\n");
    if let Some(parts) = trace.parts() {
        sql +=
            &format!("CREATE MACRO series_id() AS {id};\nCREATE MACRO joined_id(own) AS {id};\n");
        sql += &(parts_view(parts)? + &joined());
    }
    Ok(views_over(&sql))
}

/// Returns the path through which DuckDB reads each trace. Where possible the path goes through one
/// of our descriptors, since the recorder may replace or remove a part at any moment. If there are
/// too few descriptors, they go to the parts that it would change first: those that are not
/// compact, and the oldest.
fn trace_paths(stored: &[StoredTrace]) -> Result<Vec<PathBuf>> {
    let mut paths =
        Vec::from_iter(stored.iter().map(|stored_trace| stored_trace.location.path().to_owned()));
    let Some((descriptors, free)) = os::shared_descriptors()? else { return Ok(paths) };
    let free = free.saturating_sub(SPARE_DESCRIPTORS);
    let mut order = Vec::from_iter(0..stored.len());
    order.sort_by_key(|&at| stored[at].manifest.compact);
    for at in order.into_iter().take(free as usize) {
        let directory = stored[at].location.keep_open()?;
        paths[at] = descriptors.join(directory.as_fd().as_raw_fd().to_string());
    }
    Ok(paths)
}

fn values(columns: &str, rows: &[String]) -> String {
    format!("(VALUES ({})) AS added({columns})", rows.join("), ("))
}

/// Returns SQL to append to a query, which adds these rows. Their other columns are NULL.
fn union_with(columns: &str, rows: impl Iterator<Item = String>) -> String {
    let rows = Vec::from_iter(rows);
    if rows.is_empty() {
        return String::new();
    }
    format!(" UNION ALL BY NAME FROM {}", values(columns, &rows))
}

/// Returns the macros that add the open rows, or `None` if nothing was left open.
fn open_rows(stored: &[StoredTrace]) -> Option<String> {
    let unfinished =
        stored.iter().filter(|stored_trace| stored_trace.tables.keys().any(|it| is_open_table(it)));
    let rows = Vec::from_iter(unfinished.map(|StoredTrace { manifest, header, .. }| {
        format!(
            "{}, {}::BIGINT, {}::BIGINT",
            quoted(&manifest.trace_id),
            header.ts,
            manifest.complete_until
        )
    }));
    let unfinished = (!rows.is_empty()).then(|| values("trace_id, began, until", &rows))?;
    Some(format!(
        "CREATE MACRO noted(name) AS TABLE FROM published(replace('open_' || name, 'open_async', 'async_open'));
CREATE MACRO unfinished(name) AS TABLE FROM {unfinished};\n{OPEN}"
    ))
}

fn lost_task_rows(stored: &[StoredTrace]) -> Result<String> {
    // The views give the rows of all parts one id.
    let id = quoted(stored.first().map_or("", |stored_trace| &stored_trace.manifest.trace_id));
    let rows = lost_tasks(stored)?.into_iter().map(|task| {
        let Task { task_id, thread_id, process_id, since, comm, .. } = task;
        format!(
            "{id}, {}, {}, {}, {since}, {}",
            task_id.0,
            thread_id.0,
            process_id.0,
            quoted(&comm)
        )
    });
    Ok(union_with("trace_id, task_id, thread_id, process_id, since, comm", rows))
}

fn lost_header_rows(stored: &[StoredTrace]) -> String {
    let lost = stored.iter().filter(|stored_trace| !stored_trace.has_header);
    let row = |stored_trace: &StoredTrace| {
        format!("{}, {}", quoted(&stored_trace.manifest.trace_id), stored_trace.header.ts)
    };
    union_with("trace_id, ts", lost.map(row))
}

/// Returns SQL that defines `parts` from what the reader already knows. In `views.sql`, `parts.sql`
/// derives the same from the files.
fn parts_view(parts: &[StoredTrace]) -> Result<String> {
    let row = |(part, reach): (&StoredTrace, Option<_>)| {
        let classes = part.manifest.settings().classes.as_ref().map(|classes| {
            let names = classes.iter().map(|name| quoted(name));
            format!("[{}]", Vec::from_iter(names).join(","))
        });
        format!(
            "{}, {}::BIGINT, {}::VARCHAR[], {}::BIGINT",
            quoted(&part.manifest.trace_id),
            part.manifest.complete_until,
            classes.as_deref().unwrap_or("NULL"),
            reach.map_or("NULL".into(), |ts: i64| ts.to_string()),
        )
    };
    let rows = Vec::from_iter(parts.iter().zip(reaches(parts)?).map(row));
    let known = values("trace_id, until, classes, reach", &rows);
    // This is a table, because a view would read every part's header again at each use.
    Ok(format!("CREATE TABLE parts AS FROM part_table('traces') JOIN {known} USING (trace_id);\n"))
}
