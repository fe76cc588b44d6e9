//! The view of what each process asked of each disk.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::identity::Placement;
use super::view::View;
use crate::totals::Distributions;
use crate::{Grouping, Selection, add, add_known};
use tracer_format::schema::{DiskIo, DiskOp, DiskOrigin, Name, Nanos};

#[derive(Clone, Default, Serialize)]
pub struct DiskRow {
    pub device: Name,
    pub pid: Option<i32>,
    /// The process's name, or where no task is known the origin in brackets, as in `[journal]`.
    pub comm: Name,
    #[serde(flatten)]
    pub placement: Placement,
    pub cgroup: Option<Name>,
    pub reads: u64,
    pub read_bytes: i64,
    pub writes: u64,
    pub write_bytes: i64,
    pub flushes: u64,
    /// The requests of every kind, and those of them that a limit held back.
    pub requests: u64,
    pub throttled: u64,
    pub dur: Nanos,
    pub queue_dur: Option<Nanos>,
    pub p50_dur: Option<Nanos>,
    pub p99_dur: Option<Nanos>,
    pub max_dur: Nanos,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Who {
    /// The position of the process's main thread.
    Process(usize),
    Nobody(Option<DiskOrigin>, Option<Name>),
}

/// Returns the rows of the requests that completed in the window, with the most bytes first.
pub fn by_disk(selection: &Selection, limit: Option<usize>) -> Result<View<'_, DiskRow>> {
    let Selection { tasks, window, filter, .. } = selection;
    let processes = tasks.leaders(Grouping::Process);
    let mut rows = FxHashMap::<(Name, Who), DiskRow>::default();
    let mut durations = Distributions::new();
    for request in selection.rows::<DiskIo>() {
        let request = request?;
        let who = match request.task_id {
            Some(id) => tasks.chosen(id)?.map(|task| Who::Process(processes[task])),
            None => filter.is_empty().then(|| Who::Nobody(request.origin, request.cgroup.clone())),
        };
        let is_inside = window.contains(request.ts.saturating_add(request.dur));
        let Some(who) = who.filter(|_| is_inside) else { continue };
        let key = (request.device.clone(), who);
        durations.add(key.clone(), request.dur);
        rows.entry(key).or_default().add(request);
    }
    for (key, percentiles) in durations.finish() {
        let row = rows.entry(key).or_default();
        (row.p50_dur, row.p99_dur) = (percentiles.p50, percentiles.p99);
    }
    let mut rows = Vec::from_iter(rows);
    let bytes = |row: &DiskRow| Reverse(row.read_bytes.saturating_add(row.write_bytes));
    rows.sort_by(|a, b| (bytes(&a.1), &a.0).cmp(&(bytes(&b.1), &b.0)));
    Ok(View::new(rows, limit, move |((device, who), row)| {
        let row = DiskRow { device: device.clone(), ..row.clone() };
        match *who {
            Who::Process(process) => {
                let task = &tasks.all()[process];
                let placement = Placement::of(task);
                DiskRow { pid: task.pid, comm: task.comm.clone(), placement, ..row }
            }
            Who::Nobody(origin, _) => {
                let origin = origin.filter(|&it| it != DiskOrigin::Task).map(DiskOrigin::as_str);
                let otherwise = if row.throttled > 0 { "throttled" } else { "unknown" };
                DiskRow { comm: format!("[{}]", origin.unwrap_or(otherwise)).into(), ..row }
            }
        }
    }))
}

impl DiskRow {
    fn add(&mut self, request: DiskIo) {
        match request.op {
            DiskOp::Read => {
                self.reads += 1;
                add(&mut self.read_bytes, request.bytes);
            }
            DiskOp::Write => {
                self.writes += 1;
                add(&mut self.write_bytes, request.bytes);
            }
            DiskOp::Flush => self.flushes += 1,
            _ => {}
        }
        self.requests += 1;
        self.throttled += u64::from(request.throttled);
        add(&mut self.dur, request.dur);
        add_known(&mut self.queue_dur, request.queue_dur);
        self.max_dur = self.max_dur.max(request.dur);
        self.cgroup = request.cgroup.or(self.cgroup.take());
    }
}
