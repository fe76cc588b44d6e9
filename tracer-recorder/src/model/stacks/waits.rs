//! Attaches stacks to waits. A stack arrives just after the switch that ends its wait, or else
//! while the wait is still open.

use tracer_format::schema::{Nanos, OptionalClass, Wait};
use tracer_symbols::Address;

use crate::model::state::{Activity, Awaited};
use crate::model::wait_objects::SeenWait;
use crate::model::{Model, Phase};
use crate::records::{FoundObject, StackRecord, Stacks, ThreadKey};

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
        let kernel = self.frames_above("__schedule", stacks.kernel);
        let stack = self.stack(process, kernel, stacks.user);
        if let Some(found) = stacks.object {
            self.add_object(cpu, record.key, kernel.len(), found);
        }
        let seen = self.seen_task(process, record.user.task);
        let activity = self.registry.in_scope_mut(record.key).map(|thread| &mut thread.activity);
        if let Some(Activity::Waiting(waiting)) = activity {
            (waiting.stack, waiting.async_id) = (stack, waiting.async_id.or(seen));
        } else if let Some((_, wait)) = self.pending_waits.of(cpu) {
            (wait.stack_id, wait.async_id) = (stack, wait.async_id.or(seen));
            self.emit_pending_wait(cpu);
        }
    }

    /// Adds the object of the wait whose stack was just made.
    fn add_object(&mut self, cpu: u32, key: ThreadKey, kernel_frames: usize, found: FoundObject) {
        const USER_FRAMES: usize = 16;
        let activity = self.registry.in_scope_mut(key).map(|thread| thread.activity);
        let (state, reason) = match (activity, self.pending_waits.of(cpu)) {
            (Some(Activity::Waiting(it)), _) => (it.blocked.state, it.blocked.reason),
            (_, Some((_, wait))) => (wait.state, wait.reason),
            _ => return,
        };
        let functions = self.stacks.latest_functions(kernel_frames + USER_FRAMES);
        let (kernel, user) = functions.split_at(kernel_frames.min(functions.len()));
        let awaited = self.awaited(&SeenWait { key, state, reason, kernel, user }, found);
        match (activity, self.registry.in_scope_mut(key), self.pending_waits.of(cpu)) {
            (Some(Activity::Waiting(_)), Some(thread), _) => {
                let waker_stack = thread.awaited.as_ref().and_then(|it| it.waker_stack);
                thread.awaited = Some(Box::new(Awaited { waker_stack, ..awaited }));
            }
            (.., Some((_, wait))) => awaited.describe(wait),
            _ => {}
        }
    }

    /// Drops the kernel frames of taking the stack, up to the `function` that all such stacks have.
    pub(super) fn frames_above<'a>(&mut self, function: &str, kernel: &'a [u64]) -> &'a [u64] {
        const MAX_FRAMES_SEARCHED: usize = 10;
        let found = kernel.iter().take(MAX_FRAMES_SEARCHED).position(|&address| {
            let frame = self.host.kernel_function(Address(address.saturating_sub(1)));
            frame.is_some_and(|frame| &*frame.function == function)
        });
        &kernel[found.map_or(0, |depth| depth + 1)..]
    }
}
