//! Says how far a socket's open requests are known to have come, when no record has ended them.

use tracer_format::schema::{Class, Nanos, Request, RequestEnded, RequestId};
use tracer_protocols::Outcome;

use super::events::end;
use super::{Context, Open, Shared, Socket};
use crate::model::requests::ledger::{Entry, Ledger};
use crate::model::state::Activity;
use crate::records::transport;

/// A thread that sleeps this soon after a call is taken not to have closed the socket first.
const SOON: Nanos = 10_000_000;

impl Socket {
    /// Returns how each open request would end if nothing more came, and when.
    fn outlook(&self, ledger: &Ledger, context: &Context) -> Vec<(RequestId, Outcome, Nanos)> {
        let is_in_doubt = self.is_in_doubt(context);
        let outlook = |progress: tracer_protocols::Progress| {
            let id = self.open[self.find(progress.key)?].id;
            let entry = ledger.get(id)?;
            let ended = if is_in_doubt { RequestEnded::Cut } else { progress.outcome.ended };
            let goes_on = !is_in_doubt && self.would_show_end(entry, context);
            let until = if goes_on { context.now } else { self.seen_until(entry, context) };
            Some((id, Outcome { ended, ..progress.outcome }, until))
        };
        let named = self.tls.iter().flat_map(|tls| tls.open()).filter_map(outlook);
        let named = named.map(|outlook| self.as_far_as_seen(outlook));
        self.parser.open().into_iter().filter_map(outlook).chain(named).collect()
    }

    /// Returns whether a record would have shown it, if the request had been answered or given up.
    fn would_show_end(&self, entry: &Entry, context: &Context) -> bool {
        let registry = context.registry;
        let has_not_run = || {
            registry.threads.get(&entry.thread).is_some_and(|thread| {
                matches!(thread.activity, Activity::Waiting(_))
                    && thread.accounted_until - self.used_at < SOON
            })
        };
        let is_watched = match self.transport {
            transport::UDP => false,
            // A client finds its socket closed at once, and a busy server does not.
            transport::UNIX if !context.sees_unix_closes => {
                entry.is_server() && self.link.is_paired || has_not_run()
            }
            _ => true,
        };
        is_watched
            && registry.processes.get(&entry.process).is_some_and(|it| it.threads_in_scope > 0)
    }

    /// Returns the last time at which the request is known to have been open, if its end was missed.
    pub(super) fn seen_until(&self, entry: &Entry, context: &Context) -> Nanos {
        let own = entry.answered.map_or(entry.handled_at(), |[_, latest]| latest);
        match self.transport {
            // A resolver asks again on the same socket, while a server's socket is every client's.
            transport::UDP if entry.is_server() => own,
            transport::UDP => self.used_at,
            _ => context.losses.first_since(Class::Requests, self.used_at).unwrap_or(own),
        }
    }

    pub fn open_rows(&self, ledger: &Ledger, context: &Context) -> Vec<Request> {
        let row = |(id, outcome, ts)| Some(ledger.get(id)?.provisional_row(outcome, ts));
        self.outlook(ledger, context).into_iter().filter_map(row).collect()
    }

    /// Ends the open requests, because the socket is about to be forgotten.
    pub fn end(&mut self, shared: &mut Shared, context: &mut Context) {
        for (id, outcome, ts) in self.outlook(&shared.ledger, context) {
            end(id, Some((outcome, ts)), None, shared, context);
        }
        for Open { id, .. } in std::mem::take(&mut self.open) {
            if shared.ledger.get(id).is_some_and(|entry| entry.ended_at.is_none()) {
                end(id, None, None, shared, context);
            }
        }
    }
}
