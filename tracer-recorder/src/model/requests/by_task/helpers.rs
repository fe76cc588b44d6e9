//! Finds the requests that other tasks make for the one that serves. That takes the class `async`.
//!
//! - A *connection's task* belongs to no request. It writes for the task that has just readied it, if
//!   that is also the first to exchange a wakeup with the reader of the answer.
//! - A *helper* is created for a request. A pool's worker may be too, and then does the work of others.
//!   So a helper's requests become its creator's only once it has ended, without having exchanged a
//!   wakeup with another request's tasks, and only if its creator has waited for it. Of those that a
//!   `WaitGroup` waits for, only the last shows that, so it vouches for all with its function.

use rustc_hash::FxHashMap;
use tracer_format::schema::{AsyncId, Nanos, Request, RequestId};

use super::{MAX_CHILDREN, TaskParents};
use crate::model::requests::ledger::{Entry, Ledger};
use crate::model::requests::parents::Cause;

/// No more tasks than this are followed in each role.
const MAX_FOLLOWED: usize = 1 << 16;

/// What the scheduler has done with a task. The wakeups of a mutex pass no work on, and are left out.
#[derive(Clone, Copy)]
pub enum Scheduling {
    CreatedBy(AsyncId),
    ReadiedBy(AsyncId),
    Parked,
    /// It began with the function at this address, or 0 if that is not known.
    Ended(u64),
}

struct Helper {
    request: RequestId,
    creator: AsyncId,
    children: Vec<RequestId>,
    /// It has exchanged a wakeup with its creator.
    is_awaited: bool,
}

/// A task, and the request that it works for.
pub type Asker = (AsyncId, RequestId);

#[derive(Default)]
pub struct Helpers {
    by_task: FxHashMap<AsyncId, Helper>,
    /// For the helpers that have ended, by request, creator and function: their requests that nothing
    /// vouches for yet, and whether one of them was awaited.
    ended: FxHashMap<(RequestId, AsyncId, u64), (Vec<RequestId>, bool)>,
    /// Who has readied each task, and when. That holds until it parks or writes a request.
    readied: FxHashMap<AsyncId, (Asker, Nanos)>,
    /// Who is thought to have asked for each request that awaits its answer.
    asked: FxHashMap<RequestId, Asker>,
    /// The latest of those whose answer each task has read.
    read: FxHashMap<AsyncId, (RequestId, Asker)>,
}

impl Helpers {
    /// Notes a request that was written by a task which serves none.
    pub(super) fn wrote(&mut self, task: AsyncId, child: &Entry) {
        if let Some((asker, ts)) = self.readied.remove(&task)
            && ts <= child.row.ts
        {
            self.asked.insert(child.row.request_id, asker);
        }
    }

    pub(super) fn flush(&mut self, ledger: &Ledger) {
        let is_open = |id| ledger.get(id).is_some();
        self.by_task.retain(|_, helper| is_open(helper.request));
        self.ended.retain(|(request, ..), _| is_open(*request));
        self.readied.retain(|_, ((_, request), _)| is_open(*request));
        self.asked.retain(|&child, _| is_open(child));
        self.read.retain(|_, (child, _)| is_open(*child));
    }
}

impl TaskParents {
    /// Forgets what the scheduler has shown, since some of its events are missing.
    pub fn forget_scheduling(&mut self) {
        self.helpers = Helpers::default();
    }

    pub fn scheduled(
        &mut self,
        (task, what, ts): (AsyncId, Scheduling, Nanos),
        ledger: &mut Ledger,
        rows: &mut Vec<Request>,
    ) {
        match what {
            Scheduling::CreatedBy(creator) => {
                if let Some(request) = self.works_for(creator, ledger)
                    && self.helpers.by_task.len() < MAX_FOLLOWED
                {
                    let helper =
                        Helper { request, creator, children: Vec::new(), is_awaited: false };
                    self.helpers.by_task.insert(task, helper);
                }
            }
            Scheduling::ReadiedBy(waker) if waker != task => {
                let [own, other] = [task, waker].map(|it| self.works_for(it, ledger));
                if let Some(request) = other {
                    self.meets(task, own, (waker, request), ledger);
                    if self.helpers.readied.len() < MAX_FOLLOWED {
                        self.helpers.readied.entry(task).or_insert(((waker, request), ts));
                    }
                }
                if let Some(request) = own {
                    self.meets(waker, other, (task, request), ledger);
                }
            }
            Scheduling::ReadiedBy(_) => {}
            Scheduling::Parked => drop(self.helpers.readied.remove(&task)),
            Scheduling::Ended(function) => self.helper_ends((task, function), ledger, rows),
        }
    }

    /// Notes that the task `by` has read the answer to a client's request.
    pub(super) fn read_answer(&mut self, id: RequestId, by: Option<AsyncId>, ledger: &mut Ledger) {
        let asker = self.helpers.asked.remove(&id);
        let Some((child, reader)) = ledger.get_mut(id).zip(by) else { return };
        let is_orphan = child.row.parent_request_id.is_none();
        match asker.filter(|_| is_orphan && !child.shares_socket) {
            Some(asker) => {
                child.awaits_parent = true;
                self.helpers.read.insert(reader, (id, asker));
            }
            None => drop(self.helpers.read.remove(&reader)),
        }
        if is_orphan && by == child.row.async_id {
            self.add_to_helper(reader, id, ledger);
        }
    }

    fn works_for(&self, task: AsyncId, ledger: &Ledger) -> Option<RequestId> {
        match self.servers.get(&task) {
            Some(server) => server.request(),
            None => {
                let request = self.helpers.by_task.get(&task)?.request;
                ledger.get(request)?.served_by.map(|_| request)
            }
        }
    }

    /// Handles a wakeup, in either direction, between `task`, which works for `own`, and another.
    fn meets(&mut self, task: AsyncId, own: Option<RequestId>, other: Asker, ledger: &mut Ledger) {
        if own != Some(other.1) {
            self.helpers.by_task.remove(&task);
        } else if let Some(helper) = self.helpers.by_task.get_mut(&task) {
            helper.is_awaited |= helper.creator == other.0;
        }
        if let Some((child, _)) = self.helpers.read.remove(&task).filter(|it| it.1 == other) {
            match self.servers.get_mut(&other.0) {
                Some(server) => server.adopt(child, ledger),
                None => self.add_to_helper(other.0, child, ledger),
            }
        }
    }

    fn add_to_helper(&mut self, task: AsyncId, child: RequestId, ledger: &mut Ledger) {
        let Some(helper) = self.helpers.by_task.get_mut(&task) else { return };
        let Some([parent, entry]) = ledger.pair_mut([helper.request, child]) else { return };
        let server = parent.served_by.and_then(|task| self.servers.get(&task));
        if server.is_some_and(|server| !server.interleaves)
            && Cause::of(parent).fits(entry)
            && helper.children.len() < MAX_CHILDREN
        {
            entry.awaits_parent = true;
            helper.children.push(child);
        }
    }

    fn helper_ends(
        &mut self,
        (task, function): (AsyncId, u64),
        ledger: &mut Ledger,
        rows: &mut Vec<Request>,
    ) {
        let Helpers { by_task, ended, .. } = &mut self.helpers;
        let helper = by_task.remove(&task).filter(|helper| !helper.children.is_empty());
        let Some(Helper { request, creator, mut children, mut is_awaited }) = helper else {
            return;
        };
        if function != 0 && ended.len() < MAX_FOLLOWED {
            let (siblings, any_awaited) = ended.entry((request, creator, function)).or_default();
            *any_awaited |= is_awaited;
            is_awaited = *any_awaited;
            if is_awaited {
                children.append(siblings);
            } else if siblings.len() < MAX_CHILDREN {
                siblings.append(&mut children);
            }
        }
        for id in children.into_iter().filter(|_| is_awaited) {
            if !self.servers.contains_key(&creator) {
                self.add_to_helper(creator, id, ledger);
            } else if let Some(child) = ledger.get_mut(id) {
                child.row.parent_request_id.get_or_insert(request);
                child.awaits_parent = false;
                ledger.settle(id, rows);
            }
        }
    }
}
