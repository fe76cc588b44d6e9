//! Answers what a JVM had at an address, at the moment of one stack.

use std::sync::Arc;

use super::blobs::Blob;
use super::cache::{Cache, Lookup, Moment};
use super::metered::Metered;
use super::methods::Method;
use super::offsets::InterpreterFrame;
use super::vm::Vm;
use crate::runtimes::Memory;
use crate::unwind::UserStack;

/// A method takes some 25 reads, and one job may make only so many.
const MAX_METHODS_AT_ONCE: usize = 64;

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

pub(super) struct Jvm<'a> {
    pub vm: &'a Arc<Vm>,
    pub memory: Metered<'a>,
    moment: Moment,
    blobs: &'a mut Cache<Blob>,
    methods: &'a mut Cache<Method>,
    blobs_read: &'a mut u64,
}

impl<'a> Jvm<'a> {
    /// `data` is what the eBPF programs sent with the stack.
    pub(super) fn new(
        vm: &'a Arc<Vm>,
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

    /// Checks or reads all these methods, which is quicker than one by one.
    pub(super) fn prepare_methods(&mut self, methods: impl IntoIterator<Item = u64>) {
        let mut methods = Vec::from_iter(methods);
        methods.sort_unstable();
        methods.dedup();
        self.methods.check(methods.iter().copied(), self.moment, &mut self.memory);
        methods.retain(|&address| self.methods.lacks(address));
        methods.chunks(MAX_METHODS_AT_ONCE).for_each(|some| _ = self.read_methods(some.to_vec()));
    }

    /// Notes that these methods, which have been prepared, really are on the stack.
    pub(super) fn prove_methods(&mut self, methods: &[u64]) {
        methods.iter().for_each(|&address| self.methods.prove(address, self.moment));
    }

    fn read_methods(&mut self, addresses: Vec<u64>) -> Option<()> {
        let vm = self.vm.clone();
        let ts = self.memory.times().now;
        let (methods, unloaded) = self.memory.chase(move |memory| {
            let read = |address| Method::read(&vm.offsets, address, memory);
            let methods = Vec::from_iter(addresses.into_iter().filter_map(read));
            Some((methods, vm.unloaded_classes.and_then(|counter| memory.get(counter))))
        })?;
        for fresh in methods {
            self.methods.insert(fresh, self.moment, Moment { ts, unloaded });
        }
        Some(())
    }

    pub(super) fn blob(&mut self, address: u64) -> Option<Arc<Blob>> {
        let moment = Moment::at(self.moment.ts);
        match self.blobs.get(address, moment, &mut self.memory) {
            Lookup::Found(blob) => return blob.code.contains(&address).then_some(blob),
            Lookup::Doubtful => return None,
            Lookup::Absent => *self.blobs_read += 1,
        }
        let vm = self.vm.clone();
        let serial = *self.blobs_read;
        let now = Moment::at(self.memory.times().now);
        let fresh = self.memory.chase(move |memory| Blob::read(&vm, address, serial, memory))?;
        if let Some(nmethod) = fresh.value.nmethod() {
            // Redefining a class frees its methods too, and is not counted.
            let methods = nmethod.scopes.methods().chain([nmethod.method]);
            self.methods.check(methods, moment, &mut self.memory);
        }
        self.blobs.insert(fresh, moment, now)
    }

    pub(super) fn method(&mut self, address: u64) -> Option<Arc<Method>> {
        let mut found = self.methods.get(address, self.moment, &mut self.memory);
        if let Lookup::Absent = found {
            self.read_methods(vec![address])?;
            found = self.methods.get(address, self.moment, &mut self.memory);
        }
        if let Lookup::Found(method) = found { Some(method) } else { None }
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
