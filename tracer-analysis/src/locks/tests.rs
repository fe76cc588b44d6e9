//! Locks and deadlocks in scripted traces.

use super::deadlocks;
use crate::report::by_lock;
use crate::script::{By, MS, Script};
use tracer_format::schema::{Nanos, TaskId, Wait, WaitReason};

const END: Nanos = 5000 * MS;
const LOCK: &str = "futex: pthread_mutex_lock; transfer; main";

/// Makes the script's latest wait one for the lock with this id.
fn on(script: &mut Script, id: i64) -> &mut Wait {
    let wait = script.rows.waits.last_mut().unwrap();
    (wait.object, wait.object_id) = (Some(format!("lock{id}").into()), Some(id));
    wait
}

fn stuck(script: &mut Script, thread: i64, since: Nanos, holder: i64) -> &mut Wait {
    let wait = on(script.waits(thread, since..END, LOCK, By::Nothing), holder);
    wait.holder_task_id = Some(TaskId(holder));
    wait
}

fn cycles(script: &Script) -> Vec<(Vec<String>, Nanos, usize)> {
    let (_stored, selection) = script.open(END);
    let found = deadlocks(&selection).unwrap();
    let names = |it: &super::Deadlock| it.threads.iter().map(|it| it.comm.to_owned()).collect();
    found.iter().map(|it| (names(it), it.time.start, it.behind_on_locks)).collect()
}

#[test]
fn a_cycle_is_named_without_those_behind_it() {
    let mut script = Script::new(&["behind", "one", "two"]);
    stuck(&mut script, 1, MS, 2);
    stuck(&mut script, 2, 2 * MS, 3);
    assert_eq!(cycles(&script), []);
    stuck(&mut script, 3, 3 * MS, 2);
    assert_eq!(cycles(&script), [(vec!["one".into(), "two".into()], 3 * MS, 1)]);
}

#[test]
fn holders_that_were_seen_at_different_times_make_no_cycle() {
    for (ended, began) in [(10 * MS, 20 * MS), (30 * MS, 20 * MS)] {
        let mut script = Script::new(&["one", "two", "timer"]);
        on(script.waits(1, MS..ended, LOCK, By::Signal(3)), 2).holder_task_id = Some(TaskId(2));
        stuck(&mut script, 2, began, 1);
        assert_eq!(cycles(&script), []);
    }
}

#[test]
fn any_thread_of_a_process_may_let_go_of_a_file_lock() {
    let mut script = Script::new(&["one", "two", "helper"]);
    stuck(&mut script, 1, MS, 2).reason = Some(WaitReason::FileLock);
    stuck(&mut script, 2, MS, 1).reason = Some(WaitReason::FileLock);
    assert_eq!(cycles(&script).len(), 1);

    let mut inherited = script.clone();
    inherited.rows.waits[0].detail = Some("inherited".into());
    assert_eq!(cycles(&inherited), []);
    script.rows.tasks[2].process_id = script.rows.tasks[1].process_id;
    assert_eq!(cycles(&script), []);
}

#[test]
fn kernel_locks_make_a_cycle_too() {
    let mut script = Script::new(&["one", "two"]);
    stuck(&mut script, 1, MS, 2).reason = Some(WaitReason::KernelLock);
    stuck(&mut script, 2, MS, 1).reason = Some(WaitReason::KernelLock);
    assert_eq!(cycles(&script).len(), 1);
}

#[test]
fn a_thread_that_parks_on_its_own_mutex_is_in_no_deadlock() {
    let mut parked = Script::new(&["worker", "boss"]);
    on(parked.waits(1, MS..10 * MS, LOCK, By::Thread(2)), 1);
    stuck(&mut parked, 1, 20 * MS, 1);
    assert_eq!(cycles(&parked), []);

    let mut relocked = Script::new(&["worker"]);
    stuck(&mut relocked, 1, 20 * MS, 1);
    assert_eq!(cycles(&relocked).len(), 1);
}

#[test]
fn a_convoy_is_charged_to_the_slow_holder_and_not_to_each_waker() {
    let mut script = Script::new(&["slow", "first", "second", "idle"]);
    script.waits(1, 10 * MS..110 * MS, "nanosleep: rebuild; main", By::Timer);
    on(script.waits(2, 10 * MS..110 * MS, LOCK, By::Thread(1)), 1);
    on(script.waits(3, 10 * MS..111 * MS, LOCK, By::Thread(2)), 1);
    on(script.waits(4, MS..4000 * MS, "futex: pthread_cond_wait; next_job", By::Thread(1)), 2);
    let (_stored, selection) = script.open(END);
    let rows = Vec::from_iter(by_lock(&selection, None).unwrap().rows());
    let [lock] = &rows[..] else { panic!("{} locks", rows.len()) };
    assert_eq!((lock.delay_dur, lock.waits, lock.threads), (201 * MS, 2, 2));
    let holders = Vec::from_iter(lock.holders.iter().map(|it| (&*it.comm, it.delay_dur)));
    assert_eq!(holders, [("slow", 200 * MS), ("first", MS)]);
    assert_eq!(lock.holders[0].place.as_deref(), Some("rebuild < main"));
}
