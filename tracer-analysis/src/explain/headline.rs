//! Picks out where the time of a path went. It claims no more than the lines of the tree support.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::clauses::{Clause, DOMINANT_SHARE, clauses};
use super::collection::CollectionTime;
use super::disks::DiskFinding;
use super::line::{Line, Role, sum_by_key};
use super::memory::MemoryTime;
use super::objects::{WaitObject, objects};
use super::queues::{
    PoolFinding, full_pools, is_behind_many, is_hindered, is_overloaded, time_in_socket,
};
use super::steps::Steps;
use super::tree::PathTree;
use super::unknowns::{UnknownCause, UnknownTime, unknown_times};
use crate::critical_path::{CpuHolder, ThreadState, Unknown, Woken};
use tracer_format::schema::{Name, Nanos, WakeSource};

/// The percentage of the path that a cause needs to be named.
const NOTABLE_SHARE: f64 = 20.0;
/// The percentage of the path that a total or an unknown time needs to be mentioned.
const MIN_SHARE: f64 = 5.0;
/// The percentage of the path that garbage collection needs to be mentioned.
const MIN_COLLECTION_SHARE: f64 = 10.0;
const MAX_CAUSES: usize = 3;
const MAX_TOTALS: usize = 4;

#[derive(Clone, Default)]
pub struct Headline {
    /// The greatest cause comes first.
    pub causes: Vec<Cause>,
    /// The time that a request spent in its socket's queue, if that is too short to be a cause.
    pub in_socket: Option<Nanos>,
    pub collection: Option<CollectionTime>,
    /// The time that a memory limit cost, unless one line that is a cause has nearly all of it.
    pub memory: Option<MemoryTime>,
    pub full_pools: Vec<PoolFinding>,
    pub disks: Vec<DiskFinding>,
    /// The time that is only inferred to be the request's, if it is notable, and its greatest line.
    pub inferred: Option<(Nanos, usize)>,
    /// The greatest line that waits for a server which is not in the trace, if it is notable.
    pub unseen_server: Option<usize>,
    /// The trace has no runs or waits, so the path has only what requests show.
    pub lacks_sched: bool,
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
    /// What its threads waited on, outermost first.
    pub objects: Vec<WaitObject>,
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

        // A request's cause that stops at a wait for another service has yet to say what was done.
        let named = candidates.iter().filter(|it| !tree.is_request || it.reaches_an_end(tree));
        let named_share: f64 = named.map(|it| tree.share(it.time)).sum();
        let lacks_sched = tree.lines.iter().any(is_unrecorded);
        let mut totals = Vec::new();
        // A hog delays a request a little in each service, so only the totals may show it.
        let may_show_a_hog = |it: &UnknownTime| tree.is_request && it.cause == UnknownCause::Queue;
        if main_unknown.as_ref().is_none_or(may_show_a_hog)
            && !lacks_sched
            && named_share < DOMINANT_SHARE
        {
            let leaves = tree.lines.iter().filter(|line| matches!(line.role, Role::Does(_)));
            totals.extend(shares(tree, leaves, Line::general_label).take(MAX_TOTALS));
        }
        let cause = |Candidate { chain, mix, time }: &Candidate| Cause {
            time: *time,
            clauses: clauses(tree, chain, mix, *time),
            objects: objects(tree, chain, mix, *time),
        };
        Self {
            causes: candidates.iter().map(cause).collect(),
            in_socket: Some(time_in_socket(tree))
                .filter(|&it| (1.0..NOTABLE_SHARE).contains(&tree.share(it))),
            collection: Some(CollectionTime::of(tree))
                .filter(|it| !is_mostly_unknown && tree.share(it.total()) >= MIN_COLLECTION_SHARE),
            memory: MemoryTime::of(tree).filter(|it| {
                let (all, greatest) = (tree.share(it.time), tree.share(it.greatest));
                all >= MIN_SHARE && (greatest < 50.0 || all - greatest >= MIN_SHARE)
            }),
            full_pools: full_pools(tree, NOTABLE_SHARE),
            disks: tree.disks.clone(),
            inferred: inferred(tree).filter(|&(time, _)| tree.share(time) >= NOTABLE_SHARE),
            unseen_server: unseen_server(tree),
            lacks_sched,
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
    /// Returns the line that the cause comes down to.
    fn last(&self) -> Option<usize> {
        self.mix.first().or(self.chain.last()).copied()
    }

    fn reaches_an_end(&self, tree: &PathTree) -> bool {
        self.last().is_some_and(|last| tree.children(last).is_empty() || is_overloaded(tree, last))
    }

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
        let is_asking = tree.lines[last].requests.duty.awaited().is_some();
        !is_asking
            && self.mix.is_empty()
            && tree.share(self.time) >= 50.0
            && blocked.is_in(&["epoll_"])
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
    let is_queue = tree.lines[last].requests.duty.queue().is_some();
    threads.retain(|_, (_, own)| !(is_queue && is_unrecorded(&tree.lines[own[0]])));
    if threads.is_empty() || is_overloaded(tree, last) {
        return found.push(Candidate { time: tree.excess(last), chain, mix: Vec::new() });
    }
    let earlier = found.len();
    for (time, own) in threads.into_values() {
        let greatest = tree.excess(own[0]);
        let notable =
            &own[..own.partition_point(|&it| tree.share(tree.excess(it)) >= NOTABLE_SHARE)];
        // A request's stay in a queue and its wait for another service are different causes.
        if tree.is_request && notable.iter().any(|&it| tree.lines[it].requests.duty.hold.is_some())
        {
            notable.iter().for_each(|&it| extend_chain(tree, [&chain[..], &[it]].concat(), found));
        } else if 100.0 * greatest as f64 >= DOMINANT_SHARE * time as f64
            || tree.share(greatest) >= 50.0
        {
            extend_chain(tree, [&chain[..], &own[..1]].concat(), found);
        } else {
            found.push(Candidate { chain: chain.clone(), mix: own, time });
        }
    }
    if is_behind_many(&tree.lines[last]) {
        let mut below = found.split_off(earlier);
        below.retain(|it| it.last().is_some_and(|line| is_hindered(&tree.lines[line])));
        if below.is_empty() {
            below.push(Candidate { time: tree.excess(last), chain, mix: Vec::new() });
        }
        found.extend(below);
    }
}

fn is_unrecorded(line: &Line) -> bool {
    matches!(line.role, Role::Does(ThreadState::Unknown(Unknown::NoSched)))
}

/// Returns the time of the outermost lines that are inferred, and the greatest of them.
fn inferred(tree: &PathTree) -> Option<(Nanos, usize)> {
    let (mut pending, mut found) = (tree.roots().to_vec(), Vec::new());
    while let Some(line) = pending.pop() {
        match tree.lines[line].requests.duty.inferred {
            true => found.push(line),
            false => pending.extend(tree.children(line)),
        }
    }
    let time = found.iter().map(|&line| tree.excess(line)).fold(0, Nanos::saturating_add);
    Some((time, found.into_iter().max_by_key(|&line| tree.excess(line))?))
}

fn unseen_server(tree: &PathTree) -> Option<usize> {
    let is_outside = |&line: &usize| {
        matches!(tree.lines[line].role, Role::Does(ThreadState::Unknown(Unknown::Scope)))
    };
    let is_unseen = |&line: &usize| {
        tree.children(line).iter().all(is_outside)
            && tree.lines[line].requests.duty.awaited().is_some_and(|request| !request.has_peer)
    };
    let greatest = (0..tree.lines.len()).filter(is_unseen).max_by_key(|&line| tree.excess(line));
    greatest.filter(|&line| tree.share(tree.excess(line)) >= NOTABLE_SHARE)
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
