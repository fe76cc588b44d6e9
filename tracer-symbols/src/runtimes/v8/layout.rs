//! Where one version of V8 keeps what is read here.
//!
//! Node exports most offsets as `v8dbg_*` constants, for debuggers. The rest are listed by version.

use tracer_common::runtimes::v8::V8Layout;

/// What the constants do not say of a version.
#[derive(Clone, Copy)]
pub(super) struct Version {
    number: (u32, u32),
    /// The builtins are this well aligned in the binary. A copy of them begins on a page.
    pub builtins_alignment: u64,
    /// Whether a `DebugInfo` takes the place of a function's script under a debugger.
    debugger_replaces_script: bool,
    /// The offset of a `BytecodeArray`'s source positions.
    pub bytecode_positions: u64,
    /// The offset of a `Code`'s deoptimization data, or of baseline code's bytecode. Its table of
    /// positions is the next field.
    pub code_data: u64,
    /// Whether the instructions are in an `InstructionStream`, and not in the `Code` itself.
    pub has_streams: bool,
    /// Whether a `ScopeInfo` has its flags as a plain integer, and its positions before its names.
    pub has_fixed_scope_header: bool,
    /// Whether a table of positions has two bits of flags below each offset, and not one in its sign.
    pub has_position_flags: bool,
    /// Whether `maglev` can decode this version's tables.
    pub has_known_maglev: bool,
    /// The constants that this version lacks.
    missing: &'static [(&'static str, i32)],
}

const NODE_18: Version = Version {
    number: (10, 2),
    builtins_alignment: 32,
    debugger_replaces_script: true,
    bytecode_positions: 32,
    code_data: 16,
    has_streams: false,
    has_fixed_scope_header: false,
    has_position_flags: false,
    has_known_maglev: false,
    missing: &[
        ("DeoptimizationDataLiteralArrayIndex", 2),
        ("DeoptimizationDataSharedFunctionInfoIndex", 6),
        ("DeoptimizationDataInliningPositionsIndex", 7),
    ],
};
const NODE_20: Version = Version {
    number: (11, 3),
    builtins_alignment: 4096,
    has_streams: true,
    missing: &[("class_Code__flags__uint32_t", 48), ("class_Code__instruction_size__int", 56)],
    ..NODE_18
};
const NODE_22: Version = Version {
    number: (12, 4),
    debugger_replaces_script: false,
    bytecode_positions: 24,
    code_data: 8,
    missing: &[],
    ..NODE_20
};
const NODE_24: Version =
    Version { number: (13, 6), has_fixed_scope_header: true, has_known_maglev: true, ..NODE_22 };
const NODE_25: Version = Version { number: (14, 1), has_position_flags: true, ..NODE_24 };
const NODE_26: Version = Version { number: (14, 6), ..NODE_25 };
const VERSIONS: [Version; 6] = [NODE_18, NODE_20, NODE_22, NODE_24, NODE_25, NODE_26];

/// Instance types, and byte offsets unless something else is said.
#[derive(Clone)]
pub(super) struct Layout {
    pub version: Version,
    pub function: V8Layout,
    pub name_or_scope: u64,
    pub bytecode_start: u64,
    pub code_flags: u64,
    pub code_size: u64,
    /// How far the instructions are from the start of the object that holds them.
    pub code_header: u64,
    pub baseline_kind: u32,
    /// Indexes into the deoptimization data.
    pub literals_index: u64,
    pub owner_index: u64,
    pub inlinings_index: u64,
    pub shared_type: u16,
    pub scope_type: u16,
    pub script_type: u16,
    pub bytecode_type: u16,
    pub bytes_type: u16,
    pub code_type: u16,
    /// The type of the object that holds instructions.
    pub instructions_type: u16,
    /// The types of frames.
    pub wasm_frame: u64,
    pub exit_frames: Vec<u64>,
    /// The registers in which the interpreter keeps the bytecode and its offset in that.
    pub interpreter_registers: [usize; 2],
    /// The size of each opcode at each of three widths. This is empty if the binary was stripped of
    /// it, and baseline code then has no exact lines.
    pub bytecode_sizes: Vec<u8>,
}

impl Layout {
    /// `constant` looks up a name without its prefix `v8dbg_`. The error completes a sentence about
    /// the binary.
    pub(super) fn new(
        number: (u32, u32),
        constant: &dyn Fn(&str) -> Option<i32>,
    ) -> Result<Self, String> {
        let version = VERSIONS.into_iter().find(|version| version.number == number);
        let version = version
            .ok_or("is not a version that tracer knows (those of Node 18, 20, 22 and 24 to 26)")?;
        let find = |name: &str| {
            let listed = || version.missing.iter().find(|it| it.0 == name).map(|it| it.1);
            u16::try_from(constant(name).or_else(listed)?).ok()
        };
        // A constant can have had several names.
        let any = |names: &[&str]| {
            let found = names.iter().find_map(|name| find(name));
            found.ok_or_else(|| format!("does not export v8dbg_{}, as Node does", names[0]))
        };
        let offset = |names: &[&str]| any(names).map(u64::from);
        if any(&["TaggedSize"])? != 8 {
            return Err("was built with pointer compression".into());
        }

        let name_or_scope = offset(&[
            "class_SharedFunctionInfo__name_or_scope_info__Object",
            "class_SharedFunctionInfo__name_or_scope_info__Tagged_Object_",
            "class_SharedFunctionInfo__name_or_scope_info__Tagged_NameOrScopeInfoT_",
        ])?;
        let function = V8Layout {
            shared: offset(&["class_JSFunction__shared__SharedFunctionInfo"])?,
            flags: offset(&["class_SharedFunctionInfo__flags__int"])?,
            builtin_id: name_or_scope.saturating_sub(8),
            script: offset(&[
                "class_SharedFunctionInfo__script__Tagged_HeapObject_",
                "class_SharedFunctionInfo__script_or_debug_info__HeapObject",
            ])?,
            debug_info_type: match version.debugger_replaces_script {
                true => offset(&["type_DebugInfo__DEBUG_INFO_TYPE"])?,
                false => 0,
            },
        };
        let exit_frames = ["ExitFrame", "BuiltinExitFrame", "ApiCallbackExitFrame"];
        let exit_frames = exit_frames.map(|name| find(&format!("frametype_{name}")));
        Ok(Self {
            version,
            function,
            name_or_scope,
            bytecode_start: offset(&["class_BytecodeArray__data__uintptr_t"])?,
            code_flags: offset(&["class_Code__flags__uint32_t"])?,
            code_size: offset(&["class_Code__instruction_size__int"])?,
            code_header: offset(&[
                "class_InstructionStream__instruction_start__uintptr_t",
                "class_Code__instruction_start__uintptr_t",
            ])?,
            baseline_kind: any(&["CodeKindBaseline"])?.into(),
            literals_index: offset(&["DeoptimizationDataLiteralArrayIndex"])?,
            owner_index: offset(&[
                "DeoptimizationDataSharedFunctionInfoIndex",
                "DeoptimizationDataWrappedSharedFunctionInfoIndex",
            ])?,
            inlinings_index: offset(&["DeoptimizationDataInliningPositionsIndex"])?,
            shared_type: any(&["type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE"])?,
            scope_type: any(&["type_ScopeInfo__SCOPE_INFO_TYPE"])?,
            script_type: any(&["type_Script__SCRIPT_TYPE"])?,
            bytecode_type: any(&["type_BytecodeArray__BYTECODE_ARRAY_TYPE"])?,
            bytes_type: any(&[
                "type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE",
                "type_ByteArray__BYTE_ARRAY_TYPE",
            ])?,
            code_type: any(&["type_Code__CODE_TYPE"])?,
            instructions_type: any(&[
                "type_InstructionStream__INSTRUCTION_STREAM_TYPE",
                "type_Code__CODE_TYPE",
            ])?,
            wasm_frame: offset(&["frametype_WasmFrame"])?,
            exit_frames: exit_frames.into_iter().flatten().map(u64::from).collect(),
            interpreter_registers: [
                any(&["InterpreterBytecodeArrayRegister"])?.into(),
                any(&["InterpreterBytecodeOffsetRegister"])?.into(),
            ],
            bytecode_sizes: Vec::new(),
        })
    }
}
