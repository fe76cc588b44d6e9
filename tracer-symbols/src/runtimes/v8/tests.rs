//! A small heap as Node 20 lays it out, whole and damaged, and tables that Node 24 and 26 made.

use std::sync::Arc;

use bytemuck::Zeroable;
use proptest::prelude::*;
use tracer_common::runtimes::v8::fingerprint;
use tracer_common::stacks::UserState;
use tracer_format::schema::CutReason;

use super::budget::Metered;
use super::builtins::Builtins;
use super::heap::Heap;
use super::layout::Layout;
use super::process::{V8Build, V8Process};
use super::{maglev, positions};
use crate::Address;
use crate::runtimes::{Memory, NativeFrame, Place, Runtime, Shown};
use crate::unwind::{Register, UserStack, Walked};

const BASE: u64 = 0x10_0000;
const SP: u64 = 0x7000_0000;
const CONSTANTS: &str = "TaggedSize=8 CodeKindBaseline=11 frametype_WasmFrame=4
    InterpreterBytecodeArrayRegister=12 InterpreterBytecodeOffsetRegister=9
    DeoptimizationDataLiteralArrayIndex=2 DeoptimizationDataSharedFunctionInfoIndex=6
    DeoptimizationDataInliningPositionsIndex=7 class_BytecodeArray__data__uintptr_t=54
    class_InstructionStream__instruction_start__uintptr_t=16 class_SharedFunctionInfo__flags__int=48
    class_JSFunction__shared__SharedFunctionInfo=24
    class_SharedFunctionInfo__name_or_scope_info__Object=16
    class_SharedFunctionInfo__script_or_debug_info__HeapObject=32
    type_DebugInfo__DEBUG_INFO_TYPE=153 type_Script__SCRIPT_TYPE=167 type_Code__CODE_TYPE=245
    type_ByteArray__BYTE_ARRAY_TYPE=190 type_BytecodeArray__BYTECODE_ARRAY_TYPE=191
    type_InstructionStream__INSTRUCTION_STREAM_TYPE=252 type_ScopeInfo__SCOPE_INFO_TYPE=261
    type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE=262";

fn constant(name: &str) -> Option<i32> {
    let mut pairs = CONSTANTS.split_whitespace().filter_map(|pair| pair.split_once('='));
    pairs.find(|pair| pair.0 == name)?.1.parse().ok()
}

fn layout() -> Layout {
    Layout::new((11, 3), &constant).unwrap()
}

#[derive(Clone)]
struct Words(Vec<u64>);

impl Memory for Words {
    fn read(&mut self, address: u64, to: &mut [u8]) -> Option<()> {
        let bytes: &[u8] = bytemuck::cast_slice(&self.0);
        to.copy_from_slice(bytes.get(address.checked_sub(BASE)? as usize..)?.get(..to.len())?);
        Some(())
    }
}

fn smi(number: u64) -> u64 {
    number << 32
}

impl Words {
    /// The first object is the map of maps.
    fn new() -> Self {
        Self(vec![BASE + 1, smi(255)])
    }

    fn end(&self) -> u64 {
        BASE + 8 * self.0.len() as u64
    }

    fn object(&mut self, instance_type: u64, fields: &[u64]) -> u64 {
        let map = self.end() + 1;
        self.0.extend([BASE + 1, smi(instance_type), map]);
        self.0.extend(fields);
        map + 16
    }

    fn with_bytes(&mut self, instance_type: u64, length: usize, bytes: &[u8]) -> u64 {
        let object = self.object(instance_type, &[smi(length as u64)]);
        let word = |piece: &[u8]| piece.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        self.0.extend(bytes.chunks(8).map(word));
        object
    }

    fn string(&mut self, text: &str) -> u64 {
        let units: Vec<_> = text.encode_utf16().collect();
        match text.is_ascii() {
            true => self.with_bytes(8, text.len(), text.as_bytes()),
            false => self.with_bytes(0, units.len(), bytemuck::cast_slice(&units)),
        }
    }

    fn function(&mut self, name: &str, number: u64, script: u64) -> u64 {
        let name = self.string(name);
        let scope = self.object(261, &[smi(1 << 12), 0, 0, name, 0, 0, smi(9)]);
        self.object(262, &[0, scope, 0, script, 0, smi(number)])
    }

    fn set(&mut self, address: u64, word: u64) {
        self.0[(address - BASE) as usize / 8] = word;
    }
}

/// A thread in `inner`, which is inlined into `outer`.
struct Scene {
    memory: Words,
    script: u64,
    site: u64,
    runtime: [u64; 5],
    /// How many times the frame is on the stack.
    depth: usize,
}

impl Scene {
    fn new() -> Self {
        let mut memory = Words::new();
        let [source, file] = ["a\nb\r\nc\u{2028}d", "shop.js"].map(|text| memory.string(text));
        let script = memory.object(167, &[source, file, smi(10), 0, 0, 0, 0, smi(7)]);
        let outer = memory.function("outer", 1, script);
        let inner = memory.function("inner", 2, script);
        let literals = memory.object(240, &[smi(1), inner | 2]);
        // The call is at position 2, and the code is at 7 within it.
        let inlinings = memory.object(190, &[smi(16), 3 << 1, 0]);
        let table = memory.with_bytes(190, 6, &[2, 0xa0, 0x80, 0x80, 0x80, 0x10]);
        let data = memory.object(175, &[smi(8), 0, 0, literals, 0, 0, 0, outer, inlinings]);
        let code = memory.object(245, &[0, data, table, 0, 0, 13, 64]);
        while memory.end() % 64 != 32 {
            memory.0.push(0);
        }
        let instructions = [0x9090_9090_9090_9090; 8];
        let site = memory.object(252, &[code]) + 15 + 20;
        memory.0.extend(instructions);
        let code = site << 32 | u64::from(fingerprint(&instructions));
        Self { memory, script, site, runtime: [1, 0x5001, outer, smi(7) | 1, code], depth: 1 }
    }

    /// Returns each frame as `name file:line`, or as `native`.
    fn frames(&mut self, process: &mut V8Process) -> (Vec<String>, Result<(), CutReason>) {
        let mut state = UserState::zeroed();
        state.registers[usize::from(Register::SP.0)] = SP;
        let words = [0x5001_u64, 0x6001, 0, 0];
        let bytes = bytemuck::cast_slice(&words);
        let stack = UserStack { state: &state, bytes, second: &[], runtime: &self.runtime };
        let ip = self.site;
        let walked =
            Walked { ip, site: Address(ip), interrupted: true, sp: Some(SP), fp: Some(SP + 16) };
        let frame = |_| NativeFrame { walked, place: Place::Generated, function: "" };
        let native = Vec::from_iter((0..self.depth).map(frame));
        let mut shown = Vec::new();
        let result = process.frames(&stack, &native, &mut self.memory, &mut shown);
        let text = |frame| match frame {
            Shown::Native(_) | Shown::Within(..) => "native".into(),
            Shown::Runtime(it) => {
                format!("{} {}:{}", it.function, it.file.unwrap_or_default(), it.line.unwrap_or(0))
            }
        };
        (shown.into_iter().map(text).collect(), result)
    }
}

fn process() -> V8Process {
    let build = V8Build { name: "V8 11.3".into(), layout: layout(), builtins: Builtins::default() };
    V8Process::new(Arc::new(build), 0)
}

#[test]
fn inlined_frames_are_named_and_outlast_the_process() {
    let mut scene = Scene::new();
    let mut process = process();
    let expected = (vec!["inner shop.js:14".into(), "outer shop.js:12".into()], Ok(()));
    assert_eq!(scene.frames(&mut process), expected);
    scene.memory.0.clear();
    assert_eq!(scene.frames(&mut process), expected);
}

#[test]
fn inlined_frames_count_towards_the_depth() {
    let (frames, result) = Scene { depth: 3000, ..Scene::new() }.frames(&mut process());
    assert_eq!((frames.len(), result), (4096, Err(CutReason::TooDeep)));
}

#[test]
fn another_function_at_the_same_address_is_not_named() {
    let mut scene = Scene::new();
    scene.memory.set(scene.script + 63, smi(8));
    assert_eq!(scene.frames(&mut process()), (vec!["native".into()], Err(CutReason::Runtime)));
}

#[test]
fn other_code_at_the_same_address_gives_no_inlined_frames() {
    let mut scene = Scene::new();
    let mut process = process();
    assert_eq!(scene.frames(&mut process).0.len(), 2);
    scene.runtime[4] ^= 0x0101;
    assert_eq!(scene.frames(&mut process).0.len(), 2, "the collector rewrote one address");
    scene.runtime[4] ^= 0x0101_0000;
    assert_eq!(
        scene.frames(&mut process),
        (vec!["outer shop.js:11".into()], Err(CutReason::Runtime))
    );
}

#[test]
fn a_heap_of_garbage_gives_one_notice() {
    let mut scene = Scene::new();
    let mut process = process();
    scene.memory.0.fill(0x1234);
    let notices = (0..100).filter_map(|_| {
        assert_eq!(scene.frames(&mut process).0, ["native"]);
        process.take_failure()
    });
    assert_eq!(notices.count(), 1);
}

#[test]
fn unknown_builds_are_refused() {
    let reason =
        |version, constant: &dyn Fn(&str) -> _| Layout::new(version, constant).err().unwrap();
    assert!(reason((15, 0), &constant).contains("not a version that tracer knows"));
    assert!(reason((11, 3), &|_| None).contains("does not export v8dbg_"));
    assert!(reason((11, 3), &|_| Some(4)).contains("pointer compression"));
}

#[test]
fn strings_of_every_kind_are_read() {
    let mut memory = Words::new();
    let [narrow, wide] = ["0123456789", "größe合計"].map(|text| memory.string(text));
    let sliced = memory.object(8 | 3, &[smi(3), narrow, smi(2)]);
    let thin = memory.object(5, &[smi(7), wide]);
    let external = memory.object(8 | 2, &[smi(2), 0, narrow + 15]);
    let uncached = memory.object(0x10 | 8 | 2, &[smi(2), 0, narrow + 15]);
    let left = memory.object(1, &[smi(10), sliced, thin]);
    let cons = memory.object(1, &[smi(12), left, external]);
    let endless = memory.end() + 17;
    assert_eq!(memory.object(5, &[smi(1), endless]), endless);
    let mut heap = Heap { memory: Metered::new(&mut memory), layout: &layout() };
    assert_eq!(heap.name(cons).unwrap(), "234größe合計01");
    assert_eq!(String::from_utf16(&heap.units(cons, 8..11).unwrap()).unwrap(), "合計0");
    assert_eq!([heap.name(uncached), heap.name(endless)], [None, None]);
}

#[test]
fn both_encodings_of_positions_agree() {
    for (table, has_flags) in [("01f0060214091c0d300814", false), ("02f0060714121c1a301314", true)]
    {
        let table = positions::source_positions(&hex::decode(table).unwrap(), has_flags).unwrap();
        let found = [-1, 0, 3, 4, 14].map(|offset| table.at(offset).unwrap().in_script().unwrap());
        assert_eq!(found, [219, 224, 224, 231, 248]);
    }
}

#[test]
fn a_translation_repeats_an_earlier_one() {
    let translations = "0e0004040106020002260428032805260625252501 0e00020126 08260a28052606252701
        0e2404043c 0e290404011602000237 1e0a30";
    let translations = hex::decode(translations.replace([' ', '\n'], "")).unwrap();
    let mut memory = Words::new();
    let mut frames = |start| maglev::frames(&translations, start, &mut Metered::new(&mut memory));
    assert_eq!(frames(0).unwrap(), [(0, Some(7)), (1, Some(3))]);
    assert_eq!(frames(36).unwrap(), [(0, Some(7)), (1, Some(3))]);
    assert_eq!(frames(41).unwrap(), [(0, Some(7)), (1, Some(11))]);
}

/// Returns a word that is often a pointer into the heap or a small integer.
fn any_word() -> impl Strategy<Value = u64> {
    prop_oneof![
        any::<u64>(),
        (0..200_u64).prop_map(|it| BASE + 8 * it + 1),
        (0..300_u64).prop_map(smi)
    ]
}

proptest! {
    #[test]
    fn random_memory_has_no_names(words in prop::collection::vec(any_word(), 200)) {
        let mut scene = Scene { memory: Words(words), ..Scene::new() };
        prop_assert_eq!(scene.frames(&mut process()).0, ["native"]);
    }

    #[test]
    fn a_damaged_heap_is_survived(
        changes in prop::collection::vec((any::<prop::sample::Index>(), any_word()), 1..6),
    ) {
        let mut scene = Scene::new();
        for (index, word) in changes {
            *index.get_mut(&mut scene.memory.0) = word;
        }
        let (frames, result) = scene.frames(&mut process());
        prop_assert!((1..=2).contains(&frames.len()));
        prop_assert!(frames != ["native"] || result.is_err());
    }

    #[test]
    fn random_tables_are_survived(
        bytes in prop::collection::vec(prop_oneof![any::<u8>(), 0..48_u8], 0..64),
        start in 0..64_usize,
    ) {
        let table = positions::source_positions(&bytes, start.is_multiple_of(2));
        prop_assert!(table.is_none_or(|table| table.bytes() <= 8 * bytes.len()));
        let offsets = positions::bytecode_offsets(&bytes, &bytes, &bytes);
        prop_assert!(offsets.is_none_or(|offsets| offsets.bytes() <= 8 * bytes.len()));
        let mut memory = Words(bytes.iter().map(|&byte| u64::from(byte) * 0x1_0000_0003).collect());
        let meter = &mut Metered::new(&mut memory);
        prop_assert!(maglev::frames(&bytes, start, meter).is_none_or(|frames| frames.len() <= bytes.len()));
        prop_assert!(maglev::calls(BASE, meter).is_none_or(|calls| calls.len() < 256));
    }
}
