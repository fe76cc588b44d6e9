//! Finds the critical path, from its end to its beginning.
//!
//! While a thread was blocked the path is that of its waker, and so on. It comes back to the thread
//! where that began to wait, which may be [several tries](crate::retries) earlier. The
//! exception is a [join](super::joins), which is followed to the offspring's birth, or to where its
//! creator woke it.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::joins::Join;
use super::lives::only_children;
use super::past::{Activity, Past};
use super::tape::Tape;
use super::{Subject, Unknown};
use crate::Selection;
use crate::retries::is_multiplexer;
use tracer_format::intervals::Intervals;
use tracer_format::schema::{Nanos, ProcessId, State, WaitReason};
use tracer_format::store::TraceState;

/// In a convoy nearly every chain of waiters is new. Past this many, one keeps only its two ends.
const MOST_LINKS: usize = 1 << 16;
/// Every segment has its chain, so a longer one than this keeps only its beginning and its last.
pub const MAX_WAITERS: usize = 32;
/// A request can be passed on before its sender has begun to wait, by up to this share of that wait.
const HEAD_START: Nanos = 20;

/// A thread that is blocked while the path is elsewhere.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Link {
    /// The one that waits for this one.
    pub outer: Option<usize>,
    pub facts: usize,
    /// No wakeup shows whom it waited for, but it had just sent that one a request.
    pub unanswered: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Running,
    Queued,
    Throttled,
    Blocked,
    Unknown(Unknown),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Step {
    pub subject: usize,
    pub task: usize,
    pub part: Part,
    pub link: Option<usize>,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Piece {
    pub start: Nanos,
    pub end: Nanos,
    /// An index into [`Path::steps`].
    pub step: usize,
    /// Zeros for what is unknown.
    pub activity: Activity,
}

pub struct Path {
    pub past: Past,
    pub links: IndexSet<Link, FxBuildHasher>,
    pub steps: IndexSet<Step, FxBuildHasher>,
    /// The earliest is last.
    pub pieces: Tape<Piece>,
    /// The time that the runnable parts of its waits span, and the longest of them.
    pub runnable: Option<(std::ops::Range<Nanos>, Nanos)>,
}

#[derive(Clone, Copy)]
struct Frame {
    task: usize,
    /// The path leaves this thread at this time.
    floor: Nanos,
    link: Option<usize>,
    /// When the path came to it, and the wait that led here.
    entered: Option<(Nanos, Activity)>,
    /// The frame that takes over again when the path reaches its thread, and when its wait began.
    ancestor: Option<(usize, Nanos)>,
    /// The path came to it from the birth of its child, and has not passed a wakeup since.
    forked: bool,
    /// The facts of the wait in which a timer made this event loop answer.
    timer: Option<u32>,
}

impl Frame {
    fn new(task: usize, floor: Nanos) -> Self {
        Self { task, floor, link: None, entered: None, ancestor: None, forked: false, timer: None }
    }
}

struct Walk {
    path: Path,
    blind: Intervals,
    /// By task: it would have runs and waits, were nothing lost.
    in_scope: Vec<bool>,
    processes: Vec<ProcessId>,
    only_children: FxHashMap<ProcessId, Option<usize>>,
    subject: usize,
    frames: Vec<Frame>,
    now: Nanos,
    /// How many wakers were followed since time last moved. A damaged trace can lead in a circle.
    followed: usize,
}

/// The subjects are in order, and do not overlap.
pub fn walk(selection: &Selection, subjects: &[Subject]) -> Result<Path> {
    let times: Vec<_> = subjects.iter().map(|subject| subject.time.clone()).collect();
    let path = Path {
        past: Past::read(selection, &times)?,
        links: IndexSet::default(),
        steps: IndexSet::default(),
        pieces: Tape::new(),
        runnable: None,
    };
    let (blind, in_scope) = (blind(selection)?, in_scope(selection, &path.past));
    let processes = selection.tasks.all().iter().map(|task| task.process_id).collect();
    let only_children = only_children(selection, &path.past.lives);
    let mut walk = Walk {
        path,
        blind,
        in_scope,
        processes,
        only_children,
        subject: 0,
        frames: Vec::new(),
        now: 0,
        followed: 0,
    };
    for (index, subject) in subjects.iter().enumerate().rev() {
        let (task, floor) = (subject.task, subject.time.start);
        let frame = Frame::new(task, floor);
        (walk.subject, walk.now, walk.frames) = (index, subject.time.end, vec![frame]);
        if subject.call.as_ref().is_some_and(|call| !call.own_thread) {
            walk.emit(frame, Part::Unknown(Unknown::NoThread), floor, Activity::zeroed())?;
        }
        while let Some(&frame) = walk.frames.last() {
            if walk.now <= frame.floor {
                walk.frames.pop();
            } else {
                walk.step(frame)?;
            }
        }
    }
    Ok(walk.path)
}

fn in_scope(selection: &Selection, past: &Past) -> Vec<bool> {
    let (tasks, all) = (selection.tasks.all(), selection.has_all_in_scope());
    let seen = tasks.iter().zip(&past.lives.threads).filter(|&(_, &thread)| past.seen[thread]);
    let processes: FxHashSet<_> = seen.map(|(task, _)| task.process_id).collect();
    tasks.iter().map(|it| (all && it.pid.is_some()) || processes.contains(&it.process_id)).collect()
}

/// When runs and waits may be missing.
fn blind(selection: &Selection) -> Result<Intervals> {
    let mut times = selection.sched_gap_ranges()?;
    // A wait that is still open has no row, however long ago it began.
    if selection.trace.manifest().state != TraceState::Complete {
        times.push((Nanos::MIN, Nanos::MAX));
    }
    Ok(Intervals::union(times))
}

impl Walk {
    /// Moves time back, or moves to a thread that this instant has not visited.
    fn step(&mut self, frame: Frame) -> Result<()> {
        let (thread, now) = (self.thread_of(frame.task), self.now);
        if frame
            .ancestor
            .is_some_and(|(outer, _)| self.thread_of(self.frames[outer].task) == thread)
        {
            let forked = self.frames.pop().is_some_and(|frame| frame.forked);
            self.frames.last_mut().into_iter().for_each(|creator| creator.forked = forked);
            return Ok(());
        }
        let birth = self.path.past.lives.birth(thread);
        if let Some(birth) = birth.filter(|birth| birth.ts >= now) {
            self.frames.pop();
            let task = birth.creator;
            self.frames.push(Frame { task, entered: None, forked: true, timer: None, ..frame });
            return Ok(());
        }
        let Some(activity) = self.path.past.before(thread, now)? else {
            let floor = birth.map(|birth| birth.ts).filter(|&ts| ts < now).unwrap_or(Nanos::MIN);
            return self.unseen(frame, floor.max(frame.floor));
        };
        let facts = self.path.past.facts_of(&activity);
        let frame = Frame { task: facts.task, ..frame };
        let Some(wait) = &facts.wait else {
            return self.emit(frame, Part::Running, activity.ts, activity);
        };
        // A packet can arrive after its sender has left the CPU.
        if let Some((_, cause)) =
            frame.entered.filter(|&(at, cause)| at == now && cause.woke == now)
            && now.abs_diff(activity.ts) <= now.abs_diff(activity.end)
        {
            return self.blocked_on(cause, frame, activity.ts);
        }
        if now > activity.queued {
            self.emit(frame, Part::Queued, activity.queued, activity)
        } else if now > activity.woke {
            self.emit(frame, Part::Throttled, activity.woke, activity)
        } else if !wait.divided || wait.state == State::Unknown {
            self.emit(frame, Part::Unknown(Unknown::Gap), activity.ts, Activity::zeroed())
        } else if wait.state == State::Stopped {
            // Whoever let it go on was not what held it up.
            self.emit(frame, Part::Blocked, activity.ts, activity)
        } else {
            // How this try ended matters only if what followed it is on the path.
            let past = &self.path.past;
            let waker = |last: &Activity| past.facts_of(last).wait.as_ref()?.waker;
            let last_try = (past.last_try(thread, &activity).filter(|_| now < activity.woke))
                .filter(|last| waker(last).is_none_or(|waker| self.is_born(waker)));
            self.blocked(
                frame,
                last_try.map_or(activity, |last| Activity { ts: activity.ts, ..last }),
            )
        }
    }

    fn blocked(&mut self, frame: Frame, activity: Activity) -> Result<()> {
        let Some(wait) = &self.path.past.facts_of(&activity).wait else {
            return self.emit(frame, Part::Running, activity.ts, activity);
        };
        let (reason, timed_out) = (wait.reason, wait.timed_out());
        let is_loop = wait.syscall.as_deref().is_some_and(is_multiplexer);
        let in_loop = is_loop && frame.link.is_some();
        let only_child = self
            .only_children
            .get(&self.processes[frame.task])
            .filter(|_| wait.unfinished && reason == Some(WaitReason::Child));
        let (waker, asked) = (wait.waker, activity.asked());
        // A peer that has dropped a request waits for the next one, which is no cause of the first going unanswered.
        let is_unanswered = frame.link.is_some_and(|link| self.path.links[link].unanswered);
        let must_be_free = asked.is_some() || is_unanswered;
        let peer = asked.or(waker).or(only_child.copied().flatten());
        // Between its timers, a loop may have sent a request to another host, which wakes nobody here.
        let is_new = timed_out || (is_loop && !wait.unfinished);
        let since = if is_new { activity.ts } else { activity.since };

        // A loop that answered on a timer had meanwhile been woken for others, unless one of them took most of the time.
        let awaited = activity.woke.saturating_sub(self.request(frame, &activity));
        if let Some(facts) = frame.timer.filter(|_| in_loop)
            && (waker.is_none()
                || awaited < self.now.saturating_sub(frame.floor) / 2
                || !self.was_asked_in(frame, &activity))
        {
            return self.emit(frame, Part::Blocked, activity.ts, Activity { facts, ..activity });
        }
        if let Some(top) = self.frames.last_mut() {
            (top.forked, top.timer) = (false, (in_loop && timed_out).then_some(activity.facts));
        }
        match peer.filter(|&peer| self.leads_on(peer, reason)) {
            Some(peer) if !must_be_free || self.is_free(peer) => self.follow(frame, activity, peer),
            _ => self.emit(frame, Part::Blocked, since, activity),
        }
    }

    /// When an event loop sent the request that this wait brought the answer to, or else when the wait began.
    fn request(&self, frame: Frame, wait: &Activity) -> Nanos {
        let head_start = self.now.saturating_sub(frame.floor) / HEAD_START;
        // A request that the loop sent before the path came to it was made for another client.
        Some(wait.requested)
            .filter(|&at| at >= frame.floor.saturating_sub(head_start))
            .unwrap_or(wait.ts)
    }

    /// Whether the loop sent the request while the path was with it.
    fn was_asked_in(&self, frame: Frame, wait: &Activity) -> bool {
        (frame.floor..wait.ts).contains(&wait.requested)
    }

    /// Whether the thread is not itself waiting for the path to come back.
    fn is_free(&self, task: usize) -> bool {
        let mut waiters = self.frames.iter().rev().take(MAX_WAITERS);
        waiters.all(|frame| self.thread_of(frame.task) != self.thread_of(task))
    }

    /// The path of one that is not yet born is its creator's, who may be the thread that waits for it.
    fn is_born(&self, task: usize) -> bool {
        self.path.past.lives.birth(self.thread_of(task)).is_none_or(|birth| birth.ts < self.now)
    }

    fn thread_of(&self, task: usize) -> usize {
        self.path.past.lives.threads[task]
    }

    fn leads_on(&self, waker: usize, reason: Option<WaitReason>) -> bool {
        let thread = self.thread_of(waker);
        let just_now = |frame: &&Frame| frame.entered.is_none_or(|(at, _)| at == self.now);
        let mut visited = self.frames.iter().rev().take_while(just_now);
        // For these the reason says more than a waker of whom nothing is known.
        let plain =
            matches!(reason, Some(WaitReason::Disk | WaitReason::PageFault | WaitReason::Sleep));
        let lives = &self.path.past.lives;
        let is_own_unborn = !self.is_born(waker)
            && self
                .frames
                .iter()
                .rev()
                .take(MAX_WAITERS)
                .any(|frame| lives.line(self.thread_of(frame.task), thread).is_some());
        (self.path.past.seen[thread] || !plain)
            && !is_own_unborn
            && self.frames.len().max(self.followed) <= self.path.past.seen.len()
            && self.frames.last().is_none_or(|own| self.thread_of(own.task) != thread)
            && visited.all(|frame| self.thread_of(frame.task) != thread)
    }

    fn follow(&mut self, frame: Frame, wait: Activity, waker: usize) -> Result<()> {
        let is_resumed = |(outer, since): (usize, Nanos)| {
            self.now <= since && self.thread_of(self.frames[outer].task) == self.thread_of(waker)
        };
        if frame.ancestor.is_some_and(is_resumed) {
            self.frames.pop();
            return Ok(());
        }
        self.followed += 1;
        // The frame at each depth has a chain of as many waiters.
        let kept = if self.path.links.len() < MOST_LINKS { MAX_WAITERS - 1 } else { 1 };
        let outer = self.frames.get(kept).map_or(frame.link, |frame| frame.link);
        let unanswered = wait.asked().is_some();
        let link = Link { outer, facts: wait.facts as usize, unanswered };
        let floor = self.beginning(frame, &wait, waker)?.max(frame.floor);
        let is_inferred =
            self.path.past.facts_of(&wait).wait.as_ref().is_some_and(|it| it.waker != Some(waker));
        let returns = floor < wait.ts && !unanswered;
        self.frames.push(Frame {
            link: Some(self.path.links.insert_full(link).0),
            entered: Some((
                self.now,
                if is_inferred { Activity { woke: Nanos::MAX, ..wait } } else { wait },
            )),
            ancestor: returns.then_some((self.frames.len() - 1, wait.ts)),
            ..Frame::new(waker, floor)
        });
        Ok(())
    }

    /// How far back the waiter was waiting for this waker.
    fn beginning(&mut self, frame: Frame, wait: &Activity, waker: usize) -> Result<Nanos> {
        let (lives, waker) = (&self.path.past.lives, self.thread_of(waker));
        // A step that lets the next one start is on the path, even if it has more to do.
        let joins = wait.join() == Join::Ends || (wait.join() == Join::GoesOn && frame.forked);
        let line = joins.then(|| lives.line(self.thread_of(frame.task), waker)).flatten();
        if line.is_some_and(|(_, born)| (frame.floor..self.now).contains(&born)) {
            return Ok(frame.floor);
        }
        let mut since = wait.since.min(self.request(frame, wait));
        // The record of a request comes only once its server has left the CPU, which may be after the answer.
        if wait.in_idle_loop() && frame.link.is_some() {
            let run = self.path.past.before(waker, self.now)?;
            let run = run.filter(|run| self.path.past.facts_of(run).wait.is_none());
            since = run.filter(|run| run.ts >= frame.floor).map_or(since, |run| since.min(run.ts));
        }
        Ok(since)
    }

    /// The frame's thread has no run or wait just before now.
    fn unseen(&mut self, frame: Frame, floor: Nanos) -> Result<()> {
        let (thread, now) = (self.thread_of(frame.task), self.now);
        let since = self.path.past.last_seen(thread, floor)?;
        let lost =
            (self.in_scope[frame.task] || frame.link.is_none()) && self.blind.touch(since, now);
        let exited = self.path.past.lives.exits.get(&thread).is_some_and(|&ts| ts <= since);
        match frame.entered {
            Some((_, cause)) if exited && !lost && since >= cause.since => {
                self.blocked_on(cause, frame, since)
            }
            _ => {
                let why = if lost { Unknown::Gap } else { Unknown::Scope };
                self.emit(frame, Part::Unknown(why), since, Activity::zeroed())
            }
        }
    }

    /// The waker in `frame` had done its part by `since`, and yet the wait went on.
    fn blocked_on(&mut self, wait: Activity, frame: Frame, since: Nanos) -> Result<()> {
        let link = frame.link.and_then(|link| self.path.links[link].outer);
        let waiter = Frame { task: self.path.past.facts_of(&wait).task, link, ..frame };
        self.emit(waiter, Part::Blocked, since.max(wait.since), wait)
    }

    fn emit(&mut self, frame: Frame, part: Part, since: Nanos, activity: Activity) -> Result<()> {
        let step = Step { subject: self.subject, task: frame.task, part, link: frame.link };
        let step = self.path.steps.insert_full(step).0;
        let (start, end) = (since.max(frame.floor), self.now);
        (self.now, self.followed) = (start, 0);
        if matches!(part, Part::Queued | Part::Throttled) {
            let (span, longest) =
                self.path.runnable.get_or_insert((activity.woke..activity.end, 0));
            *span = span.start.min(activity.woke)..span.end.max(activity.end);
            *longest = activity.end.saturating_sub(activity.woke).max(*longest);
        }
        match self.path.pieces.last()? {
            // A flush cuts a run in two.
            Some(next) if next.step == step && matches!(part, Part::Running | Part::Unknown(_)) => {
                next.start = start;
                Ok(())
            }
            _ => self.path.pieces.push(Piece { start, end, step, activity }),
        }
    }
}
