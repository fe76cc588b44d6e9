//! Pairs the records of system calls and kernel functions.
//!
//! Neither can be left without a return, so a call is known to go on until its exit or a loss.

use tracer_common::probes::pairing;
use tracer_format::schema::{Ended, Nanos, OptionalClass};

use super::evidence::seen_until;
use super::pair::opened;
use super::texts::text_args;
use crate::model::state::OpenCall;
use crate::model::{Model, Phase};
use crate::records::{Call, Reading, ThreadKey};

/// Calls whose exits were lost may pile up to this many on one thread.
const MAX_DEPTH: usize = 64;
/// A new thread or a launched command returns from one of these without having entered it in the scope.
const BEGINNINGS: [&str; 5] = ["clone", "clone3", "fork", "vfork", "execve"];

impl Model {
    pub(super) fn call_in_kernel(
        &mut self,
        record: &Call,
        readings: &[Reading],
        args: &[i64],
        texts: &[u8],
    ) {
        let ts = record.ts as Nanos;
        if self.phase == Phase::Before
            || !(self.start..=self.now).contains(&ts)
            || !self.classes.covers(OptionalClass::Calls, ts)
            || !self.calls.call_rows.is_attached(record.function)
            || self.registry.in_scope_mut(record.key).is_none()
        {
            return;
        }
        let Some(task) = self.registry.task_at(record.key, ts, &mut self.rows) else { return };
        let here = OpenCall {
            text_args: text_args(texts, self.config.argv),
            async_id: self.carried_at(record.key, ts),
            ..opened(record, readings, args, task)
        };
        if record.role == Call::ENTRY {
            self.enter_kernel(record.key, here)
        } else {
            self.leave_kernel(record, readings, here)
        }
    }

    fn enter_kernel(&mut self, key: ThreadKey, here: OpenCall) {
        let Some(thread) = self.registry.in_scope_mut(key) else { return };
        let own = &mut thread.calls;
        let is_syscall = here.pairing == pairing::SYSCALL;
        if is_syscall {
            // A scan may have sent a held entry already, or may send it after its exit.
            if here.ts <= own.syscall_at {
                return;
            }
            own.syscall_at = here.ts;
        }
        // A held entry comes after those of the kernel functions that it encloses.
        let inner = own.in_kernel.split_off(own.in_kernel.partition_point(|it| it.ts <= here.ts));
        let is_over = |call: &OpenCall| {
            is_syscall || (call.function, call.position) == (here.function, here.position)
        };
        let is_full = own.in_kernel.len() >= MAX_DEPTH;
        let kept = own.in_kernel.iter().position(is_over).or(is_full.then_some(0));
        let lost = own.in_kernel.split_off(kept.unwrap_or(own.in_kernel.len()));
        // A program's calls may enclose this one unseen, and so may a system call that is held.
        let call_rows = &self.calls.call_rows;
        let may_be_held = !is_syscall && call_rows.min_duration() > 0;
        let is_known = !(call_rows.has_native() || may_be_held) && own.spans.is_empty();
        let depth = is_known.then_some(own.in_kernel.len() as i32);
        own.in_kernel.push(OpenCall { depth, ..here });
        own.in_kernel.extend(inner);
        self.cut_in_kernel(lost);
    }

    fn leave_kernel(&mut self, record: &Call, readings: &[Reading], here: OpenCall) {
        let Some(thread) = self.registry.in_scope_mut(record.key) else { return };
        let (open, call_rows) = (&mut thread.calls.in_kernel, &mut self.calls.call_rows);
        let is_syscall = record.pairing == pairing::SYSCALL;
        let name = &**call_rows.name(here.function);
        let is_own = |it: &OpenCall| (it.function, it.position) == (here.function, here.position);
        let Some(index) = open.iter().rposition(is_own) else {
            // If a system call's entry was seen, it has been cut already.
            if !is_syscall || record.position == 0 && !BEGINNINGS.contains(&name) {
                let end_task = Some(here.task);
                call_rows.unfinished(here, Ended::Cut, end_task, &mut self.rows);
            }
            return;
        };
        let mut lost = open.split_off(index + 1);
        let Some(mut call) = open.pop() else { return };
        // The exit has the strings if one was not in memory at the entry. An exec has replaced them.
        if here.text_args.is_some() && !(name.starts_with("execve") && record.value == 0) {
            call.text_args = here.text_args;
        }
        if is_syscall || call.losses == record.losses {
            call_rows.finished(call, (record, readings), here.task, &mut self.rows);
        } else {
            lost.push(call);
        }
        self.cut_in_kernel(lost);
    }

    /// Ends calls whose exits were lost. They lasted until the first loss, if its time is known.
    fn cut_in_kernel(&mut self, calls: Vec<OpenCall>) {
        let call_rows = &mut self.calls.call_rows;
        for call in calls {
            let until = seen_until(&call, self.now, call_rows, &self.losses);
            let seen_until = if until < self.now { until } else { call.ts };
            call_rows.unfinished(OpenCall { seen_until, ..call }, Ended::Cut, None, &mut self.rows);
        }
    }

    /// Ends the calls of a thread's old program. Those in the kernel go on, such as `execve` itself.
    pub(in crate::model) fn end_calls_at_exec(&mut self, key: ThreadKey) {
        let Some(thread) = self.registry.in_scope_mut(key) else { return };
        let own = &mut thread.calls;
        let kept = (std::mem::take(&mut own.in_kernel), own.syscall_at);
        self.end_calls(key, Ended::Unwound);
        if let Some(thread) = self.registry.in_scope_mut(key) {
            (thread.calls.in_kernel, thread.calls.syscall_at) = kept;
        }
    }
}
