//! Reads a thread's Java name, of which the kernel has only the first 15 bytes.

use std::collections::HashMap;

use tracer_format::schema::Nanos;

use super::fields;
use super::heap::Heap;
use super::offsets::Offsets;
use super::structs::{Field, Names, Structs};
use super::threads::Threads;
use crate::runtimes::Memory;

const MAX_NAME_BYTES: u32 = 512;

pub(super) struct ThreadNames {
    os_thread: Field,
    tid: Field,
    object: Field,
    /// From JDK 17, a `JavaThread` points to its object through a handle.
    has_handle: bool,
    heap: Heap,
    /// The offsets of `Thread.name`, `String.value` and `String.coder`. JDK 8 has no coder.
    name: u64,
    value: u64,
    coder: Option<u64>,
    /// Each `JavaThread` by its thread id, and when those were read.
    by_tid: HashMap<u32, u64>,
    listed_at: Nanos,
}

impl ThreadNames {
    pub(super) fn new(
        structs: &Structs,
        offsets: &Offsets,
        major: u32,
        memory: &mut dyn Memory,
    ) -> Option<Self> {
        const THREAD: Names = &[
            "vmClasses::_klasses[static_cast<int>(vmClassID::Thread_klass_knum)]",
            "SystemDictionary::_well_known_klasses[SystemDictionary::Thread_klass_knum]",
        ];
        const STRING: Names = &[
            "vmClasses::_klasses[static_cast<int>(vmClassID::String_klass_knum)]",
            "SystemDictionary::_well_known_klasses[SystemDictionary::String_klass_knum]",
        ];
        let heap = Heap::read(structs, major, memory)?;
        let mut offset = |class, name| {
            let class = memory.get(structs.variable(class).ok()?)?;
            fields::offset(structs, offsets, class, name, memory)
        };
        Some(Self {
            os_thread: structs.field(&["JavaThread::_osthread", "Thread::_osthread"]).ok()?,
            tid: structs.field(&["OSThread::_thread_id"]).ok()?,
            object: structs.field(&["JavaThread::_threadObj"]).ok()?,
            has_handle: structs.field(&["OopHandle::_obj"]).is_ok(),
            heap,
            name: offset(THREAD, "name")?,
            value: offset(STRING, "value")?,
            coder: offset(STRING, "coder"),
            by_tid: HashMap::new(),
            listed_at: Nanos::MIN,
        })
    }

    /// A collector may be moving the objects, so the caller must check the name against the kernel's.
    pub(super) fn name(
        &mut self,
        threads: &mut Threads,
        tid: u32,
        memory: &mut dyn Memory,
    ) -> Option<String> {
        const LATIN_1: u8 = 0;
        let thread = self.thread(threads, tid, memory)?;
        let mut object = memory.get(self.object.at(thread))?;
        if self.has_handle {
            object = memory.get(object)?;
        }
        let string = self.heap.reference(object, self.name, memory)?;
        let array = self.heap.reference(string, self.value, memory)?;
        let length: u32 = memory.get(array.wrapping_add(self.heap.array_length))?;
        let size = if self.coder.is_some() { length } else { length.checked_mul(2)? };
        let data = array.wrapping_add(self.heap.array_data);
        let bytes = memory.bytes(data, (size <= MAX_NAME_BYTES).then_some(size)? as usize)?;
        if self.coder.and_then(|coder| memory.get(string.wrapping_add(coder))) == Some(LATIN_1) {
            return Some(bytes.into_iter().map(char::from).collect());
        }
        let units = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes));
        String::from_utf16(&units).ok()
    }

    fn thread(&mut self, threads: &mut Threads, tid: u32, memory: &mut dyn Memory) -> Option<u64> {
        let times = memory.times();
        if self.listed_at < times.stack {
            self.listed_at = times.now;
            let all = threads.list(memory)?;
            let mut follow = |field: Field, objects: &[u64]| {
                let words =
                    memory.read_now(&Vec::from_iter(objects.iter().map(|&it| field.at(it))))?;
                Some(Vec::from_iter(words.into_iter().map(Option::unwrap_or_default)))
            };
            let os_threads = follow(self.os_thread, &all)?;
            let tids = follow(self.tid, &os_threads)?;
            self.by_tid = tids.into_iter().map(|tid| tid as u32).zip(all).collect();
        }
        // The thread may have ended since, and left its memory to another of its pool.
        let thread = *self.by_tid.get(&tid)?;
        let os_thread = self.os_thread.get(memory, thread)?;
        (self.tid.get(memory, os_thread)? == u64::from(tid)).then_some(thread)
    }
}
