//! What a wait says of the queues that it was spent in.

use tracer_format::schema::{Nanos, Wait};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Route {
    /// The trace has only the CPUs that it ran on before and after.
    Inferred,
    /// It never left this CPU's queue.
    Stayed(i32),
    /// It was in the queue of the CPU that it ran on next from its last move on, and before that in
    /// this one's, if that is known.
    Moved {
        from: Option<i32>,
    },
    Unknown,
    /// A quota may have kept it out of any queue, at any time.
    MaybeThrottled,
}

impl Route {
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

    /// When the last move was. It means something only for [`Self::Moved`].
    pub fn moved_at(wait: &Wait) -> Nanos {
        wait.migrated_ts.unwrap_or(0)
    }
}
