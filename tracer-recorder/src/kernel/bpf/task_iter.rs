//! Reads the output of a BPF task iterator, in which each record follows its length.

use std::fs::File;
use std::io::{ErrorKind, Read};

use anyhow::{Context, Result};

use crate::records::Queue;

pub struct TaskIterReader(pub(super) File);

pub struct TaskIterOutput(Vec<u8>);

impl TaskIterReader {
    /// Runs the iterator and collects at most `limit` bytes. The limit may cut the last record
    /// short.
    pub fn read(self, limit: u64) -> Result<TaskIterOutput> {
        let mut reader = self.0.take(limit);
        let mut output = Vec::new();
        // `bpf_seq_read` returns EAGAIN after a million steps without output, and continues at the
        // next read.
        while let Err(error) = reader.read_to_end(&mut output) {
            if error.kind() != ErrorKind::WouldBlock {
                return Err(error).context("cannot list tasks");
            }
        }
        Ok(TaskIterOutput(output))
    }
}

impl TaskIterOutput {
    /// Returns the records that are complete.
    pub fn records(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (len, after) = rest.split_first_chunk()?;
            let (record, after) = after.split_at_checked(u64::from_ne_bytes(*len) as usize)?;
            rest = after;
            Some(record)
        })
    }

    /// Adds the complete records to a queue, and returns whether all of them were complete.
    pub fn add_to(&self, queue: &mut Queue) -> bool {
        let added = self.records().inspect(|record| queue.push_bytes(record, &[]));
        added.map(|record| size_of::<u64>() + record.len()).sum::<usize>() == self.0.len()
    }
}
