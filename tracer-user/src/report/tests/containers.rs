//! Tests containers and pods, as views and as filters.

use super::*;

/// Two pods have an `app`, one of which restarts. Two other containers are both named `db`.
fn stored() -> Stored {
    let server = |id| task(id, id, "server");
    let tasks = vec![
        contained(server(1), "aa11", "app", Some("shop/web")),
        contained(server(2), "aa22", "app", Some("shop/web")),
        contained(server(3), "bb33", "app", Some("shop/batch")),
        contained(task(4, 4, "envoy"), "cc44", "proxy", Some("shop/web")),
        contained(task(5, 5, "pg"), "dd55", "db", None),
        contained(task(6, 6, "pg"), "ee66", "db", None),
        server(7),
    ];
    let cpu = [(1, 70), (2, 60), (3, 50), (4, 40), (5, 30), (6, 20), (7, 10)];
    let mut waits = Vec::from_iter((1..=100).map(|n| Wait {
        throttled_dur: Some(2),
        ..wait(1 + n % 2, 1000 * n, 1000 * n + 500, Some(Sleep), n)
    }));
    waits.push(wait(3, 50, 900, Some(Sleep), 9));
    waits.push(Wait { cpu: None, cut: true, ..wait(3, 900, 999, Some(Sleep), 0) });
    let sample = |task, stack| Sample {
        ts: 1,
        cpu: 0,
        task_id: TaskId(task),
        event: "cpu-clock".into(),
        period: 10,
        cpu_dur: Some(10),
        stack_id: Some(StackId(stack)),
        async_id: None,
    };
    let stack = |id, leaf: &str| Stack {
        stack_id: StackId(id),
        functions: vec![leaf.into(), "main".into()],
        frame_ids: vec![],
        complete: true,
        cut_reason: None,
    };
    let count = |task| Counter {
        ts: 0,
        dur: 10,
        cpu: 0,
        task_id: TaskId(task),
        event: "faults".into(),
        value: Some(task),
        running_ratio: Some(1.0),
    };
    let rows = Rows {
        tasks,
        runs: cpu.map(|(id, dur)| run(id, id as i32, 0, dur, State::Sleeping)).into(),
        waits,
        stacks: vec![stack(1, "render"), stack(2, "crunch")],
        samples: vec![sample(1, 1), sample(2, 1), sample(2, 1), sample(2, 2), sample(3, 2)],
        counters: [1, 2, 3, 4].map(count).into(),
        ..Rows::default()
    };
    Stored::new(rows, 1_000_000, json!({}))
}

fn view(stored: &Stored, flags: &str, keys: &str) -> Value {
    let printed = report_on(&stored.path(), &format!("{flags} --format json")).0;
    pick(&serde_json::from_str(&printed).unwrap(), keys)
}

#[test]
fn containers_and_pods_have_cpu_queueing_throttling_functions_and_counts() {
    let (stored, keys) = (stored(), "cpu_dur p50_runq_dur p99_runq_dur throttled_dur counters");
    assert_eq!(
        view(&stored, "--by container", &format!("pod container {keys}")),
        json!([
            ["web", "app", 130, 50, 99, 200, {"faults": 3}],
            ["batch", "app", 50, 9, 9, null, {"faults": 3}],
            ["web", "proxy", 40, null, null, null, {"faults": 4}],
            [null, "db", 30, null, null, null, null],
            [null, "db", 20, null, null, null, null],
            [null, null, 10, null, null, null, null],
        ])
    );
    assert_eq!(
        view(&stored, "--by pod", &format!("namespace pod {keys}")),
        json!([
            ["shop", "web", 170, 50, 99, 200, {"faults": 7}],
            [null, null, 60, null, null, null, null],
            ["shop", "batch", 50, 9, 9, null, {"faults": 3}],
        ])
    );
    let table = report_on(&stored.path(), "--by container").0;
    let line = |name| table.lines().find(|line| line.starts_with(name)).unwrap();
    assert!(line("shop/web/app").ends_with("75% render, 25% crunch"), "{table}");
    assert!(line("shop/batch/app").ends_with("100% crunch"), "{table}");
}

#[test]
fn two_pods_with_a_container_named_app_are_kept_apart_in_every_report() {
    let stored = stored();
    for view in ["container", "process", "thread", "tree", "counter", "wait"] {
        let table = report_on(&stored.path(), &format!("--by {view}")).0;
        assert!(table.contains("shop/web/app") && table.contains("shop/batch/app"), "{table}");
    }
    let summary: Value =
        serde_json::from_str(&report_on(&stored.path(), "--comm server --format json").0).unwrap();
    assert_eq!(
        pick(&summary["cpu"], "pod cpu_dur"),
        json!([["web", 130], ["batch", 50], [null, 10]])
    );
    assert_eq!(pick(&summary["blocked"], "pod waits"), json!([["web", 100], ["batch", 2]]));
}

#[test]
fn a_container_is_chosen_by_name_label_id_or_pod() {
    let stored = stored();
    for (flags, pids) in [
        ("--container app", json!([[1], [2], [3]])),
        ("--container shop/batch/app", json!([[3]])),
        ("--container app --pod shop/web", json!([[1], [2]])),
        ("--container db@ee66 --container cc", json!([[4], [6]])),
        ("--pod shop/web --comm envoy", json!([[4]])),
    ] {
        assert_eq!(view(&stored, &format!("--by process {flags}"), "pid"), pids, "{flags}");
    }
    let note = report_on(&stored.path(), "--container db --pod shop/web").1;
    assert_eq!(note.unwrap(), "no task passes all of the filters at once");
}

#[test]
fn an_unknown_name_is_an_error_that_lists_what_is_there() {
    let (stored, bare) = (stored(), Stored::new(rows(), 1000, json!({})));
    for (trace, flags, expected) in [
        (
            &stored,
            "--container ap",
            "it has db@dd55, db@ee66, shop/batch/app, shop/web/app, shop/web/proxy",
        ),
        (&stored, "--pod shop/we", "no pod 'shop/we'; it has shop/batch, shop/web"),
        (&bare, "--container app", "none of its tasks is in a container"),
    ] {
        let error = parse(&trace.path(), flags).select.open().err().unwrap().to_string();
        assert!(error.ends_with(expected), "{error}");
    }
}

#[test]
fn the_views_in_duckdb_agree_with_the_reports() {
    let stored = stored();
    let figures = "namespace pod cpu_dur runq_dur throttled_dur p50_runq_dur p99_runq_dur";
    for (by, keys) in [("container", format!("container {figures}")), ("pod", figures.into())] {
        let sql = format!("SELECT * REPLACE (coalesce(runq_dur, 0) AS runq_dur) FROM {by}s");
        let mut duckdb = std::process::Command::new("duckdb");
        duckdb.current_dir(stored.path()).args(["-init", "views.sql", "-json", "-c", &sql]);
        let output = duckdb.output().expect("`duckdb` on PATH");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let theirs = pick(&serde_json::from_slice(&output.stdout).unwrap(), &keys);
        assert_eq!(view(&stored, &format!("--by {by}"), &keys), theirs);
    }
}
