//! Follows a wait for the GIL to the thread that held it, which may change at any instant.

use anyhow::Result;

use super::activity::Activity;
use super::cursor::{Entered, Visit, Walk};
use super::path::Part;
use tracer_format::schema::{Nanos, WaitReason};

impl Walk {
    /// Moves the path to the holder for as long as that does one thing. If no thread is shown to
    /// hold the GIL, the wait itself is the path until some thread's state changes.
    pub fn waits_for_gil(&mut self, visit: Visit, wait: Activity) -> Result<()> {
        let process = self.processes[visit.task];
        let mut changed = wait.ts;
        for thread in self.path.history.gil.interpreting(process, self.now) {
            let Some(activity) = self.path.history.before(thread, self.now)? else { continue };
            // A thread that was blocked, even if it has been woken since, has yet to take the GIL.
            let fields = self.path.history.fields_of(&activity);
            let is_runnable = fields.wait.as_ref().is_none_or(|wait| wait.reason.is_none());
            if is_runnable && self.may_hold_gil(fields.task) {
                self.follow_holder(visit, wait, fields.task, activity.ts);
                return Ok(());
            }
            changed = changed.max(activity.ts);
        }
        // Native code that keeps the GIL may run or block, and is known only once it lets go.
        if let Some((task, since)) = self.path.history.gil.next_to_release(process, self.now) {
            changed = changed.max(since);
            if let Some(activity) = self.path.history.before(self.thread_of(task), self.now)? {
                changed = changed.max(activity.ts);
                let history = &self.path.history;
                let may_want_it = history.fields_of(&activity).wait.as_ref().is_some_and(|it| {
                    history.gil.is_waited_for(it)
                        || (it.reason == Some(WaitReason::Futex) && it.stack.is_none())
                });
                if !may_want_it && self.processes[task] == process && self.may_hold_gil(task) {
                    self.follow_holder(visit, wait, task, changed);
                    return Ok(());
                }
            }
        }
        self.emit(visit, Part::Blocked, changed, wait)
    }

    fn may_hold_gil(&self, task: usize) -> bool {
        self.should_follow(task, Some(WaitReason::Futex)) && self.is_not_waiting(task)
    }

    /// The path comes back to the waiter at `since`, which must be before now.
    fn follow_holder(&mut self, visit: Visit, wait: Activity, holder: usize, since: Nanos) {
        let link = Some(self.link(visit, &wait, false));
        let entered = Some(Entered { at: self.now, cause: Activity { woke: Nanos::MAX, ..wait } });
        let floor = since.max(wait.ts).max(visit.floor);
        self.visits.push(Visit { link, entered, ..Visit::new(holder, floor) });
    }
}
