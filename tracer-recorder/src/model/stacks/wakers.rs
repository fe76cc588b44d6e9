//! Attaches the stack of a waker to the wait that it ends, which is still open when the stack arrives.

use rustc_hash::FxHashMap;
use tracer_format::schema::StackId;

use crate::model::state::Activity;
use crate::model::{Model, Phase};
use crate::records::{StackRecord, Stacks, ThreadKey, kind};

/// Each CPU's latest waker, with its stack.
pub type LatestWakers = FxHashMap<u32, (ThreadKey, StackId)>;

impl Model {
    pub(in crate::model) fn waker_stack(&mut self, cpu: u32, record: &StackRecord, stacks: Stacks) {
        if self.phase == Phase::Before {
            return;
        }
        if record.kind == kind::WAKER_STACK {
            self.stacks.latest_wakers.remove(&cpu);
            let Some(waker) = self.registry.in_scope_mut(record.key) else { return };
            let process = waker.process;
            let kernel = self.frames_above("try_to_wake_up", stacks.kernel);
            let Some(stack) = self.stack(process, kernel, stacks.user) else { return };
            self.stacks.latest_wakers.insert(cpu, (record.key, stack));
        }
        if let Some(&(waker, stack)) = self.stacks.latest_wakers.get(&cpu)
            && let Some(thread) = self.registry.in_scope_mut(ThreadKey(record.tid))
            && waker == record.key
            && matches!(thread.activity, Activity::Waiting(_))
        {
            thread.awaited.get_or_insert_default().waker_stack = Some(stack);
        }
    }
}
