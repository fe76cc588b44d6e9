//! Makes room on a full disk, by deleting the oldest of what the user has allowed to be deleted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::record::{Events, Notice, Options};
use crate::store::{Member, Shelf};

#[derive(Clone)]
pub struct Eviction {
    /// Parts go before incidents, which were chosen for what they show.
    kinds: Vec<Member>,
    events: Events,
    has_warned: Arc<AtomicBool>,
}

/// Whether the newest incident may go too.
#[derive(Clone, Copy, PartialEq)]
pub enum Newest {
    Stays,
    Goes,
}

impl Eviction {
    pub fn new(options: &Options, events: Events) -> Self {
        let parts = options.parts.and_then(|parts| parts.retain).map(|_| Member::Part);
        let incidents = options.flight.as_ref().map(|_| Member::Incident);
        let kinds = parts.into_iter().chain(incidents).collect();
        Self { kinds, events, has_warned: Arc::default() }
    }

    /// Deletes one, or as many as take `bytes`. Says whether there was any to delete. It does not
    /// wait for readers: the recording matters more than a report, which can be run again.
    pub fn make_room(&self, shelf: &Shelf, bytes: u64, newest: Newest) -> bool {
        let empty_trash = || {
            shelf.empty_trash_after(Duration::ZERO).unwrap_or_else(|error| {
                self.events.tell(Notice::LeftOut(format!("cannot make room: {error:#}")));
                true
            })
        };
        if empty_trash() {
            return true;
        }
        let names = self.kinds.iter().flat_map(|&kind| {
            let mut numbers = shelf.numbers(kind).unwrap_or_default();
            numbers.pop_if(|_| kind == Member::Incident && newest == Newest::Stays);
            numbers.into_iter().map(move |number| kind.name(number))
        });
        let mut freed = 0;
        for name in names.filter(|name| shelf.holds(name) && !shelf.is_open(name)) {
            let size = shelf.inspect(&name).map_or(0, |stored| stored.usage.bytes);
            if shelf.retire(&name).is_ok() {
                freed += size.max(1);
                empty_trash();
                self.warn();
            }
            if freed >= bytes.max(1) {
                break;
            }
        }
        freed > 0
    }

    pub fn warn(&self) {
        if !self.has_warned.swap(true, Relaxed) {
            let what = match self.kinds[..] {
                [Member::Part] => "parts are deleted sooner than --retain says",
                [Member::Incident] => "incidents are deleted sooner than --max-incidents says",
                _ => "parts, and then incidents, are deleted early",
            };
            self.events.tell(Notice::LeftOut(format!("the disk is short of room, so old {what}")));
        }
    }
}
