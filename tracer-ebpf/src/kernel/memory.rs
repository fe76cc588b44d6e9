//! Reads kernel and user memory.

use aya_ebpf::helpers::generated as helpers;

/// A pointer to a kernel structure whose type the verifier knows.
#[derive(Clone, Copy)]
pub struct Object(pub(super) *const u8);

impl Object {
    /// Reads a field. The verifier must see `offset` as a constant, as it does the settings.
    #[inline(always)]
    pub fn get<T: Copy>(self, offset: u32) -> T {
        // SAFETY: the verifier checks that the structure has such a field.
        unsafe { core::ptr::read_volatile(self.0.wrapping_add(offset as usize).cast()) }
    }

    #[inline(always)]
    pub fn follow(self, offset: u32) -> Self {
        Self(self.get(offset))
    }

    #[inline(always)]
    pub fn bit(self, bit_offset: u32) -> bool {
        self.get::<u8>(bit_offset / 8) >> (bit_offset % 8) & 1 != 0
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }
}

/// Reads kernel memory where a direct load is not allowed, and returns 0 on a fault. It may only be
/// called if the setting `read_kernel` is on.
#[inline(always)]
pub fn read_kernel<T: Copy + Default>(address: u64) -> T {
    let mut value = T::default();
    // SAFETY: the helper writes at most the size given, and survives any address.
    unsafe {
        helpers::bpf_probe_read_kernel((&raw mut value).cast(), size_of::<T>() as u32, address as _)
    };
    value
}

/// Copies a kernel string and returns its length with the NUL, or 0 on a fault. It may only be
/// called if the setting `read_kernel` is on.
#[inline(always)]
pub fn read_kernel_string(to: &mut [u8], address: u64) -> usize {
    // SAFETY: as in `read_kernel`.
    let len = unsafe {
        helpers::bpf_probe_read_kernel_str(to.as_mut_ptr().cast(), to.len() as u32, address as _)
    };
    len.max(0) as usize
}

/// Works like [`read_kernel_string`], on the memory of the current process.
#[inline(always)]
pub fn read_user_string(to: &mut [u8], address: u64) -> usize {
    // SAFETY: as in `read_kernel`.
    let len = unsafe {
        helpers::bpf_probe_read_user_str(to.as_mut_ptr().cast(), to.len() as u32, address as _)
    };
    len.max(0) as usize
}

#[inline(always)]
pub fn read_user(to: &mut [u8], address: u64) -> bool {
    // SAFETY: as in `read_kernel`.
    unsafe {
        helpers::bpf_probe_read_user(to.as_mut_ptr().cast(), to.len() as u32, address as _) == 0
    }
}

/// The bytes of a record, for a helper to copy.
#[derive(Clone, Copy)]
pub struct Bytes {
    pub(super) data: *const u8,
    pub len: usize,
}

impl Bytes {
    #[inline(always)]
    pub fn of<T>(record: &T) -> Self {
        Self::prefix(record, size_of::<T>())
    }

    /// Returns the first `len` bytes of a record. The verifier checks that they stay within it.
    #[inline(always)]
    pub fn prefix<T>(record: &T, len: usize) -> Self {
        Self { data: (record as *const T).cast(), len }
    }
}

#[inline(always)]
pub fn read_user_word(address: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    read_user(&mut bytes, address).then(|| u64::from_ne_bytes(bytes))
}

/// Fills the first `len` bytes of `to`. The verifier checks that it has so many.
#[inline(always)]
pub fn read_user_words(to: &mut [u64], len: usize, address: u64) -> bool {
    // SAFETY: as in `read_kernel`, and any bytes make valid words.
    unsafe { helpers::bpf_probe_read_user(to.as_mut_ptr().cast(), len as u32, address as _) == 0 }
}
