//! Creates each task's [`Thread`], and decides whether the task is in the scope.

use core::cell::Cell;

use aya_log_ebpf::debug;
use tracer_common::records::{Status, ThreadKey, Wake};
use tracer_common::settings::{ABSENT, MAX_HIERARCHIES, ScopeRoot};

use crate::kernel::{self, Object, Task, field, follow, setting};
use crate::out_of_scope;
use crate::storage::{Flag, Migrations, Paging, QuotaWait, Thread};

/// A cgroup that is nested deeper than this below a root of the scope is not recognized as inside
/// it.
const MAX_CGROUP_DEPTH: u32 = 32;

impl Thread {
    /// Returns `None` for the idle task and for tasks outside the recorder's PID namespace.
    #[inline(always)]
    pub fn of(task: Task) -> Option<&'static Self> {
        kernel::storage(task, None)
    }

    /// Creates the task's storage. That allocates memory, so no run-queue lock may be held.
    #[inline(always)]
    pub fn adopt(task: Task) -> Option<&'static Self> {
        let ids = task.ids()?;
        let initial = Self {
            key: ThreadKey::new(task.global_tid(), field!(task.0, task_start_time)),
            in_scope: Flag::new(false),
            stale: Flag::new(true),
            known: Flag::new(false),
            seen_state: Cell::new(Status::UNKNOWN),
            cgroups: Cell::new(task.cgroups().address()),
            credentials: Cell::new(0),
            switched_at: Cell::new(0),
            switches: Cell::new(0),
            lost_at: Cell::new(0),
            woken_at: Cell::new(0),
            waker: Cell::new(ThreadKey::NONE),
            wake_source: Cell::new(Wake::NONE),
            skipped: Flag::new(false),
            followed: Flag::new(false),
            known_in_scope: Flag::new(false),
            waited_long: Flag::new(true),
            switches_when_described: Cell::new(0),
            is_command: Flag::new(false),
            frozen: Flag::new(false),
            vain_searches: Cell::new(0),
            resumed_in: Cell::new(0),
            paging: Paging::new(),
            migrations: Migrations::new(task),
            lost_status: Cell::new(Status::plain(Status::UNKNOWN)),
            lost_cpu: Cell::new(0),
            lost_sp: Cell::new(0),
            off_cpu: Cell::new(0),
            timed_waits: Cell::new(0),
            left_at: Cell::new(0),
            ids: Cell::new(ids),
            process: task.process_key(),
            quota_wait: QuotaWait::new(),
            java_thread: Cell::new(0),
        };
        let thread = kernel::storage(task, Some(&initial));
        if thread.is_none() {
            debug!((), "no storage for thread {}", ids.tid);
            kernel::increment(&kernel::control()?.unadopted);
        }
        thread
    }

    #[inline(always)]
    pub fn is_recorder(&self) -> bool {
        self.ids.get().pid == setting!(recorder_pid)
    }

    /// Decides the scope again if the task has changed cgroup. The tracepoint for a move names only
    /// the leader, so the other threads must be checked this way.
    #[inline(always)]
    pub fn notice_move(&self, task: Task) {
        if self.has_moved(task) {
            self.decide_scope(task);
            self.stale.set(true);
        }
    }

    #[inline(always)]
    pub fn has_moved(&self, task: Task) -> bool {
        self.cgroups.get() != task.cgroups().address()
    }

    /// Returns whether the task is in scope, even after a move that has not been noticed yet. It
    /// changes nothing, so it is safe in an NMI.
    #[inline(always)]
    pub fn is_in_scope_now(&self, task: Task) -> bool {
        if self.has_moved(task) { self.belongs(task.cgroups()) } else { self.in_scope.get() }
    }

    /// Returns whether the thread would be in the scope with this `css_set`.
    #[inline(always)]
    pub fn belongs(&self, cgroups: Object) -> bool {
        setting!(all) != 0 || self.followed.get() || in_scope_cgroup(cgroups)
    }

    /// Marks the description as stale if the credentials have changed, since no tracepoint reports
    /// a change of user. An exec always changes them and is described at its end, so it is ignored
    /// here.
    #[inline(always)]
    pub fn notice_user(&self, task: Task) {
        if self.credentials.get() != follow!(task.0, task_real_cred).address()
            && !task.0.bit(setting!(layout.task_in_execve_bit))
        {
            self.stale.set(true);
        }
    }

    /// Sets `in_scope` from the task's current cgroups. A change discards what is known of its
    /// switches, and makes its description stale.
    #[inline(never)]
    pub fn decide_scope(&self, task: Task) {
        let cgroups = task.cgroups();
        self.cgroups.set(cgroups.address());
        let inside = self.belongs(cgroups);
        if inside != self.in_scope.get() {
            self.switches.set(0);
            self.wake_source.set(Wake::NONE);
            self.stale.set(true);
            self.quota_wait.forget();
            self.migrations.forget(task);
            self.in_scope.set(inside);
        }
        out_of_scope::forget(task);
    }

    /// Discards what is known of the thread's switches, after a time in which they were not
    /// observed. The recorder then gets a new description with its current status.
    #[inline(always)]
    pub fn forget_switches(&self, task: Task) {
        if self.seen_state.get() != Status::DEAD {
            self.seen_state.set(Status::UNKNOWN);
        }
        self.switches.set(0);
        self.switched_at.set(0);
        self.lost_at.set(0);
        self.lost_status.set(Status::plain(Status::UNKNOWN));
        self.wake_source.set(Wake::NONE);
        self.waited_long.set(true);
        self.quota_wait.forget();
        self.migrations.forget(task);
        if self.in_scope.get() {
            self.stale.set(true);
        }
    }

    /// Notes that the recorder was not told of a switch.
    #[inline(always)]
    pub fn note_lost_switch(&self, ts: u64, skipped: bool) {
        if self.lost_at.get() == 0 {
            self.lost_at.set(ts);
            self.skipped.set(skipped);
        }
    }

    /// Returns the pending wakeup, with its time relative to `ts`.
    #[inline(always)]
    pub fn wake(&self, ts: u64) -> Wake {
        Wake::new(self.wake_source.get(), ts.saturating_sub(self.woken_at.get()))
    }
}

/// Returns the `kernfs_node` of a task's cgroup in one of the hierarchies of the settings.
#[inline(always)]
pub fn cgroup_node(cgroups: Object, hierarchy: usize) -> Option<Object> {
    let offset = setting!(hierarchies[hierarchy % MAX_HIERARCHIES]);
    if offset == ABSENT {
        return None;
    }
    let mut cgroup = cgroups.follow(offset);
    if offset != setting!(layout.css_set_default) {
        cgroup = follow!(cgroup, css_cgroup);
    }
    Some(follow!(cgroup, cgroup_kn))
}

#[inline(always)]
fn in_scope_cgroup(cgroups: Object) -> bool {
    for hierarchy in 0..MAX_HIERARCHIES {
        if hierarchy >= setting!(scope_hierarchies) as usize {
            break;
        }
        let Some(node) = cgroup_node(cgroups, hierarchy) else { break };
        if is_below_root(node, hierarchy as u64) {
            return true;
        }
    }
    false
}

/// Returns whether a cgroup of any hierarchy may be in the scope. The answer can be a false
/// positive, because the same id can mean another cgroup in the scope's hierarchies.
#[inline(always)]
pub fn may_be_in_scope(cgroup: Object) -> bool {
    let mut spaces = 0..MAX_HIERARCHIES as u32;
    spaces.any(|space| {
        space < setting!(scope_hierarchies)
            && is_below_root(follow!(cgroup, cgroup_kn), space.into())
    })
}

/// Returns whether the cgroup with this `kernfs_node` is a root of the scope, or lies below one.
#[inline(always)]
pub fn is_below_root(mut node: Object, space: u64) -> bool {
    for _ in 0..MAX_CGROUP_DEPTH {
        if kernel::is_scope_root(ScopeRoot { id: field!(node, kernfs_id), space }) {
            return true;
        }
        node = follow!(node, kernfs_parent);
        if node.is_null() {
            break;
        }
    }
    false
}

impl Migrations {
    #[inline(always)]
    pub fn new(task: Task) -> Self {
        Self {
            before: Cell::new(task.migrations()),
            seen: Cell::new(0),
            first_cpu: Cell::new(0),
            last_at: Cell::new(0),
        }
    }

    #[inline(always)]
    pub fn forget(&self, task: Task) {
        self.before.set(task.migrations());
        self.seen.set(0);
    }
}
