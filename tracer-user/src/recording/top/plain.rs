//! Prints `top` as plain text, one interval after another.

use anyhow::Result;
use crossbeam_channel::Receiver;

use super::Look;
use super::rows::{Level, Picture, table};
use crate::output;
use tracer_format::store::Trace;
use tracer_format::text::escape_controls;

/// Returns when the traces end, or the reader leaves.
pub fn run(look: &Look, traces: &Receiver<Trace>) -> Result<()> {
    for trace in traces {
        let picture = Picture::new(trace)?;
        let all = [Level::Container, Level::Process, Level::Thread];
        let levels = look
            .by
            .as_ref()
            .map_or(&all[usize::from(!picture.has_containers())..], std::slice::from_ref);
        let printed = output::print(|out| {
            writeln!(out, "{}", escape_controls(&picture.heading))?;
            picture.warnings.iter().try_for_each(|warning| writeln!(out, "GAPS: {warning}"))?;
            for &level in levels {
                let rows = picture.rows(level)?;
                let mut rows = Vec::from_iter(rows.iter().filter(|row| row.matches(&look.filter)));
                rows.sort_by(|a, b| a.compare(b, look.sort));
                rows.truncate(if look.limit == 0 { usize::MAX } else { look.limit });
                writeln!(out)?;
                table(&rows, level, picture.dur(), (look.sort, "")).write_text(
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
