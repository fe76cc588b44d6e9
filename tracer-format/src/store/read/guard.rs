//! Stands between a file and the Parquet decoder, which believes the sizes that it is told.

use std::cell::{Cell, RefCell};
use std::io::Read;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use anyhow::{Result, anyhow, bail, ensure};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use zstd::zstd_safe::{DCtx, ResetDirective};

use super::file::ParquetFile;
use super::is_shortage;
use crate::text::escape_controls;

pub const MAX_FOOTER_BYTES: usize = 16 << 20;
/// Also the most text in one list.
pub const MAX_PAGE_BYTES: usize = 64 << 20;
/// In one column of one row group.
pub const MAX_LIST_ITEMS: u64 = 4 << 20;
pub const MAX_DICTIONARY_ENTRIES: u32 = 2 << 20;
/// Bounds the time that a small file can take.
pub const MAX_ROWS_PER_BYTE: u64 = 1000;

/// Columns and their groups. The decoder recurses as deep as they nest.
pub const MAX_SCHEMA_NODES: usize = 500;

/// Looks at the start of a footer, which in Thrift's compact protocol is the version and then the
/// length of the schema's list: in the high half of a byte, or from 15 on in a varint after it.
pub fn check_schema_size(footer: &[u8]) -> Result<()> {
    let nodes = match *footer {
        [0x15, _, 0x19, short, ..] if short < 0xf0 => usize::from(short >> 4),
        [0x15, _, 0x19, _, low, ..] if low < 0x80 => usize::from(low),
        [0x15, _, 0x19, _, low, high, ..] => usize::from(low & 0x7f) | usize::from(high) << 7,
        _ => bail!("its footer is damaged"),
    };
    ensure!(
        nodes <= MAX_SCHEMA_NODES,
        "its schema has more than {MAX_SCHEMA_NODES} columns and groups"
    );
    Ok(())
}

thread_local! {
    static CONTAINING: Cell<bool> = const { Cell::new(false) };
    /// Making one takes longer than most pages do.
    static ZSTD: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// Turns a panic in `decode` into an error, and prints nothing for it.
pub fn contain<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !CONTAINING.get() {
                previous(info);
            }
        }));
    });
    let outer = CONTAINING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(decode));
    CONTAINING.set(outer);
    // The decoder's messages quote the file.
    result.unwrap_or_else(|_| bail!("it is damaged")).map_err(|error| {
        if is_shortage(&error) {
            error
        } else {
            anyhow!(escape_controls(&format!("{error:#}")).into_owned())
        }
    })
}

/// The pages of a column chunk, decompressed here so that their size can be limited.
pub struct Pages {
    raw: SerializedPageReader<std::fs::File>,
    compression: Compression,
    values_left: u64,
    /// Those that have been looked at, and come next.
    seen: Vec<Page>,
}

impl Pages {
    pub fn new(file: &ParquetFile, chunk: &ColumnChunkMetaData, rows: usize) -> Result<Self> {
        let (start, length) = chunk.byte_range();
        ensure!(start.saturating_add(length) <= file.body_bytes, "it lies outside the file");
        let as_stored =
            chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
        Ok(Self {
            raw: SerializedPageReader::new(file.file.clone(), &as_stored, rows, None)?,
            compression: chunk.compression(),
            seen: Vec::new(),
            values_left: if chunk.column_descr().max_rep_level() > 0 {
                MAX_LIST_ITEMS
            } else {
                rows as u64
            },
        })
    }

    /// Up to so many pages, which can be changed before they are read. Not for a column of lists.
    pub fn first(&mut self, count: usize) -> Result<&mut [Page]> {
        while self.seen.len() < count
            && let Some(page) = self.raw.get_next_page()?
        {
            let page = self.admit(page)?;
            self.seen.push(page);
        }
        Ok(&mut self.seen)
    }

    fn admit(&mut self, mut page: Page) -> Result<Page> {
        // The decoders of these two allocate by a count inside the page.
        let encoding = page.encoding();
        let unbounded =
            matches!(encoding, Encoding::DELTA_LENGTH_BYTE_ARRAY | Encoding::DELTA_BYTE_ARRAY);
        ensure!(!unbounded, "tracer does not read the encoding {encoding}");
        if page.is_dictionary_page() {
            ensure!(
                page.num_values() <= MAX_DICTIONARY_ENTRIES,
                "its dictionary has more than {MAX_DICTIONARY_ENTRIES} entries"
            );
        } else {
            ensure!(u64::from(page.num_values()) <= self.values_left, "it has too many values");
            self.values_left -= u64::from(page.num_values());
        }
        match &mut page {
            Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => {
                *buf = self.decompress(buf, 0)?
            }
            Page::DataPageV2 { is_compressed: false, .. } => {}
            Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
                *buf = self.decompress(
                    buf,
                    *def_levels_byte_len as usize + *rep_levels_byte_len as usize,
                )?;
            }
        }
        Ok(page)
    }

    /// The first `plain` bytes are not compressed.
    fn decompress(&self, page: &Bytes, plain: usize) -> Result<Bytes> {
        let too_large = || format!("it has a page of more than {} MiB", MAX_PAGE_BYTES >> 20);
        let Some((levels, compressed)) = page.split_at_checked(plain) else {
            bail!("it has a damaged page")
        };
        let mut out = levels.to_vec();
        match self.compression {
            _ if compressed.is_empty() => {}
            Compression::UNCOMPRESSED => return Ok(page.clone()),
            Compression::ZSTD(_) => {
                ZSTD.with_borrow_mut(|context| {
                    context
                        .reset(ResetDirective::SessionOnly)
                        .map_err(|_| anyhow!("zstd failed"))?;
                    let decoder = zstd::Decoder::with_context(compressed, context);
                    anyhow::Ok(decoder.take(MAX_PAGE_BYTES as u64 + 1).read_to_end(&mut out)?)
                })?;
            }
            Compression::SNAPPY => {
                ensure!(snap::raw::decompress_len(compressed)? <= MAX_PAGE_BYTES, too_large());
                out.extend(snap::raw::Decoder::new().decompress_vec(compressed)?);
            }
            other => bail!("it is compressed with {other}; tracer reads zstd and Snappy"),
        }
        ensure!(out.len() <= MAX_PAGE_BYTES, too_large());
        Ok(out.into())
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> parquet::errors::Result<Option<Page>> {
        if !self.seen.is_empty() {
            return Ok(Some(self.seen.remove(0)));
        }
        let page = self.raw.get_next_page()?.map(|page| self.admit(page));
        page.transpose().map_err(|error| ParquetError::General(error.to_string()))
    }

    fn peek_next_page(&mut self) -> parquet::errors::Result<Option<PageMetadata>> {
        self.raw.peek_next_page()
    }

    fn skip_next_page(&mut self) -> parquet::errors::Result<()> {
        self.raw.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> parquet::errors::Result<bool> {
        self.raw.at_record_boundary()
    }
}

impl Iterator for Pages {
    type Item = parquet::errors::Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
