//! A thread's time between two of its reads and writes, and the parts of it that are the route's.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::Split;
use crate::export::source::Source;
use tracer_format::schema::{Nanos, ThreadId, Wait, WaitReason};

/// Whose work lies next to a read or a write.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Route,
    Other,
    Unknown,
}

#[derive(Clone, Copy)]
pub enum Evidence {
    /// The thread had only the route's requests to serve.
    Alone,
    /// A worker answered the route's request at the end, and was free for it from the start.
    Worker,
    /// The thread had other work too. Only the work `after` the start and that `before` the end is
    /// known, and only for as long as `max`.
    Edges { after: Owner, before: Owner, max: Nanos },
}

pub struct Stretch {
    start: Nanos,
    end: Nanos,
    evidence: Evidence,
    /// When the thread first became idle in it, and when it was last woken.
    idle: Option<(Nanos, Nanos)>,
}

impl Stretch {
    pub fn new(start: Nanos, end: Nanos, evidence: Evidence) -> Self {
        Self { start, end, evidence, idle: None }
    }

    fn note_blocked(&mut self, from: Nanos, woken: Nanos) {
        // A worker that was already blocked when it could have begun was waiting for this request.
        if !matches!(self.evidence, Evidence::Worker) || from <= self.start {
            let (first, last) = self.idle.unwrap_or((from, woken));
            self.idle = Some((first.min(from), last.max(woken)));
        }
    }

    pub fn own_parts(&self) -> impl Iterator<Item = (Nanos, Nanos)> {
        let Self { start, end, .. } = *self;
        let parts = match (self.evidence, self.idle) {
            (Evidence::Alone, _) | (Evidence::Worker, None) => [Some((start, end)), None],
            (Evidence::Worker, Some((_, woken))) => [Some((woken, end)), None],
            (Evidence::Edges { after, before, max }, None) => {
                let is_own = ![after, before].contains(&Owner::Other);
                [(is_own && end.saturating_sub(start) <= max).then_some((start, end)), None]
            }
            (Evidence::Edges { after, before, max }, Some((blocked, woken))) => {
                [(after, start, blocked), (before, woken, end)].map(|(owner, from, to)| {
                    (owner == Owner::Route && to.saturating_sub(from) <= max).then_some((from, to))
                })
            }
        };
        parts.into_iter().flatten().filter(|(from, to)| from < to)
    }
}

/// Tells each stretch when its thread was blocked, other than by a disk or by memory.
pub fn note_waits(source: &Source, threads: &mut FxHashMap<ThreadId, Vec<Stretch>>) -> Result<()> {
    let tasks = &source.selection.tasks;
    for wait in source.rows::<Wait>() {
        let wait = wait?;
        let thread = tasks.all()[tasks.position(wait.task_id)?].thread_id;
        let may_be_idle = wait.reason.is_some_and(|it| {
            !matches!(
                it,
                WaitReason::Disk
                    | WaitReason::PageFault
                    | WaitReason::Memory
                    | WaitReason::Writeback
            )
        });
        let Some(stretches) = threads.get_mut(&thread).filter(|_| may_be_idle) else { continue };
        let woken = Split::of(&wait).woken;
        let first = stretches.partition_point(|stretch| stretch.end <= wait.ts);
        for stretch in stretches[first..].iter_mut().take_while(|stretch| stretch.start < woken) {
            stretch.note_blocked(wait.ts, woken);
        }
    }
    Ok(())
}
