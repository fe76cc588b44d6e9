//! Writing to this CPU's ring, and counting what does not fit.

use tracer_common::records::{Loss, class, kind};
use tracer_common::shared::{Losses, watch};

use crate::kernel::{self, Bytes, Ring, SharedWord, setting};

/// What the kernel puts before each record.
const HEADER: u64 = 8;
/// Kept free so that the start of a loss can always be marked, for every class.
const MARKER_ROOM: u64 = 512;

#[inline(always)]
pub fn recording() -> bool {
    kernel::control().is_some_and(|control| control.stopped.read() == 0)
}

/// Whether the class is being recorded just now.
#[inline(always)]
pub fn wants(class: u8) -> bool {
    kernel::control()
        .is_some_and(|control| control.stopped.read() | control.off.read() & 1 << class == 0)
}

/// The same, or when the recording stopped.
#[inline(always)]
pub fn is_on(class: u8) -> bool {
    kernel::control().is_some_and(|control| control.off.read() & 1 << class == 0)
}

/// Writes a record unless the ring is too full for its class. The last quarter is kept for
/// lifecycle records, so overload drops them last. Stacks are large, and go first.
#[inline(always)]
pub fn send(class: u8, ts: u64, record: Bytes) -> bool {
    let cpu = kernel::this_cpu();
    let (Some(ring), Some(losses)) = (Ring::of(cpu), losses(cpu, class)) else { return false };
    let size = u64::from(setting!(ring_size));
    let limit = match class {
        class::LIFECYCLE => size - MARKER_ROOM,
        class::WAIT_STACKS => size / 2,
        _ => size - size / 4,
    };
    let before = ring.used();
    let after = before + HEADER + record.len as u64;
    if after > limit {
        return false;
    }
    if losses.open.read() != 0 {
        losses.open.write(0);
        mark(losses, class, Loss::ENDED, ts);
    }
    // The reader polls on a timer. Waking it costs more than a record, and disturbs the scheduler
    // being measured, so it is woken once as the ring fills, and for what cannot wait.
    let urgent = class == class::LIFECYCLE && stir(ts);
    ring.write(record, urgent || before < size / 4 && after >= size / 4)
}

/// Says whether the recorder is to be woken: it dozes, or a container that may not last has started.
#[inline(always)]
fn stir(ts: u64) -> bool {
    let Some(control) = kernel::control() else { return false };
    let before = control.watch.read();
    // Every program reads this cache line.
    if before != watch::STIRRED {
        control.watch.write(watch::STIRRED);
    }
    before == watch::DOZING || control.container_started_at.read() == ts
}

/// For what is as urgent as a lifecycle record, and has none.
#[inline(always)]
pub fn wake_if_slow_polling(ts: u64) {
    if stir(ts) {
        send_wakeup(ts);
    }
}

/// Has the recorder look at its rings and at what is asked of it.
#[inline(never)]
pub fn send_wakeup(ts: u64) {
    // A ring that is fuller has woken it already.
    if let Some(ring) = Ring::of(kernel::this_cpu())
        && ring.used() < u64::from(setting!(ring_size) / 4)
    {
        ring.write(Bytes::of(&[ts, kind::WAKE_READER.into()]), true);
    }
}

/// Counts a record that was not written. The first of a loss is marked, as is one marked `anew`.
#[inline(always)]
pub fn lose(class: u8, ts: u64, anew: bool) {
    lose_stretch(class, ts, ts, anew);
}

/// The same for a record that tells of all the time `since` then.
#[inline(never)]
pub fn lose_stretch(class: u8, since: u64, ts: u64, anew: bool) {
    let Some(losses) = losses(kernel::this_cpu(), class) else { return };
    kernel::increment(&losses.total);
    if anew || losses.open.read() == 0 {
        losses.last.write(since);
        losses.open.write(1);
        mark(losses, class, Loss::BEGINS, ts);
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

#[inline(never)]
fn mark(losses: &Losses, class: u8, phase: u8, ts: u64) {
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
