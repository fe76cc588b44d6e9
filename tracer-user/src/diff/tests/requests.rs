//! Tests the comparison of requests.

use super::*;
use tracer_format::fixtures::request;
use tracer_format::schema::{Request, RequestEnded, Side};

const STAR: &str = "SELECT * FROM t WHERE a >= ?::int";

/// `proxy` passes `GET /a` on to a program, which asks a database outside the trace two things.
/// `millis` are the usual times of the route and of [`STAR`].
fn shop(program: &str, millis: [Nanos; 2]) -> Recording {
    let kinds = [
        (1, Side::Server, "GET /a", millis[0] + 2),
        (1, Side::Client, "GET /a", millis[0] + 1),
        (2, Side::Server, "GET /a", millis[0]),
        (2, Side::Client, STAR, millis[1]),
        (2, Side::Client, "SELECT b FROM t WHERE a >= ?::int", 1),
    ];
    let rows = (0..1000).flat_map(|n| kinds.map(|kind| (n, kind))).zip(1..);
    let requests = rows.map(|((n, (task, side, name, millis)), id)| {
        request(id, task, side, name, n * MS, (n + millis) * MS + n)
    });
    let tasks = vec![task(1, 1, "proxy"), task(2, 2, program)];
    let rows = Rows { tasks, requests: requests.collect(), ..Rows::default() };
    Recording { rows, end: 2000 * MS, settings: json!({"classes": ["lifecycle", "requests"]}) }
}

#[test]
fn each_side_and_service_is_compared_with_its_own_kind() {
    let mut found =
        compared(shop("app", [10, 2]), shop("app", [20, 2]), "--by request --format json")
            .findings();
    found.retain(|it| it.contains("p50"));
    found.sort();
    let more = |row| format!("request GET /a {row} p50 more");
    assert_eq!(found, ["[at app]", "[at proxy]", "[client]"].map(more));
}

#[test]
fn a_metric_names_a_request_exactly_or_by_a_glob() {
    let gate = |after, name: &str| {
        let flags = format!("--fail-above 15 --metric p99:{}", name.replace(' ', "~"));
        compared(shop("app", [10, 2]), after, &flags)
    };
    gate(shop("app", [10, 2]), "GET /a").is(0, "");
    gate(shop("app", [20, 2]), "GET*").is(3, "p99 of GET /a [at proxy] rose by 83.3%");
    gate(shop("app", [20, 2]), "/a?page=2").is(3, "p99 of GET /a [at proxy] rose");
    gate(shop("app", [20, 2]), "GET /a [at app]").is(3, "p99 of GET /a [at app] rose");
    gate(shop("renamed", [10, 4]), STAR).is(3, &format!("p99 of {STAR} rose"));
    gate(shop("app", [10, 2]), "SELECT*").is(1, "fits both");
    gate(shop("app", [10, 2]), "GET /b").is(1, "has no timed request named 'GET /b'");
    gate(usual(), "GET /a").is(1, "no timed call");
    let without = Recording { settings: json!({"classes": ["lifecycle"]}), ..shop("app", [1, 1]) };
    gate(without, "GET /a").is(1, "record with --requests");
}

#[test]
fn quick_failures_and_hangs_do_not_pass_the_gate() {
    let gate = |millis, edit: fn(&mut Request)| {
        let mut after = shop("app", [millis, 2]);
        after.rows.requests.iter_mut().for_each(edit);
        compared(shop("app", [10, 2]), after, "--fail-above 15 --metric p50:GET~/a")
    };
    gate(1, |_| {}).is(0, "");
    gate(1, |it| it.failed = Some(true)).is(1, "many more requests failed");
    gate(30, |it| it.failed = Some(true)).is(3, "rose by");
    gate(10, |it| {
        if it.request_id.0 == 1 {
            (it.dur, it.seen_dur, it.ended) = (None, Some(2000 * MS), RequestEnded::Cut);
        }
    })
    .is(1, "a request hangs");
}
