//! Sorts a table that is nearly in order, in little memory, by reading it twice.
//!
//! Rows are written in the order in which they end, so when they are sorted by any other time, only
//! the few that lasted long are far from their place. The first pass collects those late rows. The
//! second pass sorts the rest block by block, and merges the late ones in.

use std::iter;

use anyhow::Result;

const BLOCK: usize = if cfg!(test) { 8 } else { 1 << 16 };

/// Tells which rows are late: those that are less than the greatest row before the previous block.
struct Watermark<T> {
    /// The greatest row before the previous block.
    level: Option<T>,
    /// The greatest row before the current block.
    next: Option<T>,
    /// The greatest row so far.
    greatest: Option<T>,
    rows: usize,
}

impl<T: Ord + Copy> Watermark<T> {
    fn new() -> Self {
        Self { level: None, next: None, greatest: None, rows: 0 }
    }

    /// Moves the watermark past `row`, and returns whether the row is late.
    fn is_late(&mut self, row: T) -> bool {
        let late = self.level.is_some_and(|level| row < level);
        self.greatest = self.greatest.max(Some(row));
        self.rows += 1;
        if self.rows.is_multiple_of(BLOCK) {
            (self.level, self.next) = (self.next, self.greatest);
        }
        late
    }
}

/// Returns the rows of `read` in order. `read` is called twice, and must give the same rows both
/// times. Input in any order is sorted correctly, but a shuffled table ends up in memory whole.
pub fn sorted<T: Ord + Copy, I: Iterator<Item = Result<T>>>(
    read: impl Fn() -> I,
) -> Result<Sorted<T, impl Iterator<Item = Result<T>>>> {
    let mut watermark = Watermark::new();
    let mut late = Vec::new();
    for row in read() {
        let row = row?;
        late.extend(watermark.is_late(row).then_some(row));
    }
    late.sort_unstable_by(|a, b| b.cmp(a));

    let mut rows = read();
    let mut watermark = Watermark::new();
    let mut ended = false;
    let mut buffered = Vec::new();
    let mut ready = Vec::new().into_iter();
    let rows = iter::from_fn(move || {
        while ready.len() == 0 && !ended {
            let before = watermark.rows;
            for row in rows.by_ref().take(BLOCK) {
                match row {
                    Ok(row) => buffered.extend((!watermark.is_late(row)).then_some(row)),
                    Err(error) => return Some(Err(error)),
                }
            }
            ended = watermark.rows - before < BLOCK;
            let is_due = |row: &T| ended || Some(*row) <= watermark.level;
            buffered.extend(iter::from_fn(|| late.pop_if(|row| is_due(row))));
            buffered.sort();
            let rest = buffered.split_off(buffered.partition_point(is_due));
            ready = std::mem::replace(&mut buffered, rest).into_iter();
        }
        ready.next().map(Ok)
    });
    Ok(in_stored_order(rows))
}

/// Returns the rows in their stored order, for a caller that can detect whether that order was good
/// enough.
pub fn in_stored_order<T, I: Iterator<Item = Result<T>>>(rows: I) -> Sorted<T, I> {
    Sorted { rows, peeked: None }
}

/// A stream of rows that can fail, with one row of lookahead.
pub struct Sorted<T, I> {
    rows: I,
    peeked: Option<T>,
}

impl<T, I: Iterator<Item = Result<T>>> Sorted<T, I> {
    #[expect(clippy::should_implement_trait, reason = "the `Result` is outermost, to suit `?`")]
    pub fn next(&mut self) -> Result<Option<T>> {
        self.next_if(|_| true)
    }

    pub fn peek(&mut self) -> Result<Option<T>>
    where
        T: Copy,
    {
        // Refusing the next row leaves it in `peeked`.
        self.next_if(|_| false)?;
        Ok(self.peeked)
    }

    #[inline]
    pub fn next_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Result<Option<T>> {
        if self.peeked.is_none() {
            self.peeked = self.rows.next().transpose()?;
        }
        Ok(self.peeked.take_if(|row| wanted(row)))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_order_is_sorted(mut rows in prop::collection::vec(0..50, 0..100)) {
            let mut stream = sorted(|| rows.clone().into_iter().map(Ok)).unwrap();
            let found: Vec<_> = iter::from_fn(|| stream.next().unwrap()).collect();
            drop(stream);
            rows.sort_unstable();
            prop_assert_eq!(found, rows);
        }
    }

    #[test]
    fn a_row_that_comes_last_does_not_delay_the_rest() {
        let read = Cell::new(0);
        let rows = || (1..1000).chain([0]).inspect(|_| read.set(read.get() + 1)).map(Ok);
        let mut stream = sorted(rows).unwrap();
        read.set(0);
        for expected in 0..1000 {
            assert_eq!(stream.next().unwrap(), Some(expected));
            assert!(read.get() <= expected + 2 * BLOCK);
        }
    }
}
