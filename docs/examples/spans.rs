//! cargo add probe

use std::{thread, time::Duration};

use probe::probe;

fn parse(bytes: u64) {
    probe!(shop, parse_begin, bytes); // a span on one thread
    thread::sleep(Duration::from_millis(1));
    probe!(shop, parse_end);
}

fn main() {
    for id in 1..=3 {
        probe!(shop, request_begin, id); // any thread may end it, in any order
        probe!(shop, in_flight, id); // a gauge
        parse(100 * id);
    }
    thread::scope(|scope| {
        scope.spawn(|| (1..=3).for_each(|id| probe!(shop, request_end, id)));
    });
}
