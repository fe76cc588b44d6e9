//! Bounds how much one stack reads, and with that the work on what is read.

use crate::runtimes::{Memory, Times};

const MAX_BYTES: usize = 16 << 20;
/// A read counts as at least this many bytes, and a job on the worker as that many.
const READ_BYTES: usize = 128;
const JOB_BYTES: usize = 16 << 10;

pub(super) struct Metered<'a> {
    pub memory: &'a mut dyn Memory,
    pub bytes_read: &'a mut usize,
}

impl Metered<'_> {
    fn charge(&mut self, bytes: usize) -> Option<()> {
        *self.bytes_read += bytes;
        (*self.bytes_read <= MAX_BYTES).then_some(())
    }

    /// Runs a job that follows pointers, and counts its reads too.
    pub(super) fn chase<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&mut dyn Memory) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        self.charge(JOB_BYTES)?;
        let mut bytes_read = *self.bytes_read;
        let (result, bytes_read) = self.memory.chase(move |memory| {
            Some((job(&mut Metered { memory, bytes_read: &mut bytes_read }), bytes_read))
        })?;
        *self.bytes_read = bytes_read;
        result
    }
}

impl Memory for Metered<'_> {
    fn read(&mut self, address: u64, to: &mut [u8]) -> Option<()> {
        self.charge(to.len().max(READ_BYTES))?;
        self.memory.read(address, to)
    }

    fn read_now(&mut self, addresses: &[u64]) -> Option<Vec<Option<u64>>> {
        self.memory.read_now(addresses)
    }

    fn times(&self) -> Times {
        self.memory.times()
    }
}
