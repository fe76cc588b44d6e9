//! The paths of requests, through scripted threads. All times are in milliseconds.

use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::*;
use crate::script::{By, MS, Script, quick_or_wide};
use crate::{Filter, Selection, Window};
use tracer_format::fixtures::{Stored, task};
use tracer_format::schema::{Nanos, Protocol, Request, RequestEnded, RequestId, TaskId};
use tracer_format::store::Trace;

const END: Nanos = 1000 * MS;
const FIRST: Question = Question::Request(RequestId(1));
const EPOLL: &str = "epoll_wait: run; main";
const RECV: &str = "recvfrom: query; main";

pub fn ms(time: Range<Nanos>) -> Range<Nanos> {
    time.start * MS..time.end * MS
}

pub fn never_answered(request: &mut Request, ended: RequestEnded) {
    (request.seen_dur, request.first_byte_dur, request.ended) = (request.dur.take(), None, ended);
    request.end_task_id = request.end_task_id.filter(|_| ended == RequestEnded::Closed);
}

/// Checks that the segments of request 1 tile it, and returns its summary's lines and headline.
fn explained(selection: &Selection) -> (Vec<String>, Headline) {
    let answer = explain(selection, &FIRST).unwrap();
    let mut end = 0;
    let tiles = |row: &SegmentRow| {
        assert!(row.start == end && row.dur > 0);
        end += row.dur;
        Ok(())
    };
    answer.segments.for_each(tiles).unwrap();
    assert_eq!(end, answer.dur);
    let PathSummary { tree, headline, .. } = answer.summary().unwrap().path.unwrap();
    let tell = |line: &Line| {
        let indent = "  ".repeat(line.depth);
        format!("{indent}{} {} {}", line.time[0] / MS, line.task.comm, line.label(true))
    };
    (tree.lines.iter().map(tell).collect(), headline)
}

fn path(script: &Script) -> Vec<String> {
    let (_stored, selection) = script.open(END);
    explained(&selection).0
}

fn headline(script: &Script) -> Headline {
    let (_stored, selection) = script.open(END);
    explained(&selection).1
}

/// An application waits for a backend, which waits for the lock of one that is idle in a transaction.
fn row_lock() -> Script {
    let mut script = Script::new(&["app", "backend", "holder", "billing"]);
    script.serves(1, "GET /order", ms(100..512)).queue_dur = Some(9 * MS);
    script.asks(1, "UPDATE stock", ms(110..510), [1, 3]);
    script.serves(2, "UPDATE stock", ms(110..510)).protocol = Protocol::Postgres;
    script.serves(3, "COMMIT", ms(500..506)).protocol = Protocol::Postgres;
    script.waits(1, ms(110..510), RECV, By::Thread(2));
    script.waits(2, ms(115..505), "epoll_wait: WaitLatch; ProcSleep; main", By::Thread(3));
    script.waits(3, ms(10..500), "epoll_wait: ReadCommand; main", By::Thread(4));
    script.waits(4, ms(10..500), "nanosleep: bill; main", By::Timer);
    script
}

#[test]
fn a_query_leads_to_the_holder_of_its_lock() {
    assert_eq!(
        path(&row_lock()),
        [
            "400 app waiting for the answer to `UPDATE stock`",
            "  390 backend waiting on a lock",
            "    385 holder idle in a transaction, waiting in epoll_wait",
            "      385 billing sleeping",
            "    5 holder running",
            "  10 backend running",
            "9 app in the socket's queue",
            "  9 app running",
            "3 app running",
        ]
    );
    assert_eq!(headline(&row_lock()).in_socket, Some(9 * MS));
    let (_stored, selection) = row_lock().open(END);
    let found = serde_json::to_value(explain(&selection, &FIRST).unwrap()).unwrap();
    assert_eq!((&found["request_id"], &found["name"]), (&json!(1), &json!("GET /order")));
    let segments = found["segments"].as_array().unwrap();
    let asleep = segments.iter().find(|it| it["comm"] == "billing").unwrap();
    let within = asleep["requests"].as_array().unwrap().iter().map(|it| it["request_id"].clone());
    assert_eq!(
        (Vec::from_iter(within), &segments[0]["queue"]),
        (vec![json!(1), json!(2), json!(3)], &json!("socket"))
    );
}

#[test]
fn a_query_that_hangs_names_a_session_that_is_idle_in_a_transaction() {
    let hint = |statements: &[&str]| {
        let mut script = Script::new(&["postgres", "postgres"]);
        never_answered(script.serves(1, "UPDATE stock", ms(500..1000)), RequestEnded::Cut);
        script.waits(1, ms(501..1000), "epoll_wait: ProcSleep; main", By::Nothing);
        for (start, statement) in (100..).zip(statements) {
            script.serves(2, statement, ms(start..start + 1)).connection = 2;
        }
        script.rows.requests.iter_mut().for_each(|row| row.protocol = Protocol::Postgres);
        let (_stored, selection) = script.open(END);
        let path = explain(&selection, &FIRST).unwrap().summary().unwrap().path.unwrap();
        path.concurrent.map(|stall| stall.what)
    };
    assert_eq!(
        hint(&["BEGIN", "LOCK stock"]).unwrap(),
        "idle in a transaction, after `LOCK stock`"
    );
    assert_eq!(hint(&["BEGIN", "LOCK stock", "COMMIT"]), None);
    assert_eq!(hint(&["BEGIN; LOCK stock; COMMIT"]), None);
}

#[test]
fn a_hog_outside_the_scope_is_named_from_the_waits_of_other_threads() {
    let mut script = Script::new(&["app", "other"]);
    script.rows.tasks.extend([task(3, 3, "xz"), task(4, 4, "cron")]);
    script.serves(1, "GET /item", ms(100..400));
    script.queues(1, ms(101..399), 4).queues(2, ms(200..250), 3);
    script.rows.waits[0].prev_dur = Some(MS);
    script.rows.waits[1].prev_dur = Some(40 * MS);
    let (_stored, selection) = script.open(END);
    let path = explain(&selection, &FIRST).unwrap().summary().unwrap().path.unwrap();
    assert_eq!(path.concurrent.map(|it| (&*it.task.comm, it.dur)), Some(("xz", 40 * MS)));
}

#[test]
fn without_runs_and_waits_the_rows_alone_are_followed() {
    let mut rows = row_lock().rows(END);
    (rows.runs, rows.waits) = Default::default();
    let stored = Stored::new(rows, END, json!({"classes": ["requests"]}));
    let trace = Trace::open(Some(&stored.path())).unwrap();
    let window = Window::new(&trace, None, None).unwrap().unwrap();
    let (lines, headline) = explained(&Selection::new(trace, window, Filter::default()).unwrap());
    assert_eq!(
        lines[..2],
        ["400 app waiting for the answer to `UPDATE stock`", "  400 backend serving it"]
    );
    assert!(headline.lacks_sched && headline.in_socket == Some(9 * MS));
}

#[test]
fn a_wait_that_timed_out_leads_into_the_request_or_names_its_address() {
    let mut script = Script::new(&["app", "pricing"]);
    script.serves(1, "GET /cart", ms(100..401));
    let asked = script.asks(1, "GET /price", ms(100..400), [1, 3]);
    asked.remote = Some("10.0.0.5:80".into());
    never_answered(asked, RequestEnded::Closed);
    script.waits(1, ms(100..400), "poll: get; main", By::Timer);
    let lines = path(&script);
    assert_eq!(lines[0], "300 app waiting in vain for the answer to `GET /price` from 10.0.0.5:80");
    assert_eq!(headline(&script).unseen_server, Some(0));

    script.serves(2, "GET /price", ms(100..900));
    script.waits(2, ms(110..890), "nanosleep: price; main", By::Timer);
    assert_eq!(path(&script)[1..3], ["  290 pricing sleeping", "  10 pricing running"]);
}

/// Two workers serve requests of 50 ms, and request 1 is read only after six of those.
fn busy_pool() -> Script {
    let mut script = Script::new(&["worker", "worker"]);
    script.serves(1, "GET /item", ms(100..405)).queue_dur = Some(300 * MS);
    for (thread, start) in [1, 2].into_iter().flat_map(|it| (2..8).map(move |n| (it, n * 50))) {
        script.serves(thread, "GET /search", ms(start..start + 50));
        script.waits(thread, ms(start..start + 49), "nanosleep: search; main", By::Timer);
    }
    script
}

#[test]
fn a_pool_is_full_only_if_every_worker_was_busy() {
    let mut script = busy_pool();
    assert_eq!(
        path(&script)[0],
        "300 worker in the socket's queue behind 6 requests (`GET /search`)"
    );
    let Headline { full_pools, causes, .. } = headline(&script);
    let PoolFinding { pool, is_overloaded, .. } = &full_pools[0];
    assert_eq!(
        (pool.workers, &pool.serving[..], *is_overloaded),
        (2, &["`GET /search`".into()][..], true)
    );
    assert_eq!(causes[0].clauses.len(), 1);

    script.rows.tasks = vec![task(3, 1, "thread-1"), task(3, 2, "thread-2"), task(3, 3, "java")];
    assert_eq!(headline(&script).full_pools[0].pool.service, "java");

    script.rows.requests.retain(|it| it.task_id == TaskId(1) || it.ts == 100 * MS);
    assert!(headline(&script).full_pools.is_empty());
}

#[test]
fn a_request_passes_from_its_acceptor_to_a_worker() {
    let handed = || {
        let mut script = Script::new(&["acceptor", "worker"]);
        script.serves(1, "GET /item", ms(100..400)).end_task_id = Some(TaskId(2));
        script.waits(1, ms(150..900), "accept4: main", By::Packet);
        script
    };
    let mut idle = handed();
    idle.waits(2, ms(10..150), "futex: take; work", By::Thread(1));
    assert_eq!(path(&idle), ["250 worker running", "50 acceptor running"]);

    let mut busy = handed();
    busy.serves(1, "GET /report", ms(10..390)).end_task_id = Some(TaskId(2));
    assert_eq!(
        path(&busy),
        [
            "290 worker in a pool's queue behind `GET /report`",
            "  290 worker running",
            "10 worker running"
        ]
    );
    assert_eq!(headline(&busy).full_pools[0].pool.workers, 1);
}

#[test]
fn an_event_loop_tells_own_work_from_that_of_others() {
    let mut script = Script::new(&["node", "db"]);
    script.serves(1, "GET /item", ms(100..420));
    script.asks(1, "SELECT", ms(105..410), [1, 3]);
    script.serves(2, "SELECT", ms(105..120));
    script.serves(1, "GET /report", ms(110..410));
    script.waits(1, ms(105..110), EPOLL, By::Packet);
    assert_eq!(
        path(&script),
        [
            "290 node waiting its turn on the event loop behind `GET /report`",
            "  290 node running",
            "15 node running",
            "15 node waiting for the answer to `SELECT`",
            "  15 db running",
        ]
    );
    // With the server on another host, the loop's time must not be charged to it.
    script.rows.requests.remove(2);
    assert!(path(&script)[0].starts_with("300 node waiting its turn"));
}

/// A loop has request 1 and another open, and no parent is known. Another client wakes it meanwhile.
fn crowded_loop() -> Script {
    let mut script = Script::new(&["node", "db", "stranger"]);
    script.serves(1, "GET /item", ms(100..402));
    script.serves(1, "GET /other", ms(50..800));
    script.serves(1, "GET /quick", ms(200..210));
    script.waits(1, ms(51..100), EPOLL, By::Packet).waits(1, ms(102..200), EPOLL, By::Thread(3));
    script
}

#[test]
fn a_busy_loop_states_no_guess_as_fact() {
    let mut asking = crowded_loop();
    asking.asks(1, "SELECT", ms(101..401), [0, 5]);
    asking.serves(2, "SELECT", ms(101..400));
    asking.waits(1, ms(210..400), EPOLL, By::Thread(2));
    assert_eq!(path(&asking)[0], "299 node perhaps waiting for the answer to `SELECT`");
    assert!(headline(&asking).inferred.is_some());

    // That query was sent right after another request was read.
    asking.rows.requests[3].ts = 201 * MS;
    asking.rows.requests[3].dur = Some(200 * MS);
    assert!(path(&asking).iter().all(|line| !line.contains("SELECT")));

    let mut connecting = crowded_loop();
    connecting.waits(1, ms(210..400), EPOLL, By::Thread(3));
    assert_eq!(path(&connecting)[0], "298 node unknown: it had no thread of its own");

    let mut sleeping = crowded_loop();
    sleeping.waits(1, ms(210..400), EPOLL, By::Timer);
    assert_eq!(path(&sleeping)[0], "298 node perhaps waiting in epoll_wait until a timeout");
}

#[test]
fn an_idle_thread_of_go_is_not_the_request() {
    let mut script = Script::new(&["gateway", "gateway"]);
    script.serves(1, "GET /item", ms(100..402));
    script.waits(1, ms(101..400), "futex: runtime.futex.abi0; runtime.stopm", By::Thread(2));
    assert_eq!(
        path(&script),
        ["299 gateway unknown: it had no thread of its own", "3 gateway perhaps running"]
    );
}

#[test]
fn a_pipelined_request_waits_behind_its_own_connection() {
    let mut script = Script::new(&["backend"]);
    script.serves(1, "SELECT 2", ms(100..410));
    script.serves(1, "SELECT 1", ms(100..400)).connection = 1;
    assert_eq!(path(&script)[0], "300 backend in its connection's pipeline behind `SELECT 1`");
}

#[test]
fn among_too_many_requests_only_the_long_ones_are_kept() {
    let mut script = row_lock();
    for start in (0..3000).map(|n| 100 * MS + n * MS / 10) {
        script.asks(4, "PING", start..start + 500, [0, 0]);
    }
    assert_eq!(path(&script), path(&row_lock()));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(19), failure_persistence: None, ..Config::with_cases(quick_or_wide(96, 2000)) })]

    /// The rows need make no sense: links may be missing, or lead in a circle.
    #[test]
    fn any_rows_are_tiled(
        waits in prop::collection::vec((1..4i64, 0..40i64, 1..60i64, 0..5usize, 1..6i64), 0..15),
        requests in prop::collection::vec(
            ((1..4i64, 1..4i64), 0..200i64, 0..200i64, 0..60i64, [0..9i64, 0..9i64], 0..8u8),
            1..9,
        ),
    ) {
        let mut script = Script::new(&["a", "b", "c"]);
        let mut now = [0; 4];
        for (thread, ran, dur, place, by) in waits {
            let start = now[thread as usize] + ran;
            now[thread as usize] = start + dur;
            let place = [EPOLL, EPOLL, RECV, "futex: take", "futex: runtime.futex"][place];
            let by = if by > 3 { By::Timer } else { By::Thread(by) };
            script.waits(thread, ms(start..start + dur), place, by);
        }
        for ((first, last), start, dur, queued, links, kind) in requests {
            let time = ms(start..start + dur);
            let row = match kind % 2 {
                0 => script.serves(first, "GET /", time),
                _ => script.asks(first, "GET /", time, links),
            };
            (row.queue_dur, row.connection) = (Some(queued * MS), links[0]);
            row.end_task_id = Some(TaskId(if kind < 4 { first } else { last }));
            if kind >= 6 {
                never_answered(row, RequestEnded::Cut);
            }
        }
        let (_stored, selection) = script.open(2 * END);
        explained(&selection);
    }
}
