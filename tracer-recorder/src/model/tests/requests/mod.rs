//! Requests: their times and ends here, and their links in `peers` and `parents`.

mod network;
mod parents;
mod peers;
mod task_parents;
mod tls;

use bytemuck::Zeroable;
use tracer_format::schema::{Class, GapReason, OptionalClass, RequestEnded, Side};

use super::script::*;
use crate::records::*;
use network::*;

const SECOND: u64 = 1_000_000_000;

fn two_processes() -> (Network, [End; 2]) {
    (Network::of([task(10), task(20)]), connection(1, [10, 20]))
}

#[test]
fn a_servers_request_runs_from_its_arrival_to_the_last_write() {
    let (mut network, [_, mut server]) = two_processes();
    let request = get("/a");
    network.record(Transfer { arrived_at: 700, ..server.reading(&request) }, &request);
    network.write(&mut server, "HTTP/1.1 200 OK\r\nContent-Length: 9000\r\n\r\n");
    let body = Transfer { skipped: 9000, ..server.writing(&"x".repeat(9000)) };
    network.record(body, "");
    let rows = network.end();

    let [row] = &rows.requests[..] else { panic!("{:?}", rows.requests) };
    assert_eq!((row.ts, row.queue_dur), (700, Some(310)));
    assert_eq!((row.first_byte_dur, row.dur), (Some(320), Some(330)));
    assert_eq!((row.bytes_in, row.bytes_out), (request.len() as i64, 9041));
    assert_eq!(row.local.as_deref(), Some("127.0.0.1:8020"));
}

#[test]
fn an_arrival_before_the_trace_is_not_known() {
    let (mut network, [_, mut server]) = two_processes();
    network.record(Transfer { arrived_at: 60, ..server.reading(&get("/a")) }, &get("/a"));
    let rows = network.end();
    let row = &rows.requests[0];
    assert_eq!((row.ts, row.queue_dur, row.seen_dur), (1010, None, Some(1000)));
    assert_eq!((row.ended, row.dur, row.failed), (RequestEnded::Cut, None, None));
}

#[test]
fn an_answer_that_is_read_before_its_request_is_recorded_waits_for_it() {
    let (mut network, [mut client, _]) = two_processes();
    network.write(&mut client, &get("/a"));
    network.read(&mut client, &answer(200));
    let late = client.writing(&get("/b"));
    network.read(&mut client, &answer(404));
    network.record(late, &get("/b"));
    network.write(&mut client, &get("/c"));
    network.read(&mut client, &answer(500));
    let expected = ["GET /a 200 response", "GET /b 404 response", "GET /c 500 response"];
    assert_eq!(outline(&network.end(), Side::Client), expected);
}

#[test]
fn an_answer_that_blocks_ends_as_it_returns() {
    let (mut network, [_, mut server]) = two_processes();
    network.read(&mut server, &get("/a"));
    let blocked = server.writing(OK);
    network.read(&mut server, &get("/b"));
    network.now += 700;
    network.record(blocked, OK);
    assert_eq!(network.end().requests[0].dur, Some(720));
}

#[test]
fn a_first_request_that_is_recorded_after_its_answer_takes_no_later_answer() {
    let (mut network, [mut client, _]) = two_processes();
    let late = client.writing(&get("/a"));
    network.read(&mut client, &answer(404));
    network.record(late, &get("/a"));
    network.write(&mut client, &get("/b"));
    network.read(&mut client, &answer(500));
    assert_eq!(outline(&network.end(), Side::Client), ["GET /b 500 response"]);
}

#[test]
fn no_answer_is_paired_across_a_loss() {
    for flags in [Transfer::AFTER_LOSS, 0] {
        let (mut network, [_, mut server]) = two_processes();
        network.read(&mut server, &get("/a"));
        server.writing(&answer(404));
        server.reading(&get("/b"));
        let next = server.writing(&answer(500));
        network.record(Transfer { flags: next.flags | flags, ..next }, &answer(500));
        network.read(&mut server, &get("/c"));
        network.write(&mut server, OK);
        assert_eq!(outline(&network.end(), Side::Server), ["GET /a - cut", "GET /c 200 response"]);
    }
}

#[test]
fn a_request_is_not_taken_to_hang_through_a_loss() {
    let (mut network, [_, mut server]) = two_processes();
    network.read(&mut server, &get("/a"));
    let loss =
        Loss { kind: kind::LOSS, class: class::REQUESTS, total: 1, last: 1020, ..Loss::zeroed() };
    network.record(loss, "");
    network.now += SECOND;
    let rows = network.end();
    assert_eq!(rows.requests[0].seen_dur, Some(10));
    assert!(rows.gaps.iter().any(|gap| gap.class == Class::Requests));
}

#[test]
fn a_write_that_never_comes_does_not_hold_reads_for_ever() {
    let (mut network, [_, mut server]) = two_processes();
    network.read(&mut server, &get("/a"));
    server.writing(OK);
    network.read(&mut server, &get("/b"));
    network.now += 2 * SECOND;
    network.script.tick(network.now);
    network.write(&mut server, &answer(404));
    assert_eq!(outline(&network.end(), Side::Server), ["GET /a - cut", "GET /b 404 response"]);
}

#[test]
fn a_close_without_an_answer_fails_both_ends() {
    let (mut network, [mut client, mut server]) = two_processes();
    network.write(&mut client, &get("/a"));
    network.read(&mut server, &get("/a"));
    network.record(client.closing(Shutdown::BOTH), "");
    let refused = server.writing(OK);
    network.record(server.closing(Shutdown::WRITES | Shutdown::REFUSED), "");
    network.record(refused, OK);
    let rows = network.end();
    let ends = rows.requests.iter().map(|it| (it.ended, it.failed, it.dur, it.seen_dur));
    assert_eq!(Vec::from_iter(ends), [(RequestEnded::Closed, Some(true), None, Some(20)); 2]);
}

#[test]
fn disabling_the_class_cuts_what_is_open() {
    let (mut network, [_, mut server]) = two_processes();
    network.read(&mut server, &get("/a"));
    network.script.toggle_class(1015, OptionalClass::Requests, ClassToggled::OFF);
    network.write(&mut server, OK);
    network.read(&mut server, &get("/b"));
    network.script.toggle_class(1035, OptionalClass::Requests, ClassToggled::ON);
    network.write(&mut server, &answer(404));
    let rows = network.end();
    assert_eq!(outline(&rows, Side::Server), ["GET /a - cut"]);
    assert!(
        rows.gaps.iter().any(|it| (it.class, it.reason) == (Class::Requests, GapReason::Disabled))
    );
}

#[test]
fn every_request_that_has_ended_has_its_row_by_the_next_flush() {
    let (mut network, [_, mut server]) = two_processes();
    network.read(&mut server, &get("/a"));
    network.write(&mut server, OK);
    network.script.tick(network.now + 1);
    let mut counts = Vec::new();
    network.script.replay(4096, |rows| counts.push(rows.requests.len()));
    assert_eq!(counts, [1]);
}
