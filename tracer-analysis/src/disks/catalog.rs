//! What must be known of all requests before any wait is judged, and the compact form of one.

use std::ops::Range;

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::Selection;
use tracer_format::schema::{DiskIo, DiskOp, DiskOrigin, Name, Nanos, ProcessId, ThreadId};

/// A larger request says little of how quickly a device answers.
const MAX_SMALL_BYTES: i64 = 128 << 10;
const SAMPLES: std::ops::RangeInclusive<usize> = 5..=1000;
/// Times are clamped to this, so that those of a damaged trace cannot overflow.
const MAX_TIME: Nanos = 1 << 61;

/// A cgroup's limit on its reads or its writes, such as `io.max`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IoLimit {
    pub cgroup: Option<Name>,
    pub device: Name,
    pub is_write: bool,
    pub bps: Option<i64>,
    pub iops: Option<i64>,
}

impl IoLimit {
    fn of(row: &DiskIo) -> Option<Self> {
        row.throttled.then(|| Self {
            cgroup: row.limit_cgroup.clone(),
            device: row.device.clone(),
            is_write: row.op != DiskOp::Read,
            bps: row.limit_bps,
            iops: row.limit_iops,
        })
    }
}

/// Who caused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    /// A task's position.
    Task(usize),
    /// An index into [`Catalog::cgroups`].
    Cgroup(usize),
    Journal,
    Unknown,
}

#[derive(Clone, Copy)]
pub struct Request {
    pub ts: Nanos,
    pub issued: Nanos,
    pub end: Nanos,
    pub bytes: u32,
    /// An index into [`Catalog::devices`].
    pub device: u32,
    /// An index into [`Catalog::limits`], if the request was held back.
    pub limit: Option<u32>,
    pub op: DiskOp,
    pub origin: Option<DiskOrigin>,
    pub owner: Owner,
    pub thread: Option<ThreadId>,
    pub process: Option<ProcessId>,
}

#[derive(Default)]
pub struct Catalog {
    pub devices: IndexSet<Name, FxBuildHasher>,
    pub cgroups: IndexSet<Name, FxBuildHasher>,
    pub limits: IndexSet<IoLimit, FxBuildHasher>,
    usual: FxHashMap<(u32, DiskOp), Nanos>,
}

/// The small requests of one kind on one device.
struct Latencies {
    count: usize,
    least_service: Nanos,
    /// The durations of some that had the device to themselves.
    alone: Vec<Nanos>,
}

impl Catalog {
    pub fn read(selection: &Selection, time: Range<Nanos>) -> Result<Self> {
        let mut catalog = Self::default();
        let mut latencies = FxHashMap::<_, Latencies>::default();
        // By device: the latest request, and whether it began after the one before had ended.
        let mut latest = FxHashMap::<u32, (Request, bool)>::default();
        for row in selection.trace.rows::<DiskIo>(Some(time)) {
            let row = row?;
            catalog.devices.insert(row.device.clone());
            catalog.cgroups.extend(row.cgroup.clone().filter(|_| row.task_id.is_none()));
            catalog.limits.extend(IoLimit::of(&row));
            let Some(request) = catalog.request(selection, &row)? else { continue };
            let is_first = latest.get(&request.device).is_none_or(|it| it.0.end <= request.ts);
            let before = latest.insert(request.device, (request, is_first));
            let is_small = |it: &(Request, bool)| i64::from(it.0.bytes) <= MAX_SMALL_BYTES;
            let Some((before, was_first)) = before.filter(is_small) else { continue };
            let none = Latencies { count: 0, least_service: Nanos::MAX, alone: Vec::new() };
            let seen = latencies.entry((before.device, before.op)).or_insert(none);
            seen.count += 1;
            seen.least_service = seen.least_service.min(before.end - before.issued);
            if was_first && is_first && seen.alone.len() < *SAMPLES.end() {
                seen.alone.push(before.end - before.ts);
            }
        }
        catalog
            .usual
            .extend(latencies.into_iter().filter_map(|(key, it)| Some((key, it.usual()?))));
        Ok(catalog)
    }

    /// Returns how long a small request of this kind takes with nothing in its way, if that is known.
    pub fn usual(&self, request: &Request) -> Option<Nanos> {
        self.usual.get(&(request.device, request.op)).copied()
    }

    /// Returns `None` for a row whose device the catalog lacks.
    pub fn request(&self, selection: &Selection, row: &DiskIo) -> Result<Option<Request>> {
        let Some(device) = self.devices.get_index_of(&row.device) else { return Ok(None) };
        let task = row.task_id.map(|id| selection.tasks.position(id)).transpose()?;
        let cgroup = || row.cgroup.as_ref().and_then(|path| self.cgroups.get_index_of(path));
        let is_journal = row.origin == Some(DiskOrigin::Journal);
        let nobody = if is_journal { Owner::Journal } else { Owner::Unknown };
        let Range { start: ts, end } = clamped(row.ts..row.ts.saturating_add(row.dur));
        Ok(Some(Request {
            ts,
            issued: ts.saturating_add(row.queue_dur.unwrap_or(0)).clamp(ts, end),
            end,
            bytes: row.bytes.clamp(0, u32::MAX.into()) as u32,
            device: device as u32,
            limit: IoLimit::of(row).and_then(|it| Some(self.limits.get_index_of(&it)? as u32)),
            op: row.op,
            origin: row.origin,
            owner: task.map(Owner::Task).or_else(|| cgroup().map(Owner::Cgroup)).unwrap_or(nobody),
            thread: task.map(|task| selection.tasks.all()[task].thread_id),
            process: task.map(|task| selection.tasks.all()[task].process_id),
        }))
    }
}

impl Latencies {
    /// A flush that is alone may still be slow for the writes before it, so a low one is taken.
    fn usual(mut self) -> Option<Nanos> {
        self.alone.sort_unstable();
        match self.alone.len() {
            count if count >= *SAMPLES.start() => Some(self.alone[count / 4]),
            _ => (self.count >= *SAMPLES.start()).then_some(self.least_service),
        }
    }
}

pub fn clamped(time: Range<Nanos>) -> Range<Nanos> {
    let start = time.start.clamp(0, MAX_TIME);
    start..time.end.clamp(start, MAX_TIME)
}
