//! Handles the records that say what was taken from a run, and why memory is about to block a thread.

use tracer_format::schema::Nanos;

use crate::model::Model;
use crate::model::state::{Activity, Limit, MIN_STRETCH};
use crate::model::tasks::cgroup_path;
use crate::records::{MemoryLimit, Taken, measured};

/// A record shows a burst if it has lost this much, and also its time divided by the next number.
const MIN_BURST: Nanos = 100_000;
const BURST_DIVISOR: Nanos = 10;

impl Model {
    pub(in crate::model) fn taken(&mut self, cpu: u32, record: &Taken) {
        let since = self.past(record.since);
        let Some(thread) = self.registry.in_scope_mut(record.key) else { return };
        thread.stall = (record.ts, record.stall);
        if !matches!(thread.activity, Activity::Running { cpu: own, .. } if own == cpu) {
            return;
        }
        if record.steal > 0 {
            self.cpus.measured |= measured::STEAL;
        }
        // Readers spread a row's losses evenly over it, so a burst in a long run gets its own row.
        thread.end_burst(since, &mut self.cpus, &mut self.rows);
        let span = self.now - since;
        let durs = [record.irq, record.steal, record.reclaim].map(|dur| dur as Nanos);
        if durs.iter().sum::<Nanos>() >= MIN_BURST.max(span / BURST_DIVISOR) {
            if thread.taken.burst_until.is_none() && since - thread.accounted_until >= MIN_STRETCH {
                thread.split_run(since, &mut self.cpus, &mut self.rows);
            }
            thread.taken.burst_until = Some(self.now);
        }
        let [irq, steal, reclaim] = durs;
        // Serving softirqs is what such a thread runs for.
        let irq = if thread.runs_softirqs { 0 } else { irq };
        thread.taken.add([irq, steal, reclaim]);
    }

    pub(in crate::model) fn memory_limit(&mut self, record: &MemoryLimit, path: &[u8]) {
        let Some(thread) = self.registry.threads.get_mut(&record.key) else { return };
        thread.limit = (!path.is_empty()).then(|| Limit {
            cgroup: self.names.share(cgroup_path(path)),
            is_high: record.is_high != 0,
        });
    }
}
