//! Divides the time of one request into phases, each of which says where the path is to look.

use std::collections::BTreeMap;
use std::ops::Range;

use super::duty::Queue;
use super::marks::Event;
use super::near::NearRequests;
use super::styles::Style;
use crate::critical_path::async_tasks::{Sightings, TaskHistory};
use tracer_format::schema::{AsyncId, Nanos};

/// Tasks are given by their position. `inferred` is as in a [`Duty`](super::Duty).
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// The request waits for this task to get to it.
    Queued { queue: Queue, task: usize },
    /// This task has the request.
    On { task: usize, inferred: bool },
    /// The request passes from its reader to the worker that answers it, which had another until
    /// `free`. Only their waits show when.
    Handed { free: Nanos },
    /// It waits for the answer to a client's request.
    Asking { client: usize, inferred: bool },
    /// It has left its event loop, and goes on after a wait of the loop that has these fields.
    Suspended { fields: u32, inferred: bool },
    /// Async tasks have it, and their runs and waits lead back from the `last` of them.
    InTasks { last: AsyncId },
    /// It waits for this async task to read it.
    Unread { reader: AsyncId },
    /// No thread is known to have it.
    Parked,
}

/// By start: the phases, each of which lasts until the next.
pub struct Plan(BTreeMap<Nanos, Phase>);

impl Plan {
    pub(super) fn new(phase: Phase) -> Self {
        Self([(Nanos::MIN, phase)].into())
    }

    /// Returns the phase just before `now`, and when it began.
    pub fn before(&self, now: Nanos) -> (Nanos, Phase) {
        let found = self.0.range(..now).next_back();
        found.map_or((Nanos::MIN, Phase::Parked), |(&start, &phase)| (start, phase))
    }

    /// Replaces whatever was planned for `time`.
    pub(super) fn set(&mut self, time: Range<Nanos>, phase: Phase) {
        if time.is_empty() {
            return;
        }
        let after = self.before(time.end.saturating_add(1)).1;
        while let Some((&start, _)) = self.0.range(time.start..=time.end).next() {
            self.0.remove(&start);
        }
        if time.start == Nanos::MIN || self.before(time.start).1 != phase {
            self.0.insert(time.start, phase);
        }
        if after != phase {
            self.0.insert(time.end, after);
        }
    }
}

impl NearRequests {
    pub(super) fn plan(&self, at: usize, tasks: &TaskHistory, sightings: &Sightings) -> Plan {
        if let Some(plan) = self.plan_in_tasks(at, tasks) {
            return plan;
        }
        let request = &self.all[at];
        if !request.is_server() {
            return self.plan_for_client(at);
        }
        let (reader, writer) = (request.task, request.last_task());
        let is_handed = self.threads[reader] != self.threads[writer];
        let is_lost =
            request.end_task.is_none() && self.marks_of(reader).is_some_and(|it| it.hands_off);
        let ahead = self.ahead_of(at).map(|it| &self.all[it]);
        let mut plan = match (self.style(reader), self.style(writer)) {
            _ if self.lacks_sched => {
                self.with_answers(at, Plan::new(Phase::On { task: writer, inferred: false }), &[])
            }
            _ if let Some(id) = request.only_async_id() => {
                let plan = self.with_answers(at, Plan::new(Phase::Parked), &[]);
                plan.with_sightings(id, request.read..request.end, sightings)
            }
            (Style::Scheduler, _) | (_, Style::Scheduler) | (_, Style::Loop) if self.is_thinned => {
                self.with_answers(at, Plan::new(Phase::Parked), &[])
            }
            (Style::Scheduler, _) | (_, Style::Scheduler) => self.plan_for_scheduler(at),
            _ if is_lost => self.with_answers(at, Plan::new(Phase::Parked), &[]),
            (_, Style::Loop) => self.plan_for_loop(at),
            _ if is_handed => {
                Plan::new(Phase::Handed { free: ahead.map_or(Nanos::MIN, |it| it.end) })
            }
            _ => {
                let mut plan = Plan::new(Phase::On { task: writer, inferred: false });
                if let Some(ahead) = ahead.filter(|it| it.lane == request.lane) {
                    let queued = Phase::Queued { queue: Queue::Pipeline, task: writer };
                    plan.set(request.read..ahead.end, queued);
                }
                plan
            }
        };
        plan.set(Nanos::MIN..request.read, Phase::Queued { queue: Queue::Socket, task: reader });
        plan
    }

    fn plan_for_client(&self, client: usize) -> Plan {
        let request = &self.all[client];
        let task = request.last_task();
        let mut plan = Plan::new(Phase::Asking { client, inferred: false });
        let tail = match self.style(task) {
            _ if self.lacks_sched => return plan,
            Style::Blocking if self.threads[task] == self.threads[request.task] => {
                return Plan::new(Phase::On { task, inferred: false });
            }
            Style::Loop => Phase::Queued { queue: Queue::Loop, task },
            _ => return plan,
        };
        plan.set(self.answer_came(client)..request.end, tail);
        plan
    }

    /// Adds the waits for the answers to the request's children, and to those that are `inferred`
    /// to be. Of several at once, it waits for the one that comes last.
    pub(super) fn with_answers(&self, server: usize, mut plan: Plan, inferred: &[usize]) -> Plan {
        let known = self.children(server).iter().map(|&client| (client, false));
        let mut asked = Vec::from_iter(known.chain(inferred.iter().map(|&client| (client, true))));
        // A request did not wait for what was answered only after itself.
        let own = &self.all[server];
        asked.retain(|&(client, _)| {
            let child = &self.all[client];
            !(own.info.is_answered() && child.info.is_answered() && child.end > own.end)
        });
        asked.sort_by_key(|&(client, _)| self.all[client].end);
        for (client, inferred) in asked {
            let time = self.all[client].ts..self.answer_came(client);
            plan.set(time, Phase::Asking { client, inferred });
        }
        plan
    }

    /// Returns until when a client is known to have lacked its answer. A busy event loop reads one
    /// long after it came, which is no fault of the server's.
    fn answer_came(&self, client: usize) -> Nanos {
        let request = &self.all[client];
        let thread = self.marks_of(request.last_task());
        let Some(thread) = thread.filter(|it| it.style == Style::Loop && !self.lacks_sched) else {
            return request.end;
        };
        let marks = thread.marks[..thread.index(request.end)].iter().rev();
        let mut marks = marks.take_while(|mark| mark.ts > request.ts);
        let idled = marks.find(|mark| matches!(mark.event, Event::Woke(_) | Event::Idled));
        let idled =
            idled.map(|mark| if mark.event == Event::Idled { request.end } else { mark.ts });
        let written = self.peer(client).map(|peer| self.all[peer].end);
        idled.max(written).unwrap_or(request.ts).min(request.end)
    }
}
