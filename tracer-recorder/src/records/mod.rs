//! The records that flow from the `kernel` module to the model.
//!
//! The eBPF programs write those that `tracer-common` defines, and the recorder creates the
//! `synthetic` ones. Both travel as bytes from a [`RecordStream`] into a [`RecordBuffer`], and
//! [`Record::decode`] gives the model a typed view of each. This module does not call the kernel,
//! and knows nothing of rows.

mod buffer;
mod decode;
mod queue;
mod socket_names;
mod stack;
mod stream;
mod synthetic;
mod tracepoint;

pub use buffer::RecordBuffer;
pub use decode::Record;
pub use queue::Queue;
pub use socket_names::{endpoint_name, unix_name};
pub use stack::{FoundObject, Stacks};
pub use stream::{Backlog, RecordStream};
pub use synthetic::*;
pub use tracepoint::{Content, Field, Place, TracepointFormat};
pub use tracer_common::async_tasks::{AsyncArrival, AsyncEvent};
pub use tracer_common::disks::{DiskCgroup, DiskLimit, DiskRequest};
pub use tracer_common::events::{OomKill, Retransmit, TracepointHit};
pub use tracer_common::memory::{MemoryLimit, stall};
pub use tracer_common::openssl::{SslCall, operation};
pub use tracer_common::records::*;
pub use tracer_common::seen_task::SeenTask;
pub use tracer_common::sockets::{Endpoint, Shutdown, SocketPath, Transfer, transport};
pub use tracer_common::stacks::{MAX_SAMPLE_STACK, MAX_TITLE, StackRecord, UserState};
pub use tracer_common::taken::{Taken, measured};
pub use tracer_common::throttling::{Throttled, ThrottledWait};
pub use tracer_symbols::unwind::UserStack;

use tracer_format::schema::OptionalClass;

/// Returns the number by which records and the control memory identify the class.
pub fn class_number(class: OptionalClass) -> u8 {
    match class {
        OptionalClass::Sched => class::SCHED,
        OptionalClass::Samples => synthetic_class::SAMPLES,
        OptionalClass::WaitStacks => class::WAIT_STACKS,
        OptionalClass::Counters => class::COUNTERS,
        OptionalClass::Calls => class::CALLS,
        OptionalClass::Requests => class::REQUESTS,
        OptionalClass::Async => class::ASYNC,
        OptionalClass::Disk => class::DISK,
    }
}
