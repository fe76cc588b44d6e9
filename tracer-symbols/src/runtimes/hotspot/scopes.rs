//! A compiled method's debug information: which methods are inlined at which of its addresses.
//!
//! A `PcDesc` gives the innermost scope at an address. There is one after each call that can reach
//! a safepoint, and one at each poll for a safepoint.

use std::collections::HashMap;

use super::stream::{Encoding, Stream};

/// Compilers inline to a depth of 15, but method handles do not count.
const MAX_DEPTH: u16 = 256;

/// A method at one of its bytecodes. Equal scopes of one nmethod have the same [`ScopeId`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Scope {
    pub method: u64,
    pub bci: u16,
    /// How many callers it has in this nmethod.
    pub depth: u16,
    caller: ScopeId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ScopeId(u32);

#[derive(Default)]
pub(super) struct Scopes {
    /// Each `PcDesc`'s offset in the code, in order.
    pcs: Vec<(u32, ScopeId)>,
    scopes: Vec<Scope>,
}

/// An nmethod's tables, as the JVM has them.
pub(super) struct Encoded<'a> {
    /// The method that was compiled.
    pub method: u64,
    /// Each `PcDesc`'s offset in the code, and that of its scope in `stream`.
    pub pcs: &'a [(u32, u32)],
    pub stream: &'a [u8],
    pub encoding: Encoding,
    pub metadata: &'a [u64],
}

struct Decoder<'a> {
    encoded: &'a Encoded<'a>,
    by_offset: HashMap<u32, ScopeId>,
    by_value: HashMap<Scope, ScopeId>,
    scopes: Vec<Scope>,
}

impl Decoder<'_> {
    fn scope(&mut self, offset: u32, room: u16) -> Option<ScopeId> {
        if let Some(&known) = self.by_offset.get(&offset) {
            return Some(known);
        }
        let Encoded { stream, encoding, metadata, .. } = *self.encoded;
        let mut stream = Stream { bytes: stream.get(offset as usize..)?, encoding };
        let caller = stream.unsigned()?;
        let method = *metadata.get((stream.unsigned()? as usize).checked_sub(1)?)?;
        // The index is stored one higher, since a synchronized method's entry has -1.
        let bci = stream.unsigned()?.saturating_sub(1).try_into().ok()?;
        let scope = if caller == 0 {
            let outermost = Scope { method, bci, depth: 0, caller: ScopeId(0) };
            (method == self.encoded.method).then_some(outermost)?
        } else {
            let caller = self.scope(caller, room.checked_sub(1)?)?;
            let depth = self.scopes[caller.0 as usize].depth + 1;
            (depth < MAX_DEPTH).then_some(Scope { method, bci, depth, caller })?
        };
        let id = *self.by_value.entry(scope).or_insert_with(|| {
            self.scopes.push(scope);
            ScopeId(self.scopes.len() as u32 - 1)
        });
        self.by_offset.insert(offset, id);
        Some(id)
    }
}

impl Scopes {
    pub(super) fn decode(encoded: &Encoded) -> Option<Self> {
        let mut decoder = Decoder {
            encoded,
            by_offset: HashMap::new(),
            by_value: HashMap::new(),
            scopes: Vec::new(),
        };
        // The first and the last `PcDesc` are sentinels, which have no scope.
        let real = encoded.pcs.iter().filter(|(_, scope)| *scope != 0);
        let pcs = real.map(|&(pc, scope)| Some((pc, decoder.scope(scope, MAX_DEPTH)?)));
        let mut pcs: Vec<_> = pcs.collect::<Option<_>>()?;
        pcs.shrink_to_fit();
        decoder.scopes.shrink_to_fit();
        pcs.is_sorted_by_key(|(pc, _)| *pc).then_some(Self { pcs, scopes: decoder.scopes })
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.pcs) + size_of_val(&*self.scopes)
    }

    pub(super) fn methods(&self) -> impl Iterator<Item = u64> {
        self.scopes.iter().map(|scope| scope.method)
    }

    pub(super) fn has_inlined(&self) -> bool {
        self.scopes.iter().any(|scope| scope.depth > 0)
    }

    pub(super) fn get(&self, ScopeId(id): ScopeId) -> Scope {
        self.scopes[id as usize]
    }

    /// Returns the scope of the `PcDesc` at exactly this offset.
    pub(super) fn at(&self, offset: u32) -> Option<ScopeId> {
        let index = self.pcs.binary_search_by_key(&offset, |(pc, _)| *pc).ok()?;
        Some(self.pcs[index].1)
    }

    /// Returns the scopes of the last `PcDesc` up to this offset, and of the first after it.
    pub(super) fn around(&self, offset: u32) -> [Option<ScopeId>; 2] {
        let next = self.pcs.partition_point(|(pc, _)| *pc <= offset);
        [next.wrapping_sub(1), next].map(|index| self.pcs.get(index).map(|(_, scope)| *scope))
    }

    /// Returns a scope and then its callers.
    pub(super) fn chain(&self, innermost: ScopeId) -> impl Iterator<Item = ScopeId> {
        std::iter::successors(Some(innermost), |&id| {
            let scope = self.get(id);
            (scope.depth > 0).then_some(scope.caller)
        })
    }
}
