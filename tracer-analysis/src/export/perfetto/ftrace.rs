//! Converts runs and wakeups to the ftrace events from which Perfetto builds CPU tracks and
//! thread states.

use super::proto::{FtraceEvent, SchedSwitch, SchedWaking};
use crate::export::timeline::{ExportedThread, SchedSlice, Wakeup};
use tracer_format::schema::{Nanos, State};

/// This is the kernel's `TRACE_FLAG_HARDIRQ`.
const IN_INTERRUPT: u32 = 0x08;
/// A trace has no priorities, and Perfetto would draw 0 as real time. This is `DEFAULT_PRIO`.
const PRIORITY: i32 = 120;

/// Returns `prev_state` as Linux 4.14 and later report it.
fn prev_state(state: State) -> i64 {
    match state {
        State::Preempted => 0x100,
        State::Sleeping => 0x1,
        State::Uninterruptible => 0x2,
        State::Stopped => 0x4,
        State::Exited => 0x10,
        // Perfetto has no state for a thread that the trace lost track of. `TASK_PARKED` is used
        // instead, because it is the rarest real state.
        State::Running | State::Unknown | State::New | State::Unrecognized => 0x40,
    }
}

/// The thread that is on a CPU, and when and in which state it will leave.
pub struct CurrentThread<'a> {
    thread: &'a ExportedThread,
    end: Nanos,
    end_state: State,
}

impl<'a> CurrentThread<'a> {
    pub fn new(thread: &'a ExportedThread, slice: &SchedSlice) -> Self {
        Self { thread, end: slice.end, end_state: slice.end_state }
    }

    pub fn switch_to_idle(&self) -> FtraceEvent {
        switch(self.end, Some(self), None)
    }
}

/// Returns the switch from `last` to the thread of `slice`. If the CPU was idle between the two, it
/// returns a switch to the idle task and one from it.
pub fn switches(
    last: Option<CurrentThread>,
    slice: &SchedSlice,
) -> impl Iterator<Item = FtraceEvent> + use<> {
    let idled =
        last.as_ref().filter(|last| last.end < slice.start).map(CurrentThread::switch_to_idle);
    let last = last.filter(|_| idled.is_none());
    idled.into_iter().chain([switch(slice.start, last.as_ref(), Some(slice.thread))])
}

fn switch(
    timestamp: Nanos,
    prev: Option<&CurrentThread>,
    next: Option<&ExportedThread>,
) -> FtraceEvent {
    let or_idle = |thread: Option<&ExportedThread>| {
        thread.map_or((0, "swapper".into()), |it| (it.tid, it.name.clone()))
    };
    let (prev_pid, prev_comm) = or_idle(prev.map(|prev| prev.thread));
    let (next_pid, next_comm) = or_idle(next);
    let prev_state = prev.map_or(0, |prev| prev_state(prev.end_state));
    FtraceEvent {
        timestamp,
        pid: prev_pid,
        sched_switch: Some(SchedSwitch {
            prev_comm,
            prev_pid,
            prev_prio: PRIORITY,
            prev_state,
            next_comm,
            next_pid,
            next_prio: PRIORITY,
        }),
        ..Default::default()
    }
}

pub fn waking(wakeup: &Wakeup) -> FtraceEvent {
    let Wakeup { thread, waker, by_interrupt, ts, cpu, .. } = *wakeup;
    FtraceEvent {
        timestamp: ts,
        pid: waker.map_or(0, |waker| waker.tid),
        common_flags: if by_interrupt { Some(IN_INTERRUPT) } else { waker.map(|_| 0) },
        sched_waking: Some(SchedWaking {
            comm: thread.name.clone(),
            pid: thread.tid,
            prio: PRIORITY,
            target_cpu: cpu,
        }),
        sched_switch: None,
    }
}
