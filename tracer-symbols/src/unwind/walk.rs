//! Walks a copy of a thread's stack. Where the next frame would be a guess, the walk stops.

use tracer_common::stacks::UserState;
use tracer_format::schema::CutReason;

use super::frame::{ADDRESS_BITS, Frame};
use super::registers::{ARM64, Register};
use super::rule::{Layout, Rule};
use super::stack::UserStack;
use crate::address::Address;

const MAX_FRAMES: usize = 2048;
/// One walk searches at most this many words for skipped callers. A word that points into code may
/// take a read of a file, and counts as many.
const MAX_SCANNED: usize = 1 << 15;
const CHECK_COST: usize = 128;

/// The process whose stack is walked.
pub trait Program {
    /// What the caller of [`walk`] wants to keep of each frame's code.
    type Code;

    /// Looks up the frame's code. Returns `None` if none is mapped there.
    fn enter(&mut self, frame: &Frame) -> Option<(Rule, Self::Code)>;

    /// Returns the start of the executable mapping that contains `address`.
    fn mapping(&self, address: Address) -> Option<Address>;

    /// Returns whether a function can return to `address`, because a call precedes it or a signal
    /// handler returns there. It is `None` if the code cannot be read.
    fn is_return_address(&mut self, address: Address) -> Option<bool>;

    /// Works out the layout of a frame of generated code from its instructions. This is slow.
    fn infer(&mut self, _frame: &Frame) -> Option<Layout> {
        None
    }

    /// Returns the stack pointer that the process started with.
    fn start_stack(&self) -> u64;
}

/// A frame that the walk has passed.
#[derive(Clone, Copy, Debug)]
pub struct Walked {
    pub ip: u64,
    /// See [`Frame::site`].
    pub site: Address,
    pub interrupted: bool,
    pub sp: Option<u64>,
    pub fp: Option<u64>,
}

/// The result of a walk. It can be reused, which saves allocations.
pub struct Unwound<Code> {
    /// The frames, leaf first.
    pub frames: Vec<(Walked, Code)>,
    /// Why the last frame is not the outermost.
    pub cut: Option<CutReason>,
}

impl<Code> Default for Unwound<Code> {
    fn default() -> Self {
        Self { frames: Vec::new(), cut: None }
    }
}

pub fn walk<P: Program>(stack: &UserStack, program: &mut P, unwound: &mut Unwound<P::Code>) {
    let mut from = |ip| {
        unwound.frames.clear();
        let system_sp = Some(stack.state.go.system_sp).filter(|&sp| sp != 0);
        let mut walk = Walk {
            program: &mut *program,
            system_sp,
            goroutine: saved_goroutine(stack),
            scanned: 0,
        };
        unwound.cut = walk.run(Frame::innermost(stack, ip), &mut unwound.frames).err();
        unwound.cut
    };
    // The kernel may have run a probed instruction of one byte already. If that changed the stack,
    // the first walk fails at once.
    let ip = stack.state.ip;
    let is_doubtful = stack.state.flags & UserState::AFTER_BREAKPOINT != 0;
    if !is_doubtful || !matches!(from(ip.wrapping_sub(1)), None | Some(CutReason::TooDeep)) {
        from(ip);
    }
}

/// Returns the frame at which the thread left its goroutine for the system stack.
fn saved_goroutine<'a>(stack: &'a UserStack<'a>) -> Option<Frame<'a>> {
    let go = &stack.state.go;
    (go.goroutine != 0).then(|| Frame::at(stack, go.ip, go.sp).with(Register::LR, Some(go.lr)))
}

struct Walk<'a, 'p, P> {
    program: &'p mut P,
    /// Where the frames on Go's two stacks go on, once the walk returns to each.
    goroutine: Option<Frame<'a>>,
    system_sp: Option<u64>,
    scanned: usize,
}

impl<'a, P: Program> Walk<'a, '_, P> {
    fn run(
        &mut self,
        mut frame: Frame<'a>,
        frames: &mut Vec<(Walked, P::Code)>,
    ) -> Result<(), CutReason> {
        let mut is_in_scheduler = false;
        for _ in 0..MAX_FRAMES {
            let (rule, code) = self.program.enter(&frame).ok_or(match frame.ip {
                // A page that is not in memory is copied as zeros.
                0 => CutReason::NotCopied,
                _ => CutReason::Unmapped,
            })?;
            if !matches!(rule, Rule::GoPlaceholder(_)) {
                let Frame { ip, interrupted, .. } = frame;
                let [sp, fp] = [Register::SP, Register::FP].map(|register| frame.get(register));
                frames.push((Walked { ip, site: frame.site(), interrupted, sp, fp }, code));
            }
            frame = match rule {
                Rule::Layout(layout) | Rule::GoPlaceholder(layout) => frame.by_layout(&layout)?,
                Rule::Outermost => return Ok(()),
                // The dynamic loader's entry code has no table.
                Rule::Inferred(_) | Rule::FramePointer { .. } if self.is_at_start(&frame) => {
                    return Ok(());
                }
                Rule::Inferred(layout) => self.checked(frame.by_layout(&layout)?)?,
                Rule::SignalReturn => frame.by_signal_context()?,
                Rule::FramePointer { likely } => self.by_frame_pointer(&frame, likely)?,
                Rule::Generated => self.out_of_generated(&frame)?,
                Rule::GoScheduler(layout) => {
                    is_in_scheduler = true;
                    frame.by_layout(&layout)?
                }
                // A goroutine that is preempted enters the scheduler through `morestack`.
                Rule::GoSwitch { saves_goroutine: true, .. } if is_in_scheduler => return Ok(()),
                // On arm64 the frame pointer is that of the system stack by now.
                Rule::GoSwitch { saves_goroutine: true, .. }
                    if ARM64 && self.goroutine.is_some() =>
                {
                    self.goroutine
                        .take()
                        .filter(|_| !frame.interrupted)
                        .ok_or(CutReason::NotCopied)?
                }
                Rule::GoSwitch { layout, saves_goroutine } => {
                    match self.by_own_frame(&frame, &layout) {
                        None if saves_goroutine && !frame.interrupted => self.goroutine.take(),
                        caller => caller,
                    }
                    .ok_or(CutReason::NotCopied)?
                }
                Rule::GoCallback(layout) => self.onto_system_stack(&frame, &layout)?,
                Rule::Stop(reason) => return Err(reason),
            };
        }
        Err(CutReason::TooDeep)
    }

    fn is_at_start(&self, frame: &Frame) -> bool {
        let start = self.program.start_stack();
        frame.get(Register::SP).is_some_and(|sp| sp != 0 && (start & !15..=start).contains(&sp))
    }

    fn checked(&mut self, caller: Frame<'a>) -> Result<Frame<'a>, CutReason> {
        let is_right = self.program.is_return_address(Address(caller.ip)) == Some(true);
        is_right.then_some(caller).ok_or(CutReason::NoUnwindTable)
    }

    /// Returns the caller's frame by the frame pointer, unless that could skip a frame.
    ///
    /// A function that does not set up a frame pointer leaves its caller's in the register, and
    /// following that would skip the caller. The skipped return address gives this away: it is on
    /// the stack, or in `lr`.
    fn by_frame_pointer(
        &mut self,
        frame: &Frame<'a>,
        likely: bool,
    ) -> Result<Frame<'a>, CutReason> {
        let fp = frame
            .get(Register::FP)
            .filter(|&fp| fp >= frame.floor)
            .ok_or(CutReason::NoUnwindTable)?;
        let caller = frame.by_frame_pointer();
        let lr = frame.get(Register::LR).map(|lr| lr & ADDRESS_BITS);
        if let Some(lr) = lr.filter(|&lr| !caller.is_ok_and(|caller| caller.ip == lr)) {
            // If the function had made a call of its own, `lr` would point into the function itself.
            let [ours, theirs] = [frame.ip, lr].map(|it| self.program.mapping(Address(it)));
            return if ours == theirs {
                Err(CutReason::NoUnwindTable)
            } else {
                self.checked(frame.by_link_register(lr))
            };
        }
        // Without a prologue that says so, the register may hold anything.
        let caller =
            caller.map_err(|reason| if likely { reason } else { CutReason::NoUnwindTable })?;
        let suspect_words = match (likely, frame.interrupted) {
            (false, _) => usize::MAX,
            (true, true) => 2,
            (true, false) => 0,
        };
        for at in (frame.floor..fp).step_by(frame.stack.word_size() as usize).take(suspect_words) {
            let word = Address(frame.stack.read(at)? & ADDRESS_BITS);
            let is_code = self.program.mapping(word).is_some();
            self.scanned += if is_code { CHECK_COST } else { 1 };
            if self.scanned > MAX_SCANNED
                || is_code && self.program.is_return_address(word) != Some(false)
            {
                return Err(CutReason::NoUnwindTable);
            }
        }
        self.checked(caller)
    }

    /// Most JITs keep frame pointers, but not all, and not in all their code.
    fn out_of_generated(&mut self, frame: &Frame<'a>) -> Result<Frame<'a>, CutReason> {
        let inferred = |walk: &mut Self| {
            let layout = walk.program.infer(frame).ok_or(CutReason::Generated)?;
            walk.checked(frame.by_layout(&layout)?)
        };
        let caller = self.by_frame_pointer(frame, false).or_else(|_| inferred(self));
        caller.map_err(
            |reason| if reason == CutReason::TooDeep { reason } else { CutReason::Generated },
        )
    }

    /// Returns the caller of a function that may have moved the stack pointer to another stack.
    fn by_own_frame(&mut self, frame: &Frame<'a>, layout: &Layout) -> Option<Frame<'a>> {
        let sp = frame.get(Register::SP)?;
        let fp = frame.get(Register::FP).filter(|_| layout.frame != Layout::ENTRY.frame);
        let has_left =
            fp.is_some_and(|fp| frame.stack.is_in_second(fp) != frame.stack.is_in_second(sp));
        if frame.interrupted && !has_left {
            // The function may not have moved the stack pointer yet, or only within its stack.
            let by_pointer = fp.and_then(|_| self.by_frame_pointer(frame, false).ok());
            return by_pointer.or_else(|| self.checked(frame.by_layout(layout).ok()?).ok());
        }
        // If the function has a frame, the frame pointer still points to it, on either stack.
        let below_fp = if ARM64 { -8 } else { i64::from(layout.frame.1) - 16 };
        let own = Frame::at(frame.stack, frame.ip, fp?.wrapping_add_signed(-below_fp));
        self.checked(own.by_layout(layout).ok()?).ok()
    }

    /// Go's own traceback goes on with the goroutine here, and so skips the C code between.
    fn onto_system_stack(
        &mut self,
        frame: &Frame<'a>,
        layout: &Layout,
    ) -> Result<Frame<'a>, CutReason> {
        let own = frame.by_layout(layout)?;
        // Until it has switched stacks, and afterwards, the function is like any other.
        if !matches!(self.program.enter(&own), Some((Rule::GoPlaceholder(_) | Rule::Outermost, _)))
        {
            return self.checked(own);
        }
        let sp = self.system_sp.ok_or(CutReason::NotCopied)?;
        self.goroutine = Some(own);
        // The frame there holds the system stack's pointer from before this callback.
        self.system_sp = frame.stack.word(sp.wrapping_add(if ARM64 { 16 } else { 0 }));
        self.checked(Frame::at(frame.stack, frame.ip, sp).by_layout(layout)?)
    }
}
