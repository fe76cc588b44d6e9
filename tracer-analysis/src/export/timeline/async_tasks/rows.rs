//! Reads the runs and waits of async tasks in a form that can be sorted.

use std::cell::RefCell;

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::export::source::Source;
use crate::parking::{Parts, task_name};
use tracer_format::schema::{
    AsyncId, AsyncRun, AsyncState, AsyncWait, Name, Nanos, ParkReason, StackId, TaskId, WakeSource,
};

/// The part of a row that lies in the window.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub ts: Nanos,
    pub end: Nanos,
    pub id: AsyncId,
    pub task_id: TaskId,
    /// An index into the [`Texts`].
    pub name: usize,
    /// This is `None` for a run.
    pub wait: Option<Wait>,
    pub state: AsyncState,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    /// When the task became ready, which may be outside the window.
    pub woken: Nanos,
    pub is_split: bool,
    pub reason: Option<ParkReason>,
    pub detail: Option<usize>,
    pub stack: Option<StackId>,
    pub source: Option<WakeSource>,
    pub waker: Option<AsyncId>,
    pub waker_task_id: Option<TaskId>,
}

#[derive(Default)]
pub struct Texts(RefCell<IndexSet<Name, FxBuildHasher>>);

impl Texts {
    fn index(&self, text: Name) -> usize {
        self.0.borrow_mut().insert_full(text).0
    }

    pub fn get(&self, index: usize) -> Name {
        self.0.borrow()[index].clone()
    }
}

pub fn runs<'a>(source: &'a Source, texts: &'a Texts) -> impl Iterator<Item = Result<Row>> + 'a {
    let row = |run: AsyncRun| {
        let (ts, dur) = source.clip(run.ts, run.dur)?;
        let name = texts.index(task_name(run.name.as_ref(), run.runtime));
        let (end, id, task_id) = (ts.saturating_add(dur), run.async_id, run.task_id);
        Some(Row { ts, end, id, task_id, name, wait: None, state: run.end_state })
    };
    source.rows().filter_map(move |run| run.map(row).transpose())
}

/// A task that is parked throughout the window is left out, since it has nothing to show.
pub fn waits<'a>(source: &'a Source, texts: &'a Texts) -> impl Iterator<Item = Result<Row>> + 'a {
    let window = &source.selection.window;
    let row = move |wait: AsyncWait| {
        let (ts, dur) = source.clip(wait.ts, wait.dur)?;
        let woken = Parts::of(&wait).woken;
        (ts > window.start() || woken < window.end()).then(|| Row {
            ts,
            end: ts.saturating_add(dur),
            id: wait.async_id,
            task_id: wait.task_id,
            name: texts.index(task_name(wait.name.as_ref(), wait.runtime)),
            state: wait.state,
            wait: Some(Wait {
                woken,
                is_split: wait.runq_dur.is_some() || wait.cut,
                reason: wait.reason,
                detail: wait.detail.map(|detail| texts.index(detail)),
                stack: wait.stack_id,
                source: wait.wake_source,
                waker: wait.waker_async_id,
                waker_task_id: wait.waker_task_id,
            }),
        })
    };
    source.rows().filter_map(move |wait| wait.map(row).transpose())
}
