//! Sums the gaps of a trace: the records that are missing from the window.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Serialize, Serializer};

use crate::{Window, add_known};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{Class, Gap, GapReason, Nanos};
use tracer_format::store::Trace;

/// The gaps of one class that have one reason.
#[derive(Clone, Serialize)]
pub struct Loss {
    #[serde(serialize_with = "class_name")]
    pub class: Class,
    #[serde(serialize_with = "reason_name")]
    pub reason: GapReason,
    pub gaps: u64,
    /// The number of records lost in the gaps that have a count.
    pub lost: Option<i64>,
    /// The number of gaps that have no count.
    pub uncounted_gaps: u64,
    /// Whether a gap extends beyond the window, so that some of the records may have been lost
    /// outside it.
    #[serde(skip)]
    pub extends_outside: bool,
    /// The part of the window during which any CPU had such a gap.
    pub dur: Nanos,
}

fn class_name<S: Serializer>(class: &Class, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(class.as_str())
}

fn reason_name<S: Serializer>(reason: &GapReason, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(reason.as_str())
}

impl Loss {
    /// Returns whether the records were left out on request, so that nothing went wrong.
    pub fn was_asked_for(&self) -> bool {
        self.reason == GapReason::Filtered
    }

    /// Returns the number of calls that `--min-duration` left out. Each call is two records.
    pub fn short_calls(&self) -> Option<u64> {
        let lost = self.lost.filter(|_| self.class == Class::Calls && self.was_asked_for())?;
        Some(lost.unsigned_abs() / 2)
    }
}

/// Returns the gaps that affect the window, summed by class and reason.
pub fn losses(trace: &Trace, window: &Window) -> Result<Vec<Loss>> {
    let mut kinds = BTreeMap::new();
    for gap in trace.rows::<Gap>(None) {
        let Gap { ts, dur, class, reason, lost, .. } = gap?;
        let end = ts.saturating_add(dur);
        // A lost name or mapping stays lost after its gap has ended.
        let has_lasting_effect = matches!(class, Class::Lifecycle | Class::Mappings);
        let after = ts > window.bounds.end && window.end() < window.trace.end;
        if after || (end < window.bounds.start && !has_lasting_effect) {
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
                    extends_outside: false,
                    dur: 0,
                },
                Vec::new(),
            )
        });
        loss.gaps += 1;
        loss.uncounted_gaps += u64::from(lost.is_none());
        add_known(&mut loss.lost, lost);
        loss.extends_outside |=
            !has_lasting_effect && (ts < window.bounds.start || end > window.bounds.end);
        spans.push((ts, end));
    }
    let covered = |spans| Intervals::union(spans).cover(window.start(), window.end());
    Ok(kinds.into_values().map(|(loss, spans)| Loss { dur: covered(spans), ..loss }).collect())
}
