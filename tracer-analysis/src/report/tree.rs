//! `--by tree`: which process started which, with command lines, lifetimes and exit statuses.

use std::cmp::Reverse;

use anyhow::Result;
use serde::Serialize;

use super::identity::Placement;
use super::view::View;
use crate::Selection;
use crate::totals::{TreeNode, tree};
use tracer_format::schema::{Name, Nanos};

#[derive(Default, Serialize)]
pub struct TreeRow {
    pub process_id: i64,
    pub parent_process_id: Option<i64>,
    pub depth: usize,
    pub pid: Option<i32>,
    pub comm: Name,
    /// The time of the fork, from the start of the trace.
    pub start: Option<Nanos>,
    pub dur: Option<Nanos>,
    pub cpu_dur: Option<Nanos>,
    pub tree_cpu_dur: Option<Nanos>,
    pub max_rss: Option<u64>,
    pub code: Option<i32>,
    /// The number is that of Linux on the recording host.
    pub signal: Option<i32>,
    pub filename: Option<String>,
    pub argv: Option<Vec<String>>,
    pub truncated: Option<bool>,
    #[serde(flatten)]
    pub placement: Placement,
}

/// Returns the processes in depth-first order. A limit keeps the subtrees with the most CPU time.
pub fn by_tree(selection: &Selection, limit: Option<usize>) -> Result<View<'_, TreeRow>> {
    let nodes = tree(selection)?;
    let trace_start = selection.window.trace.start;
    let ranks = ranks(&nodes);
    Ok(View::ranked(nodes, ranks, limit, move |node| {
        let process = node.process;
        let exec = node.exec.as_ref();
        let exit = node.exit.as_ref();
        TreeRow {
            process_id: process.process_id.0,
            parent_process_id: process.parent_process_id.map(|id| id.0),
            depth: node.depth,
            pid: process.pid,
            comm: process.comm.clone(),
            start: node.created.map(|ts| ts.saturating_sub(trace_start)),
            dur: node.dur,
            cpu_dur: node.cpu,
            tree_cpu_dur: node.tree_cpu,
            max_rss: exit.and_then(|exit| u64::try_from(exit.max_rss?).ok()),
            code: exit.and_then(|exit| exit.code),
            signal: exit.and_then(|exit| exit.signal),
            filename: exec.and_then(|exec| exec.filename.clone()),
            argv: exec.and_then(|exec| exec.argv.clone()),
            truncated: exec.map(|exec| exec.truncated),
            placement: Placement::of(process),
        }
    }))
}

/// No process outranks its parent, so every process that a limit keeps still has its ancestors.
fn ranks(nodes: &[TreeNode]) -> Vec<usize> {
    let mut order: Vec<_> = (0..nodes.len()).collect();
    order.sort_by_key(|&index| (Reverse(nodes[index].tree_cpu), nodes[index].depth));
    let mut ranks = vec![0; nodes.len()];
    order.into_iter().enumerate().for_each(|(rank, index)| ranks[index] = rank);
    ranks
}
