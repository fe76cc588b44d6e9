//! Runs the command on a small trace whose every answer can be worked out by hand.

mod binaries;
mod calls;
mod containers;
mod night;
mod requests;
mod summary;

use std::path::Path;

use clap::Parser;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::command::{Args, write};
use super::html;
use tracer_format::fixtures::{self, Stored, call, contained, gap, run, task, wait};
use tracer_format::schema::WaitReason::{Futex, Poll, Sleep};
use tracer_format::schema::*;
use tracer_format::store::{Cost, Writer};

/// `make` (1) starts `cc` (2), whose thread `idler` (3) never runs. `sshd` (9) is out of scope.
fn rows() -> Rows {
    let child = |tid, comm| Task { parent_process_id: Some(ProcessId(1)), ..task(2, tid, comm) };
    let woken_by = |id, wait| Wait {
        waker_task_id: Some(TaskId(id)),
        wake_source: Some(WakeSource::Task),
        ..wait
    };
    let sample = |ts, stack_id| Sample {
        ts,
        cpu: 0,
        task_id: TaskId(2),
        event: "cpu-clock".into(),
        period: 10,
        cpu_dur: Some(10),
        stack_id,
        async_id: None,
    };
    let functions = ["parse", "parse", "main"].map(Name::from).to_vec();
    Rows {
        tasks: vec![task(1, 1, "make"), child(2, "cc"), child(3, "idler"), task(9, 9, "sshd")],
        runs: vec![
            run(1, 0, 0, 100, State::Sleeping),
            run(2, 0, 100, 200, State::Running),
            run(2, 0, 200, 400, State::Sleeping),
            run(2, 0, 600, 900, State::Exited),
            run(1, 0, 950, 1000, State::Running),
        ],
        waits: vec![
            Wait { state: State::New, ..wait(2, 60, 100, None, 40) },
            wait(2, 400, 600, Some(Sleep), 5),
            Wait { runq_dur: None, cut: true, ..wait(3, 60, 900, Some(Poll), 0) },
            woken_by(9, wait(1, 100, 950, Some(Futex), 10)),
        ],
        forks: vec![Fork { ts: 60, task_id: TaskId(1), child_task_id: TaskId(2) }],
        exits: vec![Exit {
            ts: 900,
            task_id: TaskId(2),
            code: None,
            signal: Some(11),
            thread_cpu_dur: None,
            process_exit: true,
            process_cpu_dur: None,
            max_rss: None,
        }],
        stacks: vec![Stack {
            stack_id: StackId(1),
            functions,
            frame_ids: vec![],
            complete: true,
            cut_reason: None,
        }],
        samples: vec![
            sample(150, Some(StackId(1))),
            sample(250, Some(StackId(1))),
            sample(700, None),
        ],
        calls: vec![
            call(1, 2, "f", 110, Some(20)),
            Call { cpu_dur: Some(100), ..call(2, 2, "f", 350, Some(300)) },
            call(3, 2, "f", 800, None),
        ],
        gaps: vec![gap(Class::Samples, 700, 720, Some(4)), gap(Class::Samples, 710, 730, None)],
        clocks: vec![Clock { ts: 0, realtime: 1_000_000_000, boottime: 0 }],
        ..Rows::default()
    }
}

fn start(path: &Path) -> Writer {
    let mut writer = fixtures::writer(path, Value::Null);
    writer.append(&rows()).unwrap();
    writer
}

fn printed(flags: &str) -> (String, Option<String>) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("t");
    start(&path).finish(1000, &Cost::default()).unwrap();
    report_on(&path, flags)
}

fn parse(path: &Path, flags: &str) -> Args {
    #[derive(Parser)]
    struct Cli {
        #[command(flatten)]
        args: Args,
    }
    let words = ["report", path.to_str().unwrap()].into_iter().chain(flags.split_whitespace());
    Cli::try_parse_from(words).unwrap().args
}

/// Returns what the report prints, and its last note.
fn report_on(path: &Path, flags: &str) -> (String, Option<String>) {
    let args = parse(path, flags);
    let selection = args.open().unwrap();
    let mut out = Vec::new();
    let mut notes = write(
        &args,
        &selection,
        &tracer_analysis::losses(&selection.trace, &selection.window).unwrap(),
        &mut out,
    )
    .unwrap();
    (String::from_utf8(out).unwrap(), notes.pop())
}

fn columns(flags: &str, keys: &str) -> Value {
    pick(&serde_json::from_str(&printed(&format!("{flags} --format json")).0).unwrap(), keys)
}

fn pick(rows: &Value, keys: &str) -> Value {
    let pick =
        |row: &Value| keys.split(' ').map(|key| row.get(key).unwrap().clone()).collect::<Value>();
    rows.as_array().unwrap().iter().map(pick).collect()
}

#[test]
fn processes_add_up_their_threads_and_leave_out_tasks_beyond_the_scope() {
    assert_eq!(
        columns("--by process", "comm threads cpu_dur runq_dur blocked_dur unknown_dur switches"),
        json!([["cc", 2, 600, 45, 195, 840, 2], ["make", 1, 150, 10, 840, 0, 1]])
    );
}

#[test]
fn durations_are_clipped_to_the_window_however_it_is_given() {
    for window in ["--from 300ns --to 598ns", "--from 1970-01-01T00:00:01.0000003Z --to -402ns"] {
        assert_eq!(
            columns(&format!("--by thread --comm cc {window}"), "tid cpu_dur blocked_dur runq_dur"),
            json!([[2, 100, 195, 3], [3, 0, 0, 0]])
        );
    }
}

#[test]
fn a_wait_inside_a_probed_call_outranks_longer_idle_ones() {
    assert_eq!(
        columns("--by reason", "reason delay_dur dur"),
        json!([["sleep", 200, 200], ["futex", 10, 850], ["new", 40, 40], ["poll", 0, 840]])
    );
}

#[test]
fn a_filter_keeps_the_wakers_of_its_victims() {
    assert_eq!(
        columns("--by wait --pid 1", "comm waker_comm waker_pid"),
        json!([["make", "sshd", 9]])
    );
}

#[test]
fn a_branch_of_the_tree_includes_its_descendants() {
    assert_eq!(
        columns("--by tree --pid 1", "pid depth start dur cpu_dur tree_cpu_dur signal"),
        json!([[1, 0, null, 1000, 150, 750, null], [2, 1, 60, 840, 600, 600, 11]])
    );
}

#[test]
fn recursion_counts_once_and_samples_without_a_stack_are_kept() {
    assert_eq!(
        columns("--by function", "function self_dur total_dur"),
        json!([["parse", 20, 20], ["[no stack]", 10, 10], ["main", 0, 20]])
    );
}

#[test]
fn a_window_clips_the_total_of_calls_but_not_their_latency() {
    let keys = "calls unfinished p50_dur max_dur total_dur cpu_dur off_cpu_dur unknown_dur";
    assert_eq!(columns("--by call", keys), json!([[3, 1, 20, 300, 320, 120, 200, 0]]));
    assert_eq!(columns("--by call --to 400ns", keys), json!([[2, 0, 20, 300, 70, 20, 0, 50]]));
}

#[test]
fn the_summary_fits_a_screen_and_shows_loss() {
    let (screen, _) = printed("");
    assert!(screen.lines().count() <= 30, "{screen}");
    assert!(screen.contains("lost at least 4 samples records in 2 gaps over 30ns (ring_full)"));
    let summary: Value = serde_json::from_str(&printed("--format json").0).unwrap();
    assert_eq!(summary["trace"]["cpu_dur"], 750);
    assert_eq!(summary["gaps"][0]["lost"], 4);
}

#[test]
fn missing_rows_are_explained() {
    for (flags, why) in [
        ("--pid 3", "the trace has no pid 3; 3 is a thread of pid 2"),
        ("--by wait --comm mak", "the nearest name is 'make'"),
        ("--by process --pid 9", "outside the recorded scope"),
        ("--by call --pid 1", "the trace has no probed calls of the chosen tasks"),
        ("--by call --from 1s", "which lasts 1.00us"),
        ("--by thread --format csv -n 1", "1 of 3 rows shown"),
    ] {
        let note = printed(flags).1.unwrap();
        assert!(note.contains(why), "{flags}: {note}");
    }
}

#[test]
fn an_unfinished_trace_is_read_up_to_its_last_flush_and_says_why() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("t");
    let mut writer = start(&path);
    writer.flush(400, &Cost::default()).unwrap();
    let screen = || report_on(&path, "").0;
    assert!(screen().contains("INCOMPLETE: the trace is still recording"));
    assert!(screen().contains("400ns of CPU"));
    writer.fail("disk full");
    assert!(screen().contains("INCOMPLETE: the recording failed (disk full)"));
}

/// `cc` has four events, two of them multiplexed; `make` has cycles alone.
fn with_counters(flags: &str) -> String {
    let row = |task, ts, event: &str, value, ratio| Counter {
        ts,
        dur: 100,
        cpu: 0,
        task_id: TaskId(task),
        event: event.into(),
        value,
        running_ratio: Some(ratio),
    };
    let counters = vec![
        row(1, 0, "cycles", Some(70), 1.0),
        row(2, 100, "cycles", Some(100), 1.0),
        row(2, 100, "instructions", Some(300), 1.0),
        row(2, 100, "branches", Some(40), 0.5),
        row(2, 100, "branch-misses", None, 0.0),
        row(2, 200, "cycles", Some(300), 1.0),
        row(2, 200, "instructions", Some(300), 1.0),
        row(2, 200, "branches", Some(100), 1.0),
        row(2, 200, "branch-misses", Some(4), 1.0),
    ];
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("t");
    let mut writer = start(&path);
    writer.append(&Rows { counters, ..Rows::default() }).unwrap();
    writer.finish(1000, &Cost::default()).unwrap();
    report_on(&path, flags).0
}

#[test]
fn counts_are_scaled_over_a_whole_process_and_give_ratios() {
    // The counters saw 120 branches while running for 150 ns of 200, and 4 misses in 100 ns of 200.
    let totals = json!({"cycles": 400, "instructions": 600, "branches": 160, "branch-misses": 8});
    for view in ["counter", "process", "thread"] {
        let rows: Value =
            serde_json::from_str(&with_counters(&format!("--by {view} --format json"))).unwrap();
        let figures = |row: usize| ["ipc", "miss_rates", "counters"].map(|key| &rows[row][key]);
        assert_eq!(figures(0), [&json!(1.5), &json!({"branch-misses": 0.05}), &totals]);
        let unknown = json!({"branch-misses": null});
        assert_eq!(figures(1), [&Value::Null, &unknown, &json!({"cycles": 70})]);
    }
    let words = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words(with_counters("--by counter")).starts_with(
        "PID COMM IPC branch-miss% cycles instructions branches branch-misses MEASURED \
         2 cc 1.50 5.0% 400 600 160 8 50.0% 1 make - - 70 - - - - MEASURED is"
    ));
    assert!(words(with_counters("-n 0")).contains("cc 2 1.50 5.0% 400 600 50.0%"));
}

#[test]
fn a_window_takes_its_share_of_a_counted_interval() {
    let printed = with_counters("--by counter --format json --from 150ns --to 200ns");
    assert_eq!(
        serde_json::from_str::<Value>(&printed).unwrap()[0]["counters"],
        json!({"cycles": 50, "instructions": 150, "branches": 20, "branch-misses": null})
    );
}
