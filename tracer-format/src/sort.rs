//! Sorts a table that is nearly in order, in little memory, by reading it twice.
//!
//! Rows are written as they end, so only the few that lasted long are far from their place by any
//! other time. The first reading sets those aside, and the second sorts the rest block by block.

use std::iter;

use anyhow::Result;

const BLOCK: usize = if cfg!(test) { 8 } else { 1 << 16 };

/// The greatest row before the previous block. Rows less than it are late.
struct Floor<T> {
    floor: Option<T>,
    next: Option<T>,
    greatest: Option<T>,
    rows: usize,
}

impl<T: Ord + Copy> Floor<T> {
    fn new() -> Self {
        Self { floor: None, next: None, greatest: None, rows: 0 }
    }

    fn is_late(&mut self, row: T) -> bool {
        let late = Some(row) < self.floor;
        self.greatest = self.greatest.max(Some(row));
        self.rows += 1;
        if self.rows.is_multiple_of(BLOCK) {
            (self.floor, self.next) = (self.next, self.greatest);
        }
        late
    }
}

/// `read` must give the same rows both times. Any order is sorted, but a shuffled table is held whole.
pub fn sorted<T: Ord + Copy, I: Iterator<Item = Result<T>>>(
    read: impl Fn() -> I,
) -> Result<Sorted<T, impl Iterator<Item = Result<T>>>> {
    let (mut floor, mut late) = (Floor::new(), Vec::new());
    for row in read() {
        let row = row?;
        late.extend(floor.is_late(row).then_some(row));
    }
    late.sort_unstable_by(|a, b| b.cmp(a));

    let (mut rows, mut floor, mut ended) = (read(), Floor::new(), false);
    let (mut held, mut ready) = (Vec::new(), Vec::new().into_iter());
    let rows = iter::from_fn(move || {
        while ready.len() == 0 && !ended {
            let before = floor.rows;
            for row in rows.by_ref().take(BLOCK) {
                match row {
                    Ok(row) => held.extend((!floor.is_late(row)).then_some(row)),
                    Err(error) => return Some(Err(error)),
                }
            }
            ended = floor.rows - before < BLOCK;
            let is_due = |row: &T| ended || Some(*row) <= floor.floor;
            held.extend(iter::from_fn(|| late.pop_if(|row| is_due(row))));
            held.sort();
            let rest = held.split_off(held.partition_point(is_due));
            ready = std::mem::replace(&mut held, rest).into_iter();
        }
        ready.next().map(Ok)
    });
    Ok(as_written(rows))
}

/// For a caller that can tell whether the order was good enough.
pub fn as_written<T, I: Iterator<Item = Result<T>>>(rows: I) -> Sorted<T, I> {
    Sorted { rows, peeked: None }
}

pub struct Sorted<T, I> {
    rows: I,
    peeked: Option<T>,
}

impl<T, I: Iterator<Item = Result<T>>> Sorted<T, I> {
    pub fn next(&mut self) -> Result<Option<T>> {
        self.next_if(|_| true)
    }

    pub fn peek(&mut self) -> Result<Option<T>>
    where
        T: Copy,
    {
        self.next_if(|_| false).map(|_| self.peeked)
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
    fn a_row_that_comes_last_does_not_hold_up_the_rest() {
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
