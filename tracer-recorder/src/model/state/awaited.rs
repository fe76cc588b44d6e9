//! What the stacks of a long wait add to its row.

use tracer_format::schema::{Name, StackId, TaskId, Wait, WaitReason};

#[derive(Clone, Default)]
pub struct Awaited {
    /// This replaces the reason that the system call implies.
    pub reason: Option<WaitReason>,
    pub detail: Option<Name>,
    pub object: Option<Name>,
    pub object_id: Option<i64>,
    pub holder: Option<TaskId>,
    pub waker_stack: Option<StackId>,
}

impl Awaited {
    /// Adds what is known to the row, which may know more from an earlier stack.
    pub fn describe(&self, wait: &mut Wait) {
        wait.reason = self.reason.or(wait.reason);
        wait.detail = self.detail.clone().or(wait.detail.take());
        if self.object.is_some() {
            (wait.object, wait.object_id) = (self.object.clone(), self.object_id);
        }
        wait.holder_task_id = self.holder;
        let has_waker = wait.waker_task_id.is_some();
        wait.waker_stack_id = self.waker_stack.filter(|_| has_waker).or(wait.waker_stack_id);
    }
}
