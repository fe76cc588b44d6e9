//! Tests the views of probed calls and marks.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;

fn stored(rows: Rows) -> Stored {
    let tasks = vec![task(1, 1, "app"), task(1, 2, "worker")];
    Stored::new(Rows { tasks, ..rows }, 1 << 40, json!({"min_duration": 1_000_000}))
}

fn json_rows(stored: &Stored, flags: &str) -> Value {
    serde_json::from_str(&report_on(&stored.path(), &format!("{flags} --format json")).0).unwrap()
}

/// Adds a random tree of calls on one thread, in the order in which the calls end.
fn grow(rng: &mut TestRng, task: i64, depth: i32, now: &mut Nanos, rows: &mut Rows) {
    let ts = *now;
    for _ in 0..rng.next_u32() % if depth < 6 { 3 } else { 1 } {
        grow(rng, task, depth + 1, now, rows);
    }
    *now += 1 + Nanos::from(rng.next_u32() >> (16 + rng.next_u32() % 16));
    let (id, function) = (rows.calls.len() as i64, ["f", "g", "h"][rng.next_u32() as usize % 3]);
    let dur = (!rng.next_u32().is_multiple_of(9)).then_some(*now - ts);
    let cpu_dur = dur.filter(|_| id % 4 > 0).map(|dur| dur / 3);
    rows.calls.push(Call { depth: Some(depth), cpu_dur, ..call(id, task, function, ts, dur) });
    let value = cpu_dur.map(|_| id * 7 % 100);
    rows.call_counters.push(CallCounter { call_id: CallId(id), event: "faults".into(), value });
}

#[test]
fn every_figure_of_a_function_agrees_with_a_naive_count() {
    for seed in 0..8 {
        let (mut rng, mut rows) =
            (TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]), Rows::default());
        for (task, mut now) in [(1, 0), (2, 0)] {
            (0..20).for_each(|_| grow(&mut rng, task, 0, &mut now, &mut rows));
        }
        let found = json_rows(&stored(rows.clone()), "--by call");
        assert_eq!(found.as_array().unwrap().len(), 3);
        for row in found.as_array().unwrap() {
            let all =
                Vec::from_iter(rows.calls.iter().filter(|it| row["function"] == *it.function));
            let mut timed = Vec::from_iter(all.iter().filter_map(|call| Some((call.dur?, *call))));
            timed.sort_by_key(|(dur, call)| (*dur, call.call_id));
            let is_nested = |(dur, call): &&(Nanos, &Call)| {
                timed.iter().any(|(outer_dur, outer)| {
                    (outer.task_id == call.task_id && outer.call_id != call.call_id)
                        && (outer.ts <= call.ts && outer.ts + outer_dur >= call.ts + dur)
                })
            };
            let counts = timed.iter().filter(|it| it.1.cpu_dur.is_some());
            let counts = Vec::from_iter(counts.map(|it| it.1.call_id.0 * 7 % 100));
            let total = |keep: &dyn Fn(&&(Nanos, &Call)) -> bool| {
                timed.iter().filter(keep).map(|it| it.0).sum::<Nanos>()
            };
            let expected = json!({
                "calls": all.len(),
                "ended": {"return": timed.len(), "unwound": all.len() - timed.len()},
                "p50_dur": timed[timed.len().div_ceil(2) - 1].0,
                "p99_dur": timed[(timed.len() * 99).div_ceil(100) - 1].0,
                "max_dur": timed.last().unwrap().0,
                "total_dur": total(&|_| true),
                "outermost_dur": total(&|it| !is_nested(it)),
                "nested": timed.iter().filter(is_nested).count(),
                "cpu_dur": timed.iter().filter_map(|it| it.1.cpu_dur).sum::<Nanos>(),
                "unknown_dur": total(&|it| it.1.cpu_dur.is_none()),
                "counted_calls": {"faults": counts.len()},
            });
            for (key, value) in expected.as_object().unwrap() {
                assert_eq!(row[key], *value, "{key} with seed {seed}");
            }
            let mean = counts.iter().sum::<i64>() as f64 / counts.len() as f64;
            assert!((row["counters_per_call"]["faults"].as_f64().unwrap() - mean).abs() < 1e-9);

            let ids = row["slowest"].as_array().unwrap().iter().map(|call| &call["call_id"]);
            assert!(ids.eq(timed.iter().rev().take(5).map(|it| it.1.call_id.0)));
            let mut in_buckets = 0;
            for bucket in row["histogram"].as_array().unwrap() {
                let [from, to] = ["from", "to"].map(|key| bucket[key].as_i64().unwrap());
                let inside = timed.iter().filter(|it| (from..to).contains(&it.0)).count();
                assert_eq!(bucket["calls"], inside);
                in_buckets += inside;
            }
            assert_eq!(in_buckets, timed.len());
        }
    }
}

#[test]
fn recursion_is_reported_and_overlapping_spans_and_goroutines_are_not_recursion() {
    let inner = |function| Call { depth: Some(1), ..call(1, 1, function, 10, Some(20)) };
    let calls = vec![
        inner("recursive"),
        call(2, 1, "recursive", 0, Some(100)),
        Call { call_id: CallId(3), depth: None, ..inner("span") },
        Call { depth: None, ..call(4, 1, "span", 0, Some(90)) },
        Call { call_id: CallId(5), goroutine: Some(7), ..inner("go") },
        Call { goroutine: Some(8), ..call(6, 1, "go", 0, Some(70)) },
    ];
    let stored = stored(Rows { calls, ..Rows::default() });
    assert_eq!(
        pick(&json_rows(&stored, "--by call"), "function nested total_dur outermost_dur"),
        json!([["span", 0, 110, 110], ["recursive", 1, 120, 100], ["go", 0, 90, 90]])
    );
    let table = report_on(&stored.path(), "--by call").0;
    assert!(table.contains("OUTERMOST counts it once") && table.contains("SLOWEST ID"), "{table}");
}

#[test]
fn a_call_without_an_end_counts_for_as_long_as_it_was_seen() {
    let cut = |id, function, ts, seen_dur| Call {
        seen_dur,
        ended: tracer_format::schema::Ended::Cut,
        ..call(id, 2, function, ts, None)
    };
    let mut calls = Vec::from_iter((1..=9).map(|id| call(id, 1, "stuck", 100 * id, Some(10 + id))));
    calls.extend([cut(10, "stuck", 1000, Some(5000)), cut(11, "stuck", 7000, Some(1))]);
    calls.extend([call(12, 1, "busy", 0, Some(900)), cut(13, "busy", 2000, None)]);
    let stored = stored(Rows { calls, ..Rows::default() });
    let keys =
        "function p50_dur p99_dur max_dur total_dur least_p50_dur least_p99_dur least_total_dur";
    assert_eq!(
        pick(&json_rows(&stored, "--by call"), keys),
        json!([
            ["stuck", 15, 19, 19, 135, 15, 5000, 5136],
            ["busy", 900, 900, 900, 900, 900, 900, 900]
        ])
    );
    let later = json_rows(&stored, "--by call --from 3us --to 4us");
    assert_eq!(pick(&later, "calls least_max_dur least_total_dur"), json!([[1, 5000, 1000]]));
    let table = report_on(&stored.path(), "--by call").0;
    assert!(table.contains(">=5.00us") && table.contains("at least 5.00us"), "{table}");
    assert!(table.contains("A call of busy that began at 2.00us was not seen to end"), "{table}");
}

#[test]
fn short_calls_left_out_are_reported_and_are_not_a_loss() {
    let short =
        |ts| Gap { reason: GapReason::Filtered, ..gap(Class::Calls, ts, ts + 9, Some(1200)) };
    let rows = Rows { gaps: vec![short(0), short(10)], ..Rows::default() };
    let expected = "1,200 calls shorter than --min-duration 1.00ms were left out; \
                counts, totals and percentiles are of the rest";
    assert_eq!(report_on(&stored(rows.clone()).path(), "--by call").1.unwrap(), expected);
    let stored = stored(Rows { calls: vec![call(1, 1, "f", 0, Some(2_000_000))], ..rows });
    assert_eq!(report_on(&stored.path(), "--by call --format csv").1.unwrap(), expected);
    let screen = report_on(&stored.path(), "").0;
    assert!(
        screen.contains(expected) && screen.contains("nothing lost") && !screen.contains("GAPS")
    );
    assert_eq!(json_rows(&stored, "")["trace"]["calls_left_out"], 1200);
}

#[test]
fn a_detached_probe_is_reported() {
    let detached = Gap { reason: GapReason::RateLimited, ..gap(Class::Calls, 5, 500, None) };
    let calls = vec![call(1, 1, "f", 100, Some(1))];
    let stored = stored(Rows { gaps: vec![detached], calls, ..Rows::default() });
    assert!(report_on(&stored.path(), "--from 50ns").0.contains("GAPS: a probe was detached"));
}

#[test]
fn the_summary_counts_marks_by_text() {
    let mark = |ts, task: Option<i64>, text: &str| Mark {
        ts,
        task_id: task.map(TaskId),
        text: text.into(),
        args: None,
        text_args: None,
    };
    let marks =
        vec![mark(1, None, "deploy"), mark(2, Some(1), "app:hit"), mark(3, Some(2), "app:hit")];
    let stored = stored(Rows { marks, ..Rows::default() });
    assert!(report_on(&stored.path(), "").0.contains("MARKS"));
    assert_eq!(
        pick(&json_rows(&stored, "")["marks"], "text marks first last"),
        json!([["app:hit", 2, 2, 3], ["deploy", 1, 1, 1]])
    );
    assert_eq!(
        pick(&json_rows(&stored, "--by mark --comm worker"), "text marks"),
        json!([["app:hit", 1], ["deploy", 1]])
    );
    assert!(!printed("").0.contains("MARKS"));
}
