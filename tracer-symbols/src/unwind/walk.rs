//! Walks a copy of a thread's stack. Where the next frame would be a guess, the walk stops.

use super::rule::{ARM64, INTERRUPTED_LR, Layout, Register, Rule, Saved};
use crate::address::Address;

const MAX_FRAMES: usize = 2048;
/// Pointer authentication signs a return address in the bits above these.
const ADDRESS_BITS: u64 = if ARM64 { (1 << 48) - 1 } else { u64::MAX };

/// A thread's registers and user stack, as the kernel copied them.
#[derive(Clone, Copy)]
pub struct UserStack<'a> {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    /// arm64's link register.
    pub lr: u64,
    /// The stack from `sp` upwards. The copy may be short or empty.
    pub bytes: &'a [u8],
}

/// The process whose stack is walked. It supplies the rules and receives the frames.
pub trait Program {
    /// Records the next frame outwards, and returns its rule. If no code is mapped at `address`, it
    /// records nothing and returns `None`.
    fn enter(&mut self, address: Address) -> Option<Rule>;

    /// Reports that the frame last entered returns to `ip`, with the stack pointer `sp` if that is
    /// known.
    fn leave(&mut self, _ip: u64, _sp: Option<u64>, _is_signal_frame: bool) {}

    /// Returns the start of the executable mapping that contains `address`.
    fn mapping(&self, address: Address) -> Option<Address>;

    /// Returns the stack pointer that the process started with.
    fn start_stack(&self) -> u64;
}

/// Enters each frame, leaf first, and returns whether the last one was the outermost. `chain` is
/// the kernel's walk of the frame pointers, if there is one.
pub fn walk(stack: &UserStack, chain: &[u64], program: &mut impl Program) -> bool {
    let mut frame = Frame {
        stack,
        ip: stack.ip,
        interrupted: true,
        sp: Some(stack.sp),
        floor: stack.sp,
        fp: Some(stack.fp),
        bx: None,
        lr: ARM64.then_some(stack.lr & ADDRESS_BITS),
    };
    for _ in 0..MAX_FRAMES {
        // A return address can lie in the next function, so callers are looked up one byte earlier.
        let site = Address(frame.ip.saturating_sub((!frame.interrupted).into()));
        let caller = match program.enter(site) {
            Some(Rule::Outermost) => return true,
            Some(Rule::Layout(layout)) => frame.by_layout(&layout),
            // The dynamic loader's entry code has no table.
            Some(Rule::FramePointer { .. }) if frame.is_at(program.start_stack()) => return true,
            Some(Rule::FramePointer { likely }) => frame.by_frame_pointer(likely, program),
            Some(Rule::SwitchesStacks) => return follow(chain, frame.ip, program),
            Some(Rule::Stop) | None => None,
        };
        let Some(caller) = caller else { return false };
        program.leave(caller.ip, caller.sp, caller.interrupted);
        frame = caller;
    }
    false
}

/// Continues along the kernel's `chain` from the return address `from`, for as long as the code
/// keeps frame pointers. Returns whether it reached the outermost frame.
fn follow(chain: &[u64], from: u64, program: &mut impl Program) -> bool {
    for address in chain.iter().skip(1).skip_while(|&&address| address != from).skip(1) {
        match program.enter(Address(address.saturating_sub(1))) {
            Some(Rule::Outermost) => return true,
            // Go's table says nothing of the frame pointer, since Go always keeps it.
            Some(Rule::Layout(Layout { fp: Saved::Lost, .. }) | Rule::SwitchesStacks) => {}
            _ => break,
        }
    }
    false
}

/// The registers as they are in one frame, as far as they are known.
#[derive(Clone, Copy)]
struct Frame<'a> {
    stack: &'a UserStack<'a>,
    ip: u64,
    /// Whether the frame was interrupted. Then `ip` is not a return address, and the frame may be
    /// half built.
    interrupted: bool,
    sp: Option<u64>,
    /// A lower bound on `sp`, which is known even when `sp` is not.
    floor: u64,
    fp: Option<u64>,
    bx: Option<u64>,
    lr: Option<u64>,
}

impl Frame<'_> {
    fn read(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.stack.sp)?).ok()?;
        Some(u64::from_le_bytes(*self.stack.bytes.get(offset..)?.first_chunk()?))
    }

    fn is_at(&self, start_stack: u64) -> bool {
        self.sp.is_some_and(|sp| sp != 0 && (start_stack & !15..=start_stack).contains(&sp))
    }

    fn offset(&self, register: Register, offset: i32) -> Option<u64> {
        let base = match register {
            Register::Sp => self.sp,
            Register::Fp => self.fp,
            Register::Bx => self.bx,
        };
        base?.checked_add_signed(offset.into())
    }

    /// Returns the caller's frame, by a layout from an unwind table.
    fn by_layout(&self, layout: &Layout) -> Option<Self> {
        let mut sp = match (self.sp, layout.fp) {
            // arm64's frame pointer points to where it was saved, anywhere in the frame.
            (None, Saved::InFrame(offset)) => self.offset(Register::Fp, offset.checked_neg()?)?,
            _ => self.offset(layout.frame.0, layout.frame.1)?,
        };
        if let Some(offset) = layout.indirect {
            sp = self.read(sp)?.checked_add_signed(offset.into())?;
        }
        let restore = |saved, current: Option<u64>| match saved {
            Saved::Unchanged => current,
            Saved::InFrame(offset) => match sp.checked_add_signed(offset.into())? {
                // Compilers do not note that an epilogue has popped a register.
                address if address < self.floor => current.filter(|_| self.interrupted),
                address => self.read(address),
            },
            Saved::At(register, offset) => self.read(self.offset(register, offset)?),
            Saved::Lost => None,
        };
        let ip = restore(layout.return_address, self.lr)? & ADDRESS_BITS;
        // A signal handler can have a stack of its own, and an arm64 leaf needs none.
        let advances =
            layout.interrupted || sp > self.floor || sp == self.floor && self.lr.is_some();
        let lr = (ARM64 && Rule::Layout(*layout) == Rule::SIGNAL_RETURN)
            .then(|| Some(self.read(self.sp?.checked_add(INTERRUPTED_LR)?)? & ADDRESS_BITS));
        advances.then(|| Self {
            stack: self.stack,
            ip,
            interrupted: layout.interrupted,
            sp: Some(sp),
            floor: sp,
            fp: restore(layout.fp, self.fp),
            bx: restore(layout.bx, self.bx),
            lr: lr.flatten(),
        })
    }

    /// Returns the caller's frame by the frame pointer, unless that could skip a frame.
    ///
    /// A function that does not set up a frame pointer leaves its caller's in the register, and
    /// following that would skip the caller. The skipped return address gives this away: it is on
    /// the stack, or in `lr`.
    fn by_frame_pointer(&self, likely: bool, program: &impl Program) -> Option<Self> {
        let mapping = |address| program.mapping(Address(address & ADDRESS_BITS));
        let fp = self.fp.filter(|&fp| fp >= self.floor && fp % 8 == 0)?;
        let above = fp.checked_add(16)?;
        let ip = self.read(fp + 8).map(|ip| ip & ADDRESS_BITS);
        let caller = Self { interrupted: false, sp: None, bx: None, lr: None, ..*self };
        if let Some(lr) = self.lr.filter(|&lr| Some(lr) != ip) {
            // If the function had made a call of its own, `lr` would point into the function
            // itself.
            return (mapping(lr) != mapping(self.ip)).then_some(Self { ip: lr, ..caller });
        }
        let suspect_words = match (likely, self.interrupted) {
            (false, _) => usize::MAX,
            (true, true) => 2,
            (true, false) => 0,
        };
        let mut below = (self.floor..fp).step_by(8).take(suspect_words);
        if below.any(|at| self.read(at).is_none_or(|word| mapping(word).is_some())) {
            return None;
        }
        let sp = (!ARM64).then_some(above);
        Some(Self { ip: ip?, sp, floor: above, fp: self.read(fp), ..caller })
    }
}
