//! A thread's user stack, as the kernel copied it. It holds secrets, and is never written anywhere.

use tracer_symbols::unwind::UserStack;

use super::Sample;

/// How much of its stack a sample takes along. A whole perf record must fit in 64 KiB.
pub const STACK_BYTES: usize = 60 << 10;

/// What follows a [`Sample`].
pub struct SampledStack<'a> {
    pub kernel: &'a [u64],
    /// The kernel's walk of the user's frame pointers, right or wrong.
    pub chain: &'a [u64],
    pub user: Option<UserStack<'a>>,
}

impl<'a> SampledStack<'a> {
    pub fn decode(sample: &Sample, mut bytes: &'a [u8]) -> Option<Self> {
        let mut words =
            |count: u8| bytemuck::try_cast_slice(bytes.split_off(..usize::from(count) * 8)?).ok();
        let (kernel, chain) = (words(sample.kernel_frames)?, words(sample.user_frames)?);
        let user = match words(4) {
            Some(&[ip, sp, fp, lr]) => Some(UserStack { ip, sp, fp, lr, bytes }),
            _ => None,
        };
        Some(Self { kernel, chain, user })
    }
}
