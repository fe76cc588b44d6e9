//! Reads a traced process's memory, as it is some time after the stack was copied.

use bytemuck::Pod;
use tracer_format::schema::Nanos;

#[derive(Clone, Copy, Default)]
pub(crate) struct Times {
    /// When the stack was copied.
    pub stack: Nanos,
    pub now: Nanos,
}

pub(crate) trait Memory {
    /// Fills `to`. Returns `None` if any of it is not mapped, if the process has gone, or if one stack
    /// has read too much.
    fn read(&mut self, address: u64, to: &mut [u8]) -> Option<()>;

    /// Reads the word at each address as it is now, past any cache, in about the time of one read. A word
    /// is `None` if it is not mapped, and the whole if the process cannot be read.
    fn read_now(&mut self, addresses: &[u64]) -> Option<Vec<Option<u64>>> {
        let mut word = [0; 8];
        let read = |&address| self.read(address, &mut word).map(|()| u64::from_ne_bytes(word));
        Some(addresses.iter().map(read).collect())
    }

    /// Returns a way to run jobs where reads are direct. Without one, a job reads from this memory.
    fn direct(&mut self) -> Option<&mut dyn Direct> {
        None
    }

    /// Memory that never changes needs no times.
    fn times(&self) -> Times {
        Times::default()
    }
}

pub(crate) type Job = Box<dyn FnOnce(&mut dyn Memory) + Send>;

pub(crate) trait Direct {
    /// Returns `None` if the job took too long, or what it read was not of the stack's program.
    fn run_job(&mut self, job: Job) -> Option<()>;
}

impl dyn Memory + '_ {
    /// Runs a job that follows pointers through many pages, in about the time of one read. It sees the
    /// memory as it is now.
    pub(crate) fn chase<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&mut dyn Memory) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let Some(direct) = self.direct() else { return job(self) };
        let (reply, result) = crossbeam_channel::bounded(1);
        direct.run_job(Box::new(move |memory| _ = reply.send(job(memory))))?;
        result.try_recv().ok()?
    }

    pub(crate) fn get<T: Pod>(&mut self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.read(address, bytemuck::bytes_of_mut(&mut value))?;
        Some(value)
    }

    /// The caller must bound `len`, since that much is allocated.
    pub(crate) fn bytes(&mut self, address: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read(address, &mut bytes)?;
        Some(bytes)
    }
}
