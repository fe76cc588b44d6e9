//! A profile as the boxes of a flame graph.

use super::{Kind, Profile};
use tracer_format::schema::Nanos;

/// Deeper boxes are not drawn.
const MOST_DEPTH: usize = 1024;

#[derive(Debug, PartialEq)]
pub struct Node<'a> {
    pub name: &'a str,
    pub kind: Kind,
    pub depth: usize,
    /// Where it begins, from the left edge.
    pub start: Nanos,
    pub dur: Nanos,
}

impl Profile<'_> {
    /// Each box before its children. One of less than `1 / finest` of the whole is left to its parent.
    pub fn tree(&self, finest: i64) -> Vec<Node<'_>> {
        let least = (self.dur() / finest).max(1);
        let (mut nodes, mut open, mut at) = (Vec::new(), Vec::<Node>::new(), 0);
        for entry in self.entries.iter().map(Some).chain([None]) {
            let path = || entry.into_iter().flat_map(|entry| self.path(entry)).take(MOST_DEPTH);
            let same = path().zip(&open).take_while(|(step, node)| *step == (node.name, node.kind));
            let depth = same.count();
            let closed = open.drain(depth..).map(|node| Node { dur: at - node.start, ..node });
            nodes.extend(closed.filter(|node| node.dur >= least));
            let opened = path().enumerate().skip(depth);
            open.extend(opened.map(|(depth, (name, kind))| Node {
                name,
                kind,
                depth,
                start: at,
                dur: 0,
            }));
            at = entry.map_or(0, |entry| entry.dur).saturating_add(at);
        }
        nodes.sort_by_key(|node| (node.start, node.depth));
        nodes
    }
}
