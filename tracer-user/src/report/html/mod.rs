//! `tracer report --html` writes the report as one web page that needs no other file.
//!
//! Each section takes the result of an analysis and returns markup, and this file puts the sections
//! in order. The module only lays out: what to plot is decided in `tracer_analysis::charts`.
//!
//! The templates are `maud`'s, which escapes every value, so a name from a trace cannot become
//! markup. Only the static `page.css` and `page.js` are inserted unescaped. Names also pass through
//! `escape_controls`, which makes their control characters visible.

mod axis;
mod blocks;
mod charts;
mod flames;
mod incidents;
mod plot;
mod requests;
mod sections;
mod times;

use std::path::Path;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{overview, summary};
use crate::progress::{self, Progress};
use crate::select::why_empty;
use crate::{file, output, units, warnings};
use tracer_analysis::export::Source;
use tracer_analysis::report::Requests;
use tracer_analysis::{Loss, Selection};
use tracer_format::schema::Class;
use tracer_format::store::Trace;
use tracer_format::text::escape_controls;

const DEFAULT_ROWS: usize = 10;
/// The policy forbids the browser to fetch anything, in case a name ever gets past the escaping.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; \
    script-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'";

/// Writes the page to `path`. Each table shows at most `limit` rows.
pub fn save(
    path: &Path,
    selection: &Selection,
    losses: &[Loss],
    limit: Option<usize>,
) -> Result<()> {
    let max_rows = limit.unwrap_or(DEFAULT_ROWS);
    let size = progress::during(|progress| {
        file::write(path, |out| {
            let page = page(selection, losses, max_rows, progress)?;
            Ok(writeln!(out, "{}", page.into_string())?)
        })
    })?;
    if let Some(size) = size {
        output::note(&format!("wrote {} ({})", path.display(), units::size(size)));
    }
    Ok(())
}

fn page(
    selection: &Selection,
    losses: &[Loss],
    max_rows: usize,
    progress: &Progress,
) -> Result<Markup> {
    progress.stage("summing up");
    let (summary, unusual) = summary::read(selection, losses, None)?;
    let overview = overview::lines(selection, &summary);
    let findings = sections::findings(&summary.findings);
    let summary = sections::summary(summary::sections(&summary), max_rows);
    let explained = unusual.as_ref().map(|unusual| unusual.path.tree.time.clone());
    let explained_request = unusual.as_ref().and_then(|unusual| unusual.request_id);
    let unusual = unusual.map(|unusual| sections::unusual(&unusual, max_rows));
    let mut body = vec![introduction(&selection.trace, &overview, losses)];
    body.extend(findings);
    if summary.is_none() {
        body.push(blocks::note(&why_empty(selection, Class::Sched)));
    }
    progress.stage("reading the incidents");
    body.extend(incidents::section(selection)?);
    progress.stage("timing requests");
    let all_requests = Requests::read(selection)?;
    body.extend(requests::section(selection, &all_requests, max_rows)?);
    body.extend(unusual);
    body.extend(sections::slowest_request(selection, &all_requests, explained_request)?);
    let has_switches = !selection.lacks(Class::Sched);
    if has_switches {
        progress.stage("explaining the slowest call");
        body.extend(sections::slowest_call(selection, explained)?);
        progress.stage("charting the load");
        body.extend(charts::section(selection)?);
    }
    let source = Source { selection, progress: &|table, rows| progress.rows(table, rows) };
    body.extend(flames::section(&source)?);
    progress.stage("timing calls");
    body.extend(sections::calls(selection, max_rows)?);
    if has_switches {
        progress.stage("finding neighbors");
        body.extend(sections::neighbors(selection, max_rows)?);
    }
    body.extend(summary);
    Ok(document(&selection.trace, &body))
}

fn document(trace: &Trace, body: &[Markup]) -> Markup {
    let path = trace.path().canonicalize().unwrap_or_else(|_| trace.path().into());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let title = escape_controls(&name);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_SECURITY_POLICY);
                meta name="viewport" content="width=device-width";
                link rel="icon" href="data:,";
                title { (title) " - tracer" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (title) }
                @for section in body { (section) }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    }
}

/// Renders the `overview` lines of the terminal's summary, and the warnings about the trace.
fn introduction(trace: &Trace, overview: &[String], losses: &[Loss]) -> Markup {
    // The heading already names the trace, and the box of warnings already reports the gaps.
    let prefix = format!("{}: ", trace.path().display());
    let is_warning = |line: &&String| line.starts_with("GAPS:") || line.starts_with("INCOMPLETE:");
    let warnings = warnings::warnings(trace, losses);
    html! {
        @for line in overview.iter().filter(|line| !is_warning(line)) {
            p.lead { (escape_controls(line.strip_prefix(&prefix).unwrap_or(line))) }
        }
        @if !warnings.is_empty() {
            section #gaps {
                @for warning in &warnings {
                    p { b { "Warning:" } " " (escape_controls(warning)) }
                }
            }
        }
    }
}
