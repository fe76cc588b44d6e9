//! Stacks that spill to a temporary file, to reverse a sequence of any length in little memory.

use std::io::{Read, Seek, SeekFrom, Write};

use anyhow::{Context, Result};
use bytemuck::Pod;
use crossbeam_channel::{Receiver, Sender, bounded};

use tracer_format::schema::Nanos;

/// The number of items that stay in memory. The rest go to an unnamed file.
const BLOCK_LEN: usize = if cfg!(test) { 4 } else { 1 << 14 };
const NO_SPACE: &str = "cannot use a temporary file; set TMPDIR to a directory with room";

/// A stack whose older blocks are in a file. Nothing may be pushed once a block has been loaded
/// back.
pub struct SpillStack<T> {
    latest: Vec<T>,
    /// Sends blocks to the thread that owns the file. Once this channel is closed, that thread
    /// sends them back through `loaded`.
    stored: Option<Sender<Vec<T>>>,
    loaded: Option<Receiver<std::io::Result<Vec<T>>>>,
}

impl<T: Pod + Send> SpillStack<T> {
    pub fn new() -> Self {
        Self { latest: Vec::new(), stored: None, loaded: None }
    }

    #[inline]
    pub fn push(&mut self, item: T) -> Result<()> {
        if self.latest.len() == BLOCK_LEN {
            self.store()?;
        }
        self.latest.push(item);
        Ok(())
    }

    #[inline]
    pub fn last(&mut self) -> Result<Option<&mut T>> {
        if self.latest.is_empty() {
            self.load()?;
        }
        Ok(self.latest.last_mut())
    }

    pub fn pop(&mut self) -> Result<Option<T>> {
        self.last()?;
        Ok(self.latest.pop())
    }

    #[cold]
    fn store(&mut self) -> Result<()> {
        if self.loaded.is_none() {
            let ((stored, coming), (going, loaded)) = (bounded(2), bounded(2));
            let work = move || spill_blocks(coming, &going).map_err(|error| going.send(Err(error)));
            std::thread::Builder::new().name("tracer-spill".into()).spawn(work)?;
            (self.stored, self.loaded) = (Some(stored), Some(loaded));
        }
        let block = std::mem::replace(&mut self.latest, Vec::with_capacity(BLOCK_LEN));
        match self.stored.as_ref().map(|stored| stored.send(block)) {
            Some(Ok(())) => Ok(()),
            // The thread has failed, and sends its error in place of a block.
            _ => self.load().and(Err(anyhow::anyhow!(NO_SPACE))),
        }
    }

    /// Loads the last block of the file, and puts it before the items in memory.
    #[cold]
    fn load(&mut self) -> Result<()> {
        self.stored = None;
        if let Some(Ok(block)) = self.loaded.as_ref().map(Receiver::recv) {
            let later = std::mem::replace(&mut self.latest, block.context(NO_SPACE)?);
            self.latest.extend(later);
        }
        Ok(())
    }
}

/// Writes the blocks that are `coming` to a file, and then sends them back in reverse order.
fn spill_blocks<T: Pod>(
    coming: Receiver<Vec<T>>,
    going: &Sender<std::io::Result<Vec<T>>>,
) -> std::io::Result<()> {
    let mut file = tempfile::tempfile()?;
    let bytes = (BLOCK_LEN * size_of::<T>()) as u64;
    let mut end = 0;
    for block in coming {
        file.write_all(bytemuck::cast_slice(&block))?;
        end += bytes;
    }
    while let Some(start) = end.checked_sub(bytes) {
        let mut block = vec![T::zeroed(); BLOCK_LEN];
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(bytemuck::cast_slice_mut(&mut block))?;
        // Truncating frees the pages, so that another stack can use them.
        file.set_len(start)?;
        end = if going.send(Ok(block)).is_ok() { start } else { 0 };
    }
    Ok(())
}

pub trait Timed: Pod + Send {
    fn time(&self) -> Nanos;
}

/// A stack that pops its latest item first, whatever the order of the pushes. Nothing may be pushed
/// after the first pop.
///
/// Its memory grows with the items that were pushed late, or with all that follow one that was
/// pushed early.
pub struct SortingSpillStack<T> {
    stack: SpillStack<T>,
    /// For each block in the file: the latest time in that block or any before it.
    ceilings: Vec<Nanos>,
    is_sorted: bool,
}

impl<T: Timed> SortingSpillStack<T> {
    pub fn new() -> Self {
        Self { stack: SpillStack::new(), ceilings: Vec::new(), is_sorted: false }
    }

    #[inline]
    pub fn push(&mut self, item: T) -> Result<()> {
        if self.stack.latest.len() == BLOCK_LEN {
            let times = self.stack.latest.iter().map(T::time);
            self.ceilings.extend(times.chain(self.ceilings.last().copied()).max());
        }
        self.stack.push(item)
    }

    #[inline]
    pub fn pop_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Result<Option<T>> {
        while !self.is_sorted
            || self.stack.latest.last().map(T::time) < self.ceilings.last().copied()
        {
            if std::mem::replace(&mut self.is_sorted, true) {
                self.ceilings.pop();
                self.stack.load()?;
            }
            self.stack.latest.sort_by_key(T::time);
        }
        Ok(self.stack.latest.pop_if(|item| wanted(item)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::script::quick_or_wide;

    impl Timed for Nanos {
        fn time(&self) -> Nanos {
            *self
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(quick_or_wide(64, 256)))]

        #[test]
        fn any_order_comes_back_sorted(mut times in prop::collection::vec(0..50i64, 0..400)) {
            let mut stack = SortingSpillStack::new();
            times.iter().for_each(|&time| stack.push(time).unwrap());
            times.sort_by(|a, b| b.cmp(a));
            let found = std::iter::from_fn(|| stack.pop_if(|_| true).unwrap());
            prop_assert_eq!(Vec::from_iter(found), times);
        }
    }
}
