//! Unwinds a user stack to find each frame's position on it, for comparison with open calls. Unlike
//! `stacks`, this makes no rows.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};
use tracer_format::schema::Name;
use tracer_symbols::unwind::{self, Layout, Program, Rule};
use tracer_symbols::{Address, FileOffset, ModuleId};

use crate::model::stacks::ProcessCode;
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

/// The function name and unwind rule of each address that has been looked up, as a caller or not.
#[derive(Default)]
pub struct CodeCache(FxHashMap<(ModuleId, FileOffset, bool), (Option<Name>, Rule)>);

/// The code of one process, with all that is needed to look up its addresses.
pub struct Code<'a> {
    pub process: ProcessCode<'a>,
    pub cache: &'a mut CodeCache,
}

/// What is kept of the code of each frame.
pub struct FrameCode {
    function: Option<Name>,
    inode: u32,
    location: (ModuleId, FileOffset),
}

impl Code<'_> {
    pub fn function_at(&mut self, address: u64) -> Option<Name> {
        let (mapping, offset) = self.process.space.find(Address(address))?;
        self.look_up(mapping.module, offset, false)?.0
    }

    pub fn unwind(&mut self, stack: &UserStack) -> Unwound {
        let mut walked = unwind::Unwound::default();
        unwind::walk(stack, self, &mut walked);
        let mut place = FxHasher::default();
        let mut frames = Vec::new();
        for (depth, (own, code)) in walked.frames.iter().enumerate() {
            code.location.hash(&mut place);
            // A frame that a signal interrupted made no call.
            let caller = walked.frames.get(depth + 1).map(|it| it.0).filter(|it| !it.interrupted);
            frames.push(Frame {
                function: code.function.clone(),
                inode: code.inode,
                sp: own.sp,
                position: caller.and_then(|caller| caller.sp?.checked_sub(PUSHED)),
                returns_to: caller.map_or(0, |caller| caller.ip),
            });
        }
        let placed = frames.iter().enumerate();
        let by_position = placed.filter_map(|(depth, it)| Some((it.position?, depth))).collect();
        Unwound { frames, by_position, complete: walked.cut.is_none(), place: place.finish() }
    }

    fn look_up(
        &mut self,
        module: ModuleId,
        offset: FileOffset,
        is_caller: bool,
    ) -> Option<(Option<Name>, Rule)> {
        let CodeCache(known) = self.cache;
        let key = (module, offset, is_caller);
        if let Some(found) = known.get(&key) {
            return Some(found.clone());
        }
        let code = self.process.host.code(module, offset, is_caller)?;
        if known.len() == MAX_CACHED {
            known.clear();
        }
        Some(known.entry(key).or_insert((code.function, code.rule)).clone())
    }
}

impl Program for Code<'_> {
    type Code = FrameCode;

    fn enter(&mut self, frame: &unwind::Frame) -> Option<(Rule, FrameCode)> {
        let (mapping, offset) = self.process.space.find(frame.site())?;
        let (function, rule) = self.look_up(mapping.module, offset, !frame.interrupted).unzip();
        let code = FrameCode {
            function: function.flatten(),
            inode: mapping.inode as u32,
            location: (mapping.module, offset),
        };
        Some((self.process.rule(frame, mapping, rule), code))
    }

    fn mapping(&self, address: Address) -> Option<Address> {
        self.process.mapping(address)
    }

    fn is_return_address(&mut self, address: Address) -> Option<bool> {
        self.process.is_return_address(address)
    }

    fn infer(&mut self, frame: &unwind::Frame) -> Option<Layout> {
        self.process.infer(frame)
    }

    fn start_stack(&self) -> u64 {
        self.process.target.start_stack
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
