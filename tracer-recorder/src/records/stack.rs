//! Splits the bytes that follow a record of a thread's stacks.

use tracer_common::stacks::StackRecord;
use tracer_common::wait_objects::WaitObject;
use tracer_symbols::unwind::UserStack;

/// perf marks the parts of a call chain with numbers from this one on.
const PERF_CONTEXT_MAX: u64 = -4095i64 as u64;

/// The object of a wait, as the eBPF programs found it.
#[derive(Clone, Copy)]
pub struct FoundObject<'a> {
    pub head: &'a WaitObject,
    pub names: &'a [u8],
}

impl<'a> FoundObject<'a> {
    fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (names, head) = bytes.split_at(bytes.len().checked_sub(size_of::<WaitObject>())?);
        let head: &WaitObject = bytemuck::try_from_bytes(head).ok()?;
        Some(Self { head, names: names.get(..head.names_len.into())? })
    }
}

#[derive(Clone, Copy)]
pub struct Stacks<'a> {
    /// The kernel's frames, leaf first.
    pub kernel: &'a [u64],
    pub object: Option<FoundObject<'a>>,
    /// This is `None` for a thread that has no user code.
    pub user: Option<UserStack<'a>>,
    /// The memory of the process's first argument.
    pub title: &'a [u8],
}

impl<'a> Stacks<'a> {
    /// The result is empty if the lengths do not fit, which would be a bug in tracer.
    pub fn decode(record: &'a StackRecord, bytes: &'a [u8]) -> Self {
        Self::split(record, bytes).unwrap_or(Self {
            kernel: &[],
            object: None,
            user: None,
            title: &[],
        })
    }

    fn split(record: &'a StackRecord, mut bytes: &'a [u8]) -> Option<Self> {
        let mut next = |len: u32| bytes.split_off(..len as usize);
        let words = |bytes: &'a [u8]| match bytes {
            [] => Some(&[][..]),
            bytes => bytemuck::try_cast_slice::<u8, u64>(bytes).ok(),
        };
        let kernel = match words(next(record.kernel_len)?)? {
            [PERF_CONTEXT_MAX..=u64::MAX, frames @ ..] | frames => frames,
        };
        let object = FoundObject::decode(next(record.object_len.into())?);
        let runtime = words(next(record.runtime_len)?)?;
        let second = next(record.second_len)?;
        let user =
            UserStack { state: &record.user, runtime, second, bytes: next(record.stack_len)? };
        // The kernel's workers within a process, such as io_uring's, have registers of zero.
        Some(Self {
            kernel,
            object,
            user: (record.user.ip != 0).then_some(user),
            title: next(record.title_len)?,
        })
    }
}
