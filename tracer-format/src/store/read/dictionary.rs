//! Reads a column of strings as indexes into its dictionary, which spares a counted reference a row.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use parquet::basic::{Encoding, Type};
use parquet::column::page::Page;
use parquet::schema::types::{self, ColumnDescPtr, ColumnDescriptor};

use super::guard::Pages;

/// Each batch of rows takes time by the size of the dictionary.
const MOST_ENTRIES: u32 = 4096;

/// If the `pages` are a small dictionary and one page of all `rows`, returns its entries. The pages
/// then hold integers, as the new `descriptor` says.
pub fn detach(
    pages: &mut Pages,
    descriptor: &mut ColumnDescPtr,
    rows: usize,
) -> Result<Option<Vec<Bytes>>> {
    if descriptor.physical_type() != Type::BYTE_ARRAY || descriptor.max_rep_level() > 0 {
        return Ok(None);
    }
    let [
        Page::DictionaryPage { buf, num_values: count @ ..=MOST_ENTRIES, .. },
        Page::DataPage { encoding: Encoding::RLE_DICTIONARY, num_values, .. },
    ] = pages.first(2)?
    else {
        return Ok(None);
    };
    if *num_values as usize != rows {
        return Ok(None);
    }
    let mut rest = std::mem::replace(buf, (0..*count).flat_map(u32::to_le_bytes).collect());
    let entries = (0..*count).map(|_| {
        let end = 4 + u32::from_le_bytes(*rest.first_chunk()?) as usize;
        (end <= rest.len()).then(|| rest.split_to(end).slice(4..))
    });
    let entries = entries.collect::<Option<_>>().context("its dictionary is damaged")?;
    let integers = types::Type::primitive_type_builder(descriptor.name(), Type::INT32).build()?;
    let (levels, path) = (descriptor.max_def_level(), descriptor.path().clone());
    *descriptor = Arc::new(ColumnDescriptor::new(Arc::new(integers), levels, 0, path));
    Ok(Some(entries))
}
