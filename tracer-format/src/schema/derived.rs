//! Values computed from a row's columns. They are here so that the recorder and all readers agree.

use super::{
    Call, Class, Gap, GapReason, Name, Nanos, ProcessId, Request, Run, State, Task, TaskId,
    ThreadId, Wait,
};

impl super::Trace {
    /// The value of each text column if the trace's own row was in a damaged file.
    pub const UNKNOWN: &str = "unknown";
}

impl State {
    /// Whether a run with this `end_state` ended in a recorded context switch.
    pub fn is_switch(self) -> bool {
        !matches!(self, Self::Running | Self::Unknown)
    }
}

impl Class {
    /// The class that turns this one on and off, as `--classes` names it.
    pub fn recorded_with(self) -> Self {
        match self {
            Self::Wakeups | Self::Throttles => Self::Sched,
            Self::Mappings | Self::Events => Self::Lifecycle,
            _ => self,
        }
    }
}

impl Task {
    /// A task of which nothing is known but its ids and its name.
    pub fn bare(
        task_id: TaskId,
        thread_id: ThreadId,
        process_id: ProcessId,
        since: Nanos,
        comm: Name,
    ) -> Self {
        Self {
            task_id,
            thread_id,
            process_id,
            parent_process_id: None,
            since,
            pid: None,
            tid: None,
            ns_pid: None,
            ns_tid: None,
            comm,
            exe: None,
            uid: None,
            kernel_thread: None,
            cgroup: None,
            container_id: None,
            container: None,
            image: None,
            pod: None,
            namespace: None,
            command: None,
            thread_name: None,
        }
    }
}

impl Run {
    /// Returns `irq_dur`, `steal_dur` and `reclaim_dur` for a piece of this length. The row does not
    /// say when that time was taken, so each piece has its share.
    #[inline]
    pub fn taken_in(&self, piece: Nanos) -> [Option<Nanos>; 3] {
        let share = |taken: Nanos| match taken.min(self.dur) {
            ..=0 => 0,
            taken if piece >= self.dur => taken,
            taken => (i128::from(taken) * i128::from(piece) / i128::from(self.dur)) as Nanos,
        };
        [self.irq_dur, self.steal_dur, self.reclaim_dur].map(|taken| taken.map(share))
    }
}

impl Call {
    /// How long the call took at least, whether or not it was seen to end.
    pub fn min_known_dur(&self) -> Option<Nanos> {
        self.dur.or(self.seen_dur)
    }
}

impl Request {
    /// Whether its status is an error, or it was closed without an answer.
    pub fn has_failed(&self) -> bool {
        self.failed == Some(true) || self.ended == super::RequestEnded::Closed
    }

    /// How long the request took at least, whether or not it was answered.
    pub fn min_known_dur(&self) -> Option<Nanos> {
        self.dur.or(self.seen_dur)
    }
}

impl Wait {
    /// Whether the thread was still blocked when its trace ended, at `end`.
    pub fn is_unfinished_at(&self, end: Nanos) -> bool {
        let runnable = self.runq_dur.max(self.throttled_dur).unwrap_or(0) > 0;
        self.cut
            && self.wake_source.is_none()
            && !runnable
            && self.ts.saturating_add(self.dur) >= end
    }
}

impl Gap {
    /// Returns the time until which rows are missing. That is `Nanos::MAX` for a thread that was
    /// dropped at the limit on threads, since it is never recorded again.
    pub fn lasts_until(&self) -> Nanos {
        match (self.class, self.reason) {
            (Class::Lifecycle, GapReason::RateLimited) => Nanos::MAX,
            _ => self.ts.saturating_add(self.dur),
        }
    }

    /// The start and end of the time in which runs and waits may be missing because of this gap.
    pub fn sched_gap_range(&self) -> Option<(Nanos, Nanos)> {
        let hides_switches = matches!(self.class, Class::Sched | Class::Lifecycle);
        (hides_switches && self.reason != GapReason::Filtered)
            .then(|| (self.ts, self.lasts_until()))
    }
}
