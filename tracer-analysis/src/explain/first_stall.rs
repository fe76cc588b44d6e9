//! Summarises the path of the highest-ranked stall, and corrects the stall by what that path shows.

use anyhow::Result;

use super::findings::Findings;
use super::headline::Headline;
use super::line::{Line, Role};
use super::queues::MIN_HINDERED_SHARE;
use super::summary::{PathSummary, Topic};
use super::tree::PathTree;
use crate::critical_path::{Segment, ThreadState};
use crate::stack_index::StackIndex;
use crate::stalls::{Kind, Resource};
use crate::{Places, Primitive, Selection, Taker};
use tracer_format::schema::{Name, WaitReason};

/// Returns `None` if nothing stands out.
pub fn summarize_first<'a>(
    selection: &'a Selection,
    stacks: &StackIndex,
    findings: &Findings<'a>,
) -> Result<Option<PathSummary<'a>>> {
    let Some(mut stall) = findings.first().cloned() else { return Ok(None) };
    let is_wanted = |segment: &Segment| is_part_of(&stall.kind, segment, &stacks.places);
    let tree = PathTree::of(selection, stacks, &stall.subject, is_wanted)?;
    let dur = stall.subject.dur();
    match &mut stall.kind {
        Kind::Occupied { all, .. } if queued_share(&tree) >= MIN_HINDERED_SHARE => *all = None,
        // A bound that the stall does not exceed says nothing about it.
        Kind::Call { usual } | Kind::Wait { usual, .. } => *usual = usual.filter(|&it| it < dur),
        _ => {}
    }
    let (headline, similar_threads) = match stall.kind {
        // What each piece of work waited for does not explain why there was too much work.
        Kind::Occupied { all: Some(_), .. } => (Headline::of_own_states(&tree), 0),
        _ => (Headline::of(&tree, None), findings.rows[0].threads - 1),
    };
    let loop_holder = loop_holder(&tree).filter(|_| stall.in_event_loop);
    let headline = Headline { loop_holder, ..headline };
    let topic = Topic::Stall { stall, similar_threads };
    let concurrent = findings.concurrent_with(&tree)?;
    Ok(Some(PathSummary { topic, tree, headline, steps: None, concurrent }))
}

/// Returns the runtime's function in which the subject ran, if it ran for half of the path.
fn loop_holder(tree: &PathTree) -> Option<Name> {
    let mut own = tree.lines.iter().filter(|line| line.depth == 0);
    let running = own.find(|line| matches!(line.role, Role::Does(ThreadState::Running)))?;
    let code = running.runtime_code.as_ref().filter(|_| tree.share(running.excess()) >= 50.0)?;
    Some(code.function.clone())
}

/// Returns the percentage of the path in which the subject itself waited for a CPU.
fn queued_share(tree: &PathTree) -> f64 {
    let is_queued = |line: &&Line| {
        line.depth == 0
            && matches!(line.role, Role::Does(ThreadState::Queued(_) | ThreadState::Throttled(_)))
    };
    tree.lines.iter().filter(is_queued).map(|line| tree.share(line.excess())).sum()
}

/// Returns whether a segment belongs to the stall. A thread under pressure idles between its waits,
/// which would bury the cause.
fn is_part_of(kind: &Kind, segment: &Segment, places: &Places) -> bool {
    let Kind::Pressure { resource, .. } = kind else { return true };
    let own = match &segment.state {
        ThreadState::Blocked(blocked, _) => Some(blocked),
        _ => None,
    };
    let reason = segment.via.first().map(|waiter| &waiter.blocked).or(own).map(|it| it.reason);
    let stack = segment.via.first().map_or(segment.stacks.first().map(|it| it.0), |it| it.stack);
    let futex_at = (reason == Some(Some(WaitReason::Futex))).then(|| places.of(stack));
    match resource {
        Resource::Cpu => {
            reason.is_none()
                && matches!(segment.state, ThreadState::Queued(_) | ThreadState::Throttled(_))
        }
        Resource::Memory => match reason {
            Some(reason) => matches!(reason, Some(WaitReason::PageFault | WaitReason::Memory)),
            None => matches!(segment.state, ThreadState::Taken(Taker::Reclaim(_))),
        },
        Resource::Disk => matches!(reason, Some(Some(WaitReason::Disk | WaitReason::Writeback))),
        Resource::Lock(place) => futex_at == Some(*place),
        Resource::Gil => futex_at.and_then(|it| places.primitive(it)) == Some(Primitive::Gil),
    }
}
