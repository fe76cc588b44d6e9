//! Writes records to this CPU's BPF ring, and counts those that do not fit.
//!
//! `bpf_ringbuf_output` orders a record's bytes for the reader, so nothing here needs a barrier.

use tracer_common::async_tasks::end_of_marked_loss;
use tracer_common::records::{Loss, class, kind};
use tracer_common::shared::{Losses, poll_state};

use crate::kernel::{self, Bytes, Ring, SharedWord, setting};

/// The size of the header that the kernel puts before each record.
const HEADER: u64 = 8;
/// This many bytes are kept free, so that the start of a loss can always be marked for every class.
const MARKER_ROOM: u64 = 512;

#[inline(always)]
pub fn recording() -> bool {
    kernel::control().is_some_and(|control| control.stopped.read() == 0)
}

/// Returns whether the class is enabled and recording has not stopped.
#[inline(always)]
pub fn wants(class: u8) -> bool {
    kernel::control()
        .is_some_and(|control| control.stopped.read() | control.off.read() & 1 << class == 0)
}

/// Returns whether the class is enabled, or was when recording stopped.
#[inline(always)]
pub fn is_on(class: u8) -> bool {
    kernel::control().is_some_and(|control| control.off.read() & 1 << class == 0)
}

/// Returns whether the class is wanted, and this CPU is not in the middle of losing its records.
#[inline(always)]
pub fn is_intact(class: u8) -> bool {
    wants(class) && losses(kernel::this_cpu(), class).is_some_and(|it| it.open.read() == 0)
}

/// Writes a record, and returns false if the ring is too full for its class. The last quarter is
/// reserved for lifecycle records, so overload drops them last. Wait stacks and payloads are
/// large, so they are dropped first.
#[inline(always)]
pub fn send(class: u8, ts: u64, record: Bytes) -> bool {
    let cpu = kernel::this_cpu();
    let (Some(ring), Some(losses)) = (Ring::of(cpu), losses(cpu, class)) else { return false };
    let size = u64::from(setting!(ring_size));
    let limit = match class {
        class::LIFECYCLE => size - MARKER_ROOM,
        class::WAIT_STACKS => size / 2,
        class::REQUESTS => size / 2 + size / 8,
        _ => size - size / 4,
    };
    let before = ring.used();
    let after = before + HEADER + record.len as u64;
    if after > limit {
        return false;
    }
    if losses.open.read() != 0 {
        losses.open.write(0);
        mark(losses, [class, Loss::ENDED], ts);
    }
    // The recorder polls on a timer. Waking it costs more than a record and disturbs the scheduler
    // being measured, so it is woken only once as the ring fills, and for records that cannot wait.
    let urgent = class == class::LIFECYCLE && note_lifecycle_event(ts);
    ring.write(record, urgent || before < size / 4 && after >= size / 4)
}

/// Writes a large record that has another way to the recorder, so a failure is not a loss.
#[inline(always)]
pub fn send_if_half_empty(record: Bytes) -> bool {
    let Some(ring) = Ring::of(kernel::this_cpu()) else { return false };
    let size = u64::from(setting!(ring_size));
    let before = ring.used();
    let after = before + HEADER + record.len as u64;
    after <= size / 2 && ring.write(record, before < size / 4 && after >= size / 4)
}

#[inline(always)]
pub fn is_nearly_empty() -> bool {
    Ring::of(kernel::this_cpu()).is_some_and(|it| it.used() < u64::from(setting!(ring_size) / 3))
}

/// Notes a lifecycle event, and returns whether the recorder must be woken for it: either the
/// recorder is polling slowly, or a program has just started that it must see soon.
///
/// The load and the store are not one atomic step. If the recorder begins to poll slowly between
/// them, it misses this wakeup, and reads the record one slow interval later at worst.
#[inline(always)]
fn note_lifecycle_event(ts: u64) -> bool {
    let Some(control) = kernel::control() else { return false };
    let before = control.poll_state.read();
    // The word is only written if it changes, because every eBPF program reads this cache line.
    if before != poll_state::RECENT_EVENT {
        control.poll_state.write(poll_state::RECENT_EVENT);
    }
    before == poll_state::SLOW_POLLING || control.hurried_at.read() == ts
}

/// Wakes the recorder for an event that is as urgent as a lifecycle record, but has no record of
/// its own.
#[inline(always)]
pub fn wake_if_slow_polling(ts: u64) {
    if note_lifecycle_event(ts) {
        send_wakeup(ts);
    }
}

/// Has the recorder read its rings every few milliseconds for a while, because a record refers to
/// memory that may not last.
#[inline(always)]
pub fn hurry(ts: u64) {
    /// The recorder is still polling quickly for this long after the last time.
    const STILL_QUICK: u64 = 30_000_000;
    if let Some(control) = kernel::control()
        && ts.wrapping_sub(control.hurried_at.read()) > STILL_QUICK
    {
        control.hurried_at.write(ts);
        send_wakeup(ts);
    }
}

/// Wakes the recorder, so that it reads its rings and the requests in the control memory.
#[inline(never)]
pub fn send_wakeup(ts: u64) {
    // A ring that is at least a quarter full has woken the recorder already.
    if let Some(ring) = Ring::of(kernel::this_cpu())
        && ring.used() < u64::from(setting!(ring_size) / 4)
    {
        ring.write(Bytes::of(&[ts, kind::WAKE_READER.into()]), true);
    }
}

/// Counts a record that was not written. A [`Loss`] marker is written for the first record of a
/// loss, and for any with `mark_again`.
#[inline(always)]
pub fn lose(class: u8, ts: u64, mark_again: bool) {
    // The recorder trusts async events again soon after a mark, even if the loss is never ended.
    let is_unmarked = |it: &Losses| ts >= end_of_marked_loss(it.last.read());
    let is_due =
        class == class::ASYNC && losses(kernel::this_cpu(), class).is_some_and(is_unmarked);
    lose_interval(class, ts, ts, mark_again || is_due);
}

/// Works like [`lose`], for a record that covers all the time from `since` to `ts`.
#[inline(never)]
pub fn lose_interval(class: u8, since: u64, ts: u64, mark_again: bool) {
    let Some(losses) = losses(kernel::this_cpu(), class) else { return };
    kernel::increment(&losses.total);
    if mark_again || losses.open.read() == 0 {
        losses.last.write(since);
        losses.open.write(1);
        mark(losses, [class, Loss::BEGINS], ts);
    }
    losses.last.write(ts);
}

#[inline(always)]
pub fn send_or_lose(class: u8, ts: u64, record: Bytes) -> bool {
    let sent = send(class, ts, record);
    if !sent {
        lose(class, ts, false);
    }
    sent
}

#[inline(always)]
fn losses(cpu: u32, class: u8) -> Option<&'static Losses> {
    kernel::cpu_state(cpu)?.losses.get(usize::from(class))
}

/// Writes a [`Loss`] marker, using the space that is reserved for that. The beginning of a loss
/// wakes the recorder. This ends the deepest chain of calls, and two arguments share a register so
/// that its frame stays within 32 bytes.
#[inline(never)]
fn mark(losses: &Losses, [class, phase]: [u8; 2], ts: u64) {
    let (Some(ring), Some(control)) = (Ring::of(kernel::this_cpu()), kernel::control()) else {
        return;
    };
    let loss = Loss {
        ts,
        kind: kind::LOSS,
        class,
        phase,
        pool_full: control.pool_full.read() as u8,
        _pad: 0,
        total: losses.total.read(),
        last: losses.last.read(),
    };
    ring.write(Bytes::of(&loss), phase == Loss::BEGINS);
}
