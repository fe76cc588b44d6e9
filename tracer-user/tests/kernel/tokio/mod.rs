//! `--async` for tokio, against the program's own clock, counts and ids.

mod account;
pub mod build;
pub mod explain;

use std::collections::BTreeSet;
use std::process::Command;

use self::account::{Account, number};
use self::build::build;
use crate::shapes::shell;
use crate::support::*;

tests! {
    each_wait_has_its_reason_and_its_waker_on_each_scheduler,
    a_stripped_program_is_followed_without_reasons,
    a_release_build_is_followed,
    a_build_with_lto_is_followed,
    each_poll_of_a_running_program_counts_once_and_a_killed_recorder_does_no_harm,
}

/// What a build keeps of tokio's names.
#[derive(Clone, Copy, PartialEq)]
enum Names {
    All,
    /// Some primitives are inlined into the program.
    Some,
    None,
}

fn each_wait_has_its_reason_and_its_waker_on_each_scheduler() {
    build("tasks", "dev");
    ["multi", "current", "local"].into_iter().for_each(|it| assert_followed(it, Names::All));
}

fn a_stripped_program_is_followed_without_reasons() {
    build("tasks", "dev");
    shell("strip tasks");
    assert_followed("multi", Names::None);
}

fn assert_optimized(profile: &str, names: Names) {
    need_full();
    build("tasks", profile);
    ["multi", "current", "local"].into_iter().for_each(|it| assert_followed(it, names));
    assert_churns();
    shell("strip tasks");
    assert_followed("multi", Names::None);
}

fn a_release_build_is_followed() {
    assert_optimized("release", Names::All);
}

fn a_build_with_lto_is_followed() {
    assert_optimized("lto", Names::Some);
}

fn assert_followed(scheduler: &str, names: Names) {
    let line = format!("record -o {scheduler} --overwrite --async -- ./tasks {scheduler}");
    let output = run(&mut tracer(&line)).exited(0);
    let account = Account::new(Trace::complete(scheduler), &output.stdout);
    account.assert_tiled();
    assert_wakes(&account, names);
    assert_polls(&account, names);
    assert_ends(&account, names);
}

fn assert_wakes(account: &Account, names: Names) {
    let reasons = [
        ("mutex", "mutex"),
        ("full", "channel"),
        ("empty", "channel"),
        ("oneshot", "channel"),
        ("notify", "other"),
        ("join", "other"),
    ];
    for (what, reason) in reasons {
        let (wait, waker) = (account.wait(what), account.said(&format!("{what}-waker")));
        let is_unnamed = names == Names::None || names == Names::Some && reason == "channel";
        assert!(wait["reason"] == reason || is_unnamed && wait["reason"] == "other", "{wait:?}");
        assert_eq!(wait["wake_source"], "task", "{what}: {wait:?}");
        assert_eq!(number(wait, "waker_async_id"), Some(waker["task"]), "{what}: {wait:?}");
        // A task wakes whoever joins it after its own last line.
        let until = if what == "join" { wait.end() } else { waker["to"] };
        let woken = wait.end() - wait.int("runq_dur");
        assert!((waker["from"]..=until).contains(&woken), "{what}: {wait:?}, {waker:?}");
    }

    let [sleep, socket, thread] = ["sleep", "socket", "thread"].map(|what| account.wait(what));
    assert!(sleep.end() - sleep.int("runq_dur") >= account.said("sleep")["from"] + 30 * MS);
    assert!(sleep["waker_task_id"].is_null() && thread["waker_async_id"].is_null());
    // Only the sender may be credited with a socket's bytes, and never the thread that polled.
    let sender = Some(account.said("socket-waker")["task"]);
    assert!(socket["waker_task_id"].is_null() || number(socket, "waker_async_id") == sender);
    if names == Names::None {
        return assert!(sleep["wake_source"].is_null(), "{sleep:?}");
    }
    assert!(sleep["reason"] == "sleep" && sleep["wake_source"] == "timer", "{sleep:?}");
    assert_eq!(socket["reason"], "net");
    assert_eq!(number(socket, "waker_async_id"), sender, "{socket:?}");
    if names == Names::All || !thread["wake_source"].is_null() {
        assert_eq!(account.tid(thread, "waker_task_id"), account.said("thread-waker")["tid"]);
    }
    let functions = [("mutex", "lock"), ("full", "produce"), ("sleep", "nap"), ("socket", "serve")];
    for (what, function) in functions {
        assert_eq!(account.wait(what)["name"], format!("tasks::{function}"));
    }
    let places = [("mutex", "batch_semaphore::Acquire"), ("socket", "tokio::runtime::io::")];
    for (what, primitive) in places {
        let stacks = account.trace.stacks(std::slice::from_ref(account.wait(what)));
        let has = |text| stacks.iter().flatten().any(|function| function.contains(text));
        assert!(has(primitive) && has("tasks::"), "{what}: {stacks:?}");
    }
}

fn assert_polls(account: &Account, names: Names) {
    let polls = account.all("poll");
    let hoppers = BTreeSet::from_iter(polls.iter().map(|poll| poll["task"]));
    assert_eq!(hoppers.len(), 8);
    for task in hoppers {
        let polls = Vec::from_iter(polls.iter().filter(|poll| poll["task"] == task));
        assert_eq!(account.polls(task).len(), polls.len());
        for poll in polls {
            let mut runs = account.runs[&task].iter();
            let run = runs.find(|run| (run.int("ts")..run.end()).contains(&poll["at"])).unwrap();
            assert_eq!(account.tid(run, "task_id"), poll["tid"]);
        }
        if names != Names::None {
            let waits = &account.waits[&task];
            assert!(waits.iter().all(|wait| wait["runq_dur"] == wait["dur"]), "{waits:#?}");
            assert_eq!(waits[0]["state"], "new");
            assert_eq!(number(&waits[0], "waker_async_id"), Some(account.said("parent")["task"]));
        }
    }

    let blocked = if names == Names::None { &["blocks"][..] } else { &["blocks", "pool"] };
    for said in blocked.iter().map(|what| account.said(what)) {
        let runs = &account.runs[&said["task"]];
        assert_eq!(account.polls(said["task"]).len(), 1, "{runs:#?}");
        assert!(runs[0].int("ts") <= said["from"] && said["to"] <= runs.last().unwrap().end());
        assert_eq!(account.tid(&runs[0], "task_id"), said["tid"]);
    }
    if names != Names::None {
        let [inner, outer] =
            ["inner", "outer"].map(|what| account.polls(account.said(what)["task"]));
        assert!(inner.len() == 1 && outer.len() == 2, "{inner:#?}, {outer:#?}");
        assert!(outer[0].end() <= inner[0].int("ts") && inner[0].end() <= outer[1].int("ts"));
    }
    // tokio numbers its workers before the program's first task, and they are no tasks to a user.
    assert_eq!(account.runs.keys().next(), Some(&account.said("parent")["task"]));
}

fn assert_ends(account: &Account, names: Names) {
    let states = |task| Vec::from_iter(account.polls(task).iter().map(|it| &it["end_state"]));
    let short = account.all("short");
    let addresses = BTreeSet::from_iter(short.iter().map(|it| it["address"]));
    assert!(addresses.len() < short.len(), "no address was reused");
    for said in short.into_iter().chain(["panic", "abort"].map(|what| account.said(what))) {
        let states = states(said["task"]);
        assert!(states.len() == 2 && states[1] == "exited", "{said:?}: {states:?}");
    }
    let aborted = account.waits[&account.said("abort")["task"]].last().unwrap();
    assert_eq!(number(aborted, "waker_async_id"), Some(account.said("abort-waker")["task"]));
    assert_eq!(aborted["detail"], "abort");
    if names != Names::None {
        assert_eq!(account.wait("join")["detail"], "join");
    }

    // No task outlives its runtime, not even one that is still parked then.
    assert_eq!(states(account.said("abandoned")["task"]), ["parked"]);
    let end = account.said("end")["at"];
    assert_eq!(account.waits.values().flatten().find(|wait| wait.end() > end), None);
}

fn each_poll_of_a_running_program_counts_once_and_a_killed_recorder_does_no_harm() {
    build("tasks", "dev");
    assert_churns();
}

fn assert_churns() {
    const TOTAL: i64 = 10 * 4950;
    let mut process = Process::spawn(Command::new("./tasks").args(["multi", "churn"]));
    process.facts();
    let recorder = Recorder::attach(&process, "--async");
    let said = process.ask("");
    let account = Account::new(recorder.stop(), "");
    account.assert_tiled();
    let churners = account.runs.iter().filter(|(_, runs)| runs[0]["name"] == "tasks::churn");
    let polls: usize = churners.map(|(&task, _)| account.polls(task).len()).sum();
    assert_eq!((account.runs.len(), polls as i64, said["total"]), (1010, said["polls"], TOTAL));

    for _ in 0..widened(2, 10) {
        std::fs::remove_dir_all("trace").unwrap();
        let mut recorder = Recorder::attach(&process, "--async");
        (0..3).for_each(|_| process.tell(""));
        assert_eq!(process.facts()["total"], TOTAL);
        // The moment of the kill is random.
        std::thread::sleep(std::time::Duration::from_micros(now() as u64 % 30_000));
        recorder.signal(Signal::KILL);
        recorder.finish();
        (1..3).for_each(|_| assert_eq!(process.facts()["total"], TOTAL));
    }
}
