//! One Parquet file: its footer, its checksums, and which of its row groups matter.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};

use super::guard::{MAX_FOOTER_BYTES, MAX_ROWS_PER_BYTE, check_schema_size};
use crate::schema::Nanos;
use crate::store::layout::{BODY_CHECKSUM_KEY, SPANS_KEY};

const MAGIC: &[u8; 4] = b"PAR1";
const ALTERED: &str = "its checksum does not match, so it was damaged, edited or taken from elsewhere; copy the trace again";

pub struct ParquetFile {
    pub file: Arc<File>,
    /// Where the footer begins.
    pub body_bytes: u64,
    metadata: ParquetMetaData,
    spans: Vec<(Nanos, Nanos)>,
    /// The body's checksum, until it has been verified.
    unverified: Option<String>,
    next_group: usize,
}

impl ParquetFile {
    /// `is_intact` sees the footer before the Parquet decoder does.
    pub fn open(file: File, is_intact: Option<impl Fn(&[u8]) -> bool>) -> Result<Self> {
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
        ensure!(is_intact.as_ref().is_none_or(|is_intact| is_intact(&footer)), ALTERED);

        check_schema_size(&footer)?;
        let metadata = ParquetMetaDataReader::decode_metadata(&footer[..length])?;
        let rows = metadata
            .row_groups()
            .iter()
            .fold(0u64, |rows, group| rows.saturating_add(group.num_rows() as u64));
        ensure!(rows / MAX_ROWS_PER_BYTE <= size, "it claims {rows} rows in {size} bytes");
        // A program that rewrites a file may copy these keys, so they count only in an intact footer.
        let pairs = metadata.file_metadata().key_value_metadata().filter(|_| is_intact.is_some());
        let value = |key| pairs?.iter().find(|pair| pair.key == key)?.value.clone();
        let spans = value(SPANS_KEY)
            .and_then(|spans| serde_json::from_str(&spans).ok())
            .unwrap_or_default();
        let unverified = value(BODY_CHECKSUM_KEY);
        Ok(Self { file: Arc::new(file), body_bytes, metadata, spans, unverified, next_group: 0 })
    }

    /// The next row group that may have a row in `window`. The body is read only if there is one.
    pub fn next_group(
        &mut self,
        window: Option<&Range<Nanos>>,
    ) -> Result<Option<RowGroupMetaData>> {
        while let Some(group) = self.metadata.row_groups().get(self.next_group) {
            let span = self.spans.get(self.next_group);
            self.next_group += 1;
            if window
                .zip(span)
                .is_none_or(|(window, &(start, end))| start <= window.end && end >= window.start)
            {
                let group = group.clone();
                self.verify()?;
                return Ok(Some(group));
            }
        }
        Ok(None)
    }

    pub fn verify(&mut self) -> Result<()> {
        let Some(expected) = self.unverified.take() else { return Ok(()) };
        let mut hasher = crc32fast::Hasher::new();
        let mut buffer = vec![0; self.body_bytes.min(1 << 17) as usize];
        for offset in (0..self.body_bytes).step_by(1 << 17) {
            buffer.truncate((self.body_bytes - offset) as usize);
            self.file.read_exact_at(&mut buffer, offset)?;
            hasher.update(&buffer);
        }
        ensure!(format!("{:08x}", hasher.finalize()) == expected, ALTERED);
        Ok(())
    }
}
