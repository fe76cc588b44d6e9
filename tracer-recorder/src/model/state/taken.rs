//! The time that has been taken from an open run, and has no row yet.

use tracer_format::schema::Nanos;

use crate::records::measured;

/// A run is split where a burst of losses begins or ends, if that leaves a calm stretch this long.
pub const MIN_STRETCH: Nanos = 50_000_000;

#[derive(Clone, Copy, Default)]
pub struct TakenTime {
    /// The time of interrupts, of the hypervisor and of reclaim.
    durs: [Nanos; 3],
    /// When the latest burst of losses ended, if the open row has one.
    pub burst_until: Option<Nanos>,
}

impl TakenTime {
    pub fn add(&mut self, durs: [Nanos; 3]) {
        self.durs.iter_mut().zip(durs).for_each(|(sum, dur)| *sum += dur);
    }

    /// Returns `irq_dur`, `steal_dur` and `reclaim_dur` for a row of this length. What does not fit
    /// is kept for the run's next row, since a report can reach back into the previous one.
    #[inline]
    pub fn take(&mut self, mut dur: Nanos, measured: u8) -> [Option<Nanos>; 3] {
        self.burst_until = None;
        let mut take = |kind: usize, bit: u8| {
            let part = self.durs[kind].min(dur);
            self.durs[kind] -= part;
            dur -= part;
            (measured & bit != 0).then_some(part)
        };
        // The hypervisor can stop an interrupt, and both can stop reclaim.
        let steal = take(1, measured::STEAL);
        [take(0, measured::IRQ), steal, take(2, measured::RECLAIM)]
    }
}
