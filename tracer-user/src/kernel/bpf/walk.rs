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
    /// Adds the records that are whole, and says whether all were.
    pub fn add_to(&self, queue: &mut Queue) -> bool {
        let mut rest = &self.0[..];
        while let Some((len, after)) = rest.split_first_chunk()
            && let Some((record, after)) = after.split_at_checked(u64::from_ne_bytes(*len) as usize)
        {
            queue.push_bytes(record, &[]);
            rest = after;
        }
        rest.is_empty()
    }
}
