//! Splits a recording into *slices*: traces that follow each other in time, such as the parts of a
//! series. A run or a wait that crosses the edge between two slices is clipped, and each slice gets
//! its piece.

use super::catalog::Catalog;
use super::definitions::{Excerpt, define_tasks};
use super::open_rows::OpenRowTracker;
use crate::schema::{
    Class, Classes, Clock, Gap, GapReason, Nanos, Referenced, Rows, Table, TaskId, TimeRule,
    WholeWait, clip_all,
};

/// The point at which one slice ends and the next begins, while the recording continues.
#[derive(Default)]
pub struct Cut {
    pub ts: Nanos,
    pub clock: Option<Clock>,
    /// The rows that were produced after `ts`, while the recorder waited to learn what had been
    /// going on at `ts`.
    pub buffered: Rows,
    /// Provisional rows for what was still open after the `buffered` ones.
    pub open: Rows,
    /// The live threads in the recording's scope.
    pub live_tasks: Vec<TaskId>,
}

/// Rows that are ready to be written to one slice.
#[derive(Default)]
pub struct Sliced {
    pub rows: Rows,
    /// The waits that cross an edge of the slice, unclipped. Their pieces are in `rows`.
    pub whole: Vec<WholeWait>,
}

pub struct Slice {
    pub start: Nanos,
    /// The time since which the slices have followed each other without a break. A break is a time
    /// that no slice covers, as while the disk is full.
    unbroken_since: Nanos,
    /// The classes that the slice holds. Rows of other classes are left out.
    classes: Classes,
    excerpt: Excerpt,
    open_rows: OpenRowTracker,
}

impl Slice {
    /// Returns the first slice of a recording.
    pub fn new(start: Nanos, classes: Classes) -> Self {
        let (excerpt, open_rows) = Default::default();
        Self { start, unbroken_since: Nanos::MIN, classes, excerpt, open_rows }
    }

    /// Returns the first slice after a break, and its first rows. Waits are clipped as if the
    /// recording began at the cut, since the slice before the break has its own rows for those that
    /// were open.
    pub fn resume(cut: &Cut, classes: Classes, catalog: &Catalog) -> (Self, Sliced) {
        let mut slice = Self { unbroken_since: cut.ts, ..Self::new(cut.ts, classes) };
        let first = slice.first(cut, catalog);
        (slice, first)
    }

    /// Compares the rows that are `open` with those at the last flush. Returns the tasks
    /// and stacks that the changes refer to, and then the changes.
    pub fn changes(&mut self, mut open: Rows, catalog: &Catalog) -> (Rows, Rows) {
        narrow(&mut open, &mut Vec::new(), self.classes);
        self.forget_before_break(&mut open);
        let changes = self.open_rows.changes(open);
        let mut named = Rows::default();
        let mut ids = Referenced::default();
        ids.add(&changes);
        self.excerpt.complete(&mut named, ids, catalog);
        (named, changes)
    }

    fn forget_before_break(&self, rows: &mut Rows) {
        if self.unbroken_since > Nanos::MIN {
            clip_all(&mut rows.waits, &(self.unbroken_since..Nanos::MAX));
        }
    }

    /// Returns `rows` as this slice stores them: clipped to its start, and with the definitions
    /// that they need.
    pub fn take(&mut self, rows: &Rows, catalog: &Catalog) -> Sliced {
        let mut rows = rows.clone();
        // The previous slice is closed and lacks its piece of this run, so a gap records the loss.
        if rows.runs.iter().any(|run| run.ts < self.start) {
            let ts = self.start;
            let class = Class::Sched;
            let reason = GapReason::KernelSkipped;
            rows.gaps.push(Gap { ts, dur: 0, cpu: None, class, reason, lost: None });
        }
        self.finish(rows, Vec::new(), catalog)
    }

    /// Ends this slice at `cut` and turns it into the next one. Returns the last rows of the old
    /// slice and the first rows of the new.
    pub fn cut(&mut self, cut: &Cut, catalog: &Catalog) -> [Sliced; 2] {
        let before = Nanos::MIN..cut.ts;
        let buffered = &cut.buffered;
        let open = &cut.open;
        let mut last = buffered.only(|table| table.time == TimeRule::Stretch);
        last.throttles.extend_from_slice(&open.throttles);
        // A gap's count of lost records cannot be split, so it goes to the slice in which the gap
        // ends.
        last.gaps.retain(|gap| gap.lost.is_none());
        last.async_waits.extend_from_slice(&open.async_waits);
        let mut unfinished = open.waits.clone();
        unfinished.extend(last.waits.extract_if(.., |wait| wait.ts + wait.dur > cut.ts));
        last.clip_stretches(&before);
        last.gaps.extend_from_slice(&open.gaps);
        clip_all(&mut unfinished, &before);
        clip_all(&mut unfinished, &(self.unbroken_since..Nanos::MAX));
        let last = self.finish(last, unfinished.into_iter().map(WholeWait).collect(), catalog);

        *self = Self { unbroken_since: self.unbroken_since, ..Self::new(cut.ts, self.classes) };
        [last, self.first(cut, catalog)]
    }

    fn first(&mut self, cut: &Cut, catalog: &Catalog) -> Sliced {
        let mut first = cut.buffered.clone();
        first.waits.retain(|wait| wait.ts >= cut.ts || wait.ts + wait.dur > cut.ts);
        first.clocks.splice(..0, cut.clock.clone());
        define_tasks(&cut.live_tasks, cut.ts, &mut first, catalog);
        self.finish(first, Vec::new(), catalog)
    }

    /// Clips `rows` to the slice's start and adds their definitions. `whole` holds the waits that
    /// continue past the slice's end.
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
        // The waits, which are most of the rows, have been clipped above.
        let waits = std::mem::take(&mut rows.waits);
        rows.clip_stretches(&time);
        rows.waits = waits;
        let mut also = Referenced::default();
        whole.iter().for_each(|wait| also.add_row(wait));
        self.excerpt.complete(&mut rows, also, catalog);
        Sliced { rows, whole }
    }
}

/// Keeps only the rows and the whole waits that a recording of these classes would have.
fn narrow(rows: &mut Rows, whole: &mut Vec<WholeWait>, classes: Classes) {
    rows.keep_classes(classes);
    let mut waits = Rows { waits: whole.drain(..).map(|it| it.0).collect(), ..Rows::default() };
    waits.keep_classes(classes);
    whole.extend(waits.waits.into_iter().map(WholeWait));
}
