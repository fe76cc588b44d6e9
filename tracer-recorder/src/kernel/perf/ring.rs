//! Reads a perf ring buffer, following the protocol in the kernel's
//! `include/uapi/linux/perf_event.h`.
//!
//! # Memory ordering
//!
//! The kernel writes a record, executes `smp_wmb`, and then stores `data_head`
//! (`perf_output_put_handle`). Each Acquire load of the head pairs with that barrier, so all
//! records before the head are complete and can be read with Relaxed or plain loads. Only this
//! thread writes `data_tail`, so its loads are Relaxed too. The store to the tail is explained in
//! `drain`. On x86-64 all of these are plain moves, and on arm64 they are `ldar` and `stlr`.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use perf_event_open_sys::bindings::{PERF_RECORD_LOST, PERF_RECORD_SAMPLE, perf_event_mmap_page};

use super::sys::Counter;
use super::translate::Translator;
use crate::kernel::mapping::RingData;
use crate::kernel::shared::Shared;
use crate::records::{
    Backlog, MAX_SAMPLE_STACK, RecordBuffer, RecordStream, Skipped, StackRecord, synthetic_class,
};

const HEAD: usize = offset_of!(perf_event_mmap_page, data_head) / 8;
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail) / 8;
const MIN_SIZE: usize = (2 * MAX_SAMPLE_STACK).next_power_of_two();

pub struct Ring {
    data: RingData,
    /// All of these events write to the ring of the first, which always exists.
    counters: Vec<Counter>,
    /// The links that attach the eBPF filter to those events.
    pub filters: Vec<OwnedFd>,
    translator: Translator,
    /// A buffer for joining a record that wraps around the end of the ring.
    whole: Vec<u64>,
    /// For a ring of samples, the memory in which the eBPF filter counts them, and its count when
    /// this ring was created.
    taken: Option<(Arc<Shared>, u64)>,
}

impl Ring {
    /// Maps the ring and starts the events.
    pub fn new(
        counters: Vec<Counter>,
        size: usize,
        translator: Translator,
        counted_in: Option<Arc<Shared>>,
    ) -> io::Result<Self> {
        let taken = counted_in.map(|shared| (shared.clone(), shared.samples_taken(translator.cpu)));
        let (first, others) = counters.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let page = rustix::param::page_size();
        let mut size = size.max(page);
        let data = loop {
            match RingData::new(&first.0, 0, size, true) {
                // Without CAP_IPC_LOCK, a user's rings share a small allowance.
                Err(error)
                    if error.raw_os_error() == Some(libc::EPERM) && size > MIN_SIZE.max(page) =>
                {
                    size /= 2;
                }
                mapped => break mapped?,
            }
        };
        others.iter().try_for_each(|other| other.share_ring_of(first))?;
        counters.iter().try_for_each(|counter| counter.set_enabled(true))?;
        Ok(Self { data, counters, filters: Vec::new(), translator, whole: Vec::new(), taken })
    }

    pub fn holds_samples(&self) -> bool {
        self.translator.class == synthetic_class::SAMPLES
    }

    pub fn set_enabled(&self, enabled: bool) {
        for counter in &self.counters {
            // This fails only if the CPU has gone offline, and then the event has stopped already.
            let _ = counter.set_enabled(enabled);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.records(u64::MAX).next().is_none()
    }

    /// Returns how many samples of the scope have not fitted so far. `tail` is where the unread
    /// records begin.
    ///
    /// The kernel's own counts are too high. The ring's count includes records that are not
    /// samples, and some kernels add the samples that they withhold to the event's count, whether
    /// those were in scope or not.
    fn samples_lost(&self, mut tail: u64) -> Option<u64> {
        let (shared, before) = self.taken.as_ref()?;
        let taken = shared.samples_taken(self.translator.cpu) - before;
        let head = self.data.mapping.word(HEAD).load(Acquire);
        let mut kept = self.translator.samples;
        while let Some((_, record)) = locate(&self.data, tail, head) {
            kept += u64::from(self.data.word(tail).load(Relaxed) as u32 == PERF_RECORD_SAMPLE);
            tail = record.end;
        }
        Some(taken.saturating_sub(kept))
    }

    /// Returns any loss that the ring will not report, because no record came after it. The events
    /// must have been stopped.
    pub fn unreported_loss(&self, now: u64) -> Option<Skipped> {
        let by_kernel = || self.counters.iter().filter_map(|it| Some(it.read().ok()?[1])).sum();
        let tail = self.data.mapping.word(TAIL).load(Relaxed);
        let total = self.samples_lost(tail).unwrap_or_else(by_kernel);
        let mut translator = self.translator.clone();
        translator.max_lost = total;
        let mut discarded = RecordBuffer::with_capacity(0);
        let mut whole = Vec::new();
        for (ts, record) in self.records(u64::MAX) {
            translator.translate(ts, contiguous(&self.data, record, &mut whole), &mut discarded);
        }
        translator.loss_beyond_reported(total, now)
    }

    /// Returns the time and the byte range of each unread record up to the time `until`.
    fn records(&self, until: u64) -> impl Iterator<Item = (u64, std::ops::Range<u64>)> {
        let head = self.data.mapping.word(HEAD).load(Acquire);
        let mut position = self.data.mapping.word(TAIL).load(Relaxed);
        std::iter::from_fn(move || {
            let record = locate(&self.data, position, head).filter(|(ts, _)| *ts <= until)?;
            position = record.1.end;
            Some(record)
        })
    }
}

/// Returns the time and the byte range of the record at `position`, or `None` at the head.
fn locate(data: &RingData, position: u64, head: u64) -> Option<(u64, std::ops::Range<u64>)> {
    if position >= head {
        return None;
    }
    let header = data.word(position).load(Relaxed);
    let end = position + (header >> 48).max(8);
    // A sample has its time after the event's id and the thread's ids. Any other record has it just
    // before the event's id at its end.
    let time = if header as u32 == PERF_RECORD_SAMPLE { position + 24 } else { end - 16 };
    Some((data.word(time).load(Relaxed), position..end))
}

/// Returns an upper bound on a record's size after translation: its original size, minus the unused
/// part of a sample's space for the stack, plus the largest header.
fn translated_size(data: &RingData, record: &std::ops::Range<u64>) -> usize {
    let size = (record.end - record.start) as usize;
    // Only a sample with a stack is this long. Its last word is the number of bytes that the kernel
    // could copy.
    let used = size.checked_sub(MAX_SAMPLE_STACK).map_or(size, |rest| {
        rest + MAX_SAMPLE_STACK
            .min(data.word(record.end - 8).load(Relaxed) as usize)
            .next_multiple_of(8)
    });
    used + size_of::<StackRecord>()
}

fn contiguous<'a>(
    data: &'a RingData,
    record: std::ops::Range<u64>,
    whole: &'a mut Vec<u64>,
) -> &'a [u64] {
    // SAFETY: the record lies before the head, and the tail moves past it only after its use.
    match unsafe { data.slices(record) } {
        [record, []] => record,
        [start, end] => {
            whole.clear();
            whole.extend_from_slice(start);
            whole.extend_from_slice(end);
            whole
        }
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.counters[0].0.as_fd()
    }
}

impl RecordStream for Ring {
    fn cpu(&self) -> u32 {
        self.translator.cpu
    }

    fn backlog(&self, until: u64, enough: usize) -> Backlog {
        let mut bytes = 0;
        for (_, record) in self.records(until) {
            bytes += translated_size(&self.data, &record);
            if bytes > enough {
                break;
            }
        }
        Backlog { bytes, blocked_after: None }
    }

    fn drain(&mut self, until: u64, out: &mut RecordBuffer) {
        let head = self.data.mapping.word(HEAD).load(Acquire);
        let mut tail = self.data.mapping.word(TAIL).load(Relaxed);
        while let Some((ts, record)) = locate(&self.data, tail, head) {
            if ts > until || translated_size(&self.data, &record) > out.free_bytes() {
                break;
            }
            if self.data.word(tail).load(Relaxed) as u32 == PERF_RECORD_LOST {
                self.translator.max_lost = self.samples_lost(tail).unwrap_or(u64::MAX);
            }
            tail = record.end;
            self.translator.translate(ts, contiguous(&self.data, record, &mut self.whole), out);
        }
        // Release keeps the reads of the records before this store. It pairs with the kernel's
        // branch on the tail in `perf_output_begin`, so the kernel cannot overwrite a record that
        // is still being read.
        self.data.mapping.word(TAIL).store(tail, Release);
    }
}
