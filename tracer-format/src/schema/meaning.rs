//! What some values imply, for all who read them.

use super::{
    Call, Class, Gap, GapReason, Name, Nanos, ProcessId, State, Task, TaskId, ThreadId, Wait,
};

impl super::Trace {
    /// Each text of a header that was lost.
    pub const UNKNOWN: &str = "unknown";
}

impl State {
    /// Whether a run that ends so ended in a recorded context switch.
    pub fn is_switch(self) -> bool {
        !matches!(self, Self::Running | Self::Unknown)
    }
}

impl Class {
    /// The one of `--classes` that brings it.
    pub fn recorded_with(self) -> Self {
        match self {
            Self::Wakeups | Self::Throttles => Self::Sched,
            Self::Mappings => Self::Lifecycle,
            _ => self,
        }
    }
}

impl Task {
    /// One of which nothing else is known.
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
        }
    }
}

impl Call {
    /// How long it is known to have taken, whether or not it was seen to end.
    pub fn min_known_dur(&self) -> Option<Nanos> {
        self.dur.or(self.seen_dur)
    }
}

impl Wait {
    /// Whether it was still blocked when a trace ended at that time.
    pub fn is_unfinished_at(&self, end: Nanos) -> bool {
        let runnable = self.runq_dur.max(self.throttled_dur).unwrap_or(0) > 0;
        self.cut
            && self.wake_source.is_none()
            && !runnable
            && self.ts.saturating_add(self.dur) >= end
    }
}

impl Gap {
    /// Until when rows are missing. Threads that were left out for their number stay out.
    pub fn lasts_until(&self) -> Nanos {
        match (self.class, self.reason) {
            (Class::Lifecycle, GapReason::RateLimited) => Nanos::MAX,
            _ => self.ts.saturating_add(self.dur),
        }
    }

    /// The time in which runs and waits may be missing because of it.
    pub fn sched_gap_range(&self) -> Option<(Nanos, Nanos)> {
        let sched_gap_range = matches!(self.class, Class::Sched | Class::Lifecycle);
        (sched_gap_range && self.reason != GapReason::Filtered)
            .then(|| (self.ts, self.lasts_until()))
    }
}
