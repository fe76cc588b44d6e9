//! `tracer neighbors` on staged cases. The oracles are `schedstat`, `cpu.stat` and the bare rows.

use std::collections::BTreeMap;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::Value;

use crate::support::*;

tests! {
    #[alone] a_hog_on_the_same_cpu_is_blamed,
    #[alone] a_quota_with_nobody_competing_blames_no_neighbor,
    #[alone] a_hog_and_a_quota_at_once_share_the_blame,
    #[alone] a_hog_outside_the_scope_is_named_and_a_quiet_peer_is_not,
    #[alone] a_deadline_budget_blames_no_neighbor,
}

#[derive(Debug)]
struct Answer {
    /// The time and the handovers of each culprit: `hog`, one in brackets, or another cgroup.
    charges: BTreeMap<String, (i64, i64)>,
    /// The victim's line in the table.
    verdict: String,
    ran: i64,
    /// The victim was throttled for this long, according to `cpu.stat`.
    throttled: i64,
    /// The hog ran for this long while the victim was runnable and its group was not throttled.
    behind_hog: i64,
}

impl Answer {
    fn dur(&self, culprit: &str) -> i64 {
        self.charges.get(culprit).map_or(0, |charge| charge.0)
    }
}

/// Keeps the recorder off the puppets' CPU, where it would be a neighbor.
fn start_elsewhere(line: &str) -> Recorder {
    let allowed = sched_getaffinity(None).unwrap();
    let mut others = allowed;
    others.unset((0..CpuSet::MAX_CPU).find(|&cpu| allowed.is_set(cpu)).unwrap());
    if others.count() == 0 {
        skip("it needs two CPUs");
    }
    sched_setaffinity(None, &others).unwrap();
    let recorder = Recorder::start(line);
    sched_setaffinity(None, &allowed).unwrap();
    recorder
}

/// A victim burns CPU time in a group of its own.
fn stage(with_hog: bool, with_quota: bool) -> Answer {
    let top = Limited::new();
    let (home, next_door) = (top.child("victim"), top.child("hog"));
    let (mut victim, mut hog) = (home.puppet(), next_door.puppet());
    let recorder = start_elsewhere("--classes sched -a");
    if with_quota {
        home.limit(if with_hog { 25 } else { 10 }, 100);
    }
    if with_hog {
        hog.tell("spin 1000000");
    }
    let before = procfs::schedstat(victim.pid())[1];
    let ran = victim.ask("spin 100")["cpu"];
    procfs::wait_asleep(victim.pid());
    let delay = procfs::schedstat(victim.pid())[1] - before;
    let trace = recorder.stop();

    let neighbors = |format: &str| {
        let line = format!("neighbors trace --by cgroup --pid {} --format {format}", victim.pid());
        run(&mut tracer(&line)).exited(0)
    };
    let rows: Vec<Value> = serde_json::from_str(&neighbors("json").stdout).unwrap();
    assert!(rows.iter().all(|row| row["victim"] == home.0.path), "{rows:?}");
    assert!(rows.is_sorted_by_key(|row| -row["dur"].as_i64().unwrap()), "{rows:?}");
    let charges = BTreeMap::from_iter(rows.iter().map(|row| {
        let culprit = row["culprit"].as_str().unwrap().replace(&next_door.0.path, "hog");
        (culprit, (row["dur"].as_i64().unwrap(), row["handovers"].as_i64().unwrap_or(0)))
    }));
    let waits = trace.of("waits", victim.pid());
    let charged: i64 = charges.values().map(|charge| charge.0).sum();
    assert_eq!(charged, sum(&waits, "runq_dur") + sum(&waits, "throttled_dur"));
    assert_near("the charges", charged, delay, 5, 2 * MS);

    let after_hog = |wait: &&Row| {
        let named = sum([*wait], "runq_dur") > 0 && !wait["prev_task_id"].is_null();
        named && trace.task(wait, "prev_task_id")["pid"] == hog.pid()
    };
    let handovers = charges.get("hog").map_or(0, |charge| charge.1);
    assert_eq!(handovers, waits.iter().filter(after_hog).count() as i64);

    let (hog_runs, throttles) = (trace.of("runs", hog.pid()), home.rows(&trace));
    let mut behind_hog = 0;
    for wait in &waits {
        let since = wait.end() - sum([wait], "runq_dur") - sum([wait], "throttled_dur");
        for run in &hog_runs {
            let (start, end) = (since.max(run.int("ts")), wait.end().min(run.end()));
            let shared = |row: &Row| (end.min(row.end()) - start.max(row.int("ts"))).max(0);
            behind_hog += (end - start).max(0) - throttles.iter().map(shared).sum::<i64>();
        }
    }
    let table = neighbors("table");
    let verdict = table.stdout.lines().nth(1).unwrap().into();
    Answer { charges, verdict, ran, throttled: home.throttled(), behind_hog }
}

/// `cpu.stat` also counts a last throttle that found the victim about to sleep.
fn assert_throttled(answer: &Answer) {
    assert!(answer.dur("[throttled]") > answer.ran, "{answer:?}");
    assert_near("[throttled]", answer.dur("[throttled]"), answer.throttled, 5, 100 * MS);
    assert!(answer.verdict.contains("its quota"), "{answer:?}");
}

fn a_hog_on_the_same_cpu_is_blamed() {
    let answer = stage(true, false);
    assert_eq!(answer.dur("hog"), answer.behind_hog);
    assert!(answer.dur("hog") > answer.ran / 2, "{answer:?}");
    assert_eq!(answer.dur("[throttled]"), 0);
    assert!(!answer.verdict.contains("quota"), "{answer:?}");
    // Tasks outside the tests' namespace may take most of the CPU.
    if answer.dur("[unknown]") < answer.ran {
        assert!(answer.verdict.contains("neighbor"), "{answer:?}");
    }
}

fn a_quota_with_nobody_competing_blames_no_neighbor() {
    let answer = stage(false, true);
    assert_throttled(&answer);
    assert!(!answer.charges.contains_key("hog"), "{answer:?}");
    assert!(!answer.verdict.contains("neighbor"), "{answer:?}");
}

fn a_hog_and_a_quota_at_once_share_the_blame() {
    let answer = stage(true, true);
    assert_throttled(&answer);
    // The hog runs all through the throttles too, and is not blamed for them.
    assert_near("the hog", answer.dur("hog"), answer.behind_hog, 10, 2 * MS);
    assert!((answer.ran / 10..answer.ran * 3).contains(&answer.dur("hog")), "{answer:?}");
    // A cause is named from a tenth of the time, which tasks outside the namespace may stretch.
    if answer.dur("[unknown]") < answer.ran / 10 {
        let is_both = answer.verdict.contains("its quota (")
            && answer.verdict.contains("CPUs) and a neighbor");
        assert!(is_both, "{answer:?}");
    }
}

fn a_hog_outside_the_scope_is_named_and_a_quiet_peer_is_not() {
    let [mut victim, mut hog, mut peer] = [(); 3].map(|()| Process::puppet());
    for puppet in [&mut victim, &mut hog, &mut peer] {
        puppet.ask("stay");
    }
    let recorder = start_elsewhere(&format!("--classes sched -p {}", victim.pid()));
    let cpu_of = |puppet: &Process| procfs::schedstat(puppet.pid())[0];
    hog.tell("spin 1000000");
    victim.ask("spin 100");
    // The peer hands the CPU over far more often than the hog, and hardly uses it.
    peer.tell("nap 1000000 300");
    victim.ask("spin 100");
    let trace = recorder.stop();

    let rows = json("neighbors trace --by process");
    let charge = |puppet: &Process| {
        let row = rows.as_array().unwrap().iter().find(|row| row["culprit_pid"] == puppet.pid());
        row.map_or(0, |row| row["dur"].as_i64().unwrap())
    };
    assert!(charge(&hog) > 5 * MS, "{rows}");
    assert!(charge(&hog) <= cpu_of(&hog) && charge(&peer) <= cpu_of(&peer), "{rows}");
    assert_eq!(trace.traced_pids(), [victim.pid()].into());
    let table = run(&mut tracer("neighbors trace --by process")).exited(0).stdout;
    let verdict = table.lines().nth(1).unwrap();
    assert!(in_guest() || !verdict.contains(&format!("puppet {})", peer.pid())), "{table}");

    let path = json(&format!("explain trace --tid {}", victim.pid()));
    let behind = path["segments"].as_array().unwrap().iter();
    let behind = behind.filter(|it| it["culprit_pid"] == hog.pid());
    assert_eq!(behind.map(|it| it["dur"].as_i64().unwrap()).sum::<i64>(), charge(&hog), "{rows}");
}

/// The kernel does not show when it holds such a thread back.
fn a_deadline_budget_blames_no_neighbor() {
    let (mut victim, mut hog) = (Process::puppet(), Process::puppet());
    if victim.ask("deadline 1000 10000")["result"] != 0 {
        skip("the kernel admits no deadline task");
    }
    let recorder = Recorder::attach(&victim, &format!("--classes sched -p {}", hog.pid()));
    hog.tell("spin 1000000");
    victim.ask("spin 20");
    recorder.stop();
    let rows = json(&format!("neighbors trace --pid {}", victim.pid()));
    let charged = Vec::from_iter(rows.as_array().unwrap().iter().filter(|row| row["dur"] != 0));
    assert!(charged.len() == 1 && charged[0]["culprit"] == "[unknown]", "{rows}");
}
