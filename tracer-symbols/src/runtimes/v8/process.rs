//! Unwinds V8's code in one process, and puts its functions in the place of that code.

use std::sync::Arc;

use tracer_common::runtimes::RuntimeSettings;
use tracer_common::runtimes::v8::{Closure, KIND};
use tracer_format::schema::CutReason;

use super::budget::Metered;
use super::builtins::{Builtins, Copies};
use super::code::{CompiledCode, Location, Miss};
use super::functions::{FunctionKey, Functions, Owner};
use super::heap::Heap;
use super::layout::Layout;
use super::slots::{self, Kind};
use crate::runtimes::{Memory, NativeFrame, Place, Runtime, Shown};
use crate::unwind::{self, Frame, Register, Rule, UserStack, Walked};

/// If this many functions make no sense before any has, the heap is not what the version suggests.
const MAX_GARBLED: u32 = 32;
/// Each frame can stand for many inlined functions, so the copy of the stack is no bound on these.
const MAX_SHOWN: usize = 4096;

/// What the processes of one binary share.
pub(super) struct V8Build {
    pub name: String,
    pub layout: Layout,
    pub builtins: Builtins,
}

pub(super) fn notice(reason: &str) -> String {
    format!("JavaScript gets only native frames: {reason}; `node --perf-basic-prof` names some")
}

pub(super) struct V8Process {
    build: Arc<V8Build>,
    copies: Copies,
    functions: Functions,
    code: CompiledCode,
    /// How many functions could be read but made no sense. This is `None` once one has been named.
    garbled: Option<u32>,
}

/// One frame of a function.
struct Activation<'a> {
    stack: &'a UserStack<'a>,
    index: usize,
    walked: Walked,
    fp: u64,
    /// A lower bound on the frame's stack pointer.
    floor: u64,
    closure: u64,
}

impl V8Process {
    pub(super) fn new(build: Arc<V8Build>, bias: u64) -> Self {
        Self {
            copies: Copies::new(&build.builtins, bias),
            build,
            functions: Functions::default(),
            code: CompiledCode::default(),
            garbled: Some(0),
        }
    }

    /// Returns `None` for native code.
    fn kind(
        &mut self,
        stack: &UserStack,
        (site, fp): (u64, Option<u64>),
        place: Place,
        memory: &mut dyn Memory,
    ) -> Option<Kind> {
        let in_builtin =
            place != Place::Other && self.copies.contains(site, &self.build.builtins, memory);
        let is_generated = in_builtin || place == Place::Generated;
        is_generated.then(|| slots::kind(stack, fp?, in_builtin, &self.build.layout))?
    }

    /// Shows the frame's function and those inlined into it. Returns whether those are all.
    fn show(&mut self, frame: &Activation, heap: &mut Heap, shown: &mut Vec<Shown>) -> bool {
        let Some((owner, fingerprint)) = self.owner(frame, heap) else {
            shown.push(Shown::Native(frame.index));
            return false;
        };
        let location = match owner.key.is_builtin() {
            true => Ok(Location::Positions(vec![(owner.key, None)])),
            false => self.locate(frame, owner, fingerprint, heap),
        };
        // Functions that are inlined into the innermost one are merely counted as that.
        let is_innermost = !shown.iter().rev().any(|it| matches!(it, Shown::Runtime(_)));
        let is_whole = match location {
            Ok(Location::Unknown) => is_innermost,
            _ => location.is_ok(),
        };
        let positions = match location {
            Ok(Location::Positions(positions)) => positions,
            Ok(Location::Bytecode(offsets)) => {
                vec![(owner.key, self.functions.position(owner, offsets, heap))]
            }
            Ok(Location::Unknown) | Err(_) => {
                // The code stands for whatever was inlined, so that no call is made up.
                shown.extend((!is_innermost).then_some(Shown::Native(frame.index)));
                vec![(owner.key, None)]
            }
        };
        let frames =
            positions.into_iter().filter_map(|(key, at)| self.functions.frame(key, at, heap));
        shown.extend(frames.map(Shown::Runtime));
        is_whole
    }

    /// Returns the frame's function, and the fingerprint of its code if the eBPF programs took one.
    fn owner(&mut self, frame: &Activation, heap: &mut Heap) -> Option<(Owner, Option<u32>)> {
        let (&thread, closures) = frame.stack.runtime.split_first()?;
        let closures: &[Closure] = bytemuck::try_cast_slice(closures).ok()?;
        let mut closures = closures.iter().filter(|closure| closure.address == frame.closure);
        let first = closures.clone().next()?;
        let exact =
            closures.find(|closure| (closure.code >> 32) as u32 == frame.walked.site.0 as u32);
        let key = FunctionKey::new(thread as u32, first.shared, first.identity);
        let mut owner = Owner { key, shared: first.shared };
        let mut is_known = self.functions.learn(owner, heap).is_some();
        if !is_known && let Some(shared) = heap.word(frame.closure, heap.layout.function.shared) {
            // The collector may have moved the function, and not the closure.
            owner.shared = shared;
            is_known = self.functions.learn(owner, heap).is_some();
        }
        self.garbled = self
            .garbled
            .filter(|_| !is_known)
            .map(|count| count.saturating_add(heap.word(first.shared, 0).is_some().into()));
        is_known.then_some((owner, exact.map(|it| it.code as u32)))
    }

    /// The frame pointer says whose frame it is, but the thread may be in code that has no frame, or
    /// has none yet. The function's own address is then a return address further up.
    fn locate(
        &mut self,
        frame: &Activation,
        owner: Owner,
        fingerprint: Option<u32>,
        heap: &mut Heap,
    ) -> Result<Location, Miss> {
        let Activation { stack, walked, fp, floor, .. } = frame;
        let functions = &mut self.functions;
        if !self.copies.is_known(walked.site.0) {
            let site = (walked.site.0, !walked.interrupted);
            match self.code.locate(site, fingerprint, owner, functions, heap) {
                Err(Miss::Other) => {}
                found => return found,
            }
        }
        let words = slots::pushed(stack, walked, *floor, *fp);
        let mut words =
            words.filter(|&word| !self.copies.is_known(word) && stack.word(word).is_none());
        let compiled = words.find_map(|word| self.code.locate_return(word, owner, functions, heap));
        // Code that took over from the interpreter in a loop keeps its slots, so they count last.
        let interpreted = || slots::bytecode_offsets(stack, walked, *fp, heap.layout);
        Ok(compiled.or_else(|| interpreted().map(Location::Bytecode)).unwrap_or(Location::Unknown))
    }
}

impl Runtime for V8Process {
    fn settings(&mut self, _memory: &mut dyn Memory) -> Option<RuntimeSettings> {
        Some(RuntimeSettings::new(KIND, &self.build.layout.function))
    }

    /// V8 keeps the frame pointer valid even in code without a frame. Following it skips only that
    /// code's return address, which [`Self::locate`] finds again.
    fn rule(&mut self, frame: &Frame, place: Place, memory: &mut dyn Memory) -> Option<Rule> {
        self.kind(frame.stack, (frame.site().0, frame.get(Register::FP)), place, memory)?;
        Some(match frame.interrupted {
            true => Rule::Inferred(unwind::Layout::ending_at(Register::FP, 16)),
            false => Rule::FramePointer { likely: true },
        })
    }

    fn frames(
        &mut self,
        stack: &UserStack,
        native: &[NativeFrame],
        memory: &mut dyn Memory,
        shown: &mut Vec<Shown>,
    ) -> Result<(), CutReason> {
        if self.functions.budget.is_exceeded() {
            (self.functions, self.code) = Default::default();
        }
        self.functions.has_searched = false;
        let build = self.build.clone();
        let heap = &mut Heap { memory: Metered::new(memory), layout: &build.layout };
        let mut is_whole = true;
        let mut floor = stack.sp();
        for (index, &NativeFrame { walked, place, .. }) in native.iter().enumerate() {
            floor = walked.sp.unwrap_or(floor);
            let fp = walked.fp.unwrap_or(0);
            match self.kind(stack, (walked.site.0, walked.fp), place, heap.memory.unmetered) {
                Some(Kind::Function(closure)) => {
                    let frame = Activation { stack, index, walked, fp, floor, closure };
                    is_whole &= self.show(&frame, heap, shown);
                }
                // A stack that ends here would otherwise lose its last frame, or its only one.
                Some(Kind::Machinery) if index + 1 < native.len() => {}
                _ => shown.push(Shown::Native(index)),
            }
            if shown.len() > MAX_SHOWN {
                shown.truncate(MAX_SHOWN);
                return Err(CutReason::TooDeep);
            }
            floor = floor.max(fp.saturating_add(16));
        }
        is_whole.then_some(()).ok_or(CutReason::Runtime)
    }

    fn take_failure(&mut self) -> Option<String> {
        self.garbled.take_if(|&mut count| count >= MAX_GARBLED)?;
        Some(notice(&format!("a process's heap does not have the layout of {}", self.build.name)))
    }
}
