//! Handles the end of a thread: its exit, and a little later its last switch.

use tracer_format::schema::{AsyncState, Class, Ended, Exit, Nanos, State};

use crate::model::Model;
use crate::model::state::PendingExit;
use crate::records::{self, LastSwitch, ThreadKey};

impl Model {
    pub(in crate::model) fn exit(&mut self, exit: &records::Exit) {
        self.end_calls(exit.key, Ended::Unwound);
        self.end_carrier(exit.key, AsyncState::Exited);
        let Some(thread) = self.registry.in_scope_mut(exit.key) else { return };
        thread.exited = true;
        let (Some(task_id), key) = (thread.task, thread.process) else { return };
        let Some(process) = self.registry.processes.get_mut(&key) else { return };

        // Threads that exit together can each find no other alive. The last one recorded reports
        // the exit of the process, unless its record may have been lost.
        let mut threads = process.threads.iter().filter_map(|key| self.registry.threads.get(key));
        let process_exit = exit.none_alive != 0
            && !process.exit_reported
            && (threads.all(|thread| thread.exited || !thread.in_scope)
                || self.losses.any_since(Class::Lifecycle, process.known_since));
        process.exit_reported |= process_exit;
        process.exited_cpu += exit.cpu_time as Nanos;

        let status = (if process_exit { exit.process_status } else { exit.status }) as i32;
        let signal = Some(status & 0x7f).filter(|&signal| signal != 0);
        let max_rss = Some((exit.max_rss_pages * self.config.page_size) as i64);
        let row = Exit {
            ts: self.now,
            task_id,
            code: signal.is_none().then_some(status >> 8 & 0xff),
            signal,
            thread_cpu_dur: Some(exit.cpu_time as Nanos),
            process_exit,
            process_cpu_dur: None,
            max_rss: max_rss.filter(|&bytes| process_exit && bytes > 0),
        };
        if let Some(thread) = self.registry.in_scope_mut(exit.key) {
            thread.exit =
                Some(PendingExit { row, other_threads_cpu: exit.other_threads_cpu as Nanos });
        }
    }

    pub(in crate::model) fn last_switch(&mut self, gone: &LastSwitch) {
        self.end_thread(gone.key, self.past(gone.lost_at), Some(gone.cpu_time as Nanos));
    }

    /// Ends a thread that no longer exists. If its last switch was recorded, nothing is open.
    /// Otherwise its run or wait ends at `lost_at`, when the kernel lost track of it.
    pub(in crate::model) fn end_thread(
        &mut self,
        key: ThreadKey,
        lost_at: Nanos,
        cpu_time: Option<Nanos>,
    ) {
        self.write_exit(key, cpu_time);
        self.end_calls(key, Ended::Unknown);
        self.end_carrier(key, AsyncState::Unknown);
        if let Some(thread) = self.registry.in_scope_mut(key) {
            thread.interrupt(lost_at, State::Unknown, &mut self.cpus, &mut self.rows);
        }
        let process = self.registry.threads.get(&key).map(|thread| thread.process);
        if let Some(process) = process.and_then(|it| self.registry.processes.get_mut(&it)) {
            process.title.thread_left_at = self.now;
        }
        self.registry.mark_dead(key);
    }

    /// Adds the rows of the exits whose last switch has not come by the time of a flush.
    pub(in crate::model) fn flush_exits(&mut self) {
        let pending = self.registry.threads.values().filter(|thread| thread.exit.is_some());
        for key in pending.map(|thread| thread.key).collect::<Vec<_>>() {
            self.write_exit(key, None);
        }
    }

    fn write_exit(&mut self, key: ThreadKey, cpu_time: Option<Nanos>) {
        let Some(thread) = self.registry.threads.get_mut(&key) else { return };
        let Some(PendingExit { mut row, other_threads_cpu }) = thread.exit.take() else { return };
        let at_exit = row.thread_cpu_dur.unwrap_or(0);
        let cpu_time = cpu_time.unwrap_or(at_exit);
        row.thread_cpu_dur = Some(cpu_time);
        if let Some(process) = self.registry.processes.get_mut(&thread.process) {
            process.exited_cpu += cpu_time - at_exit;
            // The kernel's sum misses threads that are not released yet, and the model's misses
            // unseen exits.
            let total = process.exited_cpu.max(other_threads_cpu + cpu_time);
            row.process_cpu_dur = row.process_exit.then_some(total);
        }
        self.rows.exits.push(row);
    }
}
