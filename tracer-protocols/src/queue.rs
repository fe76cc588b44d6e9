//! The open requests of a connection, oldest first.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};

use tracer_format::schema::RequestEnded;

use crate::Progress;
use crate::party::Party;
use crate::reporter::{Reporter, Request};

pub const MAX_OPEN: usize = 4096;
/// An empty queue keeps room for so many, so that a steady pipeline allocates nothing.
const MAX_SPARE: usize = 64;

pub struct Queue<T>(VecDeque<Request<T>>);

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self(VecDeque::with_capacity(1))
    }
}

impl<T> Deref for Queue<T> {
    type Target = VecDeque<Request<T>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for Queue<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<T> Queue<T> {
    /// Begins a request that will be answered after those that are open.
    pub fn begin(&mut self, at: u64, detail: T, out: &mut Reporter) {
        out.ledger.pairing.note_request(!self.is_empty());
        let request = out.begin(at, detail);
        self.push_in_order(request, out);
    }

    pub fn push_in_order(&mut self, mut request: Request<T>, out: &mut Reporter) {
        if self.len() >= MAX_OPEN {
            self.end_all(RequestEnded::Cut, out);
            out.ledger.pairing.doubt();
            request.is_sure = false;
        }
        self.push_back(request);
    }

    /// Adds a request whose answer will carry its id.
    pub fn push_with_id(&mut self, request: Request<T>, out: &mut Reporter) {
        if self.len() >= MAX_OPEN {
            self.end(0, RequestEnded::Cut, out);
        }
        self.push_back(Request { is_sure: true, ..request });
    }

    pub fn end(&mut self, index: usize, ended: RequestEnded, out: &mut Reporter) {
        if let Some(request) = self.remove(index) {
            out.end(request, ended);
        }
        if self.is_empty() && self.capacity() > MAX_SPARE {
            *self = Self::default();
        }
    }

    pub fn end_if(
        &mut self,
        ended: RequestEnded,
        out: &mut Reporter,
        test: impl Fn(&Request<T>) -> bool,
    ) {
        let mut index = 0;
        while let Some(request) = self.get(index) {
            if test(request) { self.end(index, ended, out) } else { index += 1 }
        }
    }

    /// Counts bytes toward the newest request.
    pub fn sent(&mut self, bytes: u64) {
        if let Some(request) = self.back_mut() {
            request.request_bytes += bytes;
        }
    }

    /// Counts bytes toward the oldest request's answer.
    pub fn answered(&mut self, bytes: u64, out: &mut Reporter) {
        if let Some(request) = self.front_mut().filter(|_| bytes > 0) {
            out.answer(request, bytes);
        }
    }

    pub fn discard_newest(&mut self, out: &mut Reporter) {
        if let Some(request) = self.pop_back() {
            out.discard(request);
        }
    }
}

/// What can be done with a queue without knowing its protocol.
pub trait Requests {
    fn count(&self) -> usize;
    fn take_oldest(&mut self) -> Option<Request>;
    fn end_all(&mut self, ended: RequestEnded, out: &mut Reporter);
    /// Counts bytes that were not parsed toward the request that is being sent or answered.
    fn add_bytes(&mut self, from: Party, bytes: u64);
    fn progress(&self) -> Vec<Progress>;
    fn trim(&mut self);
    fn heap_bytes(&self) -> usize;
}

impl<T> Requests for Queue<T> {
    fn count(&self) -> usize {
        self.len()
    }

    fn take_oldest(&mut self) -> Option<Request> {
        self.pop_front().map(|request| request.with(()))
    }

    fn end_all(&mut self, ended: RequestEnded, out: &mut Reporter) {
        self.end_if(ended, out, |_| true);
    }

    fn add_bytes(&mut self, from: Party, bytes: u64) {
        let request = if from == Party::Client { self.back_mut() } else { self.front_mut() };
        if let Some(request) = request {
            request.add_bytes(from, bytes);
        }
    }

    fn progress(&self) -> Vec<Progress> {
        self.iter().filter_map(|request| request.progress(RequestEnded::Cut)).collect()
    }

    fn trim(&mut self) {
        if self.is_empty() {
            self.shrink_to(1);
        }
    }

    fn heap_bytes(&self) -> usize {
        self.capacity() * size_of::<Request<T>>()
    }
}
