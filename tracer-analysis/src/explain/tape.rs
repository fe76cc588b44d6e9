//! Turns a sequence of any length around, in little memory.

use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use bytemuck::Pod;
use crossbeam_channel::{Receiver, Sender, bounded};

use tracer_format::schema::Nanos;

/// How many items stay in memory. The rest go to a file that has no name.
const BLOCK: usize = if cfg!(test) { 4 } else { 1 << 14 };
const NO_ROOM: &str = "cannot use a temporary file; set TMPDIR to a directory with room";

/// Nothing may be pushed once a block has come back from the file.
pub struct Tape<T> {
    latest: Vec<T>,
    /// To the thread that has the file. Once this is closed, the blocks come back.
    stored: Option<Sender<Vec<T>>>,
    loaded: Option<Receiver<std::io::Result<Vec<T>>>>,
}

impl<T: Pod + Send> Tape<T> {
    pub fn new() -> Self {
        Self { latest: Vec::new(), stored: None, loaded: None }
    }

    #[inline]
    pub fn push(&mut self, item: T) -> Result<()> {
        if self.latest.len() == BLOCK {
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
            let work = move || keep(coming, &going).map_err(|error| going.send(Err(error)));
            std::thread::Builder::new().name("tracer-tape".into()).spawn(work)?;
            (self.stored, self.loaded) = (Some(stored), Some(loaded));
        }
        let block = std::mem::replace(&mut self.latest, Vec::with_capacity(BLOCK));
        match self.stored.as_ref().map(|stored| stored.send(block)) {
            Some(Ok(())) => Ok(()),
            // The cause comes in place of a block.
            _ => self.load().and(Err(anyhow::anyhow!(NO_ROOM))),
        }
    }

    /// Puts the last block of the file before those in memory.
    #[cold]
    fn load(&mut self) -> Result<()> {
        self.stored = None;
        if let Some(Ok(block)) = self.loaded.as_ref().map(Receiver::recv) {
            let later = std::mem::replace(&mut self.latest, block.context(NO_ROOM)?);
            self.latest.extend(later);
        }
        Ok(())
    }
}

fn keep<T: Pod>(
    coming: Receiver<Vec<T>>,
    going: &Sender<std::io::Result<Vec<T>>>,
) -> std::io::Result<()> {
    let (file, bytes, mut end) = (tempfile::tempfile()?, (BLOCK * size_of::<T>()) as u64, 0);
    for block in coming {
        file.write_all_at(bytemuck::cast_slice(&block), end)?;
        end += bytes;
    }
    while let Some(start) = end.checked_sub(bytes) {
        let mut block = vec![T::zeroed(); BLOCK];
        file.read_exact_at(bytemuck::cast_slice_mut(&mut block), start)?;
        // Another tape can then fill the same pages.
        file.set_len(start)?;
        end = if going.send(Ok(block)).is_ok() { start } else { 0 };
    }
    Ok(())
}

pub trait Timed: Pod + Send {
    fn time(&self) -> Nanos;
}

/// Gives the latest first. Its memory grows with the items that were pushed late, or with all that
/// follow one that was pushed early. Nothing may be pushed after the first pop.
pub struct SortingTape<T> {
    tape: Tape<T>,
    /// For each block in the file, the latest time up to its end.
    ceilings: Vec<Nanos>,
    is_sorted: bool,
}

impl<T: Timed> SortingTape<T> {
    pub fn new() -> Self {
        Self { tape: Tape::new(), ceilings: Vec::new(), is_sorted: false }
    }

    #[inline]
    pub fn push(&mut self, item: T) -> Result<()> {
        if self.tape.latest.len() == BLOCK {
            let times = self.tape.latest.iter().map(T::time);
            self.ceilings.extend(times.chain(self.ceilings.last().copied()).max());
        }
        self.tape.push(item)
    }

    #[inline]
    pub fn pop_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Result<Option<T>> {
        while !self.is_sorted
            || self.tape.latest.last().map(T::time) < self.ceilings.last().copied()
        {
            if std::mem::replace(&mut self.is_sorted, true) {
                self.ceilings.pop();
                self.tape.load()?;
            }
            self.tape.latest.sort_by_key(T::time);
        }
        Ok(self.tape.latest.pop_if(|item| wanted(item)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    impl Timed for Nanos {
        fn time(&self) -> Nanos {
            *self
        }
    }

    proptest! {
        #[test]
        fn any_order_comes_back_sorted(mut times in prop::collection::vec(0..50i64, 0..400)) {
            let mut tape = SortingTape::new();
            times.iter().for_each(|&time| tape.push(time).unwrap());
            times.sort_by(|a, b| b.cmp(a));
            let found = std::iter::from_fn(|| tape.pop_if(|_| true).unwrap());
            prop_assert_eq!(Vec::from_iter(found), times);
        }
    }
}
