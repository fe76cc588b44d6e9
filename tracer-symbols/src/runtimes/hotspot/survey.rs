//! Reads ahead what the stacks of blocked threads will need.
//!
//! A wait's stack is copied when the wait ends. For many threads that is when the JVM exits, and
//! nothing can be read any more. So their live stacks are searched from time to time, only to fill the
//! caches. No frame comes from here.

use std::collections::HashMap;

use tracer_format::schema::Nanos;

use super::inlined::Position;
use super::jvm::{Jvm, Slots};
use super::structs::{Field, Structs};
use super::threads::Threads;
use crate::runtimes::Memory;

/// One survey searches the stacks of at most this many threads that have moved.
const MAX_MOVED: usize = 32;
/// It also searches this many others in turn, since two waits can be at the same depth.
const MAX_UNMOVED: usize = 2;
const MAX_STACK_BYTES: u64 = tracer_common::stacks::MAX_WAIT_STACK as u64;
/// Surveys begin often, for JVMs that soon exit, and then become rarer.
const MIN_INTERVAL: Nanos = 20_000_000;
const MAX_INTERVAL: Nanos = 1_000_000_000;

/// The stack pointer, the frame pointer and the address at which a thread last left Java code. The
/// first is 0 while it runs Java code.
type Anchor = [u64; 3];

pub(super) struct Survey {
    /// The offsets of an [`Anchor`] in a `JavaThread`.
    anchor: [u64; 3],
    stack_base: Field,
    /// Each thread's anchor when its stack was last searched, and when that was.
    searched: HashMap<u64, (Anchor, Nanos)>,
    first: Option<Nanos>,
    due: Nanos,
}

impl Survey {
    pub(super) fn new(structs: &Structs) -> Option<Self> {
        let field = |names| structs.field(names).ok();
        let anchor = field(&["JavaThread::_anchor"])?.offset;
        let parts = [
            field(&["JavaFrameAnchor::_last_Java_sp"])?,
            field(&["JavaFrameAnchor::_last_Java_fp"])?,
            field(&["JavaFrameAnchor::_last_Java_pc"])?,
        ];
        Some(Self {
            anchor: parts.map(|part| part.at(anchor)),
            stack_base: field(&["JavaThread::_stack_base", "Thread::_stack_base"])?,
            searched: HashMap::new(),
            first: None,
            due: Nanos::MIN,
        })
    }

    pub(super) fn run_if_due(&mut self, jvm: &mut Jvm, threads: &mut Threads) {
        let times = jvm.memory.times();
        if times.stack >= self.due {
            let age = times.now - *self.first.get_or_insert(times.now);
            self.due = times.now + (age / 8).clamp(MIN_INTERVAL, MAX_INTERVAL);
            self.run(jvm, threads, times.now);
        }
    }

    fn run(&mut self, jvm: &mut Jvm, threads: &mut Threads, now: Nanos) -> Option<()> {
        let threads = threads.list(&mut jvm.memory)?;
        let places = threads.iter().flat_map(|it| self.anchor.map(|part| it.wrapping_add(part)));
        let words = jvm.memory.read_now(&Vec::from_iter(places))?;
        let anchors = words.as_chunks().0.iter().map(|words| words.map(Option::unwrap_or_default));
        let before = std::mem::take(&mut self.searched);
        let mut moved = Vec::new();
        let mut unmoved = Vec::new();
        for (&thread, anchor) in threads.iter().zip(anchors).filter(|(_, it)| it[0] != 0) {
            let (last, ts) = before.get(&thread).copied().unwrap_or_default();
            self.searched.insert(thread, (last, ts));
            if last == anchor { &mut unmoved } else { &mut moved }.push((ts, thread, anchor));
        }
        for (mut threads, count) in [(moved, MAX_MOVED), (unmoved, MAX_UNMOVED)] {
            threads.sort_unstable();
            for (_, thread, anchor) in threads.into_iter().take(count) {
                self.searched.insert(thread, (anchor, now));
                self.search(jvm, thread, anchor);
            }
        }
        Some(())
    }

    /// Looks up whatever seems to be a return address. That needs no unwinding of native frames.
    fn search(&self, jvm: &mut Jvm, thread: u64, [sp, fp, pc]: Anchor) -> Option<()> {
        let vm = jvm.vm;
        // The return address of the call that left Java code is below the stack pointer.
        let start = sp.checked_sub(16)?;
        let size = self.stack_base.get(&mut jvm.memory, thread)?.checked_sub(start)?;
        let mut words = vec![0u64; size.min(MAX_STACK_BYTES) as usize / 8];
        jvm.memory.read(start, bytemuck::cast_slice_mut(&mut words))?;
        jvm.check_blobs(bytemuck::cast_slice(&words));
        let word = |address: u64| words.get(address.checked_sub(start)? as usize / 8).copied();
        // A callee saves the frame pointer next to the return address.
        let calls = words.windows(2).map(|pair| (pair[0], pair[1])).filter(|it| vm.is_code(it.1));
        let mut methods = Vec::new();
        for (fp, pc) in calls.chain([(fp, pc), (fp, vm.interpreter.code.start)]) {
            if vm.interpreter.code.contains(&pc) {
                methods.extend(Slots::read(vm, fp, word).map(|slots| slots.method));
            } else if let Some(blob) = jvm.blob(pc)
                && let Some(nmethod) = blob.nmethod()
            {
                let scope = nmethod.scopes.at(blob.offset(pc));
                let inlined = scope.map_or(Position::Outermost, Position::Exact).methods(nmethod);
                methods.extend(inlined.into_iter().map(|(method, _)| method));
            }
        }
        jvm.prepare_methods(methods);
        Some(())
    }
}
