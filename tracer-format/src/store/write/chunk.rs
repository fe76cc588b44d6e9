//! Encodes one column of one row group as Parquet pages.
//!
//! The `parquet` crate writes the page headers and the footer, but not the values. Its column
//! writer hashes every string of every row, although our cells already hold dictionary indexes. It
//! also packs indexes across byte boundaries, which hides their repeats from zstd.

use std::ops::Range;

use anyhow::Result;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::encode;
use crate::schema::{Cells, ColumnInfo, Pattern, Scalar, Shape, UNRECOGNIZED};

const ZSTD_LEVEL: i32 = 1;
/// With fewer rows than this per entry, a dictionary costs more than it saves.
const ROWS_PER_ENTRY: usize = 5;

/// A leaf of the Parquet schema: a column, or the keys or the values of a map.
pub(crate) struct Leaf<'a> {
    pub info: &'a ColumnInfo,
    pub cells: &'a Cells,
    pub numbers: &'a [i64],
    pub rows: usize,
}

/// How the values of a column are stored.
enum Values {
    /// The values follow the levels in `Encoder::data`.
    Plain,
    /// Indexes follow the levels in `Encoder::data`, and `Encoder::dictionary` holds the entries.
    Indexes { entries: usize },
    /// The values are still to be encoded, in the pages that [`encode::delta_pages`] chose.
    Pages(Vec<(Range<usize>, bool)>),
}

/// A compressor and buffers, which are reused from one column to the next.
pub(crate) struct Encoder {
    zstd: zstd::bulk::Compressor<'static>,
    data: Vec<u8>,
    dictionary: Vec<u8>,
}

impl Encoder {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            zstd: zstd::bulk::Compressor::new(ZSTD_LEVEL)?,
            data: Vec::new(),
            dictionary: Vec::new(),
        })
    }

    pub(crate) fn encode(
        &mut self,
        descriptor: ColumnDescPtr,
        leaf: &Leaf,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        self.data.clear();
        self.dictionary.clear();
        let slots = levels(leaf, 0..leaf.rows, &mut self.data);
        let range = encode::range(leaf.numbers);
        let values = self.values(leaf, range);

        let mut sink = TrackedWrite::new(Vec::new());
        let mut pages = SerializedPageWriter::new(&mut sink);
        let mut chunk = ColumnChunkMetaData::builder(descriptor);
        let mut encodings = vec![Encoding::RLE];
        let mut uncompressed = 0;
        let mut offset = None;
        if let Values::Indexes { entries } = values {
            let buf = self.zstd.compress(&self.dictionary)?.into();
            let page = Page::DictionaryPage {
                buf,
                num_values: entries.try_into()?,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            };
            uncompressed += pages
                .write_page(CompressedPage::new(page, self.dictionary.len()))?
                .uncompressed_size;
            chunk = chunk.set_dictionary_page_offset(Some(0));
            encodings.push(Encoding::PLAIN);
        }
        let mut write_page = |this: &mut Self, encoding, slots: usize| {
            let page = Page::DataPage {
                buf: this.zstd.compress(&this.data)?.into(),
                num_values: slots.try_into()?,
                encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            let written = pages.write_page(CompressedPage::new(page, this.data.len()))?;
            uncompressed += written.uncompressed_size;
            offset.get_or_insert(written.offset as i64);
            encodings.push(encoding);
            anyhow::Ok(())
        };
        match values {
            Values::Plain => write_page(self, Encoding::PLAIN, slots)?,
            Values::Indexes { .. } => write_page(self, Encoding::RLE_DICTIONARY, slots)?,
            Values::Pages(parts) => {
                for (rows, numbers, as_deltas) in with_rows(leaf, parts) {
                    self.data.clear();
                    let slots = levels(leaf, rows, &mut self.data);
                    if as_deltas {
                        encode::delta(numbers, &mut self.data);
                        write_page(self, Encoding::DELTA_BINARY_PACKED, slots)?;
                    } else {
                        encode::plain(numbers, 8, &mut self.data);
                        write_page(self, Encoding::PLAIN, slots)?;
                    }
                }
            }
        }
        let bytes = Bytes::from(sink.into_inner()?);
        if let Some(statistics) = statistics(leaf, range) {
            chunk = chunk.set_statistics(statistics);
        }
        let metadata = chunk
            .set_compression(Compression::ZSTD(Default::default()))
            .set_encodings(encodings)
            .set_num_values(slots as i64)
            .set_data_page_offset(offset.unwrap_or(0))
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed as i64)
            .build()?;
        let bytes_written = bytes.len() as u64;
        let rows_written = leaf.rows as u64;
        Ok((
            bytes,
            ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            },
        ))
    }

    /// Chooses an encoding for the leaf, and encodes it unless it needs several pages. `range`
    /// holds its minimum and maximum.
    fn values(&mut self, leaf: &Leaf, range: Option<(i64, i64)>) -> Values {
        let Some((min, max)) = range else { return Values::Plain };
        let width = if matches!(leaf.info.kind.scalar, Scalar::Int32) { 4 } else { 8 };
        match leaf.info.kind.scalar {
            Scalar::Bool => {
                encode::pack(leaf.numbers.iter().map(|&bit| bit as u64), 1, &mut self.data);
                Values::Plain
            }
            Scalar::Text => {
                self.strings(leaf.cells.texts().iter().map(|text| &**text), leaf.numbers)
            }
            Scalar::Word(set) => {
                let words = set.words.iter().map(|word| word.0).chain([UNRECOGNIZED]);
                self.strings(words.take(max as usize + 1), leaf.numbers)
            }
            _ if min == max => self.numbers(&[min], width, &vec![0; leaf.numbers.len()]),
            scalar => {
                let repeats = leaf.info.pattern == Pattern::Repeating;
                let max_entries = leaf.numbers.len() / ROWS_PER_ENTRY;
                if repeats
                    && let Some((entries, indexes)) = encode::distinct(leaf.numbers, max_entries)
                {
                    self.numbers(&entries, width, &indexes)
                } else if matches!(scalar, Scalar::Int64 | Scalar::Id(_)) {
                    let pages = encode::delta_pages(leaf.numbers);
                    // A page must not begin inside a list.
                    let is_whole = pages.len() == 1 || leaf.info.kind.shape == Shape::One;
                    Values::Pages(if is_whole {
                        pages
                    } else {
                        vec![(0..leaf.numbers.len(), false)]
                    })
                } else {
                    encode::plain(leaf.numbers, width, &mut self.data);
                    Values::Plain
                }
            }
        }
    }

    fn numbers(&mut self, entries: &[i64], width: usize, indexes: &[i64]) -> Values {
        encode::plain(entries, width, &mut self.dictionary);
        encode::indexes(indexes, entries.len(), &mut self.data);
        Values::Indexes { entries: entries.len() }
    }

    fn strings<'a>(&mut self, texts: impl Iterator<Item = &'a str>, indexes: &[i64]) -> Values {
        let mut entries = 0;
        for text in texts {
            self.dictionary.extend((text.len() as u32).to_le_bytes());
            self.dictionary.extend(text.as_bytes());
            entries += 1;
        }
        encode::indexes(indexes, entries, &mut self.data);
        Values::Indexes { entries }
    }
}

/// Adds to each page of values the range of rows that it covers. A NULL goes in the page of the
/// value before it.
fn with_rows<'a>(
    leaf: &'a Leaf,
    pages: Vec<(Range<usize>, bool)>,
) -> impl Iterator<Item = (Range<usize>, &'a [i64], bool)> {
    let mut filled = (0..leaf.rows).filter(|&row| leaf.cells.present.get(row) != Some(&false));
    let mut start = 0;
    filled.next();
    pages.into_iter().map(move |(values, as_deltas)| {
        let is_last = values.end == leaf.numbers.len();
        let end = if is_last { None } else { filled.nth(values.len() - 1) }.unwrap_or(leaf.rows);
        (std::mem::replace(&mut start, end)..end, &leaf.numbers[values], as_deltas)
    })
}

/// Writes the repetition and definition levels, and returns how many there are of each. A column
/// of lists has one page, with all the rows.
fn levels(leaf: &Leaf, rows: Range<usize>, out: &mut Vec<u8>) -> usize {
    let kind = leaf.info.kind;
    let cells = leaf.cells;
    if kind.shape == Shape::One {
        if kind.nullable {
            encode::levels(&cells.present[rows.clone()], 1, out);
        }
        return rows.len();
    }
    let empty = u8::from(kind.nullable);
    let mut repetitions = Vec::new();
    let mut definitions = Vec::new();
    let mut lengths = cells.lengths.iter();
    for row in rows {
        let (slots, definition) =
            match if cells.present.get(row) == Some(&false) { None } else { lengths.next() } {
                None => (1, 0),
                Some(0) => (1, empty),
                Some(&length) => (length, empty + 1),
            };
        repetitions.extend((0..slots).map(|slot| slot > 0));
        definitions.resize(repetitions.len(), definition);
    }
    encode::levels(&repetitions, 1, out);
    encode::levels(&definitions, u32::from(empty) + 1, out);
    definitions.len()
}

fn statistics(leaf: &Leaf, range: Option<(i64, i64)>) -> Option<Statistics> {
    if leaf.info.kind.shape != Shape::One {
        return None;
    }
    let ((min, max), nulls) = (range.unzip(), Some((leaf.rows - leaf.numbers.len()) as u64));
    match leaf.info.kind.scalar {
        Scalar::Int32 => Some(Statistics::int32(
            min.map(|n| n as i32),
            max.map(|n| n as i32),
            None,
            nulls,
            false,
        )),
        Scalar::Int64 | Scalar::Id(_) => Some(Statistics::int64(min, max, None, nulls, false)),
        _ => None,
    }
}
