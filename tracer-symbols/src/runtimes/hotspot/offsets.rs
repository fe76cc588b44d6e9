//! The fields of the JVM's structures that are read, under the names that each release gives them.

use super::stream::Encoding;
use super::structs::{Field, Structs};
use crate::unwind::Register;
use crate::unwind::registers::ARM64;

/// The name of a field that the JVM's table lacks.
pub(super) type Missing = &'static str;

pub(super) struct Offsets {
    pub blob: BlobOffsets,
    pub nmethod: NmethodOffsets,
    pub method: MethodOffsets,
    pub frame: InterpreterFrame,
    pub encoding: Encoding,
}

impl Offsets {
    pub(super) fn new(structs: &Structs, major: u32) -> Result<Self, Missing> {
        Ok(Self {
            blob: BlobOffsets::new(structs)?,
            nmethod: NmethodOffsets::new(structs)?,
            method: MethodOffsets::new(structs)?,
            frame: InterpreterFrame::of(major),
            encoding: if major >= 20 { Encoding::WithoutZero } else { Encoding::Plain },
        })
    }
}

/// A `CodeBlob`, and the `HeapBlock` that precedes it.
pub(super) struct BlobOffsets {
    pub block_size: u64,
    pub is_used: Field,
    pub name: Field,
    pub size: Field,
    pub code_begin: Field,
    pub code_end: Field,
    pub frame_complete: Field,
    pub frame_words: Field,
}

impl BlobOffsets {
    fn new(structs: &Structs) -> Result<Self, Missing> {
        Ok(Self {
            block_size: structs.size(&["HeapBlock"])?,
            is_used: structs.field(&["HeapBlock::Header::_used"])?,
            name: structs.field(&["CodeBlob::_name"])?,
            size: structs.field(&["CodeBlob::_size"])?,
            code_begin: structs.field(&["CodeBlob::_code_begin", "CodeBlob::_code_offset"])?,
            code_end: structs.field(&["CodeBlob::_code_end", "CodeBlob::_data_offset"])?,
            frame_complete: structs.field(&["CodeBlob::_frame_complete_offset"])?,
            frame_words: structs.field(&["CodeBlob::_frame_size"])?,
        })
    }
}

/// An `nmethod`, which is the blob of a compiled method.
pub(super) struct NmethodOffsets {
    pub method: Field,
    pub compile_id: Field,
    pub verified_entry: Field,
    pub deopt_handlers: [Field; 2],
    pub original_pc: Field,
    pub stubs: Field,
    pub pcs: Field,
    pub scopes: Field,
    pub tables: Tables,
    pub pc_size: u64,
    pub pc_offset: Field,
    pub pc_scope: Field,
}

/// Where an nmethod keeps its `PcDesc`s, its scopes, and the metadata that those refer to.
pub(super) enum Tables {
    /// Up to JDK 22 they follow the code: the metadata, the scopes and then the `PcDesc`s.
    Within { metadata: Field, pcs_end: Field },
    /// From JDK 23 the `PcDesc`s and then the scopes are in an allocation of their own.
    Apart { data: Field, size: Field, metadata: Metadata },
}

pub(super) enum Metadata {
    /// JDK 23 and 24 give an offset from the end of the code.
    AfterCode(Field),
    /// From JDK 25 it is in a third allocation, after the relocations.
    Mutable { data: Field, size: Field, start: Field },
}

impl NmethodOffsets {
    fn new(structs: &Structs) -> Result<Self, Missing> {
        Ok(Self {
            method: structs.field(&["nmethod::_method", "CompiledMethod::_method"])?,
            compile_id: structs.field(&["nmethod::_compile_id"])?,
            verified_entry: structs
                .field(&["nmethod::_verified_entry_offset", "nmethod::_verified_entry_point"])?,
            deopt_handlers: [
                structs.field(&[
                    "nmethod::_deopt_handler_offset",
                    "CompiledMethod::_deopt_handler_begin",
                    "nmethod::_deoptimize_offset",
                ])?,
                structs.field(&[
                    "nmethod::_deopt_mh_handler_offset",
                    "CompiledMethod::_deopt_mh_handler_begin",
                    "nmethod::_deoptimize_mh_offset",
                ])?,
            ],
            original_pc: structs.field(&["nmethod::_orig_pc_offset"])?,
            stubs: structs.field(&["nmethod::_stub_offset"])?,
            pcs: structs.field(&["nmethod::_scopes_pcs_offset"])?,
            scopes: structs
                .field(&["nmethod::_scopes_data_offset", "CompiledMethod::_scopes_data_begin"])?,
            tables: Tables::new(structs)?,
            pc_size: structs.size(&["PcDesc"])?.max(1),
            pc_offset: structs.field(&["PcDesc::_pc_offset"])?,
            pc_scope: structs.field(&["PcDesc::_scope_decode_offset"])?,
        })
    }
}

impl Tables {
    fn new(structs: &Structs) -> Result<Self, Missing> {
        let metadata = structs.field(&["nmethod::_metadata_offset"]);
        let Ok(data) = structs.field(&["nmethod::_immutable_data"]) else {
            let pcs_end = structs.field(&["nmethod::_dependencies_offset"])?;
            return Ok(Self::Within { metadata: metadata?, pcs_end });
        };
        let metadata = match structs.field(&["CodeBlob::_mutable_data"]) {
            Ok(data) => Metadata::Mutable {
                data,
                size: structs.field(&["CodeBlob::_mutable_data_size"])?,
                start: structs.field(&["CodeBlob::_relocation_size"])?,
            },
            Err(_) => Metadata::AfterCode(metadata?),
        };
        Ok(Self::Apart { data, size: structs.field(&["nmethod::_immutable_data_size"])?, metadata })
    }
}

/// A `Method`, and all that leads from it to its names.
pub(super) struct MethodOffsets {
    pub const_method: Field,
    pub const_method_size: u64,
    pub const_method_words: Field,
    pub flags: Field,
    pub code_size: Field,
    pub name_index: Field,
    pub pool: Field,
    pub pool_size: u64,
    pub pool_length: Field,
    pub pool_cache: Field,
    pub holder: Field,
    pub class_name: Field,
    pub file_index: FileIndex,
    pub symbol_length: Field,
    pub symbol_body: Field,
}

/// Which object has the constant pool index of the source file's name.
pub(super) enum FileIndex {
    InPool(Field),
    InClass(Field),
}

impl MethodOffsets {
    fn new(structs: &Structs) -> Result<Self, Missing> {
        let in_pool = structs.field(&["ConstantPool::_source_file_name_index"]);
        let in_class = structs.field(&["InstanceKlass::_source_file_name_index"]);
        Ok(Self {
            const_method: structs.field(&["Method::_constMethod"])?,
            const_method_size: structs.size(&["ConstMethod"])?,
            const_method_words: structs.field(&["ConstMethod::_constMethod_size"])?,
            flags: structs.field(&["ConstMethod::_flags._flags", "ConstMethod::_flags"])?,
            code_size: structs.field(&["ConstMethod::_code_size"])?,
            name_index: structs.field(&["ConstMethod::_name_index"])?,
            pool: structs.field(&["ConstMethod::_constants"])?,
            pool_size: structs.size(&["ConstantPool"])?,
            pool_length: structs.field(&["ConstantPool::_length"])?,
            pool_cache: structs.field(&["ConstantPool::_cache"])?,
            holder: structs.field(&["ConstantPool::_pool_holder"])?,
            class_name: structs.field(&["Klass::_name"])?,
            file_index: in_pool.map(FileIndex::InPool).or(in_class.map(FileIndex::InClass))?,
            symbol_length: structs.field(&["Symbol::_length"])?,
            symbol_body: structs.field(&["Symbol::_body"])?,
        })
    }
}

/// The slots of an interpreted frame, in bytes below the frame pointer. The JVM's table
/// lacks them, so they are from its `frame_x86.hpp` and `frame_aarch64.hpp`.
#[derive(Clone, Copy)]
pub(super) struct InterpreterFrame {
    pub pool_cache: u64,
    /// The pointer to the current bytecode, which is the last to be pushed.
    pub bcp: u64,
    /// The register in which an interpreted method is given its caller's stack pointer.
    pub sender_sp: Register,
}

impl InterpreterFrame {
    /// The caller's stack pointer, from before an adapter or the locals extended its frame.
    pub(super) const SENDER_SP: u64 = 8;
    /// This is not null while the frame calls another Java method.
    pub(super) const LAST_SP: u64 = 16;
    pub(super) const METHOD: u64 = 24;

    fn of(major: u32) -> Self {
        let pool_cache = match (major, ARM64) {
            (..=8, _) => 40,
            (_, false) => 48,
            (_, true) => 56,
        };
        let sender_sp = Register(if ARM64 && major >= 20 { 19 } else { 13 });
        Self { pool_cache, bcp: pool_cache + 16, sender_sp }
    }
}
