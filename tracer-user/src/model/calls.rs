//! The rows of `calls`.

use super::call_stack::{CallIds, OpenCall};
use super::{Config, Model, Phase};
use crate::records::{self, CallsLost, ThreadKey};
use crate::schema::{Call, Class, Ended, Rows};

/// Makes the row of a call that was not seen to end; the caller fills in the rest if it was.
struct Writer<'a> {
    config: &'a Config,
    ids: &'a mut CallIds,
    rows: &'a mut Rows,
}

impl Writer<'_> {
    fn write(&mut self, call: OpenCall, ended: Ended) -> Option<&mut Call> {
        let (function, module) = self.config.functions.get(usize::from(call.function))?.clone();
        self.rows.calls.push(Call {
            call_id: self.ids.next(),
            ts: call.ts,
            dur: None,
            task_id: call.task,
            end_task_id: None,
            goroutine: None,
            function,
            module,
            depth: call.depth,
            ended,
            cpu_dur: None,
            args: None,
            retval: None,
        });
        self.rows.calls.last_mut()
    }

    fn unfinished(&mut self) -> impl FnMut(OpenCall, Ended) {
        |call, ended| _ = self.write(call, ended)
    }
}

impl Model {
    pub(super) fn call(&mut self, record: &records::Call) {
        let thread = self.registry.in_scope_mut(record.key).filter(|_| self.phase != Phase::Before);
        let Some((task, thread)) = thread.and_then(|thread| Some((thread.task?, thread))) else {
            return;
        };
        let mut writer =
            Writer { config: &self.config, ids: &mut self.call_ids, rows: &mut self.rows };
        let (function, sp, cpu_clock) = (record.function, record.sp, thread.cpu_clock(self.now));
        let here = OpenCall { function, sp, ts: self.now, task, depth: None, cpu_clock };
        if record.role == records::Call::ENTRY {
            return thread.calls.enter(here, writer.unfinished());
        }

        let Some(call) = thread.calls.leave(function, sp, writer.unfinished()) else {
            // It was entered before the thread came into sight, which is where its row is cut.
            let ts = thread.since.max(thread.calls.lost_at).max(self.start);
            if let Some(row) = writer.write(OpenCall { ts, ..here }, Ended::Cut) {
                row.end_task_id = Some(task);
            }
            return;
        };
        let returned = record.role == records::Call::RETURN;
        let Some(row) = writer.write(call, if returned { Ended::Return } else { Ended::TailCall })
        else {
            return;
        };
        (row.dur, row.end_task_id) = (Some(self.now - call.ts), Some(task));
        row.retval = returned.then_some(record.retval as i64);
        let clocks =
            call.cpu_clock.zip(cpu_clock).filter(|((_, before), (_, after))| before == after);
        row.cpu_dur = clocks.map(|((entry, _), (exit, _))| exit - entry);
    }

    pub(super) fn calls_lost(&mut self, lost: &CallsLost) {
        let Some(thread) = self.registry.in_scope_mut(lost.key) else { return };
        let mut writer =
            Writer { config: &self.config, ids: &mut self.call_ids, rows: &mut self.rows };
        thread.calls.lose(lost.highest_sp, self.now, writer.unfinished());
    }

    pub(super) fn end_calls(&mut self, key: ThreadKey, how: Ended) {
        let Some(thread) = self.registry.in_scope_mut(key) else { return };
        let mut writer =
            Writer { config: &self.config, ids: &mut self.call_ids, rows: &mut self.rows };
        // The thread has had no chance to say that its return was among the lost.
        thread.calls.end_all(how, |call, ended| {
            let maybe_lost = self.losses.any_since(Class::Calls, call.ts);
            writer.write(call, if maybe_lost { Ended::Cut } else { ended });
        });
    }
}
