//! Goes along a path from its beginning, and adds who held the CPU and what was sampled.

use std::iter;
use std::ops::Range;

use anyhow::Result;

use super::past::{Facts, Past};
use super::walk::{Link, Part, Path, Piece};
use super::{Blocked, CpuHolder, Segment, ThreadState, Waiter, Woken};
use crate::ahead::ahead;
use crate::neighbors::{Held, Holder, Quotas, Route, Sight, Stay, Timeline, Why, holds};
use crate::{Limits, Selection};
use tracer_format::schema::{Nanos, Sample, StackId, State};
use tracer_format::sort::{Sorted, as_written, sorted};

/// A run's start, end, CPU and task.
type Ran = (Nanos, Nanos, i32, u32);

pub fn segments<'a>(
    selection: &'a Selection,
    span: Range<Nanos>,
    path: Path,
    each: impl FnMut(&Segment<'a>) -> Result<()>,
) -> Result<()> {
    let runnable = path.runnable.as_ref().map(|(time, _)| time.clone()).filter(|it| !it.is_empty());
    std::thread::scope(|scope| {
        let runs = ahead(scope, || holds(selection, runnable))?;
        describe(selection, span, path, as_written(runs), each)
    })
}

fn describe<'a>(
    selection: &'a Selection,
    span: Range<Nanos>,
    mut path: Path,
    mut runs: Sorted<Ran, impl Iterator<Item = Result<Ran>>>,
    mut each: impl FnMut(&Segment<'a>) -> Result<()>,
) -> Result<()> {
    let Selection { trace, tasks, .. } = selection;
    let (runnable, longest) = path.runnable.take().unwrap_or((0..0, 0));
    let mut samples = sorted(|| {
        let rows = trace.rows::<Sample>(Some(span.clone()));
        rows.filter(|sample| sample.as_ref().map_or(true, |it| it.cpu_dur.is_some())).map(
            |sample| {
                let Sample { ts, task_id, stack_id, .. } = sample?;
                Ok((ts, tasks.position(task_id)?, stack_id))
            },
        )
    })?;
    let quotas = Quotas::read(trace, runnable.clone())?;
    let limits = Limits::read(trace, runnable.clone())?;
    let mut throttles = sorted(|| quotas.spans())?;
    // One wait can reach that far into the future, and the next as far into the past.
    let mut timeline = Timeline::new(Sight::read(selection)?, longest.saturating_mul(2));

    let (mut via, mut stacks, mut held) = ((None, Vec::new()), Vec::new(), Vec::new());
    while let Some(piece) = path.pieces.pop()? {
        let (step, past) = (path.steps[piece.step], &path.past);
        let task = &tasks.all()[step.task];
        if via.0 != step.link {
            let links = iter::successors(step.link, |&link| path.links[link].outer);
            via.0 = step.link;
            via.1.clear();
            via.1.extend(links.map(|link| waiter(selection, past, path.links[link])));
            via.1.reverse();
        }
        stacks.clear();
        while let Some((ts, sampled, stack)) = samples.next_if(|sample| sample.0 < piece.end)? {
            let own =
                ts >= piece.start && past.lives.threads[sampled] == past.lives.threads[step.task];
            stacks.extend(stack.filter(|_| own && step.part == Part::Running));
        }
        let facts = || past.facts_of(&piece.activity);
        if matches!(step.part, Part::Queued | Part::Throttled | Part::Blocked) {
            stacks.extend(facts().wait.as_ref().and_then(|wait| wait.stack));
        }
        let mut segment = Segment {
            subject: step.subject,
            time: piece.start..piece.end,
            task,
            doing: ThreadState::Running,
            stacks: tally(&mut stacks),
            via: std::mem::take(&mut via.1),
        };
        match step.part {
            Part::Running => {}
            Part::Throttled => segment.doing = ThreadState::Throttled(limits.sole(task)),
            Part::Blocked => {
                segment.doing = ThreadState::Blocked(blocked(facts()), woken(selection, facts()))
            }
            Part::Unknown(why) => segment.doing = ThreadState::Unknown(why),
            Part::Queued => {
                while let Some((start, end, cpu, task)) =
                    runs.next_if(|run| run.0 < piece.activity.end)?
                {
                    timeline.hold(cpu, Held { start, end, holder: Holder::Party(task) });
                }
                while let Some((start, end, cpu, group)) =
                    throttles.next_if(|throttle| throttle.0 < piece.activity.end)?
                {
                    group.into_iter().for_each(|group| timeline.throttle(cpu, group, start, end));
                }
                holders(selection, past, &piece, &timeline, &quotas, &mut held);
                for (index, Held { start, end, holder }) in held.drain(..).enumerate() {
                    if index > 0 {
                        each(&segment)?;
                    }
                    (segment.time, segment.doing) =
                        (start..end, ThreadState::Queued(behind(selection, holder)));
                }
            }
        }
        each(&segment)?;
        via.1 = segment.via;
    }
    Ok(())
}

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

fn blocked(facts: &Facts) -> Blocked {
    match &facts.wait {
        Some(wait) => Blocked::new(wait.state, wait.reason, wait.syscall.clone()),
        None => Blocked::new(State::Running, None, None),
    }
}

fn woken<'a>(selection: &'a Selection, facts: &Facts) -> Option<Woken<'a>> {
    let wait = facts.wait.as_ref()?;
    let waker = wait.waker.map(|waker| Woken::Task(&selection.tasks.all()[waker]));
    waker.or(wait.source.map(Woken::Source)).or(wait.unfinished.then_some(Woken::NotYet))
}

fn waiter<'a>(selection: &'a Selection, past: &Past, link: Link) -> Waiter<'a> {
    let (facts, unanswered) = (&past.facts[link.facts], link.unanswered);
    let stack = facts.wait.as_ref().and_then(|wait| wait.stack);
    Waiter { task: &selection.tasks.all()[facts.task], blocked: blocked(facts), stack, unanswered }
}

/// Fills the empty `stretches` so that they tile the piece.
fn holders(
    selection: &Selection,
    past: &Past,
    piece: &Piece,
    timeline: &Timeline,
    quotas: &Quotas,
    stretches: &mut Vec<Held>,
) {
    let (activity, facts) = (piece.activity, past.facts_of(&piece.activity));
    let wait = facts.wait.as_ref();
    let stay = Stay {
        time: activity.woke..activity.end,
        last_cpu: (activity.last_cpu >= 0).then_some(activity.last_cpu),
        preempted: wait.is_some_and(|wait| wait.state == State::Preempted),
        throttled: activity.woke < activity.queued,
        cpu: facts.cpu,
        ended_idle: wait.is_some_and(|wait| wait.ended_idle),
        route: wait.map_or(Route::Unknown, |wait| wait.route),
        moved_at: activity.moved_at,
    };
    let mut keep = |held: Held| {
        let (start, end) = (held.start.max(piece.start), held.end.min(piece.end));
        match stretches.last_mut() {
            _ if start >= end => {}
            Some(last) if last.holder == held.holder => last.end = end,
            _ => stretches.push(Held { start, end, ..held }),
        }
    };
    let mut groups = quotas.above(&selection.tasks.all()[facts.task]).map(|it| it.1).peekable();
    let shown = wait.is_some_and(|wait| wait.shows_quota);
    if stay.throttled || (!shown && groups.peek().is_some()) {
        let throttled = shown.then(|| activity.queued.saturating_sub(activity.woke));
        let rows = timeline.throttled(stay.quota_cpu(), groups, stay.time.start);
        let outside = stay.outside(timeline, &rows, &stay.time);
        let (mut shares, mut start) =
            (stay.shares(outside, &rows, &stay.time, throttled), activity.queued);
        shares.remove(&Holder::Throttled);
        shares.retain(|_, dur| *dur > 0);
        // Their order is made up, so it must not decide who is in a part of the wait.
        if shares.len() > 1 && (piece.start, piece.end) != (activity.queued, activity.end) {
            shares =
                [(Holder::Unknown(Why::Throttling), activity.end.saturating_sub(start))].into();
        }
        for (holder, dur) in shares {
            keep(Held { start, end: start.saturating_add(dur), holder });
            start = start.saturating_add(dur);
        }
    } else {
        stay.follow(timeline, keep);
    }
}

fn behind(selection: &Selection, holder: Holder) -> CpuHolder<'_> {
    match holder {
        Holder::Party(task) => CpuHolder::Task(&selection.tasks.all()[task as usize]),
        Holder::Idle => CpuHolder::Idle,
        Holder::Others | Holder::Throttled | Holder::Unknown(_) => CpuHolder::Unknown,
    }
}
