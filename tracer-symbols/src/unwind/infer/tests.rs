//! Layouts are inferred for real libraries without their unwind tables, and checked against those.

use std::fs::File;

use gimli::{CfaRule, RegisterRule};

use super::step::Flow;
use super::{InstructionSet, MachineCode, rule};
use crate::binary::call_frames::{CallFrames, Row};
use crate::binary::elf::{self, Elf};
use crate::fixtures::is_full;
use crate::unwind::{Layout, Register, Rule, Saved};

#[derive(Debug, Default)]
struct Tally {
    tried: usize,
    found: usize,
    wrong: Vec<String>,
}

/// Returns whether the two agree, or `None` if they describe the frame from different registers.
fn agrees(layout: &Layout, row: &Row, set: InstructionSet) -> Option<bool> {
    let widen = |gimli::Register(number)| match (set, number) {
        (InstructionSet::X86, 4) => Register(7),
        (InstructionSet::X86, 5) => Register(6),
        (InstructionSet::X86, _) => Register(u8::MAX),
        _ => Register(number as u8),
    };
    let CfaRule::RegisterAndOffset { register, offset } = *row.rules.cfa() else { return None };
    let same_address = match (row.rules.register(row.return_address), layout.return_address) {
        (Some(RegisterRule::Offset(theirs)), Saved::InFrame(ours)) => theirs == i64::from(ours),
        _ => true,
    };
    (widen(register) == layout.frame.0)
        .then_some(offset == i64::from(layout.frame.1) && same_address)
}

/// Tries the instructions of every `stride`th function, knowing only the exported symbols.
fn tally(path: &str, set: InstructionSet, stride: usize) -> [Tally; 2] {
    let file = File::open(path).expect("`cargo xtask setup` installs it");
    let elf = Elf::read(&file).unwrap();
    let table = CallFrames::eh_frame(&file, &elf);
    let text = elf.sections_named(&file, |name| name == b".text").pop().unwrap();
    let mut named = Vec::new();
    elf.symbols(&file, |symbol| named.extend(symbol.is_code().then_some(symbol.address)));
    let bytes = elf::read_at(&file, text.offset, text.size).unwrap();
    let code = MachineCode::new(set, vec![(text.address, bytes)], named);
    let mut tallies: [Tally; 2] = Default::default();
    for fde in table.fdes().iter().step_by(stride) {
        let mut address = fde.extent.start;
        while let Some(step) = code.step(address).filter(|_| address < fde.extent.end) {
            let is_caller = matches!(step.flow, Flow::Call(_));
            let ip = if is_caller { step.next } else { address };
            let row =
                table.row(address).filter(|row| step.flow != Flow::Nop && !row.is_signal_return);
            if let Some(row) = row.filter(|_| is_caller || address % 7 == 0) {
                let tally = &mut tallies[usize::from(is_caller)];
                tally.tried += 1;
                if let Rule::Inferred(layout) = rule(&code, ip, is_caller, &|it| it < text.address)
                {
                    tally.found += 1;
                    if agrees(&layout, &row, set) == Some(false) {
                        tally.wrong.push(format!(
                            "{address:#x}: {:?}, not {:?}",
                            layout.frame,
                            row.rules.cfa()
                        ));
                    }
                }
            }
            address = step.next;
        }
    }
    tallies
}

/// The walker checks each result too, so a wrong layout nearly always cuts a stack.
#[test]
fn layouts_agree_with_the_tables_of_glibc() {
    for (path, set) in [
        ("/usr/lib/x86_64-linux-gnu/libc.so.6", InstructionSet::X86_64),
        ("/usr/aarch64-linux-gnu/lib/libc.so.6", InstructionSet::Arm64),
        ("/usr/lib32/libc.so.6", InstructionSet::X86),
    ] {
        for Tally { tried, found, wrong } in tally(path, set, if is_full() { 1 } else { 16 }) {
            println!("{path}: {found} of {tried} found, {} wrong", wrong.len());
            // A 32-bit function that returns a structure pops an argument, which is not followed.
            let max_wrong = found / if set == InstructionSet::X86 { 40 } else { 400 };
            assert!(
                tried > 500 && found * 10 > tried * 9 && wrong.len() <= max_wrong,
                "{wrong:#?}"
            );
        }
    }
}

#[test]
fn a_call_of_the_next_instruction_returns_there_only_in_64_bit_code() {
    let (call, after) = ([0xe8, 0, 0, 0, 0], [0x90]);
    assert!(InstructionSet::X86_64.is_return_address(&call, &after));
    assert!(!InstructionSet::X86.is_return_address(&call, &after));
}
