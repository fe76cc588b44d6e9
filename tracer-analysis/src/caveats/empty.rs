//! Finds out why a question has no answer.

use serde::Serialize;

use crate::Selection;
use tracer_format::schema::{Class, Name};

/// A task's name is suggested in place of an unknown one if their Jaro-Winkler similarity is higher.
const MIN_SIMILARITY: f64 = 0.7;

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum WhyEmpty {
    /// The recorder was told to leave the class out.
    NotRecorded,
    /// The trace covers no time yet.
    EmptyTrace,
    /// The window lies outside the trace.
    EmptyWindow,
    /// No task has any of the pids. If one of them is a thread's id, `thread` is that id and its pid.
    UnknownPid { thread: Option<(i32, i32)> },
    /// No task passes all the filters at once.
    DisjointFilters,
    /// No task with the right pid has any of the names.
    UnknownName { nearest: Option<Name> },
    /// The selection is valid, but has no rows of the class.
    NoRows,
}

impl WhyEmpty {
    /// Returns the first reason that explains why the selection has no rows of `class`.
    pub fn find(selection: &Selection, class: Class) -> Self {
        let Selection { window, filter, tasks, .. } = selection;
        let tasks = || tasks.all().iter();
        if selection.lacks(class) {
            return Self::NotRecorded;
        }
        if window.trace.is_empty() {
            return Self::EmptyTrace;
        }
        if window.dur() == 0 {
            return Self::EmptyWindow;
        }
        if !filter.pids.is_empty() && !tasks().any(|task| filter.matches_pid(task.pid)) {
            let mut threads = tasks().filter(|task| filter.matches_pid(task.tid));
            return Self::UnknownPid { thread: threads.find_map(|task| task.tid.zip(task.pid)) };
        }
        if tasks().any(|task| task.chosen) {
            return Self::NoRows;
        }
        if filter.names_containers() && tasks().any(|task| filter.matches_comm(&task.comm)) {
            return Self::DisjointFilters;
        }
        let Some(wanted) = filter.comms.first() else { return Self::NoRows };
        let nearest = (tasks().filter(|task| filter.matches_pid(task.pid)))
            .map(|task| (strsim::jaro_winkler(wanted, &task.comm), &task.comm))
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .filter(|&(similarity, _)| similarity > MIN_SIMILARITY);
        Self::UnknownName { nearest: nearest.map(|(_, comm)| comm.clone()) }
    }
}
