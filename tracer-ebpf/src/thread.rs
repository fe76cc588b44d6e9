//! What is kept for each task of the recorder's PID namespace, and whether it is in scope.

use core::cell::Cell;

use aya_log_ebpf::debug;
use tracer_common::records::{Ids, ProcessKey, Status, ThreadKey, Wake};
use tracer_common::settings::{ABSENT, MAX_HIERARCHIES, ScopeRoot};

use crate::kernel::{self, Object, Task, field, follow, setting};
use crate::out_of_scope;
use crate::queueing::Migrations;
use crate::throttling::holds::Hold;

/// Groups nested deeper than this below a root of the scope are not found to be inside it.
const MAX_CGROUP_DEPTH: u32 = 32;

/// A truth value that the compiler cannot assume to be 0 or 1, alone in its byte so that CPUs which
/// set different ones do not race.
#[repr(transparent)]
pub struct Flag(Cell<u8>);

impl Flag {
    const fn new(value: bool) -> Self {
        Self(Cell::new(value as u8))
    }

    #[inline(always)]
    pub fn get(&self) -> bool {
        self.0.get() != 0
    }

    #[inline(always)]
    pub fn set(&self, value: bool) {
        self.0.set(value.into());
    }
}

/// What every switch needs comes first.
#[repr(C)]
pub struct Thread {
    pub key: ThreadKey,
    pub in_scope: Flag,
    /// The recorder has no current description of it.
    pub stale: Flag,
    /// The recorder has had a description of it.
    pub known: Flag,
    /// One of [`Status`]'s states as of its latest switch, in scope or not.
    pub seen_state: Cell<u8>,
    /// The address of the `css_set` that `in_scope` was decided by.
    pub cgroups: Cell<u64>,
    /// The address of the credentials that it was last described with.
    pub credentials: Cell<u64>,
    pub switched_at: Cell<u64>,
    /// The kernel's own count of its switches, at the latest one recorded; 0 if there was none.
    pub switches: Cell<u64>,
    /// When the first switch that the recorder has not been told about was lost, or 0.
    pub lost_at: Cell<u64>,
    pub woken_at: Cell<u64>,
    pub waker: Cell<ThreadKey>,
    pub wake_source: Cell<u8>,
    /// No count of losses includes the one at `lost_at`.
    pub skipped: Flag,
    /// It is in scope wherever it goes, and so are its children.
    pub followed: Flag,
    /// What the recorder was last told of `in_scope`.
    pub known_in_scope: Flag,
    /// Its latest wait was long enough for a stack, or it has had none yet.
    pub waited_long: Flag,
    /// It is the recorder's child.
    pub is_command: Flag,
    /// The recorder may take it for frozen where it lies.
    pub frozen: Flag,
    pub migrations: Migrations,
    /// Since the latest switch that was lost, and the CPU of that switch.
    pub lost_status: Cell<Status>,
    pub lost_cpu: Cell<u32>,
    /// The highest stack pointer among calls lost since the last one recorded, or 0.
    pub lost_sp: Cell<u64>,
    /// With probes: the sum and the number of the waits whose beginning and end were both seen.
    pub off_cpu: Cell<u64>,
    pub timed_waits: Cell<u64>,
    /// With probes: when it left a CPU by the scheduler's clock, or 0 once it was seen to get one.
    pub left_at: Cell<u64>,
    pub switches_when_described: Cell<u64>,
    /// Kept here because a task has lost them by its last switch.
    pub ids: Cell<Ids>,
    pub process: ProcessKey,
    pub hold: Hold,
}

impl Thread {
    /// `None` for the idle task and for tasks outside the recorder's PID namespace.
    #[inline(always)]
    pub fn of(task: Task) -> Option<&'static Self> {
        kernel::storage(task, None)
    }

    /// Makes the task's storage. That allocates, so no run-queue lock may be held.
    #[inline(always)]
    pub fn adopt(task: Task) -> Option<&'static Self> {
        let ids = task.ids()?;
        let initial = Self {
            key: ThreadKey::new(task.global_tid(), field!(task.0, task_start_time)),
            in_scope: Flag::new(false),
            stale: Flag::new(true),
            known: Flag::new(false),
            seen_state: Cell::new(Status::UNKNOWN),
            cgroups: Cell::new(cgroups(task).address()),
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
            migrations: Migrations::new(task),
            lost_status: Cell::new(Status::plain(Status::UNKNOWN)),
            lost_cpu: Cell::new(0),
            lost_sp: Cell::new(0),
            off_cpu: Cell::new(0),
            timed_waits: Cell::new(0),
            left_at: Cell::new(0),
            ids: Cell::new(ids),
            process: task.process_key(),
            hold: Hold::new(),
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

    /// The tracepoint for a move names only the leader, so other threads find out for themselves.
    #[inline(always)]
    pub fn notice_move(&self, task: Task) {
        if self.has_moved(task) {
            self.decide_scope(task);
            self.stale.set(true);
        }
    }

    #[inline(always)]
    pub fn has_moved(&self, task: Task) -> bool {
        self.cgroups.get() != cgroups(task).address()
    }

    /// Also after a move that it has not noticed. It changes nothing, so an NMI may ask.
    #[inline(always)]
    pub fn is_in_scope_now(&self, task: Task) -> bool {
        if self.has_moved(task) { self.belongs(cgroups(task)) } else { self.in_scope.get() }
    }

    #[inline(always)]
    pub fn belongs(&self, cgroups: Object) -> bool {
        setting!(all) != 0 || self.followed.get() || in_scope_cgroup(cgroups)
    }

    /// No tracepoint tells of a change of user. An exec always makes one, and is described at its end.
    #[inline(always)]
    pub fn notice_user(&self, task: Task) {
        if self.credentials.get() != follow!(task.0, task_real_cred).address()
            && !task.0.bit(setting!(layout.task_in_execve_bit))
        {
            self.stale.set(true);
        }
    }

    #[inline(never)]
    pub fn decide_scope(&self, task: Task) {
        let cgroups = cgroups(task);
        self.cgroups.set(cgroups.address());
        let inside = self.belongs(cgroups);
        if inside != self.in_scope.get() {
            self.switches.set(0);
            self.wake_source.set(Wake::NONE);
            self.stale.set(true);
            self.hold.forget();
            self.migrations.forget(task);
            self.in_scope.set(inside);
        }
        out_of_scope::forget(task);
    }

    /// Its switches have gone unseen for a while. The recorder is told anew what it is doing.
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
        self.hold.forget();
        self.migrations.forget(task);
        if self.in_scope.get() {
            self.stale.set(true);
        }
    }

    /// Notes that the recorder was not told of a switch.
    #[inline(always)]
    pub fn touch_by_loss(&self, ts: u64, skipped: bool) {
        if self.lost_at.get() == 0 {
            self.lost_at.set(ts);
            self.skipped.set(skipped);
        }
    }

    /// The pending wakeup, as seen from `ts`.
    #[inline(always)]
    pub fn wake(&self, ts: u64) -> Wake {
        Wake::new(self.wake_source.get(), ts.saturating_sub(self.woken_at.get()))
    }
}

#[inline(always)]
pub fn cgroups(task: Task) -> Object {
    follow!(task.0, task_cgroups)
}

/// The `kernfs_node` of a task's group in one of the hierarchies of the settings.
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

/// For a group of any hierarchy, though its id may mean another group in those of the scope.
#[inline(always)]
pub fn may_be_in_scope(cgroup: Object) -> bool {
    let mut spaces = 0..MAX_HIERARCHIES as u32;
    spaces.any(|space| {
        space < setting!(scope_hierarchies)
            && is_below_root(follow!(cgroup, cgroup_kn), space.into())
    })
}

/// Whether the group with this `kernfs_node` is a root of the scope, or lies below one.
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
