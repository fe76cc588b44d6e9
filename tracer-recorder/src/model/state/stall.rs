//! What a wait's row says if memory was its cause.

use std::sync::LazyLock;

use tracer_format::schema::{Name, Wait, WaitReason};

use crate::records::stall;

/// The value that stands for a major fault beside those of [`stall`], which has no such record.
pub const MAJOR_FAULT: u8 = 8;

/// The values of `waits.detail`, by stall.
static DETAILS: LazyLock<[Option<Name>; 9]> = LazyLock::new(|| {
    let details = [
        (stall::RECLAIM, "reclaim"),
        (stall::THRASHING, "thrashing"),
        (stall::REFAULT, "refault"),
        (stall::SWAP, "swap"),
        (stall::PENALTY, "memory_high"),
        (stall::DIRTY_PAGES, "dirty_pages"),
        (MAJOR_FAULT, "major_fault"),
    ];
    std::array::from_fn(|at| {
        details.iter().find(|it| usize::from(it.0) == at).map(|it| it.1.into())
    })
});

/// The cgroup whose memory limit a thread has run into.
pub struct Limit {
    pub cgroup: Name,
    pub is_high: bool,
}

/// Adds a stall to the row of its wait. `limit` is the thread's, which cannot change while it waits.
pub fn describe(wait: &mut Wait, stall: u8, limit: Option<&Limit>) {
    // Other stalls sleep in the same way, and no limit is behind those.
    let is_other = stall == stall::PENALTY && !limit.is_some_and(|limit| limit.is_high);
    let stall = if is_other { stall::OTHER } else { stall };
    wait.detail = DETAILS.get(usize::from(stall)).cloned().flatten();
    match stall {
        MAJOR_FAULT => {}
        stall::DIRTY_PAGES => wait.reason = Some(WaitReason::Writeback),
        stall::OTHER => wait.reason = Some(WaitReason::Memory),
        _ => {
            wait.reason = Some(WaitReason::Memory);
            wait.limit_cgroup = limit.map(|limit| limit.cgroup.clone());
        }
    }
}
