//! Decides what is said of one cause: which of its threads are named, and with what detail.

use rustc_hash::FxHashMap;

use super::commands::Command;
use super::line::{Line, Role, sum_by_key};
use super::line_tasks::noun;
use super::runtime_code::RuntimeCode;
use super::tree::PathTree;
use crate::critical_path::{ThreadState, Woken};
use tracer_format::schema::{Name, Nanos};

/// The percentage of a thread's time that one line needs to stand for the thread.
pub const DOMINANT_SHARE: f64 = 75.0;
/// The percentage of a thread's time that a state needs to be listed, unless it is the greatest.
const MIN_STATE_SHARE: f64 = 10.0;
const MAX_STATES: usize = 3;
/// A longer chain of waiters loses the threads that only pass a wait on, and then its middle.
const MAX_LINKS: usize = 3;

/// One thread of a cause, and what it did. Each clause's thread waited for that of the next.
#[derive(Clone)]
pub struct Clause {
    pub actor: Actor,
    pub action: Action,
}

#[derive(Clone)]
pub enum Actor {
    /// The thread that is being explained.
    Subject,
    /// The thread that the previous one waited for, by way of `skipped` more.
    Peer { peer: Peer, skipped: usize },
    /// The request that the previous thread asked for, as this one received it.
    Request(Peer),
    /// The thread for which a request was queued. It is named unless the previous clause did that.
    Taker(Option<String>),
    /// The step of a build that the subject waited for, given by the index of its greatest line.
    Step(usize),
}

#[derive(Clone)]
pub enum Action {
    /// The thread was in the state of the line with this index.
    Was { line: usize, code: Option<Code>, awaited: Awaited },
    /// The thread was in several states, none of which stands for it.
    Mixed(Vec<StateShare>),
    /// The thread gave no answer, and went back to waiting for the next request.
    DroppedRequest,
}

#[derive(Clone)]
pub struct StateShare {
    pub label: String,
    /// What the thread was running, if that is code in Python, Java or JavaScript.
    pub code: Option<Code>,
    pub awaited: Awaited,
    pub percent: f64,
}

/// The threads that a state was waiting for, where no further clause names them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    Nobody,
    One(Peer),
    /// This many threads or async tasks, in turn, with the word for one of them.
    Several(usize, &'static str, Relation),
}

/// A thread that another waited for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Peer {
    pub thread: String,
    /// It is several async tasks.
    pub is_plural: bool,
    /// The title or command line of its process, where that adds something.
    pub command: Option<Command>,
    pub relation: Relation,
}

/// What shows that a thread was waited for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    Waker,
    /// No wakeup does, but it had been sent a request and did not answer.
    Unanswered,
    /// It served a request that the waiter's label names.
    Server,
    /// It had the runtime's thread for which the waiter was queued.
    Holder,
}

/// The code in which a line spent most of its time.
#[derive(Clone)]
pub enum Code {
    /// The function that was running.
    Function(Name),
    /// The same in Python, Java or JavaScript.
    InRuntime(RuntimeCode),
    /// The code of such a runtime in which the thread waited for a CPU, or collected garbage.
    PausedIn(RuntimeCode),
    /// The place at which the thread was blocked.
    Place(Name),
    /// The function in which an async task parked.
    ParkedIn(Name),
    /// The running code has no names. `is_cause` is set if the chain ends there.
    Unnamed { file: Option<Name>, is_cause: bool },
}

/// Describes a `chain` of lines, each of which waits for the next. `mix` has the lines of the thread
/// or step that the last one waits for, if no single line stands for that. `time` is the cause's.
pub fn clauses(tree: &PathTree, chain: &[usize], mix: &[usize], time: Nanos) -> Vec<Clause> {
    let mut clauses = Vec::new();
    let mut previous = None;
    for at in named_links(tree, chain) {
        let line = chain[at];
        let actor = previous.replace(at).map_or(Actor::Subject, |previous| {
            actor(tree, (chain[previous], line), at - previous - 1, true)
        });
        if at > 0 && has_dropped_request(&tree.lines[chain[at - 1]], &tree.lines[line]) {
            clauses.push(Clause { actor, action: Action::DroppedRequest });
            return clauses;
        }
        let is_cause = at + 1 == chain.len() && mix.is_empty();
        let awaited = if is_cause { awaited(tree, line) } else { Awaited::Nobody };
        let code = code(&tree.lines[line], is_cause);
        clauses.push(Clause { actor, action: Action::Was { line, code, awaited } });
    }
    if let Some(&first) = mix.first() {
        let actor = match chain.last() {
            Some(&last) => actor(tree, (last, first), 0, false),
            None if tree.lines[first].task.process_id == tree.lines[0].task.process_id => {
                Actor::Subject
            }
            None => Actor::Step(first),
        };
        clauses.push(Clause { actor, action: mixed_action(tree, mix, time) });
    }
    clauses
}

/// Describes the thread of a line that a waiter waited for. `is_alone` is false if other lines of
/// that thread go with it.
fn actor(tree: &PathTree, (waiter, line): (usize, usize), skipped: usize, is_alone: bool) -> Actor {
    let (above, own) = (&tree.lines[waiter], &tree.lines[line]);
    let mut peer = peer(tree, waiter, line);
    if skipped > 0 {
        peer.relation = if above.unanswered { Relation::Unanswered } else { Relation::Waker };
    } else if above.requests.duty.queue().is_some() {
        let is_named =
            above.depth > 0 && own.tasks.is_none() && above.task.thread_id == own.task.thread_id;
        return Actor::Taker((!is_named).then_some(peer.thread));
    } else if is_alone && own.requests.duty.queue().is_some() {
        return Actor::Request(peer);
    }
    Actor::Peer { peer, skipped }
}

/// Returns the indices in the chain of the threads that are worth naming.
fn named_links(tree: &PathTree, chain: &[usize]) -> Vec<usize> {
    let line = |at: usize| &tree.lines[chain[at]];
    let passes_on = |at: usize| {
        let above = line(at - 1);
        let own = line(at);
        let place = |line: &Line| line.place.as_ref().map(|it| it.0.clone());
        let is_plain = |line: &Line| line.requests.duty.hold.is_none();
        // Each wait of a task says something, unless the one above it is the same.
        (own.tasks.is_none() || own.role.blocked() == above.role.blocked())
            && is_plain(above)
            && is_plain(own)
            && (above.task.process_id == own.task.process_id
                || (above.task.comm == own.task.comm
                    && place(above).is_some()
                    && place(above) == place(own)))
    };
    let is_kept = |&at: &usize| {
        chain.len() <= MAX_LINKS || at == 0 || at + 1 == chain.len() || !passes_on(at)
    };
    let mut named = Vec::from_iter((0..chain.len()).filter(is_kept));
    // Each service that a request passes through is part of the answer.
    let kept = if tree.is_request { MAX_LINKS + 1 } else { MAX_LINKS };
    if named.len() > 2 * kept {
        named.drain(kept..named.len() - kept);
    }
    named
}

/// Describes the lines of one thread or step, which have `time` in all and the greatest first.
fn mixed_action(tree: &PathTree, mix: &[usize], time: Nanos) -> Action {
    let line = mix[0];
    let share = |part: Nanos| 100.0 * part as f64 / time.max(1) as f64;
    if share(tree.excess(line)) >= DOMINANT_SHARE {
        return Action::Was { line, code: code(&tree.lines[line], true), awaited: Awaited::Nobody };
    }
    let states = sum_by_key(mix.iter().map(|&line| {
        let awaited = match tree.children(line).first() {
            _ if tree.lines[line].requests.duty.queue().is_some() => Awaited::Nobody,
            Some(&next) if tree.excess(next) >= tree.excess(line) / 2 => {
                Awaited::One(peer(tree, line, next))
            }
            _ => awaited(tree, line),
        };
        ((tree.state_label(&tree.lines[line]), awaited), tree.excess(line))
    }));
    let running = |label: &str| {
        let mut lines =
            mix.iter().map(|&it| &tree.lines[it]).filter(|it| tree.state_label(it) == label);
        let only = lines.next().filter(|_| lines.next().is_none())?;
        code(only, false).filter(|_| only.runtime_code.is_some())
    };
    let mut states =
        Vec::from_iter(states.into_iter().take(MAX_STATES).map(|((label, awaited), time)| {
            StateShare { code: running(&label), label, awaited, percent: share(time) }
        }));
    states.truncate(states.partition_point(|state| state.percent >= MIN_STATE_SHARE).max(1));
    Action::Mixed(states)
}

/// Returns whether the peer gave no answer, and was next woken by the same waiter.
fn has_dropped_request(waiter: &Line, peer: &Line) -> bool {
    let Role::Does(ThreadState::Blocked(_, Some(Woken::Task(waker)))) = peer.role else {
        return false;
    };
    waiter.unanswered && waker.thread_id == waiter.task.thread_id
}

fn peer(tree: &PathTree, waiter: usize, line: usize) -> Peer {
    let process = |line: usize| tree.lines[line].task.process_id;
    let mut onwards =
        std::iter::successors(Some(line), |&line| tree.children(line).first().copied());
    let is_last_process = onwards.all(|later| process(later) == process(line));
    // A title may say what a thread in the middle of the chain was doing, but its command line
    // would only lengthen the sentence.
    let relation = relation(&tree.lines[waiter]);
    let is_telling = |command: &Command| {
        (command.is_title || is_last_process)
            && process(line) != process(waiter)
            && relation != Relation::Server
            && tree.lines[line].tasks.is_none()
    };
    Peer {
        thread: tree.thread_label(&tree.lines[line]),
        is_plural: !tree.is_contrast
            && tree.lines[line].tasks.as_ref().is_some_and(|it| it.one.is_none()),
        command: tree.commands[line].clone().filter(is_telling),
        relation,
    }
}

fn relation(waiter: &Line) -> Relation {
    match waiter.requests.duty.awaited() {
        Some(_) => Relation::Server,
        None if waiter.is_ready() => Relation::Holder,
        None if waiter.unanswered => Relation::Unanswered,
        None => Relation::Waker,
    }
}

fn awaited(tree: &PathTree, line: usize) -> Awaited {
    let (own, children) = (&tree.lines[line], tree.children(line));
    let Some(&first) = children.first().filter(|_| own.requests.duty.queue().is_none()) else {
        return Awaited::Nobody;
    };
    let relation = Some(relation(own)).filter(|&it| it != Relation::Unanswered);
    let relation = relation.unwrap_or(Relation::Waker);
    let count =
        |it: &Line| it.tasks.as_ref().filter(|it| it.one.is_none()).map_or(1, |it| it.count);
    let counts =
        children.iter().map(|&it| &tree.lines[it]).map(|it| (tree.thread_label(it), count(it)));
    let counts = FxHashMap::from_iter(counts);
    if counts.len() == 1 {
        return Awaited::One(Peer { command: None, relation, ..peer(tree, line, first) });
    }
    let noun = tree.lines[first].tasks.as_ref().map_or("thread", |it| noun(it.runtime));
    Awaited::Several(counts.values().sum(), noun, relation)
}

/// Returns the code that has at least half of the line. Only the cause itself gets a place.
fn code(line: &Line, is_cause: bool) -> Option<Code> {
    fn most<T: Clone>(found: &Option<(T, f64)>) -> Option<T> {
        found.clone().filter(|(_, share)| *share >= 0.5).map(|(code, _)| code)
    }
    let in_runtime = line.runtime_code.clone();
    match &line.role {
        _ if line.is_collecting() => in_runtime.map(Code::PausedIn),
        Role::Does(ThreadState::Queued(_) | ThreadState::Throttled(_)) if is_cause => {
            in_runtime.map(Code::PausedIn)
        }
        Role::Does(ThreadState::Running) if in_runtime.is_some() => in_runtime.map(Code::InRuntime),
        Role::Does(ThreadState::Running) => (most(&line.unnamed)
            .map(|file| Code::Unnamed { file, is_cause }))
        .or_else(|| most(&line.function).map(Code::Function)),
        Role::Does(ThreadState::Blocked(blocked, _))
            if is_cause && !blocked.stopped && line.function.is_some() =>
        {
            most(&line.place).map(Code::Place)
        }
        Role::Waits(_) if !line.is_ready() => {
            // The label of any task but the subject has its name already.
            let name = line.tasks.as_ref()?.name.as_ref().filter(|_| line.depth > 0);
            most(&line.function).filter(|it| Some(it) != name).map(Code::ParkedIn)
        }
        _ => None,
    }
}
