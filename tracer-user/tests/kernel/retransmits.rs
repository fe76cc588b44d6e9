//! Retransmits, against the count of the network namespace in which the packets are lost.

use serde_json::Value;

use crate::support::*;

tests! {
    those_of_the_scopes_connections_explain_the_waits_on_them,
    a_server_owns_what_it_accepts_and_a_request_knows_its_connection,
}

const REQUEST: i64 = 0;
const ANSWER: i64 = 1;

fn fields(event: &Row) -> Value {
    assert_eq!(event["name"], "tcp_retransmit");
    serde_json::from_str(event["fields"].as_str().unwrap()).unwrap()
}

fn explain(trace: &Trace, tid: i64, facts: &Facts) -> String {
    let start = trace.rows("traces")[0].int("ts");
    let [from, to] = ["from", "to"].map(|end| facts[end] - start);
    run(&mut tracer(&format!("explain trace --tid {tid} --from {from}ns --to {to}ns")))
        .exited(0)
        .stdout
}

/// Only the client is in the scope. The decoys are another namespace's loss, and one on another
/// connection between the same two programs.
fn those_of_the_scopes_connections_explain_the_waits_on_them() {
    let (mut lossy, facts) = Process::workload("lossy", &[]);
    let (mut stranger, _) = Process::workload("lossy", &[]);
    let (client, server) = (facts["pid"], lossy.ask("port")["result"]);
    let recorder = Recorder::start(&format!("-p {client}"));
    stranger.tell(&format!("read {ANSWER}"));
    // The first connection is older than the recording.
    let old = lossy.ask(&format!("read {ANSWER}"));
    lossy.ask("dial");
    let polled = lossy.ask(&format!("poll {ANSWER}"));
    let asked = lossy.ask(&format!("read {REQUEST}"));
    let beside = lossy.ask("beside");
    stranger.facts();
    let trace = recorder.stop();

    let events = trace.rows("events");
    assert_eq!(events.len() as i64, lossy.ask("count")["result"], "{events:?}");
    assert!(events.iter().all(|it| fields(it)["remote"] == format!("127.0.0.1:{server}")));
    for (facts, sender) in [(&old, "remote"), (&polled, "remote"), (&asked, "local")] {
        let mut during = events.iter().filter(|it| it.during(facts)).map(fields);
        let last = during.rfind(|it| it["sender"] == sender).expect(sender);
        assert_eq!(last["local"], format!("127.0.0.1:{}", facts["result"]));
        assert!(last["waiting_tids"][0] == client && last["cause"] == "timeout", "{last}");
        let mut ends = [facts["result"], server].map(|port| format!("127.0.0.1:{port}"));
        ends.rotate_left(usize::from(sender == "remote"));
        let said = format!(
            "While client {client} waited on the connection, TCP retransmitted from {} to {}",
            ends[0], ends[1]
        );
        let answer = explain(&trace, client, facts);
        assert!(answer.split("\n\n").next().unwrap().contains(&said), "{answer}");
    }
    assert!(events.iter().any(|it| it.during(&beside)));
    let answer = explain(&trace, client, &beside);
    assert!(!answer.contains("retransmit"), "{answer}");
    let findings = json("report trace")["findings"].to_string();
    // In a long trace, so few timeouts are not worth a finding.
    let end = trace.manifest["complete_until"].as_i64().unwrap();
    let is_brief = end - trace.rows("traces")[0].int("ts") < 10_000 * MS;
    assert!(findings.contains("TCP connections of client waited") || !is_brief, "{findings}");
}

fn a_server_owns_what_it_accepts_and_a_request_knows_its_connection() {
    let (mut lossy, facts) = Process::workload("lossy", &[]);
    let recorder = Recorder::attach(&lossy, REQUESTS);
    let port = lossy.ask("dial")["result"];
    lossy.ask(&format!("epoll {ANSWER}"));
    let trace = recorder.stop();

    let events = trace.rows("events");
    assert_eq!(events.len() as i64, lossy.ask("count")["result"], "{events:?}");
    let client = format!("127.0.0.1:{port}");
    let event = events.iter().find(|it| fields(it)["remote"] == client).unwrap();
    assert_eq!(trace.task(event, "task_id")["pid"], lossy.pid());
    assert_eq!(fields(event)["sender"], "local");
    assert!(!fields(event)["waiting_tids"].as_array().unwrap().contains(&facts["pid"].into()));

    let request = trace.requests("client")[0].int("request_id");
    let answer = run(&mut tracer(&format!("explain trace --request {request}"))).exited(0).stdout;
    let said = "While `GET /lost` waited on the connection, TCP retransmitted from";
    assert!(answer.contains(said) && answer.contains(&format!("to {client}")), "{answer}");
}
