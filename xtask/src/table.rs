//! Aligned text tables.

/// The first column is set to the left, the others to the right.
pub fn render(rows: &[Vec<String>]) -> String {
    align(rows, 1)
}

/// Every column is set to the left.
pub fn render_text(rows: &[Vec<String>]) -> String {
    align(rows, usize::MAX)
}

fn align(rows: &[Vec<String>], left_columns: usize) -> String {
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let mut text = String::new();
    for row in rows {
        let cells = row.iter().enumerate().map(|(column, cell)| match (column, width(column)) {
            (0, width) => format!("{cell:width$}"),
            (_, width) if column < left_columns => format!("  {cell:width$}"),
            (_, width) => format!("  {cell:>width$}"),
        });
        text += cells.collect::<String>().trim_end();
        text.push('\n');
    }
    text
}
