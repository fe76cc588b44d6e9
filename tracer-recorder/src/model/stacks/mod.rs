//! Turns the raw stacks of samples and waits into rows of `stacks` and `frames`.
//!
//! A thread's kernel stack is joined to its user stack, which is unwound against the process's
//! mappings. Each distinct stack and frame gets one row. `waits` attaches stacks to waits. Names
//! and unwind rules come from the `Host`; nothing here reads a binary.

mod frames;
mod waits;

use std::hash::{BuildHasher, RandomState};

use rustc_hash::FxHashMap;
use tracer_format::schema::{FrameId, Name, Nanos, ProcessId, Rows, Stack, StackId};
use tracer_symbols::Address;
use tracer_symbols::untrusted::Pid;
use tracer_symbols::unwind::{self, Program, Rule};

use super::Model;
use super::host::Host;
use super::state::AddressSpace;
use super::tasks::current_mappings;
use crate::records::{ProcessKey, UserStack};
use frames::{FrameRef, Frames};

pub use waits::PendingWaits;

/// With this many frames or stacks cached, all are forgotten, and get new rows as they recur.
const MAX_CACHED: usize = 200_000;

/// The functions in which kernel threads begin. A stack that reaches one is complete.
const OUTERMOST: [&str; 2] = ["ret_from_fork", "ret_from_fork_asm"];

#[derive(Default)]
pub struct Stacks {
    frames: Frames,
    /// The ids by a keyed hash of the frames. Of a billion full tables, two would hold a collision.
    ids: FxHashMap<u64, StackId>,
    hasher: RandomState,
    last: i64,
    frame_ids: Vec<FrameId>,
    functions: Vec<Name>,
}

impl Model {
    /// Returns the id of a stack of a thread of `process`, or `None` if it has no frame. `kernel`
    /// is leaf first.
    pub(super) fn stack(
        &mut self,
        process: ProcessKey,
        kernel: &[u64],
        user: Option<UserStack>,
    ) -> Option<StackId> {
        self.stack_with_chain(process, kernel, user, &[])
    }

    /// Like [`Self::stack`], with `chain` as the kernel's walk of the frame pointers, which can
    /// reach beyond the copied stack.
    pub(super) fn stack_with_chain(
        &mut self,
        process: ProcessKey,
        kernel: &[u64],
        user: Option<UserStack>,
        chain: &[u64],
    ) -> Option<StackId> {
        let stacks = &mut self.stacks;
        let host = &mut *self.host;
        let rows = &mut self.rows;
        stacks.begin();
        for (depth, address) in kernel.iter().enumerate() {
            // A return address can lie in the next function, so the byte before it is looked up.
            let site = Address(address.saturating_sub((depth > 0).into()));
            let frame = stacks.frames.kernel(site, host, rows);
            stacks.push(frame);
        }
        // The kernel's workers within a process, such as io_uring's, have registers of zero.
        let complete = match user.filter(|user| user.ip != 0) {
            None => stacks.functions.last().is_some_and(|last| OUTERMOST.contains(&&**last)),
            Some(user) => self.registry.processes.get_mut(&process).is_some_and(|process| {
                let id = process.id;
                let pid = Pid(process.pid);
                let now = self.now;
                let start_stack = process.image.start_stack;
                current_mappings(host, process, now, rows).is_some_and(|space| {
                    let mut walk = Walk { stacks, host, rows, space, id, pid, start_stack, now };
                    unwind::walk(&user, chain, &mut walk)
                })
            }),
        };
        stacks.end(complete, rows)
    }
}

impl Stacks {
    /// Returns an empty cache whose ids are above `last_id`.
    pub fn after(last_id: i64) -> Self {
        Self { frames: Frames::after(last_id), last: last_id, ..Self::default() }
    }

    pub fn last_id(&self) -> i64 {
        self.last.max(self.frames.last)
    }

    /// Forgets all stacks and frames, which then get new rows as they recur.
    pub fn forget(&mut self) {
        (self.ids, self.frames) = (FxHashMap::default(), Frames::after(self.frames.last));
    }

    fn begin(&mut self) {
        if self.ids.len().max(self.frames.len()) >= MAX_CACHED {
            self.forget();
        }
        self.frame_ids.clear();
        self.functions.clear();
    }

    fn push(&mut self, (id, function): FrameRef) {
        self.frame_ids.push(id);
        self.functions.push(function);
    }

    fn end(&mut self, complete: bool, rows: &mut Rows) -> Option<StackId> {
        self.frame_ids.first()?;
        let hash = self.hasher.hash_one((&self.frame_ids, complete));
        Some(*self.ids.entry(hash).or_insert_with(|| {
            self.last += 1;
            let stack_id = StackId(self.last);
            let functions = self.functions.clone();
            let frame_ids = self.frame_ids.clone();
            rows.stacks.push(Stack { stack_id, functions, frame_ids, complete });
            stack_id
        }))
    }
}

/// The unwinder's view of one process, while a stack of that process is unwound.
struct Walk<'a> {
    stacks: &'a mut Stacks,
    host: &'a mut dyn Host,
    rows: &'a mut Rows,
    space: &'a AddressSpace,
    id: ProcessId,
    pid: Pid,
    start_stack: u64,
    now: Nanos,
}

impl Program for Walk<'_> {
    fn enter(&mut self, address: Address) -> Option<Rule> {
        let (mapping, offset) = self.space.find(address)?;
        let generated = mapping.generated.then(|| {
            // A fork inherits generated code without any record of a mapping, so following starts
            // here too.
            self.host.follow_jit(self.id, self.pid);
            self.host.jit_function(self.id, address, self.now)
        });
        let (frame, rule) = match generated.flatten() {
            Some(function) => (self.stacks.frames.generated(function, self.rows), None),
            None => self.stacks.frames.user(mapping, offset, self.host, self.rows),
        };
        self.stacks.push(frame);
        let otherwise =
            if mapping.generated { Rule::FramePointer { likely: true } } else { Rule::Stop };
        Some(rule.unwrap_or(otherwise))
    }

    fn mapping(&self, address: Address) -> Option<Address> {
        self.space.find(address).map(|(mapping, _)| Address(mapping.start))
    }

    fn start_stack(&self) -> u64 {
        self.start_stack
    }
}
