//! Goroutines that parked before they were followed. The host's census finds 1 to 4 waiting for a
//! channel, and ends 100 after the model's time.

use tracer_common::async_tasks::AsyncLayout;

use super::*;
use crate::records::AsyncFollowed;

fn followed_at(ts: u64) -> Script {
    let mut script = script();
    let record = AsyncFollowed::new(0, async_runtime::GO, A);
    script.with_tail(ts, CPUS, record, bytemuck::bytes_of(&AsyncLayout::zeroed()));
    script
}

#[test]
fn a_census_counts_only_for_goroutines_that_did_not_run_while_it_was_taken() {
    let mut script = followed_at(200);
    let events = [
        (210, A, ready(2, ready_source::TIMER, 0)),
        (220, A, event(START, 2)),
        (230, A, park(2, park_reason::MUTEX)),
        (240, B, event(EXIT, 3)),
        (400, A, ready(4, ready_source::TIMER, 0)),
        (410, A, event(START, 4)),
        (420, A, event(EXIT, 4)),
    ];
    send(&mut script, &events);
    let rows = finish(script, 1000);
    assert_eq!(life(&rows, 1), ["200-1000 parked channel cut"]);
    assert_eq!(
        life(&rows, 2),
        [
            "200-220 parked ready 210 by timer cut",
            "220-230 on 10 parked",
            "230-1000 parked mutex cut"
        ]
    );
    assert_eq!(life(&rows, 3), [""; 0]);
    assert_eq!(life(&rows, 4)[0], "200-410 parked channel ready 400 by timer cut");
}

#[test]
fn a_census_that_ends_after_the_trace_proves_nothing() {
    assert_eq!(finish(followed_at(950), 1000).async_waits, []);
}
