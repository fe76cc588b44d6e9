//! Records context switches, and detects the switches of a thread that were lost or that the kernel
//! never reported.

use tracer_common::records::{
    Arrival, LastSwitch, MissedSwitchIn, Resync, Status, Switch, ThreadKey, Wake, class, kind,
};
use tracer_common::settings::wait_stacks::NEVER;

use crate::kernel::{self, Bytes, Program, SharedWord, Task, field, setting, state};
use crate::storage::Thread;
use crate::throttling::quota_waits;
use crate::{
    calls, counters, describe, out_of_scope, queueing, ring, self_timing, switch_ring, taken,
    wait_stacks,
};

/// Handles `sched_switch`. It returns as early as it can for switches that are not recorded, since
/// it runs for every switch on the host.
#[inline(always)]
pub fn switched(preempted: bool, prev: Task, next: Task, prev_state: u32) {
    // A preempted task stays runnable whatever it had set its state to, and so does one that a
    // pending signal has put back to running. Otherwise the tracepoint's argument is the one to
    // trust, because a waker on another CPU may already have overwritten the field.
    let state = match prev.state() {
        0 => 0,
        _ if preempted => 0,
        _ => prev_state,
    };
    let dead = state & state::DEAD != 0;
    if !dead && out_of_scope::is_known(prev) && out_of_scope::is_known(next) {
        return;
    }
    let wanted = ring::wants(class::SCHED) || counters::are_on();
    if !(wanted || dead && ring::recording()) {
        if setting!(wait_stacks) != NEVER && !ring::recording() {
            wait_stacks::arriving_late(next);
        }
        return;
    }
    let leaving = Thread::of(prev);
    if wanted {
        record(prev, leaving, next, state);
    }
    if let (true, Some(thread)) = (dead, leaving) {
        send_last_switch(prev, thread);
    }
}

/// Brings both threads' descriptions up to date, and sends the switch if either is in the scope.
/// Any records that explain the switch are sent before it.
#[inline(always)]
fn record(prev: Task, leaving: Option<&Thread>, next: Task, state: u32) {
    let arriving = Thread::of(next);
    if let Some(thread) = arriving {
        thread.notice_move(next);
        describe::refresh(next, thread, false, Program::Switch);
        thread.seen_state.set(Status::RUNNING);
    }
    out_of_scope::note(next, arriving);
    let arriving = arriving.filter(|thread| thread.in_scope.get());
    let mut unseen_arrival = false;
    if let Some(thread) = leaving {
        thread.notice_move(prev);
        thread.notice_user(prev);
        unseen_arrival = thread.seen_state.get() != Status::RUNNING;
        describe::refresh(prev, thread, arriving.is_some(), Program::Switch);
        thread.seen_state.set(Status::RUNNABLE);
    }
    out_of_scope::note(prev, leaving);
    let prev_key = match leaving {
        Some(thread) => thread.key,
        None if prev.is_idle() => ThreadKey::NONE,
        None => ThreadKey::OUTSIDE,
    };
    let leaving = leaving.filter(|thread| thread.in_scope.get());
    let involved = leaving.is_some() || arriving.is_some();
    if !involved && setting!(counters) == 0 {
        return;
    }

    let ts = kernel::now();
    if setting!(counters) != 0 {
        // The counters are read even if neither thread is in scope, because `prev` may have been in
        // scope when it got the CPU.
        self_timing::timed!(
            class::COUNTERS,
            counters::switched(ts, (prev, leaving), (next, arriving))
        );
        if !involved || !ring::wants(class::SCHED) {
            return;
        }
    }
    let mut switch = Switch {
        ts,
        kind: kind::SWITCH,
        prev_state: 0,
        prev_syscall: 0,
        prev: prev_key,
        next: ThreadKey::NONE,
        waker: ThreadKey::NONE,
        wake: Wake::new(Wake::NONE, 0),
    };
    // The switch is only sent if every record that must precede it was sent. Otherwise the recorder
    // would misread it, so it is counted as lost.
    let mut can_send = taken::leaving(prev, leaving, state, ts);
    taken::arriving(arriving, ts);
    if let Some(thread) = leaving {
        let status = prev.status(state);
        switch.set_prev_status(status);
        if unseen_arrival {
            can_send &= quota_waits::arriving(prev, thread, ts);
            // The task that ran before `prev` is not known, so `prev` is passed in its place.
            can_send &= queueing::arriving(prev, thread, prev, ts);
            report_arrival(prev, thread, ts);
        }
        calls::clocks::leaving(prev, thread);
        can_send &= advance(thread, prev.switches(), true, ts);
        quota_waits::leaving(prev, thread, status, ts);
        // A thread that blocks keeps its wakeup, which may have come just before this switch. If
        // the wakeup is left over from a sleep that never began, the real one replaces it.
        if status.state == Status::RUNNABLE {
            thread.wake_source.set(Wake::NONE);
        }
    } else if prev_key != ThreadKey::NONE {
        switch.set_prev_dur(prev.last_run());
    }
    if let Some(thread) = arriving {
        can_send &= quota_waits::arriving(next, thread, ts);
        can_send &= queueing::arriving(next, thread, prev, ts);
        switch.next = thread.key;
        switch.waker = thread.waker.get();
        switch.wake = thread.wake(ts);
        thread.wake_source.set(Wake::NONE);
        if setting!(wait_stacks) != NEVER {
            wait_stacks::arriving(thread, next.switches(), ts);
        }
        calls::clocks::arriving(thread, next.switches(), ts);
        can_send &= advance(thread, next.switches(), false, ts);
    }
    // A switch that depends on another record goes through the BPF ring. Only there is it sure to
    // be lost if its thread's description is lost, and to precede its `LastSwitch`.
    let is_stale = |thread: Option<&Thread>| thread.is_some_and(|thread| thread.stale.get());
    let plain = state & state::DEAD == 0 && !is_stale(leaving) && !is_stale(arriving);
    if can_send
        && (plain && switch_ring::send(&switch) || ring::send(class::SCHED, ts, Bytes::of(&switch)))
    {
        return;
    }
    // A thread can enter the scope in the middle of a loss, and the end of its run then needs a
    // marker of its own.
    ring::lose(class::SCHED, ts, leaving.is_some_and(|thread| thread.lost_at.get() == 0));
    if let Some(thread) = leaving {
        note_lost(thread, ts, switch.prev_status());
    }
    if let Some(thread) = arriving {
        note_lost(thread, ts, Status::plain(Status::RUNNING));
    }
}

/// Notes a switch of the thread, and first reports any of its earlier switches that were lost.
/// Returns whether the recorder knows enough to interpret this one.
#[inline(always)]
fn advance(thread: &Thread, switches: u64, leaving: bool, ts: u64) -> bool {
    let previous = thread.switches.replace(switches);
    if previous != 0 && switches != previous + u64::from(leaving) {
        // The kernel has counted a switch that this program missed. For example, some kernels
        // refuse a storage lookup that interrupts another one on the same CPU.
        thread.note_lost_switch(thread.switched_at.get(), true);
        thread.switched_at.set(ts);
        thread.lost_status.set(Status::plain(Status::UNKNOWN));
    }
    let ready = thread.known.get() && (thread.lost_at.get() == 0 || resync(thread, ts));
    thread.switched_at.set(ts);
    ready
}

/// Reports a switch to this thread that the kernel withheld. Some kernels hide the switches away
/// from certain tasks from all tracers, but the scheduler still notes when the next thread got the
/// CPU.
#[inline(never)]
fn report_arrival(task: Task, thread: &Thread, ts: u64) {
    let mut arrival = arrival(task, thread, ts);
    let previous = thread.switches.get();
    if arrival.at == 0 || (previous != 0 && task.switches() != previous + 1) {
        return;
    }
    // A wakeup after the thread got the CPU has overwritten the wakeup of that wait, and belongs to
    // the next wait.
    arrival.wake = Wake::new(Wake::NONE, 0);
    if thread.woken_at.get() <= arrival.at {
        arrival.wake = thread.wake(ts);
        thread.wake_source.set(Wake::NONE);
    }
    let arrived =
        MissedSwitchIn { ts, kind: kind::MISSED_SWITCH_IN, _pad: [0; 3], key: thread.key, arrival };
    let ready = thread.lost_at.get() == 0 || resync(thread, ts);
    if !(ready && ring::send(class::SCHED, ts, Bytes::of(&arrived))) {
        ring::lose(class::SCHED, ts, false);
        note_lost(thread, arrival.at, Status::plain(Status::UNKNOWN));
    }
}

/// Returns the thread's pending wakeup, and when it got its CPU if it is running.
#[inline(always)]
pub fn arrival(task: Task, thread: &Thread, ts: u64) -> Arrival {
    // A wakeup from before the switch may be left over from a sleep that never began.
    let woken = thread.woken_at.get() > thread.switched_at.get();
    let time_on_cpu = task.time_on_cpu().filter(|_| task.is_on_cpu());
    Arrival {
        wake: if woken { thread.wake(ts) } else { Wake::new(Wake::NONE, 0) },
        waker: thread.waker.get(),
        cpu: field!(task.0, task_cpu),
        at: time_on_cpu.map_or(0, |time| ts.saturating_sub(time)),
    }
}

#[inline(always)]
fn note_lost(thread: &Thread, ts: u64, status: Status) {
    thread.note_lost_switch(ts, false);
    thread.lost_status.set(status);
    thread.lost_cpu.set(kernel::this_cpu());
}

#[inline(always)]
pub fn loss_report(thread: &Thread, kind: u8, ts: u64) -> Resync {
    Resync {
        ts,
        kind,
        skipped: thread.skipped.get().into(),
        _pad: [0; 2],
        key: thread.key,
        lost_at: thread.lost_at.get(),
        since: thread.switched_at.get(),
        status: thread.lost_status.get(),
        cpu: thread.lost_cpu.get(),
    }
}

/// Tells the recorder about the thread's lost switches. Returns false if the record did not fit.
#[inline(never)]
fn resync(thread: &Thread, ts: u64) -> bool {
    let sent = ring::send(class::SCHED, ts, Bytes::of(&loss_report(thread, kind::RESYNC, ts)));
    if sent {
        thread.lost_at.set(0);
        thread.lost_status.set(Status::plain(Status::UNKNOWN));
    }
    sent
}

/// Reports that the thread has left the CPU for the last time.
#[inline(never)]
fn send_last_switch(task: Task, thread: &Thread) {
    thread.seen_state.set(Status::DEAD);
    if thread.known.get() {
        let last_switch = LastSwitch {
            ts: kernel::now(),
            kind: kind::LAST_SWITCH,
            _pad: [0; 3],
            key: thread.key,
            cpu_time: field!(task.0, task_runtime),
            lost_at: thread.lost_at.get(),
        };
        // If this record does not fit, no row is lost, but only a task scan can then show that the
        // thread is gone.
        if let (false, Some(control)) = (
            ring::send(class::LIFECYCLE, last_switch.ts, Bytes::of(&last_switch)),
            kernel::control(),
        ) {
            // Nothing orders this after `seen_state` on arm64. At worst, a scan that starts in that
            // instant finds the thread still alive, and a later scan removes it.
            control.task_scan_wanted.write(1);
        }
    }
    if let (true, Some(control)) = (thread.is_command.get(), kernel::control()) {
        // A plain store is enough. Committing a record to the BPF ring is a full barrier, so the
        // command's last records are visible before this flag.
        control.command_gone.write(1);
    }
}
