//! Tests which time is a route's, for each way in which a server can work.

use super::*;
use crate::script::{By, MS, Script};
use tracer_format::fixtures::request;
use tracer_format::schema::{ProcessId, TaskId};

/// Returns threads 1 and 2 of one process. Each request has its name, its reader and its writer, and
/// the milliseconds of its read and its end.
fn server(requests: &[(&str, i64, i64, Nanos, Nanos)]) -> Script {
    let mut script = Script::new(&["one", "two"]);
    script.rows.tasks[1].process_id = ProcessId(1);
    for (&(name, reader, writer, from, to), id) in requests.iter().zip(1..) {
        let row = request(id, reader, Side::Server, name, (from - 1) * MS, to * MS);
        let end_task_id = Some(TaskId(writer));
        script.rows.requests.push(Request { queue_dur: Some(MS), end_task_id, ..row });
    }
    script
}

/// Returns each thread and interval, and the milliseconds that are not attributed.
fn own(script: &Script, name: &str) -> (Vec<(i64, Nanos, Nanos)>, Nanos) {
    let (_stored, selection) = script.open(1000 * MS);
    let source = Source { selection: &selection, progress: &|_, _| {} };
    let route = Route::find(&source, name).unwrap().unwrap();
    let (threads, _, coverage) = route.intervals(&source, &|_| false).unwrap();
    let mut all = Vec::from_iter(threads.iter().flat_map(|(thread, own)| {
        own.touching(0, Nanos::MAX).map(|(from, to)| (thread.0, from / MS, to / MS))
    }));
    all.sort_unstable();
    (all, (coverage.dur - coverage.attributed) / MS)
}

#[test]
fn a_thread_that_serves_one_at_a_time_is_exact_and_an_exact_name_is_no_glob() {
    let mut script = server(&[("a*", 1, 1, 10, 50), ("ab", 1, 1, 60, 90), ("a*", 2, 2, 20, 70)]);
    script.rows.requests.push(request(9, 1, Side::Client, "SELECT ?", 20 * MS, 40 * MS));
    script.waits(1, 21 * MS..39 * MS, "poll", By::Packet);
    assert_eq!(own(&script, "a*"), (vec![(1, 10, 50), (2, 20, 70)], 0));
    assert_eq!(own(&script, "?b"), (vec![(1, 60, 90)], 0));
}

#[test]
fn one_request_that_moves_does_not_make_a_pool_a_runtime() {
    let script = server(&[("a", 1, 1, 10, 500), ("b", 2, 1, 600, 610), ("a", 2, 2, 20, 70)]);
    assert_eq!(own(&script, "a"), (vec![(1, 10, 500), (2, 20, 70)], 0));
}

#[test]
fn a_worker_counts_from_when_it_takes_the_request() {
    let mut script = server(&[("a", 1, 2, 10, 50), ("b", 1, 2, 20, 80), ("a", 1, 2, 30, 100)]);
    script.waits(1, 11 * MS..19 * MS, "accept", By::Packet);
    script.waits(1, 32 * MS..900 * MS, "accept", By::Packet);
    script.waits(2, 0..12 * MS, "futex", By::Thread(1));
    script.waits(2, 85 * MS..95 * MS, "nanosleep", By::Timer);
    // The acceptor's work after its last read ends at no event, and so is not counted.
    assert_eq!(own(&script, "a").0, [(1, 10, 11), (2, 12, 50), (2, 80, 100)]);
}

#[test]
fn an_event_loop_counts_only_what_lies_next_to_the_routes_own_reads_and_writes() {
    let mut script = server(&[
        ("b", 1, 1, 5, 200),
        ("a", 1, 1, 10, 60),
        ("b", 1, 1, 70, 90),
        // Between its read and the other's answer, the work may be either's.
        ("a", 1, 1, 80, 95),
    ]);
    script.waits(1, 15 * MS..50 * MS, "epoll_wait", By::Timer);
    assert_eq!(own(&script, "a"), (vec![(1, 10, 15), (1, 50, 60), (1, 90, 95)], 45));
}

#[test]
fn a_runtime_that_moves_requests_gives_no_waits_and_no_stretch_that_it_may_have_preempted() {
    let mut script = server(&[("a", 1, 2, 10, 50), ("b", 2, 1, 20, 60), ("a", 1, 1, 100, 140)]);
    script.waits(1, 13 * MS..55 * MS, "futex", By::Timer);
    script.waits(2, 25 * MS..45 * MS, "futex", By::Timer);
    assert_eq!(own(&script, "a"), (vec![(1, 10, 13), (2, 45, 50)], 72));
}
