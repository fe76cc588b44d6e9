//! Pairs the entries and exits of a thread or a goroutine by the stack pointer, which is the same
//! at both.
//!
//! Stacks grow downwards, so a deeper call has a lower position. A call that the stack pointer has
//! risen past is *suspended* rather than ended, since its thread may only have changed stacks.

use std::collections::BTreeMap;

use tracer_format::schema::{Ended, Nanos};

use super::open::{MAX_OPEN, OpenCall, Unfinished};

/// Two stack pointers this close are on one stack, unless one stack lies in a frame of the other.
const NEAR: u64 = 4096;

struct SuspendedCall {
    call: OpenCall,
    /// The stack pointer that passed the call was [`NEAR`] it, and so probably on the same stack.
    likely_unwound: bool,
}

/// The open calls of one thread or goroutine.
#[derive(Default)]
pub struct CallStack {
    /// The open calls, outermost first.
    open: Vec<OpenCall>,
    /// The calls that the stack pointer has passed, by position. Each was unwound, or its thread
    /// has switched to another stack and may come back. Only the next record at that position tells
    /// which.
    suspended: BTreeMap<u64, SuspendedCall>,
    /// Records were lost, so calls at this stack pointer or deeper may be open but unknown.
    unseen_below: u64,
    /// The highest stack pointer seen since records were last lost.
    highest: u64,
    /// How many calls were dropped at [`MAX_OPEN`]. They still count towards the depth.
    dropped: usize,
}

impl CallStack {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.suspended.is_empty()
    }

    /// Returns every call, each with whether it is suspended.
    pub fn calls(&self) -> impl Iterator<Item = (&OpenCall, bool)> {
        let suspended = self.suspended.values().map(|suspended| (&suspended.call, true));
        self.open.iter().map(|call| (call, false)).chain(suspended)
    }

    pub fn calls_mut(&mut self) -> impl Iterator<Item = (&mut OpenCall, bool)> {
        let suspended = self.suspended.values_mut().map(|suspended| (&mut suspended.call, true));
        self.open.iter_mut().map(|call| (call, false)).chain(suspended)
    }

    /// Opens a call. A `chained` call shares its position with the call that jumped to it.
    pub fn enter(&mut self, mut call: OpenCall, chained: bool, ended: &mut Unfinished) {
        let sp = call.position;
        self.suspend_below(sp, ended);
        while let Some(overwritten) = self.open.pop_if(|top| top.position == sp && !chained) {
            ended(overwritten, Ended::Unwound);
        }
        if let Some(overwritten) = self.suspended.remove(&sp) {
            ended(overwritten.call, Ended::Unwound);
        }
        if self.open.len() == MAX_OPEN {
            self.dropped += MAX_OPEN / 2;
            self.open.drain(..MAX_OPEN / 2).for_each(|oldest| ended(oldest, Ended::Unknown));
        }
        // The thread may be back on the stack of a suspended call, and so inside that call.
        let enclosing = self.open.last().map_or(u64::MAX, |top| top.position);
        let above = self.suspended.range(sp..enclosing).next();
        // For a goroutine, only a change in the count of losses shows that calls may be missing.
        let is_stale = |top: &OpenCall| call.goroutine.is_some() && top.losses != call.losses;
        let certain = self.unseen_below == 0
            && !self.open.first().is_some_and(is_stale)
            && above.is_none_or(|(_, suspended)| suspended.likely_unwound);
        call.depth = certain.then_some((self.dropped + self.open.len()) as i32);
        self.open.push(call);
    }

    /// Removes and returns the call that ends at `sp`, if its entry was seen.
    pub fn leave(&mut self, function: u16, sp: u64, ended: &mut Unfinished) -> Option<OpenCall> {
        self.suspend_below(sp, ended);
        let call = self.open.pop_if(|top| top.position == sp).or_else(|| {
            // The thread ran other things in between, so its CPU time is not the call's.
            self.suspended
                .remove(&sp)
                .map(|suspended| OpenCall { own_thread: false, ..suspended.call })
        });
        match call {
            Some(call) if call.function != function => ended(call, Ended::Unwound),
            Some(call) => return Some(call),
            None => self.dropped = self.dropped.saturating_sub(self.open.is_empty().into()),
        }
        None
    }

    /// Returns whether the stack pointer has been at `sp` or higher. If so, no earlier call is
    /// still open at `sp`, unless it is on another stack.
    pub fn has_been_above(&self, sp: u64) -> bool {
        self.highest >= sp
    }

    fn index_of(&self, sp: u64) -> Option<usize> {
        self.open.binary_search_by(|call| sp.cmp(&call.position)).ok()
    }

    /// Returns when the call at `sp` began, if it is a call of `function`.
    pub fn entered(&self, function: u16, sp: u64) -> Option<Nanos> {
        let open = self.index_of(sp).map(|index| &self.open[index]);
        let call = open.or_else(|| Some(&self.suspended.get(&sp)?.call))?;
        (call.function == function).then_some(call.ts)
    }

    /// Removes and returns a call that another thread has ended. This thread must have switched
    /// stacks.
    pub fn take_moved(&mut self, sp: u64) -> Option<OpenCall> {
        let call = match self.index_of(sp) {
            Some(index) => self.open.remove(index),
            None => self.suspended.remove(&sp)?.call,
        };
        self.note_stack_switch();
        Some(OpenCall { own_thread: false, ..call })
    }

    /// Notes that the thread has run on another stack, so its clocks measure none of the open
    /// calls.
    pub fn note_stack_switch(&mut self) {
        self.open.iter_mut().for_each(|call| call.own_thread = false);
    }

    /// Moves to `sp`, and ends the calls from there up to `position`, which are known to be
    /// unwound.
    pub fn unwind(&mut self, sp: u64, position: u64, ended: &mut Unfinished) {
        self.suspend_below(sp, ended);
        self.end_open_up_to(position, Ended::Unwound, ended);
    }

    /// Ends every call deeper than `sp`. This is only right for code with one stack, such as a
    /// goroutine.
    pub fn unwind_below(&mut self, sp: u64, ended: &mut Unfinished) {
        self.end_open_up_to(sp.saturating_sub(1), Ended::Unwound, ended);
    }

    /// Ends the calls that lost records may have ended. No lost record was above `highest_sp`.
    pub fn lose(&mut self, highest_sp: u64, ended: &mut Unfinished) {
        (self.unseen_below, self.highest) = (self.unseen_below.max(highest_sp), 0);
        for (_, suspended) in self.suspended.extract_if(..=highest_sp, |_, _| true) {
            ended(suspended.call, Ended::Unknown);
        }
        self.end_open_up_to(highest_sp, Ended::Cut, ended);
    }

    /// Ends every call as `how`. A suspended call is never marked as cut, since it may have been
    /// unwound.
    pub fn end_all(&mut self, how: Ended, ended: &mut Unfinished) {
        self.end_where(|_| true, how, ended);
        *self = Self::default();
    }

    pub fn end_where(
        &mut self,
        over: impl Fn(&OpenCall) -> bool,
        how: Ended,
        ended: &mut Unfinished,
    ) {
        for (_, suspended) in self.suspended.extract_if(.., |_, suspended| over(&suspended.call)) {
            let how = match how {
                _ if suspended.likely_unwound => Ended::Unwound,
                Ended::Cut => Ended::Unknown,
                how => how,
            };
            ended(suspended.call, how);
        }
        self.open.extract_if(.., |call| over(call)).for_each(|call| ended(call, how));
    }

    fn end_open_up_to(&mut self, position: u64, how: Ended, ended: &mut Unfinished) {
        while let Some(call) = self.open.pop_if(|top| top.position <= position) {
            ended(call, how);
        }
    }

    /// Suspends the calls that are deeper than `sp`.
    fn suspend_below(&mut self, sp: u64, ended: &mut Unfinished) {
        self.highest = self.highest.max(sp);
        if sp >= self.unseen_below {
            self.unseen_below = 0;
        }
        let deeper = self.open.iter().rev().take_while(|call| call.position < sp).count();
        let mut above = sp;
        let mut likely_unwound = true;
        for call in self.open.drain(self.open.len() - deeper..) {
            if self.suspended.len() == MAX_OPEN {
                let all = std::mem::take(&mut self.suspended).into_values();
                all.for_each(|suspended| ended(suspended.call, Ended::Unknown));
            }
            likely_unwound &= above - call.position <= NEAR;
            above = call.position;
            if let Some(other) =
                self.suspended.insert(call.position, SuspendedCall { call, likely_unwound })
            {
                ended(other.call, Ended::Unwound);
            }
        }
        // The thread may have run other work on another stack, which its clocks would include.
        if !likely_unwound {
            let fresh = self.open.iter_mut().rev().take_while(|call| call.own_thread);
            fresh.for_each(|call| call.own_thread = false);
        }
    }
}
