//! The entry points through which `cargo fuzz` calls each parser. The tests call them too, with
//! seeded mutations.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use bytemuck::Zeroable;
use rustix::fs::MemfdFlags;
use tracer_common::stacks::UserState;

use crate::address::{Address, FileOffset};
use crate::binary::call_frames::CallFrames;
use crate::binary::debug_file;
use crate::binary::go_table::GoTable;
use crate::live::jit::map::PerfMap;
use crate::live::kernel::kallsyms::{Kallsyms, KernelModule};
use crate::live::modules::code_tables::CodeTables;
use crate::untrusted::Root;
use crate::unwind::infer::{self, InstructionSet, MachineCode};
use crate::unwind::{
    self, Frame, Layout, Program, Register, Rule, Saved, Unwound, UserStack, cfi, go,
};

/// Fuzzes the parsers of headers, notes, symbols, debug links and MiniDebugInfo.
pub fn elf(bytes: &[u8]) {
    let file = file_of(bytes);
    let open = |path: &Path| Root::Ours.open(path).ok();
    let find_debug_file =
        |elf: &_| debug_file::find(Path::new("/dev/null/input"), &file, elf, open);
    if let Some(tables) = CodeTables::read(&file, find_debug_file) {
        sample_offsets(bytes.len() as u64)
            .for_each(|offset| drop(tables.code(FileOffset(offset), offset % 2 == 0)));
    }
}

/// Fuzzes the parser of `.eh_frame` and of `.debug_frame`.
pub fn eh_frame(bytes: &[u8]) {
    for address in [Some(0x2000), None] {
        let table = CallFrames::parse(bytes.to_vec(), address, object::elf::EM_X86_64, 8);
        sample_offsets(0x4000).for_each(|site| _ = cfi::rule(&table, site, site % 3 == 0));
    }
}

/// Fuzzes the inference of frame layouts from instructions.
pub fn instructions(bytes: &[u8]) {
    for set in [InstructionSet::X86_64, InstructionSet::X86, InstructionSet::Arm64] {
        let code = MachineCode::new(set, vec![(0, bytes.to_vec())], [0]);
        for ip in sample_offsets(bytes.len() as u64).step_by(16) {
            infer::rule(&code, ip, ip % 3 == 0, &|address| address % 64 == 0);
        }
    }
}

pub fn go_table(bytes: &[u8]) {
    if let Some(table) = GoTable::parse(bytes.to_vec()) {
        for function in sample_offsets(0x4000).filter_map(|address| table.function(address)) {
            go::rule(&function);
        }
    }
}

pub fn jit_map(bytes: &[u8]) {
    let mut map = PerfMap::default();
    assert!(map.extend(bytes) <= bytes.len());
    sample_offsets(0x4000).for_each(|address| drop(map.function(address)));
}

pub fn kallsyms(bytes: &[u8]) {
    let table = Kallsyms::parse(bytes, &KernelModule::parse_all(&String::from_utf8_lossy(bytes)));
    sample_offsets(0x4000).for_each(|address| drop(table.function(address)));
}

/// Fuzzes the parser of a line of `/proc/PID/maps`.
pub fn maps(bytes: &[u8]) {
    crate::live::maps::parse(bytes);
}

/// Fuzzes the stack walker. The input is four registers, followed by a stack.
pub fn stack(bytes: &[u8]) {
    let Some((registers, bytes)) = bytes.split_first_chunk::<32>() else { return };
    let [ip, sp, fp, other]: [u64; 4] = bytemuck::cast(*registers);
    let mut state = UserState {
        ip,
        registers: [other; 32],
        second_stack: fp,
        flags: other as u32,
        ..UserState::zeroed()
    };
    state.registers[usize::from(Register::SP.0)] = sp;
    state.registers[usize::from(Register::FP.0)] = fp;
    (state.go.goroutine, state.go.ip, state.go.sp, state.go.system_sp) = (other, ip, fp, sp);
    let stack = UserStack { state: &state, bytes, second: bytes, runtime: &[] };
    unwind::walk(&stack, &mut RulesFromAddresses, &mut Unwound::default());
}

/// A program whose unwind rule at each address is decoded from the bytes of that address, so that
/// the fuzzer chooses the rules too.
struct RulesFromAddresses;

impl Program for RulesFromAddresses {
    type Code = ();

    fn enter(&mut self, frame: &Frame) -> Option<(Rule, ())> {
        let [kind, base, size, a, b, ..] = frame.ip.to_le_bytes();
        let base = Register(base % 40);
        let saved = |byte: u8| {
            let offset = i32::from(byte as i8 & !3);
            [Saved::In(base), Saved::InFrame(offset), Saved::At(base, offset), Saved::Lost]
                [usize::from(byte & 3)]
        };
        let layout = Layout {
            frame: (base, (size as i8).into()),
            indirect: (kind > 200).then_some(8),
            return_address: saved(a),
            fp: saved(b),
            interrupted: kind % 16 == 7,
            ..Layout::ENTRY
        };
        let rule = match kind % 16 {
            0 => Rule::SignalReturn,
            1 => Rule::GoSwitch { layout, saves_goroutine: kind > 127 },
            2 => Rule::FramePointer { likely: kind > 127 },
            3 => Rule::GoCallback(layout),
            4 => Rule::GoPlaceholder(layout),
            5 => Rule::Generated,
            6 => Rule::Inferred(layout),
            _ => Rule::Layout(layout),
        };
        Some((rule, ()))
    }

    fn is_return_address(&mut self, Address(address): Address) -> Option<bool> {
        (address % 64 != 1).then_some(address % 4 != 0)
    }

    fn mapping(&self, Address(address): Address) -> Option<Address> {
        (address % 2 == 0).then_some(Address(address >> 12))
    }

    fn start_stack(&self) -> u64 {
        0
    }
}

pub(crate) fn file_of(bytes: &[u8]) -> File {
    let file = rustix::fs::memfd_create("input", MemfdFlags::CLOEXEC);
    let mut file = File::from(file.expect("no memfd"));
    file.write_all(bytes).expect("no memory");
    file
}

/// Returns up to 256 evenly spaced offsets below `size`, and the largest offset there is.
pub(crate) fn sample_offsets(size: u64) -> impl Iterator<Item = u64> {
    (0..size).step_by(size as usize / 256 + 1).chain([u64::MAX])
}

#[test]
fn mutated_input_never_panics() {
    use crate::fixtures::{MAIN, Program, mutate, mutations, tool};

    let program = Program::compile(MAIN, "-O2 -g");
    let path = &program.path;
    let try_all = |parsers: &[fn(&[u8])]| {
        mutate(path, mutations(300), |mutant| {
            let bytes = std::fs::read(mutant).unwrap();
            parsers.iter().for_each(|parse| parse(&bytes));
        });
    };
    try_all(&[elf]);
    tool("objcopy -O binary -j .eh_frame", path);
    try_all(&[eh_frame, instructions]);

    let text = "1000 20 t name\n1010 8 other name\n1000-2000 r-xp 0 8:1 7 /path\n";
    std::fs::write(path, text.repeat(2)).unwrap();
    try_all(&[jit_map, kallsyms, maps]);

    // This table has one function of 0x2000 bytes, whose frame grows by 8 after the first 100.
    let header = [0x0801_0000_ffff_fff1, 1, 0, 0, 72, 0, 0, 80, 88];
    let rest = [0x66, 0x007f_1064_0200, 16 << 32, 0x2000, 0, 0, 1, 0, 0, 0u64];
    let table = bytemuck::cast_slice(&[&header[..], &rest].concat()).to_vec();
    assert_eq!(GoTable::parse(table.clone()).unwrap().function(9).unwrap().name, b"f");
    std::fs::write(path, table).unwrap();
    try_all(&[go_table]);

    let words: Vec<u64> = [0x0001_f910_0708, 64, 80, 2].into_iter().cycle().take(64).collect();
    std::fs::write(path, bytemuck::cast_slice(&words)).unwrap();
    try_all(&[stack]);
}
