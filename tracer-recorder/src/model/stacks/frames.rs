//! Gives each distinct frame one row.

use std::collections::HashMap;

use rustc_hash::FxHashMap;
use tracer_format::schema::{Frame, FrameId, FrameKind, MAX_EXACT, Name, NamelessReason, Rows};
use tracer_symbols::runtimes::RuntimeFrame;
use tracer_symbols::unwind::Rule;
use tracer_symbols::{Address, FileOffset, ModuleId};

use crate::model::host::Host;
use crate::model::state::Mapping;

/// A frame in a mapping of the process.
#[derive(Clone, Copy)]
pub struct UserFrame {
    pub id: FrameId,
    /// There is no rule if the module could not be read when the row was made.
    pub rule: Option<Rule>,
    pub is_in_runtime: bool,
}

#[derive(Default)]
pub struct Frames {
    /// The key's last part says whether the frame is a caller.
    user: FxHashMap<(ModuleId, FileOffset, bool), UserFrame>,
    kernel: FxHashMap<Address, FrameId>,
    /// Kernel and JIT frames have no offset, so one row serves a whole function.
    functions: FxHashMap<(Option<Name>, Name), FrameId>,
    /// Programs choose these keys, so the map uses the seeded hasher.
    runtime: HashMap<RuntimeFrame, FrameId>,
    /// Each frame's text in `stacks.functions`, in order of id.
    texts: Vec<Name>,
    text_bytes: usize,
    /// The highest id before the first of this cache.
    before: i64,
}

impl Frames {
    /// Returns the size of the cache in frames. A long name counts as several frames.
    pub fn len(&self) -> usize {
        self.text_bytes / 512 + self.texts.len() + self.kernel.len()
    }

    /// Returns an empty cache whose ids are above `last`.
    pub fn after(last: i64) -> Self {
        Self { before: last, ..Self::default() }
    }

    pub fn last_id(&self) -> i64 {
        self.before + self.texts.len() as i64
    }

    pub fn text(&self, FrameId(id): FrameId) -> &Name {
        &self.texts[(id - self.before - 1) as usize]
    }

    pub fn user(
        &mut self,
        (mapping, offset): (&Mapping, FileOffset),
        is_caller: bool,
        host: &mut dyn Host,
        rows: &mut Rows,
    ) -> UserFrame {
        let key = (mapping.module, offset, is_caller);
        let known = self.user.get(&key);
        if let Some(known) = known.filter(|known| known.rule.is_some()) {
            return *known;
        }
        let code = host.code(mapping.module, offset, is_caller);
        if let (None, Some(known)) = (&code, known) {
            return *known;
        }
        let function = code.as_ref().and_then(|code| code.function.clone());
        let reason = match &code {
            Some(_) => NamelessReason::Stripped,
            None if mapping.generated => NamelessReason::Generated,
            None => NamelessReason::Unreadable,
        };
        let cell = |number| (number <= MAX_EXACT).then_some(number as i64);
        let path = &mapping.info.path;
        let file_name = path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("anon");
        let text =
            function.clone().unwrap_or_else(|| format!("{file_name}+{:#x}", offset.0).into());
        let row = self.new_row(text, function, path.clone(), FrameKind::User);
        let frame = UserFrame {
            id: row.frame_id,
            rule: code.as_ref().map(|code| code.rule),
            is_in_runtime: code.as_ref().is_some_and(|code| code.is_in_runtime),
        };
        rows.frames.push(Frame {
            build_id: mapping.info.build_id.clone().or_else(|| host.build_id(mapping.module)),
            file_offset: cell(offset.0),
            address: code.and_then(|code| cell(code.address?)),
            nameless_reason: row.function.is_none().then_some(reason),
            ..row
        });
        self.user.insert(key, frame);
        frame
    }

    pub fn generated(&mut self, function: Name, rows: &mut Rows) -> FrameId {
        self.function(Some(function), "[jit]".into(), FrameKind::User, rows)
    }

    pub fn within(&mut self, mapping: &Mapping, function: Name, rows: &mut Rows) -> FrameId {
        self.function(Some(function), mapping.info.path.clone(), FrameKind::User, rows)
    }

    pub fn runtime(&mut self, frame: RuntimeFrame, rows: &mut Rows) -> FrameId {
        if let Some(&known) = self.runtime.get(&frame) {
            return known;
        }
        let language = if frame.kind == FrameKind::User { "jit" } else { frame.kind.as_str() };
        let module = format!("[{language}]").into();
        let row =
            self.new_row(frame.function.clone(), Some(frame.function.clone()), module, frame.kind);
        let id = row.frame_id;
        self.text_bytes += frame.file.as_ref().map_or(0, |file| file.len());
        rows.frames.push(Frame { file: frame.file.clone(), line: frame.line, ..row });
        self.runtime.insert(frame, id);
        id
    }

    pub fn kernel(&mut self, address: Address, host: &mut dyn Host, rows: &mut Rows) -> FrameId {
        if let Some(&known) = self.kernel.get(&address) {
            return known;
        }
        let (function, module) = match host.kernel_function(address) {
            Some(found) => (Some(found.function), found.module),
            // The address is left out, since it would reveal the kernel's randomized base.
            None => (None, "[kernel]".into()),
        };
        let id = self.function(function, module, FrameKind::Kernel, rows);
        self.kernel.insert(address, id);
        id
    }

    fn function(
        &mut self,
        function: Option<Name>,
        module: Name,
        kind: FrameKind,
        rows: &mut Rows,
    ) -> FrameId {
        let key = (function, module);
        if let Some(&known) = self.functions.get(&key) {
            return known;
        }
        let (function, module) = key.clone();
        let nameless_reason = function.is_none().then_some(NamelessReason::Hidden);
        let row = self.new_row(function.clone().unwrap_or(module.clone()), function, module, kind);
        let id = row.frame_id;
        rows.frames.push(Frame { nameless_reason, ..row });
        self.functions.insert(key, id);
        id
    }

    fn new_row(
        &mut self,
        text: Name,
        function: Option<Name>,
        module: Name,
        kind: FrameKind,
    ) -> Frame {
        self.text_bytes += text.len();
        self.texts.push(text);
        Frame {
            frame_id: FrameId(self.last_id()),
            function,
            module: Some(module),
            build_id: None,
            file_offset: None,
            address: None,
            file: None,
            line: None,
            kind,
            nameless_reason: None,
        }
    }
}
