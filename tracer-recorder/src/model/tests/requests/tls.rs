//! Plaintext from the probes in OpenSSL, beside the ciphertext of its socket.

use bytemuck::Zeroable;
use tracer_format::schema::{Protocol, RequestEnded, Side};

use super::network::*;
use super::two_processes;
use crate::model::tests::script::*;
use crate::records::operation::{FREE, READ, WRITE};
use crate::records::*;

/// One end of a TLS connection.
#[derive(Clone, Copy)]
struct Secure {
    end: End,
    ssl: u64,
    placement: u8,
}

impl Secure {
    fn new(end: End, ssl: u64) -> Self {
        Self { end, ssl, placement: 0 }
    }

    /// Moves the record of TLS 1.3 that carries the text.
    fn cipher(&mut self, network: &mut Network, operation: u8, text: &str) {
        let size = u8::try_from(text.len() + 17).ok().filter(u8::is_ascii).unwrap();
        let record = format!("\x17\x03\x03\0{}{}", char::from(size), "?".repeat(size.into()));
        match operation {
            READ => network.read(&mut self.end, &record),
            _ => network.write(&mut self.end, &record),
        }
    }

    fn returns(&self, network: &mut Network, operation: u8, entered_at: u64, text: &str) {
        let call = SslCall {
            kind: kind::SSL_CALL,
            operation,
            flags: SslCall::FIRST | SslCall::LAST,
            placement: self.placement,
            key: self.end.record.key,
            ssl: self.ssl,
            entered_at,
            len: text.len() as u32,
            ..SslCall::zeroed()
        };
        network.record(call, text);
    }

    /// Makes a call that uses a memory BIO.
    fn in_memory(&self, network: &mut Network, operation: u8, text: &str) {
        self.returns(network, operation, network.now + 1, text);
    }

    /// Makes a call that uses the socket itself.
    fn call(&mut self, network: &mut Network, operation: u8, text: &str) {
        let entered_at = network.now + 1;
        self.cipher(network, operation, text);
        self.returns(network, operation, entered_at, text);
    }
}

#[test]
fn a_named_request_has_its_sockets_times_and_its_unknown_peer() {
    let (mut network, ends) = two_processes();
    let [mut client, mut server] = ends.map(|end| Secure::new(end, 1));
    server.end.record.arrived_at = 1012;
    client.cipher(&mut network, WRITE, &get("/a"));
    server.call(&mut network, READ, &get("/a"));
    server.call(&mut network, WRITE, &answer(404));
    client.cipher(&mut network, READ, &answer(404));
    let rows = network.end();
    assert_eq!(outline(&rows, Side::Server), ["GET /a 404 response"]);
    assert_eq!(outline(&rows, Side::Client), [":8020 - response"]);
    let [client, server] = &rows.requests[..] else { panic!() };
    assert_eq!((server.ts, server.queue_dur, server.dur), (1012, Some(8), Some(28)));
    assert_eq!(server.peer_request_id, Some(client.request_id));
}

#[test]
fn probes_that_come_and_go_leave_one_row_for_each_request() {
    let (mut network, [_, end]) = two_processes();
    let mut server = Secure::new(end, 1);
    for (path, seen) in
        [("/a", [false, true]), ("/b", [true; 2]), ("/c", [true, false]), ("/d", [false; 2])]
    {
        for ((operation, text), is_seen) in [(READ, &*get(path)), (WRITE, OK)].into_iter().zip(seen)
        {
            match is_seen {
                true => server.call(&mut network, operation, text),
                false => server.cipher(&mut network, operation, text),
            }
        }
    }
    let expected = [":8020 - response", "GET /b 200 response", "GET /c - cut", ":8020 - response"];
    assert_eq!(outline(&network.end(), Side::Server), expected);
}

#[test]
fn a_request_is_only_closed_if_no_answer_can_have_passed() {
    let ending = |after_request: &dyn Fn(&mut Secure, &mut Network)| {
        let (mut network, [_, end]) = two_processes();
        let mut server = Secure::new(end, 1);
        server.call(&mut network, READ, &get("/a"));
        after_request(&mut server, &mut network);
        network.record(server.end.closing(Shutdown::BOTH), "");
        outline(&network.end(), Side::Server)
    };
    assert_eq!(ending(&|_, _| {}), ["GET /a - closed"]);
    assert_eq!(ending(&|server, network| server.cipher(network, WRITE, OK)), ["GET /a - cut"]);
    let is_reset_before_the_return = |server: &mut Secure, network: &mut Network| {
        let entered_at = network.now;
        server.cipher(network, WRITE, OK);
        network.record(server.end.closing(Shutdown::WRITES), "");
        server.returns(network, WRITE, entered_at, OK);
    };
    assert_eq!(ending(&is_reset_before_the_return), ["GET /a 200 response"]);
}

#[test]
fn a_request_that_is_read_with_the_handshake_keeps_its_peer() {
    let (mut network, ends) = two_processes();
    let [mut client, mut server] = ends.map(|end| Secure::new(end, 1));
    let ticket = "t".repeat(60);
    client.call(&mut network, WRITE, &get("/a"));
    server.cipher(&mut network, READ, &get("/a"));
    server.cipher(&mut network, WRITE, &ticket);
    server.in_memory(&mut network, READ, &get("/a"));
    server.call(&mut network, WRITE, OK);
    client.cipher(&mut network, READ, &ticket);
    client.call(&mut network, READ, OK);
    let rows = network.end();
    let [client, server] = &rows.requests[..] else { panic!("{:?}", rows.requests) };
    assert_eq!(outline(&rows, Side::Server), ["GET /a 200 response"]);
    assert_eq!(
        (client.peer_request_id, server.first_byte_dur),
        (Some(server.request_id), server.dur)
    );
}

#[test]
fn a_proxys_request_has_its_parent() {
    let mut network = Network::of([task(20)]);
    let [mut front, mut back] = [(connection(1, [10, 20])[1], 1), (connection(2, [20, 30])[0], 2)]
        .map(|(end, ssl)| Secure::new(end, ssl));
    for _ in 0..2 {
        front.call(&mut network, READ, &get("/a"));
        back.call(&mut network, WRITE, &get("/a"));
        back.call(&mut network, READ, OK);
        front.call(&mut network, WRITE, OK);
    }
    let rows = network.end();
    let parents = of_side(&rows, Side::Client).into_iter().map(|it| it.parent_request_id);
    let servers = of_side(&rows, Side::Server).into_iter().map(|it| Some(it.request_id));
    assert_eq!((Vec::from_iter(parents), rows.requests.len()), (Vec::from_iter(servers), 4));
}

#[test]
fn plaintext_whose_write_was_missed_does_not_name_the_next() {
    let (mut network, [end, _]) = two_processes();
    let mut client = Secure::new(end, 1);
    let exchange = |client: &mut Secure, network: &mut Network, path, status| {
        client.in_memory(network, WRITE, &get(path));
        client.cipher(network, WRITE, &get(path));
        client.cipher(network, READ, &answer(status));
        client.in_memory(network, READ, &answer(status));
    };
    exchange(&mut client, &mut network, "/a", 200);
    client.in_memory(&mut network, WRITE, &get("/b"));
    client.end.writing(&"?".repeat(get("/b").len() + 22));
    client.cipher(&mut network, READ, OK);
    client.in_memory(&mut network, READ, OK);
    exchange(&mut client, &mut network, "/c", 404);
    exchange(&mut client, &mut network, "/d", 500);
    // The missed write only shows at the next, whose plaintext is waiting by then.
    let expected = ["GET /a 200 response", ":8020 - response", "GET /d 500 response"];
    assert_eq!(outline(&network.end(), Side::Client), expected);
}

#[test]
fn a_pipeline_is_not_trusted_after_a_pause_in_which_answers_wait_unread() {
    let last_row = |unset: u8| {
        let (mut network, [end, _]) = two_processes();
        let mut client = Secure::new(end, 1);
        client.call(&mut network, WRITE, &get("/a").repeat(2));
        client.cipher(&mut network, WRITE, &get("/b"));
        client.call(&mut network, READ, OK);
        network.now += 200_000_000;
        client.end.record.flags &= !unset;
        client.call(&mut network, WRITE, &get("/c"));
        client.call(&mut network, READ, OK);
        outline(&network.end(), Side::Client).pop().unwrap()
    };
    assert_eq!([0, Transfer::DRAINED].map(last_row), ["GET /c 200 response", "GET /c - cut"]);
}

/// An event loop with memory BIOs takes the steps of its connections in any order, and all their
/// messages have the same lengths. Addresses of `SSL`s are reused, also while the probes are away.
#[test]
fn memory_bios_never_put_a_name_on_another_connection() {
    let mut named = 0;
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut network = Network::of([task(20)]);
        let side = if seed % 2 == 0 { Side::Server } else { Side::Client };
        let open = |number: u32, ssl| {
            Secure::new(connection(number, [20, 20])[usize::from(side == Side::Server)], ssl)
        };
        let mut connections = [10, 11, 12].map(|number| (number, open(number, number.into()), 0));
        let (mut next, mut placement, mut current) = (13, 0, 0);
        let mut sent = std::collections::BTreeMap::<i64, usize>::new();
        for _ in 0..120 {
            if random.u32(..8) <= seed as u32 % 8 {
                current = random.usize(..3);
            }
            let is_idle = connections.iter().all(|it| it.2 == 0);
            let (number, secure, step) = &mut connections[current];
            if *step == 0 && *number < 97 && random.u32(..6) == 0 {
                match is_idle && random.bool() {
                    true => placement += 1,
                    false => Secure { placement, ..*secure }.in_memory(&mut network, FREE, ""),
                }
                (*number, *secure, next) = (next, open(next, secure.ssl), next + 1);
            }
            secure.placement = placement;
            let [request, reply] = [get(&format!("/n{}", letters(*number))), answer(200 + *number)];
            let (first, second) = if side == Side::Server { (READ, WRITE) } else { (WRITE, READ) };
            let (operation, text) = if *step < 2 { (first, request) } else { (second, reply) };
            if (*step % 2 == 0) == (operation == READ) {
                secure.cipher(&mut network, operation, &text);
                *sent.entry(secure.end.record.socket as i64).or_default() += usize::from(*step < 2);
            } else {
                secure.in_memory(&mut network, operation, &text);
            }
            *step = (*step + 1) % 4;
        }
        let rows = network.end();
        for (socket, count) in sent {
            let found = rows.requests.iter().filter(|row| row.connection == socket).count();
            // A first turn with no answer may be a handshake's, and gets no row.
            assert!(
                found == count || found + 1 == count && count == 1,
                "seed {seed}: {found} of {count}"
            );
        }
        for row in rows.requests.iter().filter(|row| row.protocol != Protocol::Unknown) {
            let number = row.connection as u32 / 2;
            assert_eq!(
                row.name.as_deref(),
                Some(&*format!("GET /n{}", letters(number))),
                "seed {seed}"
            );
            if row.ended == RequestEnded::Response {
                assert_eq!(
                    row.status.as_deref(),
                    Some(&*(200 + number).to_string()),
                    "seed {seed}"
                );
                named += 1;
            }
        }
    }
    assert!(named > 300 * 15, "{named}");
}

/// Spells a number of two digits so that it is not taken for an id.
fn letters(number: u32) -> String {
    number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'k')).collect()
}
