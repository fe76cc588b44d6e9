//! The rows of async tasks: the senders of their bytes, and what losses, parts, incidents and a
//! killed recorder leave of them.

use std::process::Command;

use crate::shapes::{SOURCES, shell};
use crate::support::*;

tests! {
    a_net_wait_ends_when_its_bytes_arrive_and_their_sender_is_its_waker,
    many_parked_goroutines_fill_neither_the_memory_nor_each_part,
    a_killed_recorder_leaves_the_open_waits,
    no_row_spans_a_loss_and_tasks_are_followed_again_after_it,
    each_recipe_on_the_page_finds_its_tasks,
}

/// An id ends in the runtime's own number for its task.
const NUMBERS: i64 = 100_000_000_000;

/// Builds `./parked`.
pub fn build() {
    need_program("go");
    shell(&format!("HOME=$PWD GOPROXY=off go build '{SOURCES}/parked.go'"));
}

fn start() -> Process {
    let mut process = Process::spawn(&mut Command::new("./parked"));
    process.facts();
    process
}

fn idle(trace: &Trace) -> Vec<Row> {
    let mut waits = trace.rows("async_waits");
    waits.retain(|wait| wait["name"] == "main.idle" && wait["reason"] == "channel");
    waits
}

/// The reader's only thread is busy, so its runtime learns of the bytes late.
fn a_net_wait_ends_when_its_bytes_arrive_and_their_sender_is_its_waker() {
    build();
    let [mut reader, mut writer] = [start(), start()];
    let recorder = Recorder::attach(&reader, &format!("-p {} --async", writer.pid()));
    let exchanges = ["tcp", "udp", "unix"].map(|network| {
        let port = reader.ask(&format!("listen 0 {network}"))["port"];
        writer.ask(&format!("dial {port} {network}"));
        reader.ask("read");
        (network, writer.ask("write"), reader.facts()["goroutine"])
    });
    let trace = recorder.stop();
    let (waits, mut queued) = (trace.rows("async_waits"), 0);
    for (network, write, goroutine) in exchanges {
        let is_read = |wait: &&Row| {
            let is_own = trace.task(wait, "task_id")["pid"] == reader.pid();
            is_own && wait.int("async_id") % NUMBERS == goroutine && wait["reason"] == "net"
        };
        let wait = waits.iter().find(is_read).unwrap_or_else(|| panic!("no wait for {network}"));
        let ready = wait.end() - wait.int("runq_dur");
        assert!((write["from"]..write["to"]).contains(&ready), "{network}: {wait:?} {write:?}");
        assert_eq!(trace.task(wait, "waker_task_id")["pid"], writer.pid(), "{network}");
        assert_eq!(wait.int("waker_async_id") % NUMBERS, write["goroutine"], "{network}");
        queued += wait.int("runq_dur");
    }
    assert!(queued > MS, "the late poller made the readers queue for only {queued} ns");
}

fn many_parked_goroutines_fill_neither_the_memory_nor_each_part() {
    build();
    let mut process = start();
    let line = "--async --classes async --rotate 500ms --flight 1s --buffer-size 32M";
    let mut recorder = Recorder::attach(&process, line);
    let resident = |recorder: &Recorder| procfs::number(recorder.pid(), "RssAnon") << 10;
    let two_more_parts = |recorder: &mut Recorder| {
        recorder.catch_up();
        let parts = members("part").len();
        recorder.wait_for("two more parts", || members("part").len() > parts + 1);
        parts
    };
    process.ask("park 15000");
    two_more_parts(&mut recorder);
    let before = resident(&recorder);
    process.ask("park 85000");
    let quiet = two_more_parts(&mut recorder);
    let growth = resident(&recorder) - before;
    println!("85,000 more parked goroutines took {growth} bytes");
    ctl("snapshot");
    recorder.wait_for("the incident", || !members("incident").is_empty());
    recorder.stop_series();

    assert!(growth < 100 << 20, "{growth} bytes");
    for path in [&members("part")[quiet], &members("incident")[0]] {
        let trace = Trace::complete(path);
        let (waits, gaps) = (idle(&trace), trace.rows("gaps"));
        assert!(waits.len() > 9_900 && waits.iter().all(|wait| wait["cut"] == true), "{path}");
        assert!(path.contains("incident") || waits.len() <= 10_000, "{}", waits.len());
        assert!(gaps.iter().any(|gap| gap["class"] == "async" && gap["reason"] == "filtered"));
    }
    run(&mut tracer("check trace")).exited(0);
}

fn a_killed_recorder_leaves_the_open_waits() {
    build();
    let mut process = start();
    let mut recorder = Recorder::attach(&process, "--async --flush-interval 100ms");
    let parked = process.ask("park 20")["to"];
    let is_noted = || manifest("trace")["complete_until"].as_i64() > Some(parked + 500 * MS);
    recorder.wait_for("the waits are long", is_noted);
    recorder.signal(Signal::KILL);
    recorder.finish();

    let until = Trace::open("trace").manifest["complete_until"].clone();
    run(&mut tracer("compact trace -o copy")).exited(0);
    run(&mut tracer("redact trace -o shared")).exited(0);
    for copy in ["copy", "shared"] {
        let waits = idle(&Trace::open(copy));
        assert_eq!(waits.len(), 20, "{copy}");
        assert!(waits.iter().all(|wait| wait["cut"] == true && until == wait.end()), "{waits:?}");
    }
    need_program("duckdb");
    let sql = "SELECT count(*) FROM async_tasks WHERE name = 'main.idle' AND parked_dur > 3e8 \
               AND parent_async_id IS DISTINCT FROM async_id AND NOT exited";
    let mut duckdb = Command::new("duckdb");
    duckdb.current_dir("trace").args(["-csv", "-c", ".read views.sql", "-c", sql]);
    for command in [&mut duckdb, tracer("query --format csv").args([sql, "trace"])] {
        assert_eq!(run(command).exited(0).stdout.lines().last(), Some("20"));
    }
}

fn no_row_spans_a_loss_and_tasks_are_followed_again_after_it() {
    build();
    let mut process = start();
    let line = "--async --classes async --buffer-size 64K --flush-interval 100ms";
    let mut recorder = Recorder::attach(&process, line);
    process.ask("park 5");
    recorder.catch_up();
    recorder.freeze();
    let flood = process.ask("ping 5000");
    process.ask("release");
    recorder.signal(Signal::CONT);
    recorder.catch_up();
    let after = process.ask("ping 20");
    let trace = recorder.stop();

    let mut gaps = trace.rows("gaps");
    gaps.retain(|gap| gap["class"] == "async" && gap["lost"].as_i64() > Some(0));
    assert!(sum(&gaps, "lost") > 10_000 && gaps.iter().any(|gap| gap.during(&flood)), "{gaps:?}");
    let began = gaps.iter().map(|gap| gap.int("ts")).min().unwrap();
    let rows = [trace.rows("async_runs"), trace.rows("async_waits")].concat();
    let spans = |row: &&Row| row.int("ts") < began && row.end() > began;
    assert_eq!(rows.iter().find(spans), None);
    let is_cut_there = |wait: &&Row| wait["cut"] == true && wait.end() == began;
    assert_eq!(idle(&trace).iter().filter(is_cut_there).count(), 5);
    let is_pong = |run: &&Row| run["name"] == "main.pong" && run.during(&after);
    assert!(trace.rows("async_runs").iter().filter(is_pong).count() >= 20);
}

fn each_recipe_on_the_page_finds_its_tasks() {
    need_program("duckdb");
    build();
    let mut recorder = Recorder::start("--async --flush-interval 100ms -- ./parked");
    recorder.facts();
    recorder.ask("ping 50");
    recorder.catch_up();
    recorder.close_input();
    recorder.ends();
    let page = include_str!("../../../docs/async.md");
    let recipes = page.split("```sql").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let expected = ["main.pong,", "main.pong,channel,runtime.main,", "runtime.main,read,"];
    assert_eq!(recipes.clone().count(), expected.len());
    for (sql, row) in recipes.zip(expected) {
        let rows = run(tracer("query --format csv").args([sql, "trace"])).exited(0).stdout;
        assert!(rows.lines().any(|line| line.starts_with(row)), "{sql}{rows}");
    }
}
