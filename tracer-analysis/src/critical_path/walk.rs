//! Walks the critical path, from its end to its beginning.
//!
//! While a thread was blocked the path is that of its waker, and so on. The path comes back to the
//! thread where that began to wait, which may be [several tries](crate::retries) earlier. The
//! exception is a [join](super::joins), which is followed to the descendant's creation, or to where
//! its creator woke it.

use anyhow::Result;
use bytemuck::Zeroable;
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::Activity;
use super::async_tasks::{Sightings, load_tasks};
use super::cursor::{Entered, Visit, Walk};
use super::history::ThreadHistory;
use super::lifetimes::only_children;
use super::load::load;
use super::path::{Part, Path};
use super::requests::NearRequests;
use super::segment::Unknown;
use super::spill::SpillStack;
use crate::Selection;
use crate::retries::Sites;
use crate::subject::Subject;
use tracer_format::intervals::Intervals;
use tracer_format::schema::{AsyncId, Nanos, State};
use tracer_format::store::TraceState;

/// Finds the paths of the `subjects`, which must be in order and must not overlap.
pub fn walk(selection: &Selection, sites: &Sites, subjects: &[Subject]) -> Result<Path> {
    let times: Vec<_> = subjects.iter().map(|subject| subject.time.clone()).collect();
    let mut history = load(selection, sites, &times)?;
    let path = Path {
        requests: NearRequests::read(selection, sites, subjects, &mut history.fields)?,
        tasks: load_tasks(selection, sites, &times, &mut history.fields)?,
        history,
        links: IndexSet::default(),
        steps: IndexSet::default(),
        pieces: SpillStack::new(),
        runnable: None,
    };
    let gaps = gaps(selection)?;
    let in_scope = in_scope(selection, &path.history);
    let processes = selection.tasks.all().iter().map(|task| task.process_id).collect();
    let only_children = only_children(selection, &path.history.lifetimes);
    let is_unfollowed = |id: &AsyncId| !path.tasks.follows(*id);
    let mut unfollowed = path.requests.unfollowed(&path.tasks);
    unfollowed.extend(subjects.iter().filter_map(|it| it.async_id).filter(is_unfollowed));
    let threads = &path.history.lifetimes.threads;
    let sightings =
        Sightings::read(selection, subjects, threads, &unfollowed, path.requests.sightings())?;
    let mut walk = Walk {
        path,
        gaps,
        in_scope,
        processes,
        only_children,
        plans: FxHashMap::default(),
        own_plan: None,
        sightings,
        subject: 0,
        visits: Vec::new(),
        now: 0,
        followed: 0,
    };
    for (index, subject) in subjects.iter().enumerate().rev() {
        let task = subject.task;
        let floor = subject.time.start;
        let request =
            subject.request.as_ref().and_then(|it| walk.path.requests.index(it.request_id));
        let async_id = subject.async_id;
        walk.own_plan = async_id
            .filter(|id| unfollowed.contains(id))
            .map(|id| walk.path.requests.plan_for_task(id, subject.time.clone(), &walk.sightings));
        let process = subject.is_process.then(|| walk.processes[task]);
        let visit = Visit { request, async_id, process, ..Visit::new(task, floor) };
        (walk.subject, walk.now, walk.visits) = (index, subject.time.end, vec![visit]);
        if async_id.is_none() && subject.call.as_ref().is_some_and(|call| !call.own_thread) {
            walk.emit(visit, Part::Unknown(Unknown::NoThread), floor, Activity::zeroed())?;
        }
        while let Some(&visit) = walk.visits.last() {
            if walk.now <= visit.floor {
                walk.visits.pop();
            } else {
                walk.step(visit)?;
            }
        }
    }
    Ok(walk.path)
}

/// Returns for each task whether it was in the recorded scope.
fn in_scope(selection: &Selection, history: &ThreadHistory) -> Vec<bool> {
    let tasks = selection.tasks.all();
    let all = selection.has_all_in_scope();
    let seen =
        tasks.iter().zip(&history.lifetimes.threads).filter(|&(_, &thread)| history.seen[thread]);
    let processes: FxHashSet<_> = seen.map(|(task, _)| task.process_id).collect();
    tasks.iter().map(|it| (all && it.pid.is_some()) || processes.contains(&it.process_id)).collect()
}

/// Returns the times at which runs and waits may be missing.
fn gaps(selection: &Selection) -> Result<Intervals> {
    let mut times = selection.sched_gap_ranges()?;
    // In an unfinished trace a wait that is still open has no row, however long ago it began.
    if selection.trace.manifest().state != TraceState::Complete {
        times.push((Nanos::MIN, Nanos::MAX));
    }
    Ok(Intervals::union(times))
}

impl Walk {
    /// Moves time back, or moves to a thread or a task that has not been visited at this instant. So the walk
    /// always ends.
    fn step(&mut self, visit: Visit) -> Result<()> {
        let (mut visit, main_end) = self.in_process(visit);
        let thread = self.thread_of(visit.task);
        let now = self.now;
        if visit.ancestor.is_some_and(|ancestor| self.is_back_at(ancestor, &visit)) {
            let forked = self.visits.pop().is_some_and(|visit| visit.forked);
            self.visits.last_mut().into_iter().for_each(|creator| creator.forked = forked);
            return Ok(());
        }
        if let Some(id) = visit.async_id.filter(|_| visit.request.is_none()) {
            if let Some(plan) = self.own_plan.as_ref().filter(|_| !self.path.tasks.follows(id)) {
                return self.step_in_phase(visit, plan.before(now));
            }
            let (duty, since) = self.path.requests.duty_of_task(id, now);
            return self.step_task(Visit { duty, floor: visit.floor.max(since), ..visit }, id);
        }
        let creation = self.path.history.lifetimes.creation(thread);
        if let Some(creation) = creation.filter(|it| it.ts >= now && visit.async_id.is_none()) {
            self.visits.pop();
            let task = creation.creator;
            self.visits.push(Visit { task, entered: None, forked: true, timer: None, ..visit });
            return Ok(());
        }
        visit.floor = visit.floor.max(main_end);
        // A runtime's thread that is waited for as such is shown with each task that it carried.
        if visit.link.is_some() && visit.request.is_none() && self.path.tasks.is_carrier(thread) {
            let (async_id, since) = self.path.tasks.carried(thread, now)?;
            visit = Visit { async_id, floor: visit.floor.max(since), ..visit };
        }
        if self.path.requests.is_empty() {
            self.step_thread(visit)
        } else {
            self.step_among_requests(visit)
        }
    }

    /// Takes a step by the thread's runs and waits alone.
    pub fn step_thread(&mut self, visit: Visit) -> Result<()> {
        let (thread, now) = (self.thread_of(visit.task), self.now);
        let Some(activity) = self.path.history.before(thread, now)? else {
            let creation = self.path.history.lifetimes.creation(thread);
            let floor =
                creation.map(|creation| creation.ts).filter(|&ts| ts < now).unwrap_or(Nanos::MIN);
            return self.emit_unrecorded(visit, floor.max(visit.floor));
        };
        let fields = self.path.history.fields_of(&activity);
        let visit = Visit { task: fields.task, ..visit };
        let Some(wait) = &fields.wait else {
            return self.emit(visit, Part::Running, activity.ts, activity);
        };
        // A packet can arrive after its sender has left the CPU.
        if let Some(Entered { at, cause }) = visit.entered
            && at == now
            && cause.woke == now
            && now.abs_diff(activity.ts) <= now.abs_diff(activity.end)
        {
            return self.emit_for_waiter(cause, visit, activity.ts);
        }
        if now > activity.queued {
            self.emit(visit, Part::Queued, activity.queued, activity)
        } else if now > activity.woke {
            self.emit(visit, Part::Throttled, activity.woke, activity)
        } else if !wait.has_wakeup_time || wait.state == State::Unknown {
            self.emit(visit, Part::Unknown(Unknown::Gap), activity.ts, Activity::zeroed())
        } else if wait.state == State::Stopped {
            // The thread that continued a stopped thread is not what delayed it.
            self.emit(visit, Part::Blocked, activity.ts, activity)
        } else if self.path.history.gil.is_waited_for(wait) {
            self.waits_for_gil(visit, activity)
        } else {
            // How this try ended matters only if what followed it is on the path.
            let history = &self.path.history;
            let waker = |last: &Activity| history.fields_of(last).wait.as_ref()?.waker;
            let last_try = (history.last_try(thread, &activity).filter(|_| now < activity.woke))
                .filter(|last| waker(last).is_none_or(|waker| self.is_created(waker)));
            self.blocked(
                visit,
                last_try.map_or(activity, |last| Activity { ts: activity.ts, ..last }),
            )
        }
    }
}
