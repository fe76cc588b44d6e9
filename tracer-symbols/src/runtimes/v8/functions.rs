//! Names functions, and keeps them by an identity that outlasts any move.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use tracer_common::runtimes::v8::is_builtin;
use tracer_format::schema::{FrameKind, Name};

use super::budget::Budget;
use super::heap::{Heap, small_integer};
use super::positions::{self, Position, Table};
use super::scripts::Script;
use crate::runtimes::RuntimeFrame;

/// The field of a `SharedFunctionInfo` that holds its bytecode or its baseline code.
pub(super) const FUNCTION_DATA: u64 = 8;
/// The fields of a `ScopeInfo`, and its flags.
const SCOPE_FLAGS: u64 = 8;
const SCOPE_LOCAL_COUNT: u64 = 24;
const SCOPE_REST: u64 = 32;
const HAS_SAVED_CLASS: u64 = 1 << 10;
const HAS_NAME: u64 = 3 << 12;
const HAS_INFERRED_NAME: u64 = 1 << 14;
/// With this many locals, a scope has one hash table in place of their names.
const HASHED_LOCALS: u64 = 75;
/// V8 makes a function's source positions only when it needs them, so they are looked for again
/// after this many uses at most.
const MAX_USES_BETWEEN_TRIES: u32 = 256;

/// Stands for one function of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FunctionKey {
    thread: u32,
    identity: u64,
    /// Several built-in functions can have one identity, so for those this is the address.
    builtin: u64,
}

impl FunctionKey {
    pub(super) fn new(thread: u32, shared: u64, identity: u64) -> Self {
        Self { thread, identity, builtin: if is_builtin(identity) { shared } else { 0 } }
    }

    /// Returns the key of another function of the same isolate, as the heap is now.
    pub(super) fn sibling(self, shared: u64, heap: &mut Heap) -> Option<Self> {
        Some(Self::new(self.thread, shared, heap.identity(shared)?))
    }

    pub(super) fn is_at(self, shared: u64, heap: &mut Heap) -> bool {
        self.sibling(shared, heap) == Some(self)
    }

    pub(super) fn is_builtin(self) -> bool {
        is_builtin(self.identity)
    }

    fn script(self) -> (u32, u32) {
        (self.thread, (self.identity >> 32) as u32)
    }
}

/// A function, and where its `SharedFunctionInfo` was.
#[derive(Clone, Copy)]
pub(super) struct Owner {
    pub key: FunctionKey,
    pub shared: u64,
}

struct Function {
    /// A builtin without a name is only machinery, and is not shown.
    name: Option<Name>,
    start: Option<u32>,
    /// The size of the bytecode, and its source positions.
    bytecode: Option<(u32, Table<Position>)>,
    uses: u32,
}

/// Programs choose the keys, so the maps use the seeded hasher.
#[derive(Default)]
pub(super) struct Functions {
    functions: HashMap<FunctionKey, Function>,
    scripts: HashMap<(u32, u32), Script>,
    pub budget: Budget,
    /// Whether more of some source has been read for this stack.
    pub has_searched: bool,
}

impl Functions {
    /// Reads the function unless it is known. Returns `None` if it is no longer at `shared`.
    pub(super) fn learn(&mut self, Owner { key, shared }: Owner, heap: &mut Heap) -> Option<()> {
        if self.functions.contains_key(&key) {
            return Some(());
        }
        let (name, start) =
            key.is_at(shared, heap).then(|| name_and_start(key, shared, heap))??;
        if !key.is_builtin() {
            let function = (shared, key.identity);
            match self.scripts.entry(key.script()) {
                Entry::Occupied(known) => known.into_mut().function = function,
                Entry::Vacant(new) => {
                    _ = new.insert(Script::read(function, heap, &mut self.budget)?)
                }
            }
        }
        self.budget.spend(name.len());
        let name = match name.is_empty() {
            true => (!key.is_builtin()).then(|| "(anonymous)".into()),
            false => Some(name.into()),
        };
        self.functions.insert(key, Function { name, start, bytecode: None, uses: 0 });
        Some(())
    }

    /// Returns the position of the first of `offsets` that is within the function's bytecode.
    pub(super) fn position(
        &mut self,
        Owner { key, shared }: Owner,
        offsets: [Option<i32>; 2],
        heap: &mut Heap,
    ) -> Option<Position> {
        let function = self.functions.get_mut(&key)?;
        function.uses = function.uses.wrapping_add(1);
        let is_due =
            function.uses.is_power_of_two() || function.uses.is_multiple_of(MAX_USES_BETWEEN_TRIES);
        if function.bytecode.is_none() && is_due && key.is_at(shared, heap) {
            function.bytecode = bytecode_positions(shared, heap);
            self.budget.spend(function.bytecode.as_ref()?.1.bytes());
        }
        let (size, table) = function.bytecode.as_ref()?;
        let mut offsets = offsets.into_iter().flatten();
        table.at(offsets.find(|&offset| (-1..i64::from(*size)).contains(&offset.into()))?)
    }

    /// Returns the frame of a known function. Without a position, its line is the function's first.
    pub(super) fn frame(
        &mut self,
        key: FunctionKey,
        position: Option<Position>,
        heap: &mut Heap,
    ) -> Option<RuntimeFrame> {
        let function = self.functions.get(&key)?;
        let name = function.name.clone()?;
        let mut frame =
            RuntimeFrame { kind: FrameKind::Javascript, function: name, file: None, line: None };
        if let Some(script) = self.scripts.get_mut(&key.script()).filter(|_| !key.is_builtin()) {
            let position = position.and_then(Position::in_script).or(function.start);
            if position.is_some_and(|position| !script.reaches(position)) && !self.has_searched {
                self.has_searched = script.search(heap, &mut self.budget).is_some();
            }
            frame.file = script.file.clone();
            frame.line = position.and_then(|position| script.line(position));
        }
        Some(frame)
    }
}

/// Returns the name that V8's own profiler gives the function, and where in its script it begins.
fn name_and_start(key: FunctionKey, shared: u64, heap: &mut Heap) -> Option<(String, Option<u32>)> {
    // A script's own code has the number 0.
    if key.identity as u32 == 0 {
        return Some((String::new(), Some(0)));
    }
    let scope = heap.word(shared, heap.layout.name_or_scope)?;
    if !heap.is(scope, heap.layout.scope_type) {
        let name = if small_integer(scope).is_some() { String::new() } else { heap.name(scope)? };
        return Some((name, None));
    }
    let is_fixed = heap.layout.version.has_fixed_scope_header;
    let flags = heap.word(scope, SCOPE_FLAGS)? >> if is_fixed { 0 } else { 32 };
    let locals = u64::from(small_integer(heap.word(scope, SCOPE_LOCAL_COUNT)?)?);
    let words = if is_fixed { 2 } else { 0 }
        + if locals < HASHED_LOCALS { locals } else { 1 }
        + locals
        + u64::from(flags & HAS_SAVED_CLASS != 0);
    let mut at = SCOPE_REST + 8 * words;
    let mut name = String::new();
    for (flag, size) in [(HAS_NAME, 16), (HAS_INFERRED_NAME, 8)] {
        if flags & flag == 0 {
            continue;
        }
        // A name that is absent is 0 or `undefined`.
        let word = heap.word(scope, at)?;
        if name.is_empty() && word != 0 {
            heap.type_of(word)?;
            if heap.string_length(word).is_some() {
                name = heap.name(word)?;
            }
        }
        at += size;
    }
    let start = small_integer(heap.word(scope, if is_fixed { SCOPE_REST } else { at })?)?;
    Some((name, Some(start)))
}

fn bytecode_positions(shared: u64, heap: &mut Heap) -> Option<(u32, Table<Position>)> {
    let layout = heap.layout;
    let mut bytecode = heap.word(shared, FUNCTION_DATA)?;
    if heap.is(bytecode, layout.code_type) {
        bytecode = heap.word(bytecode, layout.version.code_data)?;
    }
    heap.is(bytecode, layout.bytecode_type).then_some(())?;
    let table = heap.word(bytecode, layout.version.bytecode_positions)?;
    let bytes = heap.is(table, layout.bytes_type).then(|| heap.byte_array(table))?;
    let bytes = bytes.filter(|bytes| !bytes.is_empty())?;
    let positions = positions::source_positions(&bytes, layout.version.has_position_flags)?;
    Some((heap.length(bytecode)?, positions))
}
