//! Which request a question is about. All times are in milliseconds.

use std::ops::Range;

use super::request_tests::{ms, never_answered};
use super::*;
use crate::script::{By, MS, Script};
use crate::{Filter, Moment, Selection};
use tracer_format::schema::{Nanos, Protocol, Request, RequestEnded, RequestId};

const END: Nanos = 5000 * MS;

fn slowest(name: &str) -> Question {
    Question::Slowest { name: name.into(), vs_median: false }
}

/// Returns the id of the request, and whether it is said to be usual.
fn chosen(script: &Script, question: &Question) -> (i64, bool) {
    let (_stored, selection) = script.open(END);
    let answer = explain(&selection, question).unwrap();
    (answer.request_id.unwrap(), answer.summary().unwrap().all_clear.is_some())
}

/// Requests 1 to 9 are quick ones of the application, and the fifth of them is the slowest.
fn healthy() -> Script {
    let mut script = Script::new(&["app", "proxy", "poller"]);
    for n in 1..10 {
        script.serves(1, "GET /item", ms(n * 20..n * 20 + if n == 5 { 9 } else { 2 }));
    }
    script
}

#[test]
fn a_name_means_the_outermost_server_and_else_a_client() {
    let mut script = healthy();
    script.serves(2, "GET /item", ms(99..105));
    script.asks(2, "GET /item", ms(100..104), [10, 5]);
    script.asks(1, "SELECT * FROM t", ms(300..310), [0, 0]);
    script.serves(3, "SELECT a FROM t", ms(400..900));
    assert_eq!(chosen(&script, &slowest("/item")).0, 10);
    assert_eq!(chosen(&script, &slowest("SELECT * FROM t")).0, 12);
    assert_eq!(chosen(&script, &slowest("SELECT *")).0, 13);

    let (_stored, Selection { trace, window, .. }) = script.open(END);
    let filter = Filter { comms: vec!["app".into()], ..Filter::default() };
    let selection = Selection::new(trace, window, filter).unwrap();
    assert_eq!(explain(&selection, &slowest("GET /item")).unwrap().request_id, Some(5));
}

#[test]
fn one_that_never_ended_counts_for_as_long_as_it_was_seen() {
    let mut script = healthy();
    never_answered(script.serves(1, "GET /item", ms(4000..5000)), RequestEnded::Cut);
    let (_stored, selection) = script.open(END);
    let answer = explain(&selection, &slowest("GET /item")).unwrap();
    assert_eq!((answer.request_id, answer.dur, answer.at_least), (Some(10), 1000 * MS, true));
}

#[test]
fn with_no_name_it_is_the_slowest_that_somebody_waited_for() {
    let mut script = healthy();
    script.serves(2, "GET /events", ms(0..4900)).open_ended = true;
    script.serves(2, ":8443", ms(0..4800)).protocol = Protocol::Unknown;
    for time in [900..1100, 1100..2900, 3000..4900] {
        script.serves(3, "GET /poll", ms(time.clone()));
        script.waits(3, ms(time), "nanosleep: await_news; main", By::Timer);
    }
    assert_eq!(chosen(&script, &Question::Anything), (5, true));

    // A route that is always slow is the slowest, but does not stand out.
    for start in [1000, 2000, 3000] {
        script.serves(1, "GET /report", ms(start..start + 700));
    }
    assert_eq!(chosen(&script, &Question::Anything), (15, true));
    script.serves(1, "GET /item", ms(4000..4150));
    script.serves(1, "GET /item", ms(500..800));
    assert_eq!(chosen(&script, &Question::Anything), (19, false));
    let at = At { moment: Moment::AfterStart(4300 * MS), is_minute: false };
    assert_eq!(chosen(&script, &Question::At(at)), (18, false));
}

/// Adds requests of the thread `poller`, each with one wait at `place`.
fn with_waits(name: &str, place: &str, times: &[Range<Nanos>]) -> Script {
    let mut script = healthy();
    for time in times {
        script.serves(3, name, ms(time.clone()));
        script.waits(3, ms(time.clone()), place, By::Timer);
    }
    script
}

/// Returns the request that bare `explain` shows, after checking that `report` leads to it too.
fn leader(script: &Script) -> (i64, bool) {
    let found = chosen(script, &Question::Anything);
    let (_stored, selection) = script.open(END);
    let slowest = crate::report::Requests::read(&selection).unwrap().slowest().unwrap();
    assert_eq!(slowest.figures.slowest_request_id, Some(found.0));
    found
}

const NEWS: &str = "futex: await_news; main";

#[test]
fn a_long_poll_may_have_its_news_early_but_a_route_that_is_often_quick_is_none() {
    let poll = with_waits("GET /poll", NEWS, &[10..200, 200..500, 500..3000]);
    assert_eq!(leader(&poll), (5, true));
    let stalled = with_waits("GET /a", NEWS, &[10..12, 20..22, 30..1500, 1500..3000, 3000..4900]);
    assert_eq!(leader(&stalled).0, 14);
    assert_eq!(leader(&with_waits("GET /a", NEWS, &[10..610, 700..1400])).0, 11);

    let mut works = with_waits("GET /a", NEWS, std::slice::from_ref(&(1000..3000)));
    works.serves(3, "GET /a", ms(100..250));
    works.serves(3, "GET /a", ms(300..450));
    assert_eq!(leader(&works), (10, false));
}

#[test]
fn what_is_always_slow_for_a_reason_is_no_long_poll() {
    let times = [10..2000, 2000..4500];
    let edited = |edit: fn(&mut Request)| {
        let mut script = with_waits("GET /a", NEWS, &times);
        script.rows.requests[9..].iter_mut().for_each(edit);
        leader(&script).0
    };
    assert_eq!(edited(|_| {}), 5);
    assert_eq!(edited(|it| it.protocol = Protocol::Mysql), 11);
    assert_eq!(edited(|it| it.failed = Some(true)), 11);
    assert_eq!(edited(|it| it.queue_dur = it.dur), 11);

    for (backend, expected) in [("GET /b", 11), ("GET /a", 5)] {
        let mut script = with_waits("GET /a", "recvfrom: get; main", &times);
        for (id, time) in [10, 11].into_iter().zip(&times) {
            let time = ms(time.start + 1..time.end);
            let peer = script.serves(2, backend, time.clone()).request_id.0;
            script.asks(3, backend, time.clone(), [id, peer]);
            script.waits(2, time, NEWS, By::Timer);
        }
        assert_eq!(leader(&script).0, expected);
    }
}

#[test]
fn a_goroutine_may_have_waited_for_a_call_of_no_known_parent() {
    let mut script = healthy();
    script.rows.tasks[2].comm = "tokio-worker".into();
    for time in [10..2000, 2000..4500] {
        script.serves(3, "GET /a", ms(time.clone()));
        script.waits(3, ms(time.start + 1..time.end - 1), NEWS, By::Timer);
    }
    assert_eq!(leader(&script).0, 5);
    script.asks(3, "GET /b", ms(2100..4000), [0, 0]);
    assert_eq!(leader(&script).0, 11);
}

#[test]
fn a_request_with_no_answer_may_hang_and_a_stream_does_not() {
    let mut script = with_waits("GET /a", NEWS, std::slice::from_ref(&(1000..5000)));
    never_answered(&mut script.rows.requests[9], RequestEnded::Cut);
    assert_eq!(leader(&script), (10, true));
    let (_stored, selection) = script.open(END);
    let summary = explain(&selection, &Question::Anything).unwrap().summary().unwrap();
    assert!(matches!(summary.all_clear, Some(AllClear::HangOrPoll { .. })));

    let mut stream = script.clone();
    stream.rows.requests[9].first_byte_dur = Some(MS);
    assert_eq!(leader(&stream), (5, true));

    script.serves(1, "GET /item", ms(500..800));
    let (_stored, selection) = script.open(END);
    let answer = explain(&selection, &Question::Anything).unwrap();
    assert_eq!(answer.request_id, Some(11));
    assert!(matches!(answer.notes[..], [Note::HangOrPoll { id: RequestId(10), .. }]));
}

#[test]
fn stalls_are_listed_beside_a_usual_request() {
    let mut script = healthy();
    script.waits(3, ms(1000..2000), "stopped", By::Thread(2));
    let (_stored, selection) = script.open(END);
    let answer = explain(&selection, &Question::Anything).unwrap();
    assert_eq!((answer.request_id, answer.other_stalls()[0].kind), (Some(5), "stopped"));
    assert!(answer.summary().unwrap().path.unwrap().headline.causes.is_empty());
}

#[test]
fn slow_requests_are_compared_with_typical_ones() {
    let mut script = healthy();
    script.serves(1, "GET /item", ms(1000..1302));
    script.asks(1, "HGET", ms(1001..1301), [10, 0]);
    script.waits(1, ms(1001..1301), "recvfrom: get; main", By::Packet);
    let (_stored, selection) = script.open(END);
    let answer = explain(&selection, &Question::Slowest { name: "/item".into(), vs_median: true });
    let first = answer.unwrap().vs_median.unwrap().remove(0);
    assert_eq!((first.awaits.as_deref(), first.extra), (Some("HGET"), 300 * MS));
}
