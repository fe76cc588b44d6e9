//! Answers questions about a blob's instructions, and remembers the answers.

use std::collections::HashMap;

use super::blobs::Blob;
use crate::runtimes::Memory;
use crate::unwind::infer::{self, CALL_BYTES, Flow, InstructionSet, MachineCode};
use crate::unwind::{Frame, Layout, Register, Rule};

/// With this many answers of one kind, all are forgotten.
const MAX_ANSWERS: usize = 4096;
/// An epilogue, with its poll for a safepoint, is no longer than this.
const EPILOGUE_BYTES: u64 = 40;
const MAX_PROLOGUE_BYTES: u64 = 1024;
/// A search through a stub or a method reads this far in each direction.
const REACH: u64 = 4096;

/// Answers, by a blob's serial number and an address in it.
pub(super) struct Answers<T>(HashMap<(u64, u64), T>);

impl<T> Default for Answers<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Copy> Answers<T> {
    /// Returns `None` if the answer is not known, and `find` cannot read the code.
    pub(super) fn get(
        &mut self,
        blob: &Blob,
        address: u64,
        find: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        if let Some(&known) = self.0.get(&(blob.serial, address)) {
            return Some(known);
        }
        let answer = find()?;
        if self.0.len() >= MAX_ANSWERS {
            self.0.clear();
        }
        self.0.insert((blob.serial, address), answer);
        Some(answer)
    }
}

/// Each question returns `None` if the code cannot be read, as after the process has gone.
#[derive(Default)]
pub(super) struct Instructions {
    calls: Answers<bool>,
    settings: Answers<bool>,
    edges: Answers<Option<Layout>>,
    searches: Answers<Option<Layout>>,
}

impl Instructions {
    pub(super) fn follows_call(
        &mut self,
        blob: &Blob,
        address: u64,
        memory: &mut dyn Memory,
    ) -> Option<bool> {
        self.calls.get(blob, address, || {
            let before = memory.bytes(address.wrapping_sub(CALL_BYTES as u64), CALL_BYTES)?;
            Some(InstructionSet::NATIVE.is_return_address(&before, &[]))
        })
    }

    /// Returns whether an adapter is yet to set `register` before it jumps to the method.
    pub(super) fn will_set(
        &mut self,
        blob: &Blob,
        ip: u64,
        register: Register,
        memory: &mut dyn Memory,
    ) -> Option<bool> {
        self.settings.get(blob, ip, || {
            let code = read(blob, ip, ip.saturating_add(REACH), None, memory)?;
            let after =
                |&at: &u64| code.flow(at).filter(|it| it.0 != Flow::Indirect).map(|it| it.1);
            Some(std::iter::successors(Some(ip), after).any(|at| code.sets(at, register)))
        })
    }

    /// Returns the layout of a compiled method's frame if `ip` is in its prologue or an epilogue.
    pub(super) fn at_edge(
        &mut self,
        blob: &Blob,
        ip: u64,
        memory: &mut dyn Memory,
    ) -> Option<Option<Layout>> {
        let prologue = &blob.nmethod()?.prologue;
        if ip <= prologue.start {
            return Some(Some(Layout::ENTRY));
        }
        self.edges.get(blob, ip, || {
            if ip < prologue.end && ip - prologue.start < MAX_PROLOGUE_BYTES {
                let code = read(blob, prologue.start, ip, Some(prologue.start), memory)?;
                return Some(inferred(infer::rule(&code, ip, false, &|_| false)));
            }
            let code = read(blob, ip, ip.saturating_add(EPILOGUE_BYTES), None, memory)?;
            Some(infer::to_return(&code, ip, false, &|target| !blob.code.contains(&target)))
        })
    }

    /// Works out the layout of any frame, by a path to its return or from the blob's start. This is slow.
    pub(super) fn search(
        &mut self,
        blob: &Blob,
        frame: &Frame,
        memory: &mut dyn Memory,
    ) -> Option<Option<Layout>> {
        self.searches.get(blob, frame.site().0, || {
            let code = around(blob, frame.ip, memory)?;
            let is_outside = |target| !blob.code.contains(&target);
            Some(inferred(infer::rule(&code, frame.ip, !frame.interrupted, &is_outside)))
        })
    }
}

fn inferred(rule: Rule) -> Option<Layout> {
    if let Rule::Inferred(layout) = rule { Some(layout) } else { None }
}

/// Reads the code near `address`.
pub(super) fn around(blob: &Blob, address: u64, memory: &mut dyn Memory) -> Option<MachineCode> {
    let entry = blob.nmethod().map_or(blob.code.start, |nmethod| nmethod.prologue.start);
    read(blob, address.saturating_sub(REACH), address.saturating_add(REACH), Some(entry), memory)
}

fn read(
    blob: &Blob,
    start: u64,
    end: u64,
    entry: Option<u64>,
    memory: &mut dyn Memory,
) -> Option<MachineCode> {
    let start = start.max(blob.code.start);
    let bytes = memory.bytes(start, end.min(blob.code.end).checked_sub(start)? as usize)?;
    Some(MachineCode::new(InstructionSet::NATIVE, vec![(start, bytes)], entry))
}
