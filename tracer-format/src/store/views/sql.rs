//! Spells strings, paths and empty tables in DuckDB's SQL.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::schema::{ColumnInfo, Scalar, Shape, TableInfo};
use crate::store::directory::show;
use crate::text::escape_controls;

/// Returns `text` as an SQL string literal, with its control characters escaped.
pub(crate) fn quoted(text: &str) -> String {
    format!("'{}'", escape_controls(text).replace('\'', "''"))
}

/// Returns an SQL string literal with a glob that matches only `path`.
pub(crate) fn glob_literal(path: &Path) -> Result<String> {
    let unusable =
        || format!("DuckDB cannot open {}; run `tracer query` from inside it", show(path));
    let text = path.to_str().with_context(unusable)?;
    // DuckDB takes a backslash for a separator when it expands a glob.
    ensure!(!text.contains('\\'), unusable());
    // `./` keeps a relative path from being taken for a URL or a home directory.
    let mut glob = String::from(if path.is_absolute() { "" } else { "./" });
    for character in text.chars() {
        match character {
            '*' | '?' | '[' => glob.extend(['[', character, ']']),
            '\'' => glob.push_str("''"),
            _ => glob.push(character),
        }
    }
    Ok(format!("'{glob}'"))
}

/// Returns a query that has the table's columns and no rows.
pub(crate) fn no_rows(table: &TableInfo) -> String {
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
