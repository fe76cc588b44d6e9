//! Divides a stretch of running between the thread and whatever took time from it.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::path::Piece;
use crate::{MemoryLimit, Taker, Task};
use tracer_format::schema::{Name, Nanos, Run};

/// Every run is interrupted a little, so a taker needs the stretch divided by this to be shown.
const MIN_SHARE_DIVISOR: Nanos = 20;
const WHOLE: i128 = u16::MAX as i128;

/// The shares of a run that went to interrupts, the hypervisor and reclaim. The fourth is padding.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct TakenShares([u16; 4]);

impl TakenShares {
    pub fn of(run: &Run) -> Self {
        let [irq, steal, reclaim] = run.taken_in(run.dur).map(|taken| match taken {
            Some(taken @ 1..) => (i128::from(taken) * WHOLE / i128::from(run.dur)) as u16,
            _ => 0,
        });
        Self([irq, steal, reclaim, 0])
    }

    /// Returns the three times within a piece of the run that has this length.
    pub fn times(self, dur: Nanos) -> [Nanos; 3] {
        std::array::from_fn(|kind| match self.0[kind] {
            0 => 0,
            share => ((i128::from(dur) * i128::from(share) + WHOLE / 2) / WHOLE) as Nanos,
        })
    }
}

/// Returns the parts that are worth showing, and where the thread's own part begins. They come first
/// in the piece: their lengths are measured, but their order is not.
pub fn split(
    piece: &Piece,
    task: &Task,
    limit: Option<&Name>,
) -> (Vec<(Range<Nanos>, Taker)>, Nanos) {
    let min = (piece.end.saturating_sub(piece.start) / MIN_SHARE_DIVISOR).max(1);
    let (mut parts, mut start) = (Vec::new(), piece.start);
    for (kind, dur) in piece.taken.into_iter().enumerate().filter(|&(_, dur)| dur >= min) {
        let taker = match kind {
            0 => Taker::Interrupts,
            1 => Taker::Hypervisor,
            _ => Taker::Reclaim(limit.map(|cgroup| MemoryLimit::of(task, cgroup.clone()))),
        };
        let end = start.saturating_add(dur).min(piece.end);
        parts.extend((start < end).then_some((start..end, taker)));
        start = end;
    }
    (parts, start)
}
