//! The story of the first stall.

use anyhow::Result;

use super::{Findings, what};
use crate::explain::Story;
use crate::explain::words::{since, who};
use crate::units::{duration, quantity};
use tracer_analysis::explain::{Line, Role, Segment, ThreadState};
use tracer_analysis::stalls::{Kind, MAX_OF_A_PROCESS, Resource, Stall};
use tracer_analysis::{Places, Primitive};
use tracer_format::schema::{Nanos, WaitReason};

/// In percent.
const MIN_QUEUED: f64 = 33.0;

impl<'a> Findings<'a> {
    /// That of the first stall, if anything stands out.
    pub fn story(&self) -> Result<Option<Story<'a>>> {
        let (selection, Some(stall)) = (self.selection, self.first()) else { return Ok(None) };
        let Stall { subject, kind, .. } = stall;
        let mut story = Story::of_part(selection, subject, |segment| {
            is_part_of(kind, segment, &self.stalls.places)
        })?;
        // Workers that mostly queue for a CPU are not too few, and the path says who had it.
        let is_queued = |line: &&Line| {
            line.depth == 0
                && matches!(
                    line.role,
                    Role::Does(ThreadState::Queued(_) | ThreadState::Throttled(_))
                )
        };
        let queued: f64 =
            story.lines.iter().filter(is_queued).map(|it| story.share(it.excess())).sum();
        let kind = match *kind {
            Kind::Occupied { usual, .. } if queued >= MIN_QUEUED => {
                &Kind::Occupied { usual, all: None }
            }
            _ => kind,
        };
        story = match kind {
            // Whom each piece of work waited for is no cause of there being too many.
            Kind::Occupied { all: Some(_), .. } => story.summed_up(),
            _ => story.told(selection),
        };
        let (task, when) = (self.task(stall), since(selection, subject.time.start)?);
        let process =
            task.pid.filter(|&pid| Some(pid) != task.tid).map(|pid| format!(" of process {pid}"));
        let thread = story.subject(selection, subject) + &process.unwrap_or_default();
        let dur = match (stall.throughout, stall.unfinished) {
            (true, true) => format!("all {} of the trace", duration(subject.dur())),
            (_, true) => format!("at least {}{when}", duration(subject.dur())),
            _ => format!("{}{when}", duration(subject.dur())),
        };
        let mut first = match kind {
            Kind::Stopped => format!("{thread} was stopped or frozen for {dur}"),
            Kind::Call { usual } => {
                let usual = usual
                    .filter(|&it| it < subject.dur())
                    .map(|it| format!("; 9 in 10 take under {}", round(it)));
                story.opening(selection, subject)? + &usual.unwrap_or_default()
            }
            Kind::Wait { usual: Some(usual), .. } if subject.dur() > *usual => {
                format!(
                    "{thread} stalled for {dur}; 9 in 10 of its waits there take under {}",
                    round(*usual)
                )
            }
            Kind::Wait { .. } => format!("{thread} stalled for {dur}"),
            Kind::Busy { usual } => format!(
                "{thread} was busy without a break for {dur}; 9 times in 10 it is done within {}",
                round(*usual)
            ),
            Kind::Occupied { usual, all } => {
                let all = all.map(|workers| {
                    let all = match workers {
                        1 => "It is the only worker".into(),
                        _ => format!("Nor did any other of the {workers} workers"),
                    };
                    format!(". {all}, so any new work had to queue: there are too few for the load, or the work has become slower")
                });
                let (usual, all) = (round(*usual), all.unwrap_or_default());
                format!(
                    "{thread} did not get back to waiting for work for {dur}; 9 times in 10 it does within {usual}{all}"
                )
            }
            Kind::Shortage { resource, lost, stretch: whole @ stretch, threads } => {
                let (name, lost, stretch) = (who(task, false), duration(*lost), duration(*stretch));
                let own = duration(story.total);
                match threads {
                    1 if subject.dur() < *whole => format!(
                        "{thread} {}: it lost {lost} in {stretch}, and {own} in the {dur}",
                        lacked(*resource)
                    ),
                    1 => format!("{thread} {}: it lost {own} in {dur}", lacked(*resource)),
                    _ => format!(
                        "{name} {}: its {threads} threads lost {lost} in {stretch}. One, {thread}, lost {own} in {dur}",
                        lacked(*resource)
                    ),
                }
            }
        };
        let more =
            self.rows.first().filter(|_| !matches!(kind, Kind::Occupied { all: Some(_), .. }));
        if let Some(more @ 1..) = more.map(|row| row.threads - 1) {
            let at_least = if more + 1 >= MAX_OF_A_PROCESS { "at least " } else { "" };
            first += &format!(
                ". The same goes for {at_least}{} like it",
                quantity(more as u64, "other thread", "other threads")
            );
        }
        story.sentences.insert(0, first + ".");
        self.add_coincidence(&mut story);
        Ok(Some(story))
    }

    /// Where a path ends in a timeout or a hang, a stall elsewhere at that time is the next thing to look at.
    pub fn add_coincidence(&self, story: &mut Story) {
        let notable = || story.lines.iter().filter(|line| story.share(line.excess()) >= 5.0);
        let is_elsewhere = |stall: &&Stall| {
            let (time, own) = (&stall.subject.time, &story.time);
            let shared = time.end.min(own.end).saturating_sub(time.start.max(own.start));
            shared >= own.end.saturating_sub(own.start) / 2
                && notable().all(|line| line.task.thread_id != self.task(stall).thread_id)
        };
        // One that waits for an answer, or in the same place, is most likely another victim.
        let may_be_a_cause = |stall: &&Stall| match &stall.kind {
            Kind::Stopped => true,
            Kind::Wait { blocked, place, primitive, .. } => {
                (blocked.is_writing()
                    || blocked.is_for_a_file_lock()
                    || blocked.uninterruptible
                    || *primitive == Some(Primitive::Lock))
                    && notable().all(|line| line.place.as_ref().map(|it| &it.0) != place.as_ref())
            }
            _ => false,
        };
        let others = self.stalls.found.iter().filter(is_elsewhere).filter(may_be_a_cause);
        let other = others.min_by_key(|it| !matches!(it.kind, Kind::Stopped));
        if let Some(stall) = other.filter(|_| story.ends_without_an_answer()) {
            let (task, dur) = (self.task(stall), duration(stall.subject.dur()));
            story.sentences.push(format!(
                "At the same time, for {dur}, {} was {}.",
                who(task, true),
                what(stall)
            ));
        }
    }
}

/// A thread that is short of something idles in between, which would bury the cause.
fn is_part_of(kind: &Kind, segment: &Segment, places: &Places) -> bool {
    let Kind::Shortage { resource, .. } = kind else { return true };
    let own = match &segment.doing {
        ThreadState::Blocked(blocked, _) => Some(blocked),
        _ => None,
    };
    let reason = segment.via.first().map(|waiter| &waiter.blocked).or(own).map(|it| it.reason);
    match resource {
        Resource::Cpu => {
            reason.is_none()
                && matches!(segment.doing, ThreadState::Queued(_) | ThreadState::Throttled(_))
        }
        Resource::Memory => reason == Some(Some(WaitReason::PageFault)),
        Resource::Disk => reason == Some(Some(WaitReason::Disk)),
        Resource::Lock(place) => {
            let stack =
                segment.via.first().map_or(segment.stacks.first().map(|it| it.0), |it| it.stack);
            reason == Some(Some(WaitReason::Futex)) && places.of(stack) == *place
        }
    }
}

fn lacked(resource: Resource) -> &'static str {
    match resource {
        Resource::Cpu => "was short of CPU",
        Resource::Memory => "kept waiting for pages",
        Resource::Disk => "kept waiting for a disk that was slower than usual",
        Resource::Lock(_) => "kept waiting for a lock",
    }
}

/// A bound is a round number, and `2.00ms` would pass for a measurement.
fn round(bound: Nanos) -> String {
    duration(bound).replace(".00", "").replace(".0", "")
}
