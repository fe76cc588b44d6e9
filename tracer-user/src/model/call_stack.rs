//! Pairs one thread's entries and exits by the stack pointer, which is the same at both.

use rustc_hash::FxHashMap;

use crate::schema::{CallId, Ended, Nanos, TaskId};

/// Deeper than this, or with more calls than this set aside, the oldest end as `unknown`.
const MOST_OPEN: usize = 1 << 16;

#[derive(Default)]
pub struct CallIds(i64);

impl CallIds {
    pub fn next(&mut self) -> CallId {
        self.0 += 1;
        CallId(self.0)
    }
}

#[derive(Clone, Copy)]
pub struct OpenCall {
    pub function: u16,
    pub sp: u64,
    pub ts: Nanos,
    pub task: TaskId,
    pub depth: Option<i32>,
    /// The thread's CPU clock at the entry.
    pub cpu_clock: Option<(Nanos, u32)>,
}

#[derive(Default)]
pub struct CallStack {
    /// Outermost first.
    open: Vec<OpenCall>,
    /// Calls that the stack pointer has passed. They were unwound, or their thread has switched to
    /// another stack and may come back; only what happens next at their position tells which.
    aside: FxHashMap<u64, OpenCall>,
    /// Calls at this stack pointer or deeper may be open without our knowing.
    unseen_below: u64,
    /// Those that were given up for their number, which still count towards the depth.
    dropped: usize,
    /// When records of this thread were last lost.
    pub lost_at: Nanos,
}

impl CallStack {
    /// `ended` is told of calls that turn out to be over.
    pub fn enter(&mut self, mut call: OpenCall, mut ended: impl FnMut(OpenCall, Ended)) {
        self.pass(call.sp, &mut ended);
        if let Some(overwritten) =
            self.open.pop_if(|top| top.sp == call.sp).or_else(|| self.take_aside(call.sp))
        {
            ended(overwritten, Ended::Unwound);
        }
        if self.open.len() == MOST_OPEN {
            self.dropped += MOST_OPEN / 2;
            self.open.drain(..MOST_OPEN / 2).for_each(|oldest| ended(oldest, Ended::Unknown));
        }
        call.depth = (self.unseen_below == 0).then_some((self.dropped + self.open.len()) as i32);
        self.open.push(call);
    }

    /// The call that ends here, if its entry was seen.
    pub fn leave(
        &mut self,
        function: u16,
        sp: u64,
        mut ended: impl FnMut(OpenCall, Ended),
    ) -> Option<OpenCall> {
        self.pass(sp, &mut ended);
        let call = self.open.pop_if(|top| top.sp == sp).or_else(|| {
            // The thread ran other things in between, so its CPU time is not the call's.
            self.take_aside(sp).map(|call| OpenCall { cpu_clock: None, ..call })
        });
        match call {
            Some(call) if call.function != function => ended(call, Ended::Unwound),
            Some(call) => return Some(call),
            None => self.dropped = self.dropped.saturating_sub(self.open.is_empty().into()),
        }
        None
    }

    /// Records were lost, none of them above `highest_sp`.
    pub fn lose(&mut self, highest_sp: u64, now: Nanos, mut ended: impl FnMut(OpenCall, Ended)) {
        (self.unseen_below, self.lost_at) = (self.unseen_below.max(highest_sp), now);
        self.end_up_to(highest_sp, Ended::Cut, &mut ended);
    }

    /// Ends every call as `how`, except that one set aside is not known to have been cut.
    pub fn end_all(&mut self, how: Ended, mut ended: impl FnMut(OpenCall, Ended)) {
        self.end_up_to(u64::MAX, how, &mut ended);
        *self = Self::default();
    }

    fn end_up_to(&mut self, sp: u64, how: Ended, ended: &mut impl FnMut(OpenCall, Ended)) {
        let mut aside: Vec<_> =
            self.aside.extract_if(|at, _| *at <= sp).map(|(_, call)| call).collect();
        aside.sort_unstable_by_key(|call| call.ts);
        let how_aside = if how == Ended::Cut { Ended::Unknown } else { how };
        aside.into_iter().for_each(|call| ended(call, how_aside));
        while let Some(call) = self.open.pop_if(|top| top.sp <= sp) {
            ended(call, how);
        }
    }

    /// Sets aside the calls that are deeper than `sp`.
    fn pass(&mut self, sp: u64, ended: &mut impl FnMut(OpenCall, Ended)) {
        if sp >= self.unseen_below {
            self.unseen_below = 0;
        }
        while let Some(call) = self.open.pop_if(|top| top.sp < sp) {
            if self.aside.len() == MOST_OPEN {
                self.aside.drain().for_each(|(_, call)| ended(call, Ended::Unknown));
            }
            self.aside.insert(call.sp, call);
        }
    }

    fn take_aside(&mut self, sp: u64) -> Option<OpenCall> {
        if self.aside.is_empty() { None } else { self.aside.remove(&sp) }
    }
}
