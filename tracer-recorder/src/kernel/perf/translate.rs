//! Translates perf's records into the recorder's own, so that no code outside `kernel` depends on
//! perf's format.

use bytemuck::{Zeroable, bytes_of, cast_slice};
use perf_event_open_sys::bindings::*;

use super::user_state;
use crate::kernel::clock;
use crate::records::{
    KernelCode, Mapped, NewImage, RateLimit, RecordBuffer, Skipped, StackRecord, kind,
    synthetic_kind,
};
use tracer_format::text::until_nul;

/// The number of words that `sample_id_all` appends to every record except a sample: the thread,
/// the time and the event.
const TRAILER: usize = 3;

#[derive(Clone)]
pub struct Translator {
    pub cpu: u32,
    pub class: u8,
    /// The kernel's ids of the sampled events, in the order in which they were requested.
    ids: Vec<u64>,
    /// Samples carry their period unless it is fixed.
    fixed_period: Option<u64>,
    latest: u64,
    /// How many samples have been translated.
    pub samples: u64,
    reported_lost: u64,
    /// An upper bound on the total number of records that are reported as lost.
    pub max_lost: u64,
    /// A buffer for the part of a sample that comes before its stack.
    head: Vec<u64>,
}

impl Translator {
    pub fn new(cpu: u32, class: u8, ids: Vec<u64>, fixed_period: Option<u64>) -> Self {
        let latest = clock::now();
        let head = Vec::new();
        Self {
            cpu,
            class,
            ids,
            fixed_period,
            latest,
            samples: 0,
            reported_lost: 0,
            max_lost: u64::MAX,
            head,
        }
    }

    pub fn translate(&mut self, ts: u64, record: &[u64], out: &mut RecordBuffer) {
        let Some((&header, body)) = record.split_first() else { return };
        let misc = u32::from((header >> 32) as u16);
        match (header as u32, body) {
            (PERF_RECORD_SAMPLE, [id, thread, _time, rest @ ..]) => {
                self.samples += 1;
                self.sample(ts, *id, (thread >> 32) as u32, rest, out);
            }
            (PERF_RECORD_MMAP2, _) => mapped(ts, body, out),
            (PERF_RECORD_KSYMBOL, _) => kernel_code(ts, body, out),
            (PERF_RECORD_COMM, [thread, ..]) if misc & PERF_RECORD_MISC_COMM_EXEC != 0 => {
                let image = NewImage {
                    ts,
                    kind: synthetic_kind::NEW_IMAGE,
                    _pad: [0; 3],
                    pid: *thread as u32,
                };
                out.push(bytes_of(&image), &[]);
            }
            (PERF_RECORD_LOST, [_id, lost, ..]) => {
                let lost = self.max_lost.saturating_sub(self.reported_lost).min(*lost);
                self.reported_lost += lost;
                out.push(bytes_of(&self.skipped(Skipped::RING_FULL, self.latest, ts, lost)), &[]);
            }
            (kind @ (PERF_RECORD_THROTTLE | PERF_RECORD_UNTHROTTLE), [_time, id, ..]) => {
                out.push(bytes_of(&RateLimit::new(ts, *id, kind == PERF_RECORD_THROTTLE)), &[]);
            }
            _ => {}
        }
        self.latest = ts;
    }

    pub fn loss_beyond_reported(&self, total: u64, now: u64) -> Option<Skipped> {
        let lost = total.checked_sub(self.reported_lost).filter(|&lost| lost > 0)?;
        Some(self.skipped(Skipped::RING_FULL, self.latest, now, lost))
    }

    fn skipped(&self, why: u8, since: u64, ts: u64, lost: u64) -> Skipped {
        Skipped::new(self.class, why, self.cpu, since..ts, lost)
    }

    fn sample(&mut self, ts: u64, id: u64, tid: u32, rest: &[u64], out: &mut RecordBuffer) {
        let (period, frames, rest) = match (self.fixed_period, rest) {
            (Some(period), [frames, rest @ ..]) => (period, *frames, rest),
            (None, [period, frames, rest @ ..]) => (*period, *frames, rest),
            _ => return,
        };
        let Some((chain, user)) = rest.split_at_checked(frames as usize) else { return };
        let Some(event) = self.ids.iter().position(|&known| known == id) else { return };
        let mut sample = StackRecord {
            ts,
            kind: kind::SAMPLE,
            event: event as u8,
            tid,
            period,
            ..Zeroable::zeroed()
        };
        let stack = user_state::parse(user, &mut sample.user).unwrap_or_default();
        (sample.kernel_len, sample.stack_len) = (size_of_val(chain) as u32, stack.len() as u32);
        self.head.clear();
        self.head.extend_from_slice(cast_slice(bytes_of(&sample)));
        self.head.extend_from_slice(chain);
        out.push(cast_slice(&self.head), stack);
    }
}

fn kernel_code(ts: u64, body: &[u64], out: &mut RecordBuffer) {
    let &[start, packed, ref name @ ..] = body else { return };
    let [_, _, source, flags]: [u16; 4] = bytemuck::cast(packed);
    let code = KernelCode {
        ts,
        kind: synthetic_kind::KERNEL_CODE,
        is_bpf: (u32::from(source) == PERF_RECORD_KSYMBOL_TYPE_BPF).into(),
        is_removed: (u32::from(flags) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER != 0).into(),
        _pad: 0,
        size: packed as u32,
        start,
    };
    out.push(bytes_of(&code), until_nul(cast_slice(name)));
}

/// Translates a `PERF_RECORD_MMAP2`. The flag `PERF_RECORD_MISC_MMAP_BUILD_ID` is ignored: the
/// recorder asks for no build ids, so it can only be left over from another consumer's record.
fn mapped(ts: u64, body: &[u64], out: &mut RecordBuffer) {
    let &[thread, start, size, file_offset, device, inode, generation, _protection, ref rest @ ..] =
        body
    else {
        return;
    };
    let (kind, pid, [major, minor]) =
        (synthetic_kind::MAPPED, thread as u32, bytemuck::cast(device));
    let mapped = Mapped {
        ts,
        kind,
        _pad: [0; 3],
        pid,
        start,
        size,
        file_offset,
        major,
        minor,
        inode,
        generation,
    };
    // A pid of 0 means a process outside the recorder's PID namespace.
    if pid != 0 {
        out.push(
            bytes_of(&mapped),
            until_nul(cast_slice(&rest[..rest.len().saturating_sub(TRAILER)])),
        );
    }
}
