//! Tests what comes first in the summary of a whole host.

use super::*;
use tracer_format::fixtures::{exit, stacks};
use tracer_format::schema::WaitReason::{Child, Disk, Io, Other, PageFault};
use tracer_format::schema::{Call, Exit};

const MS: Nanos = 1_000_000;
const END: Nanos = 10_000 * MS;
const RECORDER: i32 = 7;

const STACKS: [&str; 4] = [
    "pthread_cond_wait; take; worker",
    "pthread_mutex_lock; take; worker",
    "pthread_mutex_lock; transfer; worker",
    "background; main",
];

/// Every thread waits for nearly all of the time, and nothing is wrong. Thread 20 is left to the tests.
fn healthy_host() -> Rows {
    let mut rows = stacks(STACKS);
    let threads = [
        (RECORDER, "tracer", Disk, "fsync", None),
        (8, "pool", Futex, "futex", Some(1)),
        (9, "pool", Futex, "futex", Some(2)),
        (10, "nginx", Poll, "epoll_wait", None),
        (11, "make", Child, "wait4", None),
        (12, "sh", Other, "rt_sigsuspend", None),
        (13, "cron", Sleep, "nanosleep", None),
        (14, "reader", Io, "read", None),
        (15, "aio", Disk, "io_getevents", None),
    ];
    for (tid, comm, reason, syscall, stack) in threads {
        let (id, by_timer) = (i64::from(tid), ["cron", "aio"].contains(&comm));
        let ran = if tid == RECORDER { 300 * MS } else { 100 * MS };
        rows.tasks.push(task(tid, tid, comm));
        rows.runs.push(run(id, tid, END - ran, END, State::Sleeping));
        rows.waits.push(Wait {
            syscall: Some(syscall.into()),
            stack_id: stack.map(StackId),
            wake_source: Some(if by_timer { WakeSource::Timer } else { WakeSource::Net }),
            ..wait(id, 0, END - ran, Some(reason), 0)
        });
    }
    // A probed call that sleeps counts as delay, but is not unusual.
    rows.calls.push(call(1, 13, "tick", 0, Some(END)));
    rows.calls[0].cpu_dur = Some(100 * MS);
    rows.tasks.push(task(20, 20, "app"));
    rows
}

fn stored(rows: Rows) -> Stored {
    Stored::new(rows, END, json!({"scope": {"all": true}, "recorder_pid": RECORDER}))
}

/// Returns the heading and the first row of the first table.
fn first_table(screen: &str) -> [String; 2] {
    let mut lines = screen.lines().skip_while(|line| !line.starts_with("WHO "));
    [(); 2].map(|()| Vec::from_iter(lines.next().unwrap().split_whitespace()).join(" "))
}

#[test]
fn on_a_healthy_host_no_wait_leads_and_the_recorder_has_one_line() {
    let stored = stored(healthy_host());
    let screen = report_on(&stored.path(), "").0;
    assert!(screen.split("\n\n").nth(1).unwrap().starts_with("Nothing stands out: "), "{screen}");
    assert!(first_table(&screen)[0].starts_with("WHO USED THE CPU"), "{screen}");
    assert!(!screen.contains("tracer 7"), "{screen}");
    let blocked = screen.split("\n\n").find(|table| table.starts_with("WHO WAS BLOCKED")).unwrap();
    assert!(blocked.lines().skip(1).all(|row| row.starts_with("cron 13")), "{screen}");
    assert!(
        screen.contains("1.10s of CPU") && screen.contains("The recorder used 300ms of that (3.0%")
    );
    assert!(report_on(&stored.path(), "--pid 7").0.contains("tracer 7"));
    assert!(report_on(&stored.path(), "--by process").0.contains("tracer"));
    let waits: Value =
        serde_json::from_str(&report_on(&stored.path(), "--by wait --format json").0).unwrap();
    assert_eq!(waits.as_array().unwrap().last().unwrap()["pid"], RECORDER);
}

#[test]
fn delay_is_shown_where_it_was_and_not_where_a_thread_of_that_name_idled_for_longer() {
    let mut rows = healthy_host();
    rows.tasks.push(task(21, 21, "app"));
    for (id, end, stack) in [(20, 1000 * MS, 1), (21, END, 4)] {
        rows.waits.push(Wait { stack_id: Some(StackId(stack)), ..wait(id, 0, end, Some(Poll), 0) });
    }
    rows.calls.push(Call { cpu_dur: Some(0), ..call(2, 20, "query", 0, Some(1000 * MS)) });
    let screen = report_on(&stored(rows).path(), "--comm app").0;
    assert!(screen.contains("take < worker") && !screen.contains("background"), "{screen}");
}

#[test]
fn only_the_process_that_recorded_is_the_recorder() {
    let mut rows = healthy_host();
    rows.tasks[0].since = 600 * MS;
    let former = Task { pid: Some(RECORDER), tid: Some(RECORDER), ..task(21, 21, "former") };
    rows.tasks.extend([former, task(22, 22, "tracer")]);
    rows.runs.extend([run(21, 0, 0, 500 * MS, State::Exited), run(22, 1, 0, END, State::Running)]);
    let summary: Value =
        serde_json::from_str(&report_on(&stored(rows).path(), "--format json -n 2").0).unwrap();
    assert_eq!(pick(&summary["cpu"], "comm pid"), json!([["tracer", 22], ["former", RECORDER]]));
    assert_eq!(summary["trace"]["recorder_cpu_dur"], 300 * MS);
}

#[test]
fn a_freeze_a_lock_or_page_faults_lead_though_idle_threads_waited_longer() {
    let blocked = |from: Nanos, to: Nanos, reason| wait(20, from * MS, to * MS, reason, 0);
    let on_lock = |from, to| Wait { stack_id: Some(StackId(3)), ..blocked(from, to, Some(Futex)) };
    let in_kernel = Wait { state: State::Uninterruptible, ..blocked(0, 2000, Some(Other)) };
    let faults = (0..500).map(|n| blocked(4 * n, 4 * n + 3, Some(PageFault)));
    let lock = "lock pthread_mutex_lock < transfer < worker";
    for (waits, row) in [
        (
            vec![Wait { state: State::Stopped, ..blocked(0, 600, Some(Other)) }],
            "600ms 1 stopped -".to_owned(),
        ),
        (vec![on_lock(3000, 4000)], format!("1.00s 1 {lock}")),
        (vec![Wait { cut: true, cpu: None, ..on_lock(0, 10_000) }], format!("10.0s 1 {lock}")),
        (faults.collect(), "1.50s 500 page_fault -".into()),
        (vec![in_kernel], "2.00s 1 other -".into()),
    ] {
        let mut rows = healthy_host();
        rows.waits.extend(waits);
        let stored = stored(rows);
        let screen = report_on(&stored.path(), "").0;
        let [heading, first] = first_table(&screen);
        assert!(heading.starts_with("WHO WAS BLOCKED"), "{screen}");
        assert_eq!(first, format!("app 20 {row}"), "{screen}");
        let summary: Value =
            serde_json::from_str(&report_on(&stored.path(), "--format json").0).unwrap();
        assert_eq!(summary["blocked"][0]["comm"], "app");
    }
}

#[test]
fn what_stands_out_comes_before_any_table() {
    let mut rows = healthy_host();
    rows.waits.push(Wait { state: State::Stopped, ..wait(20, 0, 600 * MS, Some(Other), 0) });
    let stored = stored(rows);
    let screen = report_on(&stored.path(), "").0;
    let lead = screen.split("\n\n").nth(1).unwrap();
    assert!(lead.starts_with("* app 20 was stopped or frozen for 600ms"), "{screen}");
    assert!(screen.lines().count() <= 30, "{screen}");
    for (flags, stands_out) in [("", true), ("--from 1s", false), ("--comm nginx", false)] {
        let summary = report_on(&stored.path(), &format!("--format json {flags}")).0;
        let summary: Value = serde_json::from_str(&summary).unwrap();
        assert_eq!(summary["headline"].is_string(), stands_out, "{flags}");
    }
}

#[test]
fn a_crash_comes_before_a_stall_and_each_command_keeps_the_selection() {
    let mut rows = healthy_host();
    rows.waits.push(Wait { state: State::Stopped, ..wait(20, 0, 600 * MS, Some(Other), 0) });
    rows.tasks.extend([task(21, 21, "it's"), task(22, 22, "app")]);
    let died = |id, signal| Exit { code: None, signal: Some(signal), ..exit(id, 2000 * MS) };
    rows.exits = vec![died(21, 11), died(22, 15)];
    let stored = stored(rows);
    let findings = |flags: &str| {
        let summary = report_on(&stored.path(), &format!("--format json {flags}")).0;
        serde_json::from_str::<Value>(&summary).unwrap()["findings"].take()
    };
    let all = findings("");
    assert_eq!(pick(&all, "kind dur"), json!([["crash", null], ["stall", 600 * MS]]));
    assert_eq!(all[0]["text"], "it's 21 died of SIGSEGV, 2.00s into the trace.");
    let command = findings("--from 1s --comm it's")[0]["command"].take();
    let flags = r"--by tree --from 1.000s --to 10.000s --comm='it'\''s'";
    assert!(command.as_str().unwrap().ends_with(flags), "{command}");
    assert_eq!(findings("--from 3s"), json!([]));
}

#[test]
fn a_launched_build_that_queues_behind_itself_is_not_unusual() {
    let mut rows = Rows { tasks: vec![task(1, 1, "cc"), task(2, 2, "cc")], ..Rows::default() };
    for turn in 0..END / (10 * MS) {
        let (runs, start, end) = (1 + turn % 2, turn * 10 * MS, (turn + 1) * 10 * MS);
        rows.runs.push(run(runs, 0, start, end, State::Preempted));
        rows.waits.push(wait(3 - runs, start, end, None, 10 * MS));
    }
    let stored = Stored::new(rows, END, json!({"command_pid": 1}));
    let screen = report_on(&stored.path(), "").0;
    assert!(
        screen.contains("Nothing stands out, though threads waited 10.0s in all for CPUs"),
        "{screen}"
    );
}

#[test]
fn a_call_that_has_not_ended_is_the_first_on_the_page() {
    let mut rows = healthy_host();
    let stuck = call(2, 14, "query", 100 * MS, None);
    rows.calls = vec![
        call(1, 14, "query", 0, Some(MS)),
        Call { ended: Ended::Cut, seen_dur: Some(END - 100 * MS), ..stuck },
    ];
    let (stored, directory) = (stored(rows), TempDir::new().unwrap());
    let path = directory.path().join("page.html");
    html::save(&path, &parse(&stored.path(), "").open().unwrap(), &[], None).unwrap();
    let page = std::fs::read_to_string(path).unwrap();
    let first = page.split("</h2><p>").nth(1).unwrap();
    assert!(first.starts_with("query took at least 9.90s in reader 14"), "{first:.500}");
}

#[test]
fn a_window_that_cuts_a_wait_has_its_throttled_time_where_the_quota_held() {
    let throttle = |cpu, from: Nanos, to: Nanos| Throttle {
        ts: from * MS,
        dur: (to - from) * MS,
        cpu,
        cgroup: Some("/web".into()),
        quota_dur: None,
        period_dur: None,
    };
    let stored = stored(Rows {
        tasks: vec![Task { cgroup: Some("/web/app".into()), ..task(1, 1, "app") }],
        runs: vec![run(1, 0, 0, 10 * MS, State::Preempted)],
        waits: vec![Wait {
            throttled_dur: Some(60 * MS),
            ..wait(1, 10 * MS, 110 * MS, None, 40 * MS)
        }],
        throttles: vec![throttle(0, 10, 70), throttle(1, 65, 70)],
        ..Rows::default()
    });
    for (window, throttled, runq) in
        [("--to 70ms", 60, 0), ("--from 70ms", 0, 40), ("--from 50ms --to 80ms", 20, 10)]
    {
        for view in ["process", "container", "wait", "reason"] {
            let rows = report_on(&stored.path(), &format!("--by {view} --format json {window}")).0;
            let found = pick(&serde_json::from_str(&rows).unwrap(), "throttled_dur runq_dur");
            assert_eq!(found, json!([[throttled * MS, runq * MS]]), "{view} {window}");
        }
    }
}
