//! Reads a `CodeBlob`: a compiled method, or one or more of the JVM's stubs.

use std::ops::Range;

use tracer_format::schema::Name;

use super::cache::{self, Fresh};
use super::names;
use super::offsets::{Metadata, Offsets, Tables};
use super::scopes::{Encoded, Scopes};
use super::structs::{Field, string_at};
use super::vm::Vm;
use crate::runtimes::Memory;

const MAX_BLOB_BYTES: u64 = 64 << 20;
const MAX_TABLE_BYTES: u64 = 4 << 20;
const MAX_FRAME_WORDS: u64 = 1 << 17;

pub(super) struct Blob {
    /// No two blobs that were read of one process have the same.
    pub serial: u64,
    pub code: Range<u64>,
    /// The size of its frame with the return address, or 0 if that is not fixed.
    pub frame_size: i32,
    pub content: Content,
}

pub(super) enum Content {
    Method(Nmethod),
    Stub(StubKind, Name),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StubKind {
    /// It jumps to the method that is called, and leaves the stack as it is.
    Dispatch,
    /// It moves the arguments between the interpreter's places and those of compiled code.
    Adapter,
    /// A virtual thread returns to it, to have more of its frames brought back from the heap.
    Continuation,
    /// It replaces its caller's compiled frame with interpreted ones.
    Deoptimizing,
    /// Native code calls Java through it, by the foreign function API.
    Upcall,
    Other,
}

pub(super) struct Nmethod {
    pub method: u64,
    /// Whether it only leads to a native method or an intrinsic. It then has no scopes.
    pub is_wrapper: bool,
    /// Where the prologue begins, after the check of the receiver's class, and where it ends.
    pub prologue: Range<u64>,
    /// Where the stubs after its body begin. Most lead from one of its calls to an adapter.
    pub stubs: u64,
    /// A deoptimised frame's callee returns to one of these.
    pub deopt_handlers: [u64; 2],
    /// Such a frame has the original return address at this offset from its stack pointer.
    pub original_pc: u64,
    pub scopes: Scopes,
}

impl Blob {
    /// Reads the blob whose code contains `address`.
    pub(super) fn read(
        vm: &Vm,
        address: u64,
        serial: u64,
        memory: &mut dyn Memory,
    ) -> Option<Fresh<Self>> {
        let offsets = &vm.offsets.blob;
        let block = vm.block(address, memory)?;
        let start = block.checked_add(offsets.block_size)?;
        let size = offsets.size.get(memory, start).filter(|&size| size <= MAX_BLOB_BYTES)?;
        let extent = start..start.checked_add(size)?;
        let code = offsets.code_begin.locate(memory, start, start)?
            ..offsets.code_end.locate(memory, start, start)?;
        let is_within = extent.start <= code.start && code.end <= extent.end;
        if offsets.is_used.get(memory, block)? != 1 || !is_within || !code.contains(&address) {
            return None;
        }
        let mut places = vec![offsets.is_used.at(block), offsets.size.at(start)];
        let name = string_at(memory, offsets.name.at(start))?;
        let content = if let "nmethod" | "native nmethod" = &*name {
            places.push(vm.offsets.nmethod.compile_id.at(start));
            let is_wrapper = name != "nmethod";
            Content::Method(Nmethod::read(&vm.offsets, &extent, &code, is_wrapper, memory)?)
        } else {
            places.push(offsets.name.at(start));
            Content::Stub(StubKind::of(&name), names::of_stub(&name))
        };
        let words = offsets.frame_words.get(memory, start)?;
        let frame_size = if words <= MAX_FRAME_WORDS { 8 * words as i32 } else { 0 };
        let value = Self { serial, code, frame_size, content };
        let bytes = size_of::<Self>() + value.nmethod().map_or(0, |it| it.scopes.bytes());
        Some(Fresh { value, extent, witnesses: cache::witnesses(&places, memory)?, bytes })
    }

    pub(super) fn nmethod(&self) -> Option<&Nmethod> {
        match &self.content {
            Content::Method(nmethod) => Some(nmethod),
            Content::Stub(..) => None,
        }
    }

    /// Returns the offset in the code by which a `PcDesc` would give `address`.
    pub(super) fn offset(&self, address: u64) -> u32 {
        address.wrapping_sub(self.code.start).min(u32::MAX.into()) as u32
    }
}

impl StubKind {
    fn of(name: &str) -> Self {
        match name {
            "vtable chunks" | "InlineCacheBuffer" => Self::Dispatch,
            "I2C/C2I adapters" | "MethodHandles adapters" => Self::Adapter,
            _ if name.starts_with("StubRoutines (continuation") => Self::Continuation,
            "DeoptimizationBlob" | "UncommonTrapBlob" => Self::Deoptimizing,
            _ if name.starts_with("upcall") => Self::Upcall,
            _ => Self::Other,
        }
    }
}

impl Nmethod {
    fn read(
        all: &Offsets,
        blob: &Range<u64>,
        code: &Range<u64>,
        is_wrapper: bool,
        memory: &mut dyn Memory,
    ) -> Option<Self> {
        let offsets = &all.nmethod;
        let start = blob.start;
        let method = offsets.method.get(memory, start)?;
        let [plain, of_handle] = offsets.deopt_handlers.map(|it| it.locate(memory, start, start));
        let scopes = match is_wrapper {
            true => Scopes::default(),
            false => read_scopes(all, blob, code, method, memory)?,
        };
        Some(Self {
            method,
            is_wrapper,
            prologue: offsets.verified_entry.locate(memory, start, code.start)?
                ..all.blob.frame_complete.locate(memory, start, code.start)?,
            stubs: offsets.stubs.locate(memory, start, start)?,
            deopt_handlers: [plain?, of_handle?],
            original_pc: offsets.original_pc.get(memory, start)?,
            scopes,
        })
    }
}

fn read_scopes(
    all: &Offsets,
    blob: &Range<u64>,
    code: &Range<u64>,
    method: u64,
    memory: &mut dyn Memory,
) -> Option<Scopes> {
    let offsets = &all.nmethod;
    let mut locate = |field: &Field, base| field.locate(memory, blob.start, base);
    let [pcs, stream, metadata] = match &offsets.tables {
        Tables::Within { metadata, pcs_end } => {
            let pcs = locate(&offsets.pcs, blob.start)?;
            let stream = locate(&offsets.scopes, blob.start)?;
            [pcs..locate(pcs_end, blob.start)?, stream..pcs, locate(metadata, blob.start)?..stream]
        }
        Tables::Apart { data, size, metadata } => {
            let metadata = match metadata {
                Metadata::AfterCode(start) => locate(start, code.end)?..blob.end,
                Metadata::Mutable { data, size, start } => {
                    let data = locate(data, 0)?;
                    locate(start, data)?..locate(size, data)?
                }
            };
            let data = locate(data, 0)?;
            let stream = locate(&offsets.scopes, data)?;
            [locate(&offsets.pcs, data)?..stream, stream..locate(size, data)?, metadata]
        }
    };
    let mut read = |table: Range<u64>| {
        let size = table.end.checked_sub(table.start).filter(|&size| size <= MAX_TABLE_BYTES)?;
        memory.bytes(table.start, size as usize)
    };
    let int = |row: &[u8], offset: u64| {
        row.get(offset as usize..)?.first_chunk().copied().map(u32::from_le_bytes)
    };
    let pc = |row| Some((int(row, offsets.pc_offset.offset)?, int(row, offsets.pc_scope.offset)?));
    let pcs = read(pcs)?;
    let metadata = read(metadata)?;
    Scopes::decode(&Encoded {
        method,
        pcs: &pcs.chunks_exact(offsets.pc_size as usize).map(pc).collect::<Option<Vec<_>>>()?,
        stream: &read(stream)?,
        encoding: all.encoding,
        metadata: &Vec::from_iter(metadata.as_chunks().0.iter().copied().map(u64::from_le_bytes)),
    })
}
