//! The flight recorder and its triggers.

use std::process::Command;

use serde_json::Value;

use crate::support::*;

tests! {
    #[alone] two_slow_calls_give_two_incidents_that_hold_their_causes,
    a_snapshot_has_the_stacks_of_threads_that_never_ran,
    a_crash_fires_and_other_deaths_do_not,
    a_long_block_fires_and_so_does_one_that_never_ends,
    a_hang_from_before_the_start_fires_once_and_hides_no_later_one,
    a_hang_fires_when_the_recording_ends_before_the_window,
    a_wait_for_a_cpu_fires,
    a_quota_fires,
    a_storm_is_merged_and_keeps_its_first_incident,
    an_incident_says_that_the_cap_shortened_it,
    persisted_classes_are_parts_and_the_rest_stays_in_memory,
    a_rule_that_could_never_fire_is_refused,
}

/// Waits for it, and returns it with what its manifest says of it.
#[track_caller]
fn incident(recorder: &mut Recorder, number: u32) -> (Trace, Value) {
    let path = format!("trace/incident-{number}");
    recorder.wait_for(&path, || std::fs::exists(&path).unwrap());
    let trace = Trace::complete(&path);
    trace.read_every_table();
    let summary = trace.manifest["incident"].clone();
    (trace, summary)
}

fn parquet_files() -> usize {
    run(Command::new("find").args(["trace", "-name", "*.parquet"])).stdout.lines().count()
}

fn wait_for_time(recorder: &mut Recorder, ts: i64) {
    recorder
        .wait_for("time has passed", || manifest("trace")["complete_until"].as_i64() > Some(ts));
}

fn two_slow_calls_give_two_incidents_that_hold_their_causes() {
    let (mut process, window) = (Process::workload("planted", &["lock"]).0, scaled(1500, 4000));
    let rule = format!("--probe {}:handle --trigger call:handle>250ms", workload("planted"));
    let mut recorder =
        Recorder::attach(&process, &format!("--flight {window}ms --flush-interval 200ms {rule}"));
    for number in [1, 2] {
        // The threads, their mappings and the beginning of the holder's wait are out of the window.
        let quick = process.ask("0");
        wait_for_time(&mut recorder, quick["to"] + 2 * window * MS);
        assert!(number > 1 || parquet_files() == 0);
        let slow = process.ask("300");
        let (trace, summary) = incident(&mut recorder, number);
        trace.assert_whole();

        let ([call], trigger) = (&trace.rows("calls")[..], &summary["triggers"][0]) else {
            panic!("{summary}")
        };
        assert!(
            call.during(&slow)
                && trigger["call_id"] == call["call_id"]
                && trigger["dur"] == call["dur"]
        );
        assert!(
            trigger["rule"] == "call:handle>250ms" && summary["shortened"] == false,
            "{summary}"
        );
        assert_eq!(trace.rows("marks")[0]["text"], "trigger call:handle>250ms");
        assert_eq!(trace.rows("traces")[0].int("ts"), call.end() - window * MS);
        assert!(
            trace.rows("mappings").iter().any(|mapping| mapping["path"] == workload("planted"))
        );

        let answer = json(&format!("explain trace/incident-{number}"));
        let held =
            answer["segments"].as_array().unwrap().iter().filter(|it| it["comm"] == "holder");
        let at_work =
            held.filter(|it| it["functions"].as_array().unwrap().contains(&"checkpoint".into()));
        assert!(at_work.map(|it| it["dur"].as_i64().unwrap()).sum::<i64>() > 150 * MS, "{answer}");
    }
    recorder.stop_series().says(&["wrote incident-2", "handle took"]);
    assert_eq!(members("incident").len(), 2);
    // With only incidents, the directory stands for the newest.
    assert!(run(&mut tracer("report trace")).exited(0).stdout.starts_with("trace/incident-2"));
}

fn a_snapshot_has_the_stacks_of_threads_that_never_ran() {
    let puppet = Process::puppet();
    procfs::wait_asleep(puppet.pid());
    let mut recorder = Recorder::attach(&puppet, "--flight 1h");
    run(&mut tracer("report trace")).exited(1).says(&["no part or incident", "snapshot"]);
    assert_eq!(ctl("snapshot"), "trace/incident-1\n");
    let (trace, summary) = incident(&mut recorder, 1);
    assert_eq!(summary["triggers"][0]["rule"], "snapshot");
    let waits = trace.of("waits", puppet.pid());
    assert!(
        waits.len() == 1 && waits[0]["reason"] == "io" && waits[0]["runq_dur"] == 0,
        "{waits:?}"
    );
    assert_eq!(waits[0].end(), trace.manifest["complete_until"]);
    assert!(trace.stacks(&waits)[0].contains(&"main".into()), "{:?}", trace.stacks(&waits));
    assert_eq!(ctl("snapshot"), "trace/incident-2\n");
}

fn a_crash_fires_and_other_deaths_do_not() {
    let mut puppet = Process::puppet();
    let mut recorder = Recorder::attach(&puppet, "--flight 1m --trigger crash");
    for command in ["fork 1", "signal-child 15", "signal-child 9"] {
        puppet.ask(command);
    }
    let child = puppet.ask("signal-child 6")["result"];
    // The recording ends with its scope, and writes what is due all the same.
    puppet.close_input();
    recorder.finish().exited(0).says(&["died of signal 6"]);
    let (trace, summary) = incident(&mut recorder, 1);
    assert!(summary["fired"] == 1 && summary["triggers"][0]["pid"] == child, "{summary}");
    assert_eq!(trace.of("exits", child)[0]["signal"], 6);
    assert!(
        run(&mut tracer("explain trace")).exited(0).stdout.contains(&format!("puppet {child}"))
    );
}

fn a_long_block_fires_and_so_does_one_that_never_ends() {
    let mut puppet = Process::puppet();
    let mut recorder = Recorder::attach(&puppet, "--flight 2s --trigger blocked:sleep>300ms");
    puppet.ask("nap 3 1000");
    let nap = puppet.ask("nap 1 400000");
    let trigger = incident(&mut recorder, 1).1["triggers"][0].clone();
    assert!(
        (300 * MS..nap["to"] - nap["from"]).contains(&trigger["dur"].as_i64().unwrap()),
        "{trigger}"
    );
    assert_eq!(trigger["unfinished"], false);

    puppet.tell("nap 1 999999999");
    let (trace, summary) = incident(&mut recorder, 2);
    let (trigger, last) = (&summary["triggers"][0], trace.of("waits", puppet.pid()).pop().unwrap());
    assert!(trigger["unfinished"] == true && trigger["ts"] == last["ts"], "{summary} {last:?}");
}

fn a_hang_from_before_the_start_fires_once_and_hides_no_later_one() {
    let (hung, mut puppet) =
        (Process::workload("waiter", &["deadlock", "20"]).0, Process::puppet());
    procfs::wait_asleep(hung.pid());
    let rules = "--trigger blocked:futex>200ms --trigger blocked:sleep>200ms";
    let line = format!("-p {} --flight 1h --flush-interval 100ms {rules}", puppet.pid());
    let mut recorder = Recorder::attach(&hung, &line);
    let (trace, summary) = incident(&mut recorder, 1);
    assert!(summary["fired"] == 23 && summary["triggers"][0]["preexisting"] == true, "{summary}");
    let stacks = trace.stacks(&trace.rows("waits"));
    assert_eq!(stacks.iter().filter(|it| it.contains(&"take_second_lock".into())).count(), 22);

    // They are found again after a pause.
    ctl("disable sched");
    ctl("enable sched");
    puppet.ask("nap 1 400000");
    let summary = incident(&mut recorder, 2).1;
    assert!(summary["fired"] == 1 && summary["triggers"][0]["pid"] == puppet.pid(), "{summary}");
    // A worker that has gone idle by the end fires no trigger either.
    puppet.tell("nap 1 999999999");
    wait_for_time(&mut recorder, now() + 300 * MS);
    recorder.stop_series().says(&["already waiting"]);
    assert_eq!(members("incident").len(), 2);
}

fn a_hang_fires_when_the_recording_ends_before_the_window() {
    let mut recorder = Recorder::start(
        "--flight 1h --flush-interval 100ms --trigger blocked:futex>200ms -- @waiter deadlock",
    );
    procfs::wait_asleep(recorder.facts()["pid"]);
    wait_for_time(&mut recorder, now() + 200 * MS);
    recorder.stop_series();
    let trace = Trace::complete(members("incident").last().unwrap());
    let summary = &trace.manifest["incident"];
    assert!(summary["fired"] == 3 && summary["triggers"][0]["unfinished"] == true, "{summary}");
    let stacks = trace.stacks(&trace.rows("waits"));
    assert!(stacks.iter().filter(|it| it.contains(&"take_second_lock".into())).count() >= 2);
}

fn a_wait_for_a_cpu_fires() {
    let (mut victim, mut hog) = (Process::puppet(), Process::puppet());
    for puppet in [&mut victim, &mut hog] {
        puppet.ask("stay");
    }
    rustix::process::setpriority_process(rustix::process::Pid::from_raw(victim.pid() as i32), 19)
        .unwrap();
    let mut recorder = Recorder::attach(&victim, "--flight 10s --trigger runq>30ms");
    hog.tell("spin 1000000");
    victim.tell("spin 1000000");
    let (trace, summary) = incident(&mut recorder, 1);
    let trigger = &summary["triggers"][0];
    assert!(trigger["dur"].as_i64() > Some(30 * MS), "{summary}");
    assert!(trace.of("waits", victim.pid()).iter().any(|wait| wait["runq_dur"] == trigger["dur"]));
}

fn a_quota_fires() {
    let (group, mut puppet) = (Limited::new(), Process::puppet());
    group.0.take(&puppet);
    group.limit(10, 100);
    let mut recorder = Recorder::attach(&puppet, "--flight 10s --trigger throttled>50ms");
    puppet.ask("spin 60");
    let (trace, summary) = incident(&mut recorder, 1);
    assert!(summary["triggers"][0]["dur"].as_i64() > Some(50 * MS), "{summary}");
    assert!(trace.rows("throttles").iter().any(|throttle| throttle["cgroup"] == group.0.path));
}

fn a_storm_is_merged_and_keeps_its_first_incident() {
    let mut puppet = Process::puppet();
    let recorder =
        Recorder::attach(&puppet, "--flight 1s --trigger blocked:sleep>1ms --max-incidents 2");
    let mut naps = 0;
    while !std::fs::exists("trace/incident-3").unwrap() {
        puppet.ask("nap 20 2000");
        naps += 20;
    }
    let said = recorder.stop_series().stderr;
    let fired = said.lines().filter(|line| line.contains("wrote incident-")).map(|line| {
        let more = line.rsplit_once("(and ").and_then(|(_, rest)| rest.split(' ').next());
        1 + more.map_or(0, |more| more.replace(',', "").parse().unwrap())
    });
    let fired: Vec<i64> = fired.collect();
    assert!(
        fired.len() <= 4
            && fired.iter().sum::<i64>() > naps * 9 / 10
            && fired.iter().sum::<i64>() <= naps,
        "{naps}: {said}"
    );
    assert_eq!(
        members("incident"),
        ["trace/incident-1".into(), format!("trace/incident-{}", fired.len())]
    );
}

fn an_incident_says_that_the_cap_shortened_it() {
    let mut puppet = Process::puppet();
    let mut recorder = Recorder::attach(&puppet, "--flight 1h --flight-memory 64K --classes sched");
    puppet.ask("stay");
    let work = puppet.ask(&format!("pingpong {}", scaled(50_000, 15_000)));
    ctl("snapshot");
    assert!(json("ctl trace status")["flight_bytes"].as_i64() <= Some(64 << 10));
    let (trace, summary) = incident(&mut recorder, 1);
    assert!(
        summary["shortened"] == true && trace.rows("traces")[0].int("ts") > work["from"],
        "{summary}"
    );
    run(&mut tracer("report trace")).exited(0).says(&["shortened", "--flight-memory"]);
}

fn persisted_classes_are_parts_and_the_rest_stays_in_memory() {
    let mut puppet = Process::puppet();
    let mut recorder = Recorder::attach(&puppet, "--flight 1m --persist samples -e cpu-clock");
    puppet.ask("spin 200");
    puppet.ask("fork 2");
    ctl("snapshot");
    let whole = incident(&mut recorder, 1).0;
    recorder.stop_series();
    let part = Trace::complete("trace/part-1");
    assert_eq!(part.manifest["settings"]["classes"], serde_json::json!(["lifecycle", "samples"]));
    assert!(
        part.rows("runs").is_empty()
            && part.rows("waits").is_empty()
            && !whole.rows("runs").is_empty()
    );
    for table in ["samples", "forks"] {
        assert!(
            part.rows(table).len() >= 2 && part.rows(table).len() == whole.rows(table).len(),
            "{table}"
        );
    }
}

fn a_rule_that_could_never_fire_is_refused() {
    let record = |line: &str| run(&mut tracer(&format!("record -o trace {line} -- true")));
    record("--trigger crash").exited(2).says(&["--flight"]);
    record("--flight 1s --trigger runq").exited(2).says(&["quote"]);
    record("--flight 1s --trigger blocked:lock>1s").exited(2).says(&["futex"]);
    let probe = format!("--probe {}:triple", workload("puppet"));
    record(&format!("--flight 1s {probe} --trigger call:tripel>1s"))
        .exited(1)
        .says(&["never fire", "triple"]);
    assert!(!std::fs::exists("trace").unwrap());
}
