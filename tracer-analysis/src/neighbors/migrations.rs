//! Reads from a wait's row which run queues the thread was in.

use tracer_format::schema::{Nanos, Wait};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QueuePath {
    /// The trace has only the CPUs that the thread ran on before and after the wait.
    Inferred,
    /// The thread never left this CPU's run queue.
    Stayed(i32),
    /// From its last migration on, the thread was queued on the CPU where it ran next. Before that
    /// it was queued on `from`, if that is known.
    Moved {
        from: Option<i32>,
    },
    Unknown,
    /// A quota may have kept the thread out of every run queue, at unknown times.
    MaybeThrottled,
}

impl QueuePath {
    pub fn of(wait: &Wait) -> Self {
        match (wait.migrations, wait.cpu.or(wait.first_cpu)) {
            _ if wait.maybe_throttled == Some(true) => Self::MaybeThrottled,
            (_, None) => Self::Unknown,
            (None, _) => Self::Inferred,
            (Some(0), Some(cpu)) => Self::Stayed(cpu),
            _ if wait.migrated_ts.is_none() => Self::Unknown,
            (Some(moves), _) => Self::Moved { from: wait.first_cpu.filter(|_| moves == 1) },
        }
    }

    /// Returns the time of the last migration, which is meaningful only for [`Self::Moved`].
    pub fn moved_at(wait: &Wait) -> Nanos {
        wait.migrated_ts.unwrap_or(0)
    }
}
