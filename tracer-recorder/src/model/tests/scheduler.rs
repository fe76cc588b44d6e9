use bytemuck::Zeroable;
use syscalls::Sysno;

use super::script::*;
use crate::records::{
    Arrival, Loss, MissedSwitchIn, Rename, Resync, StackRecord, Status, Switch, Task, TaskScanned,
    ThreadKey, Wake, class, kind,
};
use tracer_format::check::check_rows;
use tracer_format::schema::{GapReason, WaitReason, WakeSource};

const PREEMPTED: Status = Status::plain(Status::RUNNABLE);

fn asleep() -> Status {
    blocked_in(Status::SLEEPING, Sysno::futex)
}

fn woken(next: u32, waker: u32, nanos_ago: u64) -> Switch {
    Switch {
        waker: key(waker),
        wake: Wake::new(Wake::TASK, nanos_ago),
        ..switch(IDLE, PREEMPTED, next)
    }
}

#[test]
fn a_wait_is_blocked_and_then_queued() {
    let mut script = Script::starting_with([running(10, 0), running(11, 1)]);
    script.at(200, 0, switch(10, asleep(), IDLE));
    script.at(500, 0, woken(10, 11, 40));
    let rows = script.end(600);
    assert_eq!(
        timeline(&rows, 10),
        ["100-200 run sleeping", "200-500 wait sleeping", "500-600 run running"]
    );
    let wait = &rows.waits[0];
    assert_eq!((wait.reason, wait.syscall.as_deref()), (Some(WaitReason::Futex), Some("futex")));
    assert_eq!((wait.runq_dur, wait.cpu, wait.prev_task_id), (Some(40), Some(0), None));
    assert_eq!(task_row(&rows, wait.waker_task_id.unwrap()).tid, Some(11));
}

#[test]
fn a_wakeup_before_the_switch_keeps_its_waker() {
    let mut script = Script::starting_with([running(10, 0), running(11, 1)]);
    script.at(200, 0, switch(10, asleep(), IDLE));
    script.at(210, 0, woken(10, 11, 30));
    let wait = &script.end(300).waits[0];
    assert_eq!((wait.dur, wait.runq_dur, wait.wake_source), (10, Some(10), Some(WakeSource::Task)));
    assert!(wait.waker_task_id.is_some());
}

#[test]
fn a_waker_is_named_as_it_was_when_it_woke() {
    let mut script = Script::starting_with([running(10, 0), running(11, 1)]);
    script.at(200, 0, switch(10, asleep(), IDLE));
    script.at(
        300,
        1,
        Rename {
            kind: kind::RENAME,
            key: key(11),
            comm: *b"later\0\0\0\0\0\0\0\0\0\0\0",
            ..Rename::zeroed()
        },
    );
    script.at(400, 0, woken(10, 11, 150));
    let rows = script.end(500);
    assert_eq!(&*task_row(&rows, rows.waits[0].waker_task_id.unwrap()).comm, "work");
}

#[test]
fn the_task_that_was_interrupted_did_not_wake_ksoftirqd() {
    let flags = Task::IN_SCOPE | Task::KERNEL_THREAD;
    let ksoftirqd = Task { flags, comm: *b"ksoftirqd/0\0\0\0\0\0", status: asleep(), ..task(10) };
    let mut script = Script::starting_with([ksoftirqd, running(11, 1)]);
    script.at(200, 0, woken(10, 11, 5));
    let wait = &script.end(300).waits[0];
    assert_eq!((wait.wake_source, wait.waker_task_id), (Some(WakeSource::Interrupt), None));
}

#[test]
fn a_stack_belongs_to_the_wait_that_just_ended_or_is_open() {
    let stack = |thread| StackRecord {
        kind: kind::WAIT_STACK,
        kernel_len: 8,
        key: key(thread),
        ..StackRecord::zeroed()
    };
    let frames = 0x1000u64.to_ne_bytes();
    let mut script = Script::starting_with([running(10, 0), running(11, 1)]);
    script.at(200, 0, switch(10, asleep(), IDLE));
    script.at(300, 0, woken(10, 11, 5));
    script.with_tail(301, 0, stack(10), &frames);
    // Thread 11 is neither waiting nor just resumed.
    script.with_tail(302, 1, stack(11), &frames);
    script.at(310, 0, switch(10, asleep(), IDLE));
    script.at(400, 0, woken(10, 11, 5));
    script.at(410, 0, switch(10, asleep(), IDLE));
    script.with_tail(411, 0, stack(10), &frames);
    let rows = script.end(500);
    let waits: Vec<_> = rows.waits.iter().map(|wait| (wait.ts, wait.stack_id.is_some())).collect();
    assert_eq!(waits, [(200, true), (310, false), (410, true)]);
}

#[test]
fn tasks_outside_the_scope_appear_only_where_a_wait_names_them() {
    let out_of_scope = |thread| Task { flags: 0, ..task(thread) };
    let mut script =
        Script::starting_with([task(10), task(11), out_of_scope(20), out_of_scope(21)]);
    script.at(200, 0, switch(20, PREEMPTED, 10));
    script.at(200, 1, switch(ThreadKey::OUTSIDE.0, PREEMPTED, 11));
    let rows = script.end(300);
    let names: Vec<_> = rows.tasks.iter().map(|task| (&*task.comm, task.tid)).collect();
    assert_eq!(
        names,
        [("work", Some(10)), ("work", Some(11)), ("work", Some(20)), ("[outside]", None)]
    );
    assert!(timeline(&rows, 20).is_empty());
}

#[test]
fn threads_that_never_switch_cover_the_trace() {
    let mut script = Script::starting_with([running(10, 0), Task { status: asleep(), ..task(11) }]);
    script.tick(400);
    script.stop(700);
    let thread = Resync { kind: kind::TASK_SCANNED, key: key(11), ..Resync::zeroed() };
    script.at(701, CPUS, TaskScanned { thread, ..TaskScanned::zeroed() });
    script.tick(702);
    let rows = script.replay(4096, |_| {});
    assert_eq!(timeline(&rows, 10), ["100-400 run running", "400-700 run running"]);
    assert_eq!(timeline(&rows, 11), ["100-700 wait sleeping cut"]);
    assert_eq!((rows.waits[0].runq_dur, rows.waits[0].cpu), (Some(0), None));
}

#[test]
fn reasons_follow_the_system_call_and_the_state() {
    let iowait = |status| Status { flags: Status::IOWAIT, ..status };
    let fault = Status {
        flags: Status::IN_FAULT | Status::IOWAIT,
        ..Status::plain(Status::UNINTERRUPTIBLE)
    };
    for (status, reason) in [
        (PREEMPTED, None),
        (blocked_in(Status::SLEEPING, Sysno::read), Some(WaitReason::Io)),
        (blocked_in(Status::UNINTERRUPTIBLE, Sysno::read), Some(WaitReason::Other)),
        (iowait(blocked_in(Status::UNINTERRUPTIBLE, Sysno::read)), Some(WaitReason::Disk)),
        (iowait(blocked_in(Status::SLEEPING, Sysno::io_uring_enter)), Some(WaitReason::Poll)),
        (blocked_in(Status::UNINTERRUPTIBLE, Sysno::clone), Some(WaitReason::Child)),
        (blocked_in(Status::SLEEPING, Sysno::clock_nanosleep), Some(WaitReason::Sleep)),
        (fault, Some(WaitReason::PageFault)),
        (Status::plain(Status::STOPPED), Some(WaitReason::Stopped)),
        (Status::frozen(), Some(WaitReason::Frozen)),
        (Status { syscall: Status::RESTARTED_FUTEX, ..asleep() }, Some(WaitReason::Futex)),
        (Status { syscall: Status::RESTARTED_POLL, ..asleep() }, Some(WaitReason::Poll)),
        (Status { syscall: Status::RESTARTED_SLEEP, ..asleep() }, Some(WaitReason::Sleep)),
    ] {
        let mut script = Script::starting_with([running(10, 0)]);
        script.at(200, 0, switch(10, status, IDLE));
        assert_eq!(script.end(300).waits[0].reason, reason, "{status:?}");
    }
}

#[test]
fn a_gap_cuts_only_the_threads_that_it_touched() {
    let sleeper = |thread| Task { status: asleep(), ..task(thread) };
    let mut script =
        Script::starting_with([running(10, 0), sleeper(11), sleeper(12), running(13, 1)]);
    let loss = |phase, total, last| Loss {
        kind: kind::LOSS,
        class: class::SCHED,
        phase,
        total,
        last,
        ..Loss::zeroed()
    };
    let resync = |thread, lost_at, since, status| Resync {
        kind: kind::RESYNC,
        key: key(thread),
        lost_at,
        since,
        status,
        ..Resync::zeroed()
    };
    // Two switches are lost: 10 leaves at 200, and 11 arrives at 300.
    script.at(200, 0, loss(Loss::BEGINS, 1, 200));
    script.at(400, 0, loss(Loss::ENDED, 2, 300));
    script.at(400, 0, resync(11, 300, 300, Status::plain(Status::RUNNING)));
    script.at(400, 0, resync(10, 200, 200, PREEMPTED));
    script.at(400, 0, switch(11, asleep(), 10));
    let rows = script.end(500);
    assert_eq!(
        timeline(&rows, 10),
        ["100-200 run unknown", "300-400 wait preempted cut", "400-500 run running"]
    );
    assert_eq!(
        timeline(&rows, 11),
        ["100-300 wait sleeping cut", "300-400 run sleeping", "400-500 wait sleeping cut"]
    );
    assert_eq!(timeline(&rows, 12), ["100-500 wait sleeping cut"]);
    assert_eq!(timeline(&rows, 13), ["100-500 run running"]);
    let gaps: Vec<_> = rows.gaps.iter().map(|gap| (gap.ts, gap.dur, gap.cpu, gap.lost)).collect();
    assert_eq!(gaps, [(200, 100, Some(0), Some(2))]);
}

#[test]
fn a_switch_that_nobody_counted_becomes_a_gap() {
    let mut script = Script::starting_with([task(10), task(11)]);
    script.at(200, 0, switch(IDLE, PREEMPTED, 10));
    script.at(400, 0, switch(IDLE, PREEMPTED, 11));
    let rows = script.end(500);
    assert_eq!(timeline(&rows, 10), ["100-200 wait preempted cut", "200-200 run unknown"]);
    let gap = &rows.gaps[0];
    assert_eq!((gap.ts, gap.dur, gap.reason, gap.lost), (200, 200, GapReason::KernelSkipped, None));
    assert_eq!(check_rows(&rows, true), [""; 0]);
}

#[test]
fn a_switch_that_the_kernel_withheld_is_placed_by_the_schedulers_account() {
    let mut script = Script::starting_with([task(10), task(11)]);
    let arrival = |cpu, at| Arrival { cpu, at, ..Arrival::zeroed() };
    script.at(
        400,
        0,
        MissedSwitchIn {
            kind: kind::MISSED_SWITCH_IN,
            key: key(10),
            arrival: arrival(0, 250),
            ..MissedSwitchIn::zeroed()
        },
    );
    script.at(400, 0, switch(10, asleep(), IDLE));
    script.stop(500);
    for (thread, arrival) in [(10, arrival(0, 505)), (11, arrival(1, 300))] {
        let thread = Resync { kind: kind::TASK_SCANNED, key: key(thread), ..Resync::zeroed() };
        script.at(510, CPUS, TaskScanned { thread, arrival });
    }
    script.tick(511);
    let rows = script.replay(4096, |_| {});
    assert_eq!(
        timeline(&rows, 10),
        ["100-250 wait preempted cut", "250-400 run sleeping", "400-500 wait sleeping cut"]
    );
    assert_eq!(timeline(&rows, 11), ["100-300 wait preempted cut", "300-500 run running"]);
    assert!(rows.gaps.is_empty());
}

#[test]
fn a_switch_as_the_recording_stops_is_no_gap_but_an_earlier_one_is() {
    for (at, gaps) in [(4_999_000, 0), (2_000_000, 1)] {
        let mut script = Script::starting_with([running(10, 0), task(11)]);
        script.stop(5_000_000);
        let thread = Resync { kind: kind::TASK_SCANNED, key: key(11), ..Resync::zeroed() };
        script.at(
            5_000_010,
            CPUS,
            TaskScanned { thread, arrival: Arrival { at, ..Arrival::zeroed() } },
        );
        script.tick(5_000_011);
        let rows = script.replay(4096, |_| {});
        assert_eq!(rows.gaps.len(), gaps);
        assert_eq!(timeline(&rows, 10) == ["100-5000000 run running"], gaps == 0);
        assert_eq!(check_rows(&rows, true), [""; 0]);
    }
}

#[test]
fn a_description_that_ran_ahead_of_a_switch_is_no_gap() {
    let mut script = Script::starting_with([]);
    script.at(200, 1, Task { cause: Task::MOVED, ..running(10, 0) });
    script.at(201, 0, switch(IDLE, PREEMPTED, 10));
    script.at(300, 1, Task { cause: Task::MOVED, status: asleep(), ..task(11) });
    script.at(301, 2, switch(11, asleep(), IDLE));
    let rows = script.end(400);
    assert_eq!(timeline(&rows, 10), ["200-201 wait unknown cut", "201-400 run running"]);
    assert_eq!((rows.gaps.len(), check_rows(&rows, true).len()), (0, 0));
}
