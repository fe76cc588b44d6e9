//! Turns the raw stacks of samples and waits into rows of `stacks` and `frames`.
//!
//! A thread's kernel stack is joined to its `user` stack, which is unwound against the code of its
//! `process`. Each distinct stack gets one row, and so does each of the `frames`. `waits` attaches
//! stacks to waits. Names and unwind rules come from the `Host`; nothing here reads a binary.

mod frames;
mod parked;
mod process;
mod user;
mod waits;
mod wakers;

use std::hash::{BuildHasher, RandomState};

use rustc_hash::FxHashMap;
use tracer_format::schema::{CutReason, FrameId, Name, Rows, Stack, StackId};
use tracer_symbols::Address;
use tracer_symbols::unwind::Unwound;

use super::Model;
use crate::records::{ProcessKey, UserStack};
use frames::Frames;
use user::{FrameCode, UserWalk};
use wakers::LatestWakers;

pub use process::ProcessCode;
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
    /// The same by a hash of the addresses, for `parked` goroutines.
    parked: FxHashMap<u64, StackId>,
    latest_wakers: LatestWakers,
    hasher: RandomState,
    last: i64,
    /// These two are kept only to reuse their memory.
    frame_ids: Vec<FrameId>,
    unwound: Unwound<FrameCode>,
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
        self.stacks.begin();
        let Stacks { frames, frame_ids, unwound, .. } = &mut self.stacks;
        let host = &mut *self.host;
        let rows = &mut self.rows;
        for (depth, address) in kernel.iter().enumerate() {
            // A return address can lie in the next function, so the byte before it is looked up.
            let site = Address(address.saturating_sub((depth > 0).into()));
            frame_ids.push(frames.kernel(site, host, rows));
        }
        let process = user.and_then(|_| self.registry.processes.get_mut(&process));
        let process = process.and_then(|process| ProcessCode::of(host, process, self.now, rows));
        let cut = match (user, process) {
            (Some(user), Some(process)) => {
                UserWalk { process, frames, rows }.run(&user, unwound, frame_ids)
            }
            (None, _)
                if frame_ids.last().is_some_and(|&id| OUTERMOST.contains(&&**frames.text(id))) =>
            {
                None
            }
            _ => Some(CutReason::NoUserStack),
        };
        self.stacks.end(cut, rows)
    }
}

impl Stacks {
    /// Returns an empty cache whose ids are above `last_id`.
    pub fn after(last_id: i64) -> Self {
        Self { frames: Frames::after(last_id), last: last_id, ..Self::default() }
    }

    pub fn last_id(&self) -> i64 {
        self.last.max(self.frames.last_id())
    }

    /// Forgets all stacks and frames, which then get new rows as they recur.
    pub fn forget(&mut self) {
        (self.parked, self.latest_wakers) = Default::default();
        (self.ids, self.frames) = (FxHashMap::default(), Frames::after(self.frames.last_id()));
    }

    /// Returns the first `count` functions of the latest stack, leaf first.
    fn latest_functions(&self, count: usize) -> Vec<Name> {
        self.frame_ids.iter().take(count).map(|&id| self.frames.text(id).clone()).collect()
    }

    fn begin(&mut self) {
        if self.ids.len().max(self.frames.len()) >= MAX_CACHED {
            self.forget();
        }
        self.frame_ids.clear();
    }

    fn end(&mut self, cut_reason: Option<CutReason>, rows: &mut Rows) -> Option<StackId> {
        self.frame_ids.first()?;
        let hash = self.hasher.hash_one((&self.frame_ids, cut_reason));
        Some(*self.ids.entry(hash).or_insert_with(|| {
            self.last += 1;
            let stack_id = StackId(self.last);
            let functions = self.frame_ids.iter().map(|&id| self.frames.text(id).clone()).collect();
            let frame_ids = self.frame_ids.clone();
            rows.stacks.push(Stack {
                stack_id,
                functions,
                frame_ids,
                complete: cut_reason.is_none(),
                cut_reason,
            });
            stack_id
        }))
    }
}
