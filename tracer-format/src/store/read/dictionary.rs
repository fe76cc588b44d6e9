//! Reads a column of strings as indexes into its dictionary, which avoids updating a reference
//! count for every row.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use parquet::basic::{Encoding, Type};
use parquet::column::page::Page;
use parquet::schema::types::{self, ColumnDescPtr, ColumnDescriptor};

use super::pages::Pages;

/// A larger dictionary is read the ordinary way, because each batch of rows takes time in
/// proportion to its size.
const MAX_DICTIONARY_LEN: u32 = 4096;

/// If `pages` are a small dictionary and one data page with all `rows`, this returns the
/// dictionary's entries and replaces them with their own indexes. The pages then decode as
/// integers, and `descriptor` is changed to say so.
pub(crate) fn detach(
    pages: &mut Pages,
    descriptor: &mut ColumnDescPtr,
    rows: usize,
) -> Result<Option<Vec<Bytes>>> {
    if descriptor.physical_type() != Type::BYTE_ARRAY || descriptor.max_rep_level() > 0 {
        return Ok(None);
    }
    let [
        Page::DictionaryPage { buf, num_values: count @ ..=MAX_DICTIONARY_LEN, .. },
        Page::DataPage { encoding: Encoding::RLE_DICTIONARY, num_values, .. },
    ] = pages.peek(2)?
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
    let levels = descriptor.max_def_level();
    let path = descriptor.path().clone();
    *descriptor = Arc::new(ColumnDescriptor::new(Arc::new(integers), levels, 0, path));
    Ok(Some(entries))
}
