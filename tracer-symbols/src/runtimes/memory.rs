//! Reads a traced process's memory, as it is some time after the stack was copied.

use bytemuck::Pod;

pub(crate) trait Memory {
    /// Fills `to`. Returns `None` if any of it is not mapped, if the process has gone, or if one stack
    /// has read too much.
    fn read(&mut self, address: u64, to: &mut [u8]) -> Option<()>;
}

impl dyn Memory + '_ {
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
