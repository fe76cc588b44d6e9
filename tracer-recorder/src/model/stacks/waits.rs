//! Attaches stacks to waits. A stack arrives just after the switch that ends its wait, or else
//! while the wait is still open.

use tracer_format::schema::{Nanos, OptionalClass, Wait};
use tracer_symbols::Address;

use crate::model::state::Activity;
use crate::model::{Model, Phase};
use crate::records::{StackRecord, Stacks, ThreadKey};

/// For each CPU, the wait that its latest switch ended, if a stack may still arrive for that wait.
#[derive(Default)]
pub struct PendingWaits(Vec<Option<(ThreadKey, Wait)>>);

impl PendingWaits {
    pub fn all(&self) -> impl Iterator<Item = &Wait> {
        self.0.iter().flatten().map(|(_, wait)| wait)
    }

    #[inline]
    pub fn of(&mut self, cpu: u32) -> &mut Option<(ThreadKey, Wait)> {
        if cpu as usize >= self.0.len() {
            self.0.resize(cpu as usize + 1, None);
        }
        &mut self.0[cpu as usize]
    }
}

impl Model {
    /// Keeps the row of the wait that has just ended on this CPU, in case its stack follows.
    #[inline]
    pub(in crate::model) fn defer_wait(&mut self, cpu: u32, key: ThreadKey) {
        if !self.classes.on.has(OptionalClass::WaitStacks) {
            return;
        }
        let threshold = self.config.wait_threshold;
        if let Some(wait) = self.rows.waits.pop_if(|wait| wait.dur >= threshold || wait.cut) {
            *self.pending_waits.of(cpu) = Some((key, wait));
        }
    }

    #[inline]
    pub(in crate::model) fn emit_pending_wait(&mut self, cpu: u32) {
        if let Some((_, wait)) = self.pending_waits.of(cpu).take() {
            self.rows.waits.push(wait);
        }
    }

    pub(in crate::model) fn emit_pending_waits(&mut self) {
        self.rows.waits.extend(self.pending_waits.0.drain(..).flatten().map(|(_, wait)| wait));
    }

    pub(in crate::model) fn wait_stack(&mut self, cpu: u32, record: &StackRecord, stacks: Stacks) {
        let is_pending =
            self.pending_waits.of(cpu).as_ref().is_some_and(|(key, _)| *key == record.key);
        let Some(thread) = self.registry.in_scope_mut(record.key) else { return };
        let open = matches!(thread.activity, Activity::Waiting(_));
        // The stacks of a cut's task scan arrive late, and by then the thread may be in another
        // wait.
        let stale = self.cutting && open && (record.ts as Nanos) < thread.accounted_until;
        if !(open || is_pending) || stale || self.phase == Phase::Before {
            return;
        }
        let process = thread.process;
        let ended = self.pending_waits.of(cpu).as_ref().filter(|_| !open).map(|(_, wait)| wait.ts);
        self.check_calls_in_wait(record, stacks.user, ended);
        let kernel = self.without_tracing_frames(stacks.kernel);
        let stack = self.stack(process, kernel, stacks.user);
        let seen = self.seen_task(process, record.user.task);
        let activity = self.registry.in_scope_mut(record.key).map(|thread| &mut thread.activity);
        if let Some(Activity::Waiting(waiting)) = activity {
            (waiting.stack, waiting.async_id) = (stack, waiting.async_id.or(seen));
        } else if let Some((_, wait)) = self.pending_waits.of(cpu) {
            (wait.stack_id, wait.async_id) = (stack, wait.async_id.or(seen));
            self.emit_pending_wait(cpu);
        }
    }

    /// Drops the kernel frames of taking the stack and of the switch itself, which every wait has.
    fn without_tracing_frames<'a>(&mut self, kernel: &'a [u64]) -> &'a [u64] {
        const MAX_FRAMES_SEARCHED: usize = 10;
        let switch = kernel.iter().take(MAX_FRAMES_SEARCHED).position(|&address| {
            let frame = self.host.kernel_function(Address(address.saturating_sub(1)));
            frame.is_some_and(|frame| &*frame.function == "__schedule")
        });
        &kernel[switch.map_or(0, |depth| depth + 1)..]
    }
}
