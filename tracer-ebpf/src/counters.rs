//! Each CPU's counters, read whenever it passes from one thread, or description of one, to the next.

use tracer_common::records::{Counts, MAX_COUNTERS, Reading, ThreadKey, class, kind};

use crate::kernel::{self, Bytes, Counters, SharedWord, Tally, Task, at_most, setting};
use crate::thread::Thread;
use crate::{calls, ring};

/// One stay of a thread of the scope on a CPU: its key, and the kernel's count of its switches. If
/// a switch was missed the count differs, so nobody is charged with what others did meanwhile.
#[derive(Clone, Copy, PartialEq)]
pub struct Stay(u64);

impl Stay {
    const NONE: Self = Self(0);

    #[inline(always)]
    fn new(thread: Option<&Thread>, switches: u64) -> Self {
        match thread.filter(|thread| thread.in_scope.get()) {
            Some(thread) => Self(switches << 32 | u64::from(thread.key.0)),
            None => Self::NONE,
        }
    }

    #[inline(always)]
    pub fn of(task: Task, thread: &Thread) -> Self {
        Self::new(Some(thread), task.switches())
    }

    /// Whether the open stretch is part of this stay.
    #[inline(always)]
    pub fn holds(self, tally: &Tally) -> bool {
        self.0 == tally.holder.read()
    }
}

#[inline(always)]
pub fn are_on() -> bool {
    setting!(counters) != 0 && ring::wants(class::COUNTERS)
}

#[inline(always)]
pub fn switched(ts: u64, prev: (Task, Option<&Thread>), next: (Task, Option<&Thread>)) {
    if !are_on() {
        return;
    }
    let ending = Stay::new(prev.1, prev.0.switches().wrapping_sub(1));
    let known = prev.1.is_some_and(|thread| thread.known.get());
    if !turn(ts, ending, Stay::new(next.1, next.0.switches()), known) && ending != Stay::NONE {
        ring::lose(class::COUNTERS, ts, false);
    }
}

/// Closes the stretch of a task that goes on running, if it does so on this CPU. `before` is its
/// stay as it was before any change of scope.
#[inline(always)]
pub fn split(ts: u64, task: Task, thread: &Thread, before: Stay) {
    if are_on() && task.global_tid() == Task::current().global_tid() {
        turn(ts, before, Stay::of(task, thread), thread.known.get());
    }
}

/// Runs just after a switch, and begins the stretch if the kernel has not shown the switch itself.
#[inline(always)]
pub fn resumed() {
    let task = Task::current();
    if are_on()
        && let (Some(thread), Some(tally)) = (Thread::of(task), kernel::tally())
    {
        let stay = Stay::of(task, thread);
        if !stay.holds(tally) {
            turn(kernel::now(), Stay::NONE, stay, true);
        }
    }
}

/// The recorder runs this on each CPU, for the threads that never switch.
#[inline(always)]
pub fn flush() {
    let task = Task::current();
    if let (true, Some(thread)) = (ring::recording(), Thread::of(task)) {
        split(kernel::now(), task, thread, Stay::of(task, thread));
    }
}

/// Ends one stretch and begins the next. False if it has interrupted another program doing that.
#[inline(never)]
fn turn(ts: u64, ending: Stay, beginning: Stay, known: bool) -> bool {
    let (Some(tally), Some(counters)) = (kernel::tally(), Counters::get()) else { return true };
    if tally.busy.read() != 0 {
        return false;
    }
    tally.busy.write(1);
    let holder = Stay(tally.holder.read());
    let began = if holder == Stay::NONE { 0 } else { tally.since.read() };
    // A flush can get in between the taking of `ts` and here.
    let ts = ts.max(began);
    if ending.0 | beginning.0 != 0 {
        read(counters, tally, ts);
    }
    if ending != Stay::NONE {
        let growth = (ending == holder).then_some(&tally.record.growth);
        calls::clocks::stretch_ended(growth, ending != beginning);
    }
    if ending.0 | holder.0 != 0 {
        let whole = ending == holder;
        let key = ThreadKey(ending.0 as u32);
        tally.record.counts =
            Counts { ts, kind: kind::COUNTS, whole: whole.into(), _pad: [0; 2], key, since: began };
        let readings = at_most::<MAX_COUNTERS>(setting!(counters) as usize);
        let len = size_of::<Counts>() + readings * size_of::<Reading>();
        if (whole && !known) || !ring::send(class::COUNTERS, ts, Bytes::prefix(&tally.record, len))
        {
            ring::lose_stretch(class::COUNTERS, if began == 0 { ts } else { began }, ts, false);
        }
    }
    tally.holder.write(beginning.0);
    tally.since.write(ts);
    tally.busy.write(0);
    true
}

#[inline(always)]
fn read(counters: Counters, tally: &mut Tally, ts: u64) {
    let first = kernel::this_cpu() * setting!(counters);
    for index in 0..MAX_COUNTERS {
        if index >= setting!(counters) as usize {
            break;
        }
        let (latest, growth) = (&mut tally.latest[index], &mut tally.record.growth[index]);
        let now = counters.read(first + index as u32, ts);
        *growth = now.since(*latest);
        *latest = now;
    }
}
