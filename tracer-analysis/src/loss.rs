//! What is missing from the window.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Window, add_known};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{Class, Gap, GapReason, Nanos};
use tracer_format::store::Trace;

/// The gaps of one class that have one reason.
pub struct Loss {
    pub class: Class,
    pub reason: GapReason,
    pub gaps: u64,
    /// The records lost in those gaps that have a count.
    pub lost: Option<i64>,
    /// How many have none.
    pub uncounted_gaps: u64,
    /// Some of those records may have been lost outside the window.
    pub overhangs: bool,
    /// For how much of the window any CPU had such a gap.
    pub dur: Nanos,
}

impl Loss {
    /// Nothing went wrong: the records were left out on request.
    pub fn was_asked_for(&self) -> bool {
        self.reason == GapReason::Filtered
    }

    /// How many calls `--min-duration` left out. Each is two records.
    pub fn short_calls(&self) -> Option<u64> {
        let lost = self.lost.filter(|_| self.class == Class::Calls && self.was_asked_for())?;
        Some(lost.unsigned_abs() / 2)
    }
}

pub fn losses(trace: &Trace, window: &Window) -> Result<Vec<Loss>> {
    let mut kinds = BTreeMap::new();
    for gap in trace.rows::<Gap>(None) {
        let Gap { ts, dur, class, reason, lost, .. } = gap?;
        let end = ts.saturating_add(dur);
        // A lost name or mapping stays lost after its gap has ended.
        let lingers = matches!(class, Class::Lifecycle | Class::Mappings);
        let after = ts > window.bounds.end && window.end() < window.trace.end;
        if after || (end < window.bounds.start && !lingers) {
            continue;
        }
        let (loss, spans) = kinds.entry((class, reason)).or_insert_with(|| {
            (
                Loss {
                    class,
                    reason,
                    gaps: 0,
                    lost: None,
                    uncounted_gaps: 0,
                    overhangs: false,
                    dur: 0,
                },
                Vec::new(),
            )
        });
        loss.gaps += 1;
        loss.uncounted_gaps += u64::from(lost.is_none());
        add_known(&mut loss.lost, lost);
        loss.overhangs |= !lingers && (ts < window.bounds.start || end > window.bounds.end);
        spans.push((ts, end));
    }
    let covered = |spans| Intervals::union(spans).cover(window.start(), window.end());
    Ok(kinds.into_values().map(|(loss, spans)| Loss { dur: covered(spans), ..loss }).collect())
}
