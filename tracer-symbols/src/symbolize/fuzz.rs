//! The entry point through which `cargo fuzz` and the tests call the reader of debug info.

use super::dwarf::{self, DebugInfo};
use super::go::GoLines;
use super::split::SplitUnits;
use crate::binary::elf::Elf;
use crate::fuzz::{file_of, sample_offsets};

/// Reads everything that `tracer symbolize` reads of an ELF file.
pub fn debug_info(bytes: &[u8]) {
    let file = file_of(bytes);
    Elf::read(&file).and_then(|elf| dwarf::shared_file(&file, &elf));
    if let Some(lines) = DebugInfo::read(&file, None, SplitUnits::new("".as_ref(), &[])).lines(0) {
        sample_offsets(0x2000).for_each(|address| drop(lines.at(address)));
    }
    let Some(elf) = Elf::read(&file) else { return };
    let entry = elf.entry;
    if let Some(go) = GoLines::read(file, elf) {
        sample_offsets(0x2000).for_each(|offset| drop(go.at(entry.wrapping_sub(offset))));
    }
}

#[test]
fn mutated_debug_info_never_panics() {
    use crate::fixtures::{MAIN, Program, mutate, mutations};

    let program = Program::compile(MAIN, "-O2 -g");
    mutate(&program.path, mutations(300), |mutant| debug_info(&std::fs::read(mutant).unwrap()));
}
