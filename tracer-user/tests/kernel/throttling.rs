//! CPU quotas. The oracles are the groups' own `cpu.stat` and the threads' `schedstat`.

use std::collections::BTreeSet;

use crate::support::*;

tests! {
    agrees_with_cpu_stat_with_the_quota_on_the_group_and_on_its_parent,
    a_quota_with_nobody_competing_is_throttled_not_run_queue_time,
    a_neighbor_without_a_quota_is_not_throttling,
    a_wakeup_into_a_throttled_group_is_blocked_and_then_throttled,
    nested_quotas_have_their_own_rows_and_count_once,
    migrating_threads_are_held_only_by_throttles,
    a_quota_that_is_set_and_lifted_while_recording,
    a_throttle_that_outlasts_the_trace_is_cut_at_both_ends,
    groups_outside_the_scope_have_no_rows,
    each_throttle_has_the_limit_that_caused_it,
}

fn start(scope: &Limited) -> Recorder {
    Recorder::start(&format!("--classes sched --cgroup {}", scope.0.dir()))
}

/// The waits of a trace that must know the split of each whole one.
fn waits(trace: &Trace, tid: i64) -> Vec<Row> {
    assert!(trace.has_feature("throttling"));
    let waits = trace.of("waits", tid);
    let known = |wait: &&Row| wait["cut"] == false && !wait["runq_dur"].is_null();
    assert!(waits.iter().filter(known).all(|wait| !wait["throttled_dur"].is_null()), "{waits:?}");
    waits
}

/// Returns for how much of the wait at least one of the rows went on.
fn overlap(wait: &Row, throttles: &[Row]) -> i64 {
    let mut spans: Vec<_> = throttles.iter().map(|row| (row.int("ts"), row.end())).collect();
    spans.sort_unstable();
    let runnable = sum([wait], "runq_dur") + sum([wait], "throttled_dur");
    let (mut total, mut reached) = (0, wait.end() - runnable);
    for (start, end) in spans {
        let end = end.min(wait.end());
        total += (end - start.max(reached)).max(0);
        reached = reached.max(end);
    }
    total
}

fn overlaps(waits: &[Row], throttles: &[Row]) -> i64 {
    waits.iter().map(|wait| overlap(wait, throttles)).sum()
}

fn each_throttle_has_the_limit_that_caused_it() {
    let group = Limited::new();
    let (mut puppet, recorder) = (group.puppet(), start(&group));
    let limits = [(10, 100), (10, 50)];
    let ends = limits.map(|(quota, period)| {
        group.limit(quota, period);
        puppet.ask("spin 50");
        group.settle();
        now()
    });
    let mut seen = BTreeSet::new();
    for row in group.rows(&recorder.stop()) {
        let (quota, period) = limits[usize::from(row.int("ts") > ends[0])];
        assert_eq!((row.int("quota_dur"), row.int("period_dur")), (quota * MS, period * MS));
        seen.insert(period);
    }
    assert_eq!(seen.len(), 2);
}

fn agrees_with_cpu_stat_with_the_quota_on_the_group_and_on_its_parent() {
    let top = Limited::new();
    let (pod, alone) = (top.child("pod"), top.child("alone"));
    let app = pod.child("app");
    let mut cases = [(&alone, alone.puppet()), (&pod, app.puppet())];
    let recorder = start(&top);
    for (holder, puppet) in &mut cases {
        holder.limit(10, 100);
        puppet.ask("spin 100");
    }
    pod.settle();
    let trace = recorder.stop();

    for (holder, puppet) in &cases {
        let expected = holder.throttled();
        assert!(expected > 100 * MS, "{expected}");
        assert_near("rows", sum(&holder.rows(&trace), "dur"), expected, 5, 0);
        // The last throttle may have found it about to sleep.
        let waits = waits(&trace, puppet.pid());
        let last = waits.last().unwrap();
        let asleep = holder.rows(&trace).into_iter().filter(|row| row.end() > last.int("ts"));
        let idle: i64 = asleep.map(|row| row.int("dur")).sum();
        assert_near("waits", sum(&waits, "throttled_dur") + idle, expected, 5, 0);
    }
    assert_eq!(app.rows(&trace), []);
}

fn a_quota_with_nobody_competing_is_throttled_not_run_queue_time() {
    let group = Limited::new();
    let mut puppet = group.puppet();
    let recorder = start(&group);
    group.limit(5, 100);
    let before = procfs::schedstat(puppet.pid())[1];
    puppet.ask("spin 50");
    procfs::wait_asleep(puppet.pid());
    let delay = procfs::schedstat(puppet.pid())[1] - before;
    let trace = recorder.stop();

    let waits = waits(&trace, puppet.pid());
    let (throttled, runq) = (sum(&waits, "throttled_dur"), sum(&waits, "runq_dur"));
    assert_near("runnable", throttled + runq, delay, 5, 0);
    // Others on the machine do compete, so only waits that ended on an idle CPU are held to this.
    let mut alone: Vec<_> = waits.iter().filter(|wait| wait["prev_task_id"].is_null()).collect();
    alone.retain(|wait| wait["state"] == "preempted" && wait.int("dur") > 50 * MS);
    assert!(alone.iter().all(|wait| wait.int("throttled_dur") > 0), "{alone:?}");
    assert!(throttled > runq, "{waits:?}");
    let explained = overlaps(&waits, &group.rows(&trace));
    assert_near("time inside throttles", throttled, explained, 5, 0);
}

fn a_neighbor_without_a_quota_is_not_throttling() {
    let group = Limited::new();
    let mut puppets = [group.puppet(), group.puppet()];
    let recorder = start(&group);
    puppets.iter_mut().for_each(|puppet| puppet.tell("spin 100"));
    puppets.iter_mut().for_each(|puppet| drop(puppet.facts()));
    let trace = recorder.stop();
    let waits = puppets.each_ref().map(|puppet| waits(&trace, puppet.pid())).concat();
    assert!(sum(&waits, "runq_dur") > 0);
    assert_eq!((sum(&waits, "throttled_dur"), trace.rows("throttles")), (0, vec![]));
}

/// The sibling that uses the quota up is outside the scope.
fn a_wakeup_into_a_throttled_group_is_blocked_and_then_throttled() {
    let pod = Limited::new();
    let (app, sidecar) = (pod.child("app"), pod.child("sidecar"));
    let (mut napper, mut hog) = (app.puppet(), sidecar.puppet());
    let recorder = start(&app);
    pod.limit(10, 100);
    hog.tell("spin 1000000");
    let naps = napper.ask("nap 10 30000");
    let trace = recorder.stop();
    pod.lift();

    let mut waits = waits(&trace, napper.pid());
    waits.retain(|wait| wait.during(&naps));
    let explained = overlaps(&waits, &pod.rows(&trace));
    assert!(explained > 100 * MS, "{waits:?}");
    // A kernel that throttles tasks lets it run for a moment first, and it may queue for that.
    let throttled = sum(&waits, "throttled_dur");
    assert!(throttled <= explained * 105 / 100 && throttled > explained / 2, "{waits:?}");
    for nap in waits.iter().filter(|wait| wait["reason"] == "sleep") {
        let runnable = sum([nap], "runq_dur") + sum([nap], "throttled_dur");
        assert!(nap.end() - runnable >= naps["from"] + 30 * MS, "{nap:?}");
    }
}

fn nested_quotas_have_their_own_rows_and_count_once() {
    let pod = Limited::new();
    let (app, sidecar) = (pod.child("app"), pod.child("sidecar"));
    let (mut puppet, mut hog) = (app.puppet(), sidecar.puppet());
    let recorder = start(&pod);
    pod.limit(14, 70);
    app.limit(5, 100);
    hog.tell("spin 200");
    puppet.ask("spin 50");
    hog.facts();
    pod.settle();
    app.settle();
    let trace = recorder.stop();

    for group in [&pod, &app] {
        assert!(group.throttled() > 0);
        assert_near(&group.0.path, sum(&group.rows(&trace), "dur"), group.throttled(), 5, 0);
    }
    let waits = waits(&trace, puppet.pid());
    let either = overlaps(&waits, &trace.rows("throttles"));
    let own = overlaps(&waits, &app.rows(&trace));
    let throttled = sum(&waits, "throttled_dur");
    assert!((own * 95 / 100..=either * 105 / 100).contains(&throttled), "{own} {either} {waits:?}");
}

fn migrating_threads_are_held_only_by_throttles() {
    if procfs::online_cpus() < 2 {
        skip("it needs two CPUs");
    }
    let group = Limited::new();
    let mut puppets = [(); 3].map(|()| group.0.puppet());
    let recorder = start(&group);
    group.limit(20, 100);
    let pids = puppets.each_ref().map(Process::pid);
    let before = pids.map(|pid| procfs::schedstat(pid)[1]);
    for round in 0..4 {
        for (index, puppet) in puppets.iter_mut().enumerate() {
            puppet.tell(&format!("hop {}", round + index));
            puppet.tell("spin 20");
        }
    }
    puppets.iter_mut().for_each(|puppet| (0..8).for_each(|_| drop(puppet.facts())));
    group.settle();
    let trace = recorder.stop();

    let rows = group.rows(&trace);
    assert_near("rows", sum(&rows, "dur"), group.throttled(), scaled(5, 50), 0);
    assert!(rows.iter().map(|row| row.int("cpu")).collect::<BTreeSet<_>>().len() > 1);
    for (pid, before) in pids.into_iter().zip(before) {
        let waits = trace.of("waits", pid);
        let (throttled, runq) = (sum(&waits, "throttled_dur"), sum(&waits, "runq_dur"));
        assert!(throttled > (procfs::schedstat(pid)[1] - before) / 4, "{runq} {waits:?}");
        let inside = overlaps(&waits, &rows);
        assert!(throttled <= inside * scaled(105, 200) / 100, "{waits:?} {rows:?}");
    }
}

/// Leaves the puppet in a throttle of some seconds: no period pays off more than 1 ms of its debt.
fn stall(group: &Limited, puppet: &mut Process) {
    group.limit(1, 1000);
    puppet.tell("spin 1000000");
    let mut latest = (procfs::schedstat(puppet.pid())[2], now());
    wait_until("the puppet is throttled", || {
        let turns = procfs::schedstat(puppet.pid())[2];
        if turns != latest.0 || procfs::status(puppet.pid(), "State")[0] != "R" {
            latest = (turns, now());
        }
        now() - latest.1 > 200 * MS && group.throttled() > 0
    });
}

fn a_quota_that_is_set_and_lifted_while_recording() {
    let group = Limited::new();
    let mut puppet = group.puppet();
    let recorder = start(&group);
    stall(&group, &mut puppet);
    group.lift();
    let (lifted, ran) = (now(), procfs::schedstat(puppet.pid())[0]);
    wait_until("it runs", || procfs::schedstat(puppet.pid())[0] > ran + 50 * MS);
    let trace = recorder.stop();

    let waits = trace.of("waits", puppet.pid());
    assert!(waits.iter().all(|wait| wait.int("ts") < lifted || wait["throttled_dur"] == 0));
    let mut gaps = trace.rows("gaps");
    gaps.retain(|gap| gap["class"] == "throttles");
    let (rows, expected) = (sum(&group.rows(&trace), "dur"), group.throttled());
    if gaps.is_empty() {
        assert_near("rows", rows, expected, 5, 0);
        assert_near("waits", sum(&waits, "throttled_dur"), expected, 5, 0);
    } else {
        // This kernel keeps no clock that would say when the last one ended.
        assert!(!group.has("cpu.stat.local"), "{gaps:?}");
        assert!(rows < expected && rows + sum(&gaps, "dur") >= expected * 95 / 100, "{gaps:?}");
        let last = waits.iter().filter(|wait| overlap(wait, &gaps) > 100 * MS);
        assert!(last.map(|wait| &wait["throttled_dur"]).eq([&serde_json::Value::Null]));
    }
}

fn a_throttle_that_outlasts_the_trace_is_cut_at_both_ends() {
    let group = Limited::new();
    let mut puppet = group.puppet();
    stall(&group, &mut puppet);
    let trace = record(&format!("--classes sched -d 300ms --cgroup {}", group.0.dir()));
    group.lift();

    let (waits, rows) = (trace.of("waits", puppet.pid()), group.rows(&trace));
    let start = trace.rows("traces")[0].int("ts");
    let end = trace.manifest["complete_until"].as_i64().unwrap();
    assert!(rows.iter().all(|row| row.int("ts") >= start && row.end() <= end), "{rows:?}");
    // A period may have begun meanwhile, and given it a turn.
    let long: Vec<_> = waits.iter().filter(|wait| wait["cut"] == true).collect();
    assert!(long.iter().all(|wait| !wait["throttled_dur"].is_null()), "{waits:?}");
    assert_near("waits", sum(&waits, "throttled_dur"), sum(&rows, "dur"), 5, 0);
    assert!(sum(long, "throttled_dur") > (end - start) / 2, "{waits:?}");
}

fn groups_outside_the_scope_have_no_rows() {
    let top = Limited::new();
    let (inside, outside) = (top.child("in"), top.child("out"));
    let (_resident, mut stranger) = (inside.puppet(), outside.puppet());
    let recorder = start(&inside);
    outside.limit(5, 50);
    stranger.ask("spin 25");
    let trace = recorder.stop();
    assert!(outside.throttled() > 0);
    assert_eq!(trace.rows("throttles"), []);
}
