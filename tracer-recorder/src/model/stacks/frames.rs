//! Gives each distinct frame one row.

use rustc_hash::FxHashMap;
use tracer_format::schema::{Frame, FrameId, FrameKind, MAX_EXACT, Name, Rows};
use tracer_symbols::unwind::Rule;
use tracer_symbols::{Address, FileOffset, ModuleId};

use crate::model::host::Host;
use crate::model::state::Mapping;

/// A frame's id, and its text in `stacks.functions`.
pub type FrameRef = (FrameId, Name);

#[derive(Default)]
pub struct Frames {
    /// The user frames. One has no unwind rule if its module could not be read when the row was
    /// made.
    user: FxHashMap<(ModuleId, FileOffset), (FrameRef, Option<Rule>)>,
    kernel: FxHashMap<Address, FrameRef>,
    /// Kernel and JIT frames have no offset, so one row serves a whole function.
    functions: FxHashMap<(Option<Name>, Name), FrameRef>,
    name_bytes: usize,
    pub last: i64,
}

impl Frames {
    /// Returns the size of the cache in frames. A long name counts as several frames.
    pub fn len(&self) -> usize {
        self.name_bytes / 512 + self.user.len() + self.kernel.len() + self.functions.len()
    }

    /// Returns an empty cache whose ids are above `last`.
    pub fn after(last: i64) -> Self {
        Self { last, ..Self::default() }
    }

    pub fn user(
        &mut self,
        mapping: &Mapping,
        offset: FileOffset,
        host: &mut dyn Host,
        rows: &mut Rows,
    ) -> (FrameRef, Option<Rule>) {
        let known = self.user.get(&(mapping.module, offset));
        if let Some(known @ (_, Some(_))) = known {
            return known.clone();
        }
        let (function, address, rule) = match (host.code(mapping.module, offset), known) {
            (Some(code), _) => (code.function, code.address, Some(code.rule)),
            (None, Some(known)) => return known.clone(),
            (None, None) => (None, None, None),
        };
        let cell = |number| (number <= MAX_EXACT).then_some(number as i64);
        let path = &mapping.info.path;
        let file_name = path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("anon");
        let shown =
            function.clone().unwrap_or_else(|| format!("{file_name}+{:#x}", offset.0).into());
        rows.frames.push(Frame {
            build_id: mapping.info.build_id.clone().or_else(|| host.build_id(mapping.module)),
            file_offset: cell(offset.0),
            address: address.and_then(cell),
            ..row(&mut self.last, function, path.clone(), FrameKind::User)
        });
        self.name_bytes += shown.len();
        let known = ((FrameId(self.last), shown), rule);
        self.user.insert((mapping.module, offset), known.clone());
        known
    }

    pub fn generated(&mut self, function: Name, rows: &mut Rows) -> FrameRef {
        self.function(Some(function), "[jit]".into(), FrameKind::User, rows)
    }

    pub fn kernel(&mut self, address: Address, host: &mut dyn Host, rows: &mut Rows) -> FrameRef {
        if let Some(known) = self.kernel.get(&address) {
            return known.clone();
        }
        let (function, module) = match host.kernel_function(address) {
            Some(found) => (Some(found.function), found.module),
            // The address is left out, since it would reveal the kernel's randomized base.
            None => (None, "[kernel]".into()),
        };
        let known = self.function(function, module, FrameKind::Kernel, rows);
        self.kernel.insert(address, known.clone());
        known
    }

    fn function(
        &mut self,
        function: Option<Name>,
        module: Name,
        kind: FrameKind,
        rows: &mut Rows,
    ) -> FrameRef {
        let new = |(function, module): &(Option<Name>, Name)| {
            rows.frames.push(row(&mut self.last, function.clone(), module.clone(), kind));
            (FrameId(self.last), function.as_ref().unwrap_or(module).clone())
        };
        self.functions.entry((function, module)).or_insert_with_key(new).clone()
    }
}

fn row(last: &mut i64, function: Option<Name>, module: Name, kind: FrameKind) -> Frame {
    *last += 1;
    let frame_id = FrameId(*last);
    let module = Some(module);
    Frame {
        frame_id,
        function,
        module,
        build_id: None,
        file_offset: None,
        address: None,
        file: None,
        line: None,
        kind,
    }
}
