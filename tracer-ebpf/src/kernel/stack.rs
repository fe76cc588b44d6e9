//! Copies a thread's kernel and user stacks, and its process's title.

use aya_ebpf::btf_maps::PerCpuArray;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::btf_map;
use tracer_common::records::{MAX_TITLE, MAX_WAIT_KERNEL_FRAMES, MAX_WAIT_STACK, WaitStack};
use tracer_common::settings::ABSENT;

use super::{Bytes, Object, Task, X86, at_most, field, follow, read_user, setting};

/// The smallest page size. A piece that does not cross a multiple of it is either wholly readable
/// or not at all.
const PAGE: usize = 4096;
const KERNEL_BYTES: usize = MAX_WAIT_KERNEL_FRAMES * 8;

/// Each CPU has three buffers. The first is used with interrupts or preemption off, and each of the
/// other two by one task iterator.
#[btf_map]
static WAIT_STACKS: PerCpuArray<StackBuffer, 3> = PerCpuArray::new();

#[repr(C)]
pub struct StackBuffer {
    pub head: WaitStack,
    bytes: [u8; KERNEL_BYTES + MAX_WAIT_STACK + MAX_TITLE + PAGE],
    /// The length is kept in the map, where the verifier does not track each value that it can
    /// take.
    len: usize,
}

/// The thread whose stack is copied.
#[derive(Clone, Copy)]
pub enum StackOwner {
    /// The current thread. The value is the program's context.
    Current(Object),
    /// Another thread. Only a sleepable program may copy its memory.
    Other,
}

impl StackBuffer {
    /// Copies the stacks and the title. The caller fills in the time, the kind and the key.
    #[inline(always)]
    pub fn of(task: Task, owner: StackOwner) -> Option<&'static mut Self> {
        // SAFETY: see `WAIT_STACKS`.
        let buffer =
            unsafe { &mut *WAIT_STACKS.get_ptr_mut(matches!(owner, StackOwner::Other).into())? };
        buffer.copy_kernel(task, owner);
        (buffer.head.registers, buffer.head.title_len) = ([0; 4], 0);
        if !task.is_kernel_thread() {
            buffer.copy_user(task, owner);
            if setting!(argv) != 0 {
                buffer.copy_title(task, owner);
            }
        }
        Some(buffer)
    }

    #[inline(always)]
    pub fn record(&self) -> Bytes {
        let len = at_most::<{ KERNEL_BYTES + MAX_WAIT_STACK + MAX_TITLE }>(self.len);
        Bytes::prefix(self, size_of::<WaitStack>() + len)
    }

    /// Copies only the user stack, for the scan of probed calls.
    #[inline(always)]
    pub fn of_caller(task: Task) -> Option<&'static mut Self> {
        // SAFETY: see `WAIT_STACKS`.
        let buffer = unsafe { &mut *WAIT_STACKS.get_ptr_mut(2)? };
        buffer.len = 0;
        buffer.copy_user(task, StackOwner::Other);
        Some(buffer)
    }

    #[inline(always)]
    fn copy_kernel(&mut self, task: Task, owner: StackOwner) {
        let (to, size) = (self.bytes.as_mut_ptr().cast(), KERNEL_BYTES as u32);
        // SAFETY: the helpers write at most the size given.
        let len = unsafe {
            match owner {
                StackOwner::Current(ctx) => helpers::bpf_get_stack(ctx.0 as _, to, size, 0),
                StackOwner::Other => helpers::bpf_get_task_stack(task.0.0 as _, to, size, 0),
            }
        };
        self.len = len.max(0) as usize;
        self.head.kernel_frames = (self.len / 8) as u8;
    }

    #[inline(always)]
    fn copy_user(&mut self, task: Task, owner: StackOwner) {
        // These offsets in `pt_regs` are fixed by the ptrace ABI.
        let (ip, sp, fp) = if X86 { (128, 152, 32) } else { (256, 248, 232) };
        let registers = task.registers();
        let sp: u64 = registers.get(sp);
        let lr = if X86 { 0 } else { registers.get(240) };
        self.head.registers = [registers.get(ip), sp, registers.get(fp), lr];

        // The main thread's stack ends at `start_stack`, and another thread's ends below its
        // thread-local storage.
        let main: u64 = field!(follow!(task.0, task_mm), mm_start_stack);
        let local: u64 =
            if setting!(layout.task_tls) == ABSENT { 0 } else { field!(task.0, task_tls) };
        let to_end = main.wrapping_sub(sp).min(local.wrapping_sub(sp)).saturating_add(64);
        let end = sp.wrapping_add(to_end.min(MAX_WAIT_STACK as u64));

        let mut from = sp;
        for _ in 0..MAX_WAIT_STACK / PAGE + 1 {
            let in_page = PAGE - from as usize % PAGE;
            let size = at_most::<PAGE>(in_page.min(end.wrapping_sub(from) as usize));
            if !self.append(task, owner, from, size) {
                break;
            }
            from += size as u64;
        }
    }

    /// Copies the title without regard to `arg_end`, since a title that is longer than the original
    /// arguments continues past their end. `ps` reads it the same way.
    #[inline(always)]
    fn copy_title(&mut self, task: Task, owner: StackOwner) {
        let mut from: u64 = field!(follow!(task.0, task_mm), mm_arg_start);
        for _ in 0..2 {
            let left = MAX_TITLE - usize::from(super::read_opaque(&self.head.title_len));
            let size = at_most::<MAX_TITLE>(left.min(PAGE - from as usize % PAGE));
            if !self.append(task, owner, from, size) {
                break;
            }
            self.head.title_len += size as u8;
            from += size as u64;
        }
    }

    #[inline(always)]
    fn append(&mut self, task: Task, owner: StackOwner, from: u64, size: usize) -> bool {
        let len =
            at_most::<{ KERNEL_BYTES + MAX_WAIT_STACK + MAX_TITLE }>(super::read_opaque(&self.len));
        let to = &mut self.bytes[len..len + size];
        let copied = size != 0
            && match owner {
                // `lifecycle::send_arguments` explains why reading user memory depends on
                // `read_kernel`.
                StackOwner::Current(_) => setting!(read_kernel) != 0 && read_user(to, from),
                // SAFETY: the helper writes the size given, and survives any address.
                StackOwner::Other => unsafe {
                    let (to, task) = (to.as_mut_ptr().cast(), task.0.0 as _);
                    helpers::bpf_copy_from_user_task(to, size as u32, from as _, task, 0) == 0
                },
            };
        if copied {
            self.len = len + size;
        }
        copied
    }
}
