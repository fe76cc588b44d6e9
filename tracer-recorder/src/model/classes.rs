//! Tracks which classes of records are enabled. The time for which one is disabled is a `disabled`
//! gap.

use tracer_format::schema::{
    Class, Classes, Ended, Gap, GapReason, Mark, Nanos, OptionalClass, State,
};

use super::Model;
use super::state::Activity;
use crate::records::ClassToggled;

pub struct ClassStates {
    pub on: Classes,
    /// The classes that have ever been enabled. Any other is not part of the trace, and leaves no
    /// gap.
    pub ever_on: Classes,
    /// When each class was last toggled. Records about earlier times are stale.
    pub on_since: [Nanos; OptionalClass::ALL.len()],
    /// For each class, the start of the gap that has no row yet.
    missing_since: [Option<Nanos>; OptionalClass::ALL.len()],
}

impl ClassStates {
    pub fn new(on: Classes) -> Self {
        Self { on, ever_on: on, on_since: Default::default(), missing_since: Default::default() }
    }

    /// Returns whether the class has been enabled all the time since `ts`.
    #[inline]
    pub fn covers(&self, class: OptionalClass, ts: Nanos) -> bool {
        self.on.has(class) && ts >= self.on_since[class as usize]
    }
}

impl Model {
    /// Handles one phase of enabling or disabling a class. `sched` takes two phases each way, with
    /// a task scan between them.
    pub(super) fn class_toggled(&mut self, record: &ClassToggled) {
        let Some(&class) = OptionalClass::ALL.get(usize::from(record.class)) else { return };
        if class == OptionalClass::Sched {
            self.cutting = record.phase == ClassToggled::PAUSING;
        }
        if record.phase == ClassToggled::PAUSING {
            return;
        }
        let on = record.phase != ClassToggled::OFF;
        let index = class as usize;
        self.config.throttling = record.throttling != 0;
        self.config.sees_unix_closes = record.sees_unix_closes != 0;
        self.cpus.measured |= record.measured;
        if on && !self.classes.ever_on.has(class) {
            self.classes.ever_on.set(class, true);
            self.classes.missing_since[index] = Some(self.start);
        }
        if on != self.classes.on.has(class) {
            self.classes.on.set(class, on);
            // This is the record's own time, not the model's, since the kernel's records are
            // compared with it.
            self.classes.on_since[index] = record.ts as Nanos;
            self.interrupt_class(class);
            self.note(&Mark::class_toggle_text(class, on, record.for_overhead != 0));
        }
        match record.phase {
            ClassToggled::OFF => self.classes.missing_since[index] = Some(self.now),
            ClassToggled::ON => self.add_disabled(class, None),
            _ => {}
        }
    }

    /// Adds a mark that belongs to no thread.
    pub(super) fn note(&mut self, text: &str) {
        self.rows.marks.push(Mark {
            ts: self.now,
            task_id: None,
            text: text.into(),
            args: None,
            text_args: None,
        });
    }

    /// Ends whatever is open in a class that is being enabled or disabled.
    fn interrupt_class(&mut self, class: OptionalClass) {
        self.emit_pending_waits();
        match class {
            OptionalClass::Sched => {
                for key in self.registry.keys_in_scope() {
                    let Some(thread) = self.registry.in_scope_mut(key) else { continue };
                    let end = thread.apply_scanned_wait().unwrap_or(self.now);
                    thread.interrupt(end, State::Unknown, &mut self.cpus, &mut self.rows);
                }
                for thread in self.registry.threads.values_mut() {
                    if let Some(activity) = &mut thread.activity_before_move {
                        *activity = Activity::Unknown;
                    }
                    thread.untracked = true;
                }
            }
            OptionalClass::Calls => {
                for key in self.registry.keys_in_scope() {
                    self.end_calls(key, Ended::Cut);
                    let Some(thread) = self.registry.in_scope_mut(key) else { continue };
                    thread.calls.lost_at = self.now;
                }
            }
            OptionalClass::Samples => {
                self.flush_rate_limits();
                self.rate_limits = Default::default();
                self.sampler.reset_expected_sample(None);
            }
            OptionalClass::Requests => self.end_requests(),
            OptionalClass::WaitStacks | OptionalClass::Counters | OptionalClass::Disk => {}
            OptionalClass::Async => self.end_async_tasks(),
        }
    }

    /// Adds a gap row for each disabled class, for the time up to now.
    pub(super) fn flush_disabled(&mut self) {
        for class in OptionalClass::ALL {
            if self.classes.missing_since[class as usize].is_some() {
                self.add_disabled(class, Some(self.now));
            }
        }
    }

    /// Adds the gap row of a disabled class. `rest` is where the next row begins, if the class
    /// stays off.
    fn add_disabled(&mut self, class: OptionalClass, rest: Option<Nanos>) {
        if let Some(ts) = std::mem::replace(&mut self.classes.missing_since[class as usize], rest) {
            let dur = self.now - ts;
            let reason = GapReason::Disabled;
            // Throttled cgroups are found through their threads' switches, so they are missing too.
            let throttles = class == OptionalClass::Sched && self.config.throttling;
            let events =
                class == OptionalClass::Calls && !self.config.probed.tracepoints.is_empty();
            let others = [throttles.then_some(Class::Throttles), events.then_some(Class::Events)];
            for class in [class.into()].into_iter().chain(others.into_iter().flatten()) {
                self.rows.gaps.push(Gap { ts, dur, cpu: None, class, reason, lost: None });
            }
        }
    }
}
