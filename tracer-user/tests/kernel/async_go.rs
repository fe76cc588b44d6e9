//! `--async` in Go, against what `scheduled.go` does and says, and against Go's own tracer.

mod cases;
mod go_trace;
mod rows;

use std::process::Command;
use std::time::Duration;

use crate::shapes::{SOURCES, shell};
use crate::support::*;
use rows::Goroutines;

tests! {
    every_way_on_and_off_a_thread_is_one_account,
    #[alone]
    running_and_blocked_time_agree_with_gos_own_tracer,
    goroutines_that_parked_before_the_trace_have_waits_and_stacks,
    a_hundred_thousand_parked_goroutines_take_bounded_memory,
    a_stress_runs_unharmed_while_recorders_are_killed,
    a_newer_release_is_refused_and_runs_as_usual,
    #[alone]
    so_it_is_in_every_release_and_way_of_linking,
    so_it_is_where_a_profile_has_guided_the_build,
}

/// A compiler, and what the program that it builds can do.
struct Go {
    command: String,
    release: u32,
    has_cgo: bool,
}

impl Go {
    /// Guests have no compiler, and are given the program without cgo.
    fn installed() -> Self {
        if in_guest() {
            std::fs::copy(workload("scheduled"), "scheduled").unwrap();
            return Self { command: "go".into(), release: 19, has_cgo: false };
        }
        need_program("go");
        Self::build("go", true, "-ldflags='-s -w'")
    }

    fn build(command: &str, has_cgo: bool, flags: &str) -> Self {
        let version = shell(&format!("HOME=$PWD {command} env GOVERSION"));
        let release = version.trim().split('.').nth(1).unwrap().parse().unwrap();
        let files = [("", true), ("_cgo", has_cgo), ("_iter", release >= 23)];
        let files = files.into_iter().filter(|(_, is_used)| *is_used);
        let files = Vec::from_iter(files.map(|(it, _)| format!("'{SOURCES}/scheduled{it}.go'")));
        let go = Self { command: command.into(), release, has_cgo };
        go.run(&format!("build -o scheduled {flags} {}", files.join(" ")));
        go
    }

    fn run(&self, arguments: &str) -> String {
        let cgo = u8::from(self.has_cgo);
        shell(&format!(
            "HOME=$PWD GOPROXY=off CGO_ENABLED={cgo} CC=cc {} {arguments}",
            self.command
        ))
    }
}

fn start() -> Process {
    let mut process = Process::spawn(&mut Command::new("./scheduled"));
    process.facts();
    process
}

fn launch(flags: &str) -> Recorder {
    let _ = std::fs::remove_dir_all("trace");
    let mut recorder = Recorder::start(&format!("--async {flags} -- ./scheduled"));
    recorder.facts();
    recorder
}

fn finish(mut recorder: Recorder) -> Goroutines {
    recorder.close_input();
    Goroutines::whole(recorder.ends())
}

fn every_way_on_and_off_a_thread_is_one_account() {
    cases::assert_all(&Go::installed());
}

fn running_and_blocked_time_agree_with_gos_own_tracer() {
    if in_guest() {
        skip("guests have no `go tool trace`");
    }
    go_trace::assert_agreement(&Go::installed());
}

fn goroutines_that_parked_before_the_trace_have_waits_and_stacks() {
    Go::installed();
    assert_found_parked();
}

/// Nothing in the program runs during the recording, as in a deadlock.
fn assert_found_parked() {
    let _ = std::fs::remove_dir_all("trace");
    let mut process = start();
    process.ask("park 50");
    let mut recorder = Recorder::attach(&process, "--async --flush-interval 100ms");
    recorder.catch_up();
    recorder.catch_up();
    let all = Goroutines::whole(recorder.stop());
    let stuck = Vec::from_iter(all.waits.iter().filter(|wait| wait["name"] == "main.stuck"));
    assert_eq!(stuck.len(), 50);
    for wait in stuck {
        assert!(wait["reason"] == "channel" && wait["cut"] == true, "{wait:?}");
        all.assert_parked_in(wait, "main.stuck");
    }
}

fn a_hundred_thousand_parked_goroutines_take_bounded_memory() {
    Go::installed();
    let count = scaled(100_000, 2000);
    let mut recorder = launch("--buffer-size 64M");
    recorder.ask(&format!("park {count}"));
    recorder.catch_up();
    let status = std::fs::read_to_string(format!("/proc/{}/status", recorder.pid())).unwrap();
    let memory = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    let kib: i64 = memory.split_whitespace().next().unwrap().parse().unwrap();
    assert!(kib < 400 << 10, "the recorder takes {kib} KiB");
    recorder.close_input();
    let trace = recorder.ends();
    let sql = "SELECT count(DISTINCT async_id) AS parked, count(DISTINCT stack_id) AS stacks \
        FROM 'trace/async_waits/*.parquet' \
        WHERE name = 'main.stuck' AND reason = 'channel' AND stack_id IS NOT NULL";
    if in_guest() {
        let waits = trace.rows("async_waits");
        let is_stuck = |wait: &&Row| wait["name"] == "main.stuck" && wait["reason"] == "channel";
        return assert_eq!(waits.iter().filter(is_stuck).count() as i64, count);
    }
    need_program("duckdb");
    let found = shell(&format!("duckdb -init /dev/null -noheader -list -c \"{sql}\""));
    assert_eq!(found.trim(), format!("{count}|1"));
}

fn a_stress_runs_unharmed_while_recorders_are_killed() {
    Go::installed();
    assert_unharmed(widened(3, 20));
}

/// Each recorder is killed at another moment: as it attaches, or while it records.
fn assert_unharmed(kills: i64) {
    let mut process = start();
    let command = format!("stress {}", scaled(3, 1));
    let expected = process.ask(&command)["sum"];
    for kill in 0..kills {
        let _ = std::fs::remove_dir_all("trace");
        let line = format!("record -o trace --async -p {}", process.pid());
        let mut recorder = Process::spawn(&mut tracer(&line));
        if kill % 3 != 1 {
            wait_until("recording is live", || std::fs::exists("trace/manifest.json").unwrap());
        }
        let delay = Duration::from_nanos((now() * 7919).rem_euclid(700 * MS) as u64);
        let deadline = std::time::Instant::now() + delay;
        println!("killing the recorder after {delay:?}");
        while std::time::Instant::now() < deadline {
            assert_eq!(process.ask(&command)["sum"], expected);
        }
        (0..3).for_each(|_| process.tell(&command));
        assert_eq!(process.facts()["sum"], expected);
        recorder.signal(Signal::KILL);
        (1..3).for_each(|_| assert_eq!(process.facts()["sum"], expected));
        recorder.finish();
    }

    // This shows that such a stress does pass through the probes, and leaves no hole.
    let mut recorder = launch("--buffer-size 16M");
    assert_eq!(recorder.ask(&command)["sum"], expected);
    assert!(finish(recorder).runs.len() > 20);
    process.close_input();
    assert_eq!(process.finish().exited(0).stderr, "");
}

fn a_newer_release_is_refused_and_runs_as_usual() {
    Go::installed();
    let mut bytes = std::fs::read("scheduled").unwrap();
    let header = bytes.windows(16).position(|it| it == b"\xff Go buildinf:\x08\x02").unwrap();
    bytes[header + 33..][..6].copy_from_slice(b"go1.99");
    std::fs::write("scheduled", bytes).unwrap();
    let mut recorder = launch("");
    recorder.ask("channel");
    recorder.close_input();
    recorder.finish().exited(0).says(&["built by Go 1.99", "Go 1.19 to 1.26"]);
    assert!(Trace::complete("trace").rows("async_runs").is_empty());
}

fn so_it_is_in_every_release_and_way_of_linking() {
    need_full();
    if in_guest() {
        skip("guests have no compiler");
    }
    for release in 19..=26 {
        let command = match release {
            19 => "go".into(),
            _ => format!("{}/go", conda(&format!("go-nocgo=1.{release}"))),
        };
        let stripped = "-ldflags='-s -w'";
        for (has_cgo, flags) in [(false, ""), (true, &*format!("-buildmode=pie {stripped}"))] {
            println!("Go 1.{release} {flags}");
            let go = Go::build(&command, has_cgo, flags);
            cases::assert_all(&go);
            assert_found_parked();
            if has_cgo {
                go_trace::assert_agreement(&go);
                assert_unharmed(1);
            }
        }
    }
}

fn so_it_is_where_a_profile_has_guided_the_build() {
    need_full();
    if in_guest() {
        skip("guests have no compiler");
    }
    let command = format!("{}/go", conda("go-nocgo=1.26"));
    Go::build(&command, false, "");
    start().ask("profile 4000000");
    cases::assert_all(&Go::build(&command, false, "-pgo=go.pprof"));
}
