//! `--html`: the report as one page that needs nothing else. Every name passes through [`escape`].

mod axis;
mod charts;
mod flames;
mod incidents;
mod plot;
mod sections;

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use super::summary;
use crate::progress::{self, Progress};
use crate::select::why_empty;
use crate::table::{Table, escape};
use crate::{file, output, units, warnings};
use tracer_analysis::export::Source;
use tracer_analysis::{Loss, Selection};
use tracer_format::schema::Class;

const DEFAULT_ROWS: usize = 10;
/// The browser is to fetch nothing, whatever a name in the trace might get past the escaping.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; \
                      img-src data:; base-uri 'none'; form-action 'none'";

pub fn save(
    path: &Path,
    selection: &Selection,
    losses: &[Loss],
    limit: Option<usize>,
) -> Result<()> {
    let rows = limit.unwrap_or(DEFAULT_ROWS);
    let size = progress::during(|progress| {
        file::write(path, |out| Page { selection, rows, out }.write(losses, progress))
    })?;
    if let Some(size) = size {
        output::note(&format!("wrote {} ({})", path.display(), units::size(size)));
    }
    Ok(())
}

struct Page<'a> {
    selection: &'a Selection,
    /// How many a table shows.
    rows: usize,
    out: &'a mut dyn Write,
}

impl Page<'_> {
    fn write(&mut self, losses: &[Loss], progress: &Progress) -> Result<()> {
        let selection = self.selection;
        progress.stage("summing up");
        let (mut tables, mut story) = (Vec::new(), Vec::new());
        let (lines, told) =
            summary::gather(selection, losses, true, |overview, sections, unusual| {
                unusual.iter().try_for_each(|it| Page { out: &mut story, ..*self }.unusual(it))?;
                Page { out: &mut tables, ..*self }.summary(sections)?;
                Ok((overview.lines(), unusual.map(|it| it.story.time)))
            })?;
        self.head(&lines, losses)?;
        if tables.is_empty() {
            self.note(&why_empty(selection, Class::Sched))?;
        }
        progress.stage("reading the incidents");
        self.incidents()?;
        self.out.write_all(&story)?;
        let has_switches = !selection.lacks(Class::Sched);
        if has_switches {
            progress.stage("explaining the slowest call");
            self.slowest_call(told)?;
            progress.stage("charting the load");
            charts::write(selection, self.out)?;
        }
        let source = Source { selection, progress: &|table, rows| progress.rows(table, rows) };
        flames::write(&source, self.out)?;
        progress.stage("timing calls");
        self.calls()?;
        if has_switches {
            progress.stage("finding neighbors");
            self.neighbors()?;
        }
        self.out.write_all(&tables)?;
        Ok(writeln!(self.out, "<script>\n{}</script>", include_str!("page.js"))?)
    }

    fn head(&mut self, lines: &[String], losses: &[Loss]) -> Result<()> {
        let trace = &self.selection.trace;
        let path = trace.path().canonicalize().unwrap_or_else(|_| trace.path().into());
        let title = escape(&path.file_name().unwrap_or_default().to_string_lossy());
        writeln!(
            self.out,
            "<!doctype html>\n<html lang=en><meta charset=utf-8>\
             <meta http-equiv=Content-Security-Policy content=\"{POLICY}\">\
             <meta name=viewport content=\"width=device-width\"><link rel=icon href=data:,>\
             <title>{title} - tracer</title>\n<style>\n{}</style>\n<h1>{title}</h1>",
            include_str!("page.css")
        )?;
        // The heading names the trace, and the gaps get a box of their own.
        let prefix = format!("{}: ", trace.path().display());
        let lines =
            lines.iter().filter(|it| !it.starts_with("GAPS:") && !it.starts_with("INCOMPLETE:"));
        for line in lines.map(|line| line.strip_prefix(&prefix).unwrap_or(line)) {
            writeln!(self.out, "<p class=lead>{}</p>", escape(line))?;
        }
        let warnings = warnings::warnings(trace, losses);
        if !warnings.is_empty() {
            write!(self.out, "<section id=gaps>")?;
            for warning in warnings {
                writeln!(self.out, "<p><b>Warning:</b> {}</p>", escape(&warning))?;
            }
            writeln!(self.out, "</section>")?;
        }
        Ok(())
    }

    fn note(&mut self, text: &str) -> Result<()> {
        Ok(writeln!(self.out, "<p class=note>{}</p>", escape(text))?)
    }

    /// A table that is `whole` has a row of the page to itself.
    fn table(&mut self, mut table: Table, whole: bool) -> Result<()> {
        let (shown, rows) = (table.shown().count(), table.rows());
        if shown < rows {
            table.subtitle(&format!(" ({shown} of {})", units::count(rows as u64)));
        }
        if rows > 0 {
            write!(self.out, r#"<div class="table{}">"#, if whole { " whole" } else { "" })?;
            table.write_html(self.out)?;
            writeln!(self.out, "</div>")?;
        }
        Ok(())
    }

    fn top(&mut self, mut table: Table, whole: bool) -> Result<()> {
        table.limit(self.rows);
        self.table(table, whole)
    }
}
