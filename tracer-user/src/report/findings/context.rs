//! What a source of findings is given, and how it writes the command that shows more.

use crate::{shell, units};
use tracer_analysis::Selection;
use tracer_analysis::report::Summary;
use tracer_format::schema::{Nanos, WaitReason};

/// A delay matters if it lasts this long, and also fills the window divided by the next number.
const MIN_DELAY: Nanos = 200_000_000;
const MIN_DELAY_DIVISOR: Nanos = 20;
/// This much matters in a window of any length.
const ALWAYS_MATTERS: Nanos = 5_000_000_000;

pub struct Context<'a> {
    pub selection: &'a Selection,
    pub summary: &'a Summary,
}

impl Context<'_> {
    /// Returns the least delay that is worth a finding.
    pub fn min_delay(&self) -> Nanos {
        (self.selection.window.dur() / MIN_DELAY_DIVISOR).clamp(MIN_DELAY, ALWAYS_MATTERS)
    }

    /// Returns whether waits for these reasons took long enough in all for a finding. A source asks
    /// this before it reads the waits again.
    pub fn may_matter(&self, reasons: &[WaitReason]) -> bool {
        let totals =
            reasons.iter().filter_map(|it| self.summary.blocked_by_reason.get(it.as_str()));
        totals.fold(0, |sum: Nanos, dur| sum.saturating_add(*dur)) >= self.min_delay()
    }

    /// Returns `3.11s into the trace`.
    pub fn when(&self, ts: Nanos) -> String {
        format!("{} into the trace", units::duration(self.offset(ts)))
    }

    /// Returns a reader's command with these flags, for the same trace, window and tasks.
    pub fn command(&self, reader: &str, flags: &str) -> String {
        let Selection { trace, window, filter, .. } = self.selection;
        let mut words = vec!["tracer".into(), reader.into(), shell::path(trace.path())];
        words.extend((!flags.is_empty()).then(|| flags.into()));
        if !window.is_whole_trace() {
            let [from, to] = [window.start(), window.end()].map(|ts| self.moment(ts));
            words.push(format!("--from {from} --to {to}"));
        }
        words.extend(filter.pids.iter().map(|pid| format!("--pid {pid}")));
        let names =
            [("comm", &filter.comms), ("container", &filter.containers), ("pod", &filter.pods)];
        for (flag, values) in names {
            words.extend(values.iter().map(|value| format!("--{flag}={}", shell::word(value))));
        }
        words.join(" ")
    }

    /// Returns a time as `--at` takes it.
    pub fn moment(&self, ts: Nanos) -> String {
        format!("{:.3}s", self.offset(ts) as f64 / 1e9)
    }

    fn offset(&self, ts: Nanos) -> Nanos {
        ts.saturating_sub(self.selection.window.trace.start)
    }
}
