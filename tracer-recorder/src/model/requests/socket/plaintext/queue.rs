//! Holds what was written to a memory BIO until its ciphertext reaches the socket.

use std::collections::VecDeque;

use tracer_protocols::Direction;

use crate::model::requests::message::Message;
use crate::model::requests::socket::{Context, Shared, Socket};
use crate::model::requests::tls_records::encrypted_len;

/// Beyond this, only the lengths of the messages that wait to be sent are kept.
const MAX_QUEUED_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Queue {
    messages: VecDeque<Message>,
    pub heap_bytes: usize,
    /// How much ciphertext of the first message has been sent.
    sent: u64,
}

impl Socket {
    /// Keeps a message until the socket sends it.
    pub fn queue(&mut self, mut message: Message) {
        let Some(tls) = self.tls.as_mut().filter(|_| message.len > 0) else { return };
        if tls.queue.heap_bytes > MAX_QUEUED_BYTES {
            message.forget_bytes();
        }
        tls.queue.heap_bytes += message.heap_bytes();
        tls.queue.messages.push_back(message);
    }

    /// Parses as much of the queued messages as so many bytes of ciphertext have carried.
    pub fn send_queued(&mut self, mut bytes: u64, shared: &mut Shared, context: &mut Context) {
        while bytes > 0
            && let Some(tls) = &mut self.tls
            && let Some(message) = tls.queue.messages.pop_front()
        {
            let (before, all) = (tls.queue.sent, encrypted_len(message.len));
            let after = all.min(before + bytes);
            bytes -= after - before;
            // The last byte is held back until the last record has been sent.
            let carried = |sent: u64| sent.min((message.len - u32::from(sent < all)).into()) as u32;
            self.feed(Direction::Sent, &message, carried(before)..carried(after), shared, context);
            let Some(tls) = &mut self.tls else { return };
            if after < all {
                tls.queue.sent = after;
                tls.queue.messages.push_front(message);
            } else {
                (tls.queue.sent, tls.queue.heap_bytes) =
                    (0, tls.queue.heap_bytes - message.heap_bytes());
            }
        }
    }
}
