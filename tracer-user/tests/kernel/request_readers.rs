//! What the readers, the triggers and `top` make of a real server's requests.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use crate::exports::imported;
use crate::shapes::SOURCES;
use crate::support::*;

tests! {
    a_slow_request_and_one_that_hangs_each_make_an_incident,
    parts_and_a_killed_recorder_have_each_request_once,
    top_shows_each_route_and_one_that_hangs,
    timelines_link_each_client_to_its_server,
    a_routes_profile_has_only_its_own_work,
}

const FLAGS: &str = "-a --requests --no-tls-probes";

struct Server {
    process: Process,
    port: u16,
}

impl Server {
    fn start(kind: &str) -> Self {
        need_program("/usr/bin/python3");
        let script = format!("{SOURCES}/routes.py");
        let mut process =
            Process::spawn(Command::new("/usr/bin/python3").args(["-B", &script, kind]));
        Self { port: process.facts()["port"] as u16, process }
    }
}

fn send(port: u16, path: &str) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
    stream
}

fn get(port: u16, path: &str) {
    let (mut stream, mut answer) = (send(port, path), [0; 38]);
    stream.read_exact(&mut answer).unwrap();
    assert!(answer.starts_with(b"HTTP/1.1 200") && answer.ends_with(b"\r\n\r\n"));
}

/// Returns the name, the count and the unanswered ones of each of the server's rows.
fn served(trace: &str) -> Value {
    let mut rows = json(&format!("report {trace} --by request")).as_array().unwrap().clone();
    rows.retain(|row| row["side"] == "server" && row["comm"] == "python3");
    rows.sort_by_key(|row| row["name"].to_string());
    rows.iter().map(|row| json!([row["name"], row["count"], row["unanswered"]])).collect()
}

fn a_slow_request_and_one_that_hangs_each_make_an_incident() {
    run(&mut tracer("record -a --flight 1s --trigger request:*>1s"))
        .exited(2)
        .says(&["add --requests"]);
    let server = Server::start("threads");
    let rules = "--trigger request:*/slow>200ms --trigger request:*/hang>200ms";
    let mut recorder = Recorder::start(&format!("{FLAGS} --flight 2s {rules}"));
    get(server.port, "/cart");
    get(server.port, "/slow");
    recorder.wait_for("an incident", || members("incident").len() == 1);
    let _hung = send(server.port, "/hang");
    recorder.wait_for("a second incident", || members("incident").len() == 2);
    recorder.stop_series().says(&["fired: GET /slow took", "fired: GET /hang had no answer after"]);

    assert_eq!(members("incident").len(), 2);
    for (path, name, ended) in
        [("trace/incident-1", "GET /slow", "response"), ("trace/incident-2", "GET /hang", "cut")]
    {
        let incident = Trace::complete(path);
        let summary = &incident.manifest["incident"];
        let trigger = &summary["triggers"][0];
        assert!(summary["fired"] == 1 && trigger["request"] == name, "{summary}");
        let mut rows = incident.rows("requests");
        rows.retain(|row| row["request_id"] == trigger["request_id"]);
        let facts = rows.iter().map(|row| json!([row["name"], row["side"], row["ended"]]));
        assert_eq!(Value::from_iter(facts), json!([[name, "server", ended]]));
    }
    run(&mut tracer("redact trace -o copy")).exited(0);
    let leaks = run(Command::new("grep").args(["-rlE", "/slow|/hang", "copy"]));
    assert_eq!(leaks.stdout, "");
    assert!(!format!("{:?}", Trace::complete("copy/incident-1").rows("marks")).contains("slow"));
}

fn parts_and_a_killed_recorder_have_each_request_once() {
    need_program("duckdb");
    let server = Server::start("threads");
    let mut recorder = Recorder::start(&format!("{FLAGS} --rotate 200ms --flush-interval 50ms"));
    let _hung = send(server.port, "/hang");
    for _ in 0..3 {
        get(server.port, "/slow");
        let parts = members("part").len();
        recorder.wait_for("a new part", || members("part").len() > parts);
    }
    recorder.catch_up();
    recorder.signal(Signal::KILL);
    recorder.finish();

    run(&mut tracer("check trace")).exited(0);
    run(&mut tracer("compact trace -o copy")).exited(0);
    let sql = "SELECT name, count(*) AS n, count(seen_dur) AS cut FROM requests WHERE side = 'server' GROUP BY 1 ORDER BY 1";
    for trace in ["trace", "copy"] {
        assert_eq!(served(trace), json!([["GET /hang", 1, 1], ["GET /slow", 3, 0]]));
        let rows = run(tracer("query --format csv").args([sql, trace])).exited(0).stdout;
        assert_eq!(rows, "name,n,cut\nGET /hang,1,1\nGET /slow,3,0\n");
    }
    let hung = json("report trace --by request")[0]["longest_unanswered"].as_i64();
    assert!(hung > Some(600 * MS), "{hung:?}");
}

fn top_shows_each_route_and_one_that_hangs() {
    run(&mut tracer("top --by request")).exited(2).says(&["--requests"]);
    let server = Server::start("threads");
    let script = format!("exec {} top {FLAGS} --by request -i 200ms > screen", tracer_path());
    let _top = Process::spawn(Command::new("sh").args(["-c", &script]));
    let has_row = |words: &[&str]| {
        let screen = std::fs::read_to_string("screen").unwrap_or_default();
        screen.lines().any(|line| words.iter().all(|word| line.contains(word)))
    };
    wait_until("the route is shown", || {
        get(server.port, "/cart");
        has_row(&["GET /cart", "server", "python3"])
    });
    let _hung = send(server.port, "/hang");
    wait_until("the hang is shown", || has_row(&["GET /hang", "server", ">="]));
}

/// Records 20 requests from each of two clients of `/cart` and two of `/search`.
fn record_both_routes(servers: &[Server]) -> Trace {
    let recorder = Recorder::start(&format!("{FLAGS} -e cpu-clock -F 999"));
    for &Server { port, .. } in servers {
        let clients = ["/cart", "/search", "/cart", "/search"]
            .map(|path| std::thread::spawn(move || (0..20).for_each(|_| get(port, path))));
        clients.into_iter().for_each(|client| client.join().unwrap());
    }
    recorder.stop()
}

fn timelines_link_each_client_to_its_server() {
    let rows = record_both_routes(&[Server::start("loop")]).rows("requests");
    let ints = |row: &Value| ["a", "b"].map(|key| row[key].as_i64().unwrap());
    let durations =
        BTreeSet::from_iter(rows.iter().map(|it| [it.int("request_id"), it.int("dur")]));
    let clients = rows.iter().filter(|row| row["side"] == "client");
    let links =
        BTreeSet::from_iter(clients.map(|it| [it.int("request_id"), it.int("peer_request_id")]));
    assert_eq!([durations.len(), links.len()], [160, 80]);
    for (format, prefix) in [("perfetto", "debug"), ("chrome", "args")] {
        let id = |slice| format!("extract_arg({slice}.arg_set_id, '{prefix}.request_id')");
        let slices =
            format!("select {} as a, dur as b from slice s where name glob 'GET /*'", id("s"));
        let flows = format!(
            "select {} as a, {} as b from flow join slice o on o.id = slice_out \
             join slice i on i.id = slice_in where o.name glob 'GET /*'",
            id("o"),
            id("i")
        );
        let found = imported(&format!("--format {format}"), [&slices, &flows]);
        let found =
            found.map(|rows| BTreeSet::from_iter(rows.as_array().unwrap().iter().map(ints)));
        assert!(found[0] == durations && found[1] == links, "{format}: {found:?}");
    }
}

fn a_routes_profile_has_only_its_own_work() {
    let kinds = ["threads", "pool", "loop"];
    let servers = kinds.map(Server::start);
    record_both_routes(&servers);
    for (kind, server) in kinds.into_iter().zip(&servers) {
        let flags = format!("export trace --format folded -o - --pid {}", server.process.pid());
        let [all, own] = [&[][..], &["--within", "GET /cart"]]
            .map(|within| run(tracer(&flags).args(within)).exited(0));
        let time = |profile: &Output, function| {
            let lines = profile.stdout.lines().filter(|line| line.contains(function));
            lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<i64>().unwrap()).sum::<i64>()
        };
        assert!(time(&all, "total_cart") > 0 && time(&all, "rank_results") > 0, "{kind}: {all:?}");
        assert_eq!(time(&own, "rank_results"), 0, "{kind}");
        // On an event loop, work between one route's read and the other's answer may be either's.
        let share = if kind == "loop" { 4 } else { 1 };
        assert!(time(&own, "total_cart") >= time(&all, "total_cart") / share, "{kind}: {own:?}");
        own.says(&["40 requests took"]);
    }
}
