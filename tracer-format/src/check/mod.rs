//! Verifies that nothing is damaged or missing, and the invariants of the trace format:
//!
//! 1. A thread's runs and waits tile its recorded life, and so do an async task's.
//! 2. Runs on one CPU never overlap, and neither do those of async tasks on one thread.
//! 3. Every id that a row uses exists in its table.
//!
//! A first pass over every table checks ids and single rows. A second follows the runs and waits
//! in time. Both derive from the declarations of the tables, and know nothing of the recorder.

mod async_tiling;
mod ids;
mod rows;
mod source;
#[cfg(test)]
mod tests;
mod tiling;
mod verdict;

use std::iter;

use anyhow::Result;

use self::ids::Ids;
use self::rows::FirstPass;
use self::source::Source;
use self::tiling::{RunOrWait, Tiling};
pub use self::verdict::{Broken, Rule, Verdict};
use crate::schema::{Gap, GapReason, Nanos, Rows, Run, Wait};
use crate::sort::sorted;
use crate::store::{Trace, TraceState};

pub fn check(trace: &Trace) -> Result<Verdict> {
    let manifest = trace.manifest();
    let complete = manifest.state == TraceState::Complete;
    trace.verify()?;
    let mut verdict = verify(trace, if complete { Nanos::MAX } else { manifest.complete_until })?;
    // Every damaged file is named, since the user may want to fetch it again.
    let examples = trace.damage();
    if examples.is_empty() {
        trace.each(|Gap { ts, class, reason, .. }| {
            if reason == GapReason::Damaged {
                verdict.violate(Rule::Whole, || {
                    format!(
                        "it was copied from a damaged trace, and lacks {} rows from ts {ts}",
                        class.as_str()
                    )
                });
            }
        })?;
    } else {
        verdict.broken.insert(Rule::Whole, Broken { count: examples.len() as u64, examples });
    }
    Ok(verdict)
}

/// The first violations in rows that were never stored. Unless they are `complete`, they are
/// taken to be whole up to their last clock reading.
pub fn check_rows(rows: &Rows, complete: bool) -> Vec<String> {
    let last_flush = rows.clocks.iter().map(|clock| clock.ts).max().unwrap_or(Nanos::MIN);
    let verdict = verify(rows, if complete { Nanos::MAX } else { last_flush }).unwrap();
    verdict.broken.into_values().flat_map(|broken| broken.examples).collect()
}

fn verify(source: &impl Source, complete_until: Nanos) -> Result<Verdict> {
    let ids = Ids::default();
    let tiling = Tiling::new(complete_until);
    let verdict = Verdict::default();
    let mut pass = FirstPass { source, ids, tiling, verdict };
    Rows::default().write_to(&mut pass)?;
    let FirstPass { ids, mut tiling, mut verdict, .. } = pass;
    ids.find_missing(&mut verdict);
    async_tiling::follow(source, &mut tiling, &mut verdict)?;

    let mut runs = sorted(|| source.read::<Run>().map(|run| Ok(RunOrWait::from(&run?))))?;
    let mut waits = sorted(|| source.read::<Wait>().map(|wait| Ok(RunOrWait::from(&wait?))))?;
    let earliest = || {
        let wait = waits.peek()?;
        runs.next_if(|run| wait.is_none_or(|wait| *run <= wait))?
            .map_or_else(|| waits.next(), |run| Ok(Some(run)))
    };
    tiling.follow(iter::repeat_with(earliest).map_while(Result::transpose), &mut verdict)?;
    Ok(verdict)
}
