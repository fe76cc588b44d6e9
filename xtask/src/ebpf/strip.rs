//! Drops DWARF from an eBPF object. LLVM derives BTF from it and cannot emit one without the other.
//!
//! `llvm-objcopy` would make the bytes depend on its version. The sections are emptied rather than
//! removed, so every section and symbol index stays valid.

// Offsets in Elf64_Ehdr and Elf64_Shdr.
const E_SHOFF: usize = 0x28;
const E_SHNUM: usize = 0x3c;
const E_SHSTRNDX: usize = 0x3e;
const SH_NAME: usize = 0;
const SH_TYPE: usize = 4;
const SH_OFFSET: usize = 0x18;
const SH_SIZE: usize = 0x20;
const SH_ADDRALIGN: usize = 0x30;
/// The size of both.
const HEADER_SIZE: usize = 64;

const SHT_NULL: usize = 0;
const SHT_NOBITS: usize = 8;

/// `None` unless `object` is a well-formed little-endian ELF64 file.
pub fn without_dwarf(object: &[u8]) -> Option<Vec<u8>> {
    let table = object.strip_prefix(b"\x7fELF\x02\x01").and(field::<8>(object, E_SHOFF))?;
    let table = object.get(table..)?.get(..field::<2>(object, E_SHNUM)? * HEADER_SIZE)?;
    let names = contents(object, table.chunks(HEADER_SIZE).nth(field::<2>(object, E_SHSTRNDX)?)?)?;

    let mut stripped = object.get(..HEADER_SIZE)?.to_vec();
    let mut table = table.to_vec();
    for header in table.chunks_mut(HEADER_SIZE) {
        let kind = field::<4>(header, SH_TYPE)?;
        if kind == SHT_NULL {
            continue;
        }
        let name = names.get(field::<4>(header, SH_NAME)?..)?;
        if name.starts_with(b".debug_") || name.starts_with(b".rel.debug_") {
            set(header, SH_SIZE, 0);
        }
        let data = if kind == SHT_NOBITS { &[] } else { contents(object, header)? };
        pad(&mut stripped, field::<8>(header, SH_ADDRALIGN)?);
        set(header, SH_OFFSET, stripped.len());
        stripped.extend(data);
    }
    pad(&mut stripped, 8);
    let table_offset = stripped.len();
    set(&mut stripped, E_SHOFF, table_offset);
    stripped.extend(table);
    Some(stripped)
}

fn contents<'a>(object: &'a [u8], header: &[u8]) -> Option<&'a [u8]> {
    object.get(field::<8>(header, SH_OFFSET)?..)?.get(..field::<8>(header, SH_SIZE)?)
}

fn field<const SIZE: usize>(header: &[u8], offset: usize) -> Option<usize> {
    let bytes = header.get(offset..offset + SIZE)?;
    Some(bytes.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte)))
}

fn set(header: &mut [u8], offset: usize, value: usize) {
    header[offset..offset + 8].copy_from_slice(&(value as u64).to_le_bytes());
}

fn pad(bytes: &mut Vec<u8>, alignment: usize) {
    bytes.resize(bytes.len().next_multiple_of(alignment.max(1)), 0);
}
