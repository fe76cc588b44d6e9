use std::sync::Arc;

use bytemuck::Zeroable;
use proptest::collection::vec;
use proptest::prelude::*;
use tracer_common::runtimes::cpython::{Layout, NO_KEY, end, item};
use tracer_common::stacks::UserState;
use tracer_format::schema::CutReason;

use super::cache::SEED;
use super::code::RawCode;
use super::layout::{self, STATED_WORDS};
use super::lines::Lines;
use super::place::LOOP;
use super::process::Interpreter;
use super::version::Version;
use crate::address::Address;
use crate::runtimes::{Build, Memory, NativeFrame, Place, Shown};
use crate::unwind::{UserStack, Walked};

const STACK: u64 = 0x7000_0000;
/// Each code object lies in a block of this size, with its strings and its table.
const BLOCK: usize = 512;
const END: [u64; 2] = [end::OUTERMOST << item::BITS | item::END, 0];

/// A process's memory, from address 0, and how many bytes have been read of it.
#[derive(Default)]
struct Heap(Vec<u8>, usize);

impl Memory for Heap {
    fn read(&mut self, address: u64, to: &mut [u8]) -> Option<()> {
        self.1 += to.len();
        to.copy_from_slice(self.0.get(usize::try_from(address).ok()?..)?.get(..to.len())?);
        Some(())
    }
}

impl Heap {
    /// Adds a code object, and returns the item of a frame that runs it.
    fn frame(&mut self, layout: &Layout, name: &str) -> [u64; 2] {
        self.frame_with_table(layout, name, 0)
    }

    fn frame_with_table(&mut self, layout: &Layout, name: &str, len: usize) -> [u64; 2] {
        let code = self.0.len();
        let [text, file, table] = [code + 256, code + 352, code + 448];
        self.0.resize(code + BLOCK + len, 0);
        let mut put = |object: usize, offset: u32, bytes: &[u8]| {
            self.0[object + offset as usize..][..bytes.len()].copy_from_slice(bytes);
        };
        put(code, layout.code_table, &table.to_le_bytes());
        put(table, layout.bytes_len, &len.to_le_bytes());
        for (field, object, value) in
            [(layout.code_name, text, name), (layout.code_file, file, "a.py")]
        {
            put(code, field, &object.to_le_bytes());
            put(object, layout.text_len, &value.len().to_le_bytes());
            put(object, layout.text_state, &[0b110_0100]);
            put(object, layout.ascii_size, value.as_bytes());
        }
        let key = RawCode::read(layout, 0, code as u64, self).unwrap().key(layout);
        [item::frame(code as u64, 0), key]
    }
}

fn version(minor: u32) -> Version {
    Version { minor, hex: Some(0x0300_00f0 | minor << 16) }
}

fn layout(minor: u32) -> Layout {
    Layout { seed: *SEED, ..layout::of(version(minor), None).unwrap() }
}

/// Returns the entry of the call that the native frame with this index makes.
fn entry(index: u64) -> [u64; 1] {
    [(STACK + 100 * index + 8) << item::BITS | item::ENTRY]
}

/// Each native frame takes 100 bytes, and those that begin with `ext` are not the interpreter's.
fn show(minor: u32, native: &str, data: &[u64], heap: &mut Heap) -> (String, Option<CutReason>) {
    let frames = Vec::from_iter(native.split(' ').zip(0..).map(|(name, index)| NativeFrame {
        walked: Walked {
            ip: 0,
            site: Address(0),
            interrupted: index == 0,
            sp: Some(STACK + 100 * index),
            fp: None,
        },
        place: if name.starts_with("ext") { Place::Other } else { Place::Own },
        function: if name == "loop" { LOOP } else { name },
    }));
    let build =
        Arc::new(Interpreter { version: version(minor), layout: layout(minor), data: 0..0 });
    let stack = UserStack { state: &UserState::zeroed(), bytes: &[], second: &[], runtime: data };
    let mut shown = Vec::new();
    let result = build.attach(0).frames(&stack, &frames, heap, &mut shown);
    let names = shown.iter().map(|frame| match frame {
        Shown::Native(index) => frames[*index].function.replace(LOOP, "loop"),
        Shown::Within(_, function) => (*function).into(),
        Shown::Runtime(frame) => frame.function.to_uppercase(),
    });
    (Vec::from_iter(names).join(" "), result.err())
}

#[test]
fn frames_replace_the_calls_that_hold_their_entries() {
    let mut heap = Heap::default();
    let [a, b, c] = ["a", "b", "c"].map(|name| heap.frame(&layout(12), name));
    let data = [&a[..], &b, &entry(3), &c, &entry(7), &END].concat();
    let native = "python+0x2 collect cfunction_call python+0x1 call ext call loop run ext_main";
    assert_eq!(show(12, native, &data, &mut heap), ("collect A B ext C run ext_main".into(), None));
    // The walker gives the reason if the native stack ends early.
    assert_eq!(
        show(12, "collect call call loop call", &data, &mut heap),
        ("collect call call A B C".into(), None)
    );
}

#[test]
fn a_call_whose_frames_are_missing_ends_the_stack() {
    let mut heap = Heap::default();
    let data = [&heap.frame(&layout(12), "a")[..], &entry(0), &END].concat();
    let cut = Some(CutReason::Runtime);
    assert_eq!(show(12, "loop ext loop run", &data, &mut heap), ("A ext".into(), cut));
    assert_eq!(show(12, "work loop run", &[], &mut heap), ("work loop run".into(), cut));
    assert_eq!(show(12, "work run", &[], &mut heap), ("work run".into(), None));
    for data in [&[][..], &END] {
        assert_eq!(show(12, "loop run", data, &mut heap), ("loop run".into(), cut));
    }
    assert_eq!(show(12, "python+0x1 PyEval_EvalCode", &[], &mut heap).1, cut);
}

#[test]
fn the_frames_of_a_call_that_had_not_begun_are_withdrawn() {
    let mut heap = Heap::default();
    let [stale, caller] = ["stale", "caller"].map(|name| heap.frame(&layout(12), name));
    let data = [&stale[..], &[0, NO_KEY, item::WITHDRAWN], &caller, &entry(2), &END].concat();
    assert_eq!(
        show(12, "loop ext loop run", &data, &mut heap),
        ("loop ext CALLER run".into(), None)
    );
}

#[test]
fn frames_of_3_9_are_counted_off() {
    let mut heap = Heap::default();
    let [a, b] = ["a", "b"].map(|name| heap.frame(&layout(9), name));
    let data = [a, b, END].concat();
    for (native, expected) in [
        ("loop ext loop run", "A ext B run"),
        ("loop call loop ext loop run", "loop call A ext B run"),
        ("_Py_CheckFunctionResult loop loop loop run", "_Py_CheckFunctionResult loop A B run"),
        ("work python+0x1 ext loop run", "work A ext B run"),
    ] {
        assert_eq!(show(9, native, &data, &mut heap), (expected.into(), None));
    }
}

#[test]
fn code_that_has_been_replaced_gives_no_name() {
    let [address, key] = Heap::default().frame(&layout(11), "freed");
    let mut heap = Heap::default();
    heap.frame(&layout(11), "newer");
    for key in [key, NO_KEY] {
        let data = [&[address, key][..], &entry(1), &END].concat();
        assert_eq!(
            show(11, "work loop run", &data, &mut heap),
            ("work loop run".into(), Some(CutReason::Runtime))
        );
    }
}

#[test]
fn a_name_cannot_undo_a_change_of_its_length() {
    let key = |name| Heap::default().frame(&layout(11), name)[1];
    assert_ne!(key("total"), key("wotal\0"));
}

#[test]
fn the_key_of_a_long_table_depends_on_its_process_and_its_end() {
    let layout = layout(11);
    let mut heap = Heap::default();
    let [_, key] = heap.frame_with_table(&layout, "long", 1000);
    assert_ne!(RawCode::read(&layout, 1, 0, &mut heap).unwrap().key(&layout), key);
    heap.0[448 + layout.bytes_data as usize + 999] = 1;
    assert_ne!(RawCode::read(&layout, 0, 0, &mut heap).unwrap().key(&layout), key);
}

#[test]
fn one_stack_reads_few_long_tables_and_none_of_nameless_code() {
    const TABLE: usize = 400_000;
    for (name, tables) in [("", 0), ("vast", 2)] {
        let mut heap = Heap::default();
        let frames = [(); 8].map(|()| heap.frame_with_table(&layout(11), name, TABLE));
        let data = [frames.as_flattened(), &entry(0), &END].concat();
        let (shown, _) = show(11, "loop run", &data, &mut heap);
        assert_eq!(heap.1 / TABLE, tables);
        assert_eq!(shown.matches("VAST").count(), if name.is_empty() { 0 } else { 8 });
    }
}

#[test]
fn unsettled_and_unknown_versions_have_no_layout() {
    let beta = Version { minor: 12, hex: Some(0x030c_00b1) };
    assert_eq!(beta.to_string(), "CPython 3.12.0b1");
    for version in [beta, version(8), version(13), version(16)] {
        assert!(layout::of(version, Some(&[0; STATED_WORDS])).is_none());
    }
}

/// Small words are often valid addresses, lengths and items.
fn words(len: usize) -> impl Strategy<Value = Vec<u64>> {
    vec(
        prop_oneof![
            0..8u64,
            0..2048u64,
            (0..2048u64).prop_map(|it| item::frame(it, 0)),
            any::<u64>()
        ],
        len,
    )
}

proptest! {
    #[test]
    fn random_data_and_memory_give_no_name(minor in 9..13u32, data in words(64), memory in words(256)) {
        let mut heap = Heap(bytemuck::cast_slice(&memory).to_vec(), 0);
        let native = "work loop ext loop run";
        prop_assert_eq!(show(minor, native, &data, &mut heap).0, native);
    }

    #[test]
    fn changed_memory_gives_the_old_name_or_none(name in "[a-z]{20}", at in 0..BLOCK, byte: u8) {
        let mut heap = Heap::default();
        let data = [&heap.frame(&layout(11), &name)[..], &entry(1), &END].concat();
        heap.0[at] = byte;
        let (shown, cut) = show(11, "work loop run", &data, &mut heap);
        let frame = if cut.is_none() { name.to_uppercase() } else { "loop".into() };
        prop_assert_eq!(shown, format!("work {frame} run"));
    }

    #[test]
    fn random_offsets_are_refused(minor in 13..16u32, mut stated in words(STATED_WORDS)) {
        stated[..2].copy_from_slice(&[u64::from_le_bytes(*b"xdebugpy"), version(minor).hex.unwrap().into()]);
        prop_assert!(layout::of(version(minor), stated.first_chunk()).is_none());
    }

    #[test]
    fn any_table_gives_only_positive_lines(minor in 9..12u32, first: i32, table: Vec<u8>, index in 0..999u32) {
        prop_assert!(Lines::decode(minor, first, &table).at(index).is_none_or(|line| line > 0));
    }
}
