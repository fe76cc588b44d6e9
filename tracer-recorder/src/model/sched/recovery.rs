//! Repairs the state of threads after lost or missed switches. No duration is guessed across a
//! loss.

use tracer_format::schema::{Class, Gap, GapReason, Nanos, OptionalClass, State};
use tracer_symbols::KernelChange;

use crate::model::losses::class_of;
use crate::model::state::{Activity, Blocked, Resumed, Waiting, Woken};
use crate::model::{Model, Phase};
use crate::records::{Arrival, Loss, Resync, Skipped, Status, TaskScanned, ThreadKey, class};

/// The eBPF programs stop just before the trace does, and the scheduler's clock lags the
/// recorder's. So a switch that the final task scan dates this close to the end came after the last
/// record, and is no loss.
const STOP_TOLERANCE: Nanos = 1_000_000;

impl Model {
    pub(in crate::model) fn loss(&mut self, cpu: u32, loss: &Loss) {
        let last = match loss.class {
            class::ASYNC => self.async_loss(cpu, loss),
            _ => self.past(loss.last),
        };
        self.losses.update(cpu, loss, last, self.now, &mut self.rows);
        // The first switch that a CPU loses is the end of its current thread's run.
        if (loss.class, loss.phase) == (class::SCHED, Loss::BEGINS)
            && let Some(current) = self.cpus.get(cpu).current
            && let Some(thread) = self.registry.in_scope_mut(current)
        {
            thread.interrupt(self.now, State::Unknown, &mut self.cpus, &mut self.rows);
        }
    }

    /// Handles a record of events that were never recorded, for a reason that it names.
    pub(in crate::model) fn skipped(&mut self, skipped: &Skipped) {
        if skipped.why == Skipped::CPU_OFFLINE {
            if let Some(current) = self.cpus.get(skipped.cpu).current {
                self.contradicted(current, false);
            }
            return;
        }
        if skipped.why == Skipped::FILTERED {
            return self.calls.add_filtered(skipped.lost);
        }
        let Some(class) = class_of(skipped.class) else { return };
        let ts = self.past(skipped.since);
        let gap = Gap {
            ts,
            dur: self.now - ts,
            cpu: (skipped.cpu != Skipped::ALL_CPUS).then_some(skipped.cpu as i32),
            class,
            reason: match skipped.why {
                Skipped::RING_FULL => GapReason::RingFull,
                Skipped::OVER_RATE => GapReason::RateLimited,
                Skipped::FILE_CHANGED => GapReason::FileChanged,
                Skipped::NOT_PROBED => GapReason::NotProbed,
                _ => GapReason::KernelSkipped,
            },
            lost: (skipped.lost != 0).then_some(skipped.lost as i64),
        };
        self.losses.add(gap, &mut self.rows);
        if class == Class::Mappings {
            // The kernel reports its own generated code through the same ring.
            self.host.kernel_changed(KernelChange::Unknown);
        }
        if class == Class::Async {
            self.async_skipped(skipped);
        }
        if class == Class::Samples {
            self.forget_rate_limits(skipped.cpu);
        }
        if class == Class::Mappings {
            self.registry
                .processes
                .values_mut()
                .for_each(|process| process.image.mark_incomplete());
        }
    }

    /// Handles a record that says when the kernel lost track of a thread, and what that thread has
    /// been doing since its latest switch.
    pub(in crate::model) fn resync(&mut self, resync: &Resync) {
        let lost_at = self.past(resync.lost_at);
        let since = self.past(resync.since);
        let Some(thread) = self.registry.in_scope_mut(resync.key) else { return };
        thread.interrupt(lost_at, State::Unknown, &mut self.cpus, &mut self.rows);
        let hole = thread.accounted_until;
        match resync.status.state {
            Status::UNKNOWN | Status::DEAD => {}
            Status::RUNNING if self.cpus.get(resync.cpu).current.is_some() => {}
            Status::RUNNING => thread.begin_run(since, resync.cpu, false, &mut self.cpus),
            _ => {
                let since = self.losses.end_of_sched_gap(resync.cpu, since);
                thread.begin_wait(since, Blocked::of(resync.status), true);
            }
        }
        if resync.skipped != 0 {
            self.unexplained_gap(hole);
        }
    }

    /// Handles a switch that contradicts what the thread was thought to be doing, which makes a
    /// gap. There is no gap if the thread's state was only assumed from a description that this
    /// very switch has `overtaken`.
    #[cold]
    pub(super) fn contradicted(&mut self, key: ThreadKey, overtaken: bool) {
        let Some(thread) = self.registry.in_scope_mut(key) else { return };
        let known_until = thread.accounted_until;
        match thread.activity {
            Activity::Unknown => {}
            Activity::Waiting(Waiting { assumed: true, .. }) if overtaken => {}
            Activity::Running { assumed: true, .. } if overtaken => {
                thread.end_run(known_until, State::Running, &mut self.cpus, &mut self.rows);
                thread.begin_wait(known_until, Blocked::plain(State::Unknown), true);
            }
            _ => {
                thread.interrupt(known_until, State::Unknown, &mut self.cpus, &mut self.rows);
                self.unexplained_gap(known_until);
            }
        }
    }

    fn unexplained_gap(&mut self, ts: Nanos) {
        let ts = ts.max(self.classes.on_since[OptionalClass::Sched as usize]).min(self.now);
        let class = Class::Sched;
        let reason = GapReason::KernelSkipped;
        let gap = Gap { ts, dur: self.now - ts, cpu: None, class, reason, lost: None };
        self.losses.add(gap, &mut self.rows);
    }

    /// Handles a task scan's report of one thread.
    pub(in crate::model) fn task_scanned(&mut self, seen: &TaskScanned) {
        let key = seen.thread.key;
        let Some(thread) = self.registry.threads.get_mut(&key) else { return };
        thread.seen_at = seen.thread.ts as Nanos;
        if !thread.in_scope || !self.classes.on.has(OptionalClass::Sched) {
            return;
        }
        if self.cutting {
            return self.note_scanned_wait(seen);
        }
        // While recording, the rest of the report could be stale by now, and the next switch will
        // tell.
        if self.phase != Phase::Stopped {
            return;
        }
        if seen.thread.lost_at != 0 {
            self.resync(&seen.thread);
        }
        self.arrived(key, seen.thread.ts, &seen.arrival);
    }

    /// Handles a record of time `ts` that says, in place of a switch, what became of a waiting
    /// thread.
    pub(in crate::model) fn arrived(&mut self, key: ThreadKey, ts: u64, arrival: &Arrival) {
        let woken = self.woken(ts, arrival.wake, arrival.waker);
        let Some(thread) = self.registry.in_scope_mut(key) else { return };
        let Activity::Waiting(waiting) = &mut thread.activity else { return };
        if self.config.throttling {
            waiting.throttled.finalize();
        }
        waiting.queueing.found_on = Some(arrival.cpu);
        let on_cpu = arrival.at != 0 && arrival.at as Nanos <= self.now;
        if !matches!(waiting.woken, Woken::At { .. }) {
            waiting.woken = woken.unwrap_or(if on_cpu { Woken::Unseen } else { Woken::NotYet });
        }
        if !on_cpu {
            return;
        }
        let cpu = arrival.cpu;
        let current = self.cpus.get(cpu).current;
        if let Some(current) = current {
            if self.phase == Phase::Stopped && self.now - arrival.at as Nanos <= STOP_TOLERANCE {
                return;
            }
            self.contradicted(current, false);
        }
        // If everything is in the scope, the previous task was outside the namespace, or it would
        // have been seen to get the CPU.
        let prev = if self.config.all && current.is_none() {
            ThreadKey::OUTSIDE
        } else {
            ThreadKey::UNKNOWN
        };
        let prev_task = self.registry.task(prev, &mut self.rows);
        let at = self.past(arrival.at).max(self.cpus.get(cpu).free_since);
        let Some(thread) = self.registry.in_scope_mut(key) else { return };
        thread.end_wait(at, Some(Resumed { cpu, prev_task, prev_dur: None }), &mut self.rows);
        thread.begin_run(at, cpu, false, &mut self.cpus);
    }

    /// Ends the threads that a task scan did not find and whose last switch may have been lost.
    /// Other threads are kept, since a scan misses one that has exited even while it still runs.
    pub(in crate::model) fn end_missing_threads(&mut self, began: Nanos) {
        self.task_scan_began = began;
        let unseen = self.registry.threads.values().filter(|thread| {
            let followed = !matches!(thread.activity, Activity::Unknown)
                && !self.losses.any_since(Class::Sched, thread.accounted_until);
            !thread.gone && thread.seen_at < began && !followed
        });
        let mut unseen: Vec<_> = unseen.map(|thread| (thread.id, thread.key)).collect();
        unseen.sort_unstable_by_key(|(id, _)| *id);
        for (_, key) in unseen {
            self.end_thread(key, self.start, None);
        }
    }
}
