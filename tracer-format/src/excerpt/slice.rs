//! One of a row of traces that follow each other without a break.

use super::{Catalog, Excerpt, OpenRowTracker, define_tasks};
use crate::schema::{
    Class, Classes, Clock, Gap, GapReason, Nanos, Referenced, Rows, Table, TaskId, TimeRule,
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
    /// From when the slices have followed each other without a break.
    unbroken_since: Nanos,
    /// The rest are left out.
    classes: Classes,
    excerpt: Excerpt,
    unended: OpenRowTracker,
}

impl Slice {
    /// The first of a recording.
    pub fn new(start: Nanos, classes: Classes) -> Self {
        let (excerpt, unended) = Default::default();
        Self { start, unbroken_since: Nanos::MIN, classes, excerpt, unended }
    }

    /// The first after a break, and its first rows. It is as if the recording began there, since
    /// the slice before the break has its own rows for the waits that were open.
    pub fn resume(cut: &Cut, classes: Classes, catalog: &Catalog) -> (Self, Sliced) {
        let mut slice = Self { unbroken_since: cut.ts, ..Self::new(cut.ts, classes) };
        let first = slice.first(cut, catalog);
        (slice, first)
    }

    /// Of the waits and calls that are `open`, what has changed; and before that, the tasks and
    /// stacks that those name.
    pub fn changes(&mut self, mut open: Rows, catalog: &Catalog) -> (Rows, Rows) {
        narrow(&mut open, &mut Vec::new(), self.classes);
        self.forget_before_break(&mut open);
        let changes = self.unended.changes(open);
        let (mut named, mut ids) = (Rows::default(), Referenced::default());
        ids.add(&changes);
        self.excerpt.complete(&mut named, ids, catalog);
        (named, changes)
    }

    fn forget_before_break(&self, rows: &mut Rows) {
        if self.unbroken_since > Nanos::MIN {
            clip_all(&mut rows.waits, &(self.unbroken_since..Nanos::MAX));
        }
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
        let mut last = held.only(|table| table.time == TimeRule::Stretch);
        last.throttles.extend_from_slice(&open.throttles);
        // A gap's count cannot be shared out, so it goes to the slice in which the gap ends.
        last.gaps.retain(|gap| gap.lost.is_none());
        let mut unfinished = open.waits.clone();
        unfinished.extend(last.waits.extract_if(.., |wait| wait.ts + wait.dur > cut.ts));
        last.clip_stretches(&before);
        clip_all(&mut unfinished, &before);
        clip_all(&mut unfinished, &(self.unbroken_since..Nanos::MAX));
        let last = self.finish(last, unfinished.into_iter().map(WholeWait).collect(), catalog);

        *self = Self { unbroken_since: self.unbroken_since, ..Self::new(cut.ts, self.classes) };
        [last, self.first(cut, catalog)]
    }

    fn first(&mut self, cut: &Cut, catalog: &Catalog) -> Sliced {
        let mut first = cut.held.clone();
        first.waits.retain(|wait| wait.ts >= cut.ts || wait.ts + wait.dur > cut.ts);
        first.clocks.splice(..0, cut.clock.clone());
        define_tasks(&cut.living, cut.ts, &mut first, catalog);
        self.finish(first, Vec::new(), catalog)
    }

    /// `whole` are the waits that go on after its end.
    fn finish(&mut self, mut rows: Rows, mut whole: Vec<WholeWait>, catalog: &Catalog) -> Sliced {
        let time = self.start..Nanos::MAX;
        self.forget_before_break(&mut rows);
        let begun_before = rows.waits.extract_if(.., |wait| wait.ts < time.start);
        whole.extend(begun_before.map(WholeWait));
        narrow(&mut rows, &mut whole, self.classes);
        rows.waits.extend(whole.iter().filter_map(|wait| wait.0.clone().clip(&time)));
        for gap in &mut rows.gaps {
            // A gap that lies wholly in an earlier slice has not been reported, so it moves here.
            let ts = gap.ts.max(time.start);
            (gap.ts, gap.dur) = (ts, (gap.ts + gap.dur - ts).max(0));
        }
        rows.clip_stretches(&time);
        let mut also = Referenced::default();
        whole.iter().for_each(|wait| also.add_row(wait));
        self.excerpt.complete(&mut rows, also, catalog);
        Sliced { rows, whole }
    }
}

/// Leaves the rows and the whole waits that a recording of only these classes would have.
fn narrow(rows: &mut Rows, whole: &mut Vec<WholeWait>, classes: Classes) {
    rows.keep_classes(classes);
    let mut waits = Rows { waits: whole.drain(..).map(|it| it.0).collect(), ..Rows::default() };
    waits.keep_classes(classes);
    whole.extend(waits.waits.into_iter().map(WholeWait));
}
