//! Opens one Parquet file: parses its footer, verifies its checksums, and picks the row groups that
//! a time window needs.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};

use super::limits::{MAX_FOOTER_BYTES, MAX_ROWS_PER_BYTE, check_schema_size};
use crate::schema::Nanos;
use crate::store::layout::{
    BODY_CHECKSUM_KEY, GROUP_CHECKSUMS_KEY, SPANS_KEY, Span, span_union, touches,
};

const MAGIC: &[u8; 4] = b"PAR1";
const ALTERED: &str =
    "its checksum does not match, so it was damaged, edited or taken from elsewhere";

pub(crate) struct ParquetFile {
    pub file: Arc<File>,
    /// The offset at which the footer begins.
    pub body_bytes: u64,
    metadata: ParquetMetaData,
    spans: Vec<Span>,
    /// The offset at which each row group ends, and the checksum of all the bytes before it.
    group_ends: Vec<(u64, u32)>,
    body_checksum: Option<String>,
    next_group: usize,
}

impl ParquetFile {
    /// Opens the file. `check_footer` returns whether the bytes of the footer are intact, before
    /// the Parquet decoder sees them. Without it, nothing in the file is verified.
    pub(crate) fn open(file: File, check_footer: Option<impl Fn(&[u8]) -> bool>) -> Result<Self> {
        const TRUNCATED: &str = "it is truncated, or is not a Parquet file";
        let size = file.metadata()?.len();
        let mut tail = [0; 8];
        file.read_exact_at(&mut tail, size.checked_sub(8).context(TRUNCATED)?)?;
        let [a, b, c, d, magic @ ..] = tail;
        ensure!(magic == *MAGIC, TRUNCATED);
        let length = u32::from_le_bytes([a, b, c, d]) as usize;
        let body_bytes = size.checked_sub(length as u64 + 8).context(TRUNCATED)?;
        ensure!(
            length <= MAX_FOOTER_BYTES,
            "its footer is larger than {} MiB",
            MAX_FOOTER_BYTES >> 20
        );
        let mut footer = vec![0; length + 8];
        file.read_exact_at(&mut footer, body_bytes)?;
        ensure!(check_footer.as_ref().is_none_or(|check| check(&footer)), ALTERED);

        check_schema_size(&footer)?;
        let metadata = ParquetMetaDataReader::decode_metadata(&footer[..length])?;
        let rows = metadata
            .row_groups()
            .iter()
            .fold(0u64, |rows, group| rows.saturating_add(group.num_rows() as u64));
        ensure!(rows / MAX_ROWS_PER_BYTE <= size, "it claims {rows} rows in {size} bytes");
        // Our footer keys are trusted only in a verified footer, since a program that rewrites the
        // file may copy them unchanged.
        let is_verified = check_footer.is_some();
        let pairs = if is_verified { metadata.file_metadata().key_value_metadata() } else { None };
        let value = |key| pairs?.iter().find(|pair| pair.key == key)?.value.clone();
        let spans = list(value(SPANS_KEY));
        let group_ends = list(value(GROUP_CHECKSUMS_KEY));
        let body_checksum = value(BODY_CHECKSUM_KEY);
        Ok(Self {
            file: Arc::new(file),
            body_bytes,
            metadata,
            spans,
            group_ends,
            body_checksum,
            next_group: 0,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.metadata.row_groups().iter().all(|group| group.num_rows() == 0)
    }

    /// Returns the time span of all the rows in the file.
    pub(crate) fn span(&self) -> Option<Span> {
        self.spans.iter().copied().reduce(span_union)
    }

    fn group_touches(&self, index: usize, window: Option<&Range<Nanos>>) -> bool {
        window.zip(self.spans.get(index)).is_none_or(|(window, &span)| touches(span, window))
    }

    /// Returns the next row group that may have a row in `window`. The others are never read.
    pub(crate) fn next_group(&mut self, window: Option<&Range<Nanos>>) -> Option<RowGroupMetaData> {
        let groups = self.metadata.row_groups();
        let index = (self.next_group..groups.len()).find(|&at| self.group_touches(at, window))?;
        self.next_group = index + 1;
        Some(groups[index].clone())
    }

    /// Verifies the row groups that may have a row in `window`. Returns whether that covered the
    /// whole file.
    pub(crate) fn verify(&self, window: Option<&Range<Nanos>>) -> Result<bool> {
        let groups = 0..self.group_ends.len();
        if groups.clone().all(|index| self.group_touches(index, window)) {
            if let Some(expected) = &self.body_checksum {
                let found = format!("{:08x}", self.checksum(0, 0..self.body_bytes)?);
                ensure!(found == *expected, ALTERED);
            }
            return Ok(true);
        }
        for index in groups.filter(|&index| self.group_touches(index, window)) {
            let (end, expected) = self.group_ends[index];
            let (start, before) = self.group_ends[..index].last().unwrap_or(&(0, 0));
            ensure!(self.checksum(*before, *start..end)? == expected, ALTERED);
        }
        Ok(false)
    }

    /// Returns the checksum of the file up to the end of `bytes`, where `before` is the checksum
    /// of the file up to their start.
    fn checksum(&self, before: u32, bytes: Range<u64>) -> Result<u32> {
        const STEP: u64 = 1 << 17;
        let mut hasher = crc32fast::Hasher::new_with_initial(before);
        let mut buffer = Vec::new();
        for offset in bytes.clone().step_by(STEP as usize) {
            buffer.resize((bytes.end - offset).min(STEP) as usize, 0);
            self.file.read_exact_at(&mut buffer, offset)?;
            hasher.update(&buffer);
        }
        Ok(hasher.finalize())
    }
}

fn list<T: serde::de::DeserializeOwned>(json: Option<String>) -> Vec<T> {
    json.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default()
}
