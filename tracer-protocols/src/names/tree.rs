//! The routes that have been seen, as a tree of their segments.
//!
//! A word is let in at first sight, but counts as real only once a request for it has been served.
//! The two kinds have separate limits. So a scanner, whose paths are not found, fills only the first
//! kind, and a real route that comes later is let in by its answer. Too many real words in one
//! position are ids, such as users' names.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_format::schema::Name;

use super::{MAX_NAME, MAX_NAMES, OTHER, is_plain_word};

const ID: &str = "{id}";
const ELLIPSIS: &str = "…";
const ROOT: usize = 0;
/// The node of all routes that found no room.
const OVERFLOW: usize = 1;

const MAX_NODES: usize = 4 * MAX_NAMES;
/// The limit for nodes that have not been served, and for their names.
const MAX_UNSERVED: usize = 1024;
const MAX_UNSERVED_WORDS: u16 = 100;
const MAX_WORDS: u16 = 100;
/// The limit at the root, which all services share, and for the methods of a gRPC service.
const MAX_WORDS_WIDE: u16 = 400;
/// A word that was served so often survives when its position collapses.
const IN_USE: u32 = 20;
const MAX_DEPTH: usize = 16;
/// This leaves room for a method and an ellipsis.
const MAX_LENGTH: usize = MAX_NAME - 24;

#[derive(Clone)]
pub struct Route {
    node: u32,
    /// The path without its ids, if one of its words found no room.
    crowded: Option<Arc<Box<[u8]>>>,
}

#[derive(Default)]
struct Node {
    parent: usize,
    word: Box<str>,
    /// The length of the route up to here.
    length: usize,
    words: FxHashMap<Box<[u8]>, usize>,
    id: Option<usize>,
    ellipsis: Option<usize>,
    served: u32,
    served_words: u16,
    unserved_words: u16,
    is_collapsed: bool,
    names: Vec<(&'static str, Name)>,
}

pub struct Tree {
    nodes: Vec<Node>,
    /// Hosts' names are written from the leaf to the root, with dots.
    is_of_hosts: bool,
    unserved_nodes: usize,
    names: usize,
    unserved_names: usize,
}

impl Tree {
    pub fn of_paths() -> Self {
        let nodes = Vec::from([(); 2].map(|()| Node { served: 1, ..Node::default() }));
        Self { nodes, is_of_hosts: false, unserved_nodes: 0, names: 0, unserved_names: 0 }
    }

    pub fn of_hosts() -> Self {
        Self { is_of_hosts: true, ..Self::of_paths() }
    }

    /// Finds the route of a path, which has no leading slash and no query string.
    pub fn find(&mut self, path: &[u8]) -> Route {
        let (node, is_crowded) = self.walk(path, false);
        let crowded = is_crowded.then(|| {
            let mask = |word| if is_plain_word(word) { word } else { ID.as_bytes() };
            let words = Vec::from_iter(segments(path).take(MAX_DEPTH + 1).map(mask));
            Arc::new(words.join(&b'/').into())
        });
        Route { node: node as u32, crowded }
    }

    /// Returns the path's node, and whether a word of it found no room.
    fn walk(&mut self, path: &[u8], is_served: bool) -> (usize, bool) {
        let (mut at, mut is_crowded) = (ROOT, false);
        for (depth, segment) in segments(path).enumerate() {
            let node = &self.nodes[at];
            if let Some(&child) = node.words.get(segment) {
                at = child;
                continue;
            }
            let has_room =
                self.nodes.len() < MAX_NODES && (is_served || self.unserved_nodes < MAX_UNSERVED);
            let is_word = !node.is_collapsed && is_plain_word(segment);
            let length = if is_word { segment.len().max(ID.len()) } else { ID.len() };
            let is_last = depth == MAX_DEPTH || node.length + length >= MAX_LENGTH;
            let has_place = is_served || node.unserved_words < MAX_UNSERVED_WORDS;
            if is_word && !is_last && has_room && has_place {
                let child = self.add(at, &String::from_utf8_lossy(segment));
                self.nodes[at].words.insert(segment.into(), child);
                self.nodes[at].unserved_words += 1;
                at = child;
                continue;
            }
            is_crowded |= is_word && !is_last;
            let child = match if is_last { node.ellipsis } else { node.id } {
                Some(child) => child,
                None if has_room => self.add(at, if is_last { ELLIPSIS } else { ID }),
                None => return (OVERFLOW, self.nodes.len() < MAX_NODES),
            };
            if is_last {
                self.nodes[at].ellipsis = Some(child);
                return (child, is_crowded);
            }
            self.nodes[at].id = Some(child);
            at = child;
        }
        (at, is_crowded)
    }

    fn add(&mut self, parent: usize, word: &str) -> usize {
        let length = self.nodes[parent].length + 1 + word.len();
        self.nodes.push(Node { parent, word: word.into(), length, ..Node::default() });
        self.unserved_nodes += 1;
        self.nodes.len() - 1
    }

    /// Says that a request for the route was served. Returns whether that gives it a better name.
    pub fn note_served(&mut self, route: &mut Route, prefix: &'static str) -> bool {
        let node = &self.nodes[route.node as usize];
        let was_nameless = node.served == 0 && !node.names.iter().any(|it| it.0 == prefix);
        let before = route.node;
        if let Some(path) = route.crowded.take() {
            route.node = self.walk(&path, true).0 as u32;
        }
        let mut at = route.node as usize;
        while at > OVERFLOW {
            let node = &mut self.nodes[at];
            node.served = node.served.saturating_add(1);
            let parent = node.parent;
            if node.served == 1 {
                self.unserved_nodes -= 1;
                self.unserved_names -= node.names.len();
                self.count_served_word(parent, at);
            }
            at = parent;
        }
        was_nameless || route.node != before
    }

    fn count_served_word(&mut self, at: usize, child: usize) {
        let node = &self.nodes[at];
        if node.is_collapsed || node.id == Some(child) || node.ellipsis == Some(child) {
            return;
        }
        let node = &mut self.nodes[at];
        node.unserved_words -= 1;
        node.served_words += 1;
        let is_wide = at == ROOT || (node.parent == ROOT && node.word.contains('.'));
        if node.served_words > if is_wide { MAX_WORDS_WIDE } else { MAX_WORDS } {
            self.collapse(at);
        }
    }

    /// Keeps only the words that stand out from the crowd.
    fn collapse(&mut self, at: usize) {
        let mut words = std::mem::take(&mut self.nodes[at].words);
        let served = |child: &usize| self.nodes[*child].served;
        let mut counts = Vec::from_iter(words.values().map(served).filter(|&count| count > 0));
        counts.sort_unstable();
        let enough = counts.get(counts.len() / 2).map_or(1, |median| median.saturating_mul(3));
        words.retain(|_, child| served(child) >= enough.min(IN_USE));
        self.nodes[at].words = words;
        self.nodes[at].is_collapsed = true;
    }

    /// Returns the route's name, after a prefix such as a method, which may be empty.
    pub fn name(&mut self, route: &Route, prefix: &'static str) -> Name {
        self.name_of(route.node as usize, prefix)
    }

    fn name_of(&mut self, at: usize, prefix: &'static str) -> Name {
        let node = &self.nodes[at];
        if let Some((_, name)) = node.names.iter().find(|it| it.0 == prefix) {
            return name.clone();
        }
        let is_unserved = node.served == 0;
        let is_full =
            self.names >= MAX_NAMES || (is_unserved && self.unserved_names >= MAX_UNSERVED);
        if is_full && at != OVERFLOW {
            return self.name_of(OVERFLOW, prefix);
        }
        let name = Name::from(format!("{prefix} {}", self.text(at)).trim_start());
        self.nodes[at].names.push((prefix, name.clone()));
        self.names += 1;
        self.unserved_names += usize::from(is_unserved);
        name
    }

    fn text(&self, at: usize) -> String {
        let path = std::iter::successors(Some(at), |&at| Some(self.nodes[at].parent));
        let words = path.take_while(|&at| at != ROOT).map(|at| &*self.nodes[at].word);
        let mut words = Vec::from_iter(words);
        match at {
            OVERFLOW => OTHER.into(),
            _ if self.is_of_hosts && words == [""] => ".".into(),
            _ if self.is_of_hosts => words.join("."),
            _ => {
                words.reverse();
                format!("/{}", words.join("/"))
            }
        }
    }
}

/// Splits a path, and drops its matrix parameters.
fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let segments = path.split(|&byte| byte == b'/');
    segments.map(|segment| segment.split(|&byte| byte == b';').next().unwrap_or(segment))
}
