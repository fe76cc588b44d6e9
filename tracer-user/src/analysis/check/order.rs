//! Sorts a table that can be read twice, holding only the rows that are out of order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter;

use anyhow::Result;

const CHUNK: usize = 256;

/// What the first reading learned: the least row of each chunk.
pub struct Disorder<T> {
    least: Vec<T>,
    rows: usize,
}

impl<T> Default for Disorder<T> {
    fn default() -> Self {
        Self { least: Vec::new(), rows: 0 }
    }
}

impl<T: Ord + Copy> Disorder<T> {
    pub fn observe(&mut self, row: T) {
        match self.least.last_mut() {
            Some(least) if !self.rows.is_multiple_of(CHUNK) => *least = row.min(*least),
            _ => self.least.push(row),
        }
        self.rows += 1;
    }

    /// The observed rows in order, given a second reading.
    pub fn sort(self, rows: impl Iterator<Item = Result<T>>) -> impl Iterator<Item = Result<T>> {
        let mut floors = self.least;
        for index in (1..floors.len()).rev() {
            floors[index - 1] = floors[index - 1].min(floors[index]);
        }
        // No unread row is less than the next floor.
        let mut floors = floors.into_iter().peekable();
        let mut rows = rows.fuse();
        let mut held = BinaryHeap::new();
        iter::from_fn(move || {
            while floors
                .next_if(|floor| held.peek().is_none_or(|Reverse(row)| row > floor))
                .is_some()
            {
                for row in rows.by_ref().take(CHUNK) {
                    match row {
                        Ok(row) => held.push(Reverse(row)),
                        Err(error) => return Some(Err(error)),
                    }
                }
            }
            held.pop().map(|Reverse(row)| Ok(row))
        })
    }
}

/// Two sorted streams as one.
pub fn merge<T: Ord>(
    left: impl Iterator<Item = Result<T>>,
    right: impl Iterator<Item = Result<T>>,
) -> impl Iterator<Item = Result<T>> {
    let (mut left, mut right) = (left.peekable(), right.peekable());
    iter::from_fn(move || match (left.peek(), right.peek()) {
        (Some(Ok(first)), Some(Ok(second))) if second < first => right.next(),
        (None, _) | (_, Some(Err(_))) => right.next(),
        _ => left.next(),
    })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn reads_ahead_only_as_far_as_rows_are_displaced() {
        let rows = || (0..100_000).map(|row| row ^ 0b1111);
        let mut disorder = Disorder::default();
        rows().for_each(|row| disorder.observe(row));
        let read = Cell::new(0);
        let again = rows().inspect(|_| read.set(read.get() + 1)).map(Ok);
        let mut sorted = 0;
        for row in disorder.sort(again) {
            assert_eq!(row.unwrap(), sorted);
            assert!(read.get() <= sorted + 2 * CHUNK);
            sorted += 1;
        }
        assert_eq!(sorted, 100_000);
    }
}
