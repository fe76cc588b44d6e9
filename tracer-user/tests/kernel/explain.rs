//! `tracer explain` finds a planted cause past a busy decoy. Other work on the machine may queue any
//! thread, so these compare causes with each other and with the work that was planted, not with the whole.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

tests! {
    a_lock_holder,
    a_chain_of_three_processes_over_pipes,
    a_server_in_another_container_over_tcp,
    a_server_outside_the_scope_is_unknown,
    #[alone] a_neighbor,
    a_quota,
    #[alone] a_disk_wait,
    a_sleep_and_what_typical_calls_did_not_do,
    #[alone] the_long_step_of_a_parallel_make,
    a_goroutine_that_parks_is_unknown,
}

/// The injected delay lasts this many milliseconds.
const PLANTED: i64 = 300;
const MOST_OF_PLANTED: i64 = PLANTED * MS * 3 / 4;

struct Answer {
    text: String,
    segments: Vec<Value>,
}

impl Answer {
    /// Asserts that the segments tile the interval, and that the decoy is on none.
    fn to(question: &str) -> Self {
        let ask = |format| run(&mut tracer(&format!("explain trace {question} --format {format}")));
        let (text, json) = (ask("table").exited(0).stdout, ask("json").exited(0).stdout);
        let json: Value = serde_json::from_str(&json).unwrap();
        let segments = json["segments"].as_array().unwrap().clone();
        let end = segments.iter().fold(0, |at, segment| {
            assert!(segment["start"] == at && segment["comm"] != "decoy", "{segment}");
            at + segment["dur"].as_i64().unwrap()
        });
        assert_eq!(json["dur"], end);
        Self { text, segments }
    }

    /// Returns the total time of the segments that have all these values.
    fn time(&self, wanted: &[(&str, &str)]) -> i64 {
        let fits = |segment: &&Value| wanted.iter().all(|(key, value)| segment[key] == *value);
        self.segments.iter().filter(fits).map(|segment| segment["dur"].as_i64().unwrap()).sum()
    }

    /// Asserts that this thread ran the planted work, with those waiting for it.
    #[track_caller]
    fn blames(&self, comm: &str, via: &[(&str, &str)]) {
        assert!(
            self.time(&[("comm", comm), ("state", "running")]) >= MOST_OF_PLANTED,
            "{}",
            self.text
        );
        let at_work = |segment: &&Value| {
            segment["functions"].as_array().unwrap().contains(&"checkpoint".into())
        };
        let segment = self.segments.iter().find(at_work).unwrap_or_else(|| panic!("{}", self.text));
        let waiters = segment["via"].as_array().unwrap().iter();
        let waiters =
            waiters.map(|it| (it["comm"].as_str().unwrap(), it["reason"].as_str().unwrap()));
        assert_eq!((&segment["comm"], &waiters.collect::<Vec<_>>()[..]), (&comm.into(), via));
        let sentence = self.text.lines().nth(1).unwrap();
        assert!(
            sentence.contains(&format!("for {comm} ")) && self.text.contains("checkpoint"),
            "{}",
            self.text
        );
    }
}

/// Records some quick calls around a slow one, and explains that.
fn slowest(process: &mut Process, scope: &str) -> Answer {
    let recorder =
        Recorder::start(&format!("{scope} -F 499 --probe {}:handle", workload("planted")));
    let calls = [0, 0, 0, PLANTED, 0, 0, 0].map(|millis| process.ask(&millis.to_string()));
    recorder.stop();
    let answer = Answer::to("--slowest handle");
    let (slow, found) = (&calls[3], answer.time(&[]));
    assert!((MOST_OF_PLANTED..=slow["to"] - slow["from"]).contains(&found), "{}", answer.text);
    answer
}

fn planted(cause: &str) -> Answer {
    slowest(&mut Process::workload("planted", &[cause]).0, "-a")
}

fn a_lock_holder() {
    planted("lock").blames("holder", &[("planted", "futex")]);
}

fn a_chain_of_three_processes_over_pipes() {
    planted("pipes").blames("last", &[("planted", "io"), ("middle", "io")]);
}

/// Explains a slow call of a client whose server is in a cgroup that is named as Docker's are.
fn with_server(all: bool) -> Answer {
    let top = Group::describing();
    let [web, db] = ["aa", "db"].map(|id| top.child(&format!("docker-{}.scope", id.repeat(32))));
    let (mut client, facts) = Process::workload("planted", &["tcp"]);
    web.take(&client);
    let members = format!("{}/cgroup.procs", db.dir());
    fs::write(&members, facts["other"].to_string()).unwrap();
    let answer =
        slowest(&mut client, &if all { "-a".into() } else { format!("--cgroup {}", web.dir()) });
    drop(client);
    wait_until("the server has gone", || fs::read(&members).unwrap().is_empty());
    answer
}

fn a_server_in_another_container_over_tcp() {
    let answer = with_server(true);
    answer.blames("server", &[("planted", "io")]);
    assert!(answer.time(&[("container", "dbdbdbdbdbdb")]) >= MOST_OF_PLANTED, "{}", answer.text);
}

fn a_server_outside_the_scope_is_unknown() {
    let answer = with_server(false);
    let unknown =
        answer.time(&[("comm", "server"), ("state", "unknown"), ("reason", "out_of_scope")]);
    assert!(
        unknown >= MOST_OF_PLANTED && unknown == answer.time(&[("comm", "server")]),
        "{}",
        answer.text
    );
}

fn a_neighbor() {
    let (mut victim, mut hog) = (Process::workload("planted", &["cpu"]).0, Process::puppet());
    // Both processes keep to the first CPU, where the victim has a third of the hog's weight.
    hog.ask("stay");
    hog.tell("spin 1000000");
    let pid = rustix::process::Pid::from_raw(victim.pid() as i32);
    rustix::process::setpriority_process(pid, 5).unwrap();
    let answer = slowest(&mut victim, "-a");
    let behind = |culprit| answer.time(&[("state", "runq"), ("culprit", culprit)]);
    assert!(behind("puppet") > answer.time(&[("state", "running")]), "{}", answer.text);
    assert!(behind("decoy") < behind("puppet") / 10 && answer.time(&[("state", "throttled")]) == 0);
    assert!(
        answer.text.contains(&format!("queued behind puppet {}", hog.pid())),
        "{}",
        answer.text
    );
}

fn a_quota() {
    let group = Limited::new();
    // The decoy is a process of its own here, or it would use up the quota.
    let mut victim = Process::workload("planted", &["quota"]).0;
    group.0.take(&victim);
    group.limit(10, 100);
    let answer = slowest(&mut victim, "-a");
    let throttled = answer.time(&[("state", "throttled"), ("quota", &group.0.path)]);
    assert!(throttled > answer.time(&[("state", "running")]), "{}", answer.text);
    assert!(answer.text.contains("throttled by the CPU quota of"), "{}", answer.text);
}

fn a_disk_wait() {
    if run(Command::new("stat").args(["-fc", "%T", "."])).stdout.trim() == "tmpfs" {
        skip("the temporary directory is not on a disk");
    }
    let answer = planted("disk");
    let disk = answer.time(&[("state", "blocked"), ("reason", "disk")]);
    assert!(disk > answer.time(&[("state", "blocked")]) * 9 / 10, "{}", answer.text);
    assert!(disk > answer.time(&[("state", "running")]) / 2, "{}", answer.text);
    assert!(answer.text.contains("waiting on a disk in pread64"), "{}", answer.text);
}

fn a_sleep_and_what_typical_calls_did_not_do() {
    let answer = planted("sleep");
    let slept = answer.time(&[("state", "blocked"), ("reason", "sleep"), ("culprit", "[timer]")]);
    assert!(slept >= MOST_OF_PLANTED && answer.text.contains("doze < handle"), "{}", answer.text);
    let contrast = Answer::to("--slowest handle --vs-median").text;
    let line = contrast.lines().find(|line| line.contains("  sleeping")).expect(&contrast);
    assert_eq!(line.split_whitespace().nth(2), Some("0"), "{contrast}");
}

fn the_long_step_of_a_parallel_make() {
    need_program("make");
    let step = |name, millis| {
        fs::copy(workload("puppet"), name).unwrap();
        format!("{name}.done:\n\techo spin {millis} | ./{name}\n")
    };
    // The last step sleeps through much of the long one, so that `make` wakes in between.
    let rules =
        [step("long", 2 * PLANTED), step("decoy", PLANTED / 6), "nap.done:\n\tsleep 0.2\n".into()];
    fs::write("Makefile", format!("all: long.done decoy.done nap.done\n{}", rules.concat()))
        .unwrap();
    record("-- make -j3");
    let answer = Answer::to("");
    assert!(
        answer.time(&[("comm", "long"), ("state", "running")]) >= 2 * MOST_OF_PLANTED,
        "{}",
        answer.text
    );
    assert!(
        answer.time(&[("comm", "sleep")]) == 0 && answer.text.contains("(`long`)"),
        "{}",
        answer.text
    );
}

fn a_goroutine_that_parks_is_unknown() {
    let mut process = crate::go::start();
    let recorder = Recorder::attach(&process, "--probe ./goroutines:main.move");
    process.ask("move");
    recorder.stop();
    let answer = Answer::to("--slowest main.move");
    assert_eq!(answer.time(&[("state", "unknown")]), answer.time(&[]), "{}", answer.text);
}
