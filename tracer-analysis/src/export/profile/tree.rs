//! Turns a profile into the boxes of a flame graph.

use super::entries::Profile;
use super::kind::Kind;
use tracer_format::schema::Nanos;

/// Deeper boxes are not drawn.
const MAX_DEPTH: usize = 1024;

#[derive(Debug, PartialEq)]
pub struct Node<'a> {
    pub name: &'a str,
    pub kind: Kind,
    pub depth: usize,
    /// The box's distance from the left edge of the graph.
    pub start: Nanos,
    pub dur: Nanos,
}

impl Profile<'_> {
    /// Returns the boxes, each before its children. A box narrower than `1 / resolution` of the
    /// whole is left out, so its time looks like its parent's own.
    pub fn tree(&self, resolution: i64) -> Vec<Node<'_>> {
        let min_dur = (self.dur() / resolution).max(1);
        let mut nodes = Vec::new();
        let mut open = Vec::<Node>::new();
        let mut at = 0;
        // The entries are sorted by path, so a box stays open while they share its prefix. The
        // final `None` closes every box.
        for entry in self.entries.iter().map(Some).chain([None]) {
            let path = || entry.into_iter().flat_map(|entry| self.path(entry)).take(MAX_DEPTH);
            let same = path().zip(&open).take_while(|(step, node)| *step == (node.name, node.kind));
            let depth = same.count();
            let closed = open.drain(depth..).map(|node| Node { dur: at - node.start, ..node });
            nodes.extend(closed.filter(|node| node.dur >= min_dur));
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
