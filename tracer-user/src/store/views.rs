//! The DuckDB views over a trace.

use crate::schema::TABLES;

/// The text of `views.sql`.
pub fn views() -> String {
    let view =
        |name| format!("CREATE OR REPLACE VIEW {name} AS FROM read_parquet('{name}/*.parquet');\n");
    TABLES.iter().map(|table| view(table.name)).collect()
}
