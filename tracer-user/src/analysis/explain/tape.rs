//! Turns a sequence of any length around, in little memory.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use bytemuck::Pod;

/// How many items stay in memory. The rest go to a file that has no name.
const BLOCK: usize = if cfg!(test) { 4 } else { 1 << 18 };
const NO_ROOM: &str = "cannot use a temporary file; set TMPDIR to a directory with room";

pub struct Tape<T> {
    latest: Vec<T>,
    file: Option<File>,
    blocks: u64,
}

impl<T: Pod> Tape<T> {
    const BYTES: u64 = (BLOCK * size_of::<T>()) as u64;

    pub fn new() -> Self {
        Self { latest: Vec::new(), file: None, blocks: 0 }
    }

    pub fn push(&mut self, item: T) -> Result<()> {
        if self.latest.len() == BLOCK {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile().context(NO_ROOM)?),
            };
            let bytes = bytemuck::cast_slice(&self.latest);
            file.write_all_at(bytes, self.blocks * Self::BYTES).context(NO_ROOM)?;
            self.blocks += 1;
            self.latest.clear();
        }
        self.latest.push(item);
        Ok(())
    }

    pub fn last(&mut self) -> Result<Option<&mut T>> {
        if let Some(file) = self.file.as_ref().filter(|_| self.latest.is_empty() && self.blocks > 0)
        {
            self.blocks -= 1;
            self.latest.resize(BLOCK, T::zeroed());
            let bytes = bytemuck::cast_slice_mut(&mut self.latest);
            file.read_exact_at(bytes, self.blocks * Self::BYTES).context(NO_ROOM)?;
        }
        Ok(self.latest.last_mut())
    }

    pub fn pop_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Result<Option<T>> {
        self.last()?;
        Ok(self.latest.pop_if(|item| wanted(item)))
    }
}
