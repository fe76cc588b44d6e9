use super::talk::{Step, Talk, join, talk};
use crate::Names;
use crate::party::Party::{Client, Server};

fn record(kind: u8, size: u16) -> Vec<u8> {
    join([&[kind, 3, 3], &size.to_be_bytes(), &vec![0xa5; size.into()]])
}

pub fn data(size: u16) -> Vec<u8> {
    record(23, size)
}

fn hello() -> Talk {
    talk().client(record(22, 512)).server(join([
        &record(22, 122),
        &record(20, 1),
        &data(900),
        &data(69),
    ]))
}

/// A handshake of four steps, with two tickets.
pub fn tls13() -> Talk {
    hello().client(join([&record(20, 1), &data(69)])).server(data(250).repeat(2))
}

/// Adds two requests, and the alerts of a close.
fn two_requests(talk: Talk, alert: &[u8]) -> Talk {
    let talk = talk.client(data(100)).server(data(300)).client(data(100)).server(data(300));
    talk.server(alert).client(alert).close()
}

/// Checks it as OpenSSL reads it, and as the kernel copies it.
#[track_caller]
fn tls_gives(talk: Talk, expected: &[&str]) {
    talk.gives(expected);
    let copied = |step| match step {
        Step::Call(from, bytes) if bytes[0] != 22 => Step::Holed(from, bytes, 256, 64),
        step => step,
    };
    Talk { steps: talk.steps.into_iter().map(copied).collect(), ..Talk::default() }
        .gives_in_whole_calls(expected);
}

#[test]
fn a_request_runs_from_the_clients_first_bytes_to_the_servers_last() {
    let talk = talk().server("greeting").client("one ").client("two").server("a").server("b");
    let talk =
        talk.client("three").server("c").wait(1000).server("news").client("four").server("d");
    talk.gives(&[":8443 => 2-5", ":8443 => 6-7", ":8443 => 10-11"]);
    let outcome = &talk.rows()[0].outcome;
    assert_eq!((outcome.request_bytes, outcome.answer_bytes), (7, 2));
}

#[test]
fn a_connection_with_no_bytes_is_timed() {
    let talk =
        talk().spliced(Client, 50).spliced(Server, 900).spliced(Client, 50).spliced(Server, 900);
    talk.close().gives(&[":8443 => 1-2", ":8443 => 3-4"]);
}

#[test]
fn one_way_streams_and_goodbyes_get_no_row() {
    talk().client("a line of a log\n").wait(5000).client("another\n").close().gives(&[]);
    talk().client("a line of a log\n").gives(&[]);
    let answered = talk().client("question").server("answer");
    answered.clone().client("bye\n").close().gives(&[":8443 => 1-2"]);
    answered.client("another question").close().gives(&[":8443 => 1-2", ":8443 => 3-closed"]);
}

#[test]
fn a_loss_cuts_the_turn() {
    talk()
        .client("question")
        .server("answ")
        .lose()
        .server("er")
        .client("question")
        .server("answer")
        .gives(&[":8443 => 1-cut", ":8443 => 5-6"]);
}

#[test]
fn tls_handshakes_tickets_and_alerts_are_no_requests() {
    let rows = [":8443 => 5-6", ":8443 => 7-8"];
    tls_gives(two_requests(tls13(), &data(19)), &rows);
    let certificate = join([&record(20, 1), &data(800), &data(281), &data(69)]);
    tls_gives(two_requests(hello().client(certificate).server(data(1050)), &data(19)), &rows);
    let finished = join([&record(20, 1), &record(22, 40)]);
    let old = talk().client(record(22, 200)).server(record(22, 900));
    let old =
        old.client(join([&record(22, 37), &finished])).server(join([&record(22, 180), &finished]));
    tls_gives(two_requests(old, &record(21, 26)), &rows);
    assert!(tls13().observe(Server, &mut Names::default(), || 5).connection.is_tls());
}

#[test]
fn tickets_that_cross_the_first_request_are_not_its_answer() {
    let sent = hello().client(join([&record(20, 1), &data(53), &data(100)]));
    tls_gives(sent.clone().server(data(139)).wait(5000).server(data(300)), &[":8443 => 3-6"]);
    let tickets = sent.server(data(250).repeat(2));
    tls_gives(tickets.clone().client(data(40)).server(data(300)), &[":8443 => 3-6"]);
    tls_gives(tickets.close(), &[":8443 => 3-closed"]);
}

#[test]
fn javas_padded_alerts_are_no_request() {
    let alerts = data(35).repeat(2);
    let new = hello().client(join([&record(20, 1), &data(85)])).client(data(100)).server(data(300));
    tls_gives(new.client(&alerts).server(&alerts).close(), &[":8443 => 4-5"]);
    let old = talk().client(data(100)).server(data(300));
    tls_gives(old.client(&alerts).server(data(19)).close(), &[":8443 => 1-2"]);
}

#[test]
fn an_old_tls_connection_is_timed() {
    let talk =
        talk().server("the end of a record").client(data(100)).server(data(16_401).repeat(3));
    tls_gives(two_requests(talk, &data(19)), &[":8443 => 2-3", ":8443 => 4-5", ":8443 => 6-7"]);
}

#[test]
fn an_old_websocket_gets_no_rows() {
    let turn =
        |talk: Talk, _| talk.client(b"\x81\x82mask12").server(join([b"\x82\x7e\x01\0", &[7; 256]]));
    (0..2).fold(talk(), turn).client(b"\x88\x84mask1234").close().gives(&[]);
    let talk = (0..5).fold(talk(), turn);
    assert!(talk.observe(Client, &mut Names::default(), || 99).connection.is_silent());
    talk.lose().client("the middle of a frame").server("and of another").gives(&[]);
}

#[test]
fn a_protocol_that_changed_in_a_gap_is_timed_by_turns() {
    let talk = talk().client(super::http1::get("/")).lose();
    let rows = (0..20).fold(talk, |talk, _| talk.client("question").server("answer")).rows();
    assert_eq!(rows.iter().filter(|row| &*row.naming.name == ":8443").count(), 11);
}
