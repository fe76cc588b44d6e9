//! Handles the records that say how a waiting thread has moved between run queues.

use tracer_format::schema::Nanos;

use crate::model::Model;
use crate::model::state::{Activity, Queueing};
use crate::records::Queued;

impl Model {
    /// Handles a record of a wait's migrations. It replaces any earlier record of the same wait.
    pub(in crate::model) fn queued(&mut self, record: &Queued) {
        let Some(thread) = self.registry.in_scope_mut(record.key) else { return };
        let Activity::Waiting(waiting) = &mut thread.activity else { return };
        waiting.queueing = Queueing {
            migrations: record.migrations,
            first_cpu: record.first_cpu,
            migrated_at: record.migrated_at as Nanos,
            found_on: None,
            maybe_throttled: waiting.queueing.maybe_throttled || record.maybe_throttled != 0,
        };
    }
}
