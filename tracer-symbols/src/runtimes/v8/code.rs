//! Finds the compiled code at an address, and where in its function that is.
//!
//! A closure does not say which code a frame runs: a loop may have been compiled on its own, or the
//! code replaced since the call. So the code's header is searched for below the address. What is
//! cached counts only for the same function, and while the instructions are the same.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};

use tracer_common::runtimes::v8::{self, BLOCK_BYTES, BLOCK_WORDS, is_object};

use super::functions::{FUNCTION_DATA, FunctionKey, Functions, Owner};
use super::heap::Heap;
use super::optimised::{Inlined, Optimised, Reader, function_at};
use super::positions::{self, Table};
use crate::unwind::infer::{CALL_BYTES, InstructionSet};

const CODE_ALIGNMENT: u64 = 32;
const MAX_CODE_BYTES: u64 = 1 << 20;
/// An isolate keeps all its code in one range of at most this size.
const MAX_CODE_RANGE: u64 = 256 << 20;
/// The field of an `InstructionStream` that points to its `Code`.
const STREAM_CODE: u64 = 8;
const KIND_MASK: u32 = 15;

pub(super) struct Compiled {
    start: u64,
    end: u64,
    owner: FunctionKey,
    /// The fingerprint of each block, from the one that holds `start`.
    blocks: Vec<u32>,
    tier: Tier,
}

enum Tier {
    Baseline(Table<i32>),
    Optimised(Optimised),
}

/// Where in its function a frame is.
pub(super) enum Location {
    /// At the first of these offsets that is in the bytecode.
    Bytecode([Option<i32>; 2]),
    /// In these functions, innermost first. The last is the frame's own.
    Positions(Inlined),
    /// It may be in an inlined function.
    Unknown,
}

/// Why an address is not known to be in a function's code.
pub(super) enum Miss {
    /// It is in other code.
    Other,
    /// The code has gone, or the process has.
    Lost,
}

#[derive(Default)]
pub(super) struct CompiledCode {
    by_start: BTreeMap<u64, Compiled>,
    /// Words from stacks that only looked like addresses in compiled code.
    not_code: HashSet<u64>,
}

impl CompiledCode {
    /// Returns where in `owner` the instruction at `site` is. `fingerprint` is that of the code there
    /// at the moment of the stack.
    pub(super) fn locate(
        &mut self,
        (site, is_caller): (u64, bool),
        fingerprint: Option<u32>,
        owner: Owner,
        functions: &mut Functions,
        heap: &mut Heap,
    ) -> Result<Location, Miss> {
        let expected = fingerprint.or_else(|| fingerprint_now(site, heap));
        let cached = self.containing(site).and_then(|code| Some((code, code.fingerprint(site)?)));
        let own = cached.filter(|(code, _)| code.owner == owner.key);
        if let Some((code, _)) = own.filter(|&(_, known)| expected.is_none_or(|it| it == known)) {
            return Ok(code.location(site, is_caller));
        }
        // If the process has gone, its code is taken to be as it was last seen.
        let now = fingerprint_now(site, heap);
        let latest = now.or(cached.map(|(_, known)| known)).ok_or(Miss::Lost)?;
        if expected.is_some_and(|expected| !is_same_code(expected, latest)) {
            return Err(Miss::Lost);
        }
        if let Some((code, _)) = own.filter(|&(_, known)| known == latest) {
            return Ok(code.location(site, is_caller));
        }
        now.ok_or(Miss::Other)?;
        if functions.budget.is_exhausted() {
            return Err(Miss::Lost);
        }
        let code = read(site, owner, functions, heap)?;
        functions.budget.spend(code.bytes());
        let overlapping = self.by_start.range(..code.end).rev();
        let overlapping = overlapping.take_while(|(_, old)| old.end > code.start);
        for start in Vec::from_iter(overlapping.map(|(&start, _)| start)) {
            self.by_start.remove(&start);
        }
        Ok(self.by_start.entry(code.start).or_insert(code).location(site, is_caller))
    }

    /// Like [`Self::locate`], for a word of the stack that may be a return address.
    pub(super) fn locate_return(
        &mut self,
        word: u64,
        owner: Owner,
        functions: &mut Functions,
        heap: &mut Heap,
    ) -> Option<Location> {
        // Each try costs a read, and most words are small integers or objects.
        let nearby = word.saturating_sub(MAX_CODE_RANGE)..word.saturating_add(MAX_CODE_RANGE);
        let is_address = word as u32 != 0 && word >> 48 == 0 && word >> 16 != 0;
        let is_likely =
            is_address && (!is_object(word) || self.by_start.range(nearby).next().is_some());
        if !is_likely || self.not_code.contains(&word) {
            return None;
        }
        let before = heap.memory.get::<[u8; CALL_BYTES]>(word - CALL_BYTES as u64);
        let is_cached = self.containing(word - 1).is_some();
        let is_call =
            before.map_or(is_cached, |it| InstructionSet::NATIVE.is_return_address(&it, &[]));
        let found = is_call.then(|| self.locate((word - 1, true), None, owner, functions, heap));
        if matches!(found, Some(Err(Miss::Lost))) && !is_cached {
            functions.budget.spend(0);
            self.not_code.insert(word);
        }
        found?.ok()
    }

    fn containing(&self, site: u64) -> Option<&Compiled> {
        self.by_start
            .range(..=site)
            .next_back()
            .map(|(_, code)| code)
            .filter(|code| site < code.end)
    }
}

impl Compiled {
    fn fingerprint(&self, site: u64) -> Option<u32> {
        self.blocks.get((site / BLOCK_BYTES - self.start / BLOCK_BYTES) as usize).copied()
    }

    fn bytes(&self) -> usize {
        let tables = match &self.tier {
            Tier::Baseline(offsets) => offsets.bytes(),
            Tier::Optimised(code) => code.bytes(),
        };
        tables + size_of_val(&self.blocks[..])
    }

    fn location(&self, site: u64, is_caller: bool) -> Location {
        let offset = (site - self.start) as u32;
        match &self.tier {
            Tier::Baseline(offsets) => Location::Bytecode([offsets.at(offset as i32), None]),
            Tier::Optimised(code) => code
                .at(offset, is_caller, self.owner)
                .map_or(Location::Unknown, Location::Positions),
        }
    }
}

/// Instructions hold the addresses of objects, which the collector rewrites. One address can touch two
/// quarters of a block.
fn is_same_code(before: u32, after: u32) -> bool {
    (before ^ after).to_le_bytes().iter().filter(|&&change| change != 0).count() <= 2
}

fn fingerprint_now(site: u64, heap: &mut Heap) -> Option<u32> {
    heap.memory.get(site - site % BLOCK_BYTES).map(|block| v8::fingerprint(&block))
}

/// Returns the `Code` whose instructions hold `site`, and where those begin and end.
fn find(site: u64, heap: &mut Heap) -> Option<(u64, u64, u64)> {
    let layout = heap.layout;
    let mut start = site - site % CODE_ALIGNMENT;
    let holder = loop {
        let header =
            start.checked_sub(layout.code_header).filter(|_| site - start < MAX_CODE_BYTES)?;
        if is_object(heap.memory.get(header)?) && heap.is(header + 1, layout.instructions_type) {
            break header + 1;
        }
        start = start.checked_sub(CODE_ALIGNMENT)?;
    };
    let code = if layout.version.has_streams { heap.word(holder, STREAM_CODE)? } else { holder };
    let size =
        u64::from(heap.is(code, layout.code_type).then(|| heap.half(code, layout.code_size))??);
    (site - start < size && size <= MAX_CODE_BYTES).then_some((
        code,
        start,
        start.checked_add(size)?,
    ))
}

fn read(
    site: u64,
    owner: Owner,
    functions: &mut Functions,
    heap: &mut Heap,
) -> Result<Compiled, Miss> {
    let layout = heap.layout;
    let (code, start, end) = find(site, heap).ok_or(Miss::Lost)?;
    let data = heap.word(code, layout.version.code_data).ok_or(Miss::Lost)?;
    let kind = heap.half(code, layout.code_flags).ok_or(Miss::Lost)? & KIND_MASK;
    // The kinds below the baseline's are stubs and regular expressions, and those above are optimised.
    let is_owned = match kind.cmp(&layout.baseline_kind) {
        Ordering::Less => false,
        Ordering::Equal if !owner.key.is_at(owner.shared, heap) => return Err(Miss::Lost),
        Ordering::Equal => heap.word(owner.shared, FUNCTION_DATA) == Some(code),
        Ordering::Greater => {
            let function = function_at(data, layout.owner_index, heap);
            function.and_then(|it| owner.key.sibling(it, heap)).ok_or(Miss::Lost)? == owner.key
        }
    };
    if !is_owned {
        return Err(Miss::Other);
    }
    let table = heap.word(code, layout.version.code_data + 8).and_then(|it| heap.byte_array(it));
    let table = table.ok_or(Miss::Lost)?;
    let tier = if kind == layout.baseline_kind {
        Tier::Baseline(baseline(&table, data, heap).unwrap_or_default())
    } else {
        // Maglev's kind follows the baseline's, and its safepoints follow the instructions.
        let safepoints = (kind == layout.baseline_kind + 1).then_some(end);
        let reader = Reader { data, owner, functions, heap };
        Tier::Optimised(reader.read(&table, safepoints).ok_or(Miss::Lost)?)
    };
    let blocks = (start / BLOCK_BYTES..end.div_ceil(BLOCK_BYTES))
        .map(|block| heap.memory.get::<[u64; BLOCK_WORDS]>(block * BLOCK_BYTES))
        .map(|block| block.as_ref().map(v8::fingerprint));
    let blocks = blocks.collect::<Option<_>>().ok_or(Miss::Lost)?;
    Ok(Compiled { start, end, owner: owner.key, blocks, tier })
}

fn baseline(table: &[u8], bytecode: u64, heap: &mut Heap) -> Option<Table<i32>> {
    let layout = heap.layout;
    heap.is(bytecode, layout.bytecode_type).then_some(())?;
    let bytecode = heap.bytes_from(bytecode, layout.bytecode_start)?;
    positions::bytecode_offsets(table, &bytecode, &layout.bytecode_sizes)
}
