//! `tracer explain` follows a real request to a planted cause. Other work on the machine may queue any
//! thread, so these look for the time that was planted, and not for a share of the whole.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

tests! {
    a_full_pool_behind_an_acceptor,
    a_handler_that_hogs_the_event_loop,
}

/// The servers hold a request up for 300 ms.
const MOST_OF_PLANTED: i64 = 250 * MS;

/// Starts a server of `slow_servers.py`, and returns it with its port.
pub fn slow_server(kind: &str) -> (Process, u16) {
    need_program("python3");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/slow_servers.py");
    let mut server = Process::spawn(Command::new("python3").args(["-B", script, kind]));
    let port = server.facts()["port"] as u16;
    (server, port)
}

fn send(port: u16, path: &str) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
    stream
}

fn finish(mut stream: TcpStream) {
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
}

fn attach(server: &Process, port: u16) -> Recorder {
    let recorder = Recorder::attach(server, "--requests --no-tls-probes");
    (0..4).for_each(|_| finish(send(port, "/health")));
    recorder
}

/// Returns the text of the answer, and the time of the segments that are `wanted`.
fn slowest(path: &str, wanted: impl Fn(&Value) -> bool) -> (String, i64) {
    let question = format!("explain trace --slowest {path}");
    let answer = json(&question);
    let segments = answer["segments"].as_array().unwrap().iter();
    let dur = |segment: &Value| segment["dur"].as_i64().unwrap();
    assert_eq!(segments.clone().map(dur).sum::<i64>(), answer["dur"]);
    let text = run(&mut tracer(&question)).exited(0).stdout;
    (text, segments.filter(|it| wanted(it)).map(dur).sum())
}

fn a_full_pool_behind_an_acceptor() {
    let (mut server, port) = slow_server("pool");
    let recorder = attach(&server, port);
    let slow = [(); 2].map(|()| (send(port, "/slow"), server.facts()).0);
    finish(send(port, "/item"));
    slow.into_iter().for_each(finish);
    recorder.stop();

    let (text, queued) = slowest("/item", |it| {
        it["queue"] == "pool" && it["requests"][1]["name"] == "GET /slow" && it["comm"] == "worker"
    });
    assert!(queued >= MOST_OF_PLANTED, "{text}");
    assert!(text.contains("all 2 workers were busy with other requests (`GET /slow`)"), "{text}");
    let (text, own) = slowest("/slow", |it| it["comm"] == "worker" && it["queue"].is_null());
    assert!(own >= MOST_OF_PLANTED, "{text}");
}

fn a_handler_that_hogs_the_event_loop() {
    let (mut server, port) = slow_server("loop");
    let recorder = attach(&server, port);
    let report = send(port, "/report");
    server.facts();
    let item = send(port, "/item");
    server.tell("go on");
    [report, item].into_iter().for_each(finish);
    recorder.stop();

    let (text, behind) = slowest("/item", |it| {
        it["queue"] == "socket"
            && it["requests"][1]["name"] == "GET /report"
            && it["state"] == "running"
    });
    assert!(behind >= MOST_OF_PLANTED, "{text}");
    assert!(
        text.contains("in the socket's queue behind `GET /report`") && !text.contains("worker"),
        "{text}"
    );
    let (text, own) = slowest("/report", |it| {
        it["state"] == "running" && it["queue"].is_null() && it["inferred"] == false
    });
    assert!(own >= MOST_OF_PLANTED, "{text}");
}
