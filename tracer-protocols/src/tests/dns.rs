use super::talk::{Talk, join, talk};

pub fn message(id: u16, code: Option<u8>, host: &str, kind: u8) -> Vec<u8> {
    let labels =
        host.split('.').filter(|it| !it.is_empty()).flat_map(|it| join([&[it.len() as u8], &it]));
    let flags = code.map_or([1, 0], |code| [0x81, 0x80 | code]);
    join([
        &id.to_be_bytes(),
        &flags,
        &[0, 1, 0, 0, 0, 0, 0, 0],
        &Vec::from_iter(labels),
        &[0, 0, kind, 0, 1],
    ])
}

pub fn framed(message: Vec<u8>) -> Vec<u8> {
    join([&(message.len() as u16).to_be_bytes(), &message])
}

fn udp() -> Talk {
    Talk { is_datagram: true, ..talk() }
}

#[test]
fn answers_are_paired_by_id_and_question() {
    let messages =
        |id, host, kind, code| [None, Some(code)].map(|code| message(id, code, host, kind));
    let [a, b, c] = [
        messages(1, "db.Example.com", 1, 0),
        messages(1, "db.example.com", 28, 3),
        messages(2, "", 2, 2),
    ];
    let play = |talk: Talk, wrap: fn(Vec<u8>) -> Vec<u8>| {
        let talk = [&a, &b, &c].iter().fold(talk, |talk, it| talk.client(wrap(it[0].clone())));
        [&c, &a, &b, &b].iter().fold(talk, |talk, it| talk.server(wrap(it[1].clone())))
    };
    let rows = [
        "A db.example.com => NOERROR 1-5",
        "AAAA db.example.com => NXDOMAIN 2-6",
        "NS . => SERVFAIL! 3-4",
    ];
    play(udp(), |message| message).gives_in_whole_calls(&rows);
    play(talk(), framed).gives(&rows);
}

#[test]
fn a_retransmission_is_the_same_request() {
    let query = message(7, None, "db", 1);
    let talk = udp().client(&query).wait(5000).client(&query).wait(5000);
    talk.clone()
        .server(message(7, Some(0), "DB", 1))
        .gives_in_whole_calls(&["A db => NOERROR 1-5"]);
    talk.wait(1000).gives_in_whole_calls(&["A db => 1-closed"]);
    udp().client(&query).close().gives_in_whole_calls(&["A db => 1-closed"]);
}

#[test]
fn a_sockets_side_does_not_matter() {
    let talk = Talk { has_wrong_sides: true, ..udp() }.client(message(7, None, "db", 1));
    talk.server(message(7, Some(0), "db", 1)).gives_in_whole_calls(&["A db => NOERROR 1-2"]);
}

#[test]
fn names_hold_no_ids_or_addresses() {
    for (host, kind, name) in [
        ("4.3.2.10.in-addr.arpa", 12, "PTR {id}.in-addr.arpa"),
        ("a.b.0.1.f.e.ip6.arpa", 12, "PTR {id}.ip6.arpa"),
        ("10-0-3-7.shop.pod.cluster.local", 1, "A {id}.shop.pod.cluster.local"),
        ("_http._tcp.d41d8cd98f.example", 33, "SRV _http._tcp.{id}.example"),
        ("a/b.\u{1b}x.example", 99, "OTHER {id}.{id}.example"),
    ] {
        assert_eq!(&*udp().client(message(1, None, host, kind)).rows()[0].naming.name, name);
    }
}

#[test]
fn other_datagrams_and_multicast_get_no_rows() {
    udp()
        .client("a.metric:1|c and more")
        .client(message(0, None, "printer.local", 1))
        .close()
        .gives_in_whole_calls(&[]);
}
