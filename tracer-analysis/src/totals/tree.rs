//! Builds the process tree, with each process's command line and the CPU time of its subtree.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::usage::UsageByTask;
use crate::{Grouping, Selection, Task, add_known};
use tracer_format::schema::{Class, Exec, Exit, Fork, Gap, Nanos, ProcessId};

pub struct TreeNode<'a> {
    /// The task that names the process.
    pub process: &'a Task,
    pub depth: usize,
    /// The time of the process's fork, if the trace has it.
    pub created: Option<Nanos>,
    /// The part of the window during which the process was alive and traced. It is `None` if a gap
    /// may hide the fork or the exit.
    pub dur: Option<Nanos>,
    /// The process's last exec before the end of the window.
    pub exec: Option<Exec>,
    /// The process's exit, if it was before the end of the window.
    pub exit: Option<Exit>,
    /// This is `None` if context switches were not recorded.
    pub cpu: Option<Nanos>,
    /// The CPU time of the process and all its descendants.
    pub tree_cpu: Option<Nanos>,
}

/// Returns the processes in depth-first order: each parent comes before its children, and the
/// oldest child comes first. The descendants of a chosen process are included.
pub fn tree(selection: &Selection) -> Result<Vec<TreeNode<'_>>> {
    let mut nodes = alive(selection)?;
    nodes.sort_by_key(|node| (node.created, node.process.process_id));
    let index: FxHashMap<_, _> =
        nodes.iter().enumerate().map(|(at, node)| (node.process.process_id, at)).collect();
    let mut parents: Vec<_> =
        nodes.iter().map(|node| index.get(&node.process.parent_process_id?).copied()).collect();
    let mut children = vec![Vec::new(); nodes.len()];
    for (child, parent) in parents.iter().enumerate() {
        parent.iter().for_each(|&parent| children[parent].push(child));
    }
    let mut chosen = vec![false; nodes.len()];
    for task in selection.tasks.all().iter().filter(|task| task.chosen) {
        index.get(&task.process_id).iter().for_each(|&&at| chosen[at] = true);
    }

    // After the true roots, any node not yet reached is on a cycle, which only a damaged trace has.
    let mut roots: Vec<_> = (0..nodes.len()).collect();
    roots.sort_by_key(|&at| parents[at].is_some());
    let (mut order, mut reached) = (Vec::new(), vec![false; nodes.len()]);
    for root in roots {
        let mut pending = vec![(root, None::<usize>)];
        while let Some((at, shown_parent)) = pending.pop() {
            if std::mem::replace(&mut reached[at], true) {
                continue;
            }
            let shown = shown_parent.is_some() || chosen[at];
            if shown {
                parents[at] = shown_parent;
                nodes[at].depth = shown_parent.map_or(0, |parent| nodes[parent].depth + 1);
                order.push(at);
            }
            pending.extend(children[at].iter().rev().map(|&child| (child, shown.then_some(at))));
        }
    }
    for &at in order.iter().rev() {
        let below = nodes[at].tree_cpu;
        parents[at].iter().for_each(|&parent| add_known(&mut nodes[parent].tree_cpu, below));
    }
    let mut nodes: Vec<_> = nodes.into_iter().map(Some).collect();
    Ok(order.into_iter().filter_map(|at| nodes[at].take()).collect())
}

/// Returns the processes in the trace's scope that were alive during the window.
fn alive(selection: &Selection) -> Result<Vec<TreeNode<'_>>> {
    let Selection { trace, window, tasks, .. } = selection;
    let leaders = tasks.leaders(Grouping::Process);
    let no_cpu = (!selection.lacks(Class::Sched)).then_some(0);
    let new = |position: usize| TreeNode {
        process: &tasks.all()[leaders[position]],
        depth: 0,
        created: None,
        dur: None,
        exec: None,
        exit: None,
        cpu: no_cpu,
        tree_cpu: no_cpu,
    };
    let process_id = |position: usize| tasks.all()[position].process_id;
    // A task row alone is not enough: tasks outside the scope have them too.
    let mut nodes = BTreeMap::<ProcessId, TreeNode>::new();
    for (position, usage) in UsageByTask::read(selection)?.iter() {
        let node = nodes.entry(process_id(position)).or_insert_with(|| new(position));
        add_known(&mut node.cpu, Some(usage.cpu));
        node.tree_cpu = node.cpu;
    }
    let in_time = |ts| ts < window.bounds.end;
    for fork in trace.rows::<Fork>(None) {
        let fork = fork?;
        if in_time(fork.ts) {
            let parent = tasks.position(fork.task_id)?;
            let child = tasks.position(fork.child_task_id)?;
            if process_id(parent) != process_id(child) {
                nodes.entry(process_id(child)).or_insert_with(|| new(child)).created =
                    Some(fork.ts);
            }
        }
    }
    for exec in trace.rows::<Exec>(None) {
        let exec = exec?;
        if in_time(exec.ts) {
            let position = tasks.position(exec.task_id)?;
            let node = nodes.entry(process_id(position)).or_insert_with(|| new(position));
            if node.exec.as_ref().is_none_or(|earlier| earlier.ts <= exec.ts) {
                node.exec = Some(exec);
            }
        }
    }
    for exit in trace.rows::<Exit>(None) {
        let exit = exit?;
        if exit.process_exit && in_time(exit.ts) {
            let position = tasks.position(exit.task_id)?;
            nodes.entry(process_id(position)).or_insert_with(|| new(position)).exit = Some(exit);
        }
    }

    let mut first_seen = FxHashMap::<ProcessId, Nanos>::default();
    for task in tasks.all() {
        let first = first_seen.entry(task.process_id).or_insert(task.since);
        *first = task.since.min(*first);
    }
    // With no gap in the lifecycle events, these stay at values that hide no process.
    let mut first_loss = Nanos::MAX;
    let mut last_loss = Nanos::MIN;
    for gap in trace.rows::<Gap>(None) {
        let gap = gap?;
        if gap.class == Class::Lifecycle {
            (first_loss, last_loss) =
                (first_loss.min(gap.ts), last_loss.max(gap.ts.saturating_add(gap.dur)));
        }
    }
    let living = nodes.into_values().filter_map(|mut node| {
        let start = node.created.unwrap_or(first_seen[&node.process.process_id]);
        let end = node.exit.as_ref().map_or(window.trace.end, |exit| exit.ts);
        let hidden = (node.created.is_none() && first_loss <= start)
            || (node.exit.is_none() && last_loss >= start);
        node.dur = (!hidden).then(|| window.clip(start, end));
        // A thread still runs for a moment after its exit is recorded.
        (window.overlaps(start, end) || node.cpu.is_some_and(|cpu| cpu > 0)).then_some(node)
    });
    Ok(living.collect())
}
