//! The registers in one frame, and the ways to get from there to the caller's.

use tracer_format::schema::CutReason;

use super::registers::{ARM64, COUNT, PRESERVED, Register, Registers};
use super::rule::{Layout, Saved, Slot};
use super::stack::UserStack;
use crate::address::Address;

/// Pointer authentication signs a return address in the bits above these.
pub(crate) const ADDRESS_BITS: u64 = if ARM64 { (1 << 48) - 1 } else { u64::MAX };

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub stack: &'a UserStack<'a>,
    pub ip: u64,
    /// Whether the frame was interrupted. Then `ip` is not a return address, and the frame may be
    /// half built.
    pub interrupted: bool,
    registers: Registers,
    /// A lower bound on the stack pointer, which is known even when that is not.
    pub(super) floor: u64,
}

impl<'a> Frame<'a> {
    pub(super) fn innermost(stack: &'a UserStack<'a>, ip: u64) -> Self {
        let registers = Registers::all(&stack.state.registers);
        Self { stack, ip, interrupted: true, registers, floor: stack.sp() }
    }

    /// Returns a frame of which only these two registers are known.
    pub(super) fn at(stack: &'a UserStack<'a>, ip: u64, sp: u64) -> Self {
        let mut registers = Registers::default();
        registers.learn(Register::SP, Some(sp));
        Self { stack, ip, interrupted: false, registers, floor: sp }
    }

    pub(super) fn with(mut self, register: Register, value: Option<u64>) -> Self {
        self.registers.learn(register, value);
        self
    }

    /// Returns a register's value, if it is known in this frame.
    pub fn get(&self, register: Register) -> Option<u64> {
        self.registers.get(register)
    }

    /// Returns the address by which the frame's code is looked up. A return address can lie in the
    /// next function, so for a caller that is one byte earlier.
    pub fn site(&self) -> Address {
        Address(self.ip.saturating_sub((!self.interrupted).into()))
    }

    fn offset(&self, register: Register, offset: i32) -> Result<u64, CutReason> {
        let address = self.get(register).and_then(|base| base.checked_add_signed(offset.into()));
        address.ok_or(CutReason::NoUnwindTable)
    }

    /// Returns the caller's frame.
    pub(crate) fn by_layout(&self, layout: &Layout) -> Result<Self, CutReason> {
        let mut sp = match (self.get(Register::SP), layout.frame.0, layout.fp) {
            // arm64's frame pointer points to where it was saved, anywhere in the frame.
            (None, Register::SP, Saved::InFrame(offset)) => {
                self.offset(Register::FP, offset.saturating_neg())?
            }
            _ => self.offset(layout.frame.0, layout.frame.1)?,
        };
        if let Some(offset) = layout.indirect {
            sp = self.stack.read(sp)?.wrapping_add_signed(offset.into());
        }
        let in_frame = |register, offset: i32| match sp.wrapping_add_signed(offset.into()) {
            // Compilers do not note that an epilogue has popped a register.
            address if address < self.floor && self.interrupted => self.offset(register, 0),
            address if address < self.floor => Err(CutReason::NoUnwindTable),
            address => self.stack.read(address),
        };
        let restore = |register, saved| match saved {
            Saved::In(holder) => self.offset(holder, 0),
            Saved::InFrame(offset) => in_frame(register, offset),
            Saved::At(base, offset) => self.stack.read(self.offset(base, offset)?),
            Saved::Lost => Err(CutReason::NoUnwindTable),
        };
        let ip = restore(Register::LR, layout.return_address)? & ADDRESS_BITS;
        // A signal handler can have a stack of its own, and a function that has its return address
        // in a register needs no frame.
        let is_frameless =
            matches!(layout.return_address, Saved::In(_)) || self.get(Register::LR).is_some();
        if !(layout.interrupted || sp > self.floor || sp == self.floor && is_frameless) {
            return Err(CutReason::NoUnwindTable);
        }
        let mut caller = Self { interrupted: layout.interrupted, ..Self::at(self.stack, ip, sp) };
        caller.registers.learn(Register::FP, restore(Register::FP, layout.fp).ok());
        for (register, slot) in PRESERVED.map(Register).into_iter().zip(layout.others) {
            let value = match slot {
                Slot::UNCHANGED => self.get(register),
                Slot::LOST => None,
                Slot(offset) => in_frame(register, offset.into()).ok(),
            };
            caller.registers.learn(register, value);
        }
        Ok(caller)
    }

    /// Returns the frame that a signal interrupted, from the kernel's `sigcontext` on the stack.
    pub(super) fn by_signal_context(&self) -> Result<Self, CutReason> {
        /// The place of each of x86-64's registers among the words of `sigcontext`.
        const X86_ORDER: [u64; 16] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7];
        let context = self.offset(Register::SP, if ARM64 { 312 } else { 40 })?;
        let word = |index: u64| self.stack.read(context.wrapping_add(8 * index));
        let mut values = [0; 32];
        for (number, value) in values.iter_mut().enumerate().take(COUNT) {
            *value = word(if ARM64 { number as u64 } else { X86_ORDER[number] })?;
        }
        let floor = values[usize::from(Register::SP.0)];
        let ip = word(COUNT as u64)?;
        Ok(Self {
            stack: self.stack,
            ip,
            interrupted: true,
            registers: Registers::all(&values),
            floor,
        })
    }

    /// Returns the frame that the pair of words at the frame pointer describes.
    pub(super) fn by_frame_pointer(&self) -> Result<Self, CutReason> {
        let word = self.stack.word_size();
        let fp =
            self.get(Register::FP).filter(|fp| fp % word == 0).ok_or(CutReason::NoUnwindTable)?;
        let ip = self.stack.read(fp.wrapping_add(word))? & ADDRESS_BITS;
        let above = fp.wrapping_add(2 * word);
        let mut caller = Self::at(self.stack, ip, above);
        if ARM64 {
            // The pair can be anywhere in the frame.
            caller.registers = Registers::default();
        }
        Ok(caller.with(Register::FP, self.stack.word(fp)))
    }

    /// Returns the caller of an arm64 function that has not touched the stack or the frame pointer.
    pub(super) fn by_link_register(&self, lr: u64) -> Self {
        let caller = Self { ip: lr, interrupted: false, registers: Registers::default(), ..*self };
        caller.with(Register::FP, self.get(Register::FP))
    }
}
