//! Finds the parents of the requests that async tasks make.
//!
//! A task that serves one request at a time, and answers it itself, is the cause of each request that
//! it writes and whose answer it reads. `helpers` adds those that other tasks make for it.
//!
//! A task may be an event loop that has not shown itself yet. So its children linger until it
//! answers, and lose their parent if it turns out to be one.

mod helpers;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_format::schema::{AsyncId, Name, Nanos, Request, RequestId};

use super::ledger::{Entry, Ledger, Standing};
use super::parents::{Cause, MAX_BACKGROUND_NAMES, Sole};
use helpers::Helpers;
pub use helpers::Scheduling;

/// No more children than this linger for one request.
const MAX_CHILDREN: usize = 1024;
/// A task that serves nothing is forgotten at the next flush. If it has shown what it is like, that is
/// after this long, or sooner if there are more tasks than this.
const REMEMBERED: Nanos = 60_000_000_000;
const MAX_REMEMBERED: usize = 1 << 16;

/// A task that has read a request.
#[derive(Default)]
struct Server {
    serving: Sole,
    /// It has served two requests at once, or another task has answered one.
    interleaves: bool,
    /// The names that it has sent while it served nothing.
    background: FxHashSet<Name>,
    children: Vec<RequestId>,
    read_at: Nanos,
}

impl Server {
    fn request(&self) -> Option<RequestId> {
        self.serving.get().filter(|_| !self.interleaves)
    }

    /// Makes the request that it serves the parent of `child`, if that can be.
    fn adopt(&mut self, child: RequestId, ledger: &mut Ledger) {
        let Some([parent, child]) = self.request().and_then(|it| ledger.pair_mut([it, child]))
        else {
            return;
        };
        let is_background = self.background.len() >= MAX_BACKGROUND_NAMES
            || child.row.name.as_ref().is_some_and(|name| self.background.contains(name));
        if child.row.parent_request_id.is_none() && !is_background && Cause::of(parent).fits(child)
        {
            child.row.parent_request_id = Some(parent.row.request_id);
            child.has_task_parent = true;
            if self.children.len() < MAX_CHILDREN {
                child.awaits_parent = true;
                self.children.push(child.row.request_id);
            }
        }
    }

    /// Lets its children go, with their parent only if it is still sure.
    fn release(&mut self, ledger: &mut Ledger, rows: &mut Vec<Request>) {
        for id in self.children.drain(..) {
            match ledger.get_mut(id).filter(|child| child.has_task_parent) {
                Some(child) if self.interleaves => disown(child),
                Some(child) => child.awaits_parent = false,
                None => continue,
            }
            ledger.settle(id, rows);
        }
    }
}

fn disown(child: &mut Entry) {
    if std::mem::take(&mut child.has_task_parent) {
        child.row.parent_request_id = None;
    }
}

#[derive(Default)]
pub struct TaskParents {
    servers: FxHashMap<AsyncId, Server>,
    helpers: Helpers,
}

impl TaskParents {
    pub fn is_empty(&self) -> bool {
        self.servers.is_empty()
    }

    /// Handles the first name of a request, after the rules for threads.
    pub fn named(&mut self, id: RequestId, ledger: &mut Ledger, rows: &mut Vec<Request>) {
        let Some(entry) = ledger.get_mut(id) else { return };
        let Some(task) = entry.row.async_id else { return };
        match entry.standing {
            Standing::Served if entry.served_by.is_none() => {
                entry.served_by = Some(task);
                let server = self.servers.entry(task).or_default();
                server.serving.add(id);
                server.read_at = entry.row.ts;
                if server.serving.count > 1 {
                    server.interleaves = true;
                    server.release(ledger, rows);
                }
            }
            Standing::WhileServing | Standing::WhileIdle => match self.servers.get_mut(&task) {
                Some(server) if server.serving.count > 0 => server.adopt(id, ledger),
                Some(server) if server.background.len() < MAX_BACKGROUND_NAMES => {
                    server.background.extend(entry.row.name.clone());
                }
                Some(_) => {}
                None => self.helpers.wrote(task, entry),
            },
            Standing::Served | Standing::Unknown => {}
        }
    }

    /// Handles the first bytes of an answer, which the task `by` has passed if that is known.
    pub fn answered(
        &mut self,
        id: RequestId,
        by: Option<AsyncId>,
        ledger: &mut Ledger,
        rows: &mut Vec<Request>,
    ) {
        let Some(entry) = ledger.get_mut(id).filter(|it| it.row.async_id.is_some()) else { return };
        if entry.is_server() {
            if let Some(server) = entry.served_by.and_then(|task| self.servers.get_mut(&task)) {
                server.interleaves |= by.is_some() && by != entry.served_by;
                server.release(ledger, rows);
            }
            return;
        }
        // A task that flushes a shared connection also writes what others have put in its buffer.
        if by.is_some() && by != entry.row.async_id {
            disown(entry);
        }
        self.read_answer(id, by, ledger);
    }

    pub fn ended(&mut self, entry: &mut Entry) {
        if let Some(server) = entry.served_by.take().and_then(|task| self.servers.get_mut(&task)) {
            server.serving.remove(entry.row.request_id);
        }
    }

    /// Forgets what is over. No request lingers past a flush.
    pub fn flush(&mut self, now: Nanos, ledger: &Ledger) {
        let since = if self.servers.len() > MAX_REMEMBERED { now } else { now - REMEMBERED };
        self.servers.retain(|_, server| {
            server.children.retain(|&child| ledger.get(child).is_some());
            let is_telling = server.interleaves || !server.background.is_empty();
            server.serving.count > 0 || is_telling && server.read_at > since
        });
        self.helpers.flush(ledger);
    }
}
