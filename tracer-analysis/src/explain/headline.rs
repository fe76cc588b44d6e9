//! Picks out where the time of a path went. It claims no more than the lines of the tree support.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::clauses::{Clause, DOMINANT_SHARE, clauses};
use super::line::{Line, Role, sum_by_key};
use super::steps::Steps;
use super::tree::PathTree;
use super::unknowns::{UnknownCause, UnknownTime, unknown_times};
use crate::critical_path::{CpuHolder, ThreadState, Woken};
use tracer_format::schema::{Name, Nanos, WakeSource};

/// The percentage of the path that a cause needs to be named.
const NOTABLE_SHARE: f64 = 20.0;
/// The percentage of the path that a total or an unknown time needs to be mentioned.
const MIN_SHARE: f64 = 5.0;
const MAX_CAUSES: usize = 3;
const MAX_TOTALS: usize = 4;

#[derive(Clone, Default)]
pub struct Headline {
    /// The greatest cause comes first.
    pub causes: Vec<Cause>,
    /// Most of the path ends in the timeout of another thread's event loop. The trace cannot tell
    /// whether the loop chose that delay, or gave up on a peer.
    pub ends_in_loop_timeout: bool,
    /// The function in Python, Java or JavaScript that kept an event loop from its events.
    pub loop_holder: Option<Name>,
    /// The greatest unknown time, if at least half of the path is unknown.
    pub main_unknown: Option<UnknownTime>,
    pub other_unknowns: Vec<UnknownTime>,
    /// The commonest states of the path, each with its percentage. They are given only if the
    /// causes leave much of the path out.
    pub totals: Vec<(String, f64)>,
    /// The subject's own states, each with its percentage. If these are given, there are no
    /// causes, unknowns or totals.
    pub own_states: Vec<(String, f64)>,
}

#[derive(Clone)]
pub struct Cause {
    pub time: Nanos,
    pub clauses: Vec<Clause>,
}

/// A possible cause, as indices of lines.
struct Candidate {
    /// Each of these lines waits for the next.
    chain: Vec<usize>,
    /// The lines of the thread or step that the last waits for, if none of them stands for it.
    mix: Vec<usize>,
    time: Nanos,
}

impl Headline {
    pub(super) fn of(tree: &PathTree, steps: Option<&Steps>) -> Self {
        if tree.total <= 0 {
            return Self::default();
        }
        let mut candidates = candidates(tree, steps);
        let mut unknowns = unknown_times(tree);
        let is_mostly_unknown = unknowns.iter().map(|it| tree.share(it.time)).sum::<f64>() >= 50.0;
        if is_mostly_unknown {
            // The little that is known would pass for the answer. The exception is a hog outside
            // the scope, which is timed for only some of its runs and had at least those.
            let is_hog = |line: &Line| {
                unknowns[0].cause == UnknownCause::Queue
                    && matches!(line.role, Role::Does(ThreadState::Queued(CpuHolder::Task(_))))
            };
            candidates.retain(|Candidate { chain, mix, .. }| {
                let mut lines = chain.iter().chain(mix).map(|&line| &tree.lines[line]);
                lines.any(|line| UnknownCause::of(line).is_some() || is_hog(line))
            });
        }
        candidates.truncate(MAX_CAUSES);
        unknowns.retain(|unknown| tree.share(unknown.time) >= MIN_SHARE);
        let main_unknown = (is_mostly_unknown && !unknowns.is_empty()).then(|| unknowns.remove(0));

        let named_share: f64 = candidates.iter().map(|it| tree.share(it.time)).sum();
        let mut totals = Vec::new();
        if main_unknown.is_none() && named_share < DOMINANT_SHARE {
            let leaves = tree.lines.iter().filter(|line| matches!(line.role, Role::Does(_)));
            totals.extend(shares(tree, leaves, Line::general_label).take(MAX_TOTALS));
        }
        let cause = |Candidate { chain, mix, time }: &Candidate| Cause {
            time: *time,
            clauses: clauses(tree, chain, mix, *time),
        };
        Self {
            causes: candidates.iter().map(cause).collect(),
            ends_in_loop_timeout: candidates.first().is_some_and(|it| it.is_loop_timeout(tree)),
            loop_holder: None,
            main_unknown,
            other_unknowns: unknowns,
            totals,
            own_states: Vec::new(),
        }
    }

    /// Gives only what the subject's thread did itself, and not the threads that it waited for.
    pub(super) fn of_own_states(tree: &PathTree) -> Self {
        let label = |line: &Line| match line.role {
            Role::Does(ThreadState::Queued(_)) => "queued for a CPU".into(),
            _ => line.label(false),
        };
        let own = tree.lines.iter().filter(|line| line.depth == 0);
        Self { own_states: shares(tree, own, label).collect(), ..Self::default() }
    }
}

impl Candidate {
    fn is_loop_timeout(&self, tree: &PathTree) -> bool {
        let Some(&last) = self.chain.last() else { return false };
        let Line {
            depth: 1..,
            role: Role::Does(ThreadState::Blocked(blocked, Some(Woken::Source(WakeSource::Timer)))),
            ..
        } = &tree.lines[last]
        else {
            return false;
        };
        self.mix.is_empty() && tree.share(self.time) >= 50.0 && blocked.is_in(&["epoll_"])
    }
}

/// Returns every cause that has a notable share, with the greatest first.
fn candidates(tree: &PathTree, steps: Option<&Steps>) -> Vec<Candidate> {
    let mut found = Vec::new();
    if let Some(steps) = steps {
        // A step is one cause, whichever of its threads and parents the path went through.
        for step in steps.named.iter().filter(|step| tree.share(step.time) >= NOTABLE_SHARE) {
            found.push(Candidate { chain: Vec::new(), mix: step.leaves.clone(), time: step.time });
        }
    } else {
        for &root in tree.roots().iter().filter(|&&it| tree.share(tree.excess(it)) >= NOTABLE_SHARE)
        {
            extend_chain(tree, vec![root], &mut found);
        }
    }
    found.sort_by_key(|candidate| Reverse(candidate.time));
    found
}

/// Extends the chain to each thread that it waited for long enough, for as far as one line stands
/// for that thread.
fn extend_chain(tree: &PathTree, chain: Vec<usize>, found: &mut Vec<Candidate>) {
    let last = chain[chain.len() - 1];
    let mut threads = IndexMap::<_, (Nanos, Vec<usize>)>::new();
    for &line in tree.children(last) {
        let (time, own) = threads.entry(tree.thread_label(&tree.lines[line])).or_default();
        *time = time.saturating_add(tree.excess(line));
        own.push(line);
    }
    threads.retain(|_, (time, _)| tree.share(*time) >= NOTABLE_SHARE);
    if threads.is_empty() {
        return found.push(Candidate { time: tree.excess(last), chain, mix: Vec::new() });
    }
    for (time, own) in threads.into_values() {
        let greatest = tree.excess(own[0]);
        if 100.0 * greatest as f64 >= DOMINANT_SHARE * time as f64 || tree.share(greatest) >= 50.0 {
            extend_chain(tree, [&chain[..], &own[..1]].concat(), found);
        } else {
            found.push(Candidate { chain: chain.clone(), mix: own, time });
        }
    }
}

/// Sums the lines by their `label`, and returns the notable sums as percentages of the path.
fn shares<'t, 'a>(
    tree: &'t PathTree<'a>,
    lines: impl Iterator<Item = &'t Line<'a>>,
    label: impl Fn(&Line<'a>) -> String,
) -> impl Iterator<Item = (String, f64)> {
    let sums = sum_by_key(lines.map(|line| (label(line), line.excess())));
    sums.into_iter().map(|(label, time)| (label, tree.share(time))).filter(|it| it.1 >= MIN_SHARE)
}
