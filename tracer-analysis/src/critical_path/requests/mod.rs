//! Leads a path through requests: into their queues, from thread to thread, and into the servers that
//! they ask.
//!
//! `near` reads the requests around the subjects, and `marks` holds each thread's reads and writes of
//! them in order. From those, `plan` divides a request's time into phases, with `loops` for a thread
//! that serves many at once, and `async_tasks` for a goroutine or the like. `follow` is the part of the walk that goes through the phases. What
//! all this says of one thread at one time is its [`Duty`].

mod async_tasks;
mod duty;
mod follow;
mod loops;
mod marks;
mod near;
mod plan;
mod pools;
mod styles;

pub use self::duty::{Duty, Hold, Queue, RequestInfo};
pub(super) use self::near::NearRequests;
pub(super) use self::plan::Plan;
pub use self::pools::FullPool;
