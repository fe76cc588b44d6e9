//! One of a row of traces that follow each other without a break.

use super::{Catalog, Excerpt, introduce};
use crate::schema::{
    Class, Classes, Clip, Clock, Gap, GapReason, Nanos, Referenced, Rows, Switchable, TaskId,
    WholeWait, clip_all,
};

/// Where one trace ends while the recording goes on.
#[derive(Default)]
pub struct Cut {
    pub ts: Nanos,
    pub clock: Option<Clock>,
    /// The rows that were made after `ts`, until it was known what had been going on then.
    pub held: Rows,
    /// What was still open after those.
    pub open: Rows,
    /// The threads of the scope.
    pub living: Vec<TaskId>,
}

#[derive(Default)]
pub struct Sliced {
    pub rows: Rows,
    pub whole: Vec<WholeWait>,
}

pub struct Slice {
    pub start: Nanos,
    /// The rest are left out.
    classes: Classes,
    excerpt: Excerpt,
}

impl Slice {
    /// The first of a recording.
    pub fn new(start: Nanos, classes: Classes) -> Self {
        Self { start, classes, excerpt: Excerpt::default() }
    }

    pub fn take(&mut self, rows: &Rows, catalog: &Catalog) -> Sliced {
        let mut rows = rows.clone();
        // The slice before is closed, and lacks its part of this run.
        if rows.runs.iter().any(|run| run.ts < self.start) {
            let (ts, class, reason) = (self.start, Class::Sched, GapReason::KernelSkipped);
            rows.gaps.push(Gap { ts, dur: 0, cpu: None, class, reason, lost: None });
        }
        self.finish(rows, Vec::new(), catalog)
    }

    /// Its last rows, and the first of the slice that it becomes.
    pub fn cut(&mut self, cut: &Cut, catalog: &Catalog) -> [Sliced; 2] {
        let (before, held, open) = (Nanos::MIN..cut.ts, &cut.held, &cut.open);
        let mut last = Rows {
            runs: held.runs.clone(),
            waits: held.waits.clone(),
            throttles: [&held.throttles[..], &open.throttles].concat(),
            // A count goes with the end of its gap.
            gaps: held.gaps.iter().filter(|gap| gap.lost.is_none()).cloned().collect(),
            ..Rows::default()
        };
        let mut unfinished = open.waits.clone();
        unfinished.extend(last.waits.extract_if(.., |wait| wait.ts + wait.dur > cut.ts));
        clip_all(&mut last.runs, &before);
        clip_all(&mut last.waits, &before);
        clip_all(&mut last.throttles, &before);
        clip_all(&mut last.gaps, &before);
        clip_all(&mut unfinished, &before);
        let last = self.finish(last, unfinished.into_iter().map(WholeWait).collect(), catalog);

        *self = Self::new(cut.ts, self.classes);
        let mut first = held.clone();
        first.waits.retain(|wait| wait.ts >= cut.ts || wait.ts + wait.dur > cut.ts);
        first.clocks.splice(..0, cut.clock.clone());
        introduce(&cut.living, cut.ts, &mut first, catalog);
        [last, self.finish(first, Vec::new(), catalog)]
    }

    /// `whole` are the waits that go on after its end.
    fn finish(&mut self, mut rows: Rows, mut whole: Vec<WholeWait>, catalog: &Catalog) -> Sliced {
        let time = self.start..Nanos::MAX;
        let begun_before = rows.waits.extract_if(.., |wait| wait.ts < time.start);
        whole.extend(begun_before.map(WholeWait));
        narrow(&mut rows, &mut whole, self.classes);
        rows.waits.extend(whole.iter().filter_map(|wait| wait.0.clone().clip(&time)));
        clip_all(&mut rows.runs, &time);
        clip_all(&mut rows.throttles, &time);
        for gap in &mut rows.gaps {
            // One that is wholly in an earlier slice is still news.
            let ts = gap.ts.max(time.start);
            (gap.ts, gap.dur) = (ts, (gap.ts + gap.dur - ts).max(0));
        }
        let mut also = Referenced::default();
        whole.iter().for_each(|wait| also.add_wait(&wait.0));
        self.excerpt.complete(&mut rows, also, catalog);
        Sliced { rows, whole }
    }
}

fn narrow(rows: &mut Rows, whole: &mut Vec<WholeWait>, classes: Classes) {
    for class in Switchable::ALL.into_iter().filter(|&class| !classes.has(class)) {
        rows.gaps.retain(|gap| gap.class != class.into());
        match class {
            Switchable::Sched => {
                (rows.runs, rows.waits, rows.throttles, *whole) = Default::default();
                rows.gaps.retain(|gap| !matches!(gap.class, Class::Wakeups | Class::Throttles));
            }
            Switchable::Samples => rows.samples.clear(),
            Switchable::WaitStacks => {
                let waits = rows.waits.iter_mut().chain(whole.iter_mut().map(|wait| &mut wait.0));
                waits.for_each(|wait| wait.stack_id = None);
            }
            Switchable::Counters => (rows.counters, rows.call_counters) = Default::default(),
            Switchable::Calls => {
                (rows.calls, rows.call_counters) = Default::default();
                rows.marks.retain(|mark| mark.task_id.is_none());
            }
        }
    }
}
