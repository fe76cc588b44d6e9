//! Seeded pairs of runs whose truth is known: how often `diff` reports a false change, and how often
//! it misses a true one.
//!
//! The figures in `docs/diff.md` are those of the wide runs. The quick runs have the same cases with
//! fewer pairs, and limits that allow for the smaller sample.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::calls::{CallTimes, Calls};
use super::command::CommandRun;
use super::compare::{Tolerance, compare};
use super::gate::gate;
use super::side::{Profile, Schedule, Side};
use super::*;
use crate::script::quick_or_wide;
use crate::totals::Distribution;
use tracer_format::schema::Nanos;

const SECOND: f64 = 1e9;

fn seeded(seed: u8) -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32])
}

fn whole_run() -> Side {
    Side { command: Some(CommandRun { dur: 1 }), ..Side::default() }
}

/// Returns the seconds of 30 functions by Zipf's law, which gives the first a quarter of them all.
fn program(seconds: f64) -> Vec<f64> {
    let all: f64 = (1..=30).map(|rank| 1.0 / f64::from(rank)).sum();
    (1..=30).map(|rank| seconds / f64::from(rank) / all).collect()
}

/// Samples come at random times, which is the worst that a timer does to short runs.
fn profiled(rng: &mut TestRng, program: &[f64], hertz: f64, with_runs: bool) -> Side {
    let (mut profile, weight) = (Profile::default(), (SECOND / hertz) as Nanos);
    for (index, seconds) in program.iter().enumerate() {
        let times = profile.functions.entry(format!("f{index}").into()).or_default();
        let mut left = seconds * hertz + rng.random::<f64>().ln();
        while left > 0.0 {
            (times.own, times.own_samples) = (times.own + weight, times.own_samples + 1);
            (times.total, times.total_samples) = (times.own, times.own_samples);
            profile.all.add(weight);
            left += rng.random::<f64>().ln();
        }
    }
    let cpu = (program.iter().sum::<f64>() * SECOND) as Nanos;
    let schedule = with_runs.then(|| Schedule { cpu, ..Schedule::default() });
    Side { profile: Some(profile), schedule, ..whole_run() }
}

/// Returns a side whose latencies have a heavy tail, with one call in fifty much slower still.
fn probed(rng: &mut TestRng, calls: usize, scale: f64) -> Side {
    with_calls((0..calls).map(|_| (scale * heavy_tailed(rng)) as Nanos).collect())
}

fn heavy_tailed(rng: &mut TestRng) -> f64 {
    let slow = if rng.random_ratio(1, 50) { 20.0 } else { 1.0 };
    slow * 1e6 / rng.random::<f64>().powf(0.4)
}

/// Draws a fixed cost and an exponential one, so that the 99th percentile is three times the
/// median.
fn ordinary(rng: &mut TestRng) -> f64 {
    1e6 * (1.0 - rng.random::<f64>().ln())
}

fn with_calls(durations: Vec<Nanos>) -> Side {
    let mut times = CallTimes::default();
    durations.iter().for_each(|&dur| times.finished.add(dur));
    (times.total, times.durations) = (times.finished.sum, Distribution::Exact(durations));
    let calls = Calls { functions: [("f".into(), times)].into(), ..Calls::default() };
    Side { calls: Some(calls), ..whole_run() }
}

fn changes(mut sides: Both<Side>, variation: f64, metric: &RowKey) -> Vec<Row> {
    let [before, after] = &mut sides;
    compare(before, after, Tolerance { variation, rise: 0.0 }, metric)
        .into_iter()
        .filter(Row::has_changed)
        .collect()
}

/// There is no allowance for variation between runs, so only the sampling error guards.
#[test]
fn unchanged_profiles_raise_a_false_alarm_in_under_one_pair_of_a_hundred() {
    let (rng, (pairs, max_alarms)) = (&mut seeded(1), quick_or_wide((50, 1), (500, 5)));
    for (seconds, rates) in [(1.0, [99.0, 99.0]), (10.0, [99.0, 99.0]), (0.5, [49.0, 999.0])] {
        for with_runs in [true, false] {
            let program = program(seconds);
            let mut pair = || rates.map(|hertz| profiled(rng, &program, hertz, with_runs));
            let is_function = |row: &Row| row.key.kind == Kind::Function;
            let alarms =
                (0..pairs).filter(|_| changes(pair(), 0.0, &RowKey::CPU).iter().any(is_function));
            let alarms = alarms.count();
            println!("{seconds} s at {rates:?} Hz, runs {with_runs}: {alarms} alarms in {pairs}");
            assert!(alarms <= max_alarms);
        }
    }
}

#[test]
fn a_function_a_fifth_slower_is_named_given_enough_samples() {
    let rng = &mut seeded(2);
    let (pairs, minimums) = quick_or_wide((20, [0, 6, 19]), (100, [0, 40, 97]));
    for (samples, min_found) in [100.0, 1000.0, 3000.0].into_iter().zip(minimums) {
        let before = program(4.0 * samples / 999.0);
        let mut after = before.clone();
        after[0] *= 1.2;
        let mut pair = || [&before, &after].map(|program| profiled(rng, program, 999.0, true));
        let named = |row: &Row| row.key.name.as_deref() == Some("f0") && row.change() > 0;
        let found =
            (0..pairs).filter(|_| changes(pair(), 0.1, &RowKey::CPU).iter().any(named)).count();
        println!("{samples} samples in the function: found in {found} of {pairs}");
        assert!(found >= min_found);
    }
}

fn percentile(measure: Measure) -> RowKey {
    RowKey { kind: Kind::Call, name: Some("f".into()), measure }
}

#[test]
fn unchanged_latencies_raise_a_false_alarm_in_about_one_pair_of_a_hundred_at_most() {
    let rng = &mut seeded(3);
    // No more than 1% are expected, and more than the limit once in 200 seeds at most.
    let (pairs, max_alarms) = quick_or_wide((50, 3), (500, 11));
    for calls in [[20, 20], [300, 300], [30, 1000], [1000, 1000]] {
        for metric in [Measure::P50, Measure::P99].map(percentile) {
            let mut pair = || calls.map(|calls| probed(rng, calls, 1.0));
            let is_metric = |row: &Row| row.key == metric;
            let alarms = (0..pairs).filter(|_| changes(pair(), 0.0, &metric).iter().any(is_metric));
            let alarms = alarms.count();
            println!("{calls:?} calls, {:?}: {alarms} alarms in {pairs}", metric.measure);
            assert!(alarms <= max_alarms);
        }
    }
}

#[test]
fn a_median_a_fifth_slower_is_found_in_a_thousand_calls() {
    let (rng, metric) = (&mut seeded(4), percentile(Measure::P50));
    let (pairs, min_found) = quick_or_wide((20, 19), (100, 97));
    let mut pair = || [1.0, 1.2].map(|scale| probed(rng, 1000, scale));
    let is_found = |row: &Row| row.key == metric && row.verdict == Verdict::More;
    let found = (0..pairs).filter(|_| changes(pair(), 0.1, &metric).iter().any(is_found)).count();
    println!("found in {found} of {pairs}");
    assert!(found >= min_found);
}

fn gate_pairs() -> usize {
    quick_or_wide(20, 200)
}

/// Returns how many pairs pass, cannot be told and fail, with `--fail-above 15` and the default
/// noise. `slowed` makes a call of AFTER from one of BEFORE.
fn outcomes(
    measure: Measure,
    calls: usize,
    draw: fn(&mut TestRng) -> f64,
    slowed: impl Fn(f64) -> f64,
) -> [usize; 3] {
    let (rng, metric, mut counts) = (&mut seeded(5), percentile(measure), [0; 3]);
    for _ in 0..gate_pairs() {
        let mut before = with_calls((0..calls).map(|_| draw(rng) as Nanos).collect());
        let mut after = with_calls((0..calls).map(|_| slowed(draw(rng)) as Nanos).collect());
        let rows =
            compare(&mut before, &mut after, Tolerance { variation: 0.1, rise: 0.15 }, &metric);
        let row = rows.iter().find(|row| row.key == metric).unwrap();
        counts[match gate(&rows, Ok(row), [None; 2], 0.15) {
            Gate::Passed => 0,
            Gate::Exceeded | Gate::ExceededWith(_) => 2,
            open => {
                assert!(
                    matches!(open, Gate::TooFew(_)) && row.verdict != Verdict::Noise,
                    "{row:?}"
                );
                1
            }
        }] += 1;
    }
    counts
}

/// The name of a distribution, a way to draw from it, and the time that 2% of its calls exceed.
type Shape = (&'static str, fn(&mut TestRng) -> f64, f64);
const SHAPES: [Shape; 2] = [("ordinary", ordinary, 4.912e6), ("heavy", heavy_tailed, 1.5e7)];

#[test]
fn a_gate_passes_a_healthy_program_most_of_the_time_and_hardly_ever_fails_it() {
    for (name, draw, _) in SHAPES {
        for (measure, calls) in [(Measure::P50, 100), (Measure::P99, 1000), (Measure::P99, 5000)] {
            let [passed, open, failed] = outcomes(measure, calls, draw, |dur| dur);
            println!(
                "unchanged {name} {measure:?} of {calls}: {passed} pass, {open} open, {failed} fail"
            );
            assert!(failed <= quick_or_wide(1, 2) && passed > quick_or_wide(10, 120));
        }
        assert_eq!(outcomes(Measure::P99, 300, draw, |dur| dur)[0], 0);
    }
}

#[test]
fn a_gate_on_the_tail_does_not_pass_a_large_regression() {
    for (name, draw, tail) in SHAPES {
        for calls in [300, 1000, 5000] {
            let all = outcomes(Measure::P99, calls, draw, |dur| 5.0 * dur);
            let slowest =
                outcomes(Measure::P99, calls, draw, |dur| if dur > tail { 3.0 * dur } else { dur });
            println!(
                "{name}, {calls} calls: all 5 times as long {all:?}, the slowest 2% 3 times {slowest:?}"
            );
            assert!(all[0] <= quick_or_wide(0, 4) && all[2] >= quick_or_wide(17, 170));
            assert!(slowest[0] <= quick_or_wide(1, 10));
            if calls == 5000 {
                assert_eq!((all[2], slowest[0]), (gate_pairs(), 0));
                assert!(slowest[2] >= quick_or_wide(19, 195));
            }
        }
    }
}
