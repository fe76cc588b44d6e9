//! Divides a thread's rows among the async tasks that it carried meanwhile.
//!
//! Both are gone through in the order of their starts, so only the latest of each is kept for each
//! thread.

use std::cell::RefCell;

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::export::source::Source;
use crate::parking::{Carriers, async_gaps, task_name};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{AsyncId, AsyncRun, AsyncRuntime, Name, Nanos, Table};
use tracer_format::sort::sorted;

/// A row of one thread, or a part of such a row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Piece<T> {
    pub ts: Nanos,
    pub end: Nanos,
    /// The position of the thread's task.
    pub task: usize,
    pub row: T,
}

/// An async task, with the index of its name in [`AsyncTasks::names`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Carried {
    pub id: AsyncId,
    pub name: u32,
}

pub struct AsyncTasks {
    pub carriers: Carriers,
    pub gaps: Intervals,
    pub names: RefCell<IndexSet<Name, FxBuildHasher>>,
}

impl AsyncTasks {
    /// Returns `None` if no task ran in the window.
    pub fn read(source: &Source) -> Result<Option<Self>> {
        let (tasks, mut carriers) = (&source.selection.tasks, Carriers::default());
        for run in source.rows::<AsyncRun>() {
            let run = run?;
            carriers.add(&tasks.all()[tasks.position(run.task_id)?], &run);
        }
        if carriers.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self { carriers, gaps: async_gaps(source.selection)?, names: RefCell::default() }))
    }

    pub fn name_index(&self, name: Option<&Name>, runtime: AsyncRuntime) -> u32 {
        self.names.borrow_mut().insert_full(task_name(name, runtime)).0 as u32
    }
}

struct Thread<T> {
    /// What is left of its latest row.
    rest: Option<Piece<T>>,
    run: Option<Piece<Carried>>,
}

impl<T: Copy> Thread<T> {
    /// Passes on what is left of the row before `until`. No run may begin in that.
    fn flush(&mut self, until: Nanos, visit: &mut impl FnMut(Piece<T>, Option<Carried>)) {
        let Some(rest) = self.rest.as_mut().filter(|rest| rest.ts < rest.end.min(until)) else {
            return;
        };
        let end = rest.end.min(until);
        let left = self.run.map_or(rest.ts, |run| run.end.clamp(rest.ts, end));
        if rest.ts < left {
            visit(Piece { end: left, ..*rest }, self.run.map(|run| run.row));
        }
        if left < end {
            visit(Piece { ts: left, end, ..*rest }, None);
        }
        rest.ts = end;
    }
}

/// Passes on each row of a table that `piece` accepts, in parts if its thread changed tasks.
pub fn divide<R: Table, T: Copy + Ord>(
    source: &Source,
    async_tasks: Option<&AsyncTasks>,
    piece: impl Fn(R) -> Result<Option<Piece<T>>>,
    mut visit: impl FnMut(Piece<T>, Option<Carried>),
) -> Result<()> {
    let pieces = || source.rows::<R>().filter_map(|row| row.and_then(&piece).transpose());
    let Some(async_tasks) = async_tasks else {
        return pieces().try_for_each(|piece| piece.map(|piece| visit(piece, None)));
    };
    let tasks = &source.selection.tasks;
    let run_piece = |run: AsyncRun| {
        let name = async_tasks.name_index(run.name.as_ref(), run.runtime);
        let (end, row) = (run.ts.saturating_add(run.dur), Carried { id: run.async_id, name });
        Ok(Piece { ts: run.ts, end, task: tasks.position(run.task_id)?, row })
    };
    let mut runs = sorted(|| source.rows::<AsyncRun>().map(|run| run.and_then(run_piece)))?;
    let mut pieces = sorted(pieces)?;
    let mut threads = FxHashMap::default();
    let thread_of = |task: usize| tasks.all()[task].thread_id;
    let idle = || Thread { rest: None, run: None };
    loop {
        let next = pieces.next()?;
        while let Some(run) = runs.next_if(|run| next.is_none_or(|next| run.ts <= next.ts))? {
            let thread = threads.entry(thread_of(run.task)).or_insert_with(idle);
            thread.flush(run.ts, &mut visit);
            thread.run = Some(run);
        }
        let Some(next) = next else { break };
        let thread = threads.entry(thread_of(next.task)).or_insert_with(idle);
        thread.flush(Nanos::MAX, &mut visit);
        thread.rest = Some(next);
    }
    threads.values_mut().for_each(|thread| thread.flush(Nanos::MAX, &mut visit));
    Ok(())
}
