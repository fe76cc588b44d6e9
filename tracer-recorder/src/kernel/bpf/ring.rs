//! Reads one CPU's BPF ring buffer, following the protocol of the kernel's `kernel/bpf/ringbuf.c`.
//!
//! The kernel writes a record in two steps. It *reserves* the record by writing a header with the
//! busy bit and advancing the producer position, and it *commits* the record by clearing that bit.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::sys;
use crate::kernel::mapping::{Mapping, RingData, load_acquire};
use crate::records::{Backlog, RecordBuffer, RecordStream};

/// This bit is set in a record's header until the record is committed. The discard bit is not
/// checked, because the eBPF programs never discard a record.
const BUSY: u64 = 1 << 31;

pub struct Ring {
    cpu: u32,
    fd: OwnedFd,
    consumer: Mapping,
    /// The mapping begins with the page that holds the producer position. It is read-only.
    data: RingData,
}

impl Ring {
    pub fn new(cpu: u32, size: u32) -> io::Result<Self> {
        let fd = sys::create_ring(size)?;
        let page = rustix::param::page_size();
        let consumer = Mapping::new(&fd, 0, page, true)?;
        let data = RingData::new(&fd, page, size as usize, false)?;
        Ok(Self { cpu, fd, consumer, data })
    }

    /// Measures the committed records up to the time `until`. It stops at the first record that
    /// ends past `enough` bytes, which is included only if `overshoot` is set.
    fn scan(&self, until: u64, enough: usize, overshoot: bool) -> Backlog {
        // Relaxed is enough, because only this thread writes the consumer position.
        let start = self.consumer.word(0).load(Relaxed);
        // This pairs with the `smp_store_release` of the position in `__bpf_ringbuf_reserve`. Every
        // header before `end` is then visible, and is not left over from the ring's previous lap.
        let end = load_acquire(self.data.mapping.word(0));
        let mut bytes = 0;
        let mut latest = 0;
        while start + (bytes as u64) < end {
            let position = start + bytes as u64;
            // This pairs with the `xchg` in `bpf_ringbuf_commit`. If the busy bit is clear, the
            // record's bytes are visible, so its time can be read with a Relaxed load.
            let header = load_acquire(self.data.word(position));
            if header & BUSY != 0 {
                return Backlog { bytes, blocked_after: Some(latest) };
            }
            latest = self.data.word(position + 8).load(Relaxed);
            let size = RecordBuffer::words_for(header as u32 as usize) * 8;
            if latest > until || (bytes + size > enough && !overshoot) || bytes > enough {
                break;
            }
            bytes += size;
        }
        Backlog { bytes, blocked_after: None }
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl RecordStream for Ring {
    fn cpu(&self) -> u32 {
        self.cpu
    }

    fn backlog(&self, until: u64, enough: usize) -> Backlog {
        self.scan(until, enough, true)
    }

    fn drain(&mut self, until: u64, out: &mut RecordBuffer) {
        let start = self.consumer.word(0).load(Relaxed);
        let end = start + self.scan(until, out.free_bytes(), false).bytes as u64;
        // SAFETY: the scan saw that these records are committed, and they are only released to the
        // kernel below.
        for part in unsafe { self.data.slices(start..end) } {
            out.extend(part);
        }
        // Release keeps the reads above before this store. It pairs with the `smp_load_acquire` in
        // `__bpf_ringbuf_reserve`, so the kernel cannot overwrite a record that is still being
        // copied.
        self.consumer.word(0).store(end, Release);
    }
}
