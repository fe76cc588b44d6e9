//! What a trace cannot tell, and the command that would.

use super::story::Story;
use super::words::who;
use crate::units::duration;
use tracer_analysis::explain::{CpuHolder, Line, Role, ThreadState, Unknown, Woken};
use tracer_format::schema::Nanos;

/// Why the trace does not say what a line's time went to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    Scope,
    Gap,
    NoThread,
    Queue,
    Unfinished,
}

pub fn doubt(line: &Line) -> Option<Doubt> {
    match line.role {
        Role::Does(ThreadState::Unknown(Unknown::Scope)) => Some(Doubt::Scope),
        Role::Does(ThreadState::Unknown(Unknown::Gap)) => Some(Doubt::Gap),
        Role::Does(ThreadState::Unknown(Unknown::NoThread)) => Some(Doubt::NoThread),
        Role::Does(ThreadState::Queued(CpuHolder::Unknown)) => Some(Doubt::Queue),
        Role::Does(ThreadState::Blocked(ref blocked, Some(Woken::NotYet)))
            if blocked.is_for_a_thread() =>
        {
            Some(Doubt::Unfinished)
        }
        _ => None,
    }
}

impl Doubt {
    /// It reads after "the".
    pub fn cannot_tell(
        self,
        story: &Story,
        has_all_in_scope: bool,
        time: Nanos,
        line: &Line,
    ) -> String {
        const ALL: &str = "`sudo tracer record -a`";
        let (time, share) = (duration(time), story.share(time));
        let (part, thread) =
            (format!("{time} ({share:.0}%)"), who(line.task, story.sides.is_none()));
        let rest = match self {
            Self::Scope if has_all_in_scope => format!(
                "what {thread} and other tasks that were not recorded did for {part}; run {ALL} on the host itself"
            ),
            Self::Scope => format!("what was done outside the scope for {part}; {ALL} takes in every task"),
            Self::Queue if has_all_in_scope => format!("who had the CPU for {part}; `tracer neighbors` says why"),
            Self::Queue => format!("who had the CPU for {part}, as tasks outside the scope have no runs; {ALL} takes them in"),
            Self::Gap => format!("what happened for {part}, as records are missing; `tracer report` says why"),
            Self::NoThread => "what it waited for, as a goroutine, a coroutine or a span with an id can be parked while \
                 its thread does other work; `tracer report --by function` with --from and --to shows what ran meanwhile"
                .into(),
            Self::Unfinished => format!(
                "whom {thread} was waiting for, as only the end of a wait shows that; `tracer report --by wait` shows where the others waited"
            ),
        };
        format!("trace cannot tell {rest}")
    }
}
