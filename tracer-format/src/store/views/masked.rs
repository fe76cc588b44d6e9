//! Hands DuckDB masked rows of `execs`, in place of files that hold secrets.

use std::io::{BufWriter, Write};

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::{NamedTempFile, TempPath};

use super::sql::glob_literal;
use crate::schema::Exec;
use crate::store::read::StoredTrace;

const COLUMNS: &str = "{trace_id: 'VARCHAR', ts: 'BIGINT', task_id: 'BIGINT', filename: 'VARCHAR', \
                       argv: 'VARCHAR[]', truncated: 'BOOLEAN'}";

/// Returns SQL to append to a query, which adds the masked `execs` of these traces. It reads
/// temporary files that exist only while the traces are open.
pub(crate) fn execs(traces: &[&StoredTrace]) -> Result<String> {
    let mut paths = Vec::new();
    for stored_trace in traces {
        let path =
            write(stored_trace).context("cannot mask the arguments into a temporary file")?;
        paths.push(glob_literal(stored_trace.masked_execs.get_or_init(|| path))?);
    }
    if paths.is_empty() {
        return Ok(String::new());
    }
    let options =
        format!("format = 'newline_delimited', hive_partitioning = false, columns = {COLUMNS}");
    Ok(format!(" UNION ALL BY NAME FROM read_json([{}], {options})", paths.join(",")))
}

fn write(stored_trace: &StoredTrace) -> Result<TempPath> {
    let (file, path) = NamedTempFile::with_prefix("tracer-execs-")?.into_parts();
    let mut out = BufWriter::new(file);
    for exec in stored_trace.rows(None) {
        let Exec { ts, task_id, filename, argv, truncated } = exec?;
        let row = json!({
            "trace_id": stored_trace.manifest.trace_id,
            "ts": ts,
            "task_id": task_id.0,
            "filename": filename,
            "argv": argv,
            "truncated": truncated,
        });
        writeln!(out, "{row}")?;
    }
    out.flush()?;
    Ok(path)
}
