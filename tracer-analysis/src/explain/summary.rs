//! The summary of one critical path, which the caller turns into text.
//!
//! A [`Subject`] is the thread and time range whose path is followed. The [`Topic`] says how that
//! was chosen, for the opening sentence. The [`Headline`] says where the path's time went.

use anyhow::{Result, ensure};

use super::headline::Headline;
use super::steps::Steps;
use super::tree::PathTree;
use crate::stack_index::StackIndex;
use crate::stalls::Stall;
use crate::subject::{Ranked, Subject};
use crate::{Selection, Task};
use tracer_format::schema::{Name, Nanos};

#[derive(Clone)]
pub struct PathSummary<'a> {
    pub topic: Topic,
    /// The path's time, summed by which thread waited for which.
    pub tree: PathTree<'a>,
    /// The main causes in the tree.
    pub headline: Headline,
    /// Only a launched command has steps.
    pub steps: Option<Steps>,
    pub concurrent: Option<ConcurrentStall<'a>>,
}

/// The thing that a path explains.
#[derive(Clone)]
pub enum Topic {
    /// One request, call, interval or command.
    Subject {
        subject: Subject,
        /// If the subject is the slowest of several calls, their count and their median duration.
        median: Option<(u64, Nanos)>,
    },
    /// The slowest calls of a function or requests of a name, compared with typical ones.
    Contrast {
        name: Name,
        /// A glob chose requests of several names, and `name` is the slowest one's.
        has_other_names: bool,
        /// The number of calls from which both groups were picked.
        calls: u64,
        slow: CallGroup,
        typical: CallGroup,
    },
    /// The stall that ranks highest in the findings.
    Stall {
        stall: Stall,
        /// The number of other threads that stalled with it.
        similar_threads: usize,
    },
}

/// One side of a contrast: the slow calls, or the typical ones.
#[derive(Clone, Copy)]
pub struct CallGroup {
    /// The number of calls in the group.
    pub calls: usize,
    /// Their mean duration.
    pub mean: Nanos,
    /// The true mean may be greater, since one of the calls was not seen whole.
    pub is_lower_bound: bool,
}

/// A stall of another thread that may explain why a path ends in a timeout or a hang.
#[derive(Clone)]
pub struct ConcurrentStall<'a> {
    pub task: &'a Task,
    pub dur: Nanos,
    /// A short label for the kind of stall, such as `stopped or frozen`.
    pub what: String,
}

impl<'a> PathSummary<'a> {
    /// Summarises the path of `subject`. If that is the slowest call of a function, `ranked` has
    /// the function's calls.
    pub(super) fn of(
        selection: &'a Selection,
        stacks: &StackIndex,
        subject: &Subject,
        ranked: Option<&Ranked>,
    ) -> Result<Self> {
        let median = match ranked {
            Some(&Ranked { count, median: Some(median), .. }) if count > 1 => Some((count, median)),
            _ => None,
        };
        let tree = PathTree::of(selection, stacks, subject, |_| true)?;
        Ok(Self::new(Topic::Subject { subject: subject.clone(), median }, tree, None))
    }

    /// Summarises the path of the launched command, with its steps.
    pub(super) fn of_command(
        selection: &'a Selection,
        stacks: &StackIndex,
        subject: &Subject,
    ) -> Result<Self> {
        let tree = PathTree::of(selection, stacks, subject, |_| true)?;
        let steps = Steps::of(&tree);
        Ok(Self::new(Topic::Subject { subject: subject.clone(), median: None }, tree, steps))
    }

    /// Summarises how the paths of the slow calls differ from those of the typical ones.
    pub(super) fn of_contrast(
        selection: &'a Selection,
        stacks: &StackIndex,
        ranked: &Ranked,
    ) -> Result<Self> {
        let kind =
            if ranked.slow.iter().any(|it| it.request.is_some()) { "request" } else { "call" };
        ensure!(
            !ranked.typical.is_empty(),
            "there is no typical {kind} to compare with, besides those that overlap the slowest; leave out --vs-median"
        );
        let [slow, typical] = [&ranked.slow, &ranked.typical].map(|side| CallGroup {
            calls: side.len(),
            mean: side.iter().map(|subject| subject.dur() / side.len() as Nanos).sum(),
            is_lower_bound: side.iter().any(Subject::is_lower_bound),
        });
        let name = |subject: &Subject| match (&subject.call, &subject.request) {
            (Some(call), _) => Some(call.function.clone()),
            (_, request) => request.as_ref()?.name.clone(),
        };
        let name = ranked.slow.first().and_then(name).unwrap_or_default();
        let is_other =
            |it: &Subject| it.request.as_ref().is_some_and(|it| it.name.as_ref() != Some(&name));
        let has_other_names = ranked.slow.iter().chain(&ranked.typical).any(is_other);
        let topic = Topic::Contrast { name, has_other_names, calls: ranked.count, slow, typical };
        Ok(Self::new(topic, PathTree::of_contrast(selection, stacks, ranked)?, None))
    }

    fn new(topic: Topic, tree: PathTree<'a>, steps: Option<Steps>) -> Self {
        Self { topic, headline: Headline::of(&tree, steps.as_ref()), tree, steps, concurrent: None }
    }
}
