//! The views for `tracer query`: over the files that have been verified and no others, with the
//! rows that stand in for the rest.

use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

use anyhow::Result;

use super::{OPEN, joined, masked, no_rows, over, pattern, quoted};
use crate::schema::{self, Exec, Gap, Table, Task};
use crate::store::Trace;
use crate::store::layout::{all_tables, is_open_table};
use crate::store::os;
use crate::store::read::{Files, damage_gaps, lost_tasks, reaches};

/// For reading the trace and for running DuckDB.
const SPARE_DESCRIPTORS: u64 = 20;

/// They hold while `trace` is open.
pub fn views_of(trace: &Trace) -> Result<String> {
    trace.verify()?;
    let (stored, mut sql) = (trace.stored(), String::new());
    let roots = roots(stored)?;
    let is_mixed = stored.array_windows().any(|[a, b]| a.manifest.columns != b.manifest.columns);
    for table in all_tables() {
        let (mut paths, mut to_mask) = (Vec::new(), Vec::new());
        for (files, root) in stored.iter().zip(&roots) {
            if table.name == Exec::INFO.name && files.hides_secrets()? {
                to_mask.push(files);
                continue;
            }
            for name in files.tables.get(table.name).into_iter().flat_map(|it| it.intact()) {
                paths.push(pattern(&root.join(table.name).join(name))?);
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
            rows += &tasks(stored)?;
        } else if name == schema::Trace::INFO.name {
            rows += &headers(stored);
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
    let gaps = no_rows(Gap::INFO) + &added("trace_id, ts, dur, class, reason", gaps);
    sql += &format!("CREATE MACRO damage_gaps() AS TABLE {gaps};\n");
    if let Some(parts) = trace.parts() {
        sql +=
            &format!("CREATE MACRO series_id() AS {id};\nCREATE MACRO joined_id(own) AS {id};\n");
        sql += &(parts_view(parts)? + &joined());
    }
    Ok(over(&sql))
}

/// By descriptor, since the recorder may swap or remove a part at any moment. If there are too few,
/// they go to the parts that it would take first: those that are not compact, and the oldest.
fn roots(stored: &[Files]) -> Result<Vec<PathBuf>> {
    let mut roots = Vec::from_iter(stored.iter().map(|files| files.location.path().to_owned()));
    let Some((descriptors, free)) = os::shared_descriptors()? else { return Ok(roots) };
    let free = free.saturating_sub(SPARE_DESCRIPTORS);
    let mut order = Vec::from_iter(0..stored.len());
    order.sort_by_key(|&at| stored[at].manifest.compact);
    for at in order.into_iter().take(free as usize) {
        let directory = stored[at].location.hold()?;
        roots[at] = descriptors.join(directory.as_fd().as_raw_fd().to_string());
    }
    Ok(roots)
}

fn values(columns: &str, rows: &[String]) -> String {
    format!("(VALUES ({})) AS added({columns})", rows.join("), ("))
}

/// To follow a query. The other columns of these rows are NULL.
fn added(columns: &str, rows: impl Iterator<Item = String>) -> String {
    let rows = Vec::from_iter(rows);
    if rows.is_empty() {
        return String::new();
    }
    format!(" UNION ALL BY NAME FROM {}", values(columns, &rows))
}

/// `None` if nothing was left open.
fn open_rows(stored: &[Files]) -> Option<String> {
    let unfinished = stored.iter().filter(|files| files.tables.keys().any(|it| is_open_table(it)));
    let rows = Vec::from_iter(unfinished.map(|Files { manifest, header, .. }| {
        format!(
            "{}, {}::BIGINT, {}::BIGINT",
            quoted(&manifest.trace_id),
            header.ts,
            manifest.complete_until
        )
    }));
    let unfinished = (!rows.is_empty()).then(|| values("trace_id, began, until", &rows))?;
    Some(format!(
        "CREATE MACRO noted(name) AS TABLE FROM published('open_' || name);
CREATE MACRO unfinished(name) AS TABLE FROM {unfinished};\n{OPEN}"
    ))
}

fn tasks(stored: &[Files]) -> Result<String> {
    // The views give the rows of all parts one id.
    let id = quoted(stored.first().map_or("", |files| &files.manifest.trace_id));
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
    Ok(added("trace_id, task_id, thread_id, process_id, since, comm", rows))
}

fn headers(stored: &[Files]) -> String {
    let lost = stored.iter().filter(|files| !files.has_header);
    let row = |files: &Files| format!("{}, {}", quoted(&files.manifest.trace_id), files.header.ts);
    added("trace_id, ts", lost.map(row))
}

/// What `parts.sql` finds out for itself.
fn parts_view(parts: &[Files]) -> Result<String> {
    let row = |(part, reach): (&Files, Option<_>)| {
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
    // A table, or each use of the view would read every part's header again.
    Ok(format!("CREATE TABLE parts AS FROM part_table('traces') JOIN {known} USING (trace_id);\n"))
}
