//! Feeds the pages of a column chunk to the Parquet decoder, after checking each against the
//! limits.

use std::cell::RefCell;
use std::io::Read;

use anyhow::{Result, anyhow, bail, ensure};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use zstd::zstd_safe::{DCtx, ResetDirective};

use super::file::ParquetFile;
use super::limits::{MAX_DICTIONARY_ENTRIES, MAX_LIST_ITEMS, MAX_PAGE_BYTES};

thread_local! {
    /// The context is reused, because creating one takes longer than decompressing most pages.
    static ZSTD: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// The pages of a column chunk, decompressed here so that their size can be limited.
pub(crate) struct Pages {
    raw: SerializedPageReader<std::fs::File>,
    compression: Compression,
    values_left: u64,
    /// The pages that [`Self::peek`] has read ahead, which are returned next.
    peeked: Vec<Page>,
}

impl Pages {
    pub(crate) fn new(
        file: &ParquetFile,
        chunk: &ColumnChunkMetaData,
        rows: usize,
    ) -> Result<Self> {
        let (start, length) = chunk.byte_range();
        ensure!(start.saturating_add(length) <= file.body_bytes, "it lies outside the file");
        let as_stored =
            chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
        Ok(Self {
            raw: SerializedPageReader::new(file.file.clone(), &as_stored, rows, None)?,
            compression: chunk.compression(),
            peeked: Vec::new(),
            values_left: if chunk.column_descr().max_rep_level() > 0 {
                MAX_LIST_ITEMS
            } else {
                rows as u64
            },
        })
    }

    /// Reads up to `count` pages ahead, so that the caller can change them before they are decoded.
    /// Do not use this on a column of lists.
    pub(crate) fn peek(&mut self, count: usize) -> Result<&mut [Page]> {
        while self.peeked.len() < count
            && let Some(page) = self.raw.get_next_page()?
        {
            let page = self.check_page(page)?;
            self.peeked.push(page);
        }
        Ok(&mut self.peeked)
    }

    /// Checks a page against the limits, and decompresses it.
    fn check_page(&mut self, mut page: Page) -> Result<Page> {
        // The decoders of these two encodings allocate memory according to a count inside the page.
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

    /// Decompresses a page whose first `plain` bytes are not compressed.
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
        if !self.peeked.is_empty() {
            return Ok(Some(self.peeked.remove(0)));
        }
        let page = self.raw.get_next_page()?.map(|page| self.check_page(page));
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
