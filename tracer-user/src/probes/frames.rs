//! What `.eh_frame` says about code: where its pieces are, and where the stack is as at the entry.

use std::fs::File;
use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, LittleEndian,
    UnwindContext, UnwindSection,
};
use object::elf::EM_X86_64;

use crate::symbols::elf::{self, Elf};

const MAX_BYTES: u64 = 128 << 20;

/// A function, or a part of one that the compiler put elsewhere. Stripping leaves these.
pub struct Piece {
    pub extent: Range<u64>,
    /// Exceptions enter it at places that no jump leads to.
    pub has_handlers: bool,
    offset: usize,
}

pub struct Frames {
    bytes: Vec<u8>,
    bases: BaseAddresses,
    pieces: Vec<Piece>,
    at_entry: CfaRule<usize>,
}

impl Frames {
    pub fn read(file: &File, elf: &Elf) -> Self {
        let section = elf.sections_named(file, |name| name == b".eh_frame").pop();
        let bytes = section
            .and_then(|section| elf::read_at(file, section.offset, section.size.min(MAX_BYTES)));
        let mut frames = Self {
            bytes: bytes.unwrap_or_default(),
            bases: BaseAddresses::default()
                .set_eh_frame(section.map_or(0, |section| section.address)),
            pieces: Vec::new(),
            at_entry: match elf.machine {
                EM_X86_64 => CfaRule::RegisterAndOffset { register: gimli::X86_64::RSP, offset: 8 },
                _ => CfaRule::RegisterAndOffset { register: gimli::AArch64::SP, offset: 0 },
            },
        };
        frames.pieces = frames.read_pieces();
        frames
    }

    fn section(&self) -> EhFrame<EndianSlice<'_, LittleEndian>> {
        let mut section = EhFrame::new(&self.bytes, LittleEndian);
        // Lets arm64's note about signed return addresses be parsed.
        section.set_vendor(gimli::Vendor::AArch64);
        section
    }

    fn read_pieces(&self) -> Vec<Piece> {
        let section = self.section();
        let mut entries = section.entries(&self.bases);
        let mut pieces = Vec::new();
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
                && entry.len() > 0
            {
                let extent = entry.initial_address()..entry.end_address();
                pieces.push(Piece {
                    extent,
                    has_handlers: entry.lsda().is_some(),
                    offset: entry.offset(),
                });
            }
        }
        pieces.sort_unstable_by_key(|piece| piece.extent.start);
        pieces
    }

    pub fn piece(&self, address: u64) -> Option<&Piece> {
        let index =
            self.pieces.partition_point(|piece| piece.extent.start <= address).checked_sub(1)?;
        self.pieces.get(index).filter(|piece| piece.extent.contains(&address))
    }

    /// Whether the function is known to have a frame on the stack at `address`, so that it cannot
    /// be leaving there.
    pub fn has_frame(&self, address: u64) -> bool {
        let rule = || {
            let section = self.section();
            let offset = EhFrameOffset(self.piece(address)?.offset);
            let entry =
                section.fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset).ok()?;
            let mut context = UnwindContext::new();
            Some(
                entry
                    .unwind_info_for_address(&section, &self.bases, &mut context, address)
                    .ok()?
                    .cfa()
                    .clone(),
            )
        };
        rule().is_some_and(|rule| rule != self.at_entry)
    }
}
