//! Handles sleeping threads that the cgroup v1 freezer freezes or thaws without a switch. Their
//! wait is split into several rows, with no run between them.

use tracer_format::schema::State;

use crate::model::Model;
use crate::model::state::{Activity, Blocked, ThrottledTime, Woken};
use crate::records::Frozen;

impl Model {
    pub(in crate::model) fn frozen(&mut self, record: &Frozen) {
        let Some(thread) = self.registry.in_scope_mut(record.key) else { return };
        let Activity::Waiting(before) = &mut thread.activity else { return };
        let blocked = Blocked::of(record.status);
        // A runnable thread is left alone: it gets a switch, which carries more information.
        let is_asleep = |blocked: Blocked| blocked.reason.is_some();
        if before.blocked.is_frozen() == blocked.is_frozen()
            || !(is_asleep(before.blocked) || before.blocked.state == State::Unknown)
            || !is_asleep(blocked)
        {
            return;
        }
        before.woken = Woken::NotYet;
        if self.config.throttling {
            before.throttled = ThrottledTime::Final(0);
        }
        let stack = before.stack;
        thread.end_wait(self.now, None, &mut self.rows);
        // The wait that continues after a thaw began before the freeze, so its row is cut.
        thread.begin_wait(self.now, blocked, !blocked.is_frozen());
        if let Activity::Waiting(after) = &mut thread.activity {
            (after.throttled, after.stack) = (ThrottledTime::SoFar(0), stack);
        }
    }
}
