//! The changes to the scope that another thread passes to the capture thread.

use crate::kernel::cgroups::Cgroup;

/// What the thread that follows containers has to tell the capture thread.
#[derive(Default)]
pub(super) struct CgroupUpdates {
    pub added: Vec<ScopeAddition>,
    /// Tasks may have run unrecorded from this time until the capture thread handles these updates.
    pub missed_since: Option<u64>,
    /// Every cgroup created up to this time has been handled, except for those covered by
    /// `unresolved_since`.
    pub handled_until: u64,
    /// The earliest time from which it is still undecided whether some cgroup belongs in the scope.
    pub unresolved_since: Option<u64>,
}

/// A cgroup to add to the scope.
pub struct ScopeAddition {
    pub cgroup: Cgroup,
    /// The cgroup's name is a container's id, and matches under any parent. The id is known before
    /// the place where the cgroup will be created.
    pub anywhere: bool,
    /// No task ran in the cgroup before this time.
    pub since: u64,
}
