//! The general registers of this architecture, and their values in one frame.

pub(crate) const ARM64: bool = cfg!(target_arch = "aarch64");
pub(crate) const COUNT: usize = if ARM64 { 32 } else { 16 };

/// A general register, by its 64-bit DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub u8);

impl Register {
    pub const SP: Self = Self(if ARM64 { 31 } else { 7 });
    pub const FP: Self = Self(if ARM64 { 29 } else { 6 });
    /// arm64's link register. x86-64 has no register with this number.
    pub const LR: Self = Self(30);
}

/// The registers, besides the frame pointer, that a function must leave as it found them.
#[cfg(target_arch = "aarch64")]
pub(crate) const PRESERVED: [u8; 10] = [19, 20, 21, 22, 23, 24, 25, 26, 27, 28];
#[cfg(not(target_arch = "aarch64"))]
pub(crate) const PRESERVED: [u8; 5] = [3, 12, 13, 14, 15];

/// The registers' values, as far as they are known.
#[derive(Clone, Copy, Default)]
pub(super) struct Registers {
    values: [u64; COUNT],
    known: u32,
}

impl Registers {
    pub(super) fn all(values: &[u64; 32]) -> Self {
        Self { values: std::array::from_fn(|number| values[number]), known: u32::MAX }
    }

    pub(super) fn get(&self, Register(number): Register) -> Option<u64> {
        let value = *self.values.get(usize::from(number))?;
        (self.known >> number & 1 != 0).then_some(value)
    }

    /// Gives a value to a register that has none.
    pub(super) fn learn(&mut self, Register(number): Register, value: Option<u64>) {
        if let (Some(slot), Some(value)) = (self.values.get_mut(usize::from(number)), value) {
            *slot = value;
            self.known |= 1 << number;
        }
    }
}
