//! Reading what a task iterator writes: records, each after its length.

use std::fs::File;
use std::io::{ErrorKind, Read};

use anyhow::{Context, Result};

use crate::records::Queue;

pub struct Walk(pub(super) File);

pub struct Walked(Vec<u8>);

impl Walk {
    /// Up to about so many bytes.
    pub fn read(self, limit: u64) -> Result<Walked> {
        let (mut walk, mut output) = (self.0.take(limit), Vec::new());
        // `bpf_seq_read` gives up after a million silent steps, and goes on at the next read.
        while let Err(error) = walk.read_to_end(&mut output) {
            if error.kind() != ErrorKind::WouldBlock {
                return Err(error).context("cannot list tasks");
            }
        }
        Ok(Walked(output))
    }
}

impl Walked {
    /// Those that are whole.
    pub fn records(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (len, after) = rest.split_first_chunk()?;
            let (record, after) = after.split_at_checked(u64::from_ne_bytes(*len) as usize)?;
            rest = after;
            Some(record)
        })
    }

    /// Adds the records that are whole, and says whether all were.
    pub fn add_to(&self, queue: &mut Queue) -> bool {
        let added = self.records().inspect(|record| queue.push_bytes(record, &[]));
        added.map(|record| size_of::<u64>() + record.len()).sum::<usize>() == self.0.len()
    }
}
