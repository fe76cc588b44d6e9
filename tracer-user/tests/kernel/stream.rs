//! `--stream`.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::support::*;

tests! {
    the_stream_has_the_rows_of_the_files_and_the_command_writes_elsewhere,
    rows_do_not_wait_for_a_flush,
    a_slow_reader_gets_a_counted_gap_and_the_files_stay_whole,
    a_closed_reader_ends_the_recording,
    a_reader_that_never_reads_does_not_keep_the_recorder,
    the_example_analyzer_names_a_long_wait,
}

/// Nothing reads its standard output yet. It is killed when dropped.
struct Streamer(Child);

impl Streamer {
    fn attach(target: &Process, line: &str) -> Self {
        let mut command =
            tracer(&format!("record -o trace -q --stream -p {} {line}", target.pid()));
        let streamer = Self(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        wait_until("it is live", || std::fs::exists("trace/manifest.json").unwrap());
        streamer
    }

    fn rows(&mut self) -> impl Iterator<Item = Value> + use<> {
        let lines = BufReader::new(self.0.stdout.take().unwrap()).lines();
        lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap())
    }

    /// Returns what it has said.
    fn succeeds(&mut self) -> String {
        wait_until("the recorder exits", || self.0.try_wait().unwrap().is_some());
        let mut said = String::new();
        self.0.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        assert!(self.0.wait().unwrap().success(), "{said}");
        said
    }
}

impl Drop for Streamer {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn assert_ids_come_first(rows: &[Value]) {
    let mut known = BTreeSet::new();
    for row in rows {
        let defined = ["task", "stack"].into_iter().find(|kind| row["table"] == format!("{kind}s"));
        known.extend(defined.map(|kind| (kind, row[format!("{kind}_id")].as_i64())));
        for (kind, column) in
            [("task", "task_id"), ("task", "waker_task_id"), ("stack", "stack_id")]
        {
            assert!(
                row[column].is_null() || known.contains(&(kind, row[column].as_i64())),
                "{row}"
            );
        }
    }
}

fn the_stream_has_the_rows_of_the_files_and_the_command_writes_elsewhere() {
    let probe = format!("--probe {}:triple --args 1 --counters page-faults", workload("puppet"));
    let mut command = tracer(&format!("record -o trace --stream --label a=b {probe} -- @puppet"));
    let mut recorder = Process::spawn(&mut command);
    ["rename 1", "spin 50", "call 3", "fork 2", "nap 2 5000", "exit 3"]
        .iter()
        .for_each(|line| recorder.tell(line));
    let output = recorder.finish().exited(3).says(&["pid="]);
    assert!(!output.stdout.contains(['\x1b', '\x07']));
    let rows = Vec::from_iter(
        output.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    assert_ids_come_first(&rows);

    let trace = Trace::complete("trace");
    for table in Trace::TABLES {
        let streamed = rows.iter().filter(|row| row["table"] == table).map(|row| {
            let mut row = row.clone();
            row.as_object_mut().unwrap().remove("table");
            row.to_string()
        });
        let mut sides = [
            Vec::from_iter(streamed),
            trace.rows(table).iter().map(|row| row.to_json().to_string()).collect(),
        ];
        sides.iter_mut().for_each(|side| side.sort());
        assert_eq!(sides[0], sides[1], "{table}");
    }
}

fn rows_do_not_wait_for_a_flush() {
    let mut puppet = Process::puppet();
    puppet.tell("spin 1000000");
    let mut streamer = Streamer::attach(&puppet, "--flush-interval 1h");
    let published = manifest("trace")["complete_until"].clone();
    let clocks = streamer.rows().filter(|row| row["table"] == "clocks").take(6);
    let times = Vec::from_iter(clocks.map(|clock| clock["ts"].as_i64().unwrap()));
    // Every row that has ended is out by the next of these. A busy machine may delay any one.
    assert!(
        times.windows(2).any(|pair| pair[1] - pair[0] < 500 * MS) && published == times[0],
        "{times:?}"
    );
}

fn a_slow_reader_gets_a_counted_gap_and_the_files_stay_whole() {
    let mut puppet = Process::puppet();
    let mut streamer = Streamer::attach(&puppet, "--classes sched --buffer-size 32M");
    puppet.ask("stay");
    while json("ctl trace status")["unstreamed_rows"] == 0 {
        puppet.ask("pingpong 10000");
    }
    puppet.ask("fork 1");
    ctl("flush");
    let mut stream = streamer.rows();
    let mut rows = Vec::new();
    while rows.last().is_none_or(|row: &Value| row["table"] != "gaps") {
        rows.push(stream.next().unwrap());
    }
    puppet.close_input();
    rows.extend(stream);
    assert!(streamer.succeeds().contains("too slow"));
    assert_ids_come_first(&rows);

    let trace = Trace::complete("trace");
    trace.assert_whole();
    let gaps = || rows.iter().filter(|row| row["table"] == "gaps" && row["reason"] == "pool_full");
    for table in ["runs", "waits", "forks", "exits"] {
        let dropped: u64 = gaps().filter_map(|gap| gap["dropped_rows"][table].as_u64()).sum();
        let streamed = rows.iter().filter(|row| row["table"] == table).count();
        assert!(dropped > 0 && streamed + dropped as usize == trace.rows(table).len(), "{table}");
    }
}

fn a_closed_reader_ends_the_recording() {
    let puppet = Process::puppet();
    let mut streamer = Streamer::attach(&puppet, "");
    assert_eq!(streamer.rows().next().unwrap()["table"], "traces");
    assert_eq!(streamer.succeeds().lines().filter(|line| !line.contains("PMU")).count(), 0);
    Trace::complete("trace").assert_whole();
}

fn a_reader_that_never_reads_does_not_keep_the_recorder() {
    let mut puppet = Process::puppet();
    let mut streamer = Streamer::attach(&puppet, "");
    puppet.ask("pingpong 2000");
    rustix::process::kill_process(rustix::process::Pid::from_child(&streamer.0), Signal::TERM)
        .unwrap();
    assert!(streamer.succeeds().contains("stopped reading"));
    // No line is torn.
    assert!(streamer.rows().count() > 100);
    Trace::complete("trace").assert_whole();
}

fn the_example_analyzer_names_a_long_wait() {
    need_program("python3");
    let (mut victim, mut hog) = (Process::puppet(), Process::puppet());
    for puppet in [&mut victim, &mut hog] {
        puppet.ask("stay");
        puppet.tell("spin 1000000");
    }
    rustix::process::setpriority_process(rustix::process::Pid::from_raw(victim.pid() as i32), 19)
        .unwrap();
    let mut streamer = Streamer::attach(&victim, "");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/examples/runq_alarm.py");
    let mut python = Command::new("python3");
    python.args([script, "20"]).stdin(streamer.0.stdout.take().unwrap()).stdout(Stdio::piped());
    let mut python = Streamer(python.spawn().unwrap());
    let mut alarms = BufReader::new(python.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let (waiter, culprit) =
        (format!("puppet {} waited", victim.pid()), format!("after puppet {}", hog.pid()));
    assert!(alarms.any(|line| line.contains(&waiter) && line.ends_with(&culprit)));
}
