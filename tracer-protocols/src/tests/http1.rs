use super::talk::{Step, TRACE_ID, TRACEPARENT, Talk, join, talk};
use crate::party::Party::{Client, Server};

pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n";

pub fn get(target: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: shop\r\n\r\n")
}

fn answer(code: u16) -> String {
    format!("HTTP/1.1 {code}\r\ncontent-length: 0\r\n\r\n")
}

fn many_chunks() -> String {
    format!("400\r\n{}\r\n", "x".repeat(1024)).repeat(20)
}

#[test]
fn keep_alive_gives_a_row_for_each_request_and_only_5xx_fails() {
    let talk = talk().client(get("/users/17?token=x")).server(OK);
    let talk = talk.client(get("/gone")).server(answer(404)).client(get("/")).server(answer(503));
    talk.gives(&["GET /users/{id} => 200 1-2", "GET /gone => 404 3-4", "GET / => 503! 5-6"]);
    let rows = talk.rows();
    assert_eq!(rows[1].at, get("/users/17?token=x").len() as i64);
    assert_eq!(rows[0].outcome.request_bytes, rows[1].at as u64);
    assert_eq!(rows[0].outcome.answer_bytes, OK.len() as u64);
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let talk = talk().client(get("/a") + "\r\n" + &get("/b") + &get("/c")).server(answer(201) + OK);
    talk.server(answer(500)).gives(&[
        "GET /a => 201 1-2",
        "GET /b => 200 1-2",
        "GET /c => 500! 1-3",
    ]);
}

#[test]
fn a_chunked_answer_ends_after_its_trailers() {
    let talk =
        talk().client(get("/a")).server(CHUNKED).server("5;x=y\r\n0\r\n\r\n\r\n").server("0\r\n");
    let talk = talk.server("Sum: 1\r\n\r\n").client(get("/b")).server(OK);
    talk.gives(&["GET /a => 200 1-5", "GET /b => 200 6-7"]);
}

#[test]
fn a_body_that_looks_like_a_request_is_none() {
    let inner = get("/inner");
    let fixed = format!("POST /a HTTP/1.1\r\nContent-Length: {}\r\n\r\n", inner.len());
    let chunked =
        format!("PUT /b HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n", inner.len());
    let talk = talk().client(fixed).client(&inner).server(OK).client(chunked).client(&inner);
    talk.client("\r\n0\r\n\r\n").server(OK).gives(&["POST /a => 200 1-3", "PUT /b => 200 4-7"]);
}

#[test]
fn an_answer_without_a_length_ends_at_its_last_bytes_before_the_close() {
    let talk = talk().client("GET / HTTP/1.0\r\n\r\n").then(Step::Close(Client));
    talk.server("HTTP/1.0 200 OK\r\n\r\na")
        .wait(5000)
        .server("b")
        .close()
        .gives(&["GET / => 200 1-5"]);
}

#[test]
fn interim_answers_end_nothing() {
    let talk =
        talk().client("POST /a HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 3\r\n\r\n");
    let talk = talk.server("HTTP/1.1 100 Continue\r\n\r\n").client("abc");
    let talk = talk.server("HTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n").server(OK);
    talk.gives(&["POST /a => 200 1-5"]);
}

#[test]
fn head_204_and_304_have_no_body() {
    let long = |code| format!("HTTP/1.1 {code} X\r\nContent-Length: 900\r\n\r\n");
    let talk = talk().client("HEAD /a HTTP/1.1\r\n\r\n").server(long(200)).client(get("/b"));
    let talk = talk.server("HTTP/1.1 204 No Content\r\n\r\n").client(get("/c")).server(long(304));
    talk.gives(&["HEAD /a => 200 1-2", "GET /b => 204 3-4", "GET /c => 304 5-6"]);
}

#[test]
fn an_early_answer_ends_the_request_whether_or_not_its_body_follows() {
    for (header, body) in
        [("X: y", "abcdef"), ("Expect: 100-continue", "abcdef"), ("Expect: 100-continue", "")]
    {
        let talk =
            talk().client(format!("PUT /a HTTP/1.1\r\n{header}\r\nContent-Length: 6\r\n\r\n"));
        let talk = talk.server(answer(413)).client(body).client(get("/b")).server(OK);
        talk.gives(&["PUT /a => 413 1-2", "GET /b => 200 4-5"]);
    }
}

#[test]
fn a_proxy_passes_on_the_same_target() {
    let target = |target| talk().client(get(target)).rows().remove(0).naming;
    assert_eq!(target("http://bob:pw@shop:80/cart?id=1"), target("/cart?id=1"));
    assert_eq!(target("http://shop"), target("/"));
    assert_ne!(target("/cart?id=2").target, target("/cart?id=1").target);
    talk().client("OPTIONS * HTTP/1.1\r\n\r\n").server(OK).gives(&["OPTIONS * => 200 1-2"]);
}

#[test]
fn a_websocket_is_one_request() {
    let talk =
        talk().client(get("/chat")).server("HTTP/1.1 101 X\r\nUpgrade: WebSocket\r\n\r\n\u{1}a");
    let talk = talk.client(get("/inside")).server(OK).client("more").server("more").close();
    talk.gives(&["GET /chat => 101 1-2"]);
}

#[test]
fn a_tunnel_is_timed_by_turns() {
    let talk = talk()
        .client("CONNECT secret.example:443 HTTP/1.1\r\n\r\n")
        .server("HTTP/1.1 200 OK\r\n\r\n");
    talk.client(get("/inside")).server(OK).gives(&["CONNECT => 200 1-2", ":8443 => 3-4"]);
}

#[test]
fn the_proxy_protocols_header_is_no_request() {
    let second = join([b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c", &[7; 12]]);
    for header in [&b"PROXY TCP4 10.0.0.1 10.0.0.2 5000 80\r\n"[..], &second] {
        let talk = talk().client(join([&header, &get("/a")])).server(OK);
        talk.gives(&["GET /a => 200 1-2"]);
        assert_eq!(talk.rows()[0].at, header.len() as i64);
    }
}

#[test]
fn a_traceparent_gives_the_trace_id() {
    let talk =
        talk().client(format!("GET / HTTP/1.1\r\nTraceParent: {TRACEPARENT}\r\n\r\n")).server(OK);
    talk.gives(&["GET / => 200 1-2"]);
    assert_eq!(talk.rows()[0].naming.trace_id, TRACE_ID);
}

#[test]
fn event_streams_and_watches_are_open_ended() {
    let events =
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\n\r\ndata: 1\n\n";
    talk().client(get("/events")).server(events).gives(&["GET /events => ~ 1-cut"]);
    talk().client(get("/pods?a=b&watch=true")).server(OK).gives(&["GET /pods => 200 ~ 1-2"]);
    talk().client(get("/pods?stopwatch=true")).server(OK).gives(&["GET /pods => 200 1-2"]);
}

#[test]
fn a_close_before_the_whole_answer_is_closed() {
    talk().client(get("/a")).close().gives(&["GET /a => 1-closed"]);
    talk()
        .client(get("/a"))
        .server(&OK[..OK.len() - 1])
        .close()
        .gives(&["GET /a => 200! 1-closed"]);
}

#[test]
fn a_body_of_a_known_length_need_not_be_seen() {
    let head = talk().client(get("/a")).server("HTTP/1.1 200 OK\r\nContent-Length: 9000\r\n\r\n");
    head.clone().spliced(Server, 9000).gives(&["GET /a => 200 1-3"]);
    let missed = head.clone().then(Step::Missed(Server, 8999)).server("x");
    missed.gives(&["GET /a => 200 1-4"]);
    assert_eq!(missed.rows()[0].outcome.answer_bytes, 9041);
    head.then(Step::Missed(Server, 9000)).gives(&["GET /a => 1-cut"]);
}

#[test]
fn hidden_chunks_end_at_the_tail_or_the_next_request() {
    let start = talk().client(get("/a")).server(CHUNKED).holed(Server, many_chunks());
    start.clone().holed(Server, many_chunks() + "0\r\n\r\n").gives(&["GET /a => 200 1-4"]);
    let talk = start.spliced(Server, 500).client(get("/b")).server(OK);
    talk.gives(&["GET /a => 200 1-4", "GET /b => 200 5-6"]);
}

#[test]
fn hidden_chunks_cut_a_pipeline() {
    let talk = talk().client(get("/a") + &get("/b")).server(CHUNKED);
    let talk =
        talk.holed(Server, many_chunks() + "0\r\n\r\n").client(get("/c")).server(OK).server(OK);
    let talk = talk.wait(100).client(get("/d")).server(OK);
    talk.gives(&["GET /a => 1-cut", "GET /b => 1-cut", "GET /c => 4-cut", "GET /d => 200 8-9"]);
}

#[test]
fn a_hole_in_a_request_leaves_its_answer() {
    let cookie = format!("GET /a HTTP/1.1\r\nCookie: {}\r\n\r\n", "x".repeat(9000));
    let upload =
        format!("POST /b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{}0\r\n\r\n", many_chunks());
    let talk = talk().holed(Client, cookie).server(OK).holed(Client, &upload).server(OK);
    let talk = talk.holed(Client, get(&format!("/c?{}", "x".repeat(9000)))).server(OK);
    talk.gives(&["GET /a => 200 1-2", "POST /b => 200 3-4", "GET /c => 200 5-6"]);
    assert_eq!(talk.rows()[1].outcome.request_bytes, upload.len() as u64);
}

#[test]
fn after_a_loss_a_client_that_takes_turns_is_trusted_at_once() {
    let talk =
        talk().client(get("/a")).then(Step::Unseen(Server, 9)).lose().client(get("/b")).server(OK);
    talk.gives(&["GET /a => 1-cut", "GET /b => 200 4-5"]);
}

#[test]
fn joining_within_a_message_leaves_no_row_for_it() {
    for start in
        [talk().client("end of a body").server(OK), talk().server("end of").server("a body")]
    {
        start.client(get("/b")).server(OK).gives(&["GET /b => 200 3-4"]);
    }
    talk().client("end of a body").server(OK).wait(2000).gives_in_whole_calls(&[]);
}

#[test]
fn a_request_corrects_the_sockets_side() {
    let talk = Talk { has_wrong_sides: true, ..talk() }.client(get("/a")).server(OK);
    talk.gives(&["GET /a => 200 1-2"]);
}
