//! `--by wait` and `--by reason`: the time that threads spent off the CPU.

use anyhow::Result;
use serde::Serialize;

use super::identity::{GroupName, Placement};
use super::view::View;
use crate::totals::{self, Detail, WaitGroup};
use crate::{Grouping, OffCpu, Selection};
use tracer_format::schema::{Name, Nanos, Syscall};

#[derive(Default, Serialize)]
pub struct ReasonRow {
    pub reason: Option<&'static str>,
    pub waits: u64,
    /// The part of `dur` that is proven to have delayed work.
    pub delay_dur: Nanos,
    pub dur: Nanos,
    #[serde(flatten)]
    pub off_cpu: OffCpu,
    pub max_dur: Nanos,
}

/// Returns a row for each reason. The reasons that delayed work come before idle ones.
pub fn by_reason(selection: &Selection, limit: Option<usize>) -> Result<View<'_, ReasonRow>> {
    let groups = totals::waits(selection, Grouping::Pool, Detail::Locks)?.groups;
    Ok(View::new(totals::by_reason(&groups), limit, |(reason, sums)| ReasonRow {
        reason: *reason,
        waits: sums.waits,
        delay_dur: sums.delay,
        dur: sums.off_cpu.total(),
        off_cpu: sums.off_cpu,
        max_dur: sums.max,
    }))
}

/// The waits of one group of threads that had the same cause and the same waker.
#[derive(Default, Serialize)]
pub struct WaitRow {
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub comm: Name,
    pub threads: u64,
    pub reason: Option<&'static str>,
    pub syscall: Option<Syscall>,
    pub wake_source: Option<&'static str>,
    pub waker_pid: Option<i32>,
    pub waker_tid: Option<i32>,
    pub waker_comm: Option<Name>,
    /// The place in the code where the threads blocked.
    #[serde(rename = "where")]
    pub place: Option<Name>,
    pub waits: u64,
    /// The part of `dur` that is proven to have delayed work.
    pub delay_dur: Nanos,
    pub dur: Nanos,
    #[serde(flatten)]
    pub placement: Placement,
    #[serde(flatten)]
    pub off_cpu: OffCpu,
    pub max_dur: Nanos,
    pub waker_container: Option<Name>,
    #[serde(skip)]
    pub waiter: GroupName,
    #[serde(skip)]
    pub waker: Option<GroupName>,
    /// The primitive, if the threads waited on a lock or their runtime made them wait.
    #[serde(skip)]
    pub held_by: Option<&'static str>,
    /// The part of `delay_dur` that was not spent waiting for a CPU.
    #[serde(skip)]
    pub blocked_delay_dur: Nanos,
}

impl WaitRow {
    pub(super) fn new(group: &WaitGroup) -> Self {
        let waiter = &group.waiter;
        let waker = group.waker.as_ref();
        let sums = &group.totals;
        Self {
            pid: waiter.pid,
            tid: waiter.tid,
            comm: waiter.leader.comm.clone(),
            threads: waiter.threads,
            reason: group.reason,
            syscall: group.syscall.clone(),
            wake_source: group.wake_source.map(|source| source.as_str()),
            waker_pid: waker.and_then(|waker| waker.pid),
            waker_tid: waker.and_then(|waker| waker.tid),
            waker_comm: waker.map(|waker| waker.leader.comm.clone()),
            place: group.place.clone(),
            waits: sums.waits,
            delay_dur: sums.delay,
            dur: sums.off_cpu.total(),
            placement: Placement::of(waiter.leader),
            off_cpu: sums.off_cpu,
            max_dur: sums.max,
            waker_container: waker.and_then(|waker| waker.leader.container_label().cloned()),
            waiter: GroupName::of(waiter),
            waker: waker.map(GroupName::of),
            held_by: group.held_by.map(|primitive| primitive.as_str()),
            blocked_delay_dur: sums.blocked_delay(),
        }
    }
}

/// Returns a row for each waiter, cause, place and waker. The waits that delayed work come first.
pub fn by_wait(selection: &Selection, limit: Option<usize>) -> Result<View<'_, WaitRow>> {
    let groups = totals::waits(selection, Grouping::Pool, Detail::EveryPlace)?.groups;
    Ok(View::new(groups, limit, WaitRow::new))
}
