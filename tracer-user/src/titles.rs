//! The COMMAND column, which shows a process's title, or else its command line.

use crate::table::Cell;
use tracer_analysis::Title;

/// Returns `None` if the title says no more than the task's name.
pub fn cell(title: Option<&Title>, comm: &str) -> Option<Cell> {
    let (text, qualifier) = title.map(|it| (it.short_text(), it.qualifier().trim_end()))?;
    (text != comm).then(|| match qualifier {
        "" => Cell::Text(text),
        words => Cell::Text(format!("({words}) {text}")),
    })
}
