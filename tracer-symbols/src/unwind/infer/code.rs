//! Pieces of machine code, and where functions are known to begin in them.

use std::cell::{Cell, OnceCell, RefCell};

use rustc_hash::{FxHashMap, FxHashSet};

use super::instruction_set::InstructionSet;
use super::step::{Effect, Flow, Step};
use crate::unwind::Register;

const MAX_PADDING: usize = 16;
/// Whether a function returns is worked out from this many instructions, and calls this deep.
const MAX_CALLEE_STEPS: usize = 256;
const MAX_CALLEE_DEPTH: u32 = 3;
/// One search decodes at most this many instructions of all its callees.
const MAX_ALL_CALLEE_STEPS: usize = 1 << 15;
const MAX_KNOWN_CALLEES: usize = 1 << 14;

/// Whether a function returns to its caller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Returns {
    /// Some path through it does.
    Yes,
    Maybe,
    Never,
}

pub(crate) struct MachineCode {
    pub set: InstructionSet,
    /// Each piece's address and bytes, in order of address.
    pieces: Vec<(u64, Vec<u8>)>,
    /// The sorted addresses at which symbols say that functions begin.
    named: Vec<u64>,
    /// Those, and the addresses that the code calls or takes. Finding them decodes everything.
    entries: OnceCell<Vec<u64>>,
    /// What has been found out about the functions at these entries.
    returns: RefCell<FxHashMap<u64, Returns>>,
    callee_steps: Cell<usize>,
}

impl MachineCode {
    pub(crate) fn new(
        set: InstructionSet,
        mut pieces: Vec<(u64, Vec<u8>)>,
        named: impl IntoIterator<Item = u64>,
    ) -> Self {
        pieces.sort_unstable_by_key(|(address, _)| *address);
        let mut code = Self {
            set,
            pieces,
            named: Vec::new(),
            entries: OnceCell::new(),
            returns: RefCell::default(),
            callee_steps: Cell::new(0),
        };
        code.named = named.into_iter().filter(|&address| code.contains(address)).collect();
        code.named.sort_unstable();
        code
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.pieces.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()
            + size_of_val(self.named.as_slice())
    }

    /// Returns the bytes of the piece that holds `address`: those before it, and the rest.
    fn around(&self, address: u64) -> Option<(&[u8], &[u8])> {
        let index = self.pieces.partition_point(|(start, _)| *start <= address).checked_sub(1)?;
        let (start, bytes) = &self.pieces[index];
        bytes.split_at_checked(usize::try_from(address - start).ok()?)
    }

    pub(super) fn bytes_at(&self, address: u64) -> &[u8] {
        self.around(address).map_or(&[], |(_, rest)| rest)
    }

    pub(super) fn contains(&self, address: u64) -> bool {
        !self.bytes_at(address).is_empty()
    }

    pub(super) fn step(&self, address: u64) -> Option<Step> {
        self.set.decode(self.bytes_at(address), address, true)
    }

    /// Returns where the instruction at `address` leads, and the address after it.
    pub(crate) fn flow(&self, address: u64) -> Option<(Flow, u64)> {
        self.set.decode(self.bytes_at(address), address, false).map(|step| (step.flow, step.next))
    }

    /// Returns whether the instruction at `address` writes to `register`.
    pub(crate) fn sets(&self, address: u64, register: Register) -> bool {
        self.step(address).into_iter().flat_map(|step| step.effects).any(|effect| match effect {
            Effect::Set(to, ..) | Effect::Load(to, ..) => to == register,
            Effect::Zero(to) | Effect::Clobber(to) => to == register,
            Effect::Store(..) | Effect::SystemCall => false,
        })
    }

    /// Returns the call that returns to `address`.
    pub(super) fn call_before(&self, address: u64) -> Option<Flow> {
        self.set.last_call(self.around(address)?.0, address)
    }

    pub(super) fn is_entry(&self, address: u64) -> bool {
        self.entries().binary_search(&address).is_ok()
    }

    /// Returns whether a function begins at `address`, or after the padding there.
    pub(super) fn runs_into_entry(&self, address: u64) -> bool {
        let after_nop =
            |&at: &u64| self.step(at).filter(|step| step.flow == Flow::Nop).map(|nop| nop.next);
        std::iter::successors(Some(address), after_nop)
            .take(MAX_PADDING)
            .any(|at| self.is_entry(at))
    }

    pub(super) fn begin_search(&self) {
        self.callee_steps.set(0);
    }

    pub(super) fn returns(&self, entry: u64) -> Returns {
        self.returns_within(entry, MAX_CALLEE_DEPTH)
    }

    fn returns_within(&self, entry: u64, depth: u32) -> Returns {
        if let Some(&known) = self.returns.borrow().get(&entry) {
            return known;
        }
        if depth == 0 || !self.contains(entry) {
            return Returns::Maybe;
        }
        let found = self.follow_callee(entry, depth);
        let mut known = self.returns.borrow_mut();
        if known.len() < MAX_KNOWN_CALLEES && self.callee_steps.get() <= MAX_ALL_CALLEE_STEPS {
            known.insert(entry, found);
        }
        found
    }

    fn follow_callee(&self, entry: u64, depth: u32) -> Returns {
        // Each address comes with what a return there would prove. The surer paths are on top.
        let mut open = vec![(entry, Returns::Yes)];
        let mut seen = FxHashSet::default();
        let mut found = Returns::Never;
        while let Some((address, proof)) = open.pop() {
            self.callee_steps.update(|steps| steps + 1);
            if seen.len() == MAX_CALLEE_STEPS || self.callee_steps.get() > MAX_ALL_CALLEE_STEPS {
                return Returns::Maybe;
            }
            if !seen.insert(address) {
                continue;
            }
            let step = self.set.decode(self.bytes_at(address), address, false);
            let (flow, next) = step.map_or((Flow::Indirect, 0), |step| (step.flow, step.next));
            match flow {
                Flow::Return => return proof,
                Flow::Next | Flow::Nop => open.push((next, proof)),
                Flow::Jump(target) => open.push((target, proof)),
                Flow::Branch(target) => open.extend([(target, proof), (next, proof)]),
                Flow::Call(_) if self.runs_into_entry(next) => {}
                Flow::Call(callee) => {
                    match callee.map_or(Returns::Maybe, |it| self.returns_within(it, depth - 1)) {
                        Returns::Never => {}
                        Returns::Yes => open.push((next, proof)),
                        Returns::Maybe => open.insert(0, (next, Returns::Maybe)),
                    }
                }
                Flow::Indirect => found = Returns::Maybe,
                Flow::Trap => {}
            }
        }
        found
    }

    /// Returns the entries at or before `address`, nearest first.
    pub(super) fn entries_before(&self, address: u64) -> impl Iterator<Item = u64> {
        let entries = self.entries();
        entries[..entries.partition_point(|&entry| entry <= address)].iter().rev().copied()
    }

    fn entries(&self) -> &[u64] {
        self.entries.get_or_init(|| {
            let mut entries = self.named.clone();
            for (start, bytes) in &self.pieces {
                let mut at = 0;
                while at < bytes.len() {
                    let address = start.wrapping_add(at as u64);
                    let Some(step) = self.set.decode(&bytes[at..], address, false) else {
                        at += 1;
                        continue;
                    };
                    let called =
                        if let Flow::Call(target) = step.flow { target } else { step.reference };
                    entries.extend(called.filter(|&target| self.contains(target)));
                    at += step.next.wrapping_sub(address).clamp(1, 16) as usize;
                }
            }
            entries.sort_unstable();
            entries.dedup();
            entries
        })
    }
}
