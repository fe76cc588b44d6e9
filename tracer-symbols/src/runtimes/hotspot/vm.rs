//! What does not change once a JVM has started: its code heaps, its interpreter and its options.

use std::ops::Range;

use super::codelets::Interpreter;
use super::offsets::{Missing, Offsets};
use super::structs::{Field, Structs, c_string, string_at};
use crate::runtimes::Memory;

const MAX_HEAPS: u64 = 8;
const MAX_FLAGS: u64 = 4096;
const MAX_COUNTERS: u64 = 4096;
/// A step back in a segment map covers up to 254 segments, but merging blocks leaves shorter ones.
const MAX_SEGMENT_STEPS: usize = 4096;

pub(super) struct Vm {
    pub offsets: Offsets,
    pub interpreter: Interpreter,
    heaps: Vec<CodeHeap>,
    /// Where a Java method returns to if the JVM or JNI code has called it.
    pub call_stub_return: u64,
    /// The address of the count of unloaded classes. `-XX:-UsePerfData` removes it.
    pub unloaded_classes: Option<u64>,
    /// Whether the compilers record the scope of every instruction, and not only of safepoints.
    pub has_all_scopes: bool,
}

struct CodeHeap {
    reserved: Range<u64>,
    segment_map: u64,
    segment_shift: u32,
}

impl Vm {
    pub(super) fn read(
        structs: &Structs,
        major: u32,
        memory: &mut dyn Memory,
    ) -> Result<Self, Missing> {
        let call_stub = structs.variable(&["StubRoutines::_call_stub_return_address"])?;
        let vm = Self {
            offsets: Offsets::new(structs, major)?,
            interpreter: Interpreter::read(structs, memory).ok_or("interpreter")?,
            heaps: heaps(structs, memory).ok_or("code cache")?,
            call_stub_return: memory.get(call_stub).ok_or("call stub")?,
            unloaded_classes: counter(structs, "java.cls.unloadedClasses", memory),
            has_all_scopes: flag(structs, "DebugNonSafepoints", memory) == Some(true),
        };
        let is_sound = vm.is_code(vm.call_stub_return) && vm.is_code(vm.interpreter.code.start);
        is_sound.then_some(vm).ok_or("code cache")
    }

    pub(super) fn is_code(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.reserved.contains(&address))
    }

    /// Returns the start of the `HeapBlock` that contains `address`.
    pub(super) fn block(&self, address: u64, memory: &mut dyn Memory) -> Option<u64> {
        const FREE: u8 = 0xff;
        let heap = self.heaps.iter().find(|heap| heap.reserved.contains(&address))?;
        let mut segment = (address - heap.reserved.start) >> heap.segment_shift;
        for _ in 0..MAX_SEGMENT_STEPS {
            match memory.get(heap.segment_map.wrapping_add(segment))? {
                0 => return Some(heap.reserved.start + (segment << heap.segment_shift)),
                FREE => return None,
                back => segment = segment.checked_sub(back.into())?,
            }
        }
        None
    }
}

fn heaps(structs: &Structs, memory: &mut dyn Memory) -> Option<Vec<CodeHeap>> {
    let field = |names| structs.field(names).ok();
    // JDK 8 has one heap, and the variable is then like an array of one.
    let (array, count) = match structs.variable(&["CodeCache::_heaps"]) {
        Ok(variable) => {
            let list = memory.get(variable)?;
            let length = field(&["GrowableArrayBase::_len", "GenericGrowableArray::_len"])?;
            (field(&["GrowableArray<int>::_data"])?.get(memory, list)?, length.get(memory, list)?)
        }
        Err(_) => (structs.variable(&["CodeCache::_heap"]).ok()?, 1),
    };
    let [low, high] =
        [field(&["VirtualSpace::_low_boundary"])?, field(&["VirtualSpace::_high_boundary"])?];
    let heap = |index: u64| {
        let heap = memory.get(array.wrapping_add(8 * index))?;
        let code = field(&["CodeHeap::_memory"])?.at(heap);
        let shift = field(&["CodeHeap::_log2_segment_size"])?.get(memory, heap)?;
        Some(CodeHeap {
            reserved: low.get(memory, code)?..high.get(memory, code)?,
            segment_map: low.get(memory, field(&["CodeHeap::_segmap"])?.at(heap))?,
            segment_shift: (shift < 32).then_some(shift as u32)?,
        })
    };
    (0..count.min(MAX_HEAPS)).map(heap).collect()
}

/// Returns the value of a boolean `-XX` option.
pub(super) fn flag(structs: &Structs, wanted: &str, memory: &mut dyn Memory) -> Option<bool> {
    let table: u64 = memory.get(structs.variable(&["JVMFlag::flags", "Flag::flags"]).ok()?)?;
    let count: u64 =
        memory.get(structs.variable(&["JVMFlag::numFlags", "Flag::numFlags"]).ok()?)?;
    let size = structs.size(&["JVMFlag", "Flag"]).ok()?;
    let name = structs.field(&["JVMFlag::_name", "Flag::_name"]).ok()?;
    let mut flags = (0..count.min(MAX_FLAGS)).map(|index| table.wrapping_add(index * size));
    let flag = flags.find(|&flag| string_at(memory, name.at(flag)).as_deref() == Some(wanted))?;
    let value = structs.field(&["JVMFlag::_addr", "Flag::_addr"]).ok()?.get(memory, flag)?;
    memory.get::<u8>(value).map(|value| value != 0)
}

/// Returns the address of one of the counters that `jstat` shows.
fn counter(structs: &Structs, wanted: &str, memory: &mut dyn Memory) -> Option<u64> {
    let field = |names| -> Option<Field> { structs.field(names).ok() };
    let prologue = memory.get(structs.variable(&["PerfMemory::_prologue"]).ok()?)?;
    let count = field(&["PerfDataPrologue::num_entries"])?.get(memory, prologue)?;
    let mut entry =
        field(&["PerfDataPrologue::entry_offset"])?.locate(memory, prologue, prologue)?;
    for _ in 0..count.min(MAX_COUNTERS) {
        let name = field(&["PerfDataEntry::name_offset"])?.locate(memory, entry, entry)?;
        if c_string(memory, name)? == wanted {
            return field(&["PerfDataEntry::data_offset"])?.locate(memory, entry, entry);
        }
        entry = field(&["PerfDataEntry::entry_length"])?.locate(memory, entry, entry)?;
    }
    None
}
