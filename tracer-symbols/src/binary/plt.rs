//! Reads the procedure linkage table: the stubs through which a binary calls other libraries. They
//! have no symbols, so each is named after the relocation of the pointer that it jumps through.

use std::fs::File;
use std::ops::Range;

use object::elf::{EM_386, EM_AARCH64, SHT_DYNSYM, SHT_REL, SHT_RELA};
use rustc_hash::FxHashMap;

use super::elf::{self, Elf, Section};

const MAX_STUB_BYTES: u64 = 4 << 20;
/// The linker sorts the relocations that have a symbol last.
const MAX_RELOCATIONS: u64 = 1 << 16;
const MAX_SYMBOL_BYTES: u64 = 32 << 20;
const ENDBR: [u8; 3] = [0xf3, 0x0f, 0x1e];

/// The function that a stub leads to.
#[derive(Clone, Copy)]
pub(crate) enum Callee {
    /// It has the name at this offset in `.dynstr`.
    Named(u32),
    /// It is chosen by the IFUNC resolver at this address.
    Resolved(u64),
}

pub(crate) struct Stub {
    pub extent: Range<u64>,
    pub callee: Callee,
}

#[derive(Default)]
pub(crate) struct Plt {
    /// The stubs, sorted by address.
    stubs: Vec<Stub>,
}

/// The relocations of a binary, by the address of the pointer and by their place in `.rela.plt`.
#[derive(Default)]
struct Callees {
    by_slot: FxHashMap<u64, Callee>,
    in_order: Vec<Option<Callee>>,
}

impl Plt {
    pub(crate) fn read(file: &File, elf: &Elf) -> Self {
        let sections =
            elf.sections_named(file, |name| name.starts_with(b".plt") || name == b".iplt");
        if sections.is_empty() {
            return Self::default();
        }
        let callees = Callees::read(file, elf);
        let got = elf.sections_named(file, |name| name == b".got.plt").pop();
        let got = got.or_else(|| elf.sections_named(file, |name| name == b".got").pop());
        let mut stubs = Vec::new();
        for section in sections.into_iter().take(4) {
            let code = elf::read_at(file, section.offset, section.size.min(MAX_STUB_BYTES));
            let code = code.unwrap_or_default();
            if elf.machine == EM_AARCH64 {
                stubs.extend(arm64_stubs(&code, section.address, &callees));
            } else {
                let got = got.filter(|_| elf.machine == EM_386).map(|got| got.address);
                stubs.extend(x86_stubs(&code, section.address, got, &callees));
            }
        }
        stubs.sort_unstable_by_key(|stub| stub.extent.start);
        stubs.shrink_to_fit();
        Self { stubs }
    }

    pub(crate) fn stub(&self, address: u64) -> Option<&Stub> {
        let index =
            self.stubs.partition_point(|stub| stub.extent.start <= address).checked_sub(1)?;
        self.stubs.get(index).filter(|stub| stub.extent.contains(&address))
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of_val(self.stubs.as_slice())
    }
}

impl Callees {
    fn read(file: &File, elf: &Elf) -> Self {
        let symbols = elf.sections.iter().find(|section| section.kind == SHT_DYNSYM);
        let symbols =
            symbols.and_then(|it| elf::read_at(file, it.offset, it.size.min(MAX_SYMBOL_BYTES)));
        let symbols = symbols.unwrap_or_default();
        let mut callees = Self::default();
        for (suffix, is_lazy) in [(b".dyn", false), (b".plt", true)] {
            let tables = elf
                .sections_named(file, |name| name.starts_with(b".rel") && name.ends_with(suffix));
            let Some(table) = tables.first() else { continue };
            for (slot, callee) in relocations(file, elf, table, &symbols) {
                callees.by_slot.extend(callee.map(|callee| (slot, callee)));
                if is_lazy {
                    callees.in_order.push(callee);
                }
            }
        }
        callees
    }
}

/// Returns the address of each pointer that a table relocates, and what it will point to.
fn relocations(
    file: &File,
    elf: &Elf,
    table: &Section,
    symbols: &[u8],
) -> Vec<(u64, Option<Callee>)> {
    const IRELATIVE: [u64; 2] =
        [object::elf::R_X86_64_IRELATIVE as u64, object::elf::R_AARCH64_IRELATIVE as u64];
    let word = usize::from(elf.address_size());
    let size = match table.kind {
        SHT_RELA => 3 * word,
        SHT_REL => 2 * word,
        _ => return Vec::new(),
    };
    let count = table.size / size as u64;
    let skipped = count.saturating_sub(MAX_RELOCATIONS) * size as u64;
    let bytes =
        elf::read_at(file, table.offset.saturating_add(skipped), count * size as u64 - skipped);
    let (symbol_size, type_bits) = if elf.is_64 { (24, 32) } else { (16, 8) };
    let convert = |entry: &[u8]| {
        let mut words = entry
            .chunks(word)
            .map(|it| it.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte)));
        let [slot, info, addend] = [(); 3].map(|()| words.next().unwrap_or(0));
        let callee = match info >> type_bits {
            0 => IRELATIVE.contains(&info).then_some(Callee::Resolved(addend)),
            index => {
                let name =
                    symbols.get(index as usize * symbol_size..).and_then(<[u8]>::first_chunk);
                name.map(|&name| Callee::Named(u32::from_le_bytes(name)))
            }
        };
        (slot, callee)
    };
    bytes.unwrap_or_default().chunks(size).map(convert).collect()
}

/// `got` is the address that a 32-bit stub finds in `ebx`.
fn x86_stubs(code: &[u8], start: u64, got: Option<u64>, callees: &Callees) -> Vec<Stub> {
    const BND: u8 = 0xf2;
    // A stub that is only a jump takes 8 bytes, and a `nop` pads it.
    let size = if matches!(code, [0xff, _, _, _, _, _, 0x66, 0x90, ..]) { 8 } else { 16 };
    let stub = |(index, bytes): (usize, &[u8])| {
        let address = start.wrapping_add((index * size) as u64);
        let rest = if bytes.starts_with(&ENDBR) { bytes.get(4..)? } else { bytes };
        let rest = rest.strip_prefix(&[BND]).unwrap_or(rest);
        let operand = |at: usize| Some(i32::from_le_bytes(*rest.get(at..)?.first_chunk()?));
        let after_jump = address.wrapping_add((bytes.len() - rest.len()) as u64 + 6);
        let through =
            |base: u64| callees.by_slot.get(&base.wrapping_add_signed(operand(2)?.into())).copied();
        let callee = match (rest, got) {
            ([0xff, 0x25, ..], None) => through(after_jump),
            ([0xff, 0x25, ..], Some(_)) => through(0),
            ([0xff, 0xa3, ..], Some(got)) => through(got),
            // With branch protection, the lazy half of a stub only pushes its relocation's number.
            ([0x68, ..], _) => {
                let index = usize::try_from(operand(1)?).ok()? / if got.is_some() { 8 } else { 1 };
                *callees.in_order.get(index)?
            }
            _ => None,
        };
        Some(Stub { extent: address..address.checked_add(size as u64)?, callee: callee? })
    };
    code.chunks(size).enumerate().filter_map(stub).collect()
}

/// A stub is `adrp x16`, `ldr x17`, `add` and `br`. Branch protection adds to that.
fn arm64_stubs(code: &[u8], start: u64, callees: &Callees) -> Vec<Stub> {
    const BTI_C: u32 = 0xd503_245f;
    const BR_X17: u32 = 0xd61f_0220;
    let words = Vec::from_iter(code.as_chunks().0.iter().copied().map(u32::from_le_bytes));
    let stub = |index: usize| {
        let &[adrp, ldr] = words.get(index..)?.first_chunk()?;
        if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
            return None;
        }
        let address = start.checked_add(4 * index as u64)?;
        let pages = ((adrp >> 5 << 13 | (adrp >> 29 & 3) << 11) as i32) >> 11;
        let page = (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
        let callee = *callees.by_slot.get(&page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8))?;
        let count = words[index..].iter().take(6).position(|&word| word == BR_X17)? + 1;
        let has_landing = index > 0 && words[index - 1] == BTI_C;
        let first = if has_landing { address - 4 } else { address };
        Some(Stub { extent: first..address.checked_add(4 * count as u64)?, callee })
    };
    (0..words.len()).filter_map(stub).collect()
}
