//! The thread that has read from a socket, written to it or closed it.

use tracer_format::schema::{AsyncId, TaskId};

use crate::model::state::Sleeps;
use crate::records::{ProcessKey, ThreadKey};

/// The thread as it was at the call, whose record may be handled later.
#[derive(Clone, Copy)]
pub struct Caller {
    pub thread: ThreadKey,
    pub process: ProcessKey,
    pub task: TaskId,
    pub async_id: Option<AsyncId>,
    /// `None` if switches are not recorded.
    pub sleeps: Option<Sleeps>,
}
