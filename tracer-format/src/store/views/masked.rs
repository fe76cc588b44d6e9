//! Hands DuckDB masked rows of `execs`, in place of files that hold secrets.

use std::io::{BufWriter, Write};

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::{NamedTempFile, TempPath};

use super::pattern;
use crate::schema::Exec;
use crate::store::read::Files;

const COLUMNS: &str = "{trace_id: 'VARCHAR', ts: 'BIGINT', task_id: 'BIGINT', filename: 'VARCHAR', \
                       argv: 'VARCHAR[]', truncated: 'BOOLEAN'}";

/// To follow a query. It holds while those traces are open.
pub fn execs(traces: &[&Files]) -> Result<String> {
    let mut paths = Vec::new();
    for files in traces {
        let path = write(files).context("cannot mask the arguments into a temporary file")?;
        paths.push(pattern(files.masked_execs.get_or_init(|| path))?);
    }
    if paths.is_empty() {
        return Ok(String::new());
    }
    let options =
        format!("format = 'newline_delimited', hive_partitioning = false, columns = {COLUMNS}");
    Ok(format!(" UNION ALL BY NAME FROM read_json([{}], {options})", paths.join(",")))
}

fn write(files: &Files) -> Result<TempPath> {
    let (file, path) = NamedTempFile::with_prefix("tracer-execs-")?.into_parts();
    let mut out = BufWriter::new(file);
    for exec in files.rows(None) {
        let Exec { ts, task_id, filename, argv, truncated } = exec?;
        let row = json!({
            "trace_id": files.manifest.trace_id,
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
