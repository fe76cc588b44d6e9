//! Reads a task's user memory and user registers.

use aya_ebpf::helpers::generated as helpers;
use tracer_common::settings::ABSENT;
use tracer_common::stacks::UserState;

use super::{Task, X86, at_most, field, follow, read_user, setting};

/// The smallest page size. A piece that does not cross a multiple of it is either wholly readable
/// or not at all.
pub const PAGE: usize = 4096;

/// The user memory of a task. Unless `OTHER` is set, that must be the current task. Only a sleepable
/// program may read another's.
#[derive(Clone, Copy)]
pub struct UserMemory<const OTHER: bool>(pub Task);

impl<const OTHER: bool> UserMemory<OTHER> {
    /// Fills `to`, and returns whether all of it could be read.
    #[inline(always)]
    pub fn read(self, to: &mut [u8], from: u64) -> bool {
        if !OTHER {
            // `lifecycle::send_arguments` explains why reading user memory depends on `read_kernel`.
            return setting!(read_kernel) != 0 && read_user(to, from);
        }
        let task = self.0.0.0 as _;
        let size = to.len() as u32;
        // SAFETY: the helper writes the size given, and survives any address.
        unsafe {
            helpers::bpf_copy_from_user_task(to.as_mut_ptr().cast(), size, from as _, task, 0) == 0
        }
    }

    #[inline(always)]
    pub fn fill_words(self, to: &mut [u64], from: u64) -> bool {
        // SAFETY: these are the same bytes, and any value is a valid word.
        let to = unsafe { core::slice::from_raw_parts_mut(to.as_mut_ptr().cast(), 8 * to.len()) };
        self.read(to, from)
    }

    /// Fills the first `len` bytes of `to`, which has `BYTES` in all.
    #[inline(always)]
    pub fn read_words<const WORDS: usize, const BYTES: usize>(
        self,
        to: &mut [u64; WORDS],
        len: u32,
        from: u64,
    ) -> bool {
        const { assert!(BYTES == 8 * WORDS) };
        let len = at_most::<BYTES>(len as usize);
        // SAFETY: the bytes lie within the words, and any bytes make valid words.
        self.read(unsafe { core::slice::from_raw_parts_mut(to.as_mut_ptr().cast(), len) }, from)
    }

    /// Returns the word at `address`, or 0 if it cannot be read. A read that faults is slow, but a
    /// test for null here would double the verifier's states at each use.
    #[inline(always)]
    pub fn word(self, address: u64) -> u64 {
        let mut bytes = [0; 8];
        self.read(&mut bytes, address);
        u64::from_ne_bytes(bytes)
    }
}

impl Task {
    /// Returns the address of the thread-local storage, or 0 if it is not known.
    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        if setting!(layout.task_tls) == ABSENT { 0 } else { field!(self.0, task_tls) }
    }

    /// Returns the address at which the process's main stack begins.
    #[inline(always)]
    pub fn start_stack(self) -> u64 {
        field!(follow!(self.0, task_mm), mm_start_stack)
    }

    /// Returns two saved user registers: the one in which Go keeps its goroutine, and the stack pointer.
    #[inline(always)]
    pub fn goroutine_and_stack_pointer(self) -> (u64, u64) {
        let saved = self.registers();
        if X86 { (saved.get(8), saved.get(152)) } else { (saved.get(224), saved.get(248)) }
    }

    /// Returns the saved stack pointer, instruction pointer and first argument, which tell one system
    /// call from the next.
    #[inline(always)]
    pub fn call_site(self) -> [u64; 3] {
        let saved = self.registers();
        let word = |x86: u32, arm64: u32| saved.get::<u64>(if X86 { x86 } else { arm64 });
        [word(152, 248), word(128, 256), word(112, 272)]
    }

    /// Returns false for a kernel thread, and for a thread that has got far with its exit.
    #[inline(always)]
    pub fn has_user_memory(self) -> bool {
        !self.is_kernel_thread() && !follow!(self.0, task_mm).is_null()
    }

    /// Copies the saved user registers. The offsets in `pt_regs` are fixed by the ptrace ABI.
    #[inline(always)]
    pub fn copy_registers(self, to: &mut UserState) {
        let saved = self.registers();
        macro_rules! copy {
            ($($offset:literal)+) => {{
                let mut numbers = 0..;
                $(if let Some(to) = numbers.next().and_then(|it: usize| to.registers.get_mut(it)) {
                    *to = saved.get($offset);
                })+
            }};
        }
        let is_narrow = if X86 {
            copy!(80 96 88 40 104 112 32 152 72 64 56 48 24 16 8 0);
            to.ip = saved.get(128);
            const USER32_CS: u16 = 0x23;
            saved.get::<u64>(136) as u16 == USER32_CS
        } else {
            copy!(0 8 16 24 32 40 48 56 64 72 80 88 96 104 112 120 128 136 144 152 160 168 176 184 192
                200 208 216 224 232 240 248);
            to.ip = saved.get(256);
            const PSR_MODE32_BIT: u64 = 0x10;
            saved.get::<u64>(264) & PSR_MODE32_BIT != 0
        };
        to.flags = if is_narrow { UserState::NARROW } else { 0 };
    }
}
