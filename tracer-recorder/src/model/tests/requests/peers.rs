//! Links between the two ends of a request.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tracer_format::schema::{Request, Rows, Side};

use super::network::*;
use super::two_processes;
use crate::records::*;

fn peer<'a>(rows: &'a Rows, request: &Request) -> Option<&'a Request> {
    let id = request.peer_request_id?;
    Some(rows.requests.iter().find(|it| it.request_id == id).expect("the peer has a row"))
}

fn exchange(network: &mut Network, [client, server]: &mut [End; 2]) {
    network.write(client, &get("/a"));
    network.read(server, &get("/a"));
    network.write(server, OK);
    network.read(client, OK);
}

#[test]
fn translated_addresses_are_linked_and_equal_ones_elsewhere_are_not() {
    let (mut network, mut ends) = two_processes();
    ends[0].record.remote.port = 80;
    ends[1].record.remote.port = 50_000;
    exchange(&mut network, &mut ends);
    // These are in different network namespaces, and their real peers are not recorded.
    let [mut client, _] = connection(2, [10, 20]);
    let [_, mut server] = connection(3, [10, 20]);
    (server.record.local, server.record.remote) = (client.record.remote, client.record.local);
    network.write(&mut client, &get("/a"));
    network.read(&mut server, &get("/a"));
    let links = network.end().requests.into_iter().map(|it| it.peer_request_id.map(|id| id.0));
    assert_eq!(Vec::from_iter(links), [Some(2), Some(1), None, None]);
}

#[test]
fn a_client_encloses_its_server_however_late_their_writes_return() {
    let (mut network, [mut client, mut server]) = two_processes();
    let request = client.writing(&get("/a"));
    network.record(Transfer { arrived_at: 900, ..server.reading(&get("/a")) }, &get("/a"));
    let answer = server.writing(OK);
    network.record(request, &get("/a"));
    network.read(&mut client, OK);
    network.record(answer, OK);
    let rows = network.end();
    let times = rows.requests.iter().map(|it| (it.ts, it.dur, it.peer_request_id.is_some()));
    assert_eq!(Vec::from_iter(times), [(900, Some(130), true); 2]);
}

#[test]
fn a_unix_request_that_was_on_its_way_at_the_start_shifts_no_link() {
    let (mut network, mut ends) = two_processes();
    for own in 0..2 {
        let peer = ends[1 - own].record.socket;
        let end = &mut ends[own];
        (end.record.transport, end.record.peer, end.sent, end.received) =
            (transport::UNIX, peer, 0, 0);
    }
    let [client, server] = &mut ends;
    for (round, path) in ["/a", "/b", "/c"].into_iter().enumerate() {
        let arrival = network.now + 5;
        if round > 0 {
            client.record.delivered_at = arrival;
            network.write(client, &get(path));
        }
        (server.record.arrived_at, server.record.last_arrived_at) = (arrival, arrival);
        network.read(server, &get(path));
        server.record.delivered_at = network.now + 5;
        network.write(server, OK);
        network.read(client, OK);
    }
    let rows = network.end();
    let clients = of_side(&rows, Side::Client);
    let names = clients.iter().map(|it| peer(&rows, it).and_then(|it| it.name.as_deref()));
    assert_eq!(Vec::from_iter(names), [Some("GET /b"), Some("GET /c")]);
}

#[test]
fn no_link_leads_to_bytes_that_get_no_row() {
    let (mut network, [mut proxy, mut server]) = two_processes();
    let spliced = Transfer { skipped: get("/a").len() as u64, ..proxy.writing(&get("/a")) };
    network.record(spliced, "");
    network.read(&mut server, &get("/a"));
    network.write(&mut server, OK);
    let rows = network.end();
    assert_eq!(Vec::from_iter(rows.requests.iter().map(|it| it.peer_request_id)), [None]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(19), ..Config::with_cases(200) })]

    /// Each step moves one connection on, and may lose its record. The length of a request gives its
    /// number, and so does its status.
    #[test]
    fn no_request_gets_another_ones_peer_or_answer(
        steps in prop::collection::vec((0..4usize, 0..8u32), 0..300),
        is_lossy: bool,
    ) {
        let (mut network, _) = two_processes();
        let mut connections = [1, 2, 3, 4].map(|number| (connection(number, [10, 20]), 0, [false; 2]));
        for (index, dice) in steps {
            let (ends, step, lost) = &mut connections[index];
            let number = *step / 4 * 4 + index;
            let own = [0, 1, 1, 0][*step % 4];
            let text = match *step % 4 {
                0 | 1 => get(&format!("/?{}", "x".repeat(number))),
                _ => answer(400 + number as u32 % 100),
            };
            let end = &mut ends[own];
            let mut record = if *step % 2 == 0 { end.writing(&text) } else { end.reading(&text) };
            *step += 1;
            record.flags |= if lost[own] { Transfer::AFTER_LOSS } else { 0 };
            lost[own] = is_lossy && dice == 0;
            if !lost[own] {
                network.record(record, &text);
            }
        }
        let rows = network.end();
        let number = |it: &Request| {
            (if it.side == Side::Server { it.bytes_in } else { it.bytes_out }) - get("/?").len() as i64
        };
        for request in &rows.requests {
            let status = (400 + number(request) % 100).to_string();
            prop_assert!(request.status.as_deref().is_none_or(|it| it == status), "{request:?}");
            if let Some(peer) = peer(&rows, request) {
                prop_assert_eq!((number(peer), peer.peer_request_id), (number(request), Some(request.request_id)));
            } else {
                prop_assert!(is_lossy || (request.side, request.dur) == (Side::Client, None));
            }
        }
    }
}
