//! Which processes get the probes of `--async` and when, and that a gap covers the rest.

use std::fs;
use std::os::unix::fs::FileExt;
use std::process::Command;

use crate::go;
use crate::overhead::{assert_shed, state};
use crate::shapes::shell;
use crate::support::*;

tests! {
    only_the_scopes_processes_are_probed_and_a_killed_recorder_leaves_nothing,
    a_launched_program_is_followed_from_its_start,
    later_processes_and_replaced_programs_are_found_and_a_gap_covers_the_wait,
    a_program_that_ends_before_it_is_seen_is_a_gap,
    a_process_is_followed_while_it_is_in_the_group_and_the_class_is_on,
    a_tool_that_copies_the_program_through_a_mapping_gets_its_bytes,
    a_runtime_that_cannot_be_followed_is_one_notice_and_a_gap,
    the_recorder_does_not_follow_its_own_tokio,
    #[alone] a_busy_runtime_is_shed_and_restored,
}

const FLAGS: &str = "--async --classes async";

/// Compares the process's code with that of its program.
fn has_breakpoints(process: &Process) -> bool {
    let open = |name| fs::File::open(format!("/proc/{}/{name}", process.pid())).unwrap();
    let maps = std::io::read_to_string(open("maps")).unwrap();
    let line = maps.lines().find(|it| it.contains("r-xp")).unwrap();
    let words = Vec::from_iter(line.split([' ', '-']).filter(|it| !it.is_empty()));
    let [start, end, offset] = [0, 1, 4].map(|at| u64::from_str_radix(words[at], 16).unwrap());
    let [mapped, stored] = [("mem", start), ("exe", offset)].map(|(name, at)| {
        let mut code = vec![0; (end - start) as usize];
        open(name).read_exact_at(&mut code, at).map(|()| code).unwrap()
    });
    mapped != stored
}

fn spawn(script: &str) -> Process {
    let mut process = Process::spawn(Command::new("sh").args(["-c", script]));
    process.facts();
    process
}

/// A goroutine that a process has run, by Go's own number for it.
struct Ran {
    pid: i64,
    number: i64,
    between: [i64; 2],
}

impl Ran {
    fn by(process: &mut Process, pid: i64) -> Self {
        let (from, number) = (now(), process.ask("grow 1")["result"]);
        Self { pid, number, between: [from, now()] }
    }

    fn on(process: &mut Process) -> Self {
        Self::by(process, process.pid())
    }

    fn is_recorded(&self, trace: &Trace) -> bool {
        trace.rows("async_runs").iter().any(|run| {
            run.int("async_id") % 100_000_000_000 == self.number
                && trace.task(run, "task_id")["pid"] == self.pid
        })
    }

    fn is_in_gap(&self, trace: &Trace) -> bool {
        let [from, to] = self.between;
        gaps(trace).iter().any(|gap| gap.int("ts") <= to && from <= gap.end())
    }
}

fn gaps(trace: &Trace) -> Vec<Row> {
    trace.rows("gaps").into_iter().filter(|gap| gap["class"] == "async").collect()
}

/// Has the process run goroutines until the recorder reports one. Returns them all.
fn run_until_followed(process: &mut Process) -> Vec<Ran> {
    let count = || json("ctl trace status")["async_runs"].as_i64().unwrap();
    let mut ran = vec![Ran::on(process)];
    wait_until("it has breakpoints", || has_breakpoints(process));
    let before = count();
    wait_until("it is followed", || {
        ran.push(Ran::on(process));
        count() > before + 20
    });
    ran.push(Ran::on(process));
    ran
}

#[track_caller]
fn assert_accounted_for(ran: &[Ran], trace: &Trace) {
    assert!(ran.iter().all(|it| it.is_recorded(trace) || it.is_in_gap(trace)), "{:?}", gaps(trace));
    assert!(ran.last().unwrap().is_recorded(trace));
}

fn only_the_scopes_processes_are_probed_and_a_killed_recorder_leaves_nothing() {
    let (mut inside, mut earlier) = (go::start(), spawn("exec ./goroutines"));
    let digest = inside.ask("digest 5")["result"];
    let recorder = Recorder::attach(&inside, FLAGS);
    // On a slow machine the recording starts before the probes are in place, with a gap.
    run_until_followed(&mut inside);
    let followed_at = now();
    let mut later = spawn("exec ./goroutines");
    let ran = [&mut inside, &mut earlier, &mut later].map(Ran::on);
    assert_eq!([&inside, &earlier, &later].map(has_breakpoints), [true, false, false]);
    let trace = recorder.stop();
    assert_eq!(ran.map(|it| it.is_recorded(&trace)), [true, false, false]);
    assert!(gaps(&trace).iter().all(|gap| gap.end() < followed_at), "{:?}", gaps(&trace));
    assert!(!has_breakpoints(&inside));
    fs::remove_dir_all("trace").unwrap();

    let _tracefs = Mount::new("-t tracefs tracefs");
    let mut recorder = Recorder::attach(&inside, FLAGS);
    let commands = run(Command::new("sh").args(["-c", "cat /proc/[0-9]*/cmdline"])).stdout;
    let group = commands.split('\0').skip_while(|word| *word != "tracer-cleaner").nth(1).unwrap();
    let is_defined = || fs::read_to_string("disk/uprobe_events").unwrap().contains(group);
    wait_until("it is probed", || is_defined() && has_breakpoints(&inside));
    inside.tell("digest 5");
    recorder.signal(Signal::KILL);
    recorder.finish();
    assert_eq!(inside.facts()["result"], digest);
    wait_until("nothing is left", || !has_breakpoints(&inside) && !is_defined());
}

fn a_launched_program_is_followed_from_its_start() {
    drop(go::start());
    let mut recorder = Recorder::start(&format!("{FLAGS} -- ./goroutines"));
    let pid = recorder.facts()["pid"];
    let ran = Ran::by(&mut recorder, pid);
    recorder.close_input();
    let trace = recorder.ends();
    assert!(ran.is_recorded(&trace) && Ran { number: 1, ..ran }.is_recorded(&trace));
    assert!(gaps(&trace).is_empty(), "{:?}", gaps(&trace));
    assert_eq!(manifest("trace")["settings"]["classes"], serde_json::json!(["lifecycle", "async"]));
}

fn later_processes_and_replaced_programs_are_found_and_a_gap_covers_the_wait() {
    drop(go::start());
    fs::create_dir("root").unwrap();
    let recorder = Recorder::start(&format!("-a {FLAGS}"));
    let starts = [
        "cp goroutines server && exec ./server",
        "cp goroutines new && mv new server && exec ./server",
        // The file is overwritten in place, first with other code.
        &format!("cp {} server && cp goroutines server && exec ./server", workload("puppet")),
        // As in a container, no path of the recorder's leads to this one.
        "exec unshare -m sh -c 'mount -t tmpfs none root && cp server root && exec chroot root /server'",
    ];
    let ran = starts.map(|script| run_until_followed(&mut spawn(script)));
    let trace = recorder.stop();
    ran.iter().for_each(|ran| assert_accounted_for(ran, &trace));
    let gaps = gaps(&trace);
    assert!(gaps.len() >= 4 && gaps.iter().all(|it| it["reason"] == "not_probed"), "{gaps:?}");
    assert!(!ran[3].last().unwrap().is_in_gap(&trace), "{gaps:?}");
}

fn a_program_that_ends_before_it_is_seen_is_a_gap() {
    drop(go::start());
    let mut recorder = Recorder::start(&format!("-a {FLAGS} --flush-interval 100ms"));
    recorder.freeze();
    let ran = Ran::on(&mut spawn("exec ./goroutines"));
    recorder.signal(Signal::CONT);
    recorder.catch_up();
    assert!(ran.is_in_gap(&recorder.stop()));
}

fn a_process_is_followed_while_it_is_in_the_group_and_the_class_is_on() {
    let (group, elsewhere, mut process) = (Group::describing(), Group::describing(), go::start());
    let recorder = Recorder::start(&format!("--cgroup {} {FLAGS}", group.dir()));
    group.take(&process);
    let first = run_until_followed(&mut process);
    ctl("disable async");
    wait_until("it has no breakpoints", || !has_breakpoints(&process));
    let unseen = Ran::on(&mut process);
    let disabled = now();
    ctl("enable async");
    let again = run_until_followed(&mut process);
    elsewhere.take(&process);
    wait_until("it has none again", || !has_breakpoints(&process));
    let trace = recorder.stop();

    [first, again].iter().for_each(|ran| assert_accounted_for(ran, &trace));
    assert!(!unseen.is_recorded(&trace) && unseen.is_in_gap(&trace));
    let rows = [trace.rows("async_runs"), trace.rows("async_waits")].into_iter().flatten();
    let spanning =
        Vec::from_iter(rows.filter(|row| (row.int("ts")..row.end()).contains(&disabled)));
    assert!(spanning.is_empty(), "{spanning:?}");
}

fn a_tool_that_copies_the_program_through_a_mapping_gets_its_bytes() {
    let process = go::start();
    let recorder = Recorder::start(&format!("-a {FLAGS}"));
    assert!(has_breakpoints(&process));
    shell(&format!("{} goroutines copy && cmp goroutines copy", workload("copier")));
    recorder.stop();
}

fn a_runtime_that_cannot_be_followed_is_one_notice_and_a_gap() {
    drop(go::start());
    let mut program = fs::read("goroutines").unwrap();
    for at in Vec::from_iter((0..program.len()).filter(|&at| program[at..].starts_with(b"go1."))) {
        program[at + 4..at + 6].copy_from_slice(b"99");
    }
    fs::write("goroutines", program).unwrap();
    let mut processes = [(); 2].map(|()| spawn("exec ./goroutines"));
    let mut recorder = Recorder::start(&format!("-a {FLAGS}"));
    let ran = processes.each_mut().map(Ran::on);
    assert!(!processes.iter().any(has_breakpoints));
    recorder.signal(Signal::INT);
    let said = recorder.finish().exited(0).says(&["goroutines are not recorded", "1.99"]).stderr;
    assert!(said.matches("not recorded").count() == 1 && !said.contains("nothing to"), "{said}");
    assert!(ran.iter().all(|it| it.is_in_gap(&Trace::complete("trace"))));
}

fn the_recorder_does_not_follow_its_own_tokio() {
    let line = format!("record -o trace -a {FLAGS} -d 100ms");
    run(&mut tracer(&line)).exited(0).says(&["--async found nothing to follow"]);
    let trace = Trace::complete("trace");
    assert!(trace.rows("async_runs").is_empty() && gaps(&trace).is_empty());
    fs::remove_dir_all("trace").unwrap();

    let _recorder = Recorder::start("-a --classes sched");
    run(&mut tracer("ctl trace enable async")).exited(1).says(&["not started with --async"]);
}

fn a_busy_runtime_is_shed_and_restored() {
    let (mut quiet, mut load) = (go::start(), spawn("exec ./goroutines"));
    let limit = scaled(5, 30);
    // With `-a`, the execs of the test's own polling would keep the cost above the limit.
    let scope = format!("-p {},{}", quiet.pid(), load.pid());
    let recorder = Recorder::start(&format!("{scope} {FLAGS} --max-overhead {limit}%"));
    load.tell("digest 1000000000");
    wait_until("the class is shed", || state("async") == "shed");
    wait_until("its probes are gone", || !has_breakpoints(&load));
    drop(load);
    wait_until("the class is restored", || state("async") == "on");
    let ran = run_until_followed(&mut quiet);
    let trace = recorder.stop();
    assert_shed(&trace, "async");
    assert_accounted_for(&ran, &trace);
}
