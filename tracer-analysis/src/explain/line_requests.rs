//! What a line of the tree says of requests, and how that is summed from segments.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::line::sum_by_key;
use crate::add;
use crate::critical_path::{Duty, FullPool, Hold, Queue, RequestInfo};
use tracer_format::schema::{Name, Nanos, RequestEnded, RequestId};

/// A name is given if it has the line's time divided by this.
const NAME_DIVISOR: Nanos = 5;

#[derive(Clone, Default)]
pub struct LineRequests {
    /// That of the line's first segment.
    pub duty: Duty<RequestInfo>,
    /// The number of answers that the line waited for.
    pub answers: usize,
    /// What the thread served meanwhile. For a queue, those are the requests ahead.
    pub served: Served,
    pub pool: Option<Arc<FullPool>>,
}

#[derive(Clone, Default)]
pub struct Served {
    /// The labels of the notable names, with the greatest first.
    pub names: Vec<String>,
    /// The number of requests, and the most time that any one of them had.
    pub count: usize,
    pub longest: Nanos,
    /// No one of them had three quarters of the time.
    pub is_shared: bool,
}

/// The requests of one node of the tree.
#[derive(Default)]
pub(super) struct RequestSums {
    answers: usize,
    last_answer: Option<RequestId>,
    /// By its name and that of the other that it may have been: the time, and an example.
    names: FxHashMap<[Option<Name>; 2], (Nanos, String)>,
    served: FxHashMap<RequestId, Nanos>,
    pool: Option<Arc<FullPool>>,
}

impl RequestSums {
    /// `next` is the duty of the thread that the node waits for.
    pub fn add(
        &mut self,
        duty: &Duty<RequestInfo>,
        next: Option<&Duty<RequestInfo>>,
        pool: Option<&Arc<FullPool>>,
        dur: Nanos,
    ) {
        if let Some(awaited) = duty.awaited() {
            self.answers += usize::from(self.last_answer.replace(awaited.id) != Some(awaited.id));
        }
        self.pool = self.pool.take().or_else(|| pool.cloned());
        let Duty { serving, or, .. } = next.filter(|_| duty.queue().is_some()).unwrap_or(duty);
        let Some(serving) = serving else { return };
        add(self.served.entry(serving.id).or_default(), dur);
        let or = or.as_ref().filter(|it| it.name != serving.name);
        let key = [serving.name.clone(), or.and_then(|it| it.name.clone())];
        let label = || match or {
            Some(or) => format!("{} or {}", serving.label(), or.label()),
            None => serving.label(),
        };
        add(&mut self.names.entry(key).or_insert_with(|| (0, label())).0, dur);
    }

    /// `total` is the node's time.
    pub fn finish(&self, duty: &Duty<RequestInfo>, total: Nanos) -> LineRequests {
        let names = sum_by_key(self.names.values().map(|(time, label)| (label, *time)));
        let names = names.into_iter().filter(|&(_, time)| time >= total / NAME_DIVISOR);
        let longest = self.served.values().copied().max().unwrap_or(0);
        let served = Served {
            names: names.map(|(label, _)| label.clone()).collect(),
            count: self.served.len(),
            longest,
            is_shared: longest < total / 4 * 3,
        };
        LineRequests { duty: duty.clone(), answers: self.answers, served, pool: self.pool.clone() }
    }
}

impl LineRequests {
    /// Returns the line's label, given that of its thread's `state`. `is_one` is false where the
    /// line sums several subjects, and `is_last` says that the path goes no further.
    pub(super) fn label(&self, state: String, is_one: bool, is_last: bool) -> String {
        let label = match &self.duty.hold {
            None => state,
            Some(Hold::Transaction) => format!("idle in a transaction, {state}"),
            Some(Hold::Queue(queue)) => self.queue_label(*queue, is_one),
            Some(Hold::Answer(request)) => {
                let vain = if request.ended == RequestEnded::Closed { " in vain" } else { "" };
                let answers = match self.answers {
                    several @ 2.. if is_one => format!("{several} answers"),
                    _ => "the answer".into(),
                };
                let remote = request.remote.as_ref().filter(|_| is_last);
                let remote = remote.map(|it| format!(" from {it}")).unwrap_or_default();
                format!("waiting{vain} for {answers} to {}{remote}", request.label())
            }
        };
        if self.duty.inferred { format!("perhaps {label}") } else { label }
    }

    fn queue_label(&self, queue: Queue, is_one: bool) -> String {
        let place = match queue {
            Queue::Socket => "in the socket's queue",
            Queue::Pool => "in a pool's queue",
            Queue::Loop => "waiting its turn on the event loop",
            Queue::Pipeline => "in its connection's pipeline",
        };
        let Served { names, count, is_shared, .. } = &self.served;
        match (names.join(", "), count) {
            (names, _) if names.is_empty() => place.into(),
            (names, 2..) if is_one && *is_shared => {
                format!("{place} behind {count} requests ({names})")
            }
            (names, _) => format!("{place} behind {names}"),
        }
    }
}
