//! Works out how the eBPF programs find the virtual thread that a thread carries.

use tracer_common::runtimes::hotspot::{Carriers, references};

use super::heap::Heap;
use super::offsets::Offsets;
use super::structs::Structs;
use super::threads::Threads;
use super::{fields, vm};
use crate::runtimes::Memory;

/// The JVM's table names only `Thread` in its array of well-known classes. `VirtualThread` is among
/// the next few.
const CLASSES_SEARCHED: u64 = 8;

/// Returns `None` for a JVM that has no virtual threads.
pub(super) fn layout(
    structs: &Structs,
    offsets: &Offsets,
    major: u32,
    memory: &mut dyn Memory,
) -> Option<Carriers> {
    let field = |names| structs.field(names).ok().map(|field| field.offset);
    let mounted = field(&["JavaThread::_vthread"])?;
    let classes = structs
        .variable(&["vmClasses::_klasses[static_cast<int>(vmClassID::Thread_klass_knum)]"])
        .ok()?;
    let mut java_field = |index: u64, name| {
        let class = memory.get(classes.wrapping_add(8 * index))?;
        fields::offset(structs, offsets, class, name, memory)
    };
    let id = java_field(0, "tid")?;
    let carrier = (1..=CLASSES_SEARCHED).find_map(|index| java_field(index, "carrierThread"))?;

    let compression = Heap::read(structs, major, memory)?.compression;
    // The option was dropped when ZGC lost its other mode.
    let is_colored = vm::flag(structs, "UseZGC", memory)?
        && vm::flag(structs, "ZGenerational", memory).unwrap_or(major >= 24);
    let (base, shift) = compression.unwrap_or_default();
    // The oldest thread is the main one or the reference handler. Like a carrier, it is of no subclass.
    let oldest = *Threads::new(structs)?.list(memory)?.first()?;
    Some(Carriers {
        vtable: memory.get(oldest)?,
        stack_base: field(&["JavaThread::_stack_base"])?,
        stack_size: field(&["JavaThread::_stack_size"])?,
        own: field(&["JavaThread::_threadObj"])?,
        mounted,
        id,
        carrier,
        references: match compression {
            Some(_) => references::COMPRESSED,
            None if is_colored => references::COLORED,
            None => references::PLAIN,
        },
        base,
        shift: shift.into(),
    })
}
