//! Gives the requests in the plaintext the entries of the turns that carried them.

use tracer_format::schema::Side;
use tracer_protocols::{Event, Key};

use super::PLAIN;
use crate::model::requests::caller::Caller;
use crate::model::requests::order::Call;
use crate::model::requests::socket::events::end;
use crate::model::requests::socket::{Context, Open, Shared, Socket};
use crate::model::requests::tls_records::{MAX_PLAINTEXT, Record};
use crate::records::Transfer;

impl Socket {
    /// A server that reads its first request with the end of the handshake sends session tickets
    /// before it decrypts that, and the first parser may have taken them for the answer. No answer
    /// can precede the plaintext of its turn's first record.
    pub(super) fn take_back_answer(&mut self, caller: &Caller, shared: &mut Shared) {
        let turn = self.turn().and_then(|index| shared.ledger.get_mut(self.open[index].id));
        if let Some(entry) = turn.filter(|entry| entry.answered.is_some()) {
            (entry.answered, entry.row.end_task_id, entry.row.end_async_id) = (None, None, None);
            shared.parents.began(entry, caller, || true);
        }
    }

    /// Returns where the first parser's latest turn is among the open requests.
    pub(super) fn turn(&self) -> Option<usize> {
        self.open.partition_point(|open| open.key.0 < PLAIN).checked_sub(1)
    }

    /// Handles the second parser's events. `record` is the one that their chunk begins with.
    pub(super) fn report(
        &mut self,
        events: Vec<Event>,
        call: Option<&Call>,
        record: Option<&Record>,
        shared: &mut Shared,
        context: &mut Context,
    ) {
        self.tls.iter_mut().for_each(|tls| tls.is_reporting = true);
        for mut event in events {
            let (Event::Began { key, .. }
            | Event::Named(key, _)
            | Event::Answering(key)
            | Event::Ended(key, _)
            | Event::Dropped(key)) = &mut event;
            key.0 |= PLAIN;
            let Event::Began { key, side, offset } = event else {
                shared.events.push(event);
                continue;
            };
            if !shared.events.is_empty() {
                self.handle_events(call, shared, context);
            }
            if !self.take_over(key, side, shared, context) {
                shared.events.push(event);
                self.handle_events(first_call(offset, record, call).as_ref(), shared, context);
            }
        }
        self.handle_events(call, shared, context);
        self.tls.iter_mut().for_each(|tls| tls.is_reporting = false);
    }

    /// Gives a new request the entry of the turn that it is in. Returns false if it needs its own.
    fn take_over(
        &mut self,
        key: Key,
        side: Side,
        shared: &mut Shared,
        context: &mut Context,
    ) -> bool {
        let Some(turn) = self.turn().and_then(|index| self.open.remove(index)) else {
            return false;
        };
        match shared.ledger.get_mut(turn.id) {
            Some(entry) if entry.row.side == side && entry.answered.is_none() => {
                entry.row.name = None;
                self.open.push_back(Open { key, ..turn });
                true
            }
            _ => {
                end(turn.id, None, None, shared, context);
                false
            }
        }
    }
}

/// Returns the call that moved a request's first byte, which is `offset` bytes into the plaintext of
/// the `record`. Both ends see the same records, so they agree on the position that this gives it.
fn first_call(offset: i64, record: Option<&Record>, latest: Option<&Call>) -> Option<Call> {
    if let Some(record) = record.filter(|_| (0..MAX_PLAINTEXT.into()).contains(&offset)) {
        return Some(Call::Transfer(record.transfer, record.caller));
    }
    let &Call::Transfer(transfer, caller) = latest? else { return None };
    // The position is not known, so it gets one that lies behind and differs between the two ends.
    let behind = 1 + u32::from(transfer.has(Transfer::SENT));
    let position = transfer.position.wrapping_sub(behind).wrapping_sub(offset as u32);
    Some(Call::Transfer(
        Transfer { position, arrived_at: transfer.last_arrived_at, ..transfer },
        caller,
    ))
}
