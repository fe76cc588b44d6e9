//! Prints `top` as plain text, one interval after another.

use anyhow::Result;
use crossbeam_channel::Receiver;

use super::initial_view::InitialView;
use super::rows::{IntervalView, Level, table};
use crate::output;
use tracer_format::store::Trace;
use tracer_format::text::escape_controls;

/// Returns when the traces end, or the reader leaves.
pub fn run(initial: &InitialView, traces: &Receiver<Trace>) -> Result<()> {
    for trace in traces {
        let interval = IntervalView::new(trace)?;
        let all = [Level::Container, Level::Process, Level::Thread];
        let requests = interval.has_requests().then_some(Level::Request);
        let tasks = &all[usize::from(!interval.has_containers())..];
        let levels = match initial.by {
            Some(level) => vec![level],
            None => requests.into_iter().chain(tasks.iter().copied()).collect(),
        };
        let printed = output::print(|out| {
            writeln!(out, "{}", escape_controls(&interval.heading))?;
            interval.warnings.iter().try_for_each(|warning| writeln!(out, "GAPS: {warning}"))?;
            for &level in &levels {
                let rows = interval.rows(level)?;
                let mut rows =
                    Vec::from_iter(rows.iter().filter(|row| row.matches(&initial.filter)));
                rows.sort_by(|a, b| a.compare(b, initial.sort));
                rows.truncate(if initial.limit == 0 { usize::MAX } else { initial.limit });
                writeln!(out)?;
                table(&rows, level, interval.dur(), (initial.sort, "")).write_text(
                    out,
                    0,
                    usize::MAX,
                )?;
            }
            Ok(writeln!(out)?)
        });
        if printed?.is_none() {
            break;
        }
    }
    Ok(())
}
