//! Protects the reader from a hostile or damaged file. The Parquet decoder believes the sizes that a
//! file states, and panics on some input, so sizes are bounded first and panics are caught.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use anyhow::{Result, anyhow, bail, ensure};

use super::fault::is_out_of_resources;
use crate::text::escape_controls;

pub(crate) const MAX_FOOTER_BYTES: usize = 16 << 20;
/// The maximum size of a decompressed page, and of the text in one list.
pub(crate) const MAX_PAGE_BYTES: usize = 64 << 20;
/// The maximum number of list items in one column of one row group.
pub(crate) const MAX_LIST_ITEMS: u64 = 4 << 20;
pub(crate) const MAX_DICTIONARY_ENTRIES: u32 = 2 << 20;
/// This limit bounds the time that a small file can take to read.
pub(crate) const MAX_ROWS_PER_BYTE: u64 = 1000;

/// The maximum number of columns and groups in a schema. The decoder recurses as deep as they nest.
pub(crate) const MAX_SCHEMA_NODES: usize = 500;

/// Enforces [`MAX_SCHEMA_NODES`] before the footer is decoded. In Thrift's compact protocol, a
/// footer starts with the version and then the length of the schema's list. That length is in the
/// high half of a byte or, from 15 on, in a varint after it.
pub(crate) fn check_schema_size(footer: &[u8]) -> Result<()> {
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
    static IS_DECODING: Cell<bool> = const { Cell::new(false) };
}

/// Turns a panic in `decode` into an error, and prints nothing for it.
pub(crate) fn catch_decoder_panic<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_DECODING.get() {
                previous(info);
            }
        }));
    });
    let outer = IS_DECODING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_DECODING.set(outer);
    // The decoder's messages quote the file, so they are escaped.
    result.unwrap_or_else(|_| bail!("it is damaged")).map_err(|error| {
        if is_out_of_resources(&error) {
            error
        } else {
            anyhow!(escape_controls(&format!("{error:#}")).into_owned())
        }
    })
}
