//! Unwinds a user stack to find each frame's position on it, for comparison with open calls. Unlike
//! `stacks`, this makes no rows.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};
use tracer_format::schema::Name;
use tracer_symbols::unwind::{self, Program, Rule};
use tracer_symbols::{Address, FileOffset, ModuleId};

use crate::model::host::Host;
use crate::model::state::AddressSpace;
use crate::records::UserStack;

/// On x86-64, the return address lies between a call's position and its caller's stack pointer.
const PUSHED: u64 = if cfg!(target_arch = "aarch64") { 0 } else { 8 };
const MAX_CACHED: usize = 1 << 16;

/// A stack frame, with what is needed to match it to an open call.
pub struct Frame {
    pub function: Option<Name>,
    /// The low half of the inode number of the frame's file.
    pub inode: u32,
    /// The frame's current stack pointer.
    pub sp: Option<u64>,
    /// The stack pointer at the entry of the frame's function.
    pub position: Option<u64>,
    pub returns_to: u64,
}

pub struct Unwound {
    /// The frames, leaf first.
    pub frames: Vec<Frame>,
    /// The index into `frames` for each position.
    pub by_position: FxHashMap<u64, usize>,
    pub complete: bool,
    /// A hash of the frames' code, which is the same in every process that runs that code.
    pub place: u64,
}

/// The function name and unwind rule of each address that has been looked up.
#[derive(Default)]
pub struct CodeCache(FxHashMap<(ModuleId, FileOffset), (Option<Name>, Rule)>);

/// The code of one process, with all that is needed to look up its addresses.
pub struct Code<'a> {
    pub space: &'a AddressSpace,
    pub host: &'a mut dyn Host,
    pub cache: &'a mut CodeCache,
    pub start_stack: u64,
}

impl Code<'_> {
    pub fn function_at(&mut self, address: u64) -> Option<Name> {
        let (mapping, offset) = self.space.find(Address(address))?;
        self.look_up(mapping.module, offset)?.0
    }

    pub fn unwind(&mut self, stack: &UserStack) -> Unwound {
        let (frames, place) = Default::default();
        let mut walk = Walk { code: self, frames, place, sp: Some(stack.sp) };
        let complete = unwind::walk(stack, &[], &mut walk);
        let placed = walk.frames.iter().enumerate();
        let by_position = placed.filter_map(|(depth, it)| Some((it.position?, depth))).collect();
        Unwound { frames: walk.frames, by_position, complete, place: walk.place.finish() }
    }

    fn look_up(&mut self, module: ModuleId, offset: FileOffset) -> Option<(Option<Name>, Rule)> {
        let CodeCache(known) = self.cache;
        if let Some(found) = known.get(&(module, offset)) {
            return Some(found.clone());
        }
        let code = self.host.code(module, offset)?;
        if known.len() == MAX_CACHED {
            known.clear();
        }
        Some(known.entry((module, offset)).or_insert((code.function, code.rule)).clone())
    }
}

/// Collects frames while the unwinder walks one stack.
struct Walk<'a, 'b> {
    code: &'a mut Code<'b>,
    frames: Vec<Frame>,
    place: FxHasher,
    /// The stack pointer of the next frame.
    sp: Option<u64>,
}

impl Program for Walk<'_, '_> {
    fn enter(&mut self, address: Address) -> Option<Rule> {
        let (mapping, offset) = self.code.space.find(address)?;
        (mapping.module, offset).hash(&mut self.place);
        let (function, rule) = match self.code.look_up(mapping.module, offset) {
            Some(found) => found,
            None if mapping.generated => (None, Rule::FramePointer { likely: true }),
            None => (None, Rule::Stop),
        };
        let inode = mapping.inode as u32;
        self.frames.push(Frame { function, inode, sp: self.sp, position: None, returns_to: 0 });
        Some(rule)
    }

    fn leave(&mut self, ip: u64, sp: Option<u64>, is_signal_frame: bool) {
        self.sp = sp;
        if !is_signal_frame && let Some(frame) = self.frames.last_mut() {
            (frame.position, frame.returns_to) = (sp.and_then(|sp| sp.checked_sub(PUSHED)), ip);
        }
    }

    fn mapping(&self, address: Address) -> Option<Address> {
        self.code.space.find(address).map(|(mapping, _)| Address(mapping.start))
    }

    fn start_stack(&self) -> u64 {
        self.code.start_stack
    }
}

impl Frame {
    /// Returns whether the frame is in the function of that name, or in that function's cold part.
    pub fn is_in(&self, name: &str) -> bool {
        let rest = self.function.as_ref().and_then(|own| own.strip_prefix(name));
        rest.is_some_and(|rest| {
            rest.is_empty() || rest.starts_with(".cold") || rest.starts_with(" [clone .cold")
        })
    }
}

impl Unwound {
    /// Returns whether the unwinding got far enough to have found a frame at that position.
    pub fn covers(&self, position: u64) -> bool {
        let mut pointers = self.frames.iter().map(|frame| frame.sp);
        match pointers.find(|sp| sp.is_none_or(|sp| sp > position)) {
            Some(sp) => sp.is_some(),
            None => self.complete,
        }
    }
}
