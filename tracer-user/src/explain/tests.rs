use clap::Parser;
use serde_json::{Value, json};

use super::*;
use tracer_format::fixtures::{Stored, call, contained, request, run, stacks, task, wait};
use tracer_format::schema::State::Sleeping;
use tracer_format::schema::{
    Call, Clock, Nanos, Request, RequestId, Rows, Sample, Side, StackId, TaskId, Wait, WaitReason,
    WakeSource,
};

const MS: Nanos = 1_000_000;
const SECOND: Nanos = 1000 * MS;

/// Returns nine calls of 1 ms, 100 ms apart. The fifth also waits 80 ms for a thread of `db`.
fn rows() -> Rows {
    let mut rows = Rows {
        tasks: vec![task(1, 1, "server"), contained(task(2, 3, "worker\x1b[0m"), "aa", "db", None)],
        clocks: vec![Clock { ts: 0, realtime: 1_700_000_000 * SECOND, boottime: 0 }],
        runs: vec![
            run(1, 0, 0, 401 * MS, Sleeping),
            run(3, 1, 0, SECOND, Sleeping),
            run(1, 0, 481 * MS, SECOND, Sleeping),
        ],
        waits: vec![Wait {
            waker_task_id: Some(TaskId(3)),
            wake_source: Some(WakeSource::Task),
            ..wait(1, 401 * MS, 481 * MS, Some(WaitReason::Futex), 0)
        }],
        ..stacks(["checkpoint"])
    };
    rows.samples.extend((450..455).map(|ts| Sample {
        ts: ts * MS,
        cpu: 1,
        task_id: TaskId(3),
        event: "cycles".into(),
        period: 1,
        cpu_dur: Some(MS),
        stack_id: Some(StackId(1)),
        async_id: None,
    }));
    let dur = |n| Some(if n == 4 { 83 * MS } else { MS });
    rows.calls.extend((0..9).map(|n| call(n, 1, "handle(int)", n * 100 * MS, dur(n))));
    rows
}

fn explained(rows: Rows, flags: &str) -> Result<String> {
    #[derive(Parser)]
    struct Cli {
        #[command(flatten)]
        args: Args,
    }
    let stored = Stored::new(rows, SECOND, json!({}));
    let path = stored.path();
    let words = ["explain", path.to_str().unwrap()].into_iter().chain(flags.split_whitespace());
    let (args, mut out) = (Cli::try_parse_from(words)?.args, Vec::new());
    write(&args, &args.select.open()?, &mut out)?;
    Ok(String::from_utf8(out)?)
}

fn as_json(rows: Rows, flags: &str) -> Value {
    serde_json::from_str(&explained(rows, &format!("--format json {flags}")).unwrap()).unwrap()
}

#[test]
fn the_answer_is_a_sentence_in_which_names_are_escaped() {
    let text = explained(rows(), "--slowest handle").unwrap();
    let lines: Vec<_> = text.lines().collect();
    assert!(lines[0].starts_with("handle(int) took 83.0ms in server 1 from "), "{text}");
    assert!(lines[0].ends_with("as call 4; the median of 9 is 1.00ms."), "{text}");
    assert_eq!(
        lines[1],
        r"For 80.0ms (96%) it was waiting on a futex for worker\x1b[0m 3 in db, which was running checkpoint."
    );
    assert!(lines.len() == 7 && !text.contains('\x1b'), "{text}");
}

#[test]
fn json_has_the_promised_keys() {
    let found = as_json(rows(), "--call 4");
    assert_eq!(
        (&found["time"], &found["dur"]),
        (&json!("2023-11-14T22:13:20.4Z"), &json!(83 * MS))
    );
    let keys = [
        "start",
        "dur",
        "pid",
        "tid",
        "comm",
        "container",
        "state",
        "reason",
        "culprit",
        "functions",
    ];
    let segment = |n: usize| keys.map(|key| found["segments"][n].get(key).unwrap().clone());
    assert_eq!(json!(segment(0)), json!([0, MS, 1, 1, "server", null, "running", null, null, []]));
    assert_eq!(
        json!(segment(1)),
        json!([MS, 80 * MS, 2, 3, "worker\x1b[0m", "db", "running", null, null, ["checkpoint"]])
    );
    assert_eq!(found["segments"][1]["via"][0]["reason"], "futex");
    assert_eq!(explained(rows(), "--call 4 --format csv").unwrap().lines().count(), 4);
}

#[test]
fn vs_median_leads_with_what_typical_calls_did_not_do() {
    let found = as_json(rows(), "--slowest handle --vs-median");
    let lines = found["vs_median"].as_array().unwrap().iter();
    let lines: Vec<_> = lines
        .map(|line| json!([line["depth"], line["state"], line["extra"], line["typical"]]))
        .collect();
    assert_eq!(
        json!(lines),
        json!([[0, "blocked", 80 * MS, 0], [1, "running", 80 * MS, 0], [0, "running", 2 * MS, MS]])
    );
}

#[test]
fn a_moment_finds_the_call_that_was_under_way_or_else_a_thread() {
    for (moment, id) in [("200.5ms", 2), ("250ms", 4), ("2023-11-14T22:13:20Z", 4)] {
        assert_eq!(as_json(rows(), &format!("--at {moment}"))["call_id"], id, "{moment}");
    }
    let found = as_json(Rows { calls: Vec::new(), ..rows() }, "--at 250ms --pid 1");
    assert_eq!((&found["tid"], &found["dur"]), (&json!(1), &json!(750 * MS)));
}

#[test]
fn a_call_with_no_thread_of_its_own_is_unknown_throughout() {
    let mut rows = rows();
    rows.calls[4] = Call { own_thread: false, ..rows.calls[4].clone() };
    let segments = as_json(rows, "--call 4")["segments"].take();
    assert_eq!(segments.as_array().unwrap().len(), 1);
    assert_eq!((&segments[0]["state"], &segments[0]["dur"]), (&json!("unknown"), &json!(83 * MS)));
}

#[test]
fn what_cannot_be_explained_is_refused_with_a_remedy() {
    let mut unfinished = rows();
    unfinished.calls.push(call(9, 1, "stuck", 950 * MS, None));
    for (flags, expected) in [
        ("--slowest hnadle", "there are calls of handle(int), stuck"),
        ("--slowest stuck", "no call of stuck was seen to end"),
        ("--call 9", "try --tid 1 --from 950000000ns"),
        ("--call 77", "there is no call 77"),
        ("--tid 2", "no thread 2"),
        ("--at 5s", "outside the trace"),
        ("--slowest handle --pid 2", "no probed calls of the chosen tasks"),
        ("--slowest handle --from 400ms --to 450ms --vs-median", "no typical call"),
        ("--call 1 --tid 1", "cannot be used with"),
    ] {
        let error = format!("{:#}", explained(unfinished.clone(), flags).unwrap_err());
        assert!(error.contains(expected), "{flags}: {error}");
    }
}

const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

/// Returns the same, with each call as a request. The fifth waits for a query of `db`.
fn with_requests() -> Rows {
    let mut rows = rows();
    for Call { call_id, ts, dur, .. } in std::mem::take(&mut rows.calls) {
        rows.requests.push(request(
            call_id.0,
            1,
            Side::Server,
            "GET /users/{id}",
            ts,
            ts + dur.unwrap(),
        ));
    }
    rows.requests[4].otel_trace_id = Some(TRACE_ID.into());
    rows.requests[4].queue_dur = Some(MS);
    rows.waits[0].reason = Some(WaitReason::Io);
    let query = |id, task, side| request(id, task, side, "UPDATE \x1b[0m", 401 * MS, 481 * MS);
    rows.requests
        .push(Request { peer_request_id: Some(RequestId(11)), ..query(10, 1, Side::Client) });
    rows.requests.push(query(11, 3, Side::Server));
    rows
}

#[test]
fn a_request_is_explained_by_its_route_its_id_or_its_trace() {
    let text = explained(with_requests(), "--slowest /users/42?x=1").unwrap();
    let lines: Vec<_> = text.lines().collect();
    assert!(lines[0].starts_with("GET /users/{id} took 83.0ms in server 1 from "), "{text}");
    assert!(lines[0].ends_with("as request 4; the median of 9 is 1.00ms."), "{text}");
    assert_eq!(
        lines[1..3],
        [
            r"For 80.0ms (96%) it was waiting for the answer to `UPDATE \x1b[0m` from worker\x1b[0m 3 in db, which was running checkpoint.",
            "First it spent 1.00ms (1%) in the socket's queue."
        ]
    );
    assert!(!text.contains('\x1b'), "{text}");
    let parent = format!("--otel-trace 00-{}-00f067aa0ba902b7-01", TRACE_ID.to_uppercase());
    for flags in ["--request 4", &format!("--otel-trace {TRACE_ID}"), &parent, ""] {
        assert_eq!(as_json(with_requests(), flags)["request_id"], 4, "{flags}");
    }
    assert!(explained(with_requests(), "").unwrap().starts_with("Nothing stands out in "));
}

#[test]
fn a_request_that_is_not_there_is_refused_with_a_remedy() {
    for (flags, expected) in [
        ("--slowest /usres/1", "there is no request `/usres/1`; there are `GET /users/{id}`"),
        ("--request 77", "there is no request 77"),
        ("--otel-trace 12", "32 hexadecimal digits"),
        (&format!("--otel-trace {}", "0".repeat(32)), "no request has the trace id"),
        ("--request 4 --call 4", "cannot be used with"),
    ] {
        let error = format!("{:#}", explained(with_requests(), flags).unwrap_err());
        assert!(error.contains(expected), "{flags}: {error}");
    }
}
