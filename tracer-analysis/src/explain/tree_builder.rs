//! Sums the segments of paths into the lines of a tree.
//!
//! A node is a thread in one state, below the node that waits for it. Every time has two *sides*:
//! the subjects, and the typical calls that they are compared with, if there are any.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::line::{Line, Role, sum_by_key};
use super::line_requests::RequestSums;
use super::line_tasks::{LineTasks, TaskSums};
use super::objects::main_object;
use super::runtime_code::RuntimeCode;
use crate::blocked::Blocked;
use crate::critical_path::{
    AsyncTask, CpuHolder, Duty, Hold, RequestInfo, Segment, ThreadState, Unknown, Woken,
};
use crate::{Places, Primitive, Taker, Task, add};
use tracer_format::schema::{
    Name, Nanos, ParkReason, RequestEnded, StackId, ThreadId, WaitReason, WakeSource,
};

/// With fewer samples than this, the function that a thread mostly ran is a guess.
const MIN_SAMPLES: f64 = 5.0;
/// The functions with which the goroutines of Go's HTTP client begin.
const HTTP_CLIENT: &[&str] = &[
    "net/http.(*Transport)",
    "net/http.(*persistConn)",
    "net/http.(*http2Transport)",
    "net/http.(*http2ClientConn)",
];

/// A node's thread id, name and container. The id is left out when several calls are summed.
#[derive(PartialEq, Eq)]
struct NodeThread<'a>(Option<ThreadId>, &'a Name, Option<&'a Name>);

impl Hash for NodeThread<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.0 {
            Some(thread) => thread.hash(state),
            None => (self.1, self.2).hash(state),
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
enum NodeActor<'a> {
    Thread(NodeThread<'a>),
    /// An index into [`TreeBuilder::groups`].
    Tasks(usize),
}

/// A thread or an async task as one segment has it: a waiter, or the one that the path is in.
struct Stop<'s, 'a> {
    task: &'a Task,
    async_task: Option<&'s AsyncTask<'a>>,
    role: Role<'a>,
    unanswered: bool,
    stack: Option<StackId>,
    object: Option<&'s Name>,
    duty: &'s Duty<RequestInfo>,
}

#[derive(PartialEq, Eq, Hash)]
enum NodeState<'a> {
    Waits(Blocked, bool),
    /// The thread waits for an answer, in whatever way. The path ends there if this is set.
    Asking(bool),
    Running,
    Taken(Taker),
    /// The thread was queued behind any thread of another container, or else behind any of one name
    /// but for a trailing number.
    Behind(Option<&'a Name>, &'a str),
    BehindNobody {
        idle: bool,
    },
    Throttled,
    Blocked(Blocked, Option<NodeThread<'a>>, Option<WakeSource>),
    Unfinished(Blocked),
    Unknown(Unknown),
}

struct Node<'a> {
    task: &'a Task,
    role: Role<'a>,
    unanswered: bool,
    time: [Nanos; 2],
    span: Range<Nanos>,
    /// By place and side: the number of samples there, or for a wait its time there.
    places: FxHashMap<usize, [i64; 2]>,
    /// The time on each object, in the subjects.
    objects: FxHashMap<Name, Nanos>,
    /// The lock for which it still waited when the trace ended, and who had that.
    held: Option<(Name, &'a Task)>,
    /// The threads that this one was queued behind, and for how long.
    holders: FxHashMap<ThreadId, (Nanos, &'a Task)>,
    duty: Duty<RequestInfo>,
    requests: RequestSums,
}

pub struct TreeBuilder<'a, 'p> {
    places: &'p Places,
    /// The number of subjects on each side.
    sides: [usize; 2],
    nodes: IndexMap<NodeKey<'a>, Node<'a>, FxBuildHasher>,
    /// The async tasks below one node, by their process and the function with which they began.
    groups: IndexMap<(Option<usize>, NodeThread<'a>, Option<Name>), TaskSums<'a>, FxBuildHasher>,
}

/// The index of the node's parent, its thread, its state, what its runtime made it wait on, and its duty.
type NodeKey<'a> = (Option<usize>, NodeActor<'a>, NodeState<'a>, Option<Primitive>, NodeDuty);

/// What holds a node up, with a request as its name and how it ended; and whether that is
/// inferred.
type NodeDuty = (Option<Hold<(Option<Name>, RequestEnded)>>, bool);

impl<'a, 'p> TreeBuilder<'a, 'p> {
    pub fn new(places: &'p Places, sides: [usize; 2]) -> Self {
        Self { places, sides, nodes: IndexMap::default(), groups: IndexMap::default() }
    }

    pub fn add(&mut self, segment: &Segment<'a>, side: usize) {
        let dur = segment.time.end.saturating_sub(segment.time.start);
        let stack = segment.stacks.first().map(|&(stack, _)| stack);
        let waiters = segment.via.iter().map(|it| Stop {
            task: it.task,
            async_task: it.async_task.as_ref(),
            role: Role::Waits(it.blocked.clone()),
            unanswered: it.unanswered,
            stack: it.stack,
            object: it.object.as_ref(),
            duty: &it.duty,
        });
        let last = Stop {
            task: segment.task,
            async_task: segment.async_task.as_ref(),
            role: Role::Does(segment.state.clone()),
            unanswered: false,
            stack,
            object: segment.object.as_ref(),
            duty: &segment.duty,
        };
        let mut stops = waiters.chain([last]).enumerate().peekable();
        let mut parent = None;
        while let Some((mut index, mut stop)) = stops.next() {
            if let Some((next, reader)) = stops.next_if(|(_, next)| Self::reads_for(next, &stop)) {
                (index, stop.role, stop.duty) = (next, reader.role, reader.duty);
            }
            let node = self.node(parent, &stop, side, &segment.time);
            let Some((_, next)) = stops.peek() else {
                return self.add_last(node, &stop, segment, side);
            };
            let place = self.place(&stop, stop.stack);
            let Node { places, requests, .. } = &mut self.nodes[node];
            add(&mut places.entry(place).or_default()[side], dur);
            if side == 0 {
                requests.add(stop.duty, Some(next.duty), segment.via[index].pool.as_ref(), dur);
            }
            parent = Some(node);
        }
    }

    /// Returns whether a goroutine of Go's HTTP client reads a socket for the one that called it. To a
    /// person, it is the caller that waits for the network.
    fn reads_for(reader: &Stop, caller: &Stop) -> bool {
        let reason = |stop: &Stop| stop.role.blocked().and_then(Blocked::park_reason);
        let name = reader.async_task.and_then(|it| it.name.as_deref()).unwrap_or_default();
        reason(reader) == Some(ParkReason::Net)
            && reason(caller) == Some(ParkReason::Select)
            && HTTP_CLIENT.iter().any(|it| name.starts_with(it))
    }

    fn place(&self, stop: &Stop, stack: Option<StackId>) -> usize {
        if stop.async_task.is_some() { self.places.of_task(stack) } else { self.places.of(stack) }
    }

    /// Adds the details of the `stop` that the path is in to its node.
    fn add_last(&mut self, node: usize, stop: &Stop, segment: &Segment<'a>, side: usize) {
        let dur = segment.time.end.saturating_sub(segment.time.start);
        if matches!(segment.state, ThreadState::Running) {
            for &(stack, count) in &segment.stacks {
                let place = self.place(stop, Some(stack));
                self.nodes[node].places.entry(place).or_default()[side] += count as i64;
            }
        } else {
            let place = self.place(stop, stop.stack);
            add(&mut self.nodes[node].places.entry(place).or_default()[side], dur);
        }
        let Node { holders, requests, held, .. } = &mut self.nodes[node];
        *held =
            segment.lock_holder.and_then(|it| Some((segment.object.clone()?, it))).or(held.take());
        if side == 0 {
            requests.add(&segment.duty, None, None, dur);
        }
        if let ThreadState::Queued(CpuHolder::Task(holder)) = segment.state {
            add(&mut holders.entry(holder.thread_id).or_insert((0, holder)).0, dur);
        }
    }

    /// Adds `time` to a node, which is created if need be, and returns its index.
    fn node(
        &mut self,
        parent: Option<usize>,
        stop: &Stop<'_, 'a>,
        side: usize,
        time: &Range<Nanos>,
    ) -> usize {
        let &Stop { task, unanswered, stack, duty, .. } = stop;
        let role = stop.role.clone();
        let dur = time.end.saturating_sub(time.start);
        let apart = self.sides == [1, 0];
        let who = |task: &'a Task| {
            NodeThread(apart.then_some(task.thread_id), &task.comm, task.container_label())
        };
        let is_futex = matches!(&role, Role::Waits(blocked) | Role::Does(ThreadState::Blocked(blocked, _))
            if blocked.reason == Some(WaitReason::Futex));
        let imposed = is_futex.then(|| self.places.primitive(self.places.of(stack))).flatten();
        let imposed = imposed.filter(|it| it.is_imposed());
        let role = match role {
            // How a try for the GIL ended says nothing of who had it.
            Role::Does(ThreadState::Blocked(blocked, _)) if imposed == Some(Primitive::Gil) => {
                Role::Does(ThreadState::Blocked(blocked, None))
            }
            role => role,
        };
        let what = match role.clone() {
            role if duty.awaited().is_some() => NodeState::Asking(matches!(role, Role::Does(_))),
            Role::Waits(blocked) => NodeState::Waits(blocked, unanswered),
            Role::Does(ThreadState::Running) => NodeState::Running,
            Role::Does(ThreadState::Taken(taker)) => NodeState::Taken(taker),
            Role::Does(ThreadState::Queued(CpuHolder::Task(holder))) => {
                match holder.container_label() {
                    Some(other) if Some(other) != task.container_label() => {
                        NodeState::Behind(Some(other), "")
                    }
                    own => NodeState::Behind(own, holder.comm.trim_end_matches(char::is_numeric)),
                }
            }
            Role::Does(ThreadState::Queued(behind)) => {
                NodeState::BehindNobody { idle: matches!(behind, CpuHolder::Idle) }
            }
            Role::Does(ThreadState::Throttled(_)) => NodeState::Throttled,
            Role::Does(ThreadState::Blocked(blocked, woken)) => match woken {
                Some(Woken::Task(task)) => NodeState::Blocked(blocked, Some(who(task)), None),
                Some(Woken::Source(source)) => NodeState::Blocked(blocked, None, Some(source)),
                Some(Woken::NotYet) => NodeState::Unfinished(blocked),
                None => NodeState::Blocked(blocked, None, None),
            },
            Role::Does(ThreadState::Unknown(why)) => NodeState::Unknown(why),
        };
        let hold = duty.hold.clone().map(|hold| hold.map(|request| (request.name, request.ended)));
        let actor = match stop.async_task {
            None => NodeActor::Thread(who(task)),
            Some(own) => {
                let group = self.groups.entry((parent, who(own.process), own.name.clone()));
                let index = group.index();
                let owner = self.places.owner(stack);
                group.or_insert_with(|| TaskSums::new(own)).add(own.id, owner, dur);
                NodeActor::Tasks(index)
            }
        };
        let entry = self.nodes.entry((parent, actor, what, imposed, (hold, duty.inferred)));
        let index = entry.index();
        let node = entry.or_insert_with(|| Node {
            task,
            role,
            unanswered,
            time: [0; 2],
            span: time.clone(),
            places: FxHashMap::default(),
            objects: FxHashMap::default(),
            held: None,
            holders: FxHashMap::default(),
            duty: duty.clone(),
            requests: RequestSums::default(),
        });
        add(&mut node.time[side], dur);
        if let (0, Some(object)) = (side, stop.object) {
            add(node.objects.entry(object.clone()).or_default(), dur);
        }
        node.span.end = time.end;
        index
    }

    /// Returns the lines, each followed by those that it waited for. Among siblings the greatest
    /// excess comes first.
    pub fn lines(&self) -> Vec<Line<'a>> {
        let mut children = FxHashMap::<_, Vec<_>>::default();
        let groups = Vec::from_iter(self.groups.iter().map(|((parent, ..), sums)| {
            let above = parent.map(|it| &self.nodes[it]);
            let is_ready = |it: &Node| it.role.blocked().is_some_and(Blocked::is_ready);
            let tasks = sums.finish(above.is_some_and(is_ready));
            let is_elsewhere =
                above.is_some_and(|it| it.task.process_id != tasks.process.process_id);
            LineTasks { is_elsewhere, ..tasks }
        }));
        for (index, ((parent, actor, ..), node)) in self.nodes.iter().enumerate() {
            let tasks = match *actor {
                NodeActor::Thread(_) => None,
                NodeActor::Tasks(group) => Some(groups[group].clone()),
            };
            children.entry(*parent).or_default().push((index, Line { tasks, ..self.line(node) }));
        }
        let mut sorted = |parent, depth| {
            let mut lines = children.remove(&parent).unwrap_or_default();
            lines.sort_by_key(|(_, line)| Reverse(line.excess()));
            lines.into_iter().rev().map(move |(index, line)| (index, Line { depth, ..line }))
        };
        let mut lines = Vec::new();
        let mut pending = Vec::from_iter(sorted(None, 0));
        while let Some((index, line)) = pending.pop() {
            pending.extend(sorted(Some(index), line.depth + 1));
            lines.push(line);
        }
        lines
    }

    fn line(&self, node: &Node<'a>) -> Line<'a> {
        let places = self.places;
        let no_stack = self.places.of(None);
        let seen = node.places.values().map(|sums| sums[0] as f64).sum::<f64>();
        let mean =
            |sums: &[i64; 2], side: usize| sums[side] as f64 / self.sides[side].max(1) as f64;
        let excess = |sums: &[i64; 2]| mean(sums, 0) - mean(sums, 1);
        let known = || node.places.iter().filter(|(place, _)| **place != no_stack);

        // Code without names is spread over many addresses, so it is summed by file. It must not
        // lose to the little that has a name.
        let code = |place: usize| places.function(place).ok_or_else(|| places.module(place));
        let mut by_code = BTreeMap::<_, [i64; 2]>::new();
        for (&place, sums) in known() {
            let total = by_code.entry(code(place)).or_default();
            (0..2).for_each(|side| add(&mut total[side], sums[side]));
        }
        by_code.retain(|_, sums| sums[0] > 0);
        let unnamed =
            by_code.iter().filter_map(|(code, sums)| Some((code.as_ref().err()?, sums[0])));
        let share = unnamed.clone().map(|(_, sum)| sum as f64).sum::<f64>() / seen;
        let is_sampled =
            !matches!(node.role, Role::Does(ThreadState::Running)) || seen >= MIN_SAMPLES;
        let unnamed = unnamed
            .filter(|_| is_sampled)
            .max_by_key(|(_, sum)| *sum)
            .map(|(file, _)| (file.clone(), share));
        let candidates = by_code.iter().filter(|(code, _)| share < 0.5 || code.is_err());
        let top = candidates.max_by(|a, b| excess(a.1).total_cmp(&excess(b.1)));
        let inside = known().filter(|(place, _)| top.is_some_and(|(top, _)| *top == code(**place)));
        let place = inside.max_by(|a, b| excess(a.1).total_cmp(&excess(b.1)).then(b.0.cmp(a.0)));

        // A runtime does its work all over a program, so that is summed over the places.
        let imposed = known().filter_map(|(&place, sums)| {
            Some((places.primitive(place).filter(|it| it.is_imposed())?, sums[0]))
        });
        let imposed = sum_by_key(imposed)
            .first()
            .filter(|it| is_sampled && it.1 as f64 >= seen / 2.0)
            .map(|it| it.0);
        let is_collecting = |place: usize| places.primitive(place) == Some(Primitive::Collection);
        let collecting = known().filter(|it| is_collecting(*it.0)).map(|it| it.1[0] as f64);
        let collecting = if is_sampled { collecting.sum::<f64>() / seen.max(1.0) } else { 0.0 };
        let in_runtime = known().map(|(&place, sums)| (places.runtime_functions(place), sums[0]));
        let runtime_code = RuntimeCode::of(in_runtime, seen).filter(|_| is_sampled);

        let object = main_object(&node.objects, node.time[0]);
        let holder = node.holders.values().max_by_key(|(dur, task)| (*dur, task.task_id));
        Line {
            depth: 0,
            task: node.task,
            tasks: None,
            role: holder.map_or(node.role.clone(), |it| {
                Role::Does(ThreadState::Queued(CpuHolder::Task(it.1)))
            }),
            holders: node.holders.len(),
            time: [0, 1].map(|side| node.time[side] / self.sides[side].max(1) as Nanos),
            span: node.span.clone(),
            unanswered: node.unanswered,
            function: top
                .filter(|_| is_sampled)
                .and_then(|(code, sums)| Some((code.clone().ok()?, sums[0] as f64 / seen))),
            place: place
                .and_then(|(&place, sums)| Some((places.name(place)?, sums[0] as f64 / seen))),
            primitive: (place.filter(|(_, sums)| sums[0] as f64 >= seen / 2.0))
                .and_then(|(&place, _)| places.primitive(place))
                .filter(|it| !it.is_imposed())
                .or(imposed),
            lock_holder: node
                .held
                .as_ref()
                .filter(|it| Some(&it.0) == object.as_ref())
                .map(|it| it.1),
            object,
            collecting,
            runtime_code,
            unnamed,
            requests: node.requests.finish(&node.duty, node.time[0]),
        }
    }
}
