//! What a line of the tree says of async tasks, and how that is summed from segments.
//!
//! A server has a task for each connection, so those that began in one function share their lines.

use rustc_hash::FxHashMap;

use crate::critical_path::AsyncTask;
use crate::places::task_name;
use crate::{Task, add};
use tracer_format::schema::{AsyncId, AsyncRuntime, Name, Nanos};

/// The percentage of their time that one of several tasks needs to stand for them.
const DOMINANT_SHARE: Nanos = 90;
/// Of the tasks that share a line, this many are told apart.
const MAX_COUNTED: usize = 10_000;

#[derive(Clone)]
pub struct LineTasks<'a> {
    pub runtime: AsyncRuntime,
    /// The task that stands for them all, if one does.
    pub one: Option<AsyncId>,
    pub count: usize,
    pub name: Option<Name>,
    /// The main thread of their process.
    pub process: &'a Task,
    /// The line above is in another process.
    pub is_elsewhere: bool,
    /// The line above is a task that is ready, and waits for their threads.
    pub hold_threads: bool,
}

/// The tasks of the nodes that differ only in their state.
pub(super) struct TaskSums<'a> {
    first: AsyncTask<'a>,
    total: Nanos,
    by_id: FxHashMap<AsyncId, Nanos>,
    /// The time in stacks, by their outermost function of the program's own.
    by_owner: FxHashMap<Name, Nanos>,
}

impl<'a> TaskSums<'a> {
    pub fn new(first: &AsyncTask<'a>) -> Self {
        let (by_id, by_owner) = Default::default();
        Self { first: first.clone(), total: 0, by_id, by_owner }
    }

    pub fn add(&mut self, id: AsyncId, owner: Option<&Name>, dur: Nanos) {
        add(&mut self.total, dur);
        if self.by_id.len() < MAX_COUNTED || self.by_id.contains_key(&id) {
            add(self.by_id.entry(id).or_default(), dur);
        }
        // A stack in C may not reach the goroutine's own functions, whose names have a package.
        let owner = owner.filter(|it| self.first.runtime != AsyncRuntime::Go || it.contains('.'));
        owner.into_iter().for_each(|it| add(self.by_owner.entry(it.clone()).or_default(), dur));
    }

    pub fn finish(&self, hold_threads: bool) -> LineTasks<'a> {
        let AsyncTask { runtime, process, .. } = self.first;
        let one = self.by_id.iter().find(|&(_, &dur)| dur >= self.total / 100 * DOMINANT_SHARE);
        let seen = self.by_owner.values().copied().fold(0, Nanos::saturating_add);
        // Every handler of a server begins in the same function of a library.
        let owner = self.by_owner.iter().max_by_key(|&(name, dur)| (dur, name));
        let owner = owner.filter(|&(_, &dur)| dur >= seen / 2).map(|it| it.0.clone());
        LineTasks {
            runtime,
            one: one.filter(|_| self.total >= 100 || self.by_id.len() == 1).map(|it| *it.0),
            count: self.by_id.len(),
            name: owner.or_else(|| self.first.short_name()),
            process,
            is_elsewhere: false,
            hold_threads,
        }
    }
}

impl LineTasks<'_> {
    /// Returns `goroutine 17 (main.rebuild)` or `8 goroutines (main.crunch)`, with the process if that
    /// is news. Without `with_id` there is no number.
    pub fn label(&self, with_id: bool) -> String {
        let noun = noun(self.runtime);
        let tasks = match self.one {
            _ if !with_id => format!("a {noun}"),
            Some(id) => format!("{noun} {}", id.number()),
            None if self.count < MAX_COUNTED => format!("{} {noun}s", self.count),
            None => format!("many {noun}s"),
        };
        let name = self.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        match self.is_elsewhere {
            true if with_id => format!("{tasks}{name} of {}", self.process.label()),
            true => format!("{tasks}{name} of {}", self.process.label_without_ids()),
            false => tasks + &name,
        }
    }
}

impl AsyncTask<'_> {
    fn short_name(&self) -> Option<Name> {
        self.name.as_deref().map(task_name)
    }

    /// Returns `goroutine 17 (main.rebuild)`.
    pub(super) fn label(&self) -> String {
        let name = self.short_name().map(|name| format!(" ({name})")).unwrap_or_default();
        format!("{} {}{name}", noun(self.runtime), self.id.number())
    }
}

pub fn noun(runtime: AsyncRuntime) -> &'static str {
    match runtime {
        AsyncRuntime::Go => "goroutine",
        AsyncRuntime::Java => "virtual thread",
        AsyncRuntime::Tokio | AsyncRuntime::Unrecognized => "task",
    }
}
