//! Links between the requests of real services. A request's length gives its number, which the calls
//! that are made for it repeat.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use crate::request_servers::{load, service};
use crate::servers::{as_nobody, servers};
use crate::shapes::SOURCES;
use crate::support::*;

tests! {
    an_event_loop_gives_no_child_the_wrong_parent,
    a_proxy_under_load_gives_each_child_its_parent,
    translated_addresses_are_linked,
}

fn record_all() -> Recorder {
    Recorder::start(&format!("-a --classes sched --buffer-size 32M {REQUESTS}"))
}

/// Returns each client's row that has a parent, with that parent.
pub fn families(trace: &Trace) -> Vec<(Row, Row)> {
    let servers = trace.requests("server").into_iter().map(|row| (row.int("request_id"), row));
    let servers = BTreeMap::from_iter(servers);
    let family =
        |child: Row| Some((child.clone(), servers[&child["parent_request_id"].as_i64()?].clone()));
    trace.requests("client").into_iter().filter_map(family).collect()
}

/// Asserts that every child is longer than its parent by the same number of bytes.
#[track_caller]
fn assert_same_numbers(families: &[(Row, Row)]) {
    let growth = |(child, parent): &(Row, Row)| child.int("bytes_out") - parent.int("bytes_in");
    for family in families {
        assert_eq!(growth(family), growth(&families[0]), "{family:?}\n{:?}", families[0]);
    }
}

fn an_event_loop_gives_no_child_the_wrong_parent() {
    let (_backend, port) = service("node", "sleepy.js", "");
    let (_relay, port) = service("node", "relay.js", &port.to_string());
    let recorder = record_all();
    load(port, [100, 10], |user, round| format!("/delaying?{}", "x".repeat(1 + 10 * user + round)));
    load(port, [100, 5], |user, round| format!("/straight?{}", "x".repeat(1 + 5 * user + round)));
    load(port, [1, 200], |_, round| format!("/straight?{}", "x".repeat(1 + round)));
    let trace = recorder.stop();

    let children =
        trace.requests("client").into_iter().filter(|it| it["name"] == "GET /sleep/{id}/child");
    assert_eq!(children.count(), 1700);
    let families = families(&trace);
    assert!(
        families.iter().all(|(child, _)| child["name"] == "GET /sleep/{id}/child"),
        "{families:?}"
    );
    assert_same_numbers(&families);
    assert!(!families.is_empty(), "even a request that is served alone has no child");
}

fn a_proxy_under_load_gives_each_child_its_parent() {
    let _servers = servers();
    let (_backend, backend) = service("python3", "sleepy.py", "");
    let port = free_port();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|name| format!("{name}_temp_path temporary;")).concat();
    let pass = format!("proxy_pass http://127.0.0.1:{backend};");
    let server = format!("server {{ listen 127.0.0.1:{port}; location / {{ {pass} }} }}");
    let settings = format!(
        "daemon off; pid nginx.pid; events {{}} http {{ access_log off; {temporary} {server} }}"
    );
    fs::write("nginx.conf", settings).unwrap();
    let _nginx = Process::spawn(&mut as_nobody("usr/sbin/nginx -p $PWD -c nginx.conf -e stderr"));
    wait_until("nginx listens", || fs::exists("nginx.pid").unwrap());

    let recorder = record_all();
    // The header makes a request's length its number, while all have the same target.
    let path = |user, round| {
        format!("/sleep/3 HTTP/1.1\r\nNumber: {}\r\nRest:", "x".repeat(1 + 50 * user + round))
    };
    load(port.into(), [4, 50], path);
    let trace = recorder.stop();
    trace.assert_linked();
    let families = families(&trace);
    assert_same_numbers(&families);
    assert!(families.len() >= 180, "only {} of 200 have a parent", families.len());
}

fn translated_addresses_are_linked() {
    need_program("iptables");
    need_program("curl");
    let script = format!(
        "ip link set lo up
        mkfifo input output
        python3 {SOURCES}/services/sleepy.py <> input > output &
        IFS== read -r _ port < output
        iptables -t nat -A OUTPUT -p tcp --dport 80 -j DNAT --to 127.0.0.1:$port || exit 77
        iptables -t nat -A POSTROUTING -p tcp -j SNAT --to 127.0.0.9:20000-20100
        for round in 1 2 3; do curl -s --noproxy '*' http://127.0.0.2/sleep/1 http://127.0.0.2/sleep/2; done
        kill $!"
    );
    let recorder = record_all();
    let output = run(Command::new("unshare").args(["--net", "sh", "-ec", &script]));
    if output.code == Some(77) {
        skip("this kernel cannot translate addresses");
    }
    output.exited(0);
    let trace = recorder.stop();
    let (clients, servers) = (trace.requests("client"), trace.requests("server"));
    assert_eq!(clients.len(), 6);
    assert_eq!(clients[0]["remote"], "127.0.0.2:80");
    assert!(servers[0]["remote"].as_str().unwrap().starts_with("127.0.0.9:"), "{servers:?}");
    trace.assert_linked();
}
