//! Gives each pair of measurements a verdict, by how far chance and loss could have moved it.

use std::cmp::Reverse;

use super::pairs::{Pair, Uncertainty, pairs};
use super::percentiles::{self, calls_needed};
use super::row::{Both, Doubt, Kind, Measure, Row, RowKey, Verdict};
use super::side::Side;
use super::statistics::{ALPHA, standard_errors};
use tracer_format::schema::Nanos;

/// A sum must change by more than this many nanoseconds.
const MIN_CHANGE_DUR: f64 = 1e6;
/// A sum must also change by more than this share of its [`Pair::whole`].
const MIN_CHANGE_SHARE: f64 = 0.01;
/// Windows whose lengths differ by less than this share are equally long.
const SAME_LENGTH: f64 = 0.01;

/// The changes that are tolerated, each as a share of the value before.
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// The amount by which one run is taken to differ from the next.
    pub variation: f64,
    /// A percentile that rises by more than this is never called noise for lack of calls.
    pub rise: f64,
}

/// How far a difference can go by chance.
struct NoiseBound {
    /// The bound that is based on the steadier side, so that a change does not widen it.
    usual: f64,
    /// The bound that a change must exceed to be sure, given the variance that came with it.
    sure: f64,
}

/// Returns whether one side's sums are larger just because it was recorded for longer.
pub fn lengths_differ(before: &Side, after: &Side) -> bool {
    before.command.and(after.command).is_none()
        && before.dur.abs_diff(after.dur) as f64 > SAME_LENGTH * before.dur.max(after.dur) as f64
}

/// Returns the rows kind by kind. In each kind the changes come first, and then the largest
/// differences. `metric` is the row that was chosen beforehand, and has an [`ALPHA`] of its own.
pub fn compare(
    before: &mut Side,
    after: &mut Side,
    tolerance: Tolerance,
    metric: &RowKey,
) -> Vec<Row> {
    let pairs = pairs([before, after]);
    // A row too small to be called a change cannot raise a false alarm.
    let tested =
        pairs.iter().filter(|pair| pair.values[0].max(pair.values[1]) as f64 > min_change(pair));
    let shared_alpha = ALPHA / tested.count().max(1) as f64;
    let limits = [ALPHA, shared_alpha].map(|alpha| (alpha, standard_errors(alpha)));
    let mut rows = Vec::new();
    let needed = [50, 99].map(calls_needed);
    for pair in pairs {
        let (alpha, z) = limits[usize::from(pair.key != *metric)];
        let plain = |error| NoiseBound { usual: error, sure: error };
        let bound = match pair.error {
            Uncertainty::None => Some(plain(0.0)),
            Uncertainty::Variance(variance) => Some(plain(z * variance.sqrt())),
            Uncertainty::PerSide([one, other]) => Some(NoiseBound {
                usual: z * (2.0 * one.min(other)).sqrt(),
                sure: z * (one + other).sqrt(),
            }),
            Uncertainty::Sampled { variance, share, drift } => {
                Some(plain((z * share.sqrt() + drift).min(z * variance.sqrt())))
            }
            Uncertainty::Percentile(percent) => {
                error_of_percentile(&pair, [before, after], percent, alpha).map(plain)
            }
        };
        let fewest = pair.counts.map_or(0, |[one, other]| one.min(other));
        let has_enough = match pair.error {
            Uncertainty::Percentile(percent) => Some(fewest >= needed[usize::from(percent == 99)]),
            _ => None,
        };
        let unrecorded = unrecorded(&pair, before, after);
        let mut row = compare_pair(pair, bound, tolerance.variation, unrecorded);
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
        let RowKey { kind, measure, .. } = row.key;
        // A function's callers change with it, and would bury it.
        let derived = (kind, measure) == (Kind::Function, Measure::Total);
        let is_root =
            derived && is_nearly_all(row.before, before) && is_nearly_all(row.after, after);
        let size = (kind != Kind::Total).then(|| Reverse(row.change().abs()));
        (kind, is_root, !row.has_changed(), derived, size, row.key.clone())
    });
    rows
}

/// Returns whether `time` is nearly all of the sampled time, as that under `main` is. Such a row
/// says no more than the total does.
fn is_nearly_all(time: Nanos, side: &Side) -> bool {
    side.profile
        .as_ref()
        .is_some_and(|it| time as f64 >= 0.95 * (it.all.sum - it.incomplete) as f64)
}

fn min_change(pair: &Pair) -> f64 {
    match pair.error {
        Uncertainty::Percentile(_) => 0.0,
        _ => MIN_CHANGE_DUR.max(MIN_CHANGE_SHARE * pair.whole as f64),
    }
}

fn error_of_percentile(
    pair: &Pair,
    sides: Both<&mut Side>,
    percent: u8,
    alpha: f64,
) -> Option<f64> {
    let name = pair.key.name.as_ref()?;
    let [before, after] = sides.map(|side| side.timed_mut(pair.key.kind)?.functions.get_mut(name));
    percentiles::margin([&mut before?.durations, &mut after?.durations], percent, alpha)
}

/// Returns what the shorter side would add to a sum in the time that it lacks, at the faster of the
/// two rates.
fn unrecorded(pair: &Pair, before: &Side, after: &Side) -> Both<f64> {
    if matches!(pair.error, Uncertainty::Percentile(_)) || !lengths_differ(before, after) {
        return [0.0; 2];
    }
    let durs = [before.dur, after.dur].map(|dur| dur.max(1) as f64);
    let pace = (pair.values[0] as f64 / durs[0]).max(pair.values[1] as f64 / durs[1]);
    durs.map(|dur| pace * (durs[0].max(durs[1]) - dur))
}

fn compare_pair(
    pair: Pair,
    bound: Option<NoiseBound>,
    variation: f64,
    unrecorded: Both<f64>,
) -> Row {
    let [before, after] = pair.values;
    let change = (after - before) as f64;
    let unbounded = |sides: Both<bool>| sides.map(|it| if it { f64::INFINITY } else { 0.0 });
    let causes = [
        (pair.hidden, Doubt::Gaps),
        (pair.obscured, Doubt::Stacks),
        (unrecorded, Doubt::Length),
        (unbounded(pair.is_lower_bound), Doubt::Unfinished),
        (unbounded(pair.has_failures), Doubt::Failed),
    ];
    let missing = [0, 1].map(|side| causes.iter().map(|(missing, _)| missing[side]).sum::<f64>());
    let bounds = [change - missing[0], change + missing[1]];
    let largest = causes.into_iter().rev().max_by_key(|([a, b], _)| (a + b) as u64);
    let doubt = largest.map_or(Doubt::Gaps, |(_, doubt)| doubt);
    // Sampling error and variation between runs are independent, so they add in quadrature.
    let widened = |error: f64| error.hypot(variation * before as f64).max(min_change(&pair));
    let margins =
        bound.filter(|_| pair.incomparable.is_none()).map(|it| [it.usual, it.sure].map(widened));
    let is_within = |margin: f64| -margin <= bounds[0] && bounds[1] <= margin;
    let verdict = match margins {
        None => Verdict::Unknown(pair.incomparable.unwrap_or(Doubt::TooFew)),
        Some([_, sure]) if bounds[0] > sure => Verdict::More,
        Some([_, sure]) if bounds[1] < -sure => Verdict::Less,
        Some([usual, _]) if is_within(usual) => Verdict::Noise,
        Some([usual, sure]) if is_within(sure) && change.abs() > usual => {
            Verdict::Unknown(Doubt::TooFew)
        }
        Some(_) => Verdict::Unknown(doubt),
    };
    let margin = margins.map(|[usual, _]| usual as Nanos);
    Row { key: pair.key, before, after, counts: pair.counts, margin, bounds, doubt, verdict }
}
