//! Runs and wakeups as the ftrace events from which Perfetto builds CPU tracks and thread states.

use super::proto::{FtraceEvent, SchedSwitch, SchedWaking};
use crate::export::timeline::{Actor, Stint, Wakeup};
use tracer_format::schema::{Nanos, State};

/// `TRACE_FLAG_HARDIRQ`
const IN_INTERRUPT: u32 = 0x08;
/// A trace has no priorities, and Perfetto would draw 0 as real time. This is `DEFAULT_PRIO`.
const PRIORITY: i32 = 120;

/// `prev_state` as Linux 4.14 and later report it.
fn prev_state(state: State) -> i64 {
    match state {
        State::Preempted => 0x100,
        State::Sleeping => 0x1,
        State::Uninterruptible => 0x2,
        State::Stopped => 0x4,
        State::Exited => 0x10,
        // Perfetto has no word for a thread that is out of sight. The rarest stands in: parked.
        State::Running | State::Unknown | State::New | State::Unrecognized => 0x40,
    }
}

/// The thread that has a CPU, until its stint ends.
pub struct Holder<'a> {
    actor: &'a Actor,
    end: Nanos,
    end_state: State,
}

impl<'a> Holder<'a> {
    pub fn new(actor: &'a Actor, stint: &Stint) -> Self {
        Self { actor, end: stint.end, end_state: stint.end_state }
    }

    /// The switch to the idle task.
    pub fn leave(&self) -> FtraceEvent {
        switch(self.end, Some(self), None)
    }
}

/// The one or two switches that lead from the last holder of a CPU to this stint.
pub fn switches(last: Option<Holder>, stint: &Stint) -> impl Iterator<Item = FtraceEvent> + use<> {
    let idled = last.as_ref().filter(|last| last.end < stint.start).map(Holder::leave);
    let last = last.filter(|_| idled.is_none());
    idled.into_iter().chain([switch(stint.start, last.as_ref(), Some(stint.actor))])
}

fn switch(timestamp: Nanos, prev: Option<&Holder>, next: Option<&Actor>) -> FtraceEvent {
    let or_idle =
        |actor: Option<&Actor>| actor.map_or((0, "swapper".into()), |it| (it.tid, it.name.clone()));
    let (prev_pid, prev_comm) = or_idle(prev.map(|prev| prev.actor));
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
    let Wakeup { actor, waker, by_interrupt, ts, cpu, .. } = *wakeup;
    FtraceEvent {
        timestamp: ts,
        pid: waker.map_or(0, |waker| waker.tid),
        common_flags: if by_interrupt { Some(IN_INTERRUPT) } else { waker.map(|_| 0) },
        sched_waking: Some(SchedWaking {
            comm: actor.name.clone(),
            pid: actor.tid,
            prio: PRIORITY,
            target_cpu: cpu,
        }),
        sched_switch: None,
    }
}
