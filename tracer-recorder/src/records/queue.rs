//! An in-memory stream of records that the recorder fills itself.

use bytemuck::NoUninit;

use super::buffer::{Records, append};
use super::{Backlog, RecordBuffer, RecordStream};

#[derive(Default)]
pub struct Queue {
    cpu: u32,
    words: Vec<u64>,
    drained: usize,
}

impl Queue {
    pub fn of_cpu(cpu: u32) -> Self {
        Self { cpu, ..Self::default() }
    }

    pub fn push<T: NoUninit>(&mut self, record: &T) {
        self.push_bytes(bytemuck::bytes_of(record), &[]);
    }

    pub fn push_bytes(&mut self, head: &[u8], tail: &[u8]) {
        append(&mut self.words, head, tail);
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// Returns the size of each record up to the time `until`, in words.
    fn sizes(&self, until: u64) -> impl Iterator<Item = usize> {
        Records(&self.words[self.drained..])
            .take_while(move |(ts, _)| *ts <= until)
            .map(|(_, record)| RecordBuffer::words_for(record.len()))
    }
}

impl RecordStream for Queue {
    fn cpu(&self) -> u32 {
        self.cpu
    }

    fn backlog(&self, until: u64, enough: usize) -> Backlog {
        let mut bytes = 0;
        for words in self.sizes(until) {
            bytes += words * 8;
            if bytes > enough {
                break;
            }
        }
        Backlog { bytes, blocked_after: None }
    }

    fn drain(&mut self, until: u64, out: &mut RecordBuffer) {
        let mut taken = 0;
        for words in self.sizes(until) {
            if (taken + words) * 8 > out.free_bytes() {
                break;
            }
            taken += words;
        }
        out.extend(&self.words[self.drained..][..taken]);
        self.drained += taken;
        if self.drained == self.words.len() {
            // The memory is freed, because a task scan of a large host makes the queue large.
            *self = Self::of_cpu(self.cpu);
        }
    }
}
