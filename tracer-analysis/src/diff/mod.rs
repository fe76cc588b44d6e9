//! What changed between two traces, and which differences are noise. `docs/diff.md` has the method.

mod calls;
mod command;
mod gate;
mod pairs;
mod path;
mod percentiles;
mod side;
#[cfg(test)]
mod simulation;
mod statistics;

use std::cmp::Reverse;

pub use self::command::Ending;
pub use self::gate::{Gate, gate, median_of};
use self::pairs::{Both, Error, Pair, pairs};
pub use self::path::{CriticalPath, RUNNING, STOPPED, UNKNOWN};
use self::percentiles::calls_needed;
pub use self::side::{RUNQ, Side, THROTTLED};
use self::statistics::standard_errors;
use tracer_format::schema::{Name, Nanos};

/// The chance of a false alarm: for the metric alone, and again for all other rows together.
const RISK: f64 = 0.01;
/// A sum must change by more than this,
const LEAST_DUR: f64 = 1e6;
/// and by more than this share of its whole.
const LEAST_SHARE: f64 = 0.01;
/// Windows whose lengths differ by less than this share are equally long.
const SAME_LENGTH: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Total,
    /// What the launched command's critical path was doing.
    Path,
    Function,
    Reason,
    Container,
    Call,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    Cpu,
    Wall,
    /// A function's self time.
    Own,
    P50,
    P99,
    Total,
    Blocked,
    Runq,
    Throttled,
}

/// What a row compares.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub kind: Kind,
    /// `None` for a total, and for the tasks that are in no container.
    pub name: Option<Name>,
    pub measure: Measure,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    More,
    Less,
    Noise,
    Unknown(Doubt),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    Gaps,
    /// One side has more frames without a name, or more stacks that were cut short.
    Stacks,
    /// The windows differ in length, and that is not the command's doing.
    Length,
    /// The calls were chosen differently, or by their length.
    Settings,
    /// A call hangs, or too many were not seen to end.
    Unfinished,
    /// There are too few calls or waits to tell a change of that size from chance.
    TooFew,
}

#[derive(Debug)]
pub struct Row {
    pub subject: Subject,
    pub before: Nanos,
    pub after: Nanos,
    pub counts: Option<Both<u64>>,
    /// The largest change that is taken for noise. `None` if it cannot be compared at all.
    pub margin: Option<Nanos>,
    /// The least and the most that the change could be, were nothing missing.
    pub bounds: [f64; 2],
    /// What is most to blame if those differ.
    pub doubt: Doubt,
    pub verdict: Verdict,
}

/// Each is a share of the time before.
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// By how much one run is taken to differ from the next.
    pub variation: f64,
    /// A percentile that rises by more is never called noise for want of calls.
    pub rise: f64,
}

/// How far a difference can go by chance.
struct Chance {
    /// Going by the steadier side, so that a change does not widen it.
    usual: f64,
    /// What a change has to exceed to be sure, given the scatter that came with it.
    most: f64,
}

impl Row {
    pub fn change(&self) -> Nanos {
        self.after - self.before
    }

    pub fn has_changed(&self) -> bool {
        matches!(self.verdict, Verdict::More | Verdict::Less)
    }
}

/// Whether one side's sums are larger just because it was recorded for longer.
pub fn lengths_differ(before: &Side, after: &Side) -> bool {
    before.command.and(after.command).is_none()
        && before.dur.abs_diff(after.dur) as f64 > SAME_LENGTH * before.dur.max(after.dur) as f64
}

/// Kind by kind; in each, changes first, then the largest differences. `metric` is the row that was
/// chosen beforehand.
pub fn diff(
    before: &mut Side,
    after: &mut Side,
    tolerance: Tolerance,
    metric: &Subject,
) -> Vec<Row> {
    let pairs = pairs([before, after]);
    // A row too small to be called a change cannot raise a false alarm.
    let tested =
        pairs.iter().filter(|pair| pair.values[0].max(pair.values[1]) as f64 > least(pair));
    let shared_risk = RISK / tested.count().max(1) as f64;
    let limits = [RISK, shared_risk].map(|risk| (risk, standard_errors(risk)));
    let (mut rows, needed) = (Vec::new(), [50, 99].map(calls_needed));
    for pair in pairs {
        let (risk, z) = limits[usize::from(pair.subject != *metric)];
        let plain = |error| Chance { usual: error, most: error };
        let chance = match pair.error {
            Error::None => Some(plain(0.0)),
            Error::Variance(variance) => Some(plain(z * variance.sqrt())),
            Error::Scatter([one, other]) => Some(Chance {
                usual: z * (2.0 * one.min(other)).sqrt(),
                most: z * (one + other).sqrt(),
            }),
            Error::Sampled { variance, share, drift } => {
                Some(plain((z * share.sqrt() + drift).min(z * variance.sqrt())))
            }
            Error::Percentile(percent) => {
                error_of_percentile(&pair, [before, after], percent, risk).map(plain)
            }
        };
        let fewest = pair.counts.map_or(0, |[one, other]| one.min(other));
        let has_enough = match pair.error {
            Error::Percentile(percent) => Some(fewest >= needed[usize::from(percent == 99)]),
            _ => None,
        };
        let unrecorded = unrecorded(&pair, before, after);
        let mut row = judge(pair, chance, tolerance.variation, unrecorded);
        let tolerated = tolerance.rise.max(tolerance.variation) * row.before as f64;
        match (row.verdict, has_enough) {
            (Verdict::Noise, Some(false)) => {
                (row.verdict, row.margin) = (Verdict::Unknown(Doubt::TooFew), None)
            }
            (Verdict::Noise, Some(true)) if row.change() as f64 > tolerated => {
                row.verdict = Verdict::Unknown(Doubt::TooFew)
            }
            _ => {}
        }
        rows.push(row);
    }
    rows.sort_by_cached_key(|row| {
        let Subject { kind, measure, .. } = row.subject;
        // A function's callers change with it, and would bury it.
        let derived = (kind, measure) == (Kind::Function, Measure::Total);
        let is_root = derived && is_most(row.before, before) && is_most(row.after, after);
        let size = (kind != Kind::Total).then(|| Reverse(row.change().abs()));
        (kind, is_root, !row.has_changed(), derived, size, row.subject.clone())
    });
    rows
}

/// Nearly all of the sampled time, as is spent under `main`. It says no more than the total does.
fn is_most(time: Nanos, side: &Side) -> bool {
    side.profile
        .as_ref()
        .is_some_and(|it| time as f64 >= 0.95 * (it.all.sum - it.incomplete) as f64)
}

fn least(pair: &Pair) -> f64 {
    match pair.error {
        Error::Percentile(_) => 0.0,
        _ => LEAST_DUR.max(LEAST_SHARE * pair.whole as f64),
    }
}

fn error_of_percentile(pair: &Pair, sides: Both<&mut Side>, percent: u8, risk: f64) -> Option<f64> {
    let name = pair.subject.name.as_ref()?;
    let [before, after] = sides.map(|side| side.calls.as_mut()?.functions.get_mut(name));
    percentiles::margin([&mut before?.durations, &mut after?.durations], percent, risk)
}

/// What the shorter side would add to a sum in the time that it lacks, at the faster of the two paces.
fn unrecorded(pair: &Pair, before: &Side, after: &Side) -> Both<f64> {
    if matches!(pair.error, Error::Percentile(_)) || !lengths_differ(before, after) {
        return [0.0; 2];
    }
    let durs = [before.dur, after.dur].map(|dur| dur.max(1) as f64);
    let pace = (pair.values[0] as f64 / durs[0]).max(pair.values[1] as f64 / durs[1]);
    durs.map(|dur| pace * (durs[0].max(durs[1]) - dur))
}

fn judge(pair: Pair, chance: Option<Chance>, variation: f64, unrecorded: Both<f64>) -> Row {
    let [before, after] = pair.values;
    let change = (after - before) as f64;
    let causes = [
        (pair.hidden, Doubt::Gaps),
        (pair.obscured, Doubt::Stacks),
        (unrecorded, Doubt::Length),
        (pair.is_lower_bound.map(|it| if it { f64::INFINITY } else { 0.0 }), Doubt::Unfinished),
    ];
    let missing = [0, 1].map(|side| causes.iter().map(|(missing, _)| missing[side]).sum::<f64>());
    let bounds = [change - missing[0], change + missing[1]];
    let largest = causes.into_iter().rev().max_by_key(|([a, b], _)| (a + b) as u64);
    let doubt = largest.map_or(Doubt::Gaps, |(_, doubt)| doubt);
    // The two are independent, so they add as the sides of a right triangle do.
    let widened = |error: f64| error.hypot(variation * before as f64).max(least(&pair));
    let margins = chance.filter(|_| pair.void.is_none()).map(|it| [it.usual, it.most].map(widened));
    let is_within = |margin: f64| -margin <= bounds[0] && bounds[1] <= margin;
    let verdict = match margins {
        None => Verdict::Unknown(pair.void.unwrap_or(Doubt::TooFew)),
        Some([_, most]) if bounds[0] > most => Verdict::More,
        Some([_, most]) if bounds[1] < -most => Verdict::Less,
        Some([usual, _]) if is_within(usual) => Verdict::Noise,
        Some([usual, most]) if is_within(most) && change.abs() > usual => {
            Verdict::Unknown(Doubt::TooFew)
        }
        Some(_) => Verdict::Unknown(doubt),
    };
    let margin = margins.map(|[usual, _]| usual as Nanos);
    Row {
        subject: pair.subject,
        before,
        after,
        counts: pair.counts,
        margin,
        bounds,
        doubt,
        verdict,
    }
}
