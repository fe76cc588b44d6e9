//! A trace, narrowed to a window and to some tasks.

use anyhow::{Result, anyhow};

use super::filter::Filter;
use super::off_cpu::OffCpu;
use super::tasks::Tasks;
use super::throttles::Throttles;
use super::window::Window;
use tracer_format::schema::{Class, Gap, Nanos, Table, Wait};
use tracer_format::store::Trace;

pub struct Selection {
    pub trace: Trace,
    pub window: Window,
    pub filter: Filter,
    pub tasks: Tasks,
    /// The throttles near the edges of the window, which [`Self::off_cpu`] needs for the waits that
    /// an edge cuts.
    throttles: Throttles,
}

impl Selection {
    pub fn new(trace: Trace, window: Window, filter: Filter) -> Result<Self> {
        // A damaged file becomes a gap. Files are verified here so that all such gaps exist before
        // an analysis reads `gaps`.
        trace.verify_within(Some(&(window.bounds.start.saturating_sub(1)..window.bounds.end)))?;
        let tasks = Tasks::read(&trace, &window, &filter).map_err(|error| {
            // The container that was asked for may have been in a damaged file.
            match trace.damage().first() {
                Some(damage) => anyhow!("{error:#}; the trace is damaged: {damage}"),
                None => error,
            }
        })?;
        let edges = [window.start(), window.end()].into_iter();
        let edges = edges.filter(|&edge| window.trace.start < edge && edge < window.trace.end);
        let throttles = Throttles::read(&trace, edges.map(|edge| edge..edge))?;
        Ok(Self { trace, window, filter, tasks, throttles })
    }

    /// Removes the recorder's own threads from the chosen tasks, unless a filter chose the tasks.
    pub fn without_recorder(mut self) -> Self {
        if self.filter.is_empty() {
            self.tasks.leave_out_recorder();
        }
        self
    }

    /// Returns the part of a wait that lies in the window. `task` is the position of the waiting
    /// task.
    #[inline]
    pub fn off_cpu(&self, wait: &Wait, task: usize) -> OffCpu {
        self.throttles.off_cpu(wait, &self.tasks.all()[task], &self.window)
    }

    /// Returns every row that touches the window, and some rows that do not.
    pub fn rows<T: Table>(&self) -> impl Iterator<Item = Result<T>> {
        let bounds = &self.window.bounds;
        self.trace.rows(Some(bounds.start.saturating_sub(1)..bounds.end))
    }

    /// Returns the time ranges in which runs and waits may be missing because of a gap.
    pub fn sched_gap_ranges(&self) -> Result<Vec<(Nanos, Nanos)>> {
        self.trace
            .rows::<Gap>(None)
            .filter_map(|gap| gap.map(|it| it.sched_gap_range()).transpose())
            .collect()
    }

    /// Returns whether the trace was recorded with `-a`.
    pub fn has_all_in_scope(&self) -> bool {
        self.trace.manifest().settings().scope.all
    }

    /// Returns the `--min-duration` that the trace was recorded with.
    pub fn min_duration(&self) -> Option<Nanos> {
        self.trace.manifest().settings().min_duration
    }

    /// Returns whether the recorder was told to leave this class out. The class `lifecycle` is
    /// always recorded.
    pub fn lacks(&self, class: Class) -> bool {
        self.trace.manifest().settings().records(class) == Some(false)
    }
}
