//! Goes along a path from its beginning, and adds the holders of CPUs and the sampled stacks.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::activity::ActivityFields;
use super::history::ThreadHistory;
use super::path::{Link, Part, Path, Piece, RunnableParts};
use super::requests::{FullPool, Queue};
use super::segment::{AsyncTask, CpuHolder, Segment, ThreadState, Waiter, Woken};
use super::taken;
use crate::blocked::Blocked;
use crate::neighbors::{
    Coverage, CpuSlice, Holder, NoCulprit, QueuePath, RunnableSpan, ThrottledCgroups, Timeline,
    occupancy,
};
use crate::prefetch::prefetch;
use crate::{Grouping, QuotaLimits, Selection};
use tracer_format::schema::{AsyncId, AsyncRuntime, Name, Nanos, Sample, StackId, State};
use tracer_format::sort::{Sorted, in_stored_order, sorted};

/// A run's start, end, CPU and task.
type RunRow = (Nanos, Nanos, i32, u32);

/// By request and queue: the pool that it was queued for, if that was full.
type FullPools = FxHashMap<(usize, Queue), Option<Arc<FullPool>>>;

/// Turns the pieces of `path`, which lie within `span`, into segments, and calls `each` with them.
pub fn annotate<'a>(
    selection: &'a Selection,
    span: Range<Nanos>,
    path: Path,
    each: impl FnMut(&Segment<'a>) -> Result<()>,
) -> Result<()> {
    let runnable =
        path.runnable.as_ref().map(|parts| parts.span.clone()).filter(|it| !it.is_empty());
    std::thread::scope(|scope| {
        let runs = prefetch(scope, || occupancy(selection, runnable))?;
        describe(selection, span, path, in_stored_order(runs), each)
    })
}

fn describe<'a>(
    selection: &'a Selection,
    span: Range<Nanos>,
    mut path: Path,
    mut runs: Sorted<RunRow, impl Iterator<Item = Result<RunRow>>>,
    mut each: impl FnMut(&Segment<'a>) -> Result<()>,
) -> Result<()> {
    let Selection { trace, tasks, .. } = selection;
    let RunnableParts { span: runnable, longest } = path.runnable.take().unwrap_or_default();
    let mut samples = sorted(|| {
        let rows = trace.rows::<Sample>(Some(span.clone()));
        rows.filter(|sample| sample.as_ref().map_or(true, |it| it.cpu_dur.is_some())).map(
            |sample| {
                let Sample { ts, task_id, stack_id, .. } = sample?;
                Ok((ts, tasks.position(task_id)?, stack_id))
            },
        )
    })?;
    let quotas = ThrottledCgroups::read(trace, runnable.clone())?;
    let limits = QuotaLimits::read(trace, runnable.clone())?;
    let mut throttles = sorted(|| quotas.spans())?;
    // One wait can reach `longest` into the future, and the next as far into the past.
    let mut timeline = Timeline::new(Coverage::read(selection)?, longest.saturating_mul(2));

    let processes = tasks.leaders(Grouping::Process);
    let mut via = (None, Vec::new());
    let mut stacks = Vec::new();
    let mut held = Vec::new();
    let mut pools = FullPools::default();
    while let Some(piece) = path.pieces.pop()? {
        let step = path.steps[piece.step];
        let history = &path.history;
        let task = &tasks.all()[step.task];
        if via.0 != step.link {
            let links = iter::successors(step.link, |&link| path.links[link].outer);
            via.0 = step.link;
            via.1.clear();
            via.1.extend(
                links.map(|link| {
                    waiter(selection, (&path, &processes), path.links[link], &mut pools)
                }),
            );
            via.1.reverse();
        }
        stacks.clear();
        while let Some((ts, sampled, stack)) = samples.next_if(|sample| sample.0 < piece.end)? {
            let own = ts >= piece.start
                && history.lifetimes.threads[sampled] == history.lifetimes.threads[step.task];
            if own && step.part == Part::Running {
                stacks.extend(stack);
            }
        }
        let fields = || history.fields_of(&piece.activity);
        if matches!(step.part, Part::Queued | Part::Throttled | Part::Blocked) {
            stacks.extend(fields().wait.as_ref().and_then(|wait| wait.stack));
        }
        let mut segment = Segment {
            subject: step.subject,
            time: piece.start..piece.end,
            task,
            async_task: step
                .async_id
                .map(|id| async_task(selection, (&path, &processes), id, step.task)),
            state: ThreadState::Running,
            stacks: tally(&mut stacks),
            object: (step.part == Part::Blocked).then(|| object(fields())).flatten(),
            lock_holder: (step.part == Part::Blocked)
                .then(|| fields().wait.as_ref().filter(|wait| wait.unfinished)?.holder)
                .flatten()
                .map(|holder| &tasks.all()[holder]),
            duty: step.duty.map(|request| path.requests.all[request].info.clone()),
            via: std::mem::take(&mut via.1),
        };
        match step.part {
            Part::Running if piece.taken == [0; 3] => {}
            Part::Running => {
                let (parts, own) = taken::split(&piece, task, fields().limit.as_ref());
                let stacks = std::mem::take(&mut segment.stacks);
                for (time, taker) in parts {
                    (segment.time, segment.state) = (time, ThreadState::Taken(taker));
                    if segment.time.end < piece.end {
                        each(&segment)?;
                    }
                }
                if own < piece.end {
                    (segment.time, segment.state) = (own..piece.end, ThreadState::Running);
                    segment.stacks = stacks;
                }
            }
            Part::Throttled => segment.state = ThreadState::Throttled(limits.only_quota(task)),
            Part::Blocked => {
                segment.state = ThreadState::Blocked(blocked(fields()), woken(selection, fields()))
            }
            Part::Unknown(why) => segment.state = ThreadState::Unknown(why),
            Part::Queued => {
                while let Some((start, end, cpu, task)) =
                    runs.next_if(|run| run.0 < piece.activity.end)?
                {
                    timeline.hold(cpu, CpuSlice { start, end, holder: Holder::Group(task) });
                }
                while let Some((start, end, cpu, group)) =
                    throttles.next_if(|throttle| throttle.0 < piece.activity.end)?
                {
                    group.into_iter().for_each(|group| timeline.throttle(cpu, group, start, end));
                }
                holders(selection, history, &piece, &timeline, &quotas, &mut held);
                for (index, CpuSlice { start, end, holder }) in held.drain(..).enumerate() {
                    if index > 0 {
                        each(&segment)?;
                    }
                    (segment.time, segment.state) =
                        (start..end, ThreadState::Queued(cpu_holder(selection, holder)));
                }
            }
        }
        each(&segment)?;
        via.1 = segment.via;
    }
    Ok(())
}

/// Counts each stack. The commonest comes first.
fn tally(stacks: &mut [StackId]) -> Vec<(StackId, usize)> {
    if stacks.is_empty() {
        return Vec::new();
    }
    stacks.sort_unstable();
    let mut counts: Vec<_> =
        stacks.chunk_by(PartialEq::eq).map(|same| (same[0], same.len())).collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts
}

fn blocked(fields: &ActivityFields) -> Blocked {
    match &fields.wait {
        Some(wait) => Blocked {
            parked: wait.parked.clone(),
            shortage: wait.shortage.clone(),
            // A lack of memory is one cause, in whichever call it shows.
            ..Blocked::new(
                wait.state,
                wait.reason,
                wait.syscall.clone().filter(|_| wait.shortage.is_none()),
            )
        },
        None => Blocked::new(State::Running, None, None),
    }
}

fn object(fields: &ActivityFields) -> Option<Name> {
    fields.wait.as_ref()?.object.clone()
}

fn woken<'a>(selection: &'a Selection, fields: &ActivityFields) -> Option<Woken<'a>> {
    let wait = fields.wait.as_ref()?;
    let waker = wait.waker.map(|waker| Woken::Task(&selection.tasks.all()[waker]));
    waker.or(wait.source.map(Woken::Source)).or(wait.unfinished.then_some(Woken::NotYet))
}

/// `processes` has each task's main thread, and `task` is a thread of the async task's process.
fn async_task<'a>(
    Selection { tasks, .. }: &'a Selection,
    (path, processes): (&Path, &[usize]),
    id: AsyncId,
    task: usize,
) -> AsyncTask<'a> {
    let life = path.tasks.lives.get(id);
    // Only goroutines and virtual threads have ids without having runs.
    let is_java = || tasks.all()[task].comm.starts_with("ForkJoinPool");
    let guess = || if is_java() { AsyncRuntime::Java } else { AsyncRuntime::Go };
    AsyncTask {
        id,
        runtime: life.map_or_else(guess, |life| life.runtime),
        name: life.and_then(|life| life.name.clone()),
        process: &tasks.all()[processes[task]],
    }
}

fn waiter<'a>(
    selection: &'a Selection,
    (path, processes): (&Path, &[usize]),
    link: Link,
    pools: &mut FullPools,
) -> Waiter<'a> {
    let Path { history, requests, .. } = path;
    let pool = link.duty.serving.zip(link.duty.queue()).and_then(|(request, queue)| {
        let find = || {
            requests.full_pool(request, queue, &history.lifetimes, &selection.tasks).map(Arc::new)
        };
        pools.entry((request, queue)).or_insert_with(find).clone()
    });
    let fields = &history.fields[link.fields];
    let unanswered = link.unanswered;
    let stack = fields.wait.as_ref().and_then(|wait| wait.stack);
    Waiter {
        task: &selection.tasks.all()[fields.task],
        async_task: link
            .async_id
            .map(|id| async_task(selection, (path, processes), id, fields.task)),
        blocked: blocked(fields),
        stack,
        object: object(fields),
        unanswered,
        duty: link.duty.map(|request| requests.all[request].info.clone()),
        pool,
    }
}

/// Fills the empty `intervals` with the holders of the CPU, so that they tile the queued piece.
fn holders(
    selection: &Selection,
    history: &ThreadHistory,
    piece: &Piece,
    timeline: &Timeline,
    quotas: &ThrottledCgroups,
    intervals: &mut Vec<CpuSlice>,
) {
    let activity = piece.activity;
    let fields = history.fields_of(&piece.activity);
    let wait = fields.wait.as_ref();
    let stay = RunnableSpan {
        time: activity.woke..activity.end,
        last_cpu: (activity.last_cpu >= 0).then_some(activity.last_cpu),
        preempted: wait.is_some_and(|wait| wait.state == State::Preempted),
        throttled: activity.woke < activity.queued,
        cpu: fields.cpu,
        ended_idle: wait.is_some_and(|wait| wait.ended_idle),
        queue_path: wait.map_or(QueuePath::Unknown, |wait| wait.queue_path),
        moved_at: activity.moved_at,
    };
    let mut keep = |held: CpuSlice| {
        let (start, end) = (held.start.max(piece.start), held.end.min(piece.end));
        match intervals.last_mut() {
            _ if start >= end => {}
            Some(last) if last.holder == held.holder => last.end = end,
            _ => intervals.push(CpuSlice { start, end, ..held }),
        }
    };
    let mut groups = quotas.above(&selection.tasks.all()[fields.task]).map(|it| it.1).peekable();
    let shown = wait.is_some_and(|wait| wait.has_throttled_dur);
    if stay.throttled || (!shown && groups.peek().is_some()) {
        let throttled = shown.then(|| activity.queued.saturating_sub(activity.woke));
        let rows = timeline.throttled(stay.quota_cpu(), groups, stay.time.start);
        let outside = stay.outside(timeline, &rows, &stay.time);
        let mut shares = stay.shares(outside, &rows, &stay.time, throttled);
        let mut start = activity.queued;
        shares.remove(&Holder::Throttled);
        shares.retain(|_, dur| *dur > 0);
        // The order of the shares is invented, so it must not decide who is blamed for a part of
        // the wait.
        if shares.len() > 1 && (piece.start, piece.end) != (activity.queued, activity.end) {
            shares = [(Holder::Unknown(NoCulprit::Throttling), activity.end.saturating_sub(start))]
                .into();
        }
        for (holder, dur) in shares {
            keep(CpuSlice { start, end: start.saturating_add(dur), holder });
            start = start.saturating_add(dur);
        }
    } else {
        stay.follow(timeline, keep);
    }
}

fn cpu_holder(selection: &Selection, holder: Holder) -> CpuHolder<'_> {
    match holder {
        Holder::Group(task) => CpuHolder::Task(&selection.tasks.all()[task as usize]),
        Holder::Idle => CpuHolder::Idle,
        Holder::Others | Holder::Throttled | Holder::Unknown(_) => CpuHolder::Unknown,
    }
}
