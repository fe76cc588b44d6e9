//! Runs the command on small staged traces.

use clap::Parser;
use serde_json::{Value, json};

use super::command::{Args, write};
use tracer_format::fixtures::{Stored, contained, run, task, throttle, wait};
use tracer_format::schema::State::{Preempted, Running};
use tracer_format::schema::{Rows, Task, TaskId, Wait};

/// On CPU 0, the `app` of one pod waits for its quota (0.5 CPUs) and then for the `app` of another. `make` has CPU 1.
fn rows() -> Rows {
    Rows {
        tasks: vec![
            contained(task(1, 1, "server"), "aa11", "app", Some("shop/web")),
            contained(task(2, 2, "server"), "bb22", "app", Some("shop/batch")),
            Task { kernel_thread: Some(true), ..task(3, 3, "make") },
        ],
        runs: vec![
            run(1, 0, 0, 100, Preempted),
            run(2, 0, 100, 900, Running),
            run(1, 0, 900, 1000, Running),
            run(3, 1, 0, 1000, Running),
        ],
        waits: vec![Wait {
            throttled_dur: Some(500),
            prev_task_id: Some(TaskId(2)),
            ..wait(1, 100, 900, None, 300)
        }],
        throttles: vec![throttle("/aa11", 0, 100, 500)],
        ..Rows::default()
    }
}

fn printed(rows: Rows, all: bool, flags: &str) -> (String, String) {
    #[derive(Parser)]
    struct Cli {
        #[command(flatten)]
        args: Args,
    }
    let end = rows.runs.iter().map(|run| run.ts + run.dur).max().unwrap();
    let stored = Stored::new(rows, end, json!({"scope": {"all": all}}));
    let path = stored.path();
    let words = ["neighbors", path.to_str().unwrap()].into_iter().chain(flags.split_whitespace());
    let (args, mut out) = (Cli::try_parse_from(words).unwrap().args, Vec::new());
    let notes = write(&args, &args.select.open().unwrap(), &mut out).unwrap();
    (String::from_utf8(out).unwrap(), notes.join("\n"))
}

fn triples(printed: &str) -> Value {
    let rows: Vec<Value> = serde_json::from_str(printed).unwrap();
    rows.iter().map(|row| json!([row["victim"], row["culprit"], row["dur"]])).collect()
}

#[test]
fn two_pods_with_a_container_named_app_are_kept_apart() {
    for (flags, victim, culprit) in [
        ("", "shop/web/app", "shop/batch/app"),
        ("--by pod --pod shop/web", "shop/web", "shop/batch"),
        ("--by cgroup --container aa", "/aa11", "/bb22"),
        ("--by process --pid 1", "server", "server"),
    ] {
        let (json, notes) = printed(rows(), true, &format!("--format json {flags}"));
        assert_eq!(triples(&json), json!([[victim, "[throttled]", 500], [victim, culprit, 300]]));
        assert_eq!(notes, "");
    }
}

#[test]
fn the_table_says_own_code_a_neighbor_or_the_quota() {
    assert_eq!(
        printed(rows(), true, "").0,
        "\
VICTIM             RAN  WAITED  NEIGHBORS  QUOTA  SLOWED BY
shop/web/app     200ns   800ns      300ns  500ns  its quota (0.5 CPUs) and a neighbor (shop/batch/app)
shop/batch/app   800ns       0          0      0  its own code
make 3          1.00us       0          0      0  its own code

VICTIM        WAITED FOR       TIME  SHARE  HANDOVERS
shop/web/app  [throttled]     500ns  62.5%          -
shop/web/app  shop/batch/app  300ns  37.5%          1
"
    );
}

#[test]
fn a_trace_of_one_container_names_the_previous_task_and_suggests_all() {
    let mut rows = rows();
    rows.runs.retain(|run| run.task_id == TaskId(1));
    let table = printed(rows.clone(), false, "").0;
    assert!(table.contains("its quota (0.5 CPUs) and [unknown]\n"), "{table}");
    let mut timed = rows.clone();
    timed.waits[0].prev_dur = Some(800);
    let (table, notes) = printed(timed, false, "");
    assert!(table.contains("its quota (0.5 CPUs) and a neighbor (shop/batch/app)"), "{table}");
    assert_eq!(notes, "");
    let (json, notes) = printed(rows, false, "--by pod --format json");
    assert_eq!(
        triples(&json),
        json!([
            ["shop/web", "[throttled]", 500],
            ["shop/web", "[unknown]", 300],
            ["shop/web", "shop/batch", 0]
        ])
    );
    assert!(notes.contains("300ns is [unknown]") && notes.contains("record with -a"), "{notes}");
}

#[test]
fn a_trace_that_does_not_show_throttling_says_so() {
    let rows = Rows { waits: vec![wait(1, 100, 900, None, 800)], ..rows() };
    assert!(printed(rows, true, "").1.contains("does not show throttling for 800ns"));
}

#[test]
fn many_small_culprits_are_merged_into_others() {
    // These threads make 79,800 pairs, which is more than the analysis names one by one.
    let (count, mut rows) = (400, Rows::default());
    for id in 1..=count {
        let ts = 10 * (id - 1);
        rows.tasks.push(task(id as i32, id as i32, "w"));
        rows.runs.push(run(id, 0, ts + 8, ts + 10, Preempted));
        let prev_task_id = (id > 1).then_some(TaskId(id - 1));
        let queued = Wait { prev_task_id, throttled_dur: Some(0), ..wait(id, 0, ts, None, ts) };
        rows.waits.push(queued);
    }
    let (table, notes) = printed(rows.clone(), false, "-n 1");
    assert!(table.contains("[unknown] and neighbors") && notes.contains("--pid"), "{table}{notes}");
    let json: Vec<Value> = serde_json::from_str(&printed(rows, false, "--format json").0).unwrap();
    let last = json.iter().filter(|row| row["victim_pid"] == count);
    assert_eq!(
        Value::from_iter(last.map(|it| json!([
            it["culprit"],
            it["cause"],
            it["dur"],
            it["handovers"]
        ]))),
        json!([["[unknown]", "unknown", 3192, null], ["[others]", "neighbor", 798, 1]])
    );
}
