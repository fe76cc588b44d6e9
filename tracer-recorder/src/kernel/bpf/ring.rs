//! Reading one CPU's BPF ring, by the rules in `kernel/bpf/ringbuf.c`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sys;
use crate::kernel::mapping::{Mapping, RingData};
use crate::records::{Backlog, RecordBuffer, RecordStream};

/// In a record's header while it is being written. The programs never discard one.
const BUSY: u64 = 1 << 31;

pub struct Ring {
    cpu: u32,
    fd: OwnedFd,
    consumer: Mapping,
    /// After the page with the producer's position.
    data: RingData,
}

impl Ring {
    pub fn new(cpu: u32, size: u32) -> io::Result<Self> {
        let (fd, page) = (sys::create_ring(size)?, rustix::param::page_size());
        let consumer = Mapping::new(&fd, 0, page, true)?;
        let data = RingData::new(&fd, page, size as usize, false)?;
        Ok(Self { cpu, fd, consumer, data })
    }

    /// The whole records up to `until`, until one ends past `enough` bytes; that one counts too if
    /// `overshoot` is set.
    fn scan(&self, until: u64, enough: usize, overshoot: bool) -> Backlog {
        let start = self.consumer.word(0).load(Relaxed);
        let end = self.data.mapping.word(0).load(Acquire);
        let (mut bytes, mut latest) = (0, 0);
        while start + (bytes as u64) < end {
            let position = start + bytes as u64;
            let header = self.data.word(position).load(Acquire);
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
        let end = start + self.scan(until, out.room(), false).bytes as u64;
        // SAFETY: the scan saw these records committed, and they are handed back only below.
        for part in unsafe { self.data.stretch(start..end) } {
            out.extend(part);
        }
        self.consumer.word(0).store(end, Release);
    }
}
