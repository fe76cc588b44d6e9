//! What a wait for memory was for, and whose limit caused it.

use crate::Task;
use crate::totals::owner;
use tracer_format::schema::{Name, Wait, WaitReason};

/// A cgroup that was at its memory limit.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct MemoryLimit {
    pub cgroup: Name,
    /// The container or pod that the cgroup belongs to, or else the cgroup's path.
    pub owner: Name,
}

impl MemoryLimit {
    /// `task` is one that the limit applies to.
    pub(crate) fn of(task: &Task, cgroup: Name) -> Self {
        // Under cgroup v1 a container can have another path for its memory than for its CPU.
        let by_id = || {
            let (container, name) = (task.container.as_ref()?, cgroup.rsplit('/').next()?);
            container.ids.iter().any(|id| name.contains(&**id)).then(|| container.label.clone())
        };
        let owner = owner(task, &cgroup).or_else(by_id).unwrap_or_else(|| cgroup.clone());
        Self { cgroup, owner }
    }

    /// Returns the words that follow what a thread did for lack of memory.
    pub fn phrase(limit: Option<&Self>) -> String {
        limit.map_or("for lack of memory".into(), |it| {
            format!("under the memory limit of {}", it.owner)
        })
    }
}

/// What memory made a thread do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lack {
    Evicted,
    Swap,
    Reclaim,
    Throttled,
    Other,
    /// It read a page that is not known to have been in memory before.
    MajorFault,
}

impl Lack {
    pub(crate) fn of(wait: &Wait) -> Option<Self> {
        Some(match (wait.reason?, wait.detail.as_deref()) {
            (WaitReason::PageFault, Some("major_fault")) => Self::MajorFault,
            (WaitReason::Memory, Some("thrashing" | "refault")) => Self::Evicted,
            (WaitReason::Memory, Some("swap")) => Self::Swap,
            (WaitReason::Memory, Some("reclaim")) => Self::Reclaim,
            (WaitReason::Memory, Some("memory_high")) => Self::Throttled,
            (WaitReason::Memory, _) => Self::Other,
            _ => return None,
        })
    }

    /// Returns words that follow "was".
    pub fn label(self) -> &'static str {
        match self {
            Self::Evicted => "rereading evicted pages",
            Self::Swap => "waiting on swap",
            Self::Reclaim => "reclaiming pages",
            Self::Throttled => "throttled",
            Self::Other => "waiting",
            Self::MajorFault => "waiting in a major page fault",
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shortage {
    pub lack: Lack,
    pub limit: Option<MemoryLimit>,
}

impl Shortage {
    /// The limit is named only if the `task` that waited is given.
    pub(crate) fn of(wait: &Wait, task: Option<&Task>) -> Option<Self> {
        let lack = Lack::of(wait)?;
        let limit = task.zip(wait.limit_cgroup.clone());
        Some(Self { lack, limit: limit.map(|(task, cgroup)| MemoryLimit::of(task, cgroup)) })
    }

    pub(crate) fn label(&self) -> String {
        match self.lack {
            Lack::MajorFault => self.lack.label().into(),
            lack => format!("{} {}", lack.label(), MemoryLimit::phrase(self.limit.as_ref())),
        }
    }
}
