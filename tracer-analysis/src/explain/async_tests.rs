use serde_json::{Value, json};

use super::*;
use crate::script::{MS, Readied, Script, go};
use tracer_format::schema::{AsyncId, Nanos};

const END: Nanos = 1000 * MS;
const FIRST: Question = Question::AsyncTask { id: AsyncId(1), at: None };
const HANDLER: &str = "main.item; net/http.HandlerFunc.ServeHTTP; net/http.(*conn).serve";

fn script() -> Script {
    let mut script = Script::new(&["app", "app", "backend"]);
    script.joins_process(1, 1..3);
    script
}

/// Returns the lines of goroutine 1's tree, the headline's time in garbage collection, and the JSON.
fn explained(script: &Script) -> (Vec<String>, Option<CollectionTime>, Value) {
    let (_stored, selection) = script.open(END);
    let answer = explain(&selection, &FIRST).unwrap();
    let PathSummary { tree, headline, .. } = answer.summary().unwrap().path.unwrap();
    let text = |line: &Line| {
        let place = line.place.as_ref().map_or("-", |it| &it.0);
        format!("{} {} | {} | {place}", line.depth, tree.thread_label(line), tree.state_label(line))
    };
    let lines = tree.lines.iter().map(text).collect();
    (lines, headline.collection, serde_json::to_value(answer).unwrap())
}

#[test]
fn a_goroutine_is_not_named_after_a_function_in_c() {
    let mut script = script();
    script.carries(1, go(1, 1), 0..800 * MS).name = Some("runtime.main".into());
    script.samples_task(1, go(1, 1), 0..100 * MS, "main.work; main.main; runtime.main");
    script.samples_task(1, go(1, 1), 100 * MS..800 * MS, "_cgo_sys_thread_start");
    let (lines, ..) = explained(&script);
    assert!(lines[0].starts_with("0 goroutine 1 (main."), "{lines:?}");
}

#[test]
fn the_tasks_that_starve_a_runtime_share_a_line_and_are_its_culprits() {
    let mut script = script();
    script.parks(go(1, 1), 0..0, "sleep", Readied::Timer);
    script.is_ready_until(800 * MS);
    for number in 2..10 {
        let time = (number - 2) as Nanos * 100 * MS..(number - 1) as Nanos * 100 * MS;
        script.carries(1, go(1, number), time.clone()).name = Some("main.start.func1".into());
        let frames =
            "crypto/sha256.block; main.hash; main.resize; main.start.func1; runtime.goexit";
        script.samples_task(1, go(1, number), time, frames);
    }
    let (lines, collection, json) = explained(&script);
    assert!(collection.is_none());
    assert_eq!(
        lines,
        [
            "0 goroutine 1 | in the runtime's queue | -",
            "1 8 goroutines (main.resize) | running | main.hash < main.resize < main.start.func1"
        ]
    );
    let keys =
        ["async_id", "tid", "state", "reason", "queue", "culprit", "culprit_async_id", "via"];
    let (own, culprit) = (go(1, 1).0, "goroutine 2 (main.start.func1)");
    assert_eq!(
        json!(keys.map(|key| &json["segments"][0][key])),
        json!([own, null, "runq", "runtime", "runtime", culprit, go(1, 2).0, []])
    );
}

#[test]
fn the_goroutine_of_a_library_that_reads_an_answer_is_shown_as_its_caller() {
    let mut script = script();
    let asking = format!("select: runtime.selectgo; net/http.(*persistConn).roundTrip; {HANDLER}");
    script.parks(go(1, 1), 0..800 * MS, &asking, Readied::Task(go(1, 2)));
    let reading = "net: runtime.netpollblock; net/http.(*persistConn).readLoop";
    script.parks(go(1, 2), 0..800 * MS, reading, Readied::Thread(3));
    script.carries(1, go(1, 2), 800 * MS..801 * MS).name =
        Some("net/http.(*persistConn).readLoop".into());
    script.rows.async_waits[0].dur += MS;
    let (lines, _, json) = explained(&script);
    assert_eq!(
        lines[..2],
        [
            "0 goroutine 1 (main.item) | waiting on the network | main.item",
            "1 backend 3 | running | -"
        ]
    );
    assert_eq!(json["segments"][0]["via"][1]["async_id"], go(1, 2).0);
}

#[test]
fn pauses_and_assists_add_up_to_garbage_collection() {
    let mut script = script();
    script.parks(go(1, 1), 0..100 * MS, "gc", Readied::Timer);
    script.carries(1, go(1, 1), 100 * MS..END);
    let assist = format!("runtime.scanobject; runtime.gcAssistAlloc; runtime.mallocgc; {HANDLER}");
    script.samples_task(1, go(1, 1), 100 * MS..325 * MS, &assist);
    script.samples_task(1, go(1, 1), 330 * MS..END, HANDLER);
    let CollectionTime { waiting, working } = explained(&script).1.unwrap();
    assert!(waiting == 100 * MS && working.abs_diff(230 * MS) < 10, "{waiting} {working}");
}

#[test]
fn a_number_that_several_processes_have_is_no_subject() {
    let mut script = script();
    script.carries(1, go(1, 1), 0..END);
    script.carries(3, go(3, 1), 0..END);
    let (_stored, selection) = script.open(END);
    let error = explain(&selection, &FIRST).err().unwrap().to_string();
    assert!(error.ends_with("100000000001 (pid 1), 300000000001 (pid 3)"), "{error}");
    let whole = Question::AsyncTask { id: go(3, 1), at: None };
    assert_eq!(explain(&selection, &whole).unwrap().pid, Some(3));
}
