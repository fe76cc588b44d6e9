//! Keeps track of which TCP sockets are the scope's.
//!
//! A retransmit comes from a timer or a softirq, where the current task means nothing. So a socket is
//! noted when a thread of the scope connects it or listens for it, and no read or write pays for that.

use tracer_common::records::ThreadKey;
use tracer_common::sockets::{Endpoint, transport};

use super::at;
use crate::kernel::{self, GOLDEN_RATIO, OwnedSocket, Socket, Task, V4_MAPPED, setting};
use crate::storage::Thread;

const ESTABLISHED: u32 = 1;
const SYN_SENT: u32 = 2;
const SYN_RECV: u32 = 3;
const CLOSE: u32 = 7;
const LISTEN: u32 = 10;
pub const NO_ENDPOINT: Endpoint = Endpoint { address: [0; 4], port: 0 };

/// The socket whose hash is wanted, given one socket.
#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    Own,
    OtherEnd,
    /// A listener on its local address, or on all addresses.
    Listener,
    WildcardListener,
}

#[inline(always)]
pub fn state_changed(socket: Socket, old: u32, new: u32) {
    if !matches!(new, SYN_SENT | ESTABLISHED | LISTEN | CLOSE) {
        return;
    }
    let known = OwnedSocket::of(socket);
    let owner = match new {
        CLOSE => ThreadKey::NONE,
        ESTABLISHED if old == SYN_RECV => listeners_owner(socket),
        ESTABLISHED => known.map_or(ThreadKey::NONE, |it| it.owner),
        _ => key_in_scope(Task::current()),
    };
    if owner != ThreadKey::NONE {
        add(socket, new, owner);
    } else if let Some(known) = known {
        known.remove();
    }
}

/// Notes a socket that a task had open before the recording.
#[inline(always)]
pub fn found(task: Task, socket: Socket) {
    let (state, owner) = (socket.0.get::<u8>(setting!(sockets.state)).into(), key_in_scope(task));
    if owner != ThreadKey::NONE && state != CLOSE {
        add(socket, state, owner);
    }
}

/// The launched command is about to enter the scope, with the sockets that it has inherited.
#[inline(always)]
fn key_in_scope(task: Task) -> ThreadKey {
    let is_inside =
        |it: &&Thread| it.in_scope.get() || it.is_command.get() && setting!(follow_command) != 0;
    Thread::of(task).filter(is_inside).map_or(ThreadKey::NONE, |thread| thread.key)
}

#[inline(always)]
fn listeners_owner(socket: Socket) -> ThreadKey {
    let find = |key| OwnedSocket::with_hash(hash(socket, key));
    let listener = find(Key::Listener).or_else(|| find(Key::WildcardListener));
    listener.map_or(ThreadKey::NONE, |it| it.owner)
}

#[inline(always)]
fn add(socket: Socket, state: u32, owner: ThreadKey) {
    if socket.transport() != transport::TCP {
        return;
    }
    let hash = match state {
        // Its port has not been chosen yet.
        SYN_SENT => 0,
        _ => hash(socket, if state == LISTEN { Key::Listener } else { Key::Own }),
    };
    let owned = OwnedSocket { address: socket.0.address(), hash, owner, _pad: 0 };
    if let (false, Some(counts)) = (owned.add(), kernel::event_counts()) {
        kernel::increment(&counts.skipped_events);
    }
}

#[inline(never)]
pub fn hash(socket: Socket, key: Key) -> u64 {
    let (mut local, mut remote) = (NO_ENDPOINT, NO_ENDPOINT);
    socket.copy_endpoints(&mut local, &mut remote);
    let (here, there) = (hash_of_host(&local), hash_of_host(&remote));
    let namespace: u32 = socket.0.follow(at!(socket_net)).get(at!(net_inum));
    if matches!(key, Key::Listener | Key::WildcardListener) {
        let host = if key == Key::Listener { here } else { 0 };
        return mix(mix(host, local.port.into()), namespace.into());
    }
    // Every network namespace has the same loopback addresses, but other connections may join two.
    let namespace = if here == there { namespace } else { 0 };
    let (here, there) = (mix(here, local.port.into()), mix(there, remote.port.into()));
    let (first, second) = if key == Key::Own { (here, there) } else { (there, here) };
    mix(mix(first, second), namespace.into())
}

/// The hash is 0 for the wildcard address of either family.
#[inline(always)]
fn hash_of_host(&Endpoint { address: [a, b, c, d], .. }: &Endpoint) -> u64 {
    let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    mix(mix(0, pair(a, b)), pair(if c == V4_MAPPED { 0 } else { c }, d))
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(29) ^ word).wrapping_mul(GOLDEN_RATIO)
}
