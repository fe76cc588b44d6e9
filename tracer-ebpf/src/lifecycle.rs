//! Records forks, execs, exits, renames and moves between cgroups.

use tracer_common::records::{
    self, Exec, Exit, MAX_ARGV, MAX_FILENAME, Rename, Status, class, kind,
};

use crate::kernel::{
    self, Bytes, Object, Program, SharedWord, Task, at_most, field, follow, setting,
};
use crate::on_cpu::OnCpuSpan;
use crate::storage::Thread;
use crate::{calls, counters, describe, new_programs, ring, runtimes, thread};

const SIGNAL_GROUP_EXIT: u32 = 0x4;

#[inline(always)]
pub fn forked(child: Task) {
    if !ring::recording() {
        return;
    }
    let Some(thread) = Thread::adopt(child) else { return };
    if ring::wants(class::SCHED) {
        thread.seen_state.set(Status::RUNNABLE);
    }
    let current = Task::current();
    if let Some(creator) = Thread::of(current) {
        creator.notice_move(current);
        thread.followed.set(creator.followed.get());
    }
    thread.decide_scope(child);
    if !thread.in_scope.get() {
        return;
    }
    let creator = describe::ensure_described(current, Program::Fork);
    if let Some(description) = kernel::description(Program::Fork) {
        description.task.creator = creator;
        describe::send(child, thread, records::Task::FORKED, kernel::now(), Program::Fork);
    }
}

#[inline(always)]
pub fn execed(task: Task, binprm: Object) {
    let (true, Some(thread)) = (ring::recording(), Thread::of(task)) else { return };
    calls::sender::release(task, thread);
    let ts = kernel::now();
    // A thread that execs takes over its leader's id.
    if let Some(ids) = task.ids() {
        thread.ids.set(ids);
    }
    let before = OnCpuSpan::of(task, thread);
    thread.notice_move(task);
    if thread.is_command.get() && setting!(follow_command) != 0 {
        thread.followed.set(true);
        thread.decide_scope(task);
    }
    counters::split(ts, task, thread, before);
    if thread.in_scope.get()
        && (thread.ids.get().ns_pid == 1 || runtimes::is_starting(task))
        && let Some(control) = kernel::control()
    {
        control.hurried_at.write(ts);
    }
    if (thread.known.get() || thread.in_scope.get())
        && describe::send(task, thread, records::Task::EXECED, ts, Program::Exec)
        && thread.in_scope.get()
    {
        send_arguments(task, thread, binprm, ts);
        new_programs::note(binprm, thread.ids.get().pid, ts);
    }
}

/// Sends the file name and the arguments. The exec has just written them to the new stack, so their
/// pages are resident.
#[inline(always)]
fn send_arguments(task: Task, thread: &Thread, binprm: Object, ts: u64) {
    let Some(buffer) = kernel::exec_buffer() else { return };
    buffer.exec = Exec { ts, kind: kind::EXEC, truncated: 0, filename_len: 0, key: thread.key };
    // Where the kernel refuses kernel reads, aya also replaces the helper for user reads with one
    // that is refused.
    if setting!(read_kernel) == 0 {
        ring::send_or_lose(class::LIFECYCLE, ts, Bytes::of(&buffer.exec));
        return;
    }
    let filename = &mut buffer.text[..MAX_FILENAME];
    let with_nul = kernel::read_user_string(filename, field!(binprm, binprm_exec));
    let filename_len = at_most::<MAX_FILENAME>(with_nul.saturating_sub(1));
    buffer.exec.filename_len = filename_len as u16;
    let bare = size_of::<Exec>() + filename_len;

    if setting!(argv) != 0 {
        let mm = follow!(task.0, task_mm);
        let (start, end): (u64, u64) = (field!(mm, mm_arg_start), field!(mm, mm_arg_end));
        let whole = end.wrapping_sub(start) as usize;
        let len = at_most::<MAX_ARGV>(whole);
        buffer.exec.truncated = (whole > MAX_ARGV).into();
        if kernel::read_user(&mut buffer.text[filename_len..filename_len + len], start)
            && ring::send(class::LIFECYCLE, ts, Bytes::prefix(buffer, bare + len))
        {
            return;
        }
        buffer.exec.truncated = 1;
    }
    ring::send_or_lose(class::LIFECYCLE, ts, Bytes::prefix(buffer, bare));
}

#[inline(always)]
pub fn exiting(task: Task) {
    let (true, Some(thread)) = (ring::recording(), Thread::of(task)) else { return };
    if thread.has_moved(task) {
        thread.notice_move(task);
        describe::refresh(task, thread, false, Program::Exit);
    }
    if !thread.in_scope.get() {
        return;
    }
    calls::sender::release(task, thread);
    // The time is read before `live`, so that the process's exit record with the latest time is
    // sure to find no thread alive.
    let ts = kernel::now();
    if !thread.known.get() {
        return ring::lose(class::LIFECYCLE, ts, false);
    }
    let (signal, leader) = (follow!(task.0, task_signal), task.leader());
    let alive: u32 = field!(signal, signal_live);
    let flags: u32 = field!(signal, signal_flags);
    let mut other_threads_cpu: u64 = field!(signal, signal_runtime);
    if leader.global_tid() != task.global_tid() {
        let leader_cpu: u64 = field!(leader.0, task_runtime);
        other_threads_cpu += leader_cpu;
    }
    let exit = Exit {
        ts,
        kind: kind::EXIT,
        none_alive: (alive == 0).into(),
        _pad: [0; 2],
        key: thread.key,
        status: field!(task.0, task_exit_code),
        // This is the same choice as in `wait_task_zombie`.
        process_status: if flags & SIGNAL_GROUP_EXIT != 0 {
            field!(signal, signal_exit_code)
        } else {
            field!(leader.0, task_exit_code)
        },
        cpu_time: field!(task.0, task_runtime),
        other_threads_cpu,
        max_rss_pages: field!(signal, signal_maxrss),
    };
    ring::send_or_lose(class::LIFECYCLE, ts, Bytes::of(&exit));
}

/// Records a new name. The tracepoint fires before the task's name is overwritten.
#[inline(always)]
pub fn renaming(task: Task, name: u64) {
    let (true, Some(thread)) = (ring::recording(), Thread::of(task)) else { return };
    // The description at the end of an exec has the new name.
    if !thread.known.get() || task.0.bit(setting!(layout.task_in_execve_bit)) {
        return;
    }
    if setting!(read_kernel) != 0 {
        let ts = kernel::now();
        counters::split(ts, task, thread, OnCpuSpan::of(task, thread));
        let mut rename =
            Rename { ts, kind: kind::RENAME, _pad: [0; 3], key: thread.key, comm: [0; 16] };
        kernel::read_kernel_string(&mut rename.comm, name);
        if ring::send_or_lose(class::LIFECYCLE, ts, Bytes::of(&rename)) {
            return;
        }
    }
    thread.stale.set(true);
}

#[inline(always)]
pub fn moved(to: Object, task: Task, whole_process: bool) {
    let (true, Some(thread)) = (ring::recording(), Thread::of(task)) else { return };
    let ts = kernel::now();
    let (before, was_in_scope) = (OnCpuSpan::of(task, thread), thread.in_scope.get());
    thread.decide_scope(task);
    counters::split(ts, task, thread, before);
    let threads: u32 = field!(follow!(task.0, task_signal), signal_threads);
    let alive = thread.seen_state.get() != Status::DEAD && !task.is_zombie();
    if alive && (thread.known.get() || thread.in_scope.get()) {
        let cause = if whole_process { records::Task::GROUP_MOVED } else { records::Task::MOVED };
        describe::send(task, thread, cause, ts, Program::Move);
    }
    // The process's other threads notice the move at their next switch or wakeup, but some never
    // have one, so a task scan must find them.
    if let (true, Some(control)) = (
        whole_process && threads > 1 && (was_in_scope != thread.in_scope.get() || !alive),
        kernel::control(),
    ) {
        // A leader that has exited stays in its old cgroup, so no record can report when the other
        // threads moved.
        if !alive && control.leaderless_move_at.read() == 0 && thread::may_be_in_scope(to) {
            control.leaderless_move_at.write(ts);
        }
        // A plain store is enough, even on arm64. The kernel moved the threads under
        // `css_set_lock`, and has taken another lock for this tracepoint since releasing that one,
        // which orders the move before this store.
        control.task_scan_wanted.write(1);
        ring::send_wakeup(ts);
    }
}
