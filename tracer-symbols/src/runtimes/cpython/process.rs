//! Examines a binary of CPython, and turns the stacks of each of its processes into frames.

use std::ops::Range;
use std::sync::Arc;

use tracer_common::runtimes::RuntimeSettings;
use tracer_common::runtimes::cpython::{KIND, Layout, NO_KEY, end};
use tracer_format::schema::CutReason;

use super::cache::{Cache, SEED};
use super::code::{Code, MAX_TABLE, RawCode};
use super::data::{self, Item};
use super::layout::{self, NEWEST, OLDEST, STATED_WORDS};
use super::place::{self, Call};
use super::version::Version;
use super::{gil, merge};
use crate::runtimes::{Binary, Build, Memory, NativeFrame, Runtime, Shown};
use crate::unwind::UserStack;

/// One stack reads at most this many code objects from the process's memory.
const MAX_READS: u32 = 128;
/// It reads at most this many bytes of their long tables. The rest get their lines from a later stack.
const MAX_TABLE_BYTES: u32 = 2 * MAX_TABLE;
/// If this many stacks in a row pass through the loop and have no Python frame, the user is told.
const MAX_FAILURES: u32 = 20;

pub(super) struct Interpreter {
    pub version: Version,
    /// Its addresses are the linker's.
    pub layout: Layout,
    /// The addresses of the data in the file.
    pub data: Range<u64>,
}

pub(super) fn examine(binary: &Binary) -> Result<Arc<dyn Build>, String> {
    let refuse = |what: &dyn std::fmt::Display| {
        format!(
            "{what} gets only native frames: Python frames need a 64-bit release of CPython \
             3.{OLDEST} to 3.{NEWEST}"
        )
    };
    let version = Version::of(binary).ok_or_else(|| refuse(&"this version of CPython"))?;
    let found = || {
        let runtime = binary.symbol("_PyRuntime").filter(|_| binary.elf.is_64)?.address;
        let stated = binary.elf.read_loaded::<{ 8 * STATED_WORDS }>(binary.file, runtime);
        let offsets = layout::of(version, stated.map(bytemuck::cast).as_ref())?;
        let layout = Layout {
            interpreters: runtime.wrapping_add(offsets.interpreters),
            gil: if offsets.gil == 0 { 0 } else { runtime.wrapping_add(offsets.gil) },
            code_type: binary.symbol("PyCode_Type")?.address,
            loop_start: binary.symbol(place::LOOP)?.address,
            seed: *SEED,
            ..offsets
        };
        let (_, segment) = binary.elf.locate(&(layout.code_type..layout.code_type))?;
        let data = segment.address..segment.address.saturating_add(segment.size);
        Some(Interpreter { version, layout, data })
    };
    Ok(Arc::new(found().ok_or_else(|| refuse(&version))?))
}

impl Build for Interpreter {
    fn name(&self) -> String {
        self.version.to_string()
    }

    fn attach(self: Arc<Self>, bias: u64) -> Box<dyn Runtime> {
        let moved = |address: u64| if address == 0 { 0 } else { address.wrapping_add(bias) };
        let layout = Layout {
            interpreters: moved(self.layout.interpreters),
            gil: moved(self.layout.gil),
            code_type: moved(self.layout.code_type),
            loop_start: moved(self.layout.loop_start),
            ..self.layout
        };
        let data = moved(self.data.start)..moved(self.data.end);
        Box::new(Process { version: self.version, layout, data, loop_size: None, failures: 0 })
    }
}

struct Process {
    version: Version,
    layout: Layout,
    data: Range<u64>,
    /// The size of the loop's native frame, once one has been seen. Only 3.9 needs it.
    loop_size: Option<u64>,
    failures: u32,
}

/// A thread's Python frames.
struct Listed {
    calls: Vec<Call>,
    /// Why the last frame is not the outermost.
    cut: Option<CutReason>,
    gil: u64,
}

/// Reads code objects for one stack, and counts what it may still read.
struct Reader<'a> {
    memory: &'a mut dyn Memory,
    process: u32,
    reads: u32,
    table_bytes: u32,
}

impl Runtime for Process {
    fn settings(&mut self, _: &mut dyn Memory) -> Option<RuntimeSettings> {
        Some(RuntimeSettings::new(KIND, &self.layout))
    }

    fn frames(
        &mut self,
        stack: &UserStack,
        native: &[NativeFrame],
        memory: &mut dyn Memory,
        shown: &mut Vec<Shown>,
    ) -> Result<(), CutReason> {
        if stack.runtime.is_empty() {
            shown.extend((0..native.len()).map(Shown::Native));
            let is_lacking = native.iter().any(place::runs_python);
            return if is_lacking { Err(CutReason::Runtime) } else { Ok(()) };
        }
        let Listed { mut calls, cut, gil } = self.list(stack.runtime, memory);
        let placed = self.place(&mut calls, stack, native);
        let has_frames = calls.iter().any(|call| !call.frames.is_empty());
        let merged = merge::merge(calls, native, cut.is_none() && placed.is_ok(), shown);
        gil::name_wait(gil, stack, native, shown);
        if has_frames {
            self.failures = 0;
        } else if merged.is_err() {
            self.failures = self.failures.saturating_add(1);
        }
        merged.and(placed).and(cut.map_or(Ok(()), Err))
    }

    fn take_failure(&mut self) -> Option<String> {
        (self.failures == MAX_FAILURES).then(|| {
            self.failures += 1;
            format!(
                "a process of {} gets only native frames: its structures are not those of a \
                 standard build",
                self.version
            )
        })
    }
}

impl Process {
    fn list(&self, words: &[u64], memory: &mut dyn Memory) -> Listed {
        let mut cache = Cache::lock();
        let mut listed = Listed { calls: Vec::new(), cut: None, gil: 0 };
        let mut open = Call::default();
        let process = data::process(words);
        let mut reader = Reader { memory, process, reads: MAX_READS, table_bytes: MAX_TABLE_BYTES };
        let mut why = end::BROKEN;
        for item in data::items(words) {
            match item {
                Item::Definition(raw) => _ = self.define(&raw, &mut cache),
                Item::End { why: ended, gil } => (why, listed.gil) = (ended, gil),
                Item::Frame { code, index, key } => {
                    // The callers of a frame that has no name are read too, since that brings their
                    // pages in for the next stack.
                    let code = self.code(code, key, &mut cache, &mut reader);
                    match code.filter(|_| listed.cut.is_none()) {
                        Some(code) => open.frames.extend(code.frame(index)),
                        None => listed.cut = Some(CutReason::Runtime),
                    }
                    if self.layout.minor == 9 && listed.cut.is_none() {
                        listed.calls.push(std::mem::take(&mut open));
                    }
                }
                Item::Entry { address } if listed.cut.is_none() || !open.frames.is_empty() => {
                    listed.calls.push(Call { address: Some(address), ..std::mem::take(&mut open) });
                }
                Item::Entry { .. } => {}
                Item::Withdrawn => (open, listed.cut) = (Call::default(), None),
            }
        }
        let ended = match why {
            end::TOO_DEEP => Some(CutReason::TooDeep),
            // As a generator yields, 3.12 unlinks its frame while that is still the current one.
            end::OUTERMOST => (!open.frames.is_empty()).then_some(CutReason::Runtime),
            _ => Some(CutReason::Runtime),
        };
        if why != end::BROKEN && !open.frames.is_empty() {
            listed.calls.push(open);
        }
        listed.cut = listed.cut.or(ended);
        listed
    }

    /// Caches a code object under the key of its own contents, so no process can give another's a name.
    fn define(
        &self,
        raw: &RawCode<impl AsRef<[u8]>>,
        cache: &mut Cache,
    ) -> Option<(u64, Arc<Code>)> {
        let key = raw.key(&self.layout);
        let code = raw.decode(&self.layout)?;
        let better = cache.get(key).filter(|_| !code.has_lines());
        Some((key, better.unwrap_or_else(|| cache.insert(key, Arc::new(code)))))
    }

    /// Returns the code object that had this key and address at the moment of the stack.
    fn code(
        &self,
        address: u64,
        key: u64,
        cache: &mut Cache,
        reader: &mut Reader,
    ) -> Option<Arc<Code>> {
        let known = cache.get(key);
        if known.as_ref().is_some_and(|code| code.has_lines()) {
            return known;
        }
        self.read(address, key, cache, reader).or(known)
    }

    /// A long table is read last, so that code which is of no use costs little.
    fn read(
        &self,
        address: u64,
        key: u64,
        cache: &mut Cache,
        reader: &mut Reader,
    ) -> Option<Arc<Code>> {
        reader.reads = reader.reads.checked_sub(1)?;
        let mut raw = RawCode::read(&self.layout, reader.process, address, reader.memory)?;
        // 3.11 and 3.12 have the code of some modules in their binary, where it is never freed.
        let is_fixed = key == NO_KEY && self.data.contains(&address);
        let (key, code) = self.define(&raw, cache).filter(|(now, _)| is_fixed || *now == key)?;
        let left = reader.table_bytes.checked_sub(raw.definition.table.len);
        let Some(left) = left.filter(|_| !code.has_lines()) else { return Some(code) };
        reader.table_bytes = left;
        let whole = raw.read_whole_table(reader.memory).and_then(|()| self.define(&raw, cache));
        Some(whole.filter(|(now, _)| *now == key).map_or(code, |(_, whole)| whole))
    }

    fn place(
        &mut self,
        calls: &mut Vec<Call>,
        stack: &UserStack,
        native: &[NativeFrame],
    ) -> Result<(), CutReason> {
        if self.layout.minor >= 11 {
            return place::by_address(calls, native);
        }
        if self.layout.minor == 9 && self.loop_size.is_none() {
            let caller = native.iter().position(|it| place::is_loop(it) && !it.walked.interrupted);
            self.loop_size = caller.and_then(|index| place::size(native, index));
        }
        match (place::by_count(calls, native, self.loop_size), stack.state.second_stack) {
            (true, _) => Ok(()),
            (false, 0) => Err(CutReason::Runtime),
            // A stack that is deeper than its copy has its end copied as a second one.
            (false, _) => Err(CutReason::TooDeep),
        }
    }
}
