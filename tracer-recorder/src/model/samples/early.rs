//! Buffers the samples of threads that are not known to be in the scope yet.
//!
//! When a whole process moves into the scope, only its leader is described at once. The other
//! threads are described at their next switch or task scan, and can be sampled before that.

use tracer_format::schema::{Class, Gap, GapReason, Nanos};

use crate::model::Model;
use crate::records::StackRecord;

const MAX_BYTES: usize = 16 << 20;
/// A task scan follows each such move, so a thread that is unknown after this long will stay so.
const MAX_AGE: Nanos = 10_000_000_000;

struct EarlySample {
    cpu: u32,
    ts: Nanos,
    sample: StackRecord,
    /// The sample's stack, kept as words because decoding needs their alignment.
    stack: Vec<u64>,
    len: usize,
}

#[derive(Default)]
pub struct EarlySamples {
    buffered: Vec<EarlySample>,
    bytes: usize,
    /// The gap for the samples that did not fit, since the latest flush.
    dropped: Option<Gap>,
}

impl EarlySamples {
    pub fn buffer(&mut self, cpu: u32, ts: Nanos, sample: &StackRecord, bytes: &[u8]) {
        if self.bytes >= MAX_BYTES {
            return self.lose(ts);
        }
        let (mut stack, len) = (vec![0; bytes.len().div_ceil(8)], bytes.len());
        bytemuck::cast_slice_mut(&mut stack)[..len].copy_from_slice(bytes);
        self.bytes += size_of::<EarlySample>() + len;
        self.buffered.push(EarlySample { cpu, ts, sample: *sample, stack, len });
    }

    fn take(&mut self, which: impl Fn(&EarlySample) -> bool) -> Vec<EarlySample> {
        let taken = Vec::from_iter(self.buffered.extract_if(.., |early| which(early)));
        self.bytes -= taken.iter().map(|early| size_of::<EarlySample>() + early.len).sum::<usize>();
        taken
    }

    fn lose(&mut self, ts: Nanos) {
        let class = Class::Samples;
        let reason = GapReason::RateLimited;
        let gap =
            self.dropped.get_or_insert(Gap { ts, dur: 0, cpu: None, class, reason, lost: None });
        let (start, end) = (gap.ts.min(ts), (gap.ts + gap.dur).max(ts));
        (gap.ts, gap.dur, gap.lost) = (start, end - start, Some(gap.lost.unwrap_or(0) + 1));
    }
}

impl Model {
    /// Handles the buffered samples of a thread that has been in the scope `since` that time.
    pub(in crate::model) fn take_early_samples(&mut self, tid: u32, since: Nanos) {
        for early in self.early_samples.take(|early| early.sample.tid == tid) {
            if early.ts >= since {
                let stack = &bytemuck::cast_slice(&early.stack)[..early.len];
                self.sample(early.cpu, early.ts, &early.sample, stack);
            }
        }
    }

    /// Drops the samples that are too old; a thread that stays unknown has a `lifecycle` gap
    /// already. At a cut the rest are counted as lost, since no later row may be this early.
    pub(in crate::model) fn flush_early_samples(&mut self, is_cut: bool) {
        let too_old = self.task_scan_began.max(self.now - MAX_AGE);
        for early in self.early_samples.take(|early| is_cut || early.ts < too_old) {
            if early.ts >= too_old {
                self.early_samples.lose(early.ts);
            }
        }
        if let Some(gap) = self.early_samples.dropped.take() {
            self.losses.add(gap, &mut self.rows);
        }
    }
}
