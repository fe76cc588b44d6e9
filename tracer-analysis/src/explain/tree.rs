//! A critical path summed into a tree of which thread waited for which.

use std::ops::Range;

use anyhow::Result;

use super::commands::{Command, commands};
use super::disks::{DiskFinding, DiskSums};
use super::line::{Line, Role};
use super::line_tasks::{LineTasks, noun};
use super::tree_builder::TreeBuilder;
use crate::Selection;
use crate::critical_path::{Segment, ThreadState, Unknown, Woken, critical_path};
use crate::stack_index::StackIndex;
use crate::subject::{Ranked, Subject};
use tracer_format::schema::{AsyncId, AsyncRuntime, Class, Nanos, WaitReason, WakeSource};

#[derive(Clone)]
pub struct PathTree<'a> {
    /// Each line is followed by the lines that it waited for, which are one level deeper.
    pub lines: Vec<Line<'a>>,
    /// By line: the title or the command line of its process.
    pub commands: Vec<Option<Command>>,
    pub time: Range<Nanos>,
    /// The sum of the [`Line::excess`] of the lines at depth 0.
    pub total: Nanos,
    /// The tree compares slow calls with typical ones, so each line stands for several threads.
    pub is_contrast: bool,
    /// The subjects are requests.
    pub is_request: bool,
    pub(super) disks: Vec<DiskFinding>,
    lacks_async: bool,
    /// By line: the lines directly below it. One more entry, at the end, has the lines at depth 0.
    children: Vec<Vec<usize>>,
}

impl<'a> PathTree<'a> {
    /// Sums those segments of the subject's path that are wanted.
    pub(super) fn of(
        selection: &'a Selection,
        stacks: &StackIndex,
        subject: &Subject,
        is_wanted: impl Fn(&Segment) -> bool,
    ) -> Result<Self> {
        let mut builder = TreeBuilder::new(&stacks.places, [1, 0]);
        let mut disks = DiskSums::new(selection, subject.time.clone());
        critical_path(selection, &stacks.sites, std::slice::from_ref(subject), |segment| {
            if is_wanted(segment) {
                builder.add(segment, 0);
                disks.add(segment)?;
            }
            Ok(())
        })?;
        let tree = Self::new(selection, builder.lines(), subject.time.clone(), subject, false);
        let tree = Self { disks: disks.findings(tree.total), ..tree };
        Ok(Self { commands: commands(selection, &tree.lines)?, ..tree })
    }

    /// Compares the paths of the slow calls with those of the typical ones. There must be some calls.
    pub(super) fn of_contrast(
        selection: &'a Selection,
        stacks: &StackIndex,
        calls: &Ranked,
    ) -> Result<Self> {
        let sides = [&calls.slow, &calls.typical];
        let mut all: Vec<_> =
            (0..2).flat_map(|side| sides[side].iter().map(move |it| (it.clone(), side))).collect();
        all.sort_by_key(|(subject, _)| (subject.time.start, subject.time.end));
        let (subjects, side_of): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        let mut builder = TreeBuilder::new(&stacks.places, sides.map(Vec::len));
        critical_path(selection, &stacks.sites, &subjects, |segment| {
            builder.add(segment, side_of[segment.subject]);
            Ok(())
        })?;
        let time = subjects[0].time.start..subjects[subjects.len() - 1].time.end;
        Ok(Self::new(selection, builder.lines(), time, &subjects[0], true))
    }

    fn new(
        selection: &Selection,
        lines: Vec<Line<'a>>,
        time: Range<Nanos>,
        subject: &Subject,
        is_contrast: bool,
    ) -> Self {
        let (mut children, mut ancestors) = (vec![Vec::new(); lines.len() + 1], Vec::new());
        for (index, line) in lines.iter().enumerate() {
            ancestors.truncate(line.depth);
            children[ancestors.last().copied().unwrap_or(lines.len())].push(index);
            ancestors.push(index);
        }
        let roots = lines.iter().filter(|line| line.depth == 0);
        let total = roots.map(Line::excess).fold(0, Nanos::saturating_add);
        let is_request = subject.request.is_some();
        Self {
            commands: vec![None; lines.len()],
            lines,
            time,
            total,
            is_contrast,
            is_request,
            disks: Vec::new(),
            lacks_async: selection.lacks(Class::Async),
            children,
        }
    }

    /// Returns `time` as a percentage of the total.
    pub fn share(&self, time: Nanos) -> f64 {
        100.0 * time as f64 / self.total.max(1) as f64
    }

    pub fn thread_label(&self, line: &Line) -> String {
        line.actor_label(!self.is_contrast)
    }

    /// Returns `goroutine 17 of gateway 4250`, if the path begins in an async task.
    pub fn task_label(&self, id: AsyncId) -> Option<String> {
        let tasks = self.roots().iter().find_map(|&root| self.lines[root].tasks.as_ref())?;
        Some(format!("{} {} of {}", noun(tasks.runtime), id.number(), tasks.process.label()))
    }

    /// Returns whether the line is unknown only because the class `async` was not recorded.
    pub fn needs_async(&self, line: &Line) -> bool {
        let is_go = |it: &LineTasks| it.runtime == AsyncRuntime::Go;
        self.lacks_async
            && matches!(line.role, Role::Does(ThreadState::Unknown(Unknown::NoThread)))
            && (line.tasks.as_ref().is_some_and(is_go)
                || (self.is_request && line.task.comm.starts_with("tokio-")))
    }

    pub fn state_label(&self, line: &Line) -> String {
        line.label(!self.is_contrast)
    }

    /// Returns the title that the subject's process gave itself.
    pub fn title(&self) -> Option<&Command> {
        self.commands.first()?.as_ref().filter(|command| command.is_title)
    }

    pub(super) fn excess(&self, line: usize) -> Nanos {
        self.lines[line].excess()
    }

    /// Returns the lines that `line` waited for, with the greatest first.
    pub fn children(&self, line: usize) -> &[usize] {
        &self.children[line]
    }

    pub(super) fn roots(&self) -> &[usize] {
        &self.children[self.lines.len()]
    }

    /// Returns whether most of the path ends in waits that timed out or never ended, or where a
    /// request cannot be followed.
    pub(super) fn ends_without_an_answer(&self) -> bool {
        let is_unanswered = |line: &&Line| match &line.role {
            Role::Does(_) if line.requests.duty.awaited().is_some_and(|it| !it.is_answered()) => {
                true
            }
            Role::Does(ThreadState::Blocked(
                blocked,
                Some(Woken::NotYet | Woken::Source(WakeSource::Timer)),
            )) => blocked.is_for_a_thread(),
            Role::Does(ThreadState::Unknown(Unknown::NoThread)) => self.is_request,
            _ => false,
        };
        self.lines.iter().filter(is_unanswered).map(|line| self.share(line.excess())).sum::<f64>()
            >= 50.0
    }

    /// Returns whether the thread did little but wait for others, or for time to pass.
    pub(super) fn is_mostly_idle(&self) -> bool {
        let is_active = |line: &&Line| match &line.role {
            _ if line.is_ready() => true,
            Role::Waits(_) => false,
            Role::Does(ThreadState::Blocked(blocked, _)) => {
                matches!(
                    blocked.reason,
                    Some(
                        WaitReason::Disk
                            | WaitReason::PageFault
                            | WaitReason::Memory
                            | WaitReason::Writeback
                    )
                )
            }
            Role::Does(_) => true,
        };
        let own = self.lines.iter().filter(|line| line.depth == 0).filter(is_active);
        own.map(|line| self.share(line.excess())).sum::<f64>() < 25.0
    }
}
