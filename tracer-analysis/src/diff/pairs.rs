//! Lines up what the two sides measured, and notes what chance and loss can do to each pair.

use std::collections::{BTreeMap, BTreeSet};

use super::calls::{CallTimes, Calls};
use super::row::{Both, Doubt, Kind, Measure, RUNQ, RowKey, THROTTLED};
use super::side::{Profile, Schedule, Side, WaitSum};
use tracer_format::schema::{Name, Nanos};

pub struct Pair {
    pub key: RowKey,
    pub values: Both<Nanos>,
    /// The number of samples, waits or calls behind each value.
    pub counts: Option<Both<u64>>,
    pub error: Uncertainty,
    /// The amount by which each value could be larger if nothing were lost.
    pub hidden: Both<f64>,
    /// The amount by which each value could be larger if its stacks were as good as the other
    /// side's.
    pub obscured: Both<f64>,
    /// A call that has not ended could make the value any larger.
    pub is_lower_bound: Both<bool>,
    /// So many more requests failed than on the other side that the value could be any larger.
    pub has_failures: Both<bool>,
    /// The total that the values are part of. A change that is tiny beside it is not reported.
    pub whole: Nanos,
    /// Why the values cannot be compared at all, if they cannot.
    pub incomparable: Option<Doubt>,
}

/// What is known of the sampling error of a pair.
pub enum Uncertainty {
    None,
    /// The variance of the difference.
    Variance(f64),
    /// The variance of each side's sum, from its own terms.
    PerSide(Both<f64>),
    /// The variances of a function's sampled time, when the total CPU time is known exactly.
    /// `share` is that of the function's share, with the total of the samples taken as it came.
    /// `drift` is the part of the difference that is due to the error of that total. Together they
    /// never give more than the plain `variance` does.
    Sampled {
        variance: f64,
        share: f64,
        drift: f64,
    },
    /// The error of this percentile comes from the ranks of the calls.
    Percentile(u8),
}

impl Pair {
    fn new(kind: Kind, name: Option<&str>, measure: Measure, values: Both<Nanos>) -> Self {
        Self {
            key: RowKey { kind, name: name.map(Into::into), measure },
            values: values.map(|value| value.max(0)),
            counts: None,
            error: Uncertainty::None,
            hidden: [0.0; 2],
            obscured: [0.0; 2],
            is_lower_bound: [false; 2],
            has_failures: [false; 2],
            whole: 0,
            incomparable: None,
        }
    }
}

pub fn pairs(sides: Both<&mut Side>) -> Vec<Pair> {
    let [before, after] = sides;
    let mut pairs = Vec::new();
    if let Some(runs) = both([before.command, after.command]) {
        pairs.push(Pair::new(Kind::Total, None, Measure::Wall, runs.map(|run| run.dur)));
        let paths = both([&before.path, &after.path].map(|path| Some(&path.as_ref()?.times)));
        for (name, times) in paths.into_iter().flat_map(joined) {
            let pair = Pair::new(Kind::Path, Some(name), Measure::Wall, times);
            pairs.push(Pair { whole: runs[0].dur.max(runs[1].dur), ..pair });
        }
    }
    let schedules = both([before.schedule.as_ref(), after.schedule.as_ref()]);
    if let Some(schedules) = schedules {
        scheduled(schedules, before.dur.max(after.dur), &mut pairs);
    }
    if let Some(profiles) = both([before.profile.as_ref(), after.profile.as_ref()]) {
        sampled(profiles, schedules, &mut pairs);
    }
    for kind in [Kind::Call, Kind::Request] {
        if let Some(calls) = both([before.timed_mut(kind), after.timed_mut(kind)]) {
            timed(kind, calls, &mut pairs);
        }
    }
    pairs
}

fn both<T>([before, after]: Both<Option<T>>) -> Option<Both<T>> {
    Some([before?, after?])
}

/// Pairs the values of two maps by key. A key that one side lacks has the default value there.
fn joined<K: Ord, V: Copy + Default>(
    maps: Both<&BTreeMap<K, V>>,
) -> impl Iterator<Item = (&K, Both<V>)> {
    let keys: BTreeSet<_> = maps.into_iter().flat_map(BTreeMap::keys).collect();
    keys.into_iter()
        .map(move |key| (key, maps.map(|map| map.get(key).copied().unwrap_or_default())))
}

/// Adds the pairs that come from runs and waits.
fn scheduled(sides: Both<&Schedule>, dur: Nanos, pairs: &mut Vec<Pair>) {
    let totals = sides.map(|side| side.cpu);
    let cpu = |kind, name, values| Pair {
        hidden: sides.map(|side| side.hidden_cpu),
        whole: totals[0].max(totals[1]),
        ..Pair::new(kind, name, Measure::Cpu, values)
    };
    let waited = |kind, name, measure, waits: Both<WaitSum>| Pair {
        counts: Some(waits.map(|waits| waits.count)),
        error: Uncertainty::PerSide(waits.map(|waits| waits.variance)),
        hidden: sides.map(|side| side.hidden_waits),
        whole: dur,
        ..Pair::new(kind, name, measure, waits.map(|waits| waits.sum))
    };
    pairs.push(Pair { whole: 0, ..cpu(Kind::Total, None, totals) });
    for (&reason, waits) in joined(sides.map(|side| &side.reasons)) {
        let measure = match reason {
            RUNQ => Measure::Runq,
            THROTTLED => Measure::Throttled,
            _ => Measure::Blocked,
        };
        pairs.push(waited(Kind::Reason, Some(reason), measure, waits));
    }
    if sides.iter().flat_map(|side| side.containers.keys()).all(Option::is_none) {
        return;
    }
    for (name, times) in joined(sides.map(|side| &side.containers)) {
        let kind = Kind::Container;
        let name = name.as_deref();
        pairs.push(cpu(kind, name, times.map(|times| times.cpu)));
        pairs.push(waited(kind, name, Measure::Runq, times.map(|times| times.runq)));
        if times.iter().any(|times| times.throttled.count > 0) {
            pairs.push(waited(kind, name, Measure::Throttled, times.map(|times| times.throttled)));
        }
    }
}

/// Adds the pairs that come from samples.
fn sampled(sides: Both<&Profile>, schedules: Option<Both<&Schedule>>, pairs: &mut Vec<Pair>) {
    // A side without samples does not show how much time one stands for, so it takes the other's
    // weight.
    let weights = [0, 1].map(|side| sides[side].weight().or(sides[1 - side].weight()));
    let Some(weights) = both(weights) else { return };
    let all = sides.map(|side| side.all.sum);
    let hidden = sides.map(|side| side.hidden);
    // This is the Poisson variance, with the larger of the two times on both sides. With each
    // side's own time, a function that a coarse profile happened to miss would seem to be known
    // exactly.
    let variance =
        |values: Both<Nanos>| values[0].max(values[1]) as f64 * (weights[0] + weights[1]);
    if schedules.is_none() {
        pairs.push(Pair {
            counts: Some(sides.map(|side| side.all.count)),
            error: Uncertainty::Variance(variance(all)),
            hidden,
            ..Pair::new(Kind::Total, None, Measure::Cpu, all)
        });
    }
    let exact = schedules.filter(|both| both.iter().all(|side| side.hidden_cpu == 0.0));
    let error = |values: Both<Nanos>| {
        let Some(exact) = exact.filter(|_| all[0].min(all[1]) > 0) else {
            return Uncertainty::Variance(variance(values));
        };
        let [values_f, all] = [values, all].map(|both| both.map(|value| value as f64));
        // Two samples are added, so that a share of 100% still has an error.
        let rest = [0, 1].map(|side| 1.0 - values_f[side] / (all[side] + 2.0 * weights[side]));
        let excess = [0, 1].map(|side| values_f[side] * (1.0 - exact[side].cpu as f64 / all[side]));
        Uncertainty::Sampled {
            variance: variance(values),
            share: variance(values) * rest[0].max(rest[1]).max(0.0),
            drift: (excess[1] - excess[0]).abs(),
        }
    };
    // A flaw that both sides have in like measure is taken to hide the same from both.
    let beyond_other = |flawed: Both<Nanos>| {
        let shares = [0, 1].map(|side| flawed[side] as f64 / all[side].max(1) as f64);
        [0, 1].map(|side| (shares[side] - shares[1 - side]).max(0.0) * all[side] as f64)
    };
    let cut_short = beyond_other(sides.map(|side| side.incomplete));
    for (name, times) in joined(sides.map(|side| &side.functions)) {
        let row = sides.iter().find_map(|side| side.unnamed_rows.get(name));
        let unnamed = sides.map(|side| row.and_then(|row| side.functions.get(row)));
        let unnamed = unnamed.map(|times| times.copied().unwrap_or_default());
        let obscured = |measure| match measure {
            Measure::Own => beyond_other(unnamed.map(|it| it.own)),
            _ => {
                let unnamed = beyond_other(unnamed.map(|it| it.total));
                [0, 1].map(|side| unnamed[side].max(cut_short[side]))
            }
        };
        let own = (Measure::Own, times.map(|it| it.own), times.map(|it| it.own_samples));
        let total = (Measure::Total, times.map(|it| it.total), times.map(|it| it.total_samples));
        // Self time and total time are the same for a function that calls no other.
        let measures = [(own.2 != [0, 0]).then_some(own), (total.2 != own.2).then_some(total)];
        pairs.extend(measures.into_iter().flatten().map(|(measure, values, counts)| Pair {
            counts: Some(counts),
            error: error(values.map(|value| value.max(0))),
            hidden,
            obscured: obscured(measure),
            whole: all[0].max(all[1]),
            ..Pair::new(Kind::Function, Some(name), measure, values)
        }));
    }
}

/// Adds the pairs that come from probed calls, or from requests.
fn timed(kind: Kind, mut sides: Both<&mut Calls>, pairs: &mut Vec<Pair>) {
    let names: BTreeSet<Name> =
        sides.iter().flat_map(|side| side.functions.keys().cloned()).collect();
    let lost = sides.each_ref().map(|side| side.lost);
    let short = sides.each_ref().map(|side| side.short as f64);
    let same_filter = sides[0].min_duration == sides[1].min_duration;
    let same_probes = sides[0].probes == sides[1].probes;
    for name in names {
        let mut times: Both<&mut CallTimes> =
            sides.each_mut().map(|side| side.functions.entry(name.clone()).or_default());
        let counts = times.each_ref().map(|times| times.durations.count());
        // Some programs throw or fail all the time, so only those beyond the other side's share count.
        let excess = |of: fn(&CallTimes) -> u64| {
            [0, 1].map(|side| {
                let [own, other] = [side, 1 - side].map(|side| of(times[side]) as f64);
                let expected = other * counts[side] as f64 / counts[1 - side].max(1) as f64;
                (own - expected - 4.0 * (2.0 * expected).sqrt()).max(0.0)
            })
        };
        let (unwound, failed) = (excess(|it| it.unwound), excess(|it| it.failed));
        let hangs = {
            let [before, after] = &mut times;
            [before.hangs_compared_to(after), after.hangs_compared_to(before)]
        };
        let pair = |measure, percent: u8, values, error, unfinished: Both<usize>| {
            // Missing calls may all be slow ones, so they must be few beside those above the percentile.
            let many = |missing: Both<f64>| {
                [0, 1].map(|side| {
                    missing[side] > counts[side] as f64 * f64::from(100 - percent) / 1000.0
                })
            };
            let are_many = |missing| many(missing).contains(&true);
            let doubts = [
                (
                    !same_filter || are_many(short) || (!same_probes && counts.contains(&0)),
                    Doubt::Settings,
                ),
                (are_many(lost), Doubt::Gaps),
                (
                    are_many([0, 1].map(|side| unfinished[side] as f64 + unwound[side])),
                    Doubt::Unfinished,
                ),
            ];
            let incomparable = doubts.into_iter().find_map(|(holds, doubt)| holds.then_some(doubt));
            let pair = Pair::new(kind, Some(&name), measure, values);
            Pair { counts: Some(counts), error, incomparable, has_failures: many(failed), ..pair }
        };
        for (measure, percent) in [(Measure::P50, 50), (Measure::P99, 99)] {
            if let Some(values) = both(times.each_mut().map(|times| times.percentile(percent))) {
                // Calls that have outlasted the percentile cannot move it, however long they go on.
                let is_open = [0, 1].map(|side| times[side].overdue.contains(&values[side]));
                pairs.push(Pair {
                    // But a hang keeps its thread from making the calls that would have moved it.
                    is_lower_bound: [is_open[0], is_open[1] || hangs[1]],
                    ..pair(measure, percent, values, Uncertainty::Percentile(percent), [0; 2])
                });
            }
        }
        let overdue = times.each_ref().map(|times| times.overdue.len());
        let error = Uncertainty::PerSide(times.each_ref().map(|times| times.finished.variance()));
        let totals = times.map(|times| times.total);
        pairs.push(Pair {
            is_lower_bound: hangs,
            ..pair(Measure::Total, 50, totals, error, overdue)
        });
    }
}
