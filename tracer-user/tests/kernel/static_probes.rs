//! Static probes, as marks and as spans.

use serde_json::json;

use crate::support::*;

tests! {
    marks_have_arguments_and_raise_the_semaphore,
    spans_nest_on_a_thread,
    spans_with_ids_cross_threads,
}

fn start(flag: &str, names: &str) -> (Process, Recorder) {
    let process = Process::workload("noted", &[]).0;
    let probe = format!("{flag} usdt:{}:shop:{names}", workload("noted"));
    let recorder = Recorder::attach(&process, &probe);
    (process, recorder)
}

fn marks_have_arguments_and_raise_the_semaphore() {
    let (mut process, recorder) = start("--probe", "gauge");
    assert_eq!(process.ask("listeners")["result"], 1);
    let hit = process.ask("gauge 3");
    let marks = recorder.stop().of("marks", process.pid());
    assert_eq!(process.ask("listeners")["result"], 0);

    assert!(
        marks.iter().all(|mark| mark["text"] == "shop:gauge" && mark.during(&hit)),
        "{marks:?}"
    );
    let args: Vec<_> = marks.iter().map(|mark| mark["args"].clone()).collect();
    assert_eq!(args, [-1, 0, 1].map(|n| json!([n, -7, -300, 255, 42])));
}

fn spans_nest_on_a_thread() {
    let (mut process, recorder) = start("--span", "open,close");
    process.ask("nested 3");
    let calls = recorder.stop().of("calls", process.pid());
    assert_eq!(calls.len(), 3);
    for (call, id) in calls.iter().zip(1..) {
        assert!(call["args"] == json!([id, 10 * id]) && call["depth"] == id - 1, "{call:?}");
        assert!(call["ended"] == "return" && call["retval"].is_null(), "{call:?}");
        assert!(call.int("dur") >= 20 * MS && call.int("cpu_dur") < call.int("dur"), "{call:?}");
    }
    assert!(calls.windows(2).all(|pair| pair[0].end() > pair[1].end()));
}

fn spans_with_ids_cross_threads() {
    let (mut process, recorder) = start("--span", "open,close:id");
    let closer = process.ask("handed 3")["result"];
    let trace = recorder.stop();
    let calls = trace.of("calls", process.pid());
    assert!(calls.len() == 4 && calls[3]["ended"] == "cut", "{calls:?}");
    for (call, id) in calls[..3].iter().zip(1..) {
        assert!(call["args"] == json!([id, 10 * id]) && call["cpu_dur"].is_null(), "{call:?}");
        assert_eq!(trace.task(call, "end_task_id")["tid"], closer);
    }
    assert!(calls[..3].windows(2).all(|pair| pair[0].end() < pair[1].end()));
}
