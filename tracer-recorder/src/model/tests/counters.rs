use bytemuck::{Zeroable, cast_slice};

use super::script::*;
use crate::records::*;
use tracer_format::schema::Rows;

const FULL: Reading = reading(7, 10, 10);

const fn reading(count: u64, enabled: u64, running: u64) -> Reading {
    Reading { count, enabled, running }
}

fn count_interval(
    script: &mut Script,
    time: std::ops::Range<u64>,
    whole: bool,
    growth: [Reading; 2],
) {
    let (kind, since) = (kind::COUNTS, time.start);
    let counts = Counts { kind, whole: whole.into(), key: key(10), since, ..Counts::zeroed() };
    script.with_tail(time.end, 0, counts, cast_slice(&growth));
}

fn gaps(rows: &Rows) -> Vec<String> {
    let describe = |gap: &tracer_format::schema::Gap| {
        let (class, reason) = (gap.class.as_str(), gap.reason.as_str());
        format!("{}-{} {class} {reason} {:?}", gap.ts, gap.ts + gap.dur, gap.lost)
    };
    rows.gaps.iter().map(describe).collect()
}

#[test]
fn more_counters_than_slots_are_scaled() {
    let mut script = Script::starting_with([running(10, 0)]);
    count_interval(&mut script, 100..200, true, [reading(30, 100, 100), reading(30, 100, 25)]);
    count_interval(
        &mut script,
        200..300,
        true,
        [reading(0, 100, 0), reading(1 << 40, 1 << 41, 1 << 40)],
    );
    count_interval(&mut script, 300..400, true, [Reading::NONE, reading(u64::MAX, 100, 100)]);
    let rows = script.end(500);
    let rows = rows.counters.iter().map(|row| (row.ts, &*row.event, row.value, row.running_ratio));
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [
            (100, "cycles", Some(30), Some(1.0)),
            (100, "instructions", Some(120), Some(0.25)),
            (200, "cycles", None, Some(0.0)),
            (200, "instructions", Some(1 << 41), Some(0.5)),
            (300, "instructions", None, Some(1.0)),
        ]
    );
}

#[test]
fn an_interval_with_an_unseen_end_is_a_gap() {
    let mut script = Script::starting_with([running(10, 0)]);
    count_interval(&mut script, 90..110, true, [FULL; 2]);
    count_interval(&mut script, 0..200, false, [FULL; 2]);
    count_interval(&mut script, 250..300, false, [FULL; 2]);
    let begins = Loss { kind: kind::LOSS, class: class::COUNTERS, ..Loss::zeroed() };
    script.at(400, 0, Loss { total: 1, last: 320, ..begins });
    script.at(480, 0, Loss { phase: Loss::ENDED, total: 3, last: 450, ..begins });
    let rows = script.end(500);
    assert_eq!(rows.counters, []);
    assert_eq!(
        gaps(&rows),
        [
            "110-200 counters kernel_skipped None",
            "250-300 counters kernel_skipped None",
            "320-450 counters ring_full Some(3)",
        ]
    );
}

const MS: u64 = 1_000_000;

fn limited(changes: impl IntoIterator<Item = (u64, u64, bool)>) -> Script {
    let mut script = Script::starting_with([running(10, 0)]);
    for (ms, event, stopped) in changes {
        script.at(ms * MS, 0, RateLimit::new(0, event, stopped));
    }
    script
}

fn rate_limited(rows: &Rows) -> Vec<(i64, i64)> {
    let gaps = rows.gaps.iter().filter(|gap| gap.reason.as_str() == "rate_limited");
    gaps.map(|gap| (gap.ts / MS as i64, (gap.ts + gap.dur) / MS as i64)).collect()
}

#[test]
fn a_limit_on_samples_at_every_tick_is_one_gap_for_each_flush() {
    let ticks = (1..=250).chain(500..=510).flat_map(|n| [(4 * n - 1, 1, true), (4 * n, 1, false)]);
    let mut script = limited(ticks);
    script.tick(601 * MS);
    assert_eq!(rate_limited(&script.end(3000 * MS)), [(3, 600), (603, 1000), (1999, 2040)]);
}

#[test]
fn a_limit_on_samples_lasts_until_every_event_is_restarted_or_the_trace_ends() {
    let mut script = limited([(1, 1, true), (2, 2, true), (3, 1, false), (500, 2, false)]);
    script.at(900 * MS, 0, RateLimit::new(0, 1, true));
    script.tick(950 * MS);
    assert_eq!(rate_limited(&script.end(1000 * MS)), [(1, 500), (900, 950), (950, 1000)]);
}

#[test]
fn a_restart_may_be_among_lost_samples() {
    let mut script = limited([(1, 1, true)]);
    script.at(
        9 * MS,
        0,
        Skipped::new(synthetic_class::SAMPLES, Skipped::RING_FULL, 0, MS..9 * MS, 5),
    );
    assert_eq!(rate_limited(&script.end(1000 * MS)), [(1, 9)]);
}
