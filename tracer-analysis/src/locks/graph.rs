//! Finds the nodes that can never go on, in a graph of who waits for whom.

use std::collections::{BTreeMap, BTreeSet};

/// Each node goes on once any of those in its list does. A node that has no list is free.
pub struct Graph<N>(BTreeMap<N, Vec<N>>);

pub struct Cycle<N> {
    /// Each waits for the next, and the last for the first.
    pub nodes: Vec<N>,
    /// The other nodes whose waits lead into the cycle.
    pub behind: Vec<N>,
}

impl<N: Copy + Ord> Graph<N> {
    /// Keeps only the nodes from which no free node can be reached.
    pub fn of_stuck(mut lists: BTreeMap<N, Vec<N>>) -> Self {
        lists.retain(|_, list| !list.is_empty());
        let mut waiters = BTreeMap::<N, Vec<N>>::new();
        for (&node, list) in &lists {
            list.iter().for_each(|&awaited| waiters.entry(awaited).or_default().push(node));
        }
        let mut free = Vec::from_iter(waiters.keys().copied().filter(|it| !lists.contains_key(it)));
        while let Some(node) = free.pop() {
            let freed = waiters.remove(&node).unwrap_or_default();
            free.extend(freed.into_iter().filter(|it| lists.remove(it).is_some()));
        }
        Self(lists)
    }

    /// Returns the cycles along the first entry of each list.
    pub fn cycles(&self) -> Vec<Cycle<N>> {
        let mut cycles = Vec::<Cycle<N>>::new();
        let mut leads_to = BTreeMap::new();
        for &start in self.0.keys() {
            let (mut path, mut node) = (Vec::new(), start);
            while !leads_to.contains_key(&node) {
                leads_to.insert(node, None);
                path.push(node);
                node = self.0[&node][0];
            }
            let cycle = leads_to[&node].unwrap_or(cycles.len());
            leads_to.extend(path.iter().map(|&it| (it, Some(cycle))));
            if cycle == cycles.len() {
                let nodes = path.split_off(path.iter().take_while(|&&it| it != node).count());
                cycles.push(Cycle { nodes, behind: Vec::new() });
            }
            cycles[cycle].behind.extend(path);
        }
        cycles
    }

    /// Returns every node that could end the wait of this one, however indirectly.
    pub fn reachable(&self, start: N) -> BTreeSet<N> {
        let (mut seen, mut pending) = (BTreeSet::from([start]), vec![start]);
        while let Some(node) = pending.pop() {
            pending.extend(self.0[&node].iter().filter(|&&it| seen.insert(it)));
        }
        seen
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_stuck_are_those_that_a_simulation_never_frees(
            lists in prop::collection::btree_map(0..9u8, prop::collection::vec(0..9u8, 1..3), 0..10),
        ) {
            let mut blocked = lists.clone();
            for _ in 0..9 {
                let before = blocked.clone();
                blocked.retain(|_, list| list.iter().all(|it| before.contains_key(it)));
            }
            let cycles = Graph::of_stuck(lists.clone()).cycles();
            let all = cycles.iter().flat_map(|it| it.nodes.iter().chain(&it.behind));
            let mut all = Vec::from_iter(all.copied());
            all.sort_unstable();
            prop_assert_eq!(all, Vec::from_iter(blocked.into_keys()));
            for Cycle { nodes, .. } in cycles {
                let next = Vec::from_iter(nodes.iter().map(|it| lists[it][0]));
                prop_assert_eq!(next, [&nodes[1..], &nodes[..1]].concat());
            }
        }
    }
}
