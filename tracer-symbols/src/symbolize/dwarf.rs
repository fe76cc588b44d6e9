//! Reads source lines and inlined calls from DWARF.

use std::fs::File;
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult};

use super::sections::{self, Sections, Slice, slice};
use super::source_frame::{MAX_INLINED, SourceFrame};
use super::split::SplitUnits;
use crate::binary::demangle::demangle;
use crate::binary::elf::{self, Elf};
use tracer_format::schema::Name;
use tracer_format::text;

/// The lines of discarded code are taken to lie below this address.
const MAX_DISCARDED_BYTES: u64 = 1 << 20;

/// The DWARF of one binary.
pub(super) struct DebugInfo {
    own: Sections,
    /// The sections of the file that `dwz` moved common parts to.
    shared: Option<Sections>,
    pub split: SplitUnits,
}

pub(super) struct Lines<'a> {
    context: addr2line::Context<Slice<'a>>,
    split: &'a SplitUnits,
    /// Below this address, the lines of code that the linker discarded overlap those of real code.
    discarded_end: u64,
}

impl DebugInfo {
    pub(super) fn read(file: &File, shared: Option<&File>, split: SplitUnits) -> Self {
        let read = |file| sections::read(file, |id| Some(id.name()));
        Self { own: read(file), shared: shared.map(read), split }
    }

    /// Prepares to look up addresses from `lowest` on.
    pub(super) fn lines(&self, lowest: u64) -> Option<Lines<'_>> {
        let dwarf = self.own.borrow_with_sup(self.shared.as_ref(), |bytes| slice(bytes));
        let discarded_end = if lowest < MAX_DISCARDED_BYTES { discarded_extent(&dwarf) } else { 0 };
        let context = addr2line::Context::from_dwarf(dwarf).ok()?;
        Some(Lines { context, split: &self.split, discarded_end })
    }
}

/// Returns the end of the lines of discarded code. With `--gc-sections`, GNU ld leaves a discarded
/// function's lines at address 0.
fn discarded_extent(dwarf: &gimli::Dwarf<Slice>) -> u64 {
    let mut units = dwarf.units();
    let mut extent = 0;
    while let Ok(Some(header)) = units.next() {
        let program = dwarf.unit(header).ok().and_then(|unit| unit.line_program);
        let sequences = program.and_then(|program| program.sequences().ok()).map(|(_, all)| all);
        let discarded = sequences.into_iter().flatten().filter(|sequence| sequence.start == 0);
        extent = discarded.map(|sequence| sequence.end).fold(extent, u64::max);
    }
    extent
}

impl Lines<'_> {
    /// Returns the functions at `address`, innermost first. There are none unless all of them can
    /// be read.
    pub(super) fn at(&self, address: u64) -> Vec<SourceFrame> {
        let read = || {
            // `addr2line` computes this sum without checking for overflow.
            address.checked_add(1)?;
            if address < self.discarded_end {
                return None;
            }
            let mut lookup = self.context.find_frames(address);
            let mut frames = loop {
                match lookup {
                    LookupResult::Output(frames) => break frames.ok()?,
                    LookupResult::Load { load, continuation } => {
                        lookup = continuation.resume(self.split.load(&load).map(Arc::new));
                    }
                }
            };
            let mut inline_chain = Vec::new();
            while let Some(frame) =
                frames.next().ok().filter(|_| inline_chain.len() < MAX_INLINED)?
            {
                // A skeleton alone gives a line, but not which inlined function the line is in.
                if frame.dw_die_offset.is_none() && self.split.is_any_missing() {
                    return None;
                }
                let location = frame.location.as_ref();
                inline_chain.push(SourceFrame {
                    function: frame.function.map(|function| demangle(&function.name).into()),
                    file: location.and_then(|location| location.file).map(Name::from),
                    line: location.and_then(|location| location.line?.try_into().ok()),
                });
            }
            Some(inline_chain)
        };
        read().unwrap_or_default()
    }
}

pub(crate) fn has_debug_info(file: &File) -> bool {
    // A file that `dwz` shares may hold nothing but strings.
    let wanted = |name: &[u8]| matches!(name, b".debug_info" | b".debug_str");
    Elf::read(file).is_some_and(|elf| !elf.sections_named(file, wanted).is_empty())
}

/// Returns the path and the build id of the file that `dwz` moved common parts to.
pub(crate) fn shared_file(file: &File, elf: &Elf) -> Option<(String, Vec<u8>)> {
    let section = elf.sections_named(file, |name| name == b".gnu_debugaltlink").pop()?;
    let bytes = elf::read_at(file, section.offset, section.size.min(4096))?;
    let path = text::until_nul(&bytes);
    Some((text::from_bytes(path), bytes.get(path.len() + 1..)?.to_vec()))
}
