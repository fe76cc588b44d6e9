//! Handles context switches: each ends one thread's run and the next thread's wait.

use tracer_format::schema::{Nanos, OptionalClass, State, WakeSource};

use crate::model::Model;
use crate::model::state::{Activity, Blocked, MAJOR_FAULT, Resumed, Woken};
use crate::records::{Status, Switch, ThreadKey, Wake};

const IN_MAJOR_FAULT: u8 = Status::IN_FAULT | Status::IOWAIT;

impl Model {
    #[inline]
    pub(in crate::model) fn switch(&mut self, cpu: u32, switch: &Switch) {
        if let Some(current) = self.cpus.get(cpu).current.filter(|&current| current != switch.prev)
        {
            self.contradicted(current, current == switch.next);
        }
        self.emit_pending_wait(cpu);
        self.leave(cpu, switch);
        self.arrive(cpu, switch);
    }

    /// Ends the run of the thread that leaves the CPU, and begins its wait.
    #[inline]
    fn leave(&mut self, cpu: u32, switch: &Switch) {
        let expected = self.cpus.get(cpu).current == Some(switch.prev);
        if !expected {
            if self.registry.in_scope_mut(switch.prev).is_none() {
                return;
            }
            self.contradicted(switch.prev, true);
        }
        let Some(thread) = self.registry.in_scope_mut(switch.prev) else { return };
        if !expected {
            thread.end_wait(self.now, None, &mut self.rows);
            thread.begin_run(self.now, cpu, false, &mut self.cpus);
        }
        let blocked = Blocked::of(switch.prev_status());
        if self.classes.on.has(OptionalClass::Requests) {
            thread.sleeps.note(&blocked, self.now);
        }
        thread.end_run(self.now, blocked.state, &mut self.cpus, &mut self.rows);
        let stall = match thread.stall {
            _ if !matches!(blocked.state, State::Sleeping | State::Uninterruptible) => 0,
            (ts, stall @ 1..) if ts == switch.ts => stall,
            _ if switch.prev_status().flags & IN_MAJOR_FAULT == IN_MAJOR_FAULT => MAJOR_FAULT,
            _ => 0,
        };
        if blocked.state != State::Exited {
            thread.begin_wait(self.now, blocked, false);
            if let Activity::Waiting(waiting) = &mut thread.activity {
                waiting.stall = stall;
                waiting.async_id =
                    self.async_tasks.carried_at(thread.process, thread.key, self.now);
            }
        }
    }

    /// Ends the wait of the thread that gets the CPU, and begins its run.
    #[inline]
    fn arrive(&mut self, cpu: u32, switch: &Switch) {
        match self.registry.in_scope_mut(switch.next).map(|thread| &thread.activity) {
            None => return,
            Some(Activity::Running { .. }) => self.contradicted(switch.next, true),
            Some(_) => {}
        }
        let prev_task = self.registry.task(switch.prev, &mut self.rows);
        let prev_dur = match switch.prev_dur() as Nanos {
            0 => None,
            dur => Some(dur.min(self.now - self.cpus.get(cpu).free_since.max(self.start))),
        };
        let woken = self.woken(switch.ts, switch.wake, switch.waker);
        let Some(thread) = self.registry.in_scope_mut(switch.next) else { return };
        if let (Activity::Waiting(waiting), Some(woken)) = (&mut thread.activity, woken) {
            waiting.woken = match woken {
                // `irq_exit` wakes `ksoftirqd` after the preempt count has stopped showing an
                // interrupt.
                Woken::At { ts, source: Some(WakeSource::Task), .. } if thread.runs_softirqs => {
                    Woken::At {
                        ts,
                        source: Some(WakeSource::Interrupt),
                        waker: None,
                        signaled: false,
                    }
                }
                woken => woken,
            };
        }
        if let (Activity::Waiting(waiting), true) = (&mut thread.activity, self.config.throttling) {
            waiting.throttled.finalize();
        }
        self.calls.extend_through_wait(thread, self.now, &self.losses);
        let waits = self.rows.waits.len();
        thread.end_wait(self.now, Some(Resumed { cpu, prev_task, prev_dur }), &mut self.rows);
        thread.begin_run(self.now, cpu, false, &mut self.cpus);
        if self.rows.waits.len() > waits {
            self.defer_wait(cpu, switch.next);
        }
    }

    /// Returns the wakeup that a record of time `ts` carries, if there was one.
    #[inline]
    pub(in crate::model) fn woken(
        &mut self,
        ts: u64,
        wake: Wake,
        waker: ThreadKey,
    ) -> Option<Woken> {
        let ts = ts.saturating_sub(wake.nanos_ago()) as Nanos;
        let source = match wake.source() {
            Wake::NONE => return None,
            Wake::TASK => Some(WakeSource::Task),
            Wake::TIMER => Some(WakeSource::Timer),
            Wake::NET => Some(WakeSource::Net),
            Wake::DISK => Some(WakeSource::Disk),
            Wake::INTERRUPT => Some(WakeSource::Interrupt),
            _ => None,
        };
        let by_task = source == Some(WakeSource::Task);
        let waker = by_task.then(|| self.registry.task_at(waker, ts, &mut self.rows)).flatten();
        Some(Woken::At { ts, source, waker, signaled: wake.is_by_signal() })
    }
}
