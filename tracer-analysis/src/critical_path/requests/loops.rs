//! Plans a request on threads that serve many at once: an event loop, or those of a scheduler.
//!
//! No record says whose turn it is. The evidence is the order of each thread's reads and writes, so a
//! stretch is the request's own for sure only if both its ends are, or if there was no other request.

use rustc_hash::FxHashSet;

use super::duty::Queue;
use super::marks::{Event, Stretch};
use super::near::NearRequests;
use super::plan::{Phase, Plan};
use tracer_format::schema::Nanos;

/// Work of no known request is shown while this one is suspended, if it is as long as the request
/// divided by this. It may be the request's own, between two waits that leave no mark.
const UNOWNED_DIVISOR: Nanos = 10;

impl NearRequests {
    pub(super) fn plan_for_loop(&self, at: usize) -> Plan {
        let request = &self.all[at];
        let task = request.last_task();
        let mut plan = Plan::new(Phase::Parked);
        let Some(thread) = self.marks_of(task) else { return plan };
        let inferred = self.inferred_children(at);
        let parent = self.parent_or_inferred(at, &inferred);
        let notable = request.end.saturating_sub(request.read) / UNOWNED_DIVISOR;

        let mut own = Vec::new();
        // Once the loop has idled, the request was not ready, so other work did not delay it.
        let mut suspension = None;
        let mut resumes = false;
        for index in (thread.index(request.read)..=thread.index(request.end)).rev() {
            let stretch = thread.stretch(index);
            let time = stretch.time.start.max(request.read)..stretch.time.end.min(request.end);
            let owners = stretch.owners(&parent);
            let is_crowded = thread.is_crowded(&time);
            if time.is_empty() {
                resumes |= owners[1] == Some(at);
                continue;
            }
            let phase = if stretch.is_idle() {
                let first = match stretch.end {
                    Some(Event::Woke(fields)) if resumes => {
                        Phase::Suspended { fields, inferred: is_crowded }
                    }
                    _ => Phase::Parked,
                };
                // The wait that resumed the request stands for the earlier ones too.
                let (end, phase) =
                    suspension.map_or((time.end, first), |(end, phase)| match phase {
                        Phase::Suspended { fields, .. } => {
                            (end, Phase::Suspended { fields, inferred: true })
                        }
                        phase => (end, phase),
                    });
                suspension = Some((time.start, phase));
                plan.set(time.start..end, phase);
                continue;
            } else if owners.contains(&Some(at)) {
                let is_sure = stretch.owners(|it| self.parent(it)) == [Some(at); 2];
                own.extend(is_sure.then(|| time.clone()));
                suspension = None;
                Phase::On { task, inferred: is_crowded && !is_sure }
            } else if owners == [None; 2]
                && (suspension.is_none() || time.end.saturating_sub(time.start) >= notable)
            {
                suspension = None;
                Phase::On { task, inferred: true }
            } else if let Some((_, phase)) = suspension {
                phase
            } else {
                Phase::Queued { queue: Queue::Loop, task }
            };
            resumes = owners[1] == Some(at);
            plan.set(time, phase);
        }
        let mut plan = self.with_answers(at, plan, &inferred);
        own.into_iter().for_each(|time| plan.set(time, Phase::On { task, inferred: false }));
        plan
    }

    /// A scheduler can switch tasks at any time, so no stretch is the request's for sure. Only those
    /// next to its own reads and writes are shown.
    pub(super) fn plan_for_scheduler(&self, at: usize) -> Plan {
        let request = &self.all[at];
        let inferred = self.inferred_children(at);
        let parent = self.parent_or_inferred(at, &inferred);
        let mut marks = vec![
            (request.task, request.read, Event::Read(at)),
            (request.last_task(), request.end, Event::Answered(at)),
        ];
        marks.extend(request.first_byte.map(|ts| (request.task, ts, Event::Answering(at))));
        for &client in self.children(at).iter().chain(&inferred) {
            let child = &self.all[client];
            marks.push((child.task, child.ts, Event::Sent(client)));
            marks.push((child.last_task(), child.end, Event::Received(client)));
        }
        let mut plan = Plan::new(Phase::Parked);
        for (task, ts, event) in marks {
            let Some(thread) = self.marks_of(task) else { continue };
            let Some(index) = thread.position(ts, event) else { continue };
            for stretch in [thread.stretch(index), thread.stretch(index + 1)] {
                let owners = stretch.owners(&parent);
                // Work that was under way before the request came, or after it, is another's.
                let is_inside =
                    request.read <= stretch.time.start && stretch.time.end <= request.end;
                if is_inside
                    && owners.contains(&Some(at))
                    && owners.iter().flatten().all(|&owner| owner == at)
                {
                    plan.set(stretch.time, Phase::On { task, inferred: true });
                }
            }
        }
        self.with_answers(at, plan, &inferred)
    }

    fn parent_or_inferred(
        &self,
        server: usize,
        inferred: &[usize],
    ) -> impl Fn(usize) -> Option<usize> {
        let inferred = FxHashSet::from_iter(inferred.iter().copied());
        move |client| self.parent(client).or(inferred.contains(&client).then_some(server))
    }

    /// Returns the clients' requests that this one seems to have waited for: it was answered right
    /// after the answer to one was read, which was sent right after the answer to another, and so
    /// on. Returns none if that chain leads to some other request.
    fn inferred_children(&self, at: usize) -> Vec<usize> {
        let request = &self.all[at];
        let before = |task: usize, ts: Nanos, event: Event| {
            let thread = self.marks_of(task)?;
            Some(thread.stretch(thread.position(ts, event)?))
        };
        let task = request.last_task();
        let first_byte = request.first_byte.and_then(|ts| before(task, ts, Event::Answering(at)));
        let mut stretch = first_byte.or_else(|| before(task, request.end, Event::Answered(at)));
        let mut found = Vec::new();
        while let Some(Stretch { time, start: Some(event), .. }) = stretch {
            let client = match event {
                Event::Woke(_) => break,
                Event::Read(read) if read == at => break,
                Event::Received(client) | Event::Sent(client)
                    if self.may_be_for(client, at) && self.all[client].ts < time.end =>
                {
                    client
                }
                _ => return Vec::new(),
            };
            if event == Event::Received(client) && self.parent(client).is_none() {
                found.push(client);
            }
            stretch = before(self.all[client].task, self.all[client].ts, Event::Sent(client));
        }
        found
    }
}
