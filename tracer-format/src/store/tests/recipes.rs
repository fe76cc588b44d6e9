//! Runs each query of `docs/recipes.md`, on a trace whose answers can be worked out by hand.

use super::duckdb_oracle::duckdb;
use super::*;
use crate::fixtures::{Stored, call, contained, gap, request, run, stacks, task, wait};

const PAGE: &str = include_str!("../../../../docs/recipes.md");
const MS: Nanos = 1_000_000;

const ANSWERS: [(&str, &str); 17] = [
    ("What was lost", "samples|ring_full|2|7"),
    ("CPU time in each second", "0|db|600.0\n0|web|300.0\n1|web|500.0\n1|db|200.0"),
    (
        "The longest waits for a CPU",
        "1970-01-01 00:01:00.1|web|100.0|db\n1970-01-01 00:01:01.2|web|40.0|NULL",
    ),
    ("Who wakes whom", "[timer]|web|1\ndb|web|1"),
    ("Where threads wait on locks", "web|pthread_mutex_lock < get < handle|1|600.0"),
    ("Threads that move between CPUs", "1|web|1"),
    (
        "Time in each function with its callees",
        "cpu-clock|main|40.0\ncpu-clock|memcpy|30.0\ncpu-clock|walk|30.0",
    ),
    ("Who calls a hot function", "cpu-clock|walk|2\ncpu-clock|main|1"),
    (
        "The slowest calls, on and off the CPU",
        "4|query|1250.0|true|NULL|NULL\n1|handle|800.0|false|100.0|700.0\n\
         3|handle|20.0|false|20.0|0.0\n2|handle|10.0|false|10.0|0.0",
    ),
    ("What calls waited for", "handle|futex|1|700.0\nquery|futex|1|600.0"),
    ("Latency by first argument", "query|NULL|1|1250.0\nhandle|7|1|800.0\nhandle|8|2|20.0"),
    ("What each route spends in other services", "GET /cart|SELECT ?|1|700.0"),
    ("Where the time between a client and its server goes", "SELECT ?|1|700.0|90.0|110.0"),
    ("Requests that failed", "app|web|GET /cart|500|1|1"),
    ("Processes that failed", "2|db --fast|NULL|11"),
    ("Programs that were started most often", "/bin/db|2\n/bin/web|1"),
    ("The share of runnable time that a quota took", "shop|web-0|app|6.0"),
];

/// `web` waits 600 ms for a lock that `db` holds and 100 ms for its CPU, and later sleeps and is throttled.
fn rows() -> Rows {
    let ran = |task, cpu, from, to| run(task, cpu, from * MS, to * MS, State::Sleeping);
    let sample = |stack| Sample {
        ts: 0,
        cpu: 0,
        task_id: TaskId(2),
        event: "cpu-clock".into(),
        period: 10 * MS,
        cpu_dur: Some(10 * MS),
        stack_id: Some(StackId(stack)),
        async_id: None,
    };
    let handle = |(id, from, dur, cpu, argument): (i64, Nanos, Nanos, Nanos, i64)| Call {
        cpu_dur: Some(cpu * MS),
        args: Some(vec![argument]),
        ..call(id, 1, "handle", from * MS, Some(dur * MS))
    };
    let exec = |(ts, task, line): (Nanos, i64, &str)| Exec {
        ts,
        task_id: TaskId(task),
        filename: line.split(' ').next().map(|name| format!("/bin/{name}")),
        argv: Some(line.split(' ').map(Into::into).collect()),
        truncated: false,
    };
    let exit = |(task, code, signal)| Exit {
        ts: 1600 * MS,
        task_id: TaskId(task),
        code,
        signal,
        thread_cpu_dur: None,
        process_exit: true,
        process_cpu_dur: None,
        max_rss: None,
    };
    let on_lock = Wait {
        prev_task_id: Some(TaskId(2)),
        waker_task_id: Some(TaskId(2)),
        wake_source: Some(WakeSource::Task),
        stack_id: Some(StackId(1)),
        ..wait(1, 100 * MS, 800 * MS, Some(WaitReason::Futex), 100 * MS)
    };
    let asleep = Wait {
        throttled_dur: Some(60 * MS),
        wake_source: Some(WakeSource::Timer),
        ..wait(1, 1200 * MS, 1310 * MS, Some(WaitReason::Sleep), 40 * MS)
    };
    let idle = Wait {
        stack_id: Some(StackId(5)),
        ..wait(2, 800 * MS, 1400 * MS, Some(WaitReason::Futex), 0)
    };
    let stuck = Call {
        ended: Ended::Cut,
        seen_dur: Some(1250 * MS),
        ..call(4, 2, "query", 750 * MS, None)
    };
    let handled = [(1, 50, 800, 100, 7), (2, 900, 10, 10, 8), (3, 950, 20, 20, 8)].map(handle);
    let requests = vec![
        Request {
            status: Some("500".into()),
            failed: Some(true),
            ..request(1, 1, Side::Server, "GET /cart", 50 * MS, 850 * MS)
        },
        Request {
            parent_request_id: Some(RequestId(1)),
            peer_request_id: Some(RequestId(3)),
            ..request(2, 1, Side::Client, "SELECT ?", 100 * MS, 800 * MS)
        },
        Request {
            queue_dur: Some(90 * MS),
            ..request(3, 2, Side::Server, "SELECT ?", 110 * MS, 700 * MS)
        },
    ];
    let stacks = stacks([
        "futex_wait in [kernel]; pthread_mutex_lock; get; handle",
        "memcpy; walk; walk; main",
        "memcpy; main",
        "walk; main",
        "futex_wait in [kernel]; pthread_cond_wait; take",
    ]);
    Rows {
        tasks: vec![
            contained(task(1, 1, "web"), "aa11", "app", Some("shop/web-0")),
            task(2, 2, "db"),
        ],
        runs: [
            (1, 0, 0, 100),
            (2, 0, 200, 800),
            (1, 0, 800, 1200),
            (1, 1, 1310, 1610),
            (2, 0, 1400, 1600),
        ]
        .map(|(task, cpu, from, to)| ran(task, cpu, from, to))
        .into(),
        waits: vec![on_lock, asleep, idle],
        samples: [2, 2, 3, 4].map(sample).into(),
        calls: handled.into_iter().chain([stuck]).collect(),
        requests,
        execs: [(0, 1, "web"), (0, 2, "db"), (1, 2, "db --fast")].map(exec).into(),
        exits: [(1, Some(0), None), (2, None, Some(11))].map(exit).into(),
        gaps: [3, 4].map(|lost| gap(Class::Samples, 0, 1, Some(lost))).into(),
        clocks: vec![Clock { ts: 0, realtime: 60_000 * MS, boottime: 0 }],
        ..stacks
    }
}

#[test]
fn every_recipe_on_the_page_gives_its_answer() {
    let stored = Stored::new(rows(), 2000 * MS, serde_json::Value::Null);
    let recipe = |section: &'static str| {
        let sql = section.split_once("```sql\n").unwrap().1.split_once("```").unwrap().0;
        (section.lines().next().unwrap(), sql)
    };
    let (titles, queries): (Vec<_>, Vec<_>) = PAGE.split("\n## ").skip(1).map(recipe).unzip();
    // One DuckDB process runs them all, since loading the views takes longer than any recipe.
    let output = duckdb(&stored.path(), &queries.join("; SELECT 'next recipe';"));
    let found = Vec::from_iter(titles.into_iter().zip(output.split("next recipe\n")));
    for ((title, found), expected) in found.iter().zip(ANSWERS) {
        assert_eq!((*title, found.trim_end()), expected);
    }
    assert_eq!([found.len(), PAGE.matches("```sql").count()], [ANSWERS.len(); 2]);
}
