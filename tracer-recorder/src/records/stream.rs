//! The interface through which rings and queues are drained.

use super::RecordBuffer;

/// A ring or a queue that yields records in time order. A record whose writer was interrupted may
/// be slightly out of order.
pub trait RecordStream {
    /// Returns the CPU whose ring this is. The value is meaningless for records that belong to no
    /// CPU.
    fn cpu(&self) -> u32;

    /// Measures the unread records up to the time `until`, without consuming them. It stops
    /// counting once they exceed `enough` bytes.
    fn backlog(&self, until: u64, enough: usize) -> Backlog;

    /// Moves the records up to the time `until` to `out`, as far as they fit. It may leave those
    /// that have arrived since the last call of [`Self::backlog`].
    fn drain(&mut self, until: u64, out: &mut RecordBuffer);
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    /// An upper bound on the space that the records will take in a [`RecordBuffer`].
    pub bytes: usize,
    /// A record after this time is still being written, so the records behind it cannot be read
    /// yet.
    pub blocked_after: Option<u64>,
}
