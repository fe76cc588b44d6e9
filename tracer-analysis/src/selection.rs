//! A trace, narrowed to a window and to some tasks.

use anyhow::{Result, anyhow};

use super::tasks::Tasks;
use super::throttles::Throttles;
use super::{Filter, OffCpu, Window};
use tracer_format::schema::{Class, Gap, Nanos, Table, Wait};
use tracer_format::store::Trace;

pub struct Selection {
    pub trace: Trace,
    pub window: Window,
    pub filter: Filter,
    pub tasks: Tasks,
    /// Those near the edges of the window.
    throttles: Throttles,
}

impl Selection {
    pub fn new(trace: Trace, window: Window, filter: Filter) -> Result<Self> {
        // So that the gaps tell of all damage before any analysis has read them.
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

    /// The part of a wait that lies in the window. `task` is the waiter's position.
    #[inline]
    pub fn off_cpu(&self, wait: &Wait, task: usize) -> OffCpu {
        self.throttles.off_cpu(wait, &self.tasks.all()[task], &self.window)
    }

    /// Every row that touches the window, and some that do not.
    pub fn rows<T: Table>(&self) -> impl Iterator<Item = Result<T>> {
        let bounds = &self.window.bounds;
        self.trace.rows(Some(bounds.start.saturating_sub(1)..bounds.end))
    }

    /// When runs and waits may be missing because of a gap.
    pub fn sched_gap_ranges(&self) -> Result<Vec<(Nanos, Nanos)>> {
        self.trace
            .rows::<Gap>(None)
            .filter_map(|gap| gap.map(|it| it.sched_gap_range()).transpose())
            .collect()
    }

    /// Whether it was recorded with `-a`.
    pub fn has_all_in_scope(&self) -> bool {
        self.trace.manifest().settings().scope.all
    }

    /// The recorder's `--min-duration`.
    pub fn min_duration(&self) -> Option<Nanos> {
        self.trace.manifest().settings().min_duration
    }

    /// Whether the recorder was told to leave this class out, which `lifecycle` cannot be.
    pub fn lacks(&self, class: Class) -> bool {
        self.trace.manifest().settings().records(class) == Some(false)
    }
}
