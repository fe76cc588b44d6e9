//! CPU quotas. No tracepoint reports them, so the eBPF programs read the scheduler's queues at
//! other events. A *queue* here is a `cfs_rq`: the runnable tasks of one cgroup on one CPU.
//!
//! `timers` finds throttled queues when a quota is refilled, and `throttles` reports each
//! throttle's beginning and end. `quota_waits` measures the throttled part of each thread's wait,
//! and `clock` converts the scheduler's times. The recorder turns all this into rows.

mod clock;
pub mod quota_waits;
mod throttles;
pub mod timers;
