//! The parents of the requests that async tasks make, with a hundred requests at once. A request's
//! length gives its number, which the calls that are made for it repeat.

use std::collections::BTreeMap;
use std::process::Command;

use crate::goroutine_ids::build_go;
use crate::request_links::families;
use crate::request_servers::load;
use crate::support::*;

tests! {
    a_goroutine_gives_its_own_calls_their_parent,
    with_async_so_do_the_goroutines_that_work_for_it,
    so_do_those_of_the_newest_go,
    so_do_the_tasks_of_tokio,
}

const USERS: usize = 100;
const ROUNDS: usize = 2;
const GO_WAYS: [&str; 6] = ["direct", "client", "fan", "fanclient", "pooled", "unawaited"];

fn serve(command: &mut Command) -> (Process, i64) {
    let mut process = Process::spawn(command);
    let port = process.facts()["port"];
    (process, port)
}

pub fn ask(port: i64, way: &str) {
    load(port, [USERS, ROUNDS], |user, round| {
        format!("/{way}?{}", "x".repeat(1 + ROUNDS * user + round))
    });
}

/// Asserts that no parent is wrong, and returns the percentage of each way's calls that have one.
pub fn percent_with_parents<const N: usize>(trace: &Trace, ways: [&str; N]) -> [usize; N] {
    let (clients, mut found) = (trace.requests("client"), BTreeMap::new());
    let calls = |way: &str| {
        let name = format!("GET /for/{way}");
        clients.iter().filter(move |row| row["name"] == name)
    };
    let servers = trace.requests("server");
    for (child, parent) in families(trace) {
        let way = &parent["name"].as_str().unwrap()["GET /".len()..];
        let shortest_call = calls(way).map(|row| row.int("bytes_out")).min().unwrap();
        let alike = servers.iter().filter(|row| row["name"] == parent["name"]);
        let shortest = alike.map(|row| row.int("bytes_in")).min().unwrap();
        assert!(
            child["name"] == format!("GET /for/{way}")
                && child.int("bytes_out") - shortest_call == parent.int("bytes_in") - shortest,
            "{child:?}\n{parent:?}"
        );
        *found.entry(way.to_owned()).or_insert(0) += 1;
    }
    let percents = ways.map(|way| 100 * found.get(way).unwrap_or(&0) / calls(way).count());
    eprintln!("{ways:?}: {percents:?}");
    percents
}

fn record_go(go: &str, flags: &str) -> [usize; 6] {
    build_go(go, "", "services/fanning.go");
    let (_backend, port) = serve(&mut Command::new("./fanning"));
    let (front, port) = serve(Command::new("./fanning").arg(port.to_string()));
    // The goroutines of a new connection are created by a handler, and seem to be its helpers.
    ask(port, "fanclient");
    let recorder = Recorder::attach(&front, &format!("--buffer-size 64M {REQUESTS} {flags}"));
    GO_WAYS.iter().for_each(|way| ask(port, way));
    percent_with_parents(&recorder.stop(), GO_WAYS)
}

fn a_goroutine_gives_its_own_calls_their_parent() {
    assert_eq!(record_go("go", "")[0], 100);
}

fn assert_helpers_count(go: &str) {
    let [direct, others @ .., _, _] = record_go(go, "--async");
    assert!(direct == 100 && others.iter().all(|&percent| percent >= 70));
}

fn with_async_so_do_the_goroutines_that_work_for_it() {
    assert_helpers_count("go");
}

fn so_do_those_of_the_newest_go() {
    need_full();
    assert_helpers_count(&format!("{}/go", conda("go-nocgo=1.26")));
}

fn so_do_the_tasks_of_tokio() {
    crate::tokio::build::build("asking", "dev");
    build_go("go", "", "services/fanning.go");
    let (_backend, port) = serve(&mut Command::new("./fanning"));
    let (front, port) = serve(Command::new("./asking").arg(port.to_string()));
    let ways = ["direct", "spawned", "client", "pooled"];
    ask(port, "client");
    let recorder = Recorder::attach(&front, &format!("--buffer-size 64M {REQUESTS} --async"));
    ways.iter().for_each(|way| ask(port, way));
    let [direct, spawned, client, _] = percent_with_parents(&recorder.stop(), ways);
    assert!(direct >= 95 && spawned >= 70 && client >= 70);
}
