//! Continuous recording.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::support::*;

tests! {
    a_wait_that_spans_three_parts_is_counted_once,
    a_call_that_spans_parts_is_whole_and_explained_while_recording,
    finished_parts_are_compact_and_the_oldest_go_whole,
    #[alone] a_limit_on_size_holds,
    readers_work_while_parts_are_swapped_and_removed,
    a_restarted_recorder_carries_on,
    a_copy_never_replaces_its_source,
    plain_traces_with_the_names_of_parts_are_not_joined,
    a_used_directory_is_refused_or_replaced,
    kill_9_during_rotations_and_incidents_leaves_only_readable_traces,
}

fn newest_part() -> u64 {
    members("part").pop().map_or(0, |path| path.rsplit('-').next().unwrap().parse().unwrap())
}

fn rotations(recorder: &mut Recorder, count: u64) {
    let goal = newest_part() + count;
    recorder.wait_for("it has rotated", || newest_part() >= goal);
}

fn query(sql: &str) -> Value {
    let output = run(tracer("query --format json").args([sql, "trace"])).exited(0);
    serde_json::from_str(&output.stdout).unwrap()
}

fn a_wait_that_spans_three_parts_is_counted_once() {
    need_program("duckdb");
    let mut puppet = Process::puppet();
    let recorder = Recorder::attach(&puppet, "--retain 1h --rotate 300ms");
    let nap = puppet.ask("nap 1 1500000");
    recorder.stop_series();

    let parts = Vec::from_iter(members("part").iter().map(Trace::complete));
    parts.iter().for_each(Trace::assert_whole);
    let ids = BTreeSet::from_iter(parts.iter().map(|part| part.manifest["trace_id"].to_string()));
    let threads =
        BTreeSet::from_iter(parts.iter().map(|part| part.thread(puppet.pid())[0].int("thread_id")));
    assert_eq!((ids.len(), threads.len()), (parts.len(), 1));
    let pieces = Vec::from_iter(
        parts.iter().flat_map(|it| it.rows("waits")).filter(|it| it["reason"] == "sleep"),
    );
    let dur = sum(&pieces, "dur");
    assert!(pieces.len() >= 3 && pieces.iter().all(|piece| piece["cut"] == true), "{pieces:?}");
    assert!((1499 * MS..nap["to"] - nap["from"]).contains(&dur));

    let report = json("report trace --by reason");
    let slept = report.as_array().unwrap().iter().find(|row| row["reason"] == "sleep").unwrap();
    assert_eq!(slept["waits"], 1, "{slept}");
    assert!(slept["dur"] == dur && slept["runq_dur"] == sum(&pieces, "runq_dur"), "{slept}");
    let whole = serde_json::json!([{ "dur": dur, "cut": false, "wake_source": "timer" }]);
    let sql = "SELECT dur, cut, wake_source FROM waits WHERE reason = 'sleep'";
    assert_eq!(query(sql), whole);
    let own = run(Command::new("duckdb").current_dir("trace").args([
        "-json",
        "-c",
        ".read views.sql",
        "-c",
        sql,
    ]));
    assert_eq!(serde_json::from_str::<Value>(&own.exited(0).stdout).unwrap(), whole);

    run(&mut tracer("compact trace -o one")).exited(0);
    let one = Trace::complete("one");
    one.assert_whole();
    assert_eq!(one.rows("waits").iter().filter(|wait| wait["dur"] == dur).count(), 1);
}

fn a_call_that_spans_parts_is_whole_and_explained_while_recording() {
    let mut process = Process::workload("planted", &["lock"]).0;
    let options = format!("--retain 1h --rotate 200ms --probe {}:handle", workload("planted"));
    let mut recorder = Recorder::attach(&process, &options);
    let moment = jiff::Timestamp::now() + Duration::from_millis(500);
    let slow = process.ask("1000");
    rotations(&mut recorder, 2);
    let answer = json(&format!("explain trace --at {moment}"));
    assert_near("the call", answer["dur"].as_i64().unwrap(), slow["to"] - slow["from"], 10, 0);
    let segments = answer["segments"].as_array().unwrap().iter();
    let held = segments.filter(|it| it["comm"] == "holder" && it["state"] == "running");
    assert!(held.map(|it| it["dur"].as_i64().unwrap()).sum::<i64>() > 750 * MS, "{answer}");
    recorder.stop_series();
    let calls = members("part").into_iter().flat_map(|part| Trace::complete(part).rows("calls"));
    assert_eq!(calls.count(), 1);
}

fn finished_parts_are_compact_and_the_oldest_go_whole() {
    let mut puppet = Process::puppet();
    let mut recorder = Recorder::attach(&puppet, "--retain 1s --flush-interval 20ms");
    puppet.tell("nap 1000000 1000");
    recorder.wait_for("parts are removed", || {
        !fs::exists("trace/part-3").unwrap() && newest_part() > 3
    });
    recorder.stop_series();
    let parts = members("part");
    assert!((1..=7).contains(&parts.len()), "{}", parts.len());
    assert_eq!(fs::read_dir("trace").unwrap().count(), parts.len() + 2);

    // A recorder does not delay its exit for long, and leaves the rest to the next one.
    let last = newest_part();
    let mut next = Recorder::attach(&puppet, "--retain 1h --classes lifecycle");
    next.wait_for("it has begun", || newest_part() > last);
    next.wait_for("all are compact", || parts.iter().all(|it| manifest(it)["compact"] == true));
    next.stop_series();
    for part in parts.iter().map(Trace::complete) {
        assert!(Trace::TABLES.iter().all(|table| part.files(table).len() == 1));
        part.read_every_table();
    }
    run(&mut tracer("check trace")).exited(0);
}

fn a_limit_on_size_holds() {
    let mut puppet = Process::puppet();
    let mut recorder =
        Recorder::attach(&puppet, "--retain 3M --flush-interval 50ms --classes sched");
    puppet.tell("nap 100000000 200");
    // Files come and go as it counts, which it complains of.
    let used = || {
        run(Command::new("du").args(["-sk", "trace"]))
            .stdout
            .split('\t')
            .next()
            .unwrap()
            .parse::<i64>()
            .unwrap()
    };
    let peak = std::cell::Cell::new(0);
    recorder.wait_for("parts are removed", || {
        peak.set(used().max(peak.get()));
        newest_part() > 2 && !fs::exists("trace/part-2").unwrap()
    });
    assert!((1024..=3 * 1024).contains(&peak.get()), "{} KiB", peak.get());
}

fn readers_work_while_parts_are_swapped_and_removed() {
    need_program("duckdb");
    let mut puppet = Process::puppet();
    let recorder = Recorder::attach(&puppet, "--retain 500ms --rotate 100ms --flush-interval 20ms");
    puppet.tell("nap 1000000 500");
    while newest_part() < 40 {
        for reader in [
            "check trace",
            "report trace",
            "neighbors trace",
            "export trace --format perfetto -o out",
        ] {
            run(&mut tracer(reader)).exited(0);
        }
        assert_eq!(
            query("SELECT count(*) AS tasks FROM tasks WHERE comm = 'puppet'")[0]["tasks"],
            1
        );
    }
    recorder.stop_series();
}

fn a_restarted_recorder_carries_on() {
    let mut puppet = Process::puppet();
    let mut children = Vec::new();
    for signal in [Signal::TERM, Signal::KILL, Signal::TERM] {
        let before = if children.is_empty() { 0 } else { newest_part() };
        let mut recorder = Recorder::attach(&puppet, "--retain 1h");
        recorder.wait_for("its own part is there", || newest_part() > before);
        children.push(puppet.ask("fork 1")["result"]);
        ctl("flush");
        run(&mut tracer("record -a -o trace --retain 1h")).exited(1).says(&["another recorder"]);
        recorder.signal(signal);
        recorder.finish();
    }
    assert_eq!(members("part"), [1, 2, 3].map(|number| format!("trace/part-{number}")));
    run(&mut tracer("check trace")).exited(0);
    let told = run(&mut tracer("report trace")).exited(0).says(&["no part covers", "not_recorded"]);
    assert_eq!(told.stdout.matches("no part covers").count(), 1, "{}", told.stdout);
    let report = json("report trace --by process");
    let pids =
        Vec::from_iter(report.as_array().unwrap().iter().filter_map(|row| row["pid"].as_i64()));
    assert!(children.iter().all(|child| pids.contains(child)), "{report}");
    assert_eq!(query("SELECT gaps FROM losses WHERE reason = 'not_recorded'")[0]["gaps"], 2);
    run(&mut tracer("report trace")).says(&["trace/part-2 did not finish it"]);

    // A power failure can leave a manifest empty.
    fs::write("trace/part-2/manifest.json", "").unwrap();
    run(&mut tracer("report trace")).exited(0).says(&["part-2/manifest.json"]);
    run(&mut tracer("check trace")).exited(1);
}

fn a_copy_never_replaces_its_source() {
    run(&mut tracer("record -o trace --retain 1h -- true")).exited(0);
    for line in ["compact trace/part-1 -o trace", "symbolize trace -o trace/part-1"] {
        run(&mut tracer(&format!("{line} --overwrite"))).exited(1).says(&["cannot replace"]);
    }
    Trace::complete("trace/part-1");
}

fn plain_traces_with_the_names_of_parts_are_not_joined() {
    run(&mut tracer("record -o part-1 -- true")).exited(0);
    run(&mut tracer("record -o part-2 -- true")).exited(0);
    assert!(run(&mut tracer("report")).exited(0).stdout.starts_with("part-2: "));
}

fn a_used_directory_is_refused_or_replaced() {
    let record = |line: &str| run(&mut tracer(&format!("record -o trace {line}")));
    record("-- true").exited(0);
    record("--retain 1h -- true").exited(1).says(&["already holds a trace"]);
    record("--retain 1h --overwrite -- true").exited(0);
    record("--flight 1s --trigger crash --retain 1h -- @puppet").exited(0);
    record("--retain 1h -- ./nothing").exited(1);
    assert_eq!(members("part").len(), 2);
    record("-- true").exited(1).says(&["parts or incidents", "--overwrite"]);
    fs::write("trace/part-1/mine", "").unwrap();
    record("--overwrite -- true").exited(1).says(&["part-1/mine"]);
    fs::remove_file("trace/part-1/mine").unwrap();
    record("--overwrite -- true").exited(0);
    assert!(members("part").is_empty());
    Trace::complete("trace");
}

fn kill_9_during_rotations_and_incidents_leaves_only_readable_traces() {
    let mut puppet = Process::puppet();
    puppet.tell("nap 100000000 300");
    let line = "--retain 2s --rotate 100ms --flush-interval 20ms --flight 500ms --max-incidents 3";
    let (mut seed, mut interrupted) = (1u64, 0);
    for round in 0..100 {
        if round >= widened(8, 25) && interrupted > 0 {
            break;
        }
        let before = if fs::exists("trace").unwrap() { newest_part() } else { 0 };
        let mut recorder = Recorder::attach(&puppet, line);
        recorder.wait_for("its own part is there", || newest_part() > before);
        let script = format!("while {} ctl trace snapshot; do :; done", tracer_path());
        let mut asker = Process::spawn(Command::new("sh").args(["-c", &script]));
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        std::thread::sleep(Duration::from_millis(seed >> 56));
        recorder.signal(Signal::KILL);
        recorder.finish();
        asker.finish();

        let names = fs::read_dir("trace").unwrap().map(|entry| entry.unwrap().file_name());
        interrupted += names.filter(|name| name.to_string_lossy().starts_with(".new-")).count();
        for member in members("part").into_iter().rev().take(4).chain(members("incident")) {
            Trace::open(member).read_every_table();
        }
        run(&mut tracer("check trace")).exited(0);
    }
    assert!(interrupted > 0, "no kill came in the middle of a part or an incident");
}
