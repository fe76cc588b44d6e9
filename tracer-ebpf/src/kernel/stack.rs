//! The buffer in which the record of a thread's stacks is built.

use core::sync::atomic::AtomicU64;

use aya_ebpf::btf_maps::{Array, LruHashMap};
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::btf_map;
use tracer_common::runtimes::{MAX_RUNTIMES, Pod, RuntimeSettings, cpython};
use tracer_common::stacks::{MAX_SAMPLE_BYTES, StackRecord, UserState};

use super::{
    Bytes, Object, ObjectSearch, PAGE, Task, UserMemory, X86, at_most, clear, read_kernel_bytes,
    read_kernel_string, read_opaque, this_cpu,
};

/// Two buffers for the task iterators, and then two for each CPU. A per-CPU map cannot hold values
/// of this size.
#[btf_map]
static STACK_BUFFERS: Array<StackBuffer, 1> = Array::new();

#[btf_map]
static RUNTIMES: LruHashMap<u64, RuntimeSettings, MAX_RUNTIMES> = LruHashMap::new();

const NOTE_BITS: u32 = 15;

#[btf_map]
static RUNTIME_NOTES: Array<AtomicU64, { 1 << NOTE_BITS }> = Array::new();

/// Selects a buffer. The recorder runs each iterator on one thread at a time. A wait's stack is
/// copied with preemption off, and only a sample can interrupt that.
#[derive(Clone, Copy)]
pub enum StackUse {
    OpenWait,
    LongCall,
    Wait,
    Sample,
    /// These buffers follow all others, and are only used with the buffer for tracepoints.
    Event,
}

/// The numbers that change in loops are kept here, where the verifier does not track each value
/// that they can take.
#[repr(C)]
pub struct StackBuffer {
    /// The number of its [`StackUse`].
    pub purpose: u64,
    /// How many bytes follow the record so far, and how many may.
    pub len: usize,
    pub limit: usize,
    /// The part of user memory that is yet to be copied.
    pub from: u64,
    pub until: u64,
    /// Whether a page of that part which cannot be read is copied as zeros, and does not end it.
    pub skips_holes: bool,
    /// Where the copies of the two stacks are to end.
    pub stack_end: u64,
    pub second_end: u64,
    /// The steps of a runtime's walk so far, the time that counts against its deadline, and when that
    /// was last added to.
    pub steps: u64,
    pub spent: u64,
    pub checked_at: u64,
    /// Room for the state of any other loop.
    pub scratch: [u64; 32],
    pub python: cpython::Walk,
    pub search: ObjectSearch,
    pub head: StackRecord,
    bytes: [u8; MAX_SAMPLE_BYTES + PAGE],
}

impl StackBuffer {
    /// Returns an empty buffer, which takes up to `limit` bytes after the record.
    #[inline(always)]
    pub fn of(purpose: StackUse, limit: usize) -> Option<&'static mut Self> {
        let first = match purpose {
            StackUse::OpenWait | StackUse::LongCall => 0,
            StackUse::Wait | StackUse::Sample => 2 * this_cpu(),
            StackUse::Event => {
                super::setting!(events.first_stack_buffer) + this_cpu() - purpose as u32
            }
        };
        // SAFETY: see `StackUse`.
        let buffer = unsafe { &mut *STACK_BUFFERS.get_ptr_mut(first + purpose as u32)? };
        (buffer.len, buffer.limit, buffer.skips_holes) = (0, limit, false);
        buffer.purpose = purpose as u64;
        clear(&mut buffer.head.object_len);
        let StackRecord { kernel_len, runtime_len, second_len, stack_len, title_len, user, .. } =
            &mut buffer.head;
        for number in
            [kernel_len, runtime_len, second_len, stack_len, title_len, &mut user.runtime_tag]
        {
            clear(number);
        }
        let UserState { ip, second_stack, go, task, .. } = user;
        for word in [ip, second_stack, &mut go.goroutine, &mut go.system_sp, &mut task.0] {
            clear(word);
        }
        Some(buffer)
    }

    #[inline(always)]
    pub fn record(&self) -> Bytes {
        let len = at_most::<MAX_SAMPLE_BYTES>(read_opaque(&self.len));
        Bytes::prefix(&self.head, size_of::<StackRecord>() + len)
    }

    /// Returns how many bytes the copies of the two stacks will take.
    #[inline(always)]
    pub fn planned_bytes(&self) -> u64 {
        let user = &self.head.user;
        let second_end = if user.second_stack == 0 { 0 } else { self.second_end };
        let first = self.stack_end.wrapping_sub(user.registers[if X86 { 7 } else { 31 }]);
        first.wrapping_add(second_end.wrapping_sub(user.second_stack))
    }

    /// Begins with the kernel frames of the current task. `ctx` is the program's context.
    #[inline(always)]
    pub fn copy_own_kernel_frames(&mut self, ctx: Object, max_frames: u32) {
        let to = self.bytes.as_mut_ptr().cast();
        // SAFETY: the helper writes at most the size given.
        self.note_kernel_frames(unsafe {
            helpers::bpf_get_stack(ctx.0 as _, to, 8 * max_frames, 0)
        });
    }

    /// Begins with the kernel frames of a task that is off the CPU.
    #[inline(always)]
    pub fn copy_kernel_frames(&mut self, task: Task, max_frames: u32) {
        let to = self.bytes.as_mut_ptr().cast();
        // SAFETY: the helper writes at most the size given.
        let len = unsafe { helpers::bpf_get_task_stack(task.0.0 as _, to, 8 * max_frames, 0) };
        self.note_kernel_frames(len);
    }

    #[inline(always)]
    fn note_kernel_frames(&mut self, len: i64) {
        self.len = len.max(0) as usize;
        self.head.kernel_len = self.len as u32;
    }

    /// Chooses the user memory that [`Self::copy_page`] is to append, as far as it fits.
    #[inline(always)]
    pub fn aim(&mut self, from: u64, until: u64) {
        let room = self.limit.wrapping_sub(self.len) as u64;
        (self.from, self.until) = (from, from.wrapping_add(until.wrapping_sub(from).min(room)));
    }

    /// Appends user memory from `from` to the end of its page or to `until`. Returns whether there
    /// was any, and it could be read.
    #[inline(always)]
    pub fn copy_page<const OTHER: bool>(&mut self, memory: UserMemory<OTHER>) -> bool {
        let from = read_opaque(&self.from);
        let len = at_most::<MAX_SAMPLE_BYTES>(read_opaque(&self.len));
        let size = at_most::<PAGE>(
            (PAGE - from as usize % PAGE).min(self.until.wrapping_sub(from) as usize),
        );
        // The helpers clear what they cannot read.
        let copied =
            size != 0 && (memory.read(&mut self.bytes[len..len + size], from) || self.skips_holes);
        if copied {
            (self.from, self.len) = (from + size as u64, len + size);
        }
        copied
    }

    /// Appends a file's name with its NUL, from a kernel address.
    #[inline(always)]
    pub fn push_name(&mut self, address: u64) {
        const NAME_MAX: usize = 255;
        let len = at_most::<MAX_SAMPLE_BYTES>(read_opaque(&self.len));
        self.len = len + read_kernel_string(&mut self.bytes[len..len + NAME_MAX + 1], address);
    }

    /// Appends a few bytes from a kernel address.
    #[inline(always)]
    pub fn push_bytes(&mut self, address: u64, size: usize) {
        let (len, size) =
            (at_most::<MAX_SAMPLE_BYTES>(read_opaque(&self.len)), at_most::<256>(size));
        read_kernel_bytes(&mut self.bytes[len..len + size], address);
        self.len = len + size;
    }

    /// Appends the object that was searched for, after its names.
    #[inline(never)]
    pub fn end_object(&mut self) {
        self.search.object.names_len = (self.len - self.search.start) as u16;
        self.len = (self.len + 7) & !7;
        self.push_bytes((&raw const self.search.object) as u64, size_of_val(&self.search.object));
        self.head.object_len = (self.len - self.search.start) as u16;
    }

    /// Appends words of a runtime's data. Returns false if they do not fit.
    #[inline(always)]
    pub fn push<const WORDS: usize>(&mut self, words: [u64; WORDS]) -> bool {
        let len = at_most::<MAX_SAMPLE_BYTES>(read_opaque(&self.len));
        let fits = len + 8 * WORDS <= self.limit;
        if fits {
            // SAFETY: the buffer has a page to spare, and all that precedes a runtime's data is a
            // whole number of words.
            unsafe { self.bytes.as_mut_ptr().add(len).cast::<[u64; WORDS]>().write(words) };
            self.len = len + 8 * WORDS;
        }
        fits
    }
}

/// Returns the settings of the runtime that the task's process runs.
#[inline(always)]
pub fn runtime_settings(task: Task) -> Option<&'static RuntimeSettings> {
    // SAFETY: an entry's memory outlives the map. If the entry is replaced meanwhile, its numbers
    // are wrong, but they only choose which user memory is read.
    RUNTIMES.get_ptr(task.start_stack()).map(|settings| unsafe { &*settings })
}

/// Returns the word in which a runtime remembers something about `key`, whose top bits must be a hash.
/// Other keys share the word, so its value must show which one it is about.
#[inline(always)]
pub fn runtime_note(key: u64) -> Option<&'static AtomicU64> {
    RUNTIME_NOTES.get((key >> (64 - NOTE_BITS)) as u32)
}

/// Returns a runtime's own structure. A checked cast would test the pointer's low bits, which the
/// verifier of Linux 6.1 refuses.
#[inline(always)]
pub fn runtime_layout<T: Pod>(settings: &RuntimeSettings) -> &T {
    const { assert!(size_of::<T>() <= size_of::<RuntimeSettings>() - 8 && align_of::<T>() <= 8) };
    // SAFETY: the words are as many and as aligned as `T` needs, and any bytes make a `T`.
    unsafe { &*settings.layout.as_ptr().cast() }
}
