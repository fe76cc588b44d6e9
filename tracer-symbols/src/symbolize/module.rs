//! Looks up the frames of one module, in Go's table, in DWARF and in the symbol table.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;

use super::dwarf::{self, DebugInfo};
use super::go::GoLines;
use super::search::{self, Search};
use super::source_frame::SourceFrame;
use crate::address::FileOffset;
use crate::binary::demangle::demangle;
use crate::binary::elf::Elf;
use crate::binary::symbol_table::SymbolTable;
use tracer_format::schema::{Frame, MAX_EXACT};

#[derive(Default)]
pub(super) struct Found {
    /// The functions at each frame, innermost first.
    pub inline_chains: Vec<Vec<SourceFrame>>,
    /// The files of split DWARF that were needed and not found.
    pub missing_split: BTreeSet<PathBuf>,
}

/// Returns `None` if no file says anything about the module.
pub(super) fn look_up(
    search: &mut Search,
    module: &str,
    build_id: &str,
    frames: &mut [&mut Frame],
) -> Option<Found> {
    let id = search::parse_build_id(build_id)?;
    let debug_file = search.debug_info(module, &id);
    // A frame has no address if the recorder could not read the binary. Only the binary can supply
    // it, since a debug file does not keep the file offsets. Nor does it keep Go's table.
    let lacks_address = frames.iter().any(|frame| frame.address.is_none());
    let binary = match &debug_file {
        Some(_) if !lacks_address => search.local_binary(module, &id),
        _ => search.binary(module, &id),
    };
    let binary = binary.and_then(|file| Some((Elf::read(&file)?, file)));
    if let Some((elf, _)) = &binary {
        frames.iter_mut().for_each(|frame| add_address(frame, elf));
    }
    let go = binary.and_then(|(elf, file)| GoLines::read(file, elf));
    if go.is_none() && debug_file.is_none() {
        return None;
    }

    let addresses = Vec::from_iter(frames.iter().map(|frame| Some(frame.address? as u64)));
    let by_go = |address: &Option<u64>| go.as_ref()?.at((*address)?);
    let inline_chains = addresses.iter().map(|at| by_go(at).unwrap_or_default()).collect();
    let mut found = Found { inline_chains, ..Found::default() };
    if let Some(file) = debug_file {
        add_from_debug_file(search, module, &file, &addresses, &mut found);
    }
    Some(found)
}

fn add_address(frame: &mut Frame, elf: &Elf) {
    frame.address = frame.address.or_else(|| {
        let address = elf.code_address(FileOffset(frame.file_offset? as u64))?;
        (address <= MAX_EXACT).then_some(address as i64)
    });
}

/// Looks up the addresses for which nothing has been found yet.
fn add_from_debug_file(
    search: &mut Search,
    module: &str,
    file: &File,
    addresses: &[Option<u64>],
    found: &mut Found,
) -> Option<()> {
    let chains = addresses.iter().zip(&mut found.inline_chains);
    let unknown = chains.filter(|(_, chain)| chain.is_empty());
    let unknown = Vec::from_iter(unknown.filter_map(|(&address, chain)| Some((address?, chain))));
    let lowest = unknown.iter().map(|&(address, _)| address).min()?;

    let elf = Elf::read(file)?;
    let mut table = SymbolTable::default();
    table.add(file, &elf);
    let shared =
        dwarf::shared_file(file, &elf).and_then(|(path, id)| search.debug_info(&path, &id));
    let debug_info = DebugInfo::read(file, shared.as_ref(), search.split_units(module));
    let lines = debug_info.lines(lowest);
    for (address, inline_chain) in unknown {
        *inline_chain = lines.as_ref().map(|lines| lines.at(address)).unwrap_or_default();
        // The outermost function is named from the symbol table, as the recorder would have named
        // it.
        if let Some((_, name)) = table.find(address) {
            let outer = inline_chain.pop().unwrap_or_default();
            inline_chain.push(SourceFrame { function: Some(demangle(name).into()), ..outer });
        }
    }
    found.missing_split = debug_info.split.missing();
    Some(())
}
