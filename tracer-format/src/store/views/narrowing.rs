//! Applies the filters of `tracer query` to the views.

use std::ops::Range;

use crate::schema::{CallCounter, Nanos, Table, TaskId};

/// Returns SQL to run after the views, so that they hold only the rows of `tasks` that touch
/// `window`.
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
