//! All that is said of one critical path, as data.

use anyhow::{Result, ensure};

use super::headline::Headline;
use super::steps::Steps;
use super::tree::PathTree;
use crate::stack_index::StackIndex;
use crate::stalls::Stall;
use crate::subject::{CallSample, Subject};
use crate::{Selection, Task};
use tracer_format::schema::{Name, Nanos};

#[derive(Clone)]
pub struct PathSummary<'a> {
    pub topic: Topic,
    pub tree: PathTree<'a>,
    pub headline: Headline,
    /// Only a launched command has steps.
    pub steps: Option<Steps>,
    pub concurrent: Option<ConcurrentStall<'a>>,
}

/// What the path is of.
#[derive(Clone)]
pub enum Topic {
    /// For the slowest of several calls, `median` has their number and their median.
    Subject { subject: Subject, median: Option<(u64, Nanos)> },
    /// The slowest of the `calls` of a function, compared with typical ones.
    Contrast { function: Name, calls: u64, slow: CallGroup, typical: CallGroup },
    /// The first stall. `similar_threads` is the number of other threads that stalled with it.
    Stall { stall: Stall, similar_threads: usize },
}

#[derive(Clone, Copy)]
pub struct CallGroup {
    pub calls: usize,
    pub mean: Nanos,
    /// One of the calls was not seen whole.
    pub is_lower_bound: bool,
}

/// A stall of another thread that may explain why a path ends in a timeout or a hang.
#[derive(Clone)]
pub struct ConcurrentStall<'a> {
    pub task: &'a Task,
    pub dur: Nanos,
    pub what: String,
}

impl<'a> PathSummary<'a> {
    /// `among` are the calls of which the subject is the slowest.
    pub(super) fn of(
        selection: &'a Selection,
        stacks: &StackIndex,
        subject: &Subject,
        among: Option<&CallSample>,
    ) -> Result<Self> {
        let median = among.filter(|it| it.calls > 1).and_then(|it| Some((it.calls, it.median?)));
        let tree = PathTree::of(selection, stacks, subject, |_| true)?;
        Ok(Self::new(Topic::Subject { subject: subject.clone(), median }, tree, None))
    }

    pub(super) fn of_command(
        selection: &'a Selection,
        stacks: &StackIndex,
        subject: &Subject,
    ) -> Result<Self> {
        let tree = PathTree::of(selection, stacks, subject, |_| true)?;
        let steps = Steps::of(&tree);
        Ok(Self::new(Topic::Subject { subject: subject.clone(), median: None }, tree, steps))
    }

    pub(super) fn of_contrast(
        selection: &'a Selection,
        stacks: &StackIndex,
        calls: &CallSample,
    ) -> Result<Self> {
        ensure!(
            !calls.typical.is_empty(),
            "there is no typical call to compare with, besides those that overlap the slowest; leave out --vs-median"
        );
        let [slow, typical] = [&calls.slow, &calls.typical].map(|side| CallGroup {
            calls: side.len(),
            mean: side.iter().map(|subject| subject.dur() / side.len() as Nanos).sum(),
            is_lower_bound: side.iter().any(Subject::is_lower_bound),
        });
        let slowest = calls.slow.first().and_then(|subject| subject.call.as_ref());
        let function = slowest.map(|call| call.function.clone()).unwrap_or_default();
        let topic = Topic::Contrast { function, calls: calls.calls, slow, typical };
        Ok(Self::new(topic, PathTree::of_contrast(selection, stacks, calls)?, None))
    }

    fn new(topic: Topic, tree: PathTree<'a>, steps: Option<Steps>) -> Self {
        Self { topic, headline: Headline::of(&tree, steps.as_ref()), tree, steps, concurrent: None }
    }
}
