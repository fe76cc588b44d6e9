//! Looks up each thread's run or wait at a given time. That time may only move backwards.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::activity::{Activity, ActivityFields, FieldSet, WaitFields};
use super::gil::GilEvidence;
use super::lifetimes::Lifetimes;
use super::spill::SortingSpillStack;
use tracer_format::schema::Nanos;

pub struct ThreadHistory {
    pub fields: FieldSet,
    pub lifetimes: Lifetimes,
    pub gil: GilEvidence,
    /// By thread: whether it has any runs or waits.
    pub seen: Vec<bool>,
    /// The activities that time has not yet moved back to.
    earlier: SortingSpillStack<Activity>,
    /// By thread: the earliest activity that has been popped from `earlier`.
    current: Vec<Option<Activity>>,
    /// By thread: the earliest popped activity that is the last of several tries of one wait.
    last_tries: FxHashMap<usize, Activity>,
}

impl ThreadHistory {
    pub fn new(lifetimes: Lifetimes) -> Self {
        Self {
            fields: FieldSet::default(),
            gil: GilEvidence::default(),
            seen: vec![false; lifetimes.threads.len()],
            earlier: SortingSpillStack::new(),
            current: vec![None; lifetimes.threads.len()],
            last_tries: FxHashMap::default(),
            lifetimes,
        }
    }

    /// Adds an activity. All must be added before the first query.
    #[inline]
    pub fn push(&mut self, activity: Activity) -> Result<()> {
        self.earlier.push(activity)
    }

    /// Returns the last try of the wait of which `wait` is an earlier try, unless that timed out
    /// too.
    pub fn last_try(&self, thread: usize, wait: &Activity) -> Option<Activity> {
        self.last_tries
            .get(&thread)
            .filter(|last| (last.since..last.ts).contains(&wait.ts))
            .copied()
    }

    pub fn fields_of(&self, activity: &Activity) -> &ActivityFields {
        &self.fields[activity.fields as usize]
    }

    /// Returns what the thread was doing just before `ts`, which must be no later than the time of
    /// any earlier query.
    pub fn before(&mut self, thread: usize, ts: Nanos) -> Result<Option<Activity>> {
        while self.take_if(|activity| activity.end >= ts)?.is_some() {}
        Ok(self.current[thread].filter(|activity| activity.ts < ts))
    }

    /// Returns when the thread was last seen, or `floor` if that is later. Time moves back to the
    /// result.
    pub fn last_seen(&mut self, thread: usize, floor: Nanos) -> Result<Nanos> {
        while let Some((owner, end)) = self.take_if(|activity| activity.end > floor)? {
            if owner == thread {
                return Ok(end);
            }
        }
        Ok(floor)
    }

    /// Pops the latest activity if it is `wanted`, and returns its thread and its end.
    fn take_if(
        &mut self,
        wanted: impl FnOnce(&Activity) -> bool,
    ) -> Result<Option<(usize, Nanos)>> {
        let Some(activity) = self.earlier.pop_if(wanted)? else { return Ok(None) };
        let thread = self.lifetimes.threads[self.fields_of(&activity).task];
        self.current[thread] = Some(activity);
        let timed_out =
            || self.fields_of(&activity).wait.as_ref().is_some_and(WaitFields::timed_out);
        if activity.since < activity.ts
            && !timed_out()
            && self.last_try(thread, &activity).is_none()
        {
            self.last_tries.insert(thread, activity);
        }
        Ok(Some((thread, activity.end)))
    }
}
