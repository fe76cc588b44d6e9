//! Gathers all of a function's code: its symbol's extent, and the cold parts that the compiler
//! moved elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use crate::probes::decode::instruction::{Flow, Instruction, JumpTable};
use crate::probes::image::Image;

const MAX_PARTS: usize = 64;
const MAX_INSTRUCTIONS: usize = 1 << 20;
const MAX_CASES: usize = 1 << 18;
/// [`Body::start`] decodes at most this many bytes of a function that cannot be decoded whole.
const START_BYTES: u64 = 64;

pub(crate) struct Body {
    pub entry: u64,
    pub parts: Vec<Range<u64>>,
    pub instructions: BTreeMap<u64, Instruction>,
    /// The possible targets of each jump through a table of the function's own labels, keyed by the
    /// jump's address.
    pub cases: BTreeMap<u64, Vec<u64>>,
}

impl Body {
    pub(crate) fn gather(image: &Image, extent: Range<u64>) -> Result<Self> {
        let mut body = Self {
            entry: extent.start,
            parts: Vec::new(),
            instructions: BTreeMap::new(),
            cases: BTreeMap::new(),
        };
        let mut next = Some(extent);
        while let Some(part) = next {
            ensure!(
                body.parts.len() < MAX_PARTS && body.instructions.len() < MAX_INSTRUCTIONS,
                "it is too large to follow"
            );
            let overlaps = |known: &Range<u64>| known.start < part.end && part.start < known.end;
            ensure!(!body.parts.iter().any(overlaps), "its parts overlap at {:#x}", part.start);
            body.instructions
                .extend(image.decode(&part)?.into_iter().map(|each| (each.address, each)));
            body.parts.push(part);
            body.find_computed_gotos(image);
            next = match body.part_behind_jumps(image) {
                None => body.read_tables(image)?,
                found => found,
            };
        }
        Ok(body)
    }

    /// Decodes as much of the start of `extent` as it can, without following any jump.
    pub(crate) fn start(image: &Image, extent: Range<u64>) -> Result<Self> {
        let ends = (1..=START_BYTES).rev().map(|size| extent.start.saturating_add(size));
        let ends = [extent.end].into_iter().chain(ends.filter(|&end| end < extent.end));
        let code = ends.filter_map(|end| image.decode(&(extent.start..end)).ok()).next();
        let code = code.context("it does not start with an instruction")?;
        Ok(Self {
            entry: extent.start,
            parts: vec![extent],
            instructions: code.into_iter().map(|each| (each.address, each)).collect(),
            cases: BTreeMap::new(),
        })
    }

    /// Returns whether `jump` is a tail call to the function itself, and not a loop. No loop
    /// repeats the instruction that creates the frame, or the marker for indirect calls.
    pub(crate) fn calls_itself(&self, jump: &Instruction) -> bool {
        let starts_calls = |first: &Instruction| first.moves_stack || first.flow == Flow::Landing;
        jump.flow.target() == Some(self.entry)
            && self.instructions.get(&self.entry).is_some_and(starts_calls)
    }

    /// Returns the addresses of the words that are loaded as constants, and of the word after each,
    /// which may be its other half.
    pub(crate) fn literals(&self) -> BTreeSet<u64> {
        let loads = self.instructions.values().filter(|each| each.loads_literal);
        loads.filter_map(|each| each.reference).flat_map(|at| [at, at.wrapping_add(4)]).collect()
    }

    /// Returns the addresses within the function that an instruction can jump to.
    pub(crate) fn targets<'a>(&'a self, each: &Instruction) -> impl Iterator<Item = u64> + use<'a> {
        let direct =
            each.flow.target().filter(|&target| self.contains(target) && !self.calls_itself(each));
        direct.into_iter().chain(self.cases.get(&each.address).into_iter().flatten().copied())
    }

    pub(crate) fn contains(&self, address: u64) -> bool {
        self.parts.iter().any(|part| part.contains(&address))
    }

    /// Returns whether `address` is inside the function. The entry does not count, since any code
    /// may point to that.
    pub(crate) fn is_label(&self, address: u64) -> bool {
        address != self.entry && self.contains(address)
    }

    /// Reclassifies the indirect jumps that are computed gotos. A jump through a pointer cannot be
    /// a tail call while the frame is on the stack. If the function has just one table of its own
    /// labels, the pointer comes from that table.
    fn find_computed_gotos(&mut self, image: &Image) {
        let is_goto =
            |each: &Instruction| each.flow == Flow::Pointer && image.has_frame(each.address);
        if !self.instructions.values().any(is_goto) {
            return;
        }
        let references = self.instructions.values().filter_map(|each| each.reference);
        let mut tables =
            references.filter(|&at| image.pointer(at).is_some_and(|target| self.is_label(target)));
        if let Some(address) = tables.next()
            && tables.all(|other| other == address)
        {
            for each in self.instructions.values_mut().filter(|each| is_goto(each)) {
                each.flow = Flow::JumpTable(JumpTable { address, relative: false, checked: 0 });
            }
        }
    }

    /// Returns a cold part that a direct jump leads to, and that has not been gathered yet.
    fn part_behind_jumps(&self, image: &Image) -> Option<Range<u64>> {
        self.instructions.values().find_map(|jump| {
            let target = jump.flow.target().filter(|&target| !self.contains(target))?;
            self.cold_part(image, jump, target, true)
        })
    }

    /// Returns the extent of the code at `target`, if that is a cold part of this function.
    /// `certain` means that `jump` is known to go there.
    fn cold_part(
        &self,
        image: &Image,
        jump: &Instruction,
        target: u64,
        certain: bool,
    ) -> Option<Range<u64>> {
        if let Some((symbol, name)) = image.symbols_at(target).next() {
            let owner = image.cold_owner(symbol, name)?;
            let ours = certain || image.symbols_at(self.entry).any(|(_, name)| name == owner);
            return Some(symbol.extent()).filter(|extent| ours && !extent.is_empty());
        }
        // Without a name, a cold part is told from a static function by behaviour that no function
        // has, such as jumping back into the middle of this one.
        let extent = image.eh_frame.fde(target).filter(|_| !image.is_stub(target))?.extent.clone();
        let code = image.decode(&extent).ok()?;
        let comes_back =
            code.iter().filter_map(|each| each.flow.target()).any(|target| self.is_label(target));
        let leaves = code.iter().any(|each| match each.flow.target() {
            Some(target) => !extent.contains(&target),
            None => !each.flow.falls_through() && each.flow != Flow::Trap,
        });
        // Code that never leaves gets no probe, so it does not matter which function it belongs to.
        let dead_end = !leaves && (target != extent.start || !matches!(jump.flow, Flow::Jump(_)));
        (comes_back || (certain && (dead_end || image.eh_frame.has_frame(jump.address))))
            .then_some(extent)
    }

    /// Fills `cases` from the jump tables. If a table leads to a cold part, it stops and returns
    /// that part.
    fn read_tables(&mut self, image: &Image) -> Result<Option<Range<u64>>> {
        let references: BTreeSet<u64> =
            self.instructions.values().filter_map(|each| each.reference).collect();
        let mut budget = MAX_CASES;
        for jump in self.instructions.values() {
            let Flow::JumpTable(table) = &jump.flow else { continue };
            let limit = references
                .range(table.address.saturating_add(1)..)
                .next()
                .copied()
                .unwrap_or(u64::MAX);
            let mut cases = Vec::new();
            for (index, target) in (0..).zip(entries(image, table, limit)) {
                budget =
                    budget.checked_sub(1).context("its jump tables are too large to follow")?;
                // Only a relative table is known to hold labels before one has been seen in it.
                let certain = index < table.checked && (table.relative || !cases.is_empty());
                if self.is_label(target) && (certain || self.instructions.contains_key(&target)) {
                    cases.push(target);
                } else if self.contains(target) {
                    ensure!(
                        !certain,
                        "the table of the jump at {:#x} leads back to its start",
                        jump.address
                    );
                    break;
                } else if self.parts.iter().any(|part| part.end == target)
                    && (table.relative || !cases.is_empty())
                {
                    // The entries for cases that cannot happen point just past the end of the
                    // function.
                } else if let Some(part) = self.cold_part(image, jump, target, certain) {
                    return Ok(Some(part));
                } else if certain {
                    bail!(
                        "the table of the jump at {:#x} leads out of the function, to {target:#x}",
                        jump.address
                    );
                } else {
                    break;
                }
            }
            if !cases.is_empty() {
                self.cases.insert(jump.address, cases);
            }
        }
        Ok(None)
    }
}

fn entries<'a>(
    image: &'a Image,
    table: &'a JumpTable,
    limit: u64,
) -> impl Iterator<Item = u64> + 'a {
    (table.address..limit).step_by(if table.relative { 4 } else { 8 }).map_while(|at| {
        if table.relative {
            Some(table.address.wrapping_add_signed(i32::from_le_bytes(image.data(at)?).into()))
        } else {
            image.pointer(at)
        }
    })
}
