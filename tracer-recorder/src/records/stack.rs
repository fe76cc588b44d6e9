//! The stacks in a sample. The copy of the user stack can hold secrets, so it is never written
//! anywhere.

use tracer_symbols::unwind::UserStack;

use super::Sample;

/// How many bytes of the user stack a sample copies. A whole perf record must fit in 64 KiB.
pub const STACK_BYTES: usize = 60 << 10;

/// The data that follows a [`Sample`].
pub struct SampledStack<'a> {
    pub kernel: &'a [u64],
    /// The user call chain that the kernel found by following frame pointers. It may be wrong.
    pub chain: &'a [u64],
    pub user: Option<UserStack<'a>>,
}

impl<'a> SampledStack<'a> {
    pub fn decode(sample: &Sample, mut bytes: &'a [u8]) -> Option<Self> {
        let mut words =
            |count: u8| bytemuck::try_cast_slice(bytes.split_off(..usize::from(count) * 8)?).ok();
        let kernel = words(sample.kernel_frames)?;
        let chain = words(sample.user_frames)?;
        let user = match words(4) {
            Some(&[ip, sp, fp, lr]) => Some(UserStack { ip, sp, fp, lr, bytes }),
            _ => None,
        };
        Some(Self { kernel, chain, user })
    }
}
