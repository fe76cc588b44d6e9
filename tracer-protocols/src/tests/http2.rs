use tracer_format::schema::Protocol;

use super::talk::{TRACE_ID, TRACEPARENT, Talk, join, talk};
use crate::fuzz::HTTP2 as PREFACE;
use crate::party::Party::{Client, Server};

pub const END_STREAM: u8 = 1;
const GET: &[u8] = b"\x82\x86";
const POST: &[u8] = b"\x83\x86";
const OK: &[u8] = b"\x88";

pub fn frame(kind: u8, flags: u8, stream: u32, body: impl AsRef<[u8]>) -> Vec<u8> {
    let length = (body.as_ref().len() as u32).to_be_bytes();
    join([&&length[1..], &[kind, flags], &stream.to_be_bytes(), &body])
}

pub fn headers(stream: u32, flags: u8, block: impl AsRef<[u8]>) -> Vec<u8> {
    frame(1, 4 | flags, stream, block)
}

/// A field that is added to the table, in the Huffman code.
pub fn field(name: &str, value: &str) -> Vec<u8> {
    let text = |text: &str| {
        let mut code = Vec::new();
        httlib_huffman::encode(text.as_bytes(), &mut code).unwrap();
        join([&[0x80 | code.len() as u8], &code])
    };
    match name {
        ":path" => join([&[0x44], &text(value)]),
        _ => join([&[0x40], &text(name), &text(value)]),
    }
}

/// The entry that was added that many before the newest.
pub fn entry(age: u8) -> [u8; 1] {
    [0x80 | (62 + age)]
}

fn get(stream: u32, path: &str) -> Vec<u8> {
    headers(stream, END_STREAM, join([&GET, &field(":path", path)]))
}

fn message(stream: u32) -> Vec<u8> {
    frame(0, 0, stream, "\0\0\0\0\x02hi")
}

pub fn started() -> Talk {
    talk().server(frame(4, 0, 0, "")).client(join([&PREFACE, &frame(4, 0, 0, "")]))
}

fn call(stream: u32, method: &str) -> Vec<u8> {
    let block =
        join([&POST, &field(":path", method), &field("content-type", "application/grpc+proto")]);
    join([&headers(stream, 0, block), &message(stream)])
}

fn trailers(stream: u32, code: &str) -> Vec<u8> {
    headers(stream, END_STREAM, field("grpc-status", code))
}

#[test]
fn streams_are_answered_in_any_order() {
    let talk = started().client(join([&get(1, "/a/5?x"), &get(3, "/b")])).server(headers(1, 0, OK));
    let talk = talk.server(headers(3, 0, field(":status", "103"))).server(headers(
        3,
        END_STREAM,
        field(":status", "503"),
    ));
    let talk = talk.server(frame(0, END_STREAM, 1, "x")).client(headers(
        5,
        END_STREAM,
        join([&GET, &entry(1)]),
    ));
    let talk = talk.server(headers(5, END_STREAM, entry(0)));
    talk.gives(&["GET /a/{id} => 200 3-7", "GET /b => 503! 3-6", "GET /a/{id} => 503! 8-9"]);
    assert_eq!(talk.rows()[0].at, PREFACE.len() as i64 + 9);
}

#[test]
fn a_block_may_be_padded_and_continued() {
    let block = join([&GET, &field(":path", "/padded"), &field("traceparent", TRACEPARENT)]);
    let first = frame(1, 0x29, 1, join([&[3], &[0; 5], &&block[..5], &[0xff; 3]]));
    let talk = started().client(first).client(frame(9, 4, 1, &block[5..]));
    let talk = talk.server(frame(1, END_STREAM, 1, "")).server(frame(9, 4, 1, OK));
    talk.gives(&["GET /padded => 200 3-6"]);
    assert_eq!(talk.rows()[0].naming.trace_id, TRACE_ID);
}

#[test]
fn a_target_is_the_same_as_in_http1() {
    let old = talk().client(super::http1::get("/a?b")).rows().remove(0).naming;
    assert_eq!(started().client(get(1, "/a?b")).rows()[0].naming.target, old.target);
}

#[test]
fn resets_and_goaway_close_streams() {
    let talk = started().client([1, 3, 5, 7].map(|stream| get(stream, "/a")).concat());
    let talk = talk.client(frame(3, 0, 1, [0; 4])).server(frame(3, 0, 3, [0; 4]));
    let talk =
        talk.server(frame(7, 0, 0, [0, 0, 0, 5, 0, 0, 0, 0])).server(headers(5, END_STREAM, OK));
    let closed = "GET /a => 3-closed";
    talk.gives(&[closed, closed, "GET /a => 200 3-7", closed]);
}

#[test]
fn a_push_gets_no_row_but_changes_the_table() {
    let talk = started().client(join([&get(1, "/a"), &get(3, "/b")]));
    let talk = talk.server(headers(1, END_STREAM, field(":status", "502")));
    let talk = talk.server(frame(5, 4, 3, join([&[0, 0, 0, 2], &GET, &field(":path", "/pushed")])));
    let talk = talk.server(headers(2, END_STREAM, OK)).server(headers(3, END_STREAM, entry(1)));
    talk.gives(&["GET /a => 502! 3-4", "GET /b => 502! 3-7"]);
}

#[test]
fn grpc_has_the_status_of_its_trailers() {
    let talk = started()
        .client(call(1, "/shop.Cart/Total"))
        .server(join([&headers(1, 0, OK), &message(1)]));
    let talk = talk.server(trailers(1, "0")).client(call(3, "/shop.Cart/Get"));
    let talk = talk.server(headers(3, END_STREAM, join([&OK, &field("grpc-status", "5")])));
    talk.gives(&["/shop.Cart/Total => OK 3-5", "/shop.Cart/Get => NOT_FOUND! 6-7"]);
    assert!(talk.rows().iter().all(|row| row.naming.protocol == Protocol::Grpc));
}

#[test]
fn streaming_calls_are_open_ended() {
    let start = started().client(call(1, "/a.B/C")).server(join([&headers(1, 0, OK), &message(1)]));
    start.clone().server(message(1)).server(trailers(1, "0")).gives(&["/a.B/C => OK ~ 3-6"]);
    start.clone().client(message(1)).server(trailers(1, "0")).gives(&["/a.B/C => OK ~ 3-6"]);
    start.wait(1000).gives(&["/a.B/C => ~ 3-cut"]);
}

#[test]
fn an_upgrade_is_one_request_that_is_answered_on_stream_1() {
    let talk = talk().client("GET /a HTTP/1.1\r\nUpgrade: h2c\r\n\r\n");
    let talk = talk.server(join([&"HTTP/1.1 101 X\r\nUpgrade: h2c\r\n\r\n", &frame(4, 0, 0, "")]));
    let talk = talk.client(PREFACE).server(headers(1, END_STREAM, OK)).client(get(3, "/b"));
    talk.server(headers(3, END_STREAM, OK)).gives(&["GET /a => 200 1-4", "GET /b => 200 5-6"]);
}

#[test]
fn a_late_join_names_only_what_it_has_seen() {
    let old = |stream, age| headers(stream, END_STREAM, join([&GET, &entry(age), &entry(9)]));
    let talk = talk().server("the rest of a frame").client(old(101, 0)).server(headers(
        101,
        END_STREAM,
        entry(0),
    ));
    let talk = talk.client(get(103, "/new")).client(old(105, 0)).client(old(107, 1));
    let talk = talk.client(headers(109, 0, join([&entry(3), &entry(4)]))).client(headers(
        99,
        END_STREAM,
        entry(5),
    ));
    talk.server(headers(105, END_STREAM, OK)).gives_in_whole_calls(&[
        "GET (unknown path) => 2-3",
        "GET /new => 4-cut",
        "GET /new => 200 5-9",
        "GET (unknown path) => 6-cut",
        "(headers sent before the recording) => 7-cut",
    ]);
}

#[test]
fn a_late_grpc_call_does_not_pass_for_a_success() {
    let talk =
        talk().client(join([&headers(9, 0, join([&POST, &entry(0), &entry(1)])), &message(9)]));
    let talk =
        talk.server(join([&headers(9, 0, OK), &message(9), &headers(9, END_STREAM, entry(0))]));
    talk.gives(&["POST (unknown path) => 1-2"]);
    assert_eq!(talk.rows()[0].naming.protocol, Protocol::Grpc);
}

#[test]
fn a_stream_from_before_the_recording_gets_no_row() {
    talk()
        .client(message(7))
        .server(message(7))
        .client(message(7))
        .server(message(7))
        .close()
        .gives(&[]);
}

#[test]
fn a_hole_that_may_hide_headers_empties_the_table() {
    let upload = frame(0, 0, 1, [7; 9000]);
    let talk = started().client(headers(1, 0, join([&POST, &field(":path", "/a")])));
    let again = headers(5, END_STREAM, join([&GET, &entry(0)]));
    let within = talk.clone().holed(Client, &upload).client(&again);
    within.gives(&["POST /a => 3-cut", "GET /a => 5-cut"]);
    let across = talk.holed(Client, join([&upload, &get(3, "/b"), &upload])).client(&again);
    across.gives_in_whole_calls(&["POST /a => 3-cut", "GET (unknown path) => 5-cut"]);
}

#[test]
fn a_hidden_end_is_found_in_the_tail_or_cut() {
    let data = frame(0, 0, 1, [7; 9000]).repeat(2);
    let start = started().client(call(1, "/a.B/C")).server(headers(1, 0, OK));
    start.clone().holed(Server, join([&data, &trailers(1, "0")])).gives(&["/a.B/C => OK 3-5"]);
    let hidden = start.holed(Server, join([&data, &frame(0, END_STREAM, 1, [7; 900])]));
    hidden.clone().close().gives(&["/a.B/C => 3-cut"]);
    assert_eq!(
        hidden.wait(30_000).observe(Client, &mut Default::default(), || 99).connection.open(),
        []
    );
}

#[test]
fn after_a_loss_ids_pair_the_answers() {
    let talk = started().client(join([&get(1, "/a"), &get(3, "/a")])).lose().client(get(7, "/b"));
    let talk = talk
        .server(headers(5, END_STREAM, field(":status", "500")))
        .server(headers(7, END_STREAM, OK));
    talk.gives(&["GET /a => 3-cut", "GET /a => 3-cut", "GET /b => 200 5-7"]);
}
