//! Makes provisional rows for the waits, calls and throttles that are still open.
//!
//! A flush, a part or an incident needs them while the recording goes on. Nothing is ended here:
//! each wait, call and throttle still gets its whole row later.

use std::ops::Range;

use tracer_format::schema::{Ended, Nanos, Referenced, RequestEnded, Rows, State, TaskId, Wait};

use super::state::{Activity, ScannedWait, Thread, ThrottledTime, Woken};
use super::{Model, Phase};
use crate::records::TaskScanned;

impl Model {
    pub(super) fn note_scanned_wait(&mut self, seen: &TaskScanned) {
        let TaskScanned { thread: report, arrival } = seen;
        let unwoken = if arrival.at == 0 { Woken::NotYet } else { Woken::Unseen };
        let woken = self.woken(report.ts, arrival.wake, arrival.waker).unwrap_or(unwoken);
        let lost_at = (report.lost_at != 0).then(|| self.past(report.lost_at));
        if let Some(thread) = self.registry.in_scope_mut(report.key) {
            let since = thread.accounted_until;
            let cpu = arrival.cpu;
            thread.scanned_wait = Some(ScannedWait { since, woken, cpu, lost_at });
        }
    }

    /// Returns the current rows in `tasks` of the threads of the scope.
    pub fn live_tasks(&self) -> Vec<TaskId> {
        let threads = self.registry.threads.values().filter(|thread| thread.in_scope);
        let mut tasks = Vec::from_iter(threads.filter_map(|thread| thread.task));
        tasks.sort_unstable();
        tasks
    }

    /// Returns the open waits, calls, requests and throttles, cut as of now. Call this when a cut ends.
    pub fn open_rows(&mut self) -> Rows {
        let mut rows = Rows::default();
        if self.phase != Phase::Recording {
            return rows;
        }
        for key in self.registry.keys_in_scope() {
            let Some(thread) = self.registry.in_scope_mut(key) else { continue };
            let scanned_wait = thread.take_scanned_wait();
            rows.waits.extend(open_wait(thread, scanned_wait, self.now, self.config.throttling));
            // The lock may change hands before the next cut.
            thread.awaited.iter_mut().for_each(|awaited| awaited.holder = None);
        }
        rows.calls = self.open_calls(Nanos::MIN..Nanos::MAX);
        rows.requests = self.open_requests(Nanos::MIN..Nanos::MAX);
        rows.throttles = self.open_throttles();
        self.async_tasks.add_open_at_cut(self.now, &mut rows);
        rows
    }

    /// Returns the waits, calls and requests that are open at a flush, cut as of now.
    pub fn open_at_flush(&mut self) -> Rows {
        if self.phase != Phase::Recording {
            return Rows::default();
        }
        let threads = self.registry.threads.values().filter(|thread| thread.in_scope);
        let waits = threads.filter_map(|thread| open_wait(thread, None, self.now, false)).collect();
        let mut calls = self.open_calls(Nanos::MIN..Nanos::MAX);
        // Readers take such a call to continue, as they do a wait, so later flushes need not repeat
        // it.
        for call in &mut calls {
            call.dur = call.seen_dur.take_if(|dur| call.ts + *dur >= self.now);
        }
        let requests = self.open_requests(Nanos::MIN..Nanos::MAX);
        let async_waits = self.async_tasks.open_at_flush(self.now);
        Rows { waits, calls, requests, async_waits, ..Rows::default() }
    }

    /// Returns the waits, calls and requests that were seen to begin in that time range, and have not ended.
    pub fn stuck_since(&mut self, began: Range<Nanos>) -> Rows {
        let waits = self.waiting_since(&began, false);
        let mut calls = self.open_calls(began.clone());
        calls.retain(|call| call.ended == Ended::Cut);
        let mut requests = self.open_requests(began);
        requests.retain(|request| request.ended == RequestEnded::Cut);
        Rows { waits, calls, requests, ..Rows::default() }
    }

    /// Returns the waits that were found already under way in that time range, and have not ended.
    pub fn found_waiting(&self, found: Range<Nanos>) -> Rows {
        Rows { waits: self.waiting_since(&found, true), ..Rows::default() }
    }

    fn waiting_since(&self, time: &Range<Nanos>, cut: bool) -> Vec<Wait> {
        let threads = self.registry.threads.values().filter(|thread| {
            matches!(thread.activity, Activity::Waiting(waiting) if waiting.cut == cut)
                && time.contains(&thread.accounted_until)
        });
        let mut waits =
            Vec::from_iter(threads.filter_map(|thread| open_wait(thread, None, self.now, false)));
        waits.sort_by_key(|wait| (wait.ts, wait.task_id));
        waits
    }

    /// Forgets all stacks and frames, which then get new rows as they recur.
    pub fn forget_stacks(&mut self) {
        self.stacks.forget();
    }

    /// Returns the ids that later rows may refer to, apart from the stacks that are still cached.
    pub fn referenced(&self) -> Referenced {
        let mut ids = Referenced::default();
        ids.tasks.extend(self.registry.shared_tasks());
        for thread in self.registry.threads.values() {
            ids.tasks.extend([thread.task, thread.earlier_task].into_iter().flatten());
            ids.tasks.extend(thread.exit.as_ref().map(|exit| exit.row.task_id));
            if let Some(awaited) = &thread.awaited {
                ids.tasks.extend(awaited.holder);
                ids.stacks.extend(awaited.waker_stack);
            }
            if let Activity::Waiting(waiting) = thread.activity {
                ids.tasks.extend(waiting.task);
                ids.stacks.extend(waiting.stack);
                if let Woken::At { waker, .. } = waiting.woken {
                    ids.tasks.extend(waker);
                }
            }
        }
        ids.tasks.extend(self.tasks_in_calls().chain(self.requests.tasks()));
        self.async_tasks.add_referenced(&mut ids);
        self.pending_waits.all().for_each(|wait| ids.add_row(wait));
        ids
    }
}

fn open_wait(
    thread: &Thread,
    scanned_wait: Option<ScannedWait>,
    now: Nanos,
    throttling: bool,
) -> Option<Wait> {
    let Activity::Waiting(mut waiting) = thread.activity else { return None };
    let end = scanned_wait.and_then(|scanned_wait| scanned_wait.lost_at).unwrap_or(now);
    if let Some(scanned_wait) = scanned_wait {
        scanned_wait.inform(&mut waiting);
    }
    // The throttled share of the runnable time is known only when that time ends.
    let is_asleep =
        matches!(waiting.woken, Woken::NotYet) && waiting.blocked.state != State::Preempted;
    waiting.throttled =
        if is_asleep && throttling { ThrottledTime::Final(0) } else { ThrottledTime::Unknown };
    let mut row = waiting.row(
        thread.accounted_until,
        end - thread.accounted_until,
        None,
        thread.limit.as_ref(),
    )?;
    thread.awaited.iter().for_each(|awaited| awaited.describe(&mut row));
    Some(row)
}
