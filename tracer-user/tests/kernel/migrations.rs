//! A victim is moved between two busy CPUs as it waits. The oracle is the times of the calls that move it.

use rustix::process::{Pid, setpriority_process};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::support::*;

tests! {
    #[alone] blame_follows_a_thread_to_another_cpu,
    #[alone] a_move_there_and_back_blames_no_bystander,
}

const MOVES: usize = 12;

fn pin(process: &Process, cpu: usize) {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(Pid::from_raw(process.pid() as i32), &only).unwrap();
}

/// Returns for each hog its charge, and for how long it ran while the victim waited and surely, or perhaps,
/// had only that hog's CPU. With `runs_between`, no wait has two moves.
fn stage(runs_between: bool) -> [[i64; 3]; 2] {
    let allowed = sched_getaffinity(None).unwrap();
    let cpus = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(2));
    if cpus.len() < 2 {
        skip("it needs two CPUs");
    }
    let (mut victim, mut hogs) = (Process::puppet(), [Process::puppet(), Process::puppet()]);
    let (pid, nice) = (victim.pid(), if runs_between { 5 } else { 19 });
    setpriority_process(Pid::from_raw(pid as i32), nice).unwrap();
    pin(&victim, cpus[0]);
    hogs.iter().zip(&cpus).for_each(|(hog, &cpu)| pin(hog, cpu));
    victim.ask("nap 0");
    let scope = format!("--classes sched -p {} -p {}", hogs[0].pid(), hogs[1].pid());
    let recorder = Recorder::attach(&victim, &scope);
    let idle = procfs::schedstat(pid)[0];
    victim.tell("spin 1000000");
    wait_until("it spins", || procfs::schedstat(pid)[0] > idle + MS);
    hogs.iter_mut().for_each(|hog| hog.tell("spin 1000000"));

    // These are the times before and after each call. The victim is on the first CPU after the even ones.
    let mut calls = vec![(0, 0)];
    for turn in 1..=MOVES + 1 {
        let (runs, ran) = (procfs::schedstat(pid)[2], procfs::schedstat(hogs[1].pid())[0]);
        wait_until("time has passed", || match runs_between {
            true => procfs::schedstat(pid)[2] > runs,
            false => procfs::schedstat(hogs[1].pid())[0] > ran + 5 * MS,
        });
        if turn <= MOVES {
            let before = now();
            pin(&victim, cpus[turn % 2]);
            calls.push((before, now()));
        }
    }
    calls.push((i64::MAX, i64::MAX));
    let trace = recorder.stop();
    trace.assert_whole();
    let waits = trace.of("waits", pid);
    assert_eq!(sum(&waits, "migrations"), MOVES as i64, "{waits:?}");
    assert!(!runs_between || waits.iter().all(|wait| sum([wait], "migrations") <= 1), "{waits:?}");

    let rows = json(&format!("neighbors trace --by process --pid {pid}"));
    [0, 1].map(|side| {
        let (hog, mut bounds) = (hogs[side].pid(), [0, 0]);
        for run in trace.of("runs", hog) {
            for wait in &waits {
                let start = run.int("ts").max(wait.end() - sum([wait], "runq_dur"));
                let end = run.end().min(wait.end());
                let shared = |from: i64, to: i64| (end.min(to) - start.max(from)).max(0);
                for stay in calls.windows(2).skip(side).step_by(2) {
                    bounds[0] += shared(stay[0].1, stay[1].0);
                    bounds[1] += shared(stay[0].0, stay[1].1);
                }
            }
        }
        let row = rows.as_array().unwrap().iter().find(|row| row["culprit_pid"] == hog);
        [row.map_or(0, |row| row["dur"].as_i64().unwrap()), bounds[0], bounds[1]]
    })
}

fn blame_follows_a_thread_to_another_cpu() {
    for [charged, surely, perhaps] in stage(true) {
        assert!(
            surely > 0 && (surely..=perhaps).contains(&charged),
            "{surely} {charged} {perhaps}"
        );
    }
}

fn a_move_there_and_back_blames_no_bystander() {
    for [charged, _, perhaps] in stage(false) {
        assert!(charged <= perhaps, "{charged} of {perhaps}");
    }
}
