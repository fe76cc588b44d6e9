//! Sends a thread's description: its ids, name, user and cgroup. This happens once, and again when
//! any of them changes. All other records identify the thread only by its key.

use tracer_common::records::{self, MAX_CGROUP_PATH, Status, ThreadKey, class, kind};
use tracer_common::settings::MAX_HIERARCHIES;

use crate::kernel::{self, Bytes, Description, Program, Task, at_most, field, follow, setting};
use crate::storage::Thread;
use crate::{disks, freezer, ring, thread};

/// The maximum depth of a cgroup path. The recorder looks up a deeper one itself. Each level costs
/// the verifier time at every start.
const MAX_PATH_DEPTH: u32 = 12;

/// Sends a description if the recorder's is outdated. A thread that has none gets one if it is in
/// the scope, or is about to be `named` in a record.
#[inline(always)]
pub fn refresh(task: Task, thread: &Thread, named: bool, program: Program) {
    // `stale` alone is not enough for an unknown thread: a task scan clears it a moment before its
    // description is sent.
    let due = if thread.known.get() { thread.stale.get() } else { named || thread.in_scope.get() };
    if due {
        send(task, thread, records::Task::DISCOVERED, kernel::now(), program);
    }
}

/// Returns the key by which records refer to a task, and first describes the task if needed and if
/// the ring has space.
#[inline(always)]
pub fn ensure_described(task: Task, program: Program) -> ThreadKey {
    let Some(thread) = Thread::of(task) else { return ThreadKey::OUTSIDE };
    refresh(task, thread, true, program);
    thread.key
}

/// Sends a description. If it does not fit, the thread stays stale and a later event tries again.
#[inline(never)]
pub fn send(task: Task, thread: &Thread, cause: u8, ts: u64, program: Program) -> bool {
    let Some(description) = kernel::description(program) else { return false };
    description.task.ts = ts;
    description.task.cause = cause;
    fill(task, thread, description);
    let sent = ring::send(class::LIFECYCLE, ts, bytes(description));
    if !sent && cause != records::Task::DISCOVERED {
        ring::lose(class::LIFECYCLE, ts, false);
    }
    note_sent(thread, description, sent);
    sent
}

/// Notes in the thread's storage whether the description from [`fill`] was sent.
#[inline(always)]
pub fn note_sent(thread: &Thread, description: &Description, sent: bool) {
    if sent {
        let in_scope = description.task.flags & records::Task::IN_SCOPE != 0;
        // A description that changes the scope already reports all that matters about earlier
        // losses.
        if !(in_scope && thread.known_in_scope.get()) {
            thread.lost_at.set(0);
        }
        thread.known_in_scope.set(in_scope);
        thread.known.set(true);
    } else {
        thread.stale.set(true);
        // The thread's switches must be recorded, or counted as lost, until the recorder knows that
        // it left the scope.
        if thread.known_in_scope.get() && !thread.in_scope.get() {
            thread.in_scope.set(true);
            thread.cgroups.set(0);
        }
    }
}

#[inline(always)]
pub fn bytes(description: &Description) -> Bytes {
    let cgroup_len = at_most::<MAX_CGROUP_PATH>(description.cgroup_len);
    Bytes::prefix(description, size_of::<records::Task>() + cgroup_len)
}

/// Fills in everything but the time and the cause.
#[inline(never)]
pub fn fill(task: Task, thread: &Thread, description: &mut Description) {
    // The flag is cleared first, so that a change made on another CPU in the meantime sets it
    // again.
    thread.stale.set(false);
    let record = &mut description.task;
    record.kind = kind::TASK;
    record.flags = 0;
    if thread.in_scope.get() {
        record.flags |= records::Task::IN_SCOPE;
    }
    if task.is_kernel_thread() {
        record.flags |= records::Task::KERNEL_THREAD;
    }
    let threads: u32 = field!(follow!(task.0, task_signal), signal_threads);
    if threads > 1 {
        record.flags |= records::Task::HAS_THREADS;
    }
    record.key = thread.key;
    let credentials = follow!(task.0, task_real_cred);
    thread.credentials.set(credentials.address());
    // Where the kernel's types mark a pointer as `__rcu`, the verifier requires a test for null.
    record.uid = if credentials.is_null() { u32::MAX } else { field!(credentials, cred_uid) };
    record.process = thread.process;
    record.parent = task.parent().process_key();
    record.ids = thread.ids.get();
    for (index, part) in record.comm.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        *part = task.name_part(index as u32);
    }
    thread.switches_when_described.set(task.switches());
    record.status = status(task, thread);
    freezer::described(task, thread);
    record.cpu = field!(task.0, task_cpu);
    record.start_stack = field!(follow!(task.0, task_mm), mm_start_stack);
    record.dead_threads_cpu = field!(follow!(task.0, task_signal), signal_runtime);
    record.lost_at = thread.lost_at.get();
    if !copy_cgroup(task, description) {
        description.task.flags |= records::Task::NO_CGROUP;
        description.cgroup_len = 0;
    }
    if thread.in_scope.get() {
        disks::note_scope(task);
    }
}

#[inline(always)]
fn status(task: Task, thread: &Thread) -> Status {
    // `on_cpu` lags behind the tracepoint, so it is trusted only for a thread never seen to switch.
    let running = match thread.seen_state.get() {
        Status::UNKNOWN => task.is_on_cpu(),
        state => state == Status::RUNNING,
    };
    if running { Status::plain(Status::RUNNING) } else { task.status(task.state()) }
}

#[inline(always)]
fn copy_cgroup(task: Task, description: &mut Description) -> bool {
    description.cgroup_len = 0;
    if setting!(read_kernel) == 0 {
        return false;
    }
    let cgroups = task.cgroups();
    let below_root = |hierarchy| {
        thread::cgroup_node(cgroups, hierarchy)
            .filter(|node| !follow!(node, kernfs_parent).is_null())
    };
    let Some(mut node) = (0..MAX_HIERARCHIES).find_map(below_root) else { return true };
    for _ in 0..MAX_PATH_DEPTH {
        let parent = follow!(node, kernfs_parent);
        if parent.is_null() {
            return description.cgroup_len <= MAX_CGROUP_PATH;
        }
        // The length lives in the map, where the verifier does not track each value it can take.
        let len = at_most::<MAX_CGROUP_PATH>(kernel::read_opaque(&description.cgroup_len));
        let name = &mut description.cgroup[len..len + 256];
        description.cgroup_len = len + kernel::read_kernel_string(name, field!(node, kernfs_name));
        node = parent;
    }
    false
}
