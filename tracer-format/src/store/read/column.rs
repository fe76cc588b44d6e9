//! Decodes one column of one row group, from Parquet values and levels to cells.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use parquet::basic::Type;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{ByteArray, DataType};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use rustc_hash::FxHashMap;

use super::dictionary;
use super::file::ParquetFile;
use super::limits::MAX_PAGE_BYTES;
use super::pages::Pages;
use crate::schema::{Cells, ColumnInfo, Scalar, Shape};

pub(crate) struct Column {
    info: &'static ColumnInfo,
    /// There is one leaf, or two for a map's keys and values. There is none for a nullable column
    /// that was added after the file was written.
    leaves: Vec<Leaf>,
}

impl Column {
    /// Finds the column by name, so that the file may have others, in any order.
    pub(crate) fn open(
        file: &ParquetFile,
        group: &RowGroupMetaData,
        info: &'static ColumnInfo,
    ) -> Result<Self> {
        let chunks = group.columns().iter().filter(|chunk| {
            chunk.column_path().parts().first().is_some_and(|name| name == info.name)
        });
        let chunks: Vec<_> = chunks.collect();
        match chunks.len() {
            0 => ensure!(info.kind.nullable, "it is missing"),
            found => ensure!(
                found == 1 + usize::from(info.kind.shape == Shape::Map),
                "it has the wrong type"
            ),
        }
        let leaves = chunks
            .into_iter()
            .map(|chunk| Leaf::open(file, chunk, group.num_rows() as usize, info));
        Ok(Self { info, leaves: leaves.collect::<Result<_>>()? })
    }

    /// Fills the empty `cells` with the next `rows` rows.
    pub(crate) fn read(&mut self, rows: usize, cells: &mut Cells) -> Result<()> {
        let kind = self.info.kind;
        let Some((first, rest)) = self.leaves.split_first_mut() else {
            cells.present.resize(rows, false);
            return Ok(());
        };
        first.read(rows, kind.scalar, cells)?;
        first.read_nulls_and_lengths(rows, cells)?;
        ensure!(kind.nullable || !cells.present.contains(&false), "it holds a NULL");
        if let [values] = rest {
            let keys = std::mem::take(&mut cells.numbers);
            values.read(rows, kind.scalar, cells)?;
            ensure!(cells.numbers.len() == keys.len(), "it holds a key without a value");
            cells.numbers =
                keys.iter().zip(&cells.numbers).flat_map(|(&key, &value)| [key, value]).collect();
        }
        if kind.shape != Shape::One {
            check_text_size(cells, self.leaves.len())?;
        }
        Ok(())
    }
}

/// Limits the text in each list, since a dictionary lets a small file repeat a long string very
/// often.
fn check_text_size(cells: &Cells, leaves: usize) -> Result<()> {
    let mut sizes = cells
        .numbers
        .iter()
        .map(|&cell| cells.texts().get(cell as usize).map_or(0, |text| text.len()));
    let fits = cells
        .lengths
        .iter()
        .all(|length| sizes.by_ref().take(length * leaves).sum::<usize>() <= MAX_PAGE_BYTES);
    ensure!(fits, "it holds a list of more than {} MiB", MAX_PAGE_BYTES >> 20);
    Ok(())
}

struct Leaf {
    reader: ColumnReader,
    /// The column's strings, if `reader` yields indexes into them and not the strings themselves.
    dictionary: Option<Vec<Bytes>>,
    levels: Levels,
    /// The definition level of a value that is present.
    full: i16,
    /// The definition level of an empty list, if this is a column of lists.
    empty: Option<i16>,
}

#[derive(Default)]
struct Levels {
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

impl Levels {
    fn read<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        rows: usize,
    ) -> Result<Vec<T::T>> {
        self.definitions.clear();
        self.repetitions.clear();
        let mut values = Vec::with_capacity(rows);
        let (read, ..) = reader.read_records(
            rows,
            Some(&mut self.definitions),
            Some(&mut self.repetitions),
            &mut values,
        )?;
        ensure!(read == rows, "it has too few values");
        Ok(values)
    }
}

impl Leaf {
    fn open(
        file: &ParquetFile,
        chunk: &ColumnChunkMetaData,
        rows: usize,
        info: &ColumnInfo,
    ) -> Result<Self> {
        let mut descriptor = chunk.column_descr_ptr();
        let is_list = info.kind.shape != Shape::One;
        let fits = match info.kind.scalar {
            Scalar::Bool => chunk.column_type() == Type::BOOLEAN,
            Scalar::Int32 | Scalar::Int64 | Scalar::Id(_) => {
                matches!(chunk.column_type(), Type::INT32 | Type::INT64)
            }
            Scalar::Double => chunk.column_type() == Type::DOUBLE,
            Scalar::Text | Scalar::Word(_) => chunk.column_type() == Type::BYTE_ARRAY,
        };
        ensure!(fits && descriptor.max_rep_level() == i16::from(is_list), "it has the wrong type");
        let full = descriptor.max_def_level();
        let empty = is_list.then(|| full - 1 - i16::from(descriptor.self_type().is_optional()));
        let mut pages = Pages::new(file, chunk, rows)?;
        let dictionary = dictionary::detach(&mut pages, &mut descriptor, rows)?;
        let reader = get_column_reader(descriptor, Box::new(pages));
        Ok(Self { reader, dictionary, levels: Levels::default(), full, empty })
    }

    fn read(&mut self, rows: usize, scalar: Scalar, cells: &mut Cells) -> Result<()> {
        let levels = &mut self.levels;
        let numbers = &mut cells.numbers;
        match &mut self.reader {
            ColumnReader::BoolColumnReader(reader) => {
                numbers.extend(levels.read(reader, rows)?.into_iter().map(i64::from))
            }
            ColumnReader::Int32ColumnReader(reader) => {
                let values = levels.read(reader, rows)?;
                match &self.dictionary {
                    Some(entries) => look_up(&values, entries, scalar, cells)?,
                    None => numbers.extend(values.into_iter().map(i64::from)),
                }
            }
            ColumnReader::Int64ColumnReader(reader) => *numbers = levels.read(reader, rows)?,
            ColumnReader::DoubleColumnReader(reader) => {
                numbers
                    .extend(levels.read(reader, rows)?.iter().map(|value| value.to_bits() as i64));
            }
            ColumnReader::ByteArrayColumnReader(reader) => {
                strings(&levels.read(reader, rows)?, scalar, cells)?
            }
            _ => bail!("it has the wrong type"),
        }
        Ok(())
    }

    /// Records in `cells` which of the rows just read are NULL, and how long their lists are.
    fn read_nulls_and_lengths(&self, rows: usize, cells: &mut Cells) -> Result<()> {
        let Levels { definitions, repetitions } = &self.levels;
        let Some(empty) = self.empty else {
            cells.present.extend(definitions.iter().map(|&level| level == self.full));
            cells.present.resize(rows, true);
            return Ok(());
        };
        for (&definition, &repetition) in definitions.iter().zip(repetitions) {
            if repetition == 0 {
                cells.present.push(definition >= empty);
                cells.lengths.extend((definition >= empty).then_some(0));
            }
            if definition > empty {
                ensure!(definition == self.full, "it holds a list with a NULL in it");
                *cells.lengths.last_mut().context("it is damaged")? += 1;
            }
        }
        Ok(())
    }
}

fn strings(values: &[ByteArray], scalar: Scalar, cells: &mut Cells) -> Result<()> {
    // Equal values from a dictionary page share their bytes, so each is checked and interned only
    // once.
    let mut known_cells = FxHashMap::default();
    let mut text_bytes = 0;
    for value in values {
        let bytes = value.data();
        let key = (bytes.as_ptr(), bytes.len());
        let cell = match known_cells.get(&key) {
            Some(&cell) => cell,
            None => {
                text_bytes += bytes.len();
                ensure!(text_bytes <= MAX_PAGE_BYTES, "it holds too much text");
                let cell = cell_of(bytes, scalar, cells)?;
                known_cells.insert(key, cell);
                cell
            }
        };
        cells.numbers.push(cell);
    }
    Ok(())
}

fn look_up(indexes: &[i32], entries: &[Bytes], scalar: Scalar, cells: &mut Cells) -> Result<()> {
    let mut known_cells = vec![None; entries.len()];
    for &index in indexes {
        let cell = match known_cells.get_mut(index as usize).context("it is damaged")? {
            Some(cell) => *cell,
            none => *none.insert(cell_of(&entries[index as usize], scalar, cells)?),
        };
        cells.numbers.push(cell);
    }
    Ok(())
}

/// Returns the number that stands for a string in `cells`: its index among the values of the
/// column's enum, or among the interned texts.
fn cell_of(bytes: &[u8], scalar: Scalar, cells: &mut Cells) -> Result<i64> {
    let text = str::from_utf8(bytes).context("it holds a string that is not UTF-8")?;
    Ok(match scalar {
        Scalar::Word(set) => set.words.iter().take_while(|word| word.0 != text).count() as i64,
        _ => cells.intern(text),
    })
}
