//! The maps, registers and buffers of the eBPF program for uprobes.

use core::sync::atomic::AtomicU64;

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::btf_maps::{Array, HashMap};
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::btf_map;
use aya_ebpf::programs::ProbeContext;
use tracer_common::probes::{
    Arguments, Cookie, Hits, MAX_ARGUMENTS, MAX_TEXT_WORDS, REGISTERS, pairing, site_key,
};
use tracer_common::records::{Call, MAX_COUNTERS, ProcessKey, Reading, Text};

use super::maps::{MMAPABLE, TaskStorage};
use super::{Bytes, Object, Task, X86, at_most, context, read_user_word, setting, this_cpu};
use crate::storage::{CallBuffer, CallBuffers, Caller, GoThread, SslThread, TokioThread};

#[btf_map]
static CALLERS: TaskStorage<Caller> = TaskStorage::new();

#[btf_map]
static SSL_THREADS: TaskStorage<SslThread> = TaskStorage::new();

#[btf_map]
static GO_THREADS: TaskStorage<GoThread> = TaskStorage::new();

#[btf_map]
static TOKIO_THREADS: TaskStorage<TokioThread> = TaskStorage::new();

#[btf_map]
static ARGUMENTS: Array<Arguments, 1> = Array::new();

#[btf_map]
static HITS: Array<Hits, 1, MMAPABLE> = Array::new();

#[btf_map]
static SITES: HashMap<u32, Cookie, 1, { BPF_F_NO_PREALLOC as usize }> = HashMap::new();

#[btf_map]
static CALL_LOSSES: Array<AtomicU64, 1024> = Array::new();

#[btf_map]
static HELD_ENTRIES: HashMap<HeldEntry, u64, 1> = HashMap::new();

/// A key of the map that lists held entries: the entry's process, and its position on the stack.
#[repr(C)]
pub struct HeldEntry {
    process: u64,
    position: u64,
}

impl HeldEntry {
    #[inline(always)]
    pub fn of(process: ProcessKey, call: &Call) -> Self {
        Self { process: process.0, position: call.position }
    }

    /// Lists the entry with its time. Returns false if the map is full.
    #[inline(always)]
    pub fn list(&self, ts: &u64) -> bool {
        HELD_ENTRIES.insert(self, ts, 0).is_ok()
    }

    /// Returns the time of the listed entry, or 0 if none is listed.
    #[inline(always)]
    pub fn time(&self) -> u64 {
        // SAFETY: the map is preallocated, so an entry's memory stays valid even if it is removed.
        unsafe { HELD_ENTRIES.get(self).copied().unwrap_or(0) }
    }

    #[inline(always)]
    pub fn take(&self) -> u64 {
        let ts = self.time();
        if ts != 0 {
            let _ = HELD_ENTRIES.remove(self);
        }
        ts
    }
}

#[inline(always)]
pub fn caller(task: Task, create: bool) -> Option<&'static mut Caller> {
    // SAFETY: a program that interrupts the uprobe program changes only the counters' totals, and
    // the uprobe program then reads them again. A scan validates what it has read, and only writes
    // whole words.
    unsafe { CALLERS.of(task, create) }
}

#[inline(always)]
pub fn ssl_thread(task: Task) -> Option<&'static mut SslThread> {
    // SAFETY: only the uprobe program uses it, and only on its own thread.
    unsafe { SSL_THREADS.of(task, true) }
}

#[inline(always)]
pub fn go_thread(task: Task) -> Option<&'static mut GoThread> {
    // SAFETY: only the uprobe program uses it, and only on its own thread.
    unsafe { GO_THREADS.of(task, true) }
}

#[inline(always)]
pub fn tokio_thread(task: Task) -> Option<&'static mut TokioThread> {
    // SAFETY: as for `ssl_thread`.
    unsafe { TOKIO_THREADS.of(task, true) }
}

#[inline(always)]
pub fn arguments(row: u16) -> Option<&'static Arguments> {
    ARGUMENTS.get(row.into())
}

#[inline(always)]
pub fn hits(function: u16) -> Option<&'static Hits> {
    let shard = this_cpu() & setting!(probes.shards).wrapping_sub(1);
    HITS.get(shard * setting!(probes.functions) + u32::from(function))
}

/// Returns the counter of a process's lost records of goroutines and spans. Processes whose pids
/// are a multiple of 1024 apart share a counter.
#[inline(always)]
pub fn call_losses(process: ProcessKey) -> Option<&'static AtomicU64> {
    CALL_LOSSES.get(process.0 as u32 % 1024)
}

/// The registers of a thread at a probe. Their order in `pt_regs` is fixed by the ptrace ABI.
#[derive(Clone, Copy)]
pub struct Registers(Object);

impl Registers {
    #[inline(always)]
    pub fn of(ctx: &ProbeContext) -> Self {
        Self(context(ctx))
    }

    #[inline(always)]
    fn word(self, on_x86: u32, on_arm64: u32) -> u64 {
        self.0.get(8 * if X86 { on_x86 } else { on_arm64 })
    }

    #[inline(always)]
    pub fn stack_pointer(self) -> u64 {
        self.word(19, 31)
    }

    #[inline(always)]
    pub fn instruction_pointer(self) -> u64 {
        self.word(16, 32)
    }

    #[inline(always)]
    pub fn return_value(self) -> u64 {
        self.word(10, 0)
    }

    /// Returns one of a C function's first five integer arguments, at its entry.
    #[inline(always)]
    pub fn argument<const INDEX: usize>(self) -> u64 {
        self.word([14, 13, 12, 11, 9][INDEX], INDEX as u32)
    }

    /// Returns one of a Go function's first three integer arguments, at its entry or at a call of it.
    #[inline(always)]
    pub fn go_argument<const INDEX: usize>(self) -> u64 {
        self.word([10, 5, 11][INDEX], INDEX as u32)
    }

    #[inline(always)]
    pub fn frame_pointer(self) -> u64 {
        self.word(4, 29)
    }

    /// Returns the address of the current goroutine, which Go keeps in `r14` or `x28`.
    #[inline(always)]
    pub fn goroutine(self) -> u64 {
        self.word(1, 28)
    }

    #[inline(always)]
    pub fn x86_flags(self) -> u64 {
        self.word(18, 33)
    }

    /// Returns the return address, or 0 if it cannot be read. It is only valid at a function's
    /// entry.
    #[inline(always)]
    pub fn return_address(self) -> u64 {
        if X86 { read_user_word(self.stack_pointer()).unwrap_or(0) } else { self.word(0, 30) }
    }

    #[inline(always)]
    pub fn save(self, to: &mut [u64; REGISTERS + 1]) {
        // The loop is unrolled, because the verifier accepts only constant offsets into the
        // context.
        macro_rules! save {
            ($($word:literal)*) => { $(to[$word] = self.word($word, $word);)* };
        }
        save!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20);
        if !X86 {
            save!(21 22 23 24 25 26 27 28 29 30 31 32);
        }
    }

    #[inline(always)]
    pub fn cookie(self) -> Option<Cookie> {
        let context = self.0.0 as _;
        // SAFETY: the pointer is the program's context, and any bits are a cookie.
        let cookie: Cookie =
            unsafe { core::mem::transmute(helpers::bpf_get_attach_cookie(context)) };
        if cookie.pairing != pairing::BY_SITE {
            return Some(cookie);
        }
        // SAFETY: as above.
        let site = match unsafe { helpers::bpf_get_func_ip(context) } {
            // The helper knows uprobes from Linux 6.6 on. Before that, such events have no
            // uretprobes, so the thread is at the site.
            0 => self.instruction_pointer(),
            site => site,
        };
        // SAFETY: an entry of the map outlives the run of a program that has found it.
        unsafe { SITES.get(site_key(cookie.function, site)).copied() }
    }
}

impl CallBuffer {
    #[inline(always)]
    pub fn readings(&mut self) -> &mut [Reading; MAX_COUNTERS] {
        // SAFETY: a reading is three words.
        unsafe { &mut *self.tail.as_mut_ptr().cast() }
    }

    /// Returns the arguments, which follow the readings that are in use.
    #[inline(always)]
    pub fn arguments(&mut self) -> &mut [u64; MAX_ARGUMENTS] {
        // SAFETY: there are at most `MAX_COUNTERS`, which the verifier checks.
        unsafe { &mut *self.tail.as_mut_ptr().add(3 * setting!(counters) as usize).cast() }
    }

    /// Returns the head of the string that begins so many words after the arguments, and `len`
    /// bytes for it.
    #[inline(always)]
    pub fn text(&mut self, offset: usize, len: usize) -> (&'static mut Text, &'static mut [u8]) {
        let arguments = at_most::<MAX_ARGUMENTS>(self.call.arguments.into());
        // SAFETY: the verifier checks the bounds, and the storage outlives the program's run.
        unsafe {
            let words = 3 * setting!(counters) as usize + arguments + offset;
            let head = self.tail.as_mut_ptr().add(words);
            (&mut *head.cast(), core::slice::from_raw_parts_mut(head.add(1).cast(), len))
        }
    }

    #[inline(always)]
    pub fn bytes(&self) -> Bytes {
        let arguments = at_most::<MAX_ARGUMENTS>(self.call.arguments.into());
        let texts = at_most::<MAX_TEXT_WORDS>(self.call.text_words.into());
        let words = 3 * setting!(counters) as usize + arguments + texts;
        Bytes::prefix(self, size_of::<Call>() + 8 * words)
    }
}

impl CallBuffers {
    #[inline(always)]
    pub fn at(&mut self, offset: usize) -> &'static mut CallBuffer {
        let offset = at_most::<{ Self::LAST / 8 }>(offset / 8);
        // SAFETY: the buffer is in bounds and aligned, in storage that outlives the program's run.
        // Buffers overlap only in the part of their tails that the settings leave unused.
        unsafe { &mut *self.0.as_mut_ptr().add(offset).cast() }
    }
}
