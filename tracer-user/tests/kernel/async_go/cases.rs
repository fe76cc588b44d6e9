//! Each command of `scheduled.go`, with what the trace must say of it.

use super::rows::{Goroutines, goid};
use super::{Go, finish, launch};
use crate::support::*;

type Case = (&'static str, fn(&Goroutines, &Facts));

pub fn assert_all(go: &Go) {
    let mut cases: Vec<Case> = vec![
        ("mutex", mutex),
        ("channel", channel),
        ("timers", timers),
        ("poller 5", poller),
        ("preempt", preemption),
        ("syscall", blocking_call),
        ("move", moving),
        ("reuse 5", reuse),
        ("pauses 10", pauses),
    ];
    if go.has_cgo {
        cases.extend([("cgo", blocking_call), ("callback", callbacks)] as [Case; 2]);
    }
    if go.release >= 23 {
        cases.push(("pull 10", coroutine));
    }
    let mut recorder = launch("--buffer-size 16M");
    let said = Vec::from_iter(cases.iter().map(|(command, _)| recorder.ask(command)));
    let all = finish(recorder);
    cases.iter().zip(&said).for_each(|((_, check), said)| check(&all, said));
    let is_unexplained = |wait: &&Row| wait["cut"] == false && wait["runq_dur"].is_null();
    assert_eq!(all.waits.iter().find(is_unexplained), None);
}

#[track_caller]
fn assert_woken_by(wait: &Row, waker: i64) {
    assert!(wait["wake_source"] == "task", "{wait:?}");
    assert!(goid(wait, "waker_async_id") == Some(waker), "not by {waker}: {wait:?}");
}

#[track_caller]
fn assert_timed(wait: &Row) {
    let has_no_waker = wait["waker_async_id"].is_null() && wait["waker_task_id"].is_null();
    assert!(wait["wake_source"] == "timer" && has_no_waker, "{wait:?}");
}

fn mutex(all: &Goroutines, said: &Facts) {
    let (holder, waiter) = (said["self"], said["waiter"]);
    let wait = all.longest(waiter, "mutex");
    assert!(wait.int("dur") >= 20 * MS && wait["name"] == "main.contend", "{wait:?}");
    assert_woken_by(wait, holder);
    all.assert_parked_in(wait, "main.contend");

    let first = all.waits_of(waiter)[0];
    assert_eq!(first["state"], "new");
    assert_woken_by(first, holder);
    assert_eq!(all.runs_of(waiter).last().unwrap()["end_state"], "exited");
    // A WaitGroup is no mutex, even where the runtime has one word for both.
    let joining = all.longest(holder, "other");
    assert!(["semacquire", "sync.WaitGroup.Wait"].iter().any(|it| joining["detail"] == *it));
    assert_woken_by(joining, waiter);
}

fn channel(all: &Goroutines, said: &Facts) {
    for (reason, detail) in [("channel", "chan receive"), ("select", "select")] {
        let mut waits = all.waits_of(said["waiter"]).into_iter();
        let wait = waits.find(|wait| wait["reason"] == reason).unwrap();
        assert_eq!(wait["detail"], detail);
        assert_woken_by(wait, said["self"]);
    }
}

fn timers(all: &Goroutines, said: &Facts) {
    let sleep = all.longest(said["self"], "sleep");
    assert_timed(sleep);
    // However late the timer was run, the goroutine was ready when it was due.
    let ready_at = sleep.end() - sleep.int("runq_dur");
    assert!((said["asleep"]..=sleep.int("ts") + MS).contains(&(ready_at - 30 * MS)), "{sleep:?}");
    let mut waits = all.waits_of(said["self"]).into_iter();
    assert_timed(waits.find(|wait| wait["reason"] == "channel").unwrap());
    assert_timed(all.waits_of(said["called"])[0]);
}

fn poller(all: &Goroutines, said: &Facts) {
    let mut waits = all.waits_of(said["reader"]);
    waits.retain(|wait| wait["reason"] == "net");
    assert!(waits.len() == 6 && waits[0]["detail"] == "IO wait", "{waits:?}");
    for wait in waits[..5].iter().filter(|wait| wait["wake_source"] != "net") {
        // Long after the bytes came, the recorder still knows the sender's thread, but not its task.
        let sent = wait.end() - wait.int("runq_dur");
        let is_senders = |run: &&Row| {
            run["task_id"] == wait["waker_task_id"] && (run.int("ts")..=run.end()).contains(&sent)
        };
        if !(wait["waker_async_id"].is_null() && all.runs_of(said["self"]).iter().any(is_senders)) {
            assert_woken_by(wait, said["self"]);
        }
    }
    assert_timed(waits[5]);
}

fn preemption(all: &Goroutines, said: &Facts) {
    let mut waits = all.waits_of(said["spinner"]);
    waits.retain(|wait| wait["state"] == "yielded" && wait["reason"].is_null());
    assert!(waits.len() >= 4, "{waits:?}");
    assert!(waits.iter().all(|wait| wait["runq_dur"] == wait["dur"]), "{waits:?}");
}

/// The goroutine keeps its thread throughout, and then queues for a processor.
fn blocking_call(all: &Goroutines, said: &Facts) {
    let mut runs = all.runs_of(said["self"]);
    runs.retain(|run| run.end() > said["entered"] && run.int("ts") < said["left"]);
    assert!(runs.iter().all(|run| run["end_state"] != "exited" || run.end() > said["left"]));
    let in_call = |run: &&Row| run.end().min(said["left"]) - run.int("ts").max(said["entered"]);
    assert!(runs.iter().map(in_call).sum::<i64>() >= 100 * MS, "{runs:?}");
    let waits = all.waits_of(said["self"]);
    assert!(waits.iter().any(|it| it["state"] == "yielded" && it.during(said)), "{waits:?}");
}

fn moving(all: &Goroutines, said: &Facts) {
    let threads = |id| {
        let tid = |run: &Row| all.trace.task(run, "task_id").int("tid");
        Vec::from_iter(all.runs_of(id).into_iter().map(tid))
    };
    let own = threads(said["self"]);
    assert!(own.contains(&said["first"]) && own.contains(&said["second"]), "{own:?}");
    assert_eq!(threads(said["locked"]).last(), Some(&said["first"]));
}

fn reuse(all: &Goroutines, said: &Facts) {
    for id in (0..5).map(|index| said[&*format!("id{index}")]) {
        let (runs, waits) = (all.runs_of(id), all.waits_of(id));
        assert_eq!(runs.iter().filter(|run| run["end_state"] == "exited").count(), 1);
        assert_eq!(waits.iter().filter(|wait| wait["state"] == "new").count(), 1);
        assert_woken_by(waits[0], said["self"]);
    }
}

/// `ReadMemStats` stops the world too, but is not the collector.
fn pauses(all: &Goroutines, said: &Facts) {
    let mut waits = all.waits_of(said["spinner"]);
    waits.retain(|wait| wait.int("ts") < said["collected"]);
    let (earlier, later): (Vec<_>, Vec<_>) =
        waits.into_iter().partition(|wait| wait.int("ts") < said["collecting"]);
    let count = |waits: &[&Row], reason| waits.iter().filter(|it| it["reason"] == reason).count();
    assert!(count(&earlier, "other") > 0 && count(&earlier, "gc") == 0, "{earlier:?}");
    assert!(count(&later, "gc") > 0 && count(&later, "other") == 0, "{later:?}");
}

fn callbacks(all: &Goroutines, said: &Facts) {
    assert_eq!(said["nested"], said["self"]);
    for id in [said["self"], said["foreign"]] {
        let sleep = all.longest(id, "sleep");
        assert!(sleep.int("dur") >= 19 * MS && sleep.during(said), "{sleep:?}");
        assert!(all.runs_of(id).iter().any(|run| run.end() == sleep.int("ts")));
    }
    let foreign = all.runs_of(said["foreign"]);
    assert_eq!(foreign.last().unwrap()["end_state"], "parked");
}

fn coroutine(all: &Goroutines, said: &Facts) {
    let runs = all.runs_of(said["coroutine"]);
    assert!(runs.len() >= 11 && runs.last().unwrap()["end_state"] == "exited", "{runs:?}");
    for (waiter, waker) in [("self", "coroutine"), ("coroutine", "self")] {
        let mut waits = all.waits_of(said[waiter]);
        waits.retain(|wait| wait["detail"] == "coroutine" && wait["cut"] == false);
        assert!(waits.len() >= 10, "{waits:?}");
        waits.iter().for_each(|wait| assert_woken_by(wait, said[waker]));
    }
}
