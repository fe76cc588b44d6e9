//! Lists the cgroups that were throttled and when, and gives each a small id.

use std::iter;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::Task;
use tracer_format::schema::{Name, Nanos, Throttle};
use tracer_format::store::Trace;

/// The start, the end and the CPU of a throttle, and the id of its cgroup.
type Span = (Nanos, Nanos, i32, Option<usize>);

pub struct ThrottledCgroups<'a> {
    trace: &'a Trace,
    time: Range<Nanos>,
    ids: FxHashMap<Name, usize>,
}

impl<'a> ThrottledCgroups<'a> {
    pub fn read(trace: &'a Trace, time: Range<Nanos>) -> Result<Self> {
        let mut ids = FxHashMap::default();
        for throttle in trace.rows::<Throttle>(Some(time.clone())) {
            let next = ids.len();
            throttle?.cgroup.into_iter().for_each(|path| _ = ids.entry(path).or_insert(next));
        }
        Ok(Self { trace, time, ids })
    }

    pub fn spans(&self) -> impl Iterator<Item = Result<Span>> {
        self.trace.rows::<Throttle>(Some(self.time.clone())).map(|throttle| {
            let Throttle { ts, dur, cpu, cgroup, .. } = throttle?;
            let id = cgroup.and_then(|path| self.ids.get(&path).copied());
            Ok((ts, ts.saturating_add(dur), cpu, id))
        })
    }

    /// Returns the path and the id of each throttled cgroup that contains the task, innermost
    /// first.
    pub fn above(&self, task: &Task) -> impl Iterator<Item = (&Name, usize)> {
        let paths = iter::successors(task.cgroup.as_deref().filter(|&path| path != "/"), |path| {
            path.rsplit_once('/').map(|(parent, _)| parent)
        });
        // The root of a cgroup namespace can have a quota.
        let found = paths.chain(["/"]).filter_map(|path| self.ids.get_key_value(path));
        found.map(|(path, &id)| (path, id))
    }
}
