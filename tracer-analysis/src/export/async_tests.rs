//! Exports scripted traces of async tasks.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

use super::*;
use crate::script::{By, MS, Readied, Script, US, go};
use tracer_format::fixtures::{call, gap};
use tracer_format::schema::{AsyncState, Call, Class, Nanos, ParkReason};

const END: Nanos = 1000 * MS;

/// Goroutine 1 runs on the first thread, waits for a mutex and for a thread, and goes on with a sync
/// on the second. Goroutine 2 has the mutex meanwhile, and goroutine 3 is idle.
fn script() -> Script {
    let mut script = Script::new(&["app", "app"]);
    script.joins_process(1, 1..3);
    let (serve, holder, idle) = (go(1, 1), go(1, 2), go(1, 3));
    script.carries(1, serve, 0..100 * MS).name = Some("serve".into());
    script.samples_task(1, serve, 0..100 * MS, "parse; item; serve; runtime.goexit");
    let place = "mutex: lock; item; serve; runtime.goexit";
    script.parks(serve, 100 * MS..400 * MS, place, Readied::Task(holder)).name =
        Some("serve".into());
    script.is_ready_until(450 * MS);
    script.carries(2, serve, 450 * MS..END).name = Some("serve".into());
    script.carries(1, holder, 100 * MS..410 * MS).name = Some("reindex".into());
    script.samples_task(1, holder, 100 * MS..410 * MS, "hash; reindex; runtime.goexit");
    script.parks(idle, 0..END, "channel: mailer", Readied::Never).name = Some("mailer".into());
    script.waits(1, 420 * MS..END, "futex: runtime.schedule", By::Nothing);
    script.waits(2, 0..450 * MS, "futex: runtime.schedule", By::Thread(1));
    script.waits(2, 450 * MS..END, "fsync: save; item; serve; runtime.goexit", By::Timer);
    script
}

fn profile(script: &Script, query: ProfileQuery) -> Vec<String> {
    let (_stored, selection) = script.open(END);
    let source = Source { selection: &selection, progress: &|_, _| {} };
    let mut out = Vec::new();
    folded(&Profile::read(&source, &query).unwrap(), &mut out).unwrap();
    let lines = String::from_utf8(out).unwrap();
    lines.lines().map(|line| line.strip_suffix("000000").unwrap_or(line).into()).collect()
}

fn wall() -> ProfileQuery {
    ProfileQuery { time: Time::Wall, ..ProfileQuery::default() }
}

#[test]
fn wall_time_is_by_task_and_counts_neither_idle_threads_nor_idle_tasks() {
    let by_task = [
        "app;[no stack] 10",
        "app;reindex;hash 310",
        "app;serve;item;lock;[mutex] 300",
        "app;serve;item;lock;[runtime queue] 50",
        "app;serve;item;parse 100",
        "app;serve;item;save;[disk] 550",
    ];
    assert_eq!(profile(&script(), wall()), by_task);
    let with_idle = profile(&script(), ProfileQuery { idle: true, ..wall() });
    assert_eq!((with_idle.len(), &*with_idle[1]), (7, "app;mailer;[channel] 1000"));
    let threads = profile(&script(), ProfileQuery { threads: true, ..wall() });
    assert!(threads.contains(&"app;runtime.schedule;[futex] 1030".into()), "{threads:?}");
    let reasons = vec![Reason::Parked(ParkReason::Mutex), Reason::RuntimeQueue];
    let query = ProfileQuery { time: Time::Wait, reasons, ..wall() };
    assert_eq!(profile(&script(), query), by_task[2..4]);

    // In a gap, the threads' waits are all that is known.
    let mut script = script();
    script.rows.gaps.push(gap(Class::Async, 900 * MS, END, None));
    assert!(profile(&script, wall()).contains(&"app;runtime.schedule;[futex] 100".into()));
}

#[test]
fn within_a_call_or_a_request_follows_its_task_from_thread_to_thread() {
    let mut script = script();
    let async_id = Some(go(1, 1));
    let item = call(1, 1, "item", 50 * MS, Some(450 * MS));
    script.rows.calls.push(Call { goroutine: Some(1), own_thread: false, async_id, ..item });
    let request = script.serves(1, "GET /item", 50 * MS..500 * MS);
    (request.async_id, request.end_async_id) = (async_id, async_id);
    let within = |name: &str, time| {
        profile(&script, ProfileQuery { within: Some(name.into()), time, ..wall() })
    };
    for name in ["item", "GET /item"] {
        let exact = [
            "app;serve;item;lock;[mutex] 300",
            "app;serve;item;lock;[runtime queue] 50",
            "app;serve;item;parse 50",
            "app;serve;item;save;[disk] 50",
        ];
        assert_eq!(within(name, Time::Wall), exact);
        assert_eq!(within(name, Time::Cpu), ["app;runtime.goexit;serve;item;parse 50"]);
    }
    assert_eq!(within("lock", Time::Wall).len(), 2);
}

/// Returns the slices of each track by its name, and the number of waits that are left out.
fn timeline(script: &Script) -> (BTreeMap<String, Vec<Value>>, u64) {
    let (_stored, selection) = script.open(END);
    let mut out = Vec::new();
    let left_out = chrome(&Source { selection: &selection, progress: &|_, _| {} }, &mut out);
    let all: Value = serde_json::from_slice(&out).unwrap();
    let (mut names, mut tracks) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for event in all["traceEvents"].as_array().unwrap() {
        if event["name"] == "thread_name" {
            names.insert(event["tid"].as_i64(), event["args"]["name"].as_str().unwrap().to_owned());
        } else if event["ph"] == "X" {
            tracks.entry(names[&event["tid"].as_i64()].clone()).or_default().push(event.clone());
        }
    }
    (tracks, left_out.unwrap())
}

#[test]
fn a_tasks_track_has_its_runs_and_waits_with_an_arrow_from_its_waker() {
    let (tracks, _) = timeline(&script());
    let names = |track: &str| Vec::from_iter(tracks[track].iter().map(|it| it["name"].clone()));
    assert_eq!(names("serve #1"), ["running", "mutex", "runtime queue", "running"]);
    assert_eq!(names("reindex #1"), ["running", "wakes"]);
    assert_eq!(names("app 1 tasks"), ["serve", "reindex"]);
    let (from, to) = (&tracks["reindex #1"][1], &tracks["serve #1"][3]);
    assert!(
        from["ts"] == 400_000.0 && from["flow_out"] == true && from["bind_id"] == to["bind_id"]
    );
    assert!(!tracks.contains_key("mailer #1"));
}

#[test]
fn short_tasks_take_turns_at_tracks_and_a_crowd_gets_only_so_many() {
    let tasks = |queued: Nanos| {
        let mut script = Script::new(&["app"]);
        for number in 0..1000 {
            let (id, at) = (go(1, number as u64), 500 * MS + number * 100 * US);
            script.spawns(id, at - queued..at, Readied::Timer);
            script.carries(1, id, at..at + 50 * US).end_state = AsyncState::Exited;
        }
        let (tracks, left_out) = timeline(&script);
        assert_eq!(tracks["app 1 tasks"].len(), 1000);
        (tracks.keys().filter(|name| name.starts_with("[goroutine] #")).count(), left_out)
    };
    assert_eq!(tasks(200 * US), (3, 0));
    assert_eq!(tasks(400 * MS), (64, 936));
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn a_tasks_wall_time_is_the_time_of_its_runs_however_its_threads_spent_it(
        edges in prop::collection::vec(prop::collection::btree_set(0..1000i64, 0..30), 4),
    ) {
        let mut script = Script::new(&["app", "app"]);
        let mut carried = BTreeMap::<String, Nanos>::new();
        let stretches = |edges: &BTreeSet<Nanos>| {
            let edges = Vec::from_iter(edges.iter().map(|edge| edge * MS));
            Vec::from_iter(edges.chunks_exact(2).map(|pair| pair[0]..pair[1]))
        };
        for (thread, edges) in (1..).zip(edges.chunks(2)) {
            for time in stretches(&edges[0]) {
                script.waits(thread, time, "futex: wait", By::Timer);
            }
            for (number, time) in (1..).zip(stretches(&edges[1])) {
                let (id, name) = (go(thread as u32, number), format!("task{}", number % 3));
                *carried.entry(name.clone()).or_default() += (time.end - time.start) / MS;
                script.samples_task(thread, id, time.clone(), "work");
                script.carries(thread, id, time).name = Some(name.into());
            }
        }
        let mut found = BTreeMap::<String, Nanos>::new();
        for line in profile(&script, wall()) {
            let (frames, dur) = line.rsplit_once(' ').unwrap();
            if let Some(name) = frames.split(';').find(|frame| frame.starts_with("task")) {
                *found.entry(name.into()).or_default() += dur.parse::<Nanos>().unwrap();
            }
        }
        prop_assert_eq!(found, carried);
    }
}

#[test]
fn extreme_numbers_are_no_panic() {
    for (ts, dur) in [(Nanos::MIN, Nanos::MAX), (1, Nanos::MAX), (Nanos::MAX, 1), (5, Nanos::MIN)] {
        let mut script = script();
        (script.rows.async_runs[0].ts, script.rows.async_runs[0].dur) = (ts, dur);
        let wait = &mut script.rows.async_waits[0];
        (wait.ts, wait.dur, wait.runq_dur) = (ts, dur, Some(dur));
        assert!(profile(&script, wall()).contains(&"app;serve;item;save;[disk] 550".into()));
        assert!(timeline(&script).0.contains_key("reindex #1"));
        let (_stored, selection) = script.open(END);
        crate::report::by_async(&selection, None).unwrap();
        crate::explain::standout(&selection).unwrap();
    }
}
