//! Compresses rows into blocks in memory, for the flight recorder. A context switch takes about 180
//! bytes as rows, and under 10 in a block.
//!
//! Before zstd, a block holds each table in turn: its row count, and then its columns as varints.
//! Blocks are never stored on disk, so this layout can change freely.

use anyhow::{Context, Result};

use crate::schema::{Cells, Cursor, Pattern, RowSource, Rows, Sink, TABLES, Table};
use crate::varint;

const ZSTD_LEVEL: i32 = 1;

/// The rows of a block that is still being filled. For each table it holds the row count and the
/// columns.
pub struct Staging(Vec<(usize, Vec<Cells>)>);

impl Default for Staging {
    fn default() -> Self {
        let columns = |count| (0..count).map(|_| Cells::default()).collect();
        Self(TABLES.iter().map(|table| (0, columns(table.columns.len()))).collect())
    }
}

impl Sink for Staging {
    fn accept<T: Table>(&mut self, rows: &[T]) -> Result<()> {
        let index = TABLES.iter().position(|table| table.name == T::INFO.name);
        let (count, columns) = &mut self.0[index.context("no such table")?];
        *count += rows.len();
        T::split(rows, columns);
        Ok(())
    }
}

impl Staging {
    /// Returns the memory that the uncompressed rows take.
    pub fn bytes(&self) -> usize {
        self.0.iter().flat_map(|(_, columns)| columns).map(Cells::bytes).sum()
    }

    pub fn compress(self) -> Result<Box<[u8]>> {
        let mut out = Vec::new();
        for ((rows, columns), table) in self.0.iter().zip(TABLES) {
            varint::put(*rows as u64, &mut out);
            if *rows == 0 {
                continue;
            }
            for (cells, info) in columns.iter().zip(table.columns) {
                put(cells, info.pattern, &mut out);
            }
        }
        Ok(zstd::bulk::compress(&out, ZSTD_LEVEL)?.into())
    }
}

/// Appends one column to `out`. The numbers of a rising column are written as differences.
fn put(cells: &Cells, pattern: Pattern, out: &mut Vec<u8>) {
    let texts = cells.texts();
    for count in [cells.present.len(), cells.lengths.len(), texts.len(), cells.numbers.len()] {
        varint::put(count as u64, out);
    }
    out.extend(cells.present.iter().map(|&present| u8::from(present)));
    cells.lengths.iter().for_each(|&length| varint::put(length as u64, out));
    for text in texts {
        varint::put(text.len() as u64, out);
        out.extend_from_slice(text.as_bytes());
    }
    let mut base = 0;
    for &number in &cells.numbers {
        let delta = number.wrapping_sub(base);
        varint::put(varint::zigzag(delta), out);
        base = if pattern == Pattern::Rising { number } else { 0 };
    }
}

/// Returns the rows of a block that [`Staging::compress`] made.
pub fn expand(block: &[u8]) -> Result<Rows> {
    Rows::from_row_source(&mut BlockReader(&zstd::decode_all(block)?))
}

/// The bytes of a decompressed block that have not been read yet.
struct BlockReader<'a>(&'a [u8]);

impl RowSource for BlockReader<'_> {
    fn read_rows<T: Table>(&mut self) -> Result<Vec<T>> {
        let rows = self.count()?;
        if rows == 0 {
            return Ok(Vec::new());
        }
        let mut cursors = Vec::new();
        for info in T::INFO.columns {
            self.column(info.pattern, cursors.push_mut(Cursor::default()).refill())?;
        }
        (0..rows).map(|_| T::join(&mut cursors).context("a block is malformed")).collect()
    }
}

impl BlockReader<'_> {
    fn count(&mut self) -> Result<usize> {
        Ok(varint::take(&mut self.0)? as usize)
    }

    fn bytes(&mut self, count: usize) -> Result<&[u8]> {
        self.0.split_off(..count).context("a block is cut short")
    }

    /// Reads a column that [`put`] wrote.
    fn column(&mut self, pattern: Pattern, cells: &mut Cells) -> Result<()> {
        let [present, lengths, texts, numbers] =
            [self.count()?, self.count()?, self.count()?, self.count()?];
        cells.present.extend(self.bytes(present)?.iter().map(|&byte| byte != 0));
        cells.lengths = (0..lengths).map(|_| self.count()).collect::<Result<_>>()?;
        for _ in 0..texts {
            let length = self.count()?;
            cells.intern(str::from_utf8(self.bytes(length)?)?);
        }
        let mut base = 0i64;
        for _ in 0..numbers {
            let delta = varint::take(&mut self.0)?;
            let number = base.wrapping_add(varint::unzigzag(delta));
            cells.numbers.push(number);
            base = if pattern == Pattern::Rising { number } else { 0 };
        }
        Ok(())
    }
}
