//! A way into the reader of debug info, for `cargo fuzz` and the tests.

use super::dwarf;
use crate::elf::Elf;
use crate::fuzz::{file_of, places};

/// What `tracer symbolize` reads of an ELF file.
pub fn debug_info(bytes: &[u8]) {
    let file = file_of(bytes);
    Elf::read(&file).and_then(|elf| dwarf::shared_file(&file, &elf));
    if let Some(lines) = dwarf::Sections::read(&file).lines(None, 0) {
        places(0x2000).for_each(|address| drop(lines.at(address)));
    }
}

#[test]
fn mutated_debug_info_never_panics() {
    use crate::fixtures::{MAIN, Program, mutate};

    let program = Program::compile(MAIN, "-O2 -g");
    mutate(&program.path, 300, |mutant| debug_info(&std::fs::read(mutant).unwrap()));
}
