//! String arguments of functions, static probes and spans.

use std::fs;

use serde_json::{Value, json};

use crate::servers::{PG_BIN, as_nobody, postgres, servers};
use crate::support::*;

tests! {
    a_functions_strings_are_kept_whatever_they_point_to,
    marks_and_spans_have_strings,
    a_go_string_is_a_pointer_and_a_length,
}

pub mod portable {
    use super::*;

    tests! {
        strings_of_long_calls_outlive_a_killed_recorder,
        a_query_is_kept_without_its_password_and_redact_removes_it,
    }
}

fn start(flags: &str) -> (Process, Recorder) {
    let process = Process::workload("noted", &[]).0;
    let recorder = Recorder::attach(&process, &flags.replace('@', &workload("noted")));
    (process, recorder)
}

fn text_args(mut rows: Vec<Row>) -> Vec<Value> {
    rows.sort_by_key(|row| row.int("ts"));
    rows.iter().map(|row| row["text_args"].clone()).collect()
}

/// What the command `labels` passes: a C string, and one with a length.
fn labels() -> [Value; 6] {
    let long = "x ".repeat(256);
    [
        json!(["plain", "cou"]),
        json!(["[null]", ""]),
        json!(["[unreadable]", "[unreadable]"]),
        json!(["a\u{fffd}b", "token=***"]),
        json!([format!("{long}…"), format!("{long}…")]),
        json!([long, long]),
    ]
}

fn a_functions_strings_are_kept_whatever_they_point_to() {
    let (mut process, recorder) = start("--probe @:label --args int,str,str+len");
    process.ask("labels");
    let calls = recorder.stop().of("calls", process.pid());
    for (call, number) in calls.iter().zip(1..) {
        assert!(call["args"][0] == number && !call["dur"].is_null(), "{call:?}");
    }
    assert_eq!(text_args(calls), labels());
    let settings = &manifest("trace")["settings"];
    assert!(settings["args"] == 4 && settings["arg_types"] == "int,str,str+len", "{settings}");
}

fn marks_and_spans_have_strings() {
    let (mut process, recorder) =
        start("--probe usdt:@:shop:label --span usdt:@:shop:label,close:id --args int,str,str+len");
    process.ask("labels");
    let trace = recorder.stop();
    assert_eq!(text_args(trace.of("marks", process.pid())), labels());
    assert_eq!(text_args(trace.of("calls", process.pid())), labels());
}

fn strings_of_long_calls_outlive_a_killed_recorder() {
    let (mut process, mut recorder) = start(
        "--probe @:label --probe @:linger --args int,str --min-duration 500ms --flush-interval 50ms",
    );
    process.ask("linger 600");
    process.tell("linger 1000000");
    let texts = || {
        let sql = "SELECT text_args[1] AS text FROM calls WHERE function = 'linger' ORDER BY ts";
        let mut query = tracer("query --format json");
        serde_json::from_str::<Value>(&run(query.args([sql, "trace"])).exited(0).stdout).unwrap()
    };
    let expected = json!([{ "text": "600 ms" }, { "text": "1000000 ms" }]);
    let later = now() + 2500 * MS;
    recorder.wait_for("a scan has found the open call", || {
        manifest("trace")["complete_until"].as_i64() > Some(later)
    });
    recorder.signal(Signal::KILL);
    recorder.finish();
    assert_eq!(texts(), expected);
}

fn a_go_string_is_a_pointer_and_a_length() {
    let mut process = crate::go::start();
    let recorder =
        Recorder::attach(&process, "--probe ./goroutines:main.run_command --args str,int");
    process.ask("grow 3");
    let calls = recorder.stop().rows("calls");
    assert!(calls[0]["args"][1] == 4 && calls[0]["args"][2] == 3, "{calls:?}");
    assert_eq!(text_args(calls), [json!(["grow"])]);
}

fn a_query_is_kept_without_its_password_and_redact_removes_it() {
    let _servers = servers();
    let postgres = postgres();
    let span = format!("--span usdt:disk/{PG_BIN}/postgres:postgresql:query__start,query__done");
    let mut recorder = Recorder::attach(&postgres, &format!("{span} --args str --stream"));
    let mut psql = as_nobody(&format!("{PG_BIN}/psql -h $PWD -U tester -XqAt postgres"));
    let queries = ["SELECT 'café', 1 + 1", "ALTER ROLE tester PASSWORD 'hunter2x'"];
    run(psql.args(queries.map(|query| ["-c", query]).concat())).exited(0);
    recorder.signal(Signal::INT);
    let stream = recorder.finish().exited(0).stdout;

    let expected = [json!([queries[0]]), json!(["ALTER ROLE tester PASSWORD ***"])];
    assert_eq!(text_args(Trace::complete("trace").rows("calls")), expected);
    run(&mut tracer("export trace --format chrome -o chrome.json")).exited(0);
    for text in [stream, fs::read_to_string("chrome.json").unwrap()] {
        assert!(text.contains("ALTER ROLE tester") && !text.contains("hunter2x"));
    }
    run(&mut tracer("redact trace -o shared")).exited(0);
    assert_eq!(text_args(Trace::complete("shared").rows("calls")), [Value::Null, Value::Null]);
}
