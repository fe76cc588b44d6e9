//! Answers why something took as long as it did, or what was unusual.
//!
//! [`explain`] takes a [`Question`]. `choice` decides which subject is meant, searching for stalls
//! (`findings`) and for a `slow_request` if the question names none.
//! The resulting [`Explanation`] serializes every segment
//! of the subject's critical path (`rows`). For people, [`Explanation::summary`] sums the segments
//! into a `tree` of which thread waited for which, and the `headline` picks out the causes that are
//! worth a sentence. [`standout`] is the same answer for the top of a report.
//!
//! Every decision is made here. This module knows nothing of flags, sentences or tables: its only
//! words are the short labels by which it groups, such as `waiting on a lock`.

mod all_clear;
#[cfg(test)]
mod async_tests;
mod choice;
mod clauses;
mod collection;
mod commands;
mod deadlock;
mod disks;
mod events;
mod explanation;
mod findings;
mod first_stall;
mod headline;
mod line;
mod line_requests;
mod line_tasks;
mod memory;
#[cfg(test)]
mod memory_tests;
mod objects;
mod outsiders;
mod question;
mod queues;
#[cfg(test)]
mod request_choice_tests;
#[cfg(test)]
mod request_tests;
mod rows;
mod runtime_code;
#[cfg(test)]
mod runtime_tests;
mod slow_request;
mod standout;
mod steps;
mod summary;
#[cfg(test)]
mod tests;
mod transactions;
mod tree;
mod tree_builder;
mod unknowns;

pub use self::all_clear::{AllClear, NextStep};
pub use self::clauses::{Action, Actor, Awaited, Clause, Code, Peer, Relation, StateShare};
pub use self::collection::CollectionTime;
pub use self::commands::Command;
pub use self::disks::{DiskCause, DiskFinding};
pub use self::events::{AwaitedRetransmits, Awaiter, PathEvents};
pub use self::explanation::{Explanation, Summary, explain};
pub use self::findings::{Finding, Findings};
pub use self::headline::{Cause, Headline};
pub use self::line::{Line, Role};
pub use self::line_requests::{LineRequests, Served};
pub use self::line_tasks::LineTasks;
pub use self::line_tasks::noun;
pub use self::memory::MemoryTime;
pub use self::objects::{ObjectKind, WaitObject};
pub use self::question::{At, NoSubject, Note, Question};
pub use self::queues::PoolFinding;
pub use self::rows::{ContrastRow, RequestRow, SegmentRow, Segments, WaiterRow};
pub use self::runtime_code::RuntimeCode;
pub use self::standout::{Standout, slowest_call, standout};
pub use self::steps::{Step, Steps};
pub use self::summary::{CallGroup, ConcurrentStall, PathSummary, Topic};
pub use self::tree::PathTree;
pub use self::unknowns::{UnknownCause, UnknownTime};
pub use crate::blocked::Blocked;
pub use crate::critical_path::{
    CpuHolder, Duty, FullPool, Hold, Queue, RequestInfo, ThreadState, Unknown, Woken,
};
pub use crate::events::OomKill;
pub use crate::subject::Subject;
