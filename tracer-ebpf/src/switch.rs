//! Context switches.

use tracer_common::records::{
    Arrival, LastSwitch, MissedSwitchIn, Resync, Status, Switch, ThreadKey, Wake, class, kind,
};
use tracer_common::settings::wait_stacks::NEVER;

use crate::kernel::{self, Bytes, Object, Program, SharedWord, Task, field, setting, state};
use crate::thread::Thread;
use crate::throttling::holds;
use crate::{
    calls, counters, describe, meter, out_of_scope, queueing, ring, switch_ring, wait_stacks,
};

#[inline(always)]
pub fn switched(ctx: Object, preempted: bool, prev: Task, next: Task, prev_state: Option<u32>) {
    // A preempted task stays runnable whatever it had set its state to, and so does one that a
    // pending signal has put back to running. Otherwise the argument is right: a waker on another
    // CPU may have overwritten the field already.
    let state = match prev.state() {
        0 => 0,
        _ if preempted => 0,
        state => prev_state.unwrap_or(state),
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
        record(ctx, prev, leaving, next, state);
    }
    if let (true, Some(thread)) = (dead, leaving) {
        gone(prev, thread);
    }
}

#[inline(always)]
fn record(ctx: Object, prev: Task, leaving: Option<&Thread>, next: Task, state: u32) {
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
        // Even with neither in scope: `prev` may have been when it came.
        meter::timed!(class::COUNTERS, counters::switched(ts, (prev, leaving), (next, arriving)));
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
    let mut intelligible = true;
    if let Some(thread) = leaving {
        let status = prev.status(state);
        switch.set_prev_status(status);
        if unseen_arrival {
            intelligible &= holds::arriving(prev, thread, ts);
            // Whom it followed is not known.
            intelligible &= queueing::arriving(prev, thread, prev, ts);
            report_arrival(prev, thread, ts);
        }
        calls::clocks::leaving(prev, thread);
        intelligible &= advance(thread, prev.switches(), true, ts);
        holds::leaving(prev, thread, status, ts);
        // A thread that blocks keeps its wakeup: it may have come just before this switch. If it is
        // left over from a sleep that never began, the real one replaces it.
        if status.state == Status::RUNNABLE {
            thread.wake_source.set(Wake::NONE);
        }
    } else if prev_key != ThreadKey::NONE {
        switch.set_prev_dur(prev.last_run());
    }
    if let Some(thread) = arriving {
        intelligible &= holds::arriving(next, thread, ts);
        intelligible &= queueing::arriving(next, thread, prev, ts);
        switch.next = thread.key;
        switch.waker = thread.waker.get();
        switch.wake = thread.wake(ts);
        thread.wake_source.set(Wake::NONE);
        if setting!(wait_stacks) != NEVER {
            wait_stacks::arriving(thread, next.switches(), ts);
        }
        calls::clocks::arriving(thread, next.switches(), ts);
        intelligible &= advance(thread, next.switches(), false, ts);
    }
    // Only within the ring is a switch sure to be lost with its description, or to precede its `LastSwitch`.
    let is_stale = |thread: Option<&Thread>| thread.is_some_and(|thread| thread.stale.get());
    let plain = state & state::DEAD == 0 && !is_stale(leaving) && !is_stale(arriving);
    if intelligible
        && (plain && switch_ring::send(&switch) || ring::send(class::SCHED, ts, Bytes::of(&switch)))
    {
        if let Some(thread) = leaving {
            wait_stacks::leaving(ctx, prev, thread, switch.prev_status());
        }
        return;
    }
    // A thread can enter the scope in the middle of a loss, and the end of its run needs a mark too.
    ring::lose(class::SCHED, ts, leaving.is_some_and(|thread| thread.lost_at.get() == 0));
    if let Some(thread) = leaving {
        note_lost(thread, ts, switch.prev_status());
    }
    if let Some(thread) = arriving {
        note_lost(thread, ts, Status::plain(Status::RUNNING));
    }
}

/// Notes a switch of the thread. Says whether the recorder knows enough to make sense of it.
#[inline(always)]
fn advance(thread: &Thread, switches: u64, leaving: bool, ts: u64) -> bool {
    let previous = thread.switches.replace(switches);
    if previous != 0 && switches != previous + u64::from(leaving) {
        // Older kernels refuse a storage lookup while another one is interrupted on the same CPU.
        thread.touch_by_loss(thread.switched_at.get(), true);
        thread.switched_at.set(ts);
        thread.lost_status.set(Status::plain(Status::UNKNOWN));
    }
    let ready = thread.known.get() && (thread.lost_at.get() == 0 || resync(thread, ts));
    thread.switched_at.set(ts);
    ready
}

/// Some kernels show no tracer the switches away from certain tasks. The thread that came next has
/// its own account of when that was.
#[inline(never)]
fn report_arrival(task: Task, thread: &Thread, ts: u64) {
    let mut arrival = arrival(task, thread, ts);
    let previous = thread.switches.get();
    if arrival.at == 0 || (previous != 0 && task.switches() != previous + 1) {
        return;
    }
    // A wakeup since the arrival has overwritten that wait's, and belongs to the next.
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
    thread.touch_by_loss(ts, false);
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

#[inline(never)]
fn resync(thread: &Thread, ts: u64) -> bool {
    let sent = ring::send(class::SCHED, ts, Bytes::of(&loss_report(thread, kind::RESYNC, ts)));
    if sent {
        thread.lost_at.set(0);
        thread.lost_status.set(Status::plain(Status::UNKNOWN));
    }
    sent
}

#[inline(never)]
fn gone(task: Task, thread: &Thread) {
    thread.seen_state.set(Status::DEAD);
    if thread.known.get() {
        let gone = LastSwitch {
            ts: kernel::now(),
            kind: kind::LAST_SWITCH,
            _pad: [0; 3],
            key: thread.key,
            cpu_time: field!(task.0, task_runtime),
            lost_at: thread.lost_at.get(),
        };
        // No event is lost with it, but only a census can then tell that the thread is no more.
        if let (false, Some(control)) =
            (ring::send(class::LIFECYCLE, gone.ts, Bytes::of(&gone)), kernel::control())
        {
            control.task_scan_wanted.write(1);
        }
    }
    if let (true, Some(control)) = (thread.is_command.get(), kernel::control()) {
        control.command_gone.write(1);
    }
}
