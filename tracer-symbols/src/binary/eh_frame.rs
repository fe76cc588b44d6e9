//! Parses `.eh_frame`, which says where each function's code is and how its stack frame is laid
//! out.

use std::fs::File;
use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, CommonInformationEntry, EhFrame, EhFrameHdr, EhFrameOffset,
    Encoding, EndianSlice, LittleEndian, UnwindContext, UnwindSection, UnwindTableRow,
};
use object::elf::{EM_X86_64, PT_GNU_EH_FRAME};

use super::elf::{self, Elf};

const MAX_BYTES: u64 = 64 << 20;
/// Finding a row means running its FDE from the start, so a larger FDE or CIE is not read.
const MAX_ENTRY_BYTES: usize = 256 << 10;

/// A frame description entry. It covers a function, or a part of one that the compiler put
/// elsewhere. Stripping does not remove these.
pub(crate) struct Fde {
    pub extent: Range<u64>,
    /// Whether the code has exception handlers, which are entered at places that no jump leads to.
    pub has_handlers: bool,
    offset: usize,
}

/// The unwind rules at one address.
pub(crate) struct Row<'a> {
    pub rules: UnwindTableRow<usize>,
    pub return_address: gimli::Register,
    pub is_signal_return: bool,
    /// The section and the encoding are needed to read the DWARF expressions in the rules.
    pub section: EhFrame<EndianSlice<'a, LittleEndian>>,
    pub encoding: Encoding,
}

/// A binary's `.eh_frame`, with an index of its FDEs by address.
pub(crate) struct EhFrameTable {
    bytes: Vec<u8>,
    bases: BaseAddresses,
    fdes: Vec<Fde>,
    /// How the canonical frame address is computed at a function's first instruction.
    at_entry: CfaRule<usize>,
}

impl EhFrameTable {
    pub(crate) fn read(file: &File, elf: &Elf) -> Self {
        let section = elf.sections_named(file, |name| name == b".eh_frame").pop();
        let section = section.map(|section| (section.address, section.offset, section.size));
        let (address, offset, size) = section.or_else(|| by_segment(file, elf)).unwrap_or_default();
        let bytes = elf::read_at(file, offset, size.min(MAX_BYTES));
        Self::parse(bytes.unwrap_or_default(), address, elf.machine)
    }

    pub(crate) fn parse(bytes: Vec<u8>, address: u64, machine: u16) -> Self {
        let mut table = Self {
            bytes,
            bases: BaseAddresses::default().set_eh_frame(address),
            fdes: Vec::new(),
            at_entry: match machine {
                EM_X86_64 => CfaRule::RegisterAndOffset { register: gimli::X86_64::RSP, offset: 8 },
                _ => CfaRule::RegisterAndOffset { register: gimli::AArch64::SP, offset: 0 },
            },
        };
        table.fdes = table.read_fdes();
        table
    }

    fn section(&self) -> EhFrame<EndianSlice<'_, LittleEndian>> {
        let mut section = EhFrame::new(&self.bytes, LittleEndian);
        // This lets gimli parse arm64's instruction for signed return addresses.
        section.set_vendor(gimli::Vendor::AArch64);
        section
    }

    fn read_fdes(&self) -> Vec<Fde> {
        let section = self.section();
        let mut entries = section.entries(&self.bases);
        let mut fdes = Vec::new();
        // Most FDEs share their CIE with the one before. The budget bounds the time that a file can
        // make us spend on parsing the others.
        let mut latest: Option<CommonInformationEntry<_>> = None;
        let mut budget = 16 * self.bytes.len();
        let mut cie =
            |section: &EhFrame<_>, bases: &BaseAddresses, offset: EhFrameOffset| match &latest {
                Some(cie) if cie.offset() == offset.0 => Ok(cie.clone()),
                _ if budget == 0 => Err(gimli::Error::NotCieId(offset.0 as u64)),
                _ => {
                    let cie = section.cie_from_offset(bases, offset);
                    // A CIE that fails to parse may have been read to the end of the section.
                    let cost = cie.as_ref().map_or(self.bytes.len(), |cie| cie.entry_len());
                    budget = budget.saturating_sub(cost);
                    cie.inspect(|cie| latest = Some(cie.clone()))
                }
            };
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(&mut cie)
                && entry.len() > 0
            {
                let extent = entry.initial_address()..entry.end_address();
                fdes.push(Fde {
                    extent,
                    has_handlers: entry.lsda().is_some(),
                    offset: entry.offset(),
                });
            }
        }
        fdes.sort_unstable_by_key(|fde| fde.extent.start);
        fdes.shrink_to_fit();
        fdes
    }

    /// Returns how much memory the table takes.
    pub(crate) fn heap_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(self.fdes.as_slice())
    }

    pub(crate) fn fde(&self, address: u64) -> Option<&Fde> {
        let index = self.fdes.partition_point(|fde| fde.extent.start <= address).checked_sub(1)?;
        self.fdes.get(index).filter(|fde| fde.extent.contains(&address))
    }

    pub(crate) fn row(&self, address: u64) -> Option<Row<'_>> {
        let section = self.section();
        let offset = EhFrameOffset(self.fde(address)?.offset);
        let entry = section.fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset).ok()?;
        if entry.entry_len().max(entry.cie().entry_len()) > MAX_ENTRY_BYTES {
            return None;
        }
        let mut context = UnwindContext::new();
        let rules = entry.unwind_info_for_address(&section, &self.bases, &mut context, address);
        Some(Row {
            rules: rules.ok()?.clone(),
            return_address: entry.cie().return_address_register(),
            is_signal_return: entry.is_signal_trampoline(),
            encoding: entry.cie().encoding(),
            section,
        })
    }

    /// Returns whether the function is known to have a frame on the stack at `address`, in which
    /// case it cannot be returning there.
    pub(crate) fn has_frame(&self, address: u64) -> bool {
        self.row(address).is_some_and(|row| *row.rules.cfa() != self.at_entry)
    }
}

/// Finds `.eh_frame` in a file without section headers. Returns its address, its file offset and an
/// upper bound on its size.
fn by_segment(file: &File, elf: &Elf) -> Option<(u64, u64, u64)> {
    let header = elf.segments.iter().find(|segment| segment.kind == PT_GNU_EH_FRAME)?;
    let bytes = elf::read_at(file, header.offset, header.size.min(32))?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
    let header = EhFrameHdr::new(&bytes, LittleEndian).parse(&bases, 8).ok()?;
    let address = header.eh_frame_ptr().direct().ok()?;
    let (offset, segment) = elf.locate(&(address..address.checked_add(1)?))?;
    Some((address, offset.0, segment.size - (address - segment.address)))
}
