//! `--by file`: the files for which threads waited long.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::Serialize;

use super::identity::{GroupName, Placement};
use super::locks::name_of;
use super::view::View;
use crate::blocked::Blocked;
use crate::{Grouping, Places, Selection, Split, add};
use tracer_format::schema::{Name, Nanos, Wait, WaitReason};

#[derive(Clone, Default, Serialize)]
pub struct FileRow {
    /// The path, as the first process that waited for the file sees it.
    pub object: Name,
    pub object_id: Option<i64>,
    pub waits: u64,
    /// The time blocked, which the next six divide.
    pub delay_dur: Nanos,
    pub read_dur: Nanos,
    pub write_dur: Nanos,
    pub sync_dur: Nanos,
    pub fault_dur: Nanos,
    pub lock_dur: Nanos,
    pub other_dur: Nanos,
    pub max_dur: Nanos,
    /// The rest describes the threads and the place with the most delay.
    pub pid: Option<i32>,
    pub comm: Name,
    #[serde(rename = "where")]
    pub place: Option<Name>,
    #[serde(flatten)]
    pub placement: Placement,
    #[serde(skip)]
    pub who: GroupName,
}

/// By pool and place: the delay, and the tasks.
type Waiters = BTreeMap<(usize, usize), (Nanos, BTreeSet<usize>)>;

impl FileRow {
    fn part(&mut self, wait: &Wait) -> &mut Nanos {
        let blocked = Blocked::of(wait);
        match wait.reason {
            Some(WaitReason::FileLock | WaitReason::KernelLock) => &mut self.lock_dur,
            _ if wait.syscall.is_none() => &mut self.fault_dur,
            _ if blocked.is_in(&["read", "pread", "getdents"]) => &mut self.read_dur,
            _ if blocked.is_in(&["write", "pwrite"]) => &mut self.write_dur,
            _ if blocked.is_in(&["fsync", "fdatasync", "sync_file", "msync"]) => &mut self.sync_dur,
            _ => &mut self.other_dur,
        }
    }
}

/// A terminal, a FIFO or a socket may have a path too, but a wait there is for whoever is at its
/// other end. In a redacted trace only the reason shows that an object is a file.
fn is_for_a_file(wait: &Wait, object: &str) -> bool {
    match wait.reason {
        None | Some(WaitReason::Io | WaitReason::Poll | WaitReason::Futex) => false,
        Some(WaitReason::Disk | WaitReason::PageFault | WaitReason::FileLock) => true,
        _ => object.starts_with(['/', '.']),
    }
}

pub fn by_file(selection: &Selection, limit: Option<usize>) -> Result<View<'_, FileRow>> {
    let Selection { tasks, window, trace, .. } = selection;
    let (places, pools) = (Places::read(trace)?, tasks.leaders(Grouping::Pool));
    let mut files = IndexMap::<_, (FileRow, Waiters), FxBuildHasher>::default();
    for wait in selection.rows::<Wait>() {
        let wait = wait?;
        let Some(object) = wait.object.as_ref().filter(|it| is_for_a_file(&wait, it)) else {
            continue;
        };
        let dur = window.clip(wait.ts, Split::of(&wait).woken);
        let Some(task) = tasks.chosen(wait.task_id)?.filter(|_| dur > 0) else { continue };
        let (row, waiters) = files.entry(wait.object_id.ok_or_else(|| object.clone())).or_default();
        if row.waits == 0 {
            (row.object, row.object_id) = (object.clone(), wait.object_id);
        }
        (row.waits, row.max_dur) = (row.waits + 1, row.max_dur.max(dur));
        add(&mut row.delay_dur, dur);
        add(row.part(&wait), dur);
        let (delay, members) = waiters.entry((pools[task], places.of(wait.stack_id))).or_default();
        add(delay, dur);
        members.insert(task);
    }
    let mut files = Vec::from_iter(files.into_values());
    files.sort_by_key(|(row, _)| Reverse(row.delay_dur));
    Ok(View::new(files, limit, move |(row, waiters)| {
        let mut row = row.clone();
        if let Some((&(pool, place), (_, members))) = waiters.iter().max_by_key(|(_, it)| it.0) {
            row.who = name_of(selection, members);
            (row.pid, row.comm) = (row.who.pid, row.who.comm.clone());
            (row.place, row.placement) = (places.name(place), Placement::of(&tasks.all()[pool]));
        }
        row
    }))
}
