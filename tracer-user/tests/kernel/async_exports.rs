//! Exports of a real trace of goroutines, in the tools that they are for.

use serde_json::Value;

use crate::exports::{imported, pprof};
use crate::shapes::{SOURCES, shell};
use crate::support::*;

tests! {
    perfetto_and_pprof_have_each_goroutines_time_and_few_tracks,
}

fn perfetto_and_pprof_have_each_goroutines_time_and_few_tracks() {
    need_program("go");
    shell(&format!("HOME=$PWD GOPROXY=off go build '{SOURCES}/pipeline.go'"));
    let trace = record("--async --probe ./pipeline:main.reserve -- ./pipeline");
    let (runs, waits) = (trace.rows("async_runs"), trace.rows("async_waits"));
    let on_mutex = |wait: &&Row| wait["reason"] == "mutex";
    let parked = |wait: &Row| wait.int("dur") - wait["runq_dur"].as_i64().unwrap_or(0);
    let locked: i64 = waits.iter().filter(on_mutex).map(parked).sum();
    let woken = waits.iter().filter(|it| !it["waker_task_id"].is_null() && it["cut"] == false);
    let woken = woken.count() as i64;
    assert!(locked > 0 && woken >= 200);

    let tasks = "slice join args using (arg_set_id) where args.key glob '*.async_id'";
    let queries = [
        format!("select sum(dur) as value from {tasks} and slice.name = 'running'"),
        format!("select sum(dur) as value from {tasks} and slice.name = 'mutex'"),
        format!("select count(distinct track_id) as value from {tasks}"),
        format!(
            "select count() as value from flow where slice_in in (select slice.id from {tasks})"
        ),
    ];
    for format in ["perfetto", "chrome"] {
        let found = imported(&format!("--format {format}"), queries.each_ref().map(String::as_str));
        let [ran, on_mutex, tracks, arrows] =
            found.map(|it: Value| it[0]["value"].as_i64().unwrap());
        assert_eq!([ran, on_mutex, arrows], [sum(&runs, "dur"), locked, woken], "{format}");
        // There are 50 mailers at once, but only a few of the 200 orders.
        assert!((55..100).contains(&tracks), "{tracks} tracks in {format}");
    }

    let wall = pprof("--time wall");
    assert_eq!(wall["[mutex]"], locked);
    assert!(wall["main.reserve"] > wall[""] / 2, "{wall:?}");
    let with_idle = pprof("--time wall --idle");
    assert!(with_idle["main.mailer"] > with_idle[""] / 2, "{with_idle:?}");
    // A switch that the kernel hides takes a little of a thread's time with it.
    let (within, calls) = (pprof("--time wall --within main.reserve")[""], trace.rows("calls"));
    let took = sum(&calls, "dur");
    assert!(
        calls.len() == 200 && (took - took / 100..=took).contains(&within),
        "{within} of {took}"
    );

    let report = run(&mut tracer("report trace --by async --format json")).exited(0).stdout;
    let first = &serde_json::from_str::<Value>(&report).unwrap()[0];
    assert!(first["reason"] == "mutex" && first["where"].to_string().contains("main.reserve"));
}
