//! Finds the TLS records in one direction of a socket, so that plaintext can be matched with the
//! record that carried it.

use std::collections::VecDeque;

use super::caller::Caller;
use super::order::ahead;
use crate::records::Transfer;

const HEADER: u32 = 5;
const APPLICATION_DATA: u8 = 23;
/// The most plaintext that one record holds.
pub const MAX_PLAINTEXT: u32 = 1 << 14;
/// What a record's size exceeds its plaintext by: with ChaCha20 in TLS 1.2, in TLS 1.3, and with
/// AES-GCM in TLS 1.2.
const OVERHEADS: [u32; 3] = [16, 17, 24];
const MAX_KEPT: usize = 16;

pub struct Record {
    size: u32,
    /// The call that moved its first byte, with the position and the arrival of that byte.
    pub transfer: Transfer,
    pub caller: Caller,
}

#[derive(Default)]
pub struct Records {
    /// Where the next header is, if that is known.
    next: Option<u32>,
    /// The latest records of data whose plaintext has not been seen.
    unmatched: VecDeque<Record>,
}

/// Returns the least number of bytes that so much plaintext takes on a socket.
pub fn encrypted_len(len: u32) -> u64 {
    u64::from(len) + u64::from(len.div_ceil(MAX_PLAINTEXT) * (HEADER + OVERHEADS[0]))
}

impl Record {
    /// Returns whether plaintext of that length would begin with this record.
    fn fits(&self, len: u32) -> bool {
        OVERHEADS.contains(&self.size.wrapping_sub(len.min(MAX_PLAINTEXT)))
    }
}

impl Records {
    pub fn observe(&mut self, transfer: &Transfer, caller: &Caller, bytes: &[u8]) {
        let start = transfer.position.wrapping_add(transfer.skipped as u32);
        // If a header was missed, one may begin with this call.
        let mut next = self.next.filter(|&next| ahead(next, start) >= 0).unwrap_or(start);
        while let Some(rest @ [_, ..]) = bytes.get(next.wrapping_sub(start) as usize..) {
            let &[kind @ 20..=APPLICATION_DATA, 3, 0..=4, high, low, ..] = rest else {
                return self.next = None;
            };
            let size = u16::from_be_bytes([high, low]).into();
            if kind == APPLICATION_DATA {
                let is_first = next == transfer.position;
                let arrived_at =
                    if is_first { transfer.arrived_at } else { transfer.last_arrived_at };
                let transfer = Transfer { position: next, arrived_at, ..*transfer };
                self.unmatched.drain(..self.unmatched.len().saturating_sub(MAX_KEPT - 1));
                self.unmatched.push_back(Record { size, transfer, caller: *caller });
            }
            next = next.wrapping_add(HEADER + size);
        }
        self.next = Some(next);
    }

    /// Returns whether a record fits plaintext of that length, of those from the position `from` on.
    pub fn has(&self, len: u32, from: Option<u32>) -> bool {
        let is_new = |it: &Record| from.is_none_or(|from| ahead(it.transfer.position, from) >= 0);
        self.unmatched.iter().any(|record| record.fits(len) && is_new(record))
    }

    /// Takes the record with which plaintext of that length begins. If the plaintext `may_be_part`
    /// of a record, only the oldest is considered.
    pub fn take(&mut self, len: u32, may_be_part: bool) -> Option<Record> {
        let found = self.unmatched.iter().position(|record| record.fits(len));
        let record = found
            .filter(|&index| index == 0 || !may_be_part)
            .and_then(|index| self.unmatched.drain(..=index).next_back());
        if record.is_none() || len > MAX_PLAINTEXT {
            // It is no longer known which records have been read, and none must be matched twice.
            self.clear();
        }
        record
    }

    pub fn clear(&mut self) {
        self.unmatched.clear();
    }

    pub fn heap_bytes(&self) -> usize {
        self.unmatched.capacity() * size_of::<Record>()
    }
}
