//! Which server request a client's was made for. Thread 20 is the service in every test.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use syscalls::Sysno;
use tracer_format::schema::{Request, Rows, Side};

use super::network::*;
use crate::model::tests::script::*;

const EPOLL: Sysno = Sysno::epoll_pwait;

pub fn inbound(number: u32, thread: u32) -> End {
    connection(number, [10, thread])[1]
}

pub fn outbound(number: u32, thread: u32) -> End {
    connection(1000 + number, [thread, 30])[0]
}

pub fn parent<'a>(rows: &'a Rows, child: &Request) -> Option<&'a Request> {
    rows.requests.iter().find(|it| Some(it.request_id) == child.parent_request_id)
}

/// Returns the connection of each client request's parent, by its number.
pub fn parents(network: Network) -> Vec<Option<i64>> {
    let rows = network.end();
    let children = of_side(&rows, Side::Client).into_iter();
    children.map(|child| Some(parent(&rows, child)?.connection / 2)).collect()
}

#[test]
fn blocking_threads_each_make_calls_for_their_own_request() {
    let mut network = Network::of([task(20), thread_of(20, task(21))]);
    let mut workers = [20, 21].map(|it| (it, inbound(it, it), outbound(it, it)));
    for (_, inbound, _) in &mut workers {
        network.read(inbound, &get("/a"));
    }
    for (thread, _, outbound) in &mut workers {
        network.write(outbound, &get("/db"));
        network.sleep(*thread, Sysno::ppoll);
    }
    for (_, inbound, outbound) in &mut workers {
        network.read(outbound, OK);
        network.write(inbound, OK);
    }
    assert_eq!(parents(network), [Some(20), Some(21)]);
}

#[test]
fn threads_that_carry_goroutines_give_no_parent() {
    let mut network = Network::of([task(20), thread_of(20, task(21))]);
    let (mut first, mut second, mut outbound) = (inbound(1, 20), inbound(2, 21), outbound(1, 20));
    network.read(&mut second, &get("/b"));
    network.read(&mut first, &get("/a"));
    network.write(&mut outbound, &get("/for-b"));
    network.sleep(20, Sysno::futex);
    network.read(&mut outbound, OK);
    network.write(&mut first, OK);
    assert_eq!(parents(network), [None]);
}

#[test]
fn an_event_loop_with_one_request_gives_a_parent_only_to_what_follows_from_it() {
    let mut network = Network::of([task(20)]);
    let (mut inbound, mut own, mut timer) = (inbound(1, 20), outbound(1, 20), outbound(2, 20));
    network.read(&mut inbound, &get("/a"));
    network.write(&mut own, &get("/db"));
    network.sleep(20, EPOLL);
    network.write(&mut timer, &get("/ping"));
    network.sleep(20, EPOLL);
    network.read(&mut timer, OK);
    network.read(&mut own, OK);
    network.write(&mut inbound, OK);
    // This time the timer fires just after the read, and the request does not wait for it.
    network.read(&mut inbound, &get("/a"));
    network.write(&mut timer, &get("/ping"));
    network.sleep(20, EPOLL);
    network.read(&mut timer, OK);
    network.sleep(20, EPOLL);
    network.write(&mut inbound, OK);
    assert_eq!(parents(network), [Some(1), None, None]);
}

#[test]
fn a_trace_id_names_the_parent_among_many() {
    let mut network = Network::of([task(20)]);
    let traced = |path: &str, id: u32| {
        format!("GET {path} HTTP/1.1\r\ntraceparent: 00-{id:032x}-00f067aa0ba902b7-01\r\n\r\n")
    };
    for (number, id) in [(1, 7), (2, 8), (3, 9), (4, 9)] {
        network.read(&mut inbound(number, 20), &traced("/a", id));
    }
    for id in [8, 7, 9, 6] {
        network.write(&mut outbound(id, 20), &traced("/db", id));
    }
    assert_eq!(parents(network), [Some(2), Some(1), None, None]);
}

#[test]
fn a_trace_id_counts_though_it_comes_after_the_name() {
    let mut network = Network::of([task(20)]);
    let rest = |id: u32| format!("traceparent: 00-{id:032x}-00f067aa0ba902b7-01\r\n\r\n");
    for id in [1, 2] {
        let mut end = inbound(id, 20);
        network.read(&mut end, "GET /a HTTP/1.1\r\n");
        network.read(&mut end, &rest(id));
    }
    for id in [2, 1] {
        let mut end = outbound(id, 20);
        network.write(&mut end, "GET /db HTTP/1.1\r\n");
        network.write(&mut end, &rest(id));
    }
    assert_eq!(parents(network), [Some(2), Some(1)]);
}

#[test]
fn a_proxy_passes_on_equal_targets_in_any_order() {
    let mut network = Network::of([task(20)]);
    let mut pairs = [1, 2, 3].map(|it| (inbound(it, 20), outbound(it, 20)));
    pairs.iter_mut().for_each(|(inbound, _)| network.read(inbound, &get("/a")));
    pairs.iter_mut().for_each(|(_, outbound)| network.write(outbound, &get("/a")));
    for index in [1, 2, 0] {
        network.read(&mut pairs[index].1, OK);
        network.write(&mut pairs[index].0, OK);
    }
    assert_eq!(parents(network), [Some(1), Some(2), Some(3)]);
}

#[test]
fn an_equal_target_alone_makes_no_parent() {
    let mut network = Network::of([task(20)]);
    let (mut other, mut page, mut outbound) = (inbound(1, 20), inbound(2, 20), outbound(1, 20));
    network.read(&mut other, &get("/graphql"));
    network.read(&mut page, &get("/page"));
    network.write(&mut outbound, &get("/graphql"));
    network.read(&mut outbound, OK);
    network.write(&mut page, OK);
    assert_eq!(parents(network), [None]);
}

#[test]
fn a_request_whose_answer_has_begun_is_still_a_rival() {
    for early in ["HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 200 OK\r\n\r\n"] {
        let mut network = Network::of([task(20)]);
        let mut first = inbound(1, 20);
        network.read(&mut first, &get("/upload"));
        network.write(&mut first, early);
        network.read(&mut inbound(2, 20), &get("/upload"));
        network.write(&mut outbound(1, 20), &get("/upload"));
        assert_eq!(parents(network), [None]);
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(19), ..Config::with_cases(300) })]

    /// Each step moves one handler on, or has the loop sleep. A handler's connections share its number.
    #[test]
    fn an_event_loop_gives_no_child_the_wrong_parent(
        steps in prop::collection::vec(0..7usize, 0..300),
        handlers in 1..7usize,
        target in prop::sample::select(&["/a", "/db"][..]),
    ) {
        let mut network = Network::of([task(20)]);
        let mut all = Vec::from_iter((1..=handlers as u32).map(|it| (inbound(it, 20), outbound(it, 20), 0)));
        network.sleep(20, EPOLL);
        for index in steps {
            let Some((inbound, outbound, step)) = all.get_mut(index) else {
                network.sleep(20, EPOLL);
                continue;
            };
            match *step % 4 {
                0 => network.read(inbound, &get("/a")),
                1 => network.write(outbound, &get(target)),
                2 => network.read(outbound, OK),
                _ => network.write(inbound, OK),
            }
            *step += 1;
        }
        let rows = network.end();
        for child in of_side(&rows, Side::Client) {
            if let Some(parent) = parent(&rows, child) {
                prop_assert_eq!(parent.connection / 2 + 1000, child.connection / 2);
                prop_assert!(parent.ts < child.ts && child.ts < parent.ts + parent.min_known_dur().unwrap());
            }
        }
    }
}
