//! Answers what a JVM had at an address, at the moment of one stack.

use std::sync::Arc;

use super::blobs::Blob;
use super::cache::{Cache, Lookup, Moment};
use super::methods::Method;
use super::offsets::InterpreterFrame;
use super::vm::Vm;
use crate::runtimes::{Memory, Times};
use crate::unwind::UserStack;

/// One stack reads at most this many bytes, which also bounds the work on them.
const MAX_READ_BYTES: usize = 16 << 20;

/// What has been read of one process.
#[derive(Default)]
pub(super) struct Known {
    blobs: Cache<Blob>,
    methods: Cache<Method>,
    blobs_read: u64,
    /// How many bytes the current stack has read.
    bytes_read: usize,
}

impl Known {
    pub(super) fn begin_stack(&mut self) {
        self.blobs.trim();
        self.methods.trim();
        self.bytes_read = 0;
    }
}

/// Memory that fails once a stack has read too much.
pub(super) struct Metered<'a> {
    memory: &'a mut dyn Memory,
    bytes_read: &'a mut usize,
}

impl Memory for Metered<'_> {
    fn read(&mut self, address: u64, to: &mut [u8]) -> Option<()> {
        // A small read takes as long as copying some hundred bytes.
        *self.bytes_read += to.len().max(128);
        (*self.bytes_read <= MAX_READ_BYTES).then(|| self.memory.read(address, to))?
    }

    fn read_now(&mut self, addresses: &[u64]) -> Option<Vec<Option<u64>>> {
        self.memory.read_now(addresses)
    }

    fn times(&self) -> Times {
        self.memory.times()
    }
}

pub(super) struct Jvm<'a> {
    pub vm: &'a Vm,
    pub memory: Metered<'a>,
    moment: Moment,
    blobs: &'a mut Cache<Blob>,
    methods: &'a mut Cache<Method>,
    blobs_read: &'a mut u64,
}

impl<'a> Jvm<'a> {
    /// `data` is what the eBPF programs sent with the stack.
    pub(super) fn new(
        vm: &'a Vm,
        known: &'a mut Known,
        data: &[u64],
        memory: &'a mut dyn Memory,
    ) -> Self {
        let unloaded = match *data {
            [counter, count] if Some(counter) == vm.unloaded_classes => Some(count),
            _ => None,
        };
        let moment = Moment { ts: memory.times().stack, unloaded };
        let Known { blobs, methods, blobs_read, bytes_read } = known;
        Self { vm, memory: Metered { memory, bytes_read }, moment, blobs, methods, blobs_read }
    }

    /// Checks all the blobs that the words of a stack point into, which is quicker than one by one.
    pub(super) fn check_blobs(&mut self, stack: &[u8]) {
        let vm = self.vm;
        let words = stack.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        let code = words.filter(|word| vm.is_code(*word) && !vm.interpreter.code.contains(word));
        self.blobs.check(code, Moment::at(self.moment.ts), &mut self.memory);
    }

    /// The same for methods.
    pub(super) fn check_methods(&mut self, methods: impl IntoIterator<Item = u64>) {
        self.methods.check(methods, self.moment, &mut self.memory);
    }

    pub(super) fn blob(&mut self, address: u64) -> Option<Arc<Blob>> {
        let moment = Moment::at(self.moment.ts);
        match self.blobs.get(address, moment, &mut self.memory) {
            Lookup::Found(blob) => return blob.code.contains(&address).then_some(blob),
            Lookup::Doubtful => return None,
            Lookup::Absent => *self.blobs_read += 1,
        }
        let fresh = Blob::read(self.vm, address, *self.blobs_read, &mut self.memory)?;
        if let Some(nmethod) = fresh.value.nmethod() {
            // Redefining a class frees its methods too, and is not counted.
            let methods = nmethod.scopes.methods().chain([nmethod.method]);
            self.methods.check(methods, moment, &mut self.memory);
        }
        self.blobs.insert(fresh, moment, Moment::at(self.memory.times().now))
    }

    pub(super) fn method(&mut self, address: u64) -> Option<Arc<Method>> {
        match self.methods.get(address, self.moment, &mut self.memory) {
            Lookup::Found(method) => return Some(method),
            Lookup::Doubtful => return None,
            Lookup::Absent => {}
        }
        let fresh = Method::read(&self.vm.offsets, address, &mut self.memory)?;
        let counter = self.moment.unloaded.and(self.vm.unloaded_classes);
        let unloaded = counter.and_then(|counter| *self.memory.read_now(&[counter])?.first()?);
        self.methods.insert(fresh, self.moment, Moment { ts: self.memory.times().now, unloaded })
    }

    /// Returns the method of an interpreted frame, and the index of the bytecode at which it last made
    /// a call. The frame points into its method in three ways, and they must agree.
    pub(super) fn interpreted(&mut self, slots: Slots) -> Option<(Arc<Method>, u16)> {
        let matched = |method: Arc<Method>| {
            let size = method.code.end - method.code.start;
            // During a collection JDK 8 has the index in place of the pointer. A native method has 0.
            let bci = slots.bcp.checked_sub(method.code.start).unwrap_or(slots.bcp);
            (slots.pool_cache == method.pool_cache && bci <= size).then_some((method, bci as u16))
        };
        matched(self.method(slots.method)?).or_else(|| {
            self.methods.check([slots.method], Moment::at(self.moment.ts), &mut self.memory);
            matched(self.method(slots.method)?)
        })
    }
}

/// The words by which an interpreted frame identifies its method.
#[derive(Clone, Copy)]
pub(super) struct Slots {
    pub method: u64,
    pool_cache: u64,
    bcp: u64,
}

impl Slots {
    /// Reads the frame at `fp` through `word`.
    pub(super) fn read(vm: &Vm, fp: u64, word: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        let below = |distance| word(fp.checked_sub(distance)?);
        Some(Self {
            method: below(InterpreterFrame::METHOD)?,
            pool_cache: below(vm.offsets.frame.pool_cache)?,
            bcp: below(vm.offsets.frame.bcp)?,
        })
    }

    pub(super) fn of(vm: &Vm, fp: u64, stack: &UserStack) -> Option<Self> {
        Self::read(vm, fp, |address| stack.word(address))
    }
}
