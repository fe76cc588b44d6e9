//! Parses call frame information, which says where each function's code is and how its stack frame
//! is laid out. Compilers put it in `.eh_frame`, or else in `.debug_frame`.

use std::fs::File;
use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, CommonInformationEntry, DebugFrame, EhFrame, EhFrameHdr,
    Encoding, EndianSlice, Expression, LittleEndian, UnwindContext, UnwindExpression,
    UnwindSection, UnwindTableRow,
};
use object::elf::{EM_X86_64, PT_GNU_EH_FRAME};

use super::compressed;
use super::elf::{self, Elf};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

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
    pub encoding: Encoding,
    section: &'a [u8],
}

impl Row<'_> {
    pub(crate) fn expression(
        &self,
        place: UnwindExpression<usize>,
    ) -> Option<Expression<Slice<'_>>> {
        let bytes = self.section.get(place.offset..)?.get(..place.length)?;
        Some(Expression(EndianSlice::new(bytes, LittleEndian)))
    }
}

/// One section of call frame information, with an index of its FDEs by address.
pub(crate) struct CallFrames {
    bytes: Vec<u8>,
    /// The address of `.eh_frame`. `.debug_frame` has none.
    address: Option<u64>,
    address_size: u8,
    machine: u16,
    fdes: Vec<Fde>,
}

/// Evaluates `$body` with `$section` as the table's section. The two kinds have different types.
macro_rules! with_section {
    ($table:expr, $section:ident => $body:expr) => {
        if $table.address.is_some() {
            with_section!(EhFrame, $table, $section => $body)
        } else {
            with_section!(DebugFrame, $table, $section => $body)
        }
    };
    ($Kind:ident, $table:expr, $section:ident => $body:expr) => {{
        let mut $section = $Kind::new(&$table.bytes, LittleEndian);
        $section.set_address_size($table.address_size);
        // This lets gimli parse arm64's instruction for signed return addresses.
        $section.set_vendor(gimli::Vendor::AArch64);
        $body
    }};
}

impl CallFrames {
    pub(crate) fn eh_frame(file: &File, elf: &Elf) -> Self {
        let section = elf.sections_named(file, |name| name == b".eh_frame").pop();
        let section = section.map(|section| (section.address, section.offset, section.size));
        let (address, offset, size) = section.or_else(|| by_segment(file, elf)).unwrap_or_default();
        let bytes = elf::read_at(file, offset, size.min(MAX_BYTES));
        Self::parse(bytes.unwrap_or_default(), Some(address), elf.machine, elf.address_size())
    }

    /// Reads the `.debug_frame` of a binary or of its debug file.
    pub(crate) fn debug_frame(file: &File, elf: &Elf) -> Option<Self> {
        let bytes = compressed::section(file, elf, ".debug_frame", MAX_BYTES)?;
        Some(Self::parse(bytes, None, elf.machine, elf.address_size()))
    }

    pub(crate) fn parse(
        bytes: Vec<u8>,
        address: Option<u64>,
        machine: u16,
        address_size: u8,
    ) -> Self {
        let mut table = Self { bytes, address, address_size, machine, fdes: Vec::new() };
        table.fdes = with_section!(table, section => table.read_fdes(&section));
        table
    }

    fn bases(&self) -> BaseAddresses {
        BaseAddresses::default().set_eh_frame(self.address.unwrap_or(0))
    }

    fn read_fdes<'a, S: UnwindSection<Slice<'a>>>(&self, section: &S) -> Vec<Fde> {
        let bases = self.bases();
        let mut entries = section.entries(&bases);
        let mut fdes = Vec::new();
        // Most FDEs share their CIE with the one before. The budget bounds the time that a file can
        // make us spend on parsing the others.
        let mut latest: Option<(S::Offset, CommonInformationEntry<_>)> = None;
        let mut budget = 16 * self.bytes.len();
        let mut cie = |section: &S, bases: &BaseAddresses, offset: S::Offset| match &latest {
            Some((known, cie)) if *known == offset => Ok(cie.clone()),
            _ if budget == 0 => Err(gimli::Error::NotCieId(0)),
            _ => {
                let cie = section.cie_from_offset(bases, offset);
                // A CIE that fails to parse may have been read to the end of the section.
                let cost = cie.as_ref().map_or(self.bytes.len(), |cie| cie.entry_len());
                budget = budget.saturating_sub(cost);
                cie.inspect(|cie| latest = Some((offset, cie.clone())))
            }
        };
        while let Ok(Some(entry)) = entries.next() {
            // In `.debug_frame`, the linker leaves the FDEs of discarded functions at address 0.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(&mut cie)
                && entry.len() > 0
                && entry.initial_address() != 0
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

    /// Returns the FDEs in order of address.
    pub(crate) fn fdes(&self) -> &[Fde] {
        &self.fdes
    }

    pub(crate) fn fde(&self, address: u64) -> Option<&Fde> {
        let index = self.fdes.partition_point(|fde| fde.extent.start <= address).checked_sub(1)?;
        self.fdes.get(index).filter(|fde| fde.extent.contains(&address))
    }

    pub(crate) fn row(&self, address: u64) -> Option<Row<'_>> {
        with_section!(self, section => self.row_in(&section, address))
    }

    fn row_in<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        address: u64,
    ) -> Option<Row<'_>> {
        let bases = self.bases();
        let offset = self.fde(address)?.offset.into();
        let entry = section.fde_from_offset(&bases, offset, S::cie_from_offset).ok()?;
        if entry.entry_len().max(entry.cie().entry_len()) > MAX_ENTRY_BYTES {
            return None;
        }
        let mut context = UnwindContext::new();
        let rules = entry.unwind_info_for_address(section, &bases, &mut context, address);
        Some(Row {
            rules: rules.ok()?.clone(),
            return_address: entry.cie().return_address_register(),
            is_signal_return: entry.is_signal_trampoline(),
            encoding: entry.cie().encoding(),
            section: &self.bytes,
        })
    }

    /// Returns whether the function is known to have a frame on the stack at `address`, in which
    /// case it cannot be returning there.
    pub(crate) fn has_frame(&self, address: u64) -> bool {
        let at_entry = match self.machine {
            EM_X86_64 => CfaRule::RegisterAndOffset { register: gimli::X86_64::RSP, offset: 8 },
            _ => CfaRule::RegisterAndOffset { register: gimli::AArch64::SP, offset: 0 },
        };
        self.row(address).is_some_and(|row| *row.rules.cfa() != at_entry)
    }
}

/// Finds `.eh_frame` in a file without section headers. Returns its address, its file offset and an
/// upper bound on its size.
fn by_segment(file: &File, elf: &Elf) -> Option<(u64, u64, u64)> {
    let header = elf.segments.iter().find(|segment| segment.kind == PT_GNU_EH_FRAME)?;
    let bytes = elf::read_at(file, header.offset, header.size.min(32))?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
    let header = EhFrameHdr::new(&bytes, LittleEndian).parse(&bases, elf.address_size()).ok()?;
    let address = header.eh_frame_ptr().direct().ok()?;
    let (offset, segment) = elf.locate(&(address..address.checked_add(1)?))?;
    Some((address, offset.0, segment.size - (address - segment.address)))
}
