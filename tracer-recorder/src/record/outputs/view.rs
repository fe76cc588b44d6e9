//! The output for `tracer top`: it sends a small trace of each interval, in memory.

use anyhow::Result;
use crossbeam_channel::Sender;
use tracer_format::excerpt::{Catalog, Cut, Slice};
use tracer_format::schema::{Classes, Nanos, Rows};
use tracer_format::store::{Role, Trace};

use super::output::{Origin, Output, RecordingTotals, nanos};
use crate::record::options::ViewOptions;

/// An interval ends early at this many rows, which take about 50 MiB.
const MAX_ROWS: usize = 1 << 19;

pub struct View {
    interval: Nanos,
    traces: Sender<Trace>,
    origin: Origin,
    slice: Slice,
    rows: Rows,
}

impl View {
    pub fn new(options: &ViewOptions, origin: Origin) -> Self {
        let interval = nanos(options.interval);
        let traces = options.traces.clone();
        let slice = Slice::new(origin.header.ts, Classes::ALL);
        Self { interval, traces, origin, slice, rows: Rows::default() }
    }

    fn show(&mut self, start: Nanos, end: Nanos, totals: &RecordingTotals) {
        let description = self.origin.manifest.describe(totals.classes, Role::default());
        let rows = std::mem::take(&mut self.rows);
        let _ = self.traces.try_send(Trace::of_rows(
            self.origin.header_at(start),
            end,
            description,
            rows,
        ));
    }
}

impl Output for View {
    fn take(&mut self, rows: &Rows, _: Nanos, catalog: &Catalog) -> Result<()> {
        self.rows.append(self.slice.take(rows, catalog).rows);
        Ok(())
    }

    fn due(&self) -> Option<Nanos> {
        Some(self.slice.start + if self.rows.count() < MAX_ROWS { self.interval } else { 0 })
    }

    fn cut(
        &mut self,
        cut: &Cut,
        _: Nanos,
        catalog: &Catalog,
        totals: &RecordingTotals,
    ) -> Result<()> {
        // A request that hangs would otherwise be in no interval.
        let hung =
            cut.open.requests.iter().filter(|it| it.dur.is_none() && it.ts < self.slice.start);
        let hung = Rows { requests: hung.cloned().collect(), ..Rows::default() };
        self.rows.append(self.slice.take(&hung, catalog).rows);
        let (start, [last, first]) = (self.slice.start, self.slice.cut(cut, catalog));
        self.rows.append(last.rows);
        self.show(start, cut.ts, totals);
        self.rows = first.rows;
        Ok(())
    }

    /// A short last interval would say little, so it is shown only if it is the only one.
    fn finish(&mut self, end: &Cut, _: &Catalog, totals: &RecordingTotals) -> Result<()> {
        let start = self.slice.start;
        if start == self.origin.header.ts || end.ts - start >= self.interval / 2 {
            self.show(start, end.ts, totals);
        }
        Ok(())
    }
}
