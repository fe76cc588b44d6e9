//! Reads source lines and inlined calls from Go's own table, as `runtime.CallersFrames` does.

use std::fs::File;

use super::source_frame::{MAX_INLINED, SourceFrame};
use crate::binary::elf::Elf;
use crate::binary::go_runtime::{self, MODULE_FUNCDATA};
use crate::binary::go_table::{GoFunction, GoTable};
use tracer_format::text;

/// These are offsets in `runtime._func`.
const PCFILE: usize = 20;
const PCLN: usize = 24;
const CU_OFFSET: usize = 32;
/// These are `PCDATA_InlTreeIndex` and `FUNCDATA_InlTree`.
const INLINE_INDEX: usize = 2;
const INLINE_TREE: usize = 3;
/// An address counts as `gofunc` if the inlined calls of this many functions make sense from it.
const CHECKED_FUNCTIONS: usize = 64;

pub(super) struct GoLines {
    file: File,
    elf: Elf,
    table: GoTable,
    /// The address that the trees of inlined calls are relative to. They lie outside the table.
    funcdata: Option<u64>,
}

/// The parts of a `runtime.inlinedCall`.
struct InlinedCall<'a> {
    name: &'a [u8],
    /// The address of an instruction whose line is that of the call.
    site: u64,
}

impl GoLines {
    pub(super) fn read(file: File, elf: Elf) -> Option<Self> {
        let (table, words) = go_runtime::table_and_module_words(&file, &elf, MODULE_FUNCDATA)?;
        let lines = Self { file, elf, table, funcdata: None };
        Some(Self { funcdata: words.into_iter().find(|&word| lines.is_funcdata(word)), ..lines })
    }

    fn is_funcdata(&self, address: u64) -> bool {
        let inlining = self.table.functions().filter(|it| it.funcdata(INLINE_TREE).is_some());
        inlining.take(CHECKED_FUNCTIONS).all(|function| {
            // The first call in a tree is made by the function itself.
            let call = self.inlined_call(address, &function, 0);
            let caller = call.and_then(|call| self.table.function(call.site));
            caller.is_some_and(|caller| inline_index(&caller) == Some(-1))
        })
    }

    /// Returns the functions at `address`, innermost first, if all of them can be read. C code has none.
    pub(super) fn at(&self, mut address: u64) -> Option<Vec<SourceFrame>> {
        let mut inline_chain = Vec::new();
        while inline_chain.len() < MAX_INLINED {
            let function = self.table.function(address)?;
            let Ok(index) = u32::try_from(inline_index(&function)?) else {
                inline_chain.push(self.frame(&function, function.name)?);
                return Some(inline_chain);
            };
            let call = self.inlined_call(self.funcdata?, &function, index)?;
            inline_chain.push(self.frame(&function, call.name)?);
            address = call.site;
        }
        None
    }

    fn frame(&self, function: &GoFunction, name: &[u8]) -> Option<SourceFrame> {
        let number = u32::try_from(function.value(function.field(PCFILE)?)?).ok()?;
        let file = self.table.file_name(function.field(CU_OFFSET)?.checked_add(number)?)?;
        Some(SourceFrame {
            function: Some(text::from_bytes(name).into()),
            file: Some(text::from_bytes(file).into()),
            line: function.value(function.field(PCLN)?).filter(|&line| line > 0),
        })
    }

    fn inlined_call(
        &self,
        funcdata: u64,
        function: &GoFunction,
        index: u32,
    ) -> Option<InlinedCall<'_>> {
        let (size, name_offset) = if self.table.is_before_go_1_20() { (20, 12) } else { (16, 4) };
        let tree = u64::from(function.funcdata(INLINE_TREE)?);
        let address = funcdata.checked_add(tree + u64::from(index) * size + name_offset)?;
        // The offset of the name is followed by that of the site.
        let both = u64::from_le_bytes(self.elf.read_loaded(&self.file, address)?);
        let site = function.extent.start.checked_add(both >> 32)?;
        let name = self.table.function_name(both as u32)?;
        function.extent.contains(&site).then_some(InlinedCall { name, site })
    }
}

/// Returns the index in the function's tree of the innermost inlined call at the address that was
/// looked up, or -1 if there is none.
fn inline_index(function: &GoFunction) -> Option<i32> {
    function.pcdata(INLINE_INDEX).map_or(Some(-1), |start| function.value(start))
}
