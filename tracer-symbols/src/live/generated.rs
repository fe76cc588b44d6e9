//! Works out the frame layouts of generated code that keeps no frame pointer, from a process's memory.

use std::collections::HashMap;

use tracer_format::schema::Nanos;

use super::mapping::Target;
use crate::runtimes::Memory;
use crate::untrusted::Pid;
use crate::unwind::infer::{self, InstructionSet, MachineCode};
use crate::unwind::{Frame, Layout};

/// The code is read in pieces of this size, from the one before the frame's address on.
const PIECE: u64 = 1024;
const MAX_PIECES: u64 = 8;
/// A JIT reuses its memory, so a layout is worked out again after this long.
const MAX_AGE: Nanos = 1_000_000_000;
const MAX_CACHED: usize = 1 << 14;

#[derive(Default)]
pub(crate) struct GeneratedLayouts(HashMap<(Pid, u64), (Nanos, Option<Layout>)>);

impl GeneratedLayouts {
    pub(crate) fn layout(
        &mut self,
        target: Target,
        frame: &Frame,
        memory: &mut dyn Memory,
    ) -> Option<Layout> {
        let key = (target.pid, frame.site().0);
        let known = self.0.get(&key).copied();
        if let Some((_, layout)) = known.filter(|(ts, _)| target.ts - ts < MAX_AGE) {
            return layout;
        }
        // If the process has gone, the code is most likely what it was.
        let layout = match code_around(frame, memory) {
            Some(code) => infer::to_return(&code, frame.ip, !frame.interrupted, &|_| false),
            None => known?.1,
        };
        if self.0.len() >= MAX_CACHED {
            self.0.clear();
        }
        self.0.insert(key, (target.ts, layout));
        layout
    }
}

fn code_around(frame: &Frame, memory: &mut dyn Memory) -> Option<MachineCode> {
    let own = frame.ip - frame.ip % PIECE;
    let mut piece = |address| memory.bytes(address, PIECE as usize);
    let mut bytes = piece(own.checked_sub(PIECE)?).unwrap_or_default();
    let start = own - bytes.len() as u64;
    bytes.extend(piece(own)?);
    bytes.extend(
        (1..MAX_PIECES).map_while(|index| piece(own.checked_add(index * PIECE)?)).flatten(),
    );
    let set = match (frame.stack.is_narrow(), InstructionSet::NATIVE) {
        (false, native) => native,
        (true, InstructionSet::X86_64) => InstructionSet::X86,
        (true, _) => return None,
    };
    Some(MachineCode::new(set, vec![(start, bytes)], []))
}
