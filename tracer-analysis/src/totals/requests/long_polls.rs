//! Guesses which routes are long polls: always slow, while their server has nothing to do for them.
//!
//! A route that only sleeps looks the same, so a guess changes a row's place and never hides it.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::groups::{RequestGroup, Waiting};
use super::latency::Latency;
use crate::{Grouping, Selection, UsageByTask};
use tracer_format::schema::{Class, Nanos, Protocol, Side};

/// Nine in ten answers of a long poll take at least this long.
const MIN_DUR: Nanos = 1_000_000_000;
/// One slow answer does not show that a route is always slow.
const MIN_ANSWERS: u64 = 2;
/// A long poll's time in the socket's queue, and its server's work, are less than its own time
/// divided by this.
const IDLE_DIVISOR: Nanos = 4;

fn is_always_slow(group: &RequestGroup) -> bool {
    let Latency { count, unanswered, failed, closed, p10, queue, .. } = group.latency;
    let is_web = |it: &Protocol| matches!(it, Protocol::Http | Protocol::Http2 | Protocol::Grpc);
    group.protocols.iter().all(is_web)
        && count - unanswered >= MIN_ANSWERS
        && failed == closed
        && p10.is_some_and(|dur| dur >= MIN_DUR && queue.p50.unwrap_or(0) < dur / IDLE_DIVISOR)
}

pub fn mark(selection: &Selection, groups: &mut [RequestGroup]) -> Result<()> {
    let on = |side| groups.iter().filter(move |it| it.side == side && it.waiting.is_none());
    let candidates = Vec::from_iter(on(Side::Server).filter(|group| is_always_slow(group)));
    if candidates.is_empty() || selection.lacks(Class::Sched) {
        return Ok(());
    }
    let usage = UsageByTask::read(selection)?.grouped(Grouping::Command).into_iter();
    let busy = FxHashMap::from_iter(
        usage.map(|(group, it)| (group.position, it.cpu.saturating_add(it.off_cpu.runnable()))),
    );
    let is_idle = |group: &RequestGroup| {
        let of_service = |it: &&RequestGroup| it.service == group.service;
        // The service's other routes account for at most as much work as they took time.
        let others = on(Side::Server).filter(of_service).filter(|it| it.name != group.name);
        let others = others.fold(0, |sum: Nanos, it| sum.saturating_add(it.latency.total));
        let work = busy.get(&group.service).map_or(0, |busy| busy.saturating_sub(others));
        // A proxy passes the request on, and then the next server decides.
        let is_passed_on = |call: &RequestGroup| {
            call.name == group.name
                && on(Side::Server).any(|it| it.name == group.name && !of_service(&it))
        };
        let waits_for_another = on(Side::Client).filter(of_service).any(|call| {
            let longest = call.latency.slowest_of_all().map(|(dur, _)| dur);
            longest >= group.latency.p10.map(|dur| dur / 2) && !is_passed_on(call)
        });
        work < group.latency.total / IDLE_DIVISOR && !waits_for_another
    };
    let mut names = Vec::from_iter(candidates.into_iter().map(|group| group.name.clone()));
    names.retain(|name| {
        on(Side::Server).filter(|it| it.name == *name).all(|it| is_always_slow(it) && is_idle(it))
    });
    for group in groups.iter_mut().filter(|group| names.contains(&group.name)) {
        group.waiting.get_or_insert(Waiting::LongPoll);
    }
    Ok(())
}
