//! The arrival of the bytes that a task waited for.

use super::*;
use crate::records::{AsyncArrival, ThreadKey};

/// Returns the wait of task 1 from `parked` at 3 ms until 9 ms, after which it read bytes that came
/// at `arrived_at`. Task 5 of the other process runs from 4 ms to 6 ms.
fn wait(
    parked: AsyncEvent,
    woken: Option<AsyncEvent>,
    arrived_at: u64,
    sender: ThreadKey,
) -> String {
    const MS: u64 = 1_000_000;
    let mut script = script();
    send(&mut script, &[(200, A, event(START, 1)), (3 * MS, A, parked)]);
    send(&mut script, &[(4 * MS, OTHER, event(START, 5)), (6 * MS, OTHER, event(EXIT, 5))]);
    woken.inspect(|&woken| send(&mut script, &[(8 * MS, B, woken)]));
    send(&mut script, &[(9 * MS, A, event(START, 1))]);
    let (kind, key, arrived_at) = (kind::ASYNC_ARRIVAL, key(A), arrived_at * MS / 10);
    script.at(9 * MS + 5, 0, AsyncArrival { kind, key, arrived_at, sender, ..Zeroable::zeroed() });
    let wait = life(&finish(script, 10 * MS), 1).remove(1);
    wait.strip_prefix("3000000-9000000 ").unwrap().replace("000000", "ms")
}

#[test]
fn a_net_wait_is_ready_when_its_bytes_came_and_their_sender_is_its_waker() {
    let (on_socket, polled) = (park(1, park_reason::NET), Some(ready(1, ready_source::POLLER, 0)));
    assert_eq!(wait(on_socket, None, 50, key(OTHER)), "parked net ready 5ms by task 5 on 12");
    assert_eq!(wait(on_socket, None, 70, key(OTHER)), "parked net ready 7ms by task on 12");
    assert_eq!(wait(event(PARK, 1), polled, 50, ThreadKey::NONE), "parked net ready 5ms by net");
    assert_eq!(wait(on_socket, polled, 29, key(OTHER)), "parked net ready 3ms by net");
}

#[test]
fn bytes_that_cannot_have_ended_a_wait_change_nothing() {
    let (on_socket, polled) = (park(1, park_reason::NET), Some(ready(1, ready_source::POLLER, 0)));
    let timed_out = Some(ready(1, ready_source::TIMER, 0));
    assert_eq!(wait(on_socket, timed_out, 50, key(OTHER)), "parked net ready 8ms by timer");
    assert_eq!(wait(on_socket, polled, 85, key(OTHER)), "parked net ready 8ms by net");
    assert_eq!(wait(on_socket, polled, 10, key(OTHER)), "parked net ready 8ms by net");
    assert_eq!(wait(park(1, park_reason::CHANNEL), None, 50, key(OTHER)), "parked channel");
    assert_eq!(wait(event(PARK, 1), None, 50, key(OTHER)), "parked");
}
