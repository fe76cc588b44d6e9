//! Finds the function behind each wrapper that Go's compiler makes for a `go` statement with
//! arguments, such as `main.main.gowrap1`.

use std::collections::HashMap;
use std::fs::File;

use super::elf::Elf;
use super::go_runtime::{self, MODULE_FUNCDATA};
use crate::address::FileOffset;

/// This is `FUNCDATA_WrapInfo`, which holds the distance of the wrapped function from the first.
const WRAPPED: usize = 7;
const MAX_WRAPPERS: usize = 1 << 16;
/// An address counts as `gofunc` if it leads this many wrappers to the entries of other functions.
const CHECKED_WRAPPERS: usize = 16;

/// Returns the entry of each wrapper, with that of its function.
pub(crate) fn read(file: &File) -> Option<HashMap<FileOffset, FileOffset>> {
    let elf = Elf::read(file)?;
    let (table, words) = go_runtime::table_and_module_words(file, &elf, MODULE_FUNCDATA)?;
    let wrappers =
        table.functions().filter_map(|it| Some((it.funcdata(WRAPPED)?, it.extent.start)));
    let wrappers = Vec::from_iter(wrappers.take(MAX_WRAPPERS));
    let wrapped = |funcdata: u64, offset: u32| {
        let distance = elf.read_loaded(file, funcdata.checked_add(offset.into())?)?;
        let entry = table.text.checked_add(u32::from_le_bytes(distance).into())?;
        (entry != table.text && table.function(entry)?.extent.start == entry).then_some(entry)
    };
    let funcdata = words.into_iter().find(|&word| {
        wrappers.iter().take(CHECKED_WRAPPERS).all(|&(offset, _)| wrapped(word, offset).is_some())
    })?;
    let in_file = |address: u64| Some(elf.locate(&(address..address.checked_add(1)?))?.0);
    let pair = |(offset, entry)| Some((in_file(entry)?, in_file(wrapped(funcdata, offset)?)?));
    Some(wrappers.iter().copied().filter_map(pair).collect())
}
