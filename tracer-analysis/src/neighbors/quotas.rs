//! The groups that were throttled, and when.

use std::iter;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::Task;
use tracer_format::schema::{Name, Nanos, Throttle};
use tracer_format::store::Trace;

/// Its start, end, CPU and the number of its group.
type Span = (Nanos, Nanos, i32, Option<usize>);

pub struct Quotas<'a> {
    trace: &'a Trace,
    time: Range<Nanos>,
    numbers: FxHashMap<Name, usize>,
}

impl<'a> Quotas<'a> {
    pub fn read(trace: &'a Trace, time: Range<Nanos>) -> Result<Self> {
        let mut numbers = FxHashMap::default();
        for throttle in trace.rows::<Throttle>(Some(time.clone())) {
            let next = numbers.len();
            throttle?.cgroup.into_iter().for_each(|path| _ = numbers.entry(path).or_insert(next));
        }
        Ok(Self { trace, time, numbers })
    }

    pub fn spans(&self) -> impl Iterator<Item = Result<Span>> {
        self.trace.rows::<Throttle>(Some(self.time.clone())).map(|throttle| {
            let Throttle { ts, dur, cpu, cgroup, .. } = throttle?;
            let number = cgroup.and_then(|path| self.numbers.get(&path).copied());
            Ok((ts, ts.saturating_add(dur), cpu, number))
        })
    }

    /// Those that hold the task, with their numbers.
    pub fn above(&self, task: &Task) -> impl Iterator<Item = (&Name, usize)> {
        let paths = iter::successors(task.cgroup.as_deref().filter(|&path| path != "/"), |path| {
            path.rsplit_once('/').map(|(parent, _)| parent)
        });
        // The root of a cgroup namespace can have a quota.
        let found = paths.chain(["/"]).filter_map(|path| self.numbers.get_key_value(path));
        found.map(|(path, &number)| (path, number))
    }
}
