//! Says which functions are inlined at each place in code from TurboFan or Maglev.

use super::functions::{FunctionKey, Functions, Owner};
use super::heap::{Heap, small_integer};
use super::maglev::{self, Call};
use super::positions::{self, Position, Table};

const MAX_INLININGS: usize = 1024;
const MAX_CALL_FRAMES: usize = 1 << 15;
/// The field of a wrapper that points to its function.
const WRAPPED: u64 = 8;
/// The index of the translations in the deoptimization data.
const TRANSLATIONS: u64 = 0;
/// These follow the inlinings there: where the exits begin, two counts, and then three words for each
/// exit. TurboFan gives a lazy exit the return address that it stands for.
const EXITS_START: u64 = 1;
const EAGER_COUNT: u64 = 2;
const LAZY_COUNT: u64 = 3;
const FIRST_TRANSLATION: u64 = 5;
const FIRST_RETURN: u64 = 6;
const EXIT_WORDS: u64 = 3;
const EXIT_BYTES: u32 = 4;
const MAX_EXITS: u32 = 1 << 14;

/// Functions with a position in each, innermost first.
pub(super) type Inlined = Vec<(FunctionKey, Option<Position>)>;

pub(super) struct Optimised {
    positions: Table<Position>,
    /// Each inlined function, and the position of its call.
    inlinings: Vec<(FunctionKey, Position)>,
    /// When code is deoptimised, its frames' return addresses are replaced by those of exits at its
    /// end. These are the offset of the first exit, and each one's with the original.
    exits_start: u32,
    exits: Vec<(u32, u32)>,
    /// The frames at each of Maglev's return addresses. V8 13 records no positions for that code, and
    /// V8 14 can give an inlined call the position of an earlier statement.
    calls: Vec<(u32, Inlined)>,
}

/// Returns the `SharedFunctionInfo` that an array holds, perhaps in a wrapper.
pub(super) fn function_at(array: u64, index: u64, heap: &mut Heap) -> Option<u64> {
    let element = heap.element(array, index)?;
    if heap.is(element, heap.layout.shared_type) {
        Some(element)
    } else {
        heap.word(element, WRAPPED)
    }
}

/// Reads the deoptimization data of one piece of code.
pub(super) struct Reader<'a, 'h> {
    pub data: u64,
    pub owner: Owner,
    pub functions: &'a mut Functions,
    pub heap: &'a mut Heap<'h>,
}

impl Reader<'_, '_> {
    /// `table` has the source positions. Maglev's code has `safepoints`.
    pub(super) fn read(mut self, table: &[u8], safepoints: Option<u64>) -> Option<Optimised> {
        let version = self.heap.layout.version;
        let count = |index| self.number(index).filter(|&it| it <= MAX_EXITS).unwrap_or(0);
        let [eager, lazy] = [EAGER_COUNT, LAZY_COUNT].map(count);
        let exits_start =
            self.number(EXITS_START).filter(|_| eager + lazy != 0).unwrap_or(u32::MAX);
        let mut code = Optimised {
            positions: positions::source_positions(table, version.has_position_flags)?,
            inlinings: self.inlinings()?,
            exits_start,
            exits: Vec::new(),
            calls: Vec::new(),
        };
        match safepoints {
            Some(address) if version.has_known_maglev => {
                let calls = maglev::calls(address, &mut self.heap.memory)?;
                code.exits.extend(calls.iter().map(|call| (call.exit, call.returns)));
                if table.is_empty() || !code.inlinings.is_empty() {
                    code.calls = self.frames_of(&calls).unwrap_or_default();
                }
            }
            // On arm64, the size of a lazy exit depends on how V8 was built.
            None if cfg!(target_arch = "x86_64") => {
                code.exits.extend((eager..eager + lazy).filter_map(|exit| {
                    let returns = self.number(FIRST_RETURN + EXIT_WORDS * u64::from(exit))?;
                    Some((exits_start.checked_add(EXIT_BYTES * exit)?, returns))
                }));
            }
            _ => {}
        }
        Some(code)
    }

    fn number(&mut self, after_inlinings: u64) -> Option<u32> {
        let index = self.heap.layout.inlinings_index + after_inlinings;
        small_integer(self.heap.element(self.data, index)?)
    }

    fn function(&mut self, literal: u64) -> Option<Owner> {
        let literals = self.heap.element(self.data, self.heap.layout.literals_index)?;
        let shared = function_at(literals, literal, self.heap)?;
        let function = Owner { key: self.owner.key.sibling(shared, self.heap)?, shared };
        self.functions.learn(function, self.heap).map(|()| function)
    }

    fn inlinings(&mut self) -> Option<Vec<(FunctionKey, Position)>> {
        let bytes = self.heap.element(self.data, self.heap.layout.inlinings_index)?;
        let bytes = self.heap.byte_array(bytes).filter(|it| it.len() <= 16 * MAX_INLININGS)?;
        let inlining = |entry: u128| {
            // A negative index stands for the code's own function.
            let function = match u64::try_from((entry >> 64) as i32) {
                Ok(literal) => self.function(literal)?,
                Err(_) => self.owner,
            };
            Some((function.key, Position(entry as u64)))
        };
        bytes.as_chunks().0.iter().copied().map(u128::from_le_bytes).map(inlining).collect()
    }

    fn frames_of(&mut self, calls: &[Call]) -> Option<Vec<(u32, Inlined)>> {
        let translations = self.heap.element(self.data, TRANSLATIONS)?;
        let translations = self.heap.byte_array(translations)?;
        let mut found = Vec::new();
        let mut count = 0;
        for call in calls {
            let start = self.number(FIRST_TRANSLATION + EXIT_WORDS * u64::from(call.index))?;
            let Some(frames) = maglev::frames(&translations, start as usize, &mut self.heap.memory)
            else {
                break;
            };
            count += frames.len();
            if count > MAX_CALL_FRAMES {
                break;
            }
            let frames = frames.into_iter().map(|(literal, offset)| {
                let function = self.function(literal)?;
                Some((function.key, self.functions.position(function, [offset, None], self.heap)))
            });
            let frames = frames.collect::<Option<Inlined>>()?;
            if frames.last().is_some_and(|outermost| outermost.0 == self.owner.key) {
                found.push((call.returns, frames));
            }
        }
        Some(found)
    }
}

impl Optimised {
    pub(super) fn bytes(&self) -> usize {
        let frames: usize = self.calls.iter().map(|(_, frames)| size_of_val(&frames[..])).sum();
        let lists = size_of_val(&*self.inlinings) + size_of_val(&*self.exits);
        self.positions.bytes() + lists + size_of_val(&*self.calls) + frames
    }

    /// Returns the frames at `offset`, or `None` if some inlined ones may be missing.
    pub(super) fn at(&self, offset: u32, is_caller: bool, owner: FunctionKey) -> Option<Inlined> {
        let alone = || self.inlinings.is_empty().then(|| vec![(owner, None)]);
        self.exactly_at(offset, is_caller, owner).or_else(alone)
    }

    fn exactly_at(&self, offset: u32, is_caller: bool, owner: FunctionKey) -> Option<Inlined> {
        let mut next = offset + u32::from(is_caller);
        if next >= self.exits_start {
            next = self.exits.iter().find(|&&(exit, _)| is_caller && exit == next)?.1;
        }
        if let Some((_, frames)) = self.calls.iter().find(|call| is_caller && call.0 == next) {
            return Some(frames.clone());
        }
        if self.positions.bytes() == 0 {
            return None;
        }
        let mut frames = Vec::new();
        let mut position =
            self.positions.at(next.checked_sub(is_caller.into())? as i32).unwrap_or_default();
        while let Some(index) = position.inlining() {
            let inlining =
                self.inlinings.get(index).filter(|_| frames.len() < self.inlinings.len());
            let &(function, call) = inlining?;
            frames.push((function, Some(position)));
            position = call;
        }
        frames.push((owner, Some(position)));
        Some(frames)
    }
}
