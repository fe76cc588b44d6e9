use super::talk::{TRACE_ID, TRACEPARENT, Talk, join, talk};
use crate::party::Party::Server;

pub const OK: &[u8] = b"\0\0\0\x02\0\0\0";
pub const COLUMN: &[u8] = b"\x03def\0\0\0\x01a\0\x0c\x3f\0\x01\0\0\0\x03\0\0\0\0\0";
pub const EOF: &[u8] = b"\xfe\0\0\x02\0";
/// What ends a result with `CLIENT_DEPRECATE_EOF`.
pub const END: &[u8] = b"\xfe\0\0\x02\0\0\0";
const ROW: &[u8] = b"\x04abcd";
const ERROR: &[u8] = b"\xff\x26\x04#23000hunter is taken";

pub fn packets(first: u8, bodies: &[&[u8]]) -> Vec<u8> {
    let packet = |(index, body): (usize, &&[u8])| {
        join([&&(body.len() as u32).to_le_bytes()[..3], &[first.wrapping_add(index as u8)], body])
    };
    bodies.iter().enumerate().flat_map(packet).collect()
}

pub fn command(kind: u8, body: impl AsRef<[u8]>) -> Vec<u8> {
    packets(0, &[&join([&[kind], &body])])
}

fn execute(id: u32) -> Vec<u8> {
    command(0x17, join([&id.to_le_bytes(), b"\0\x01\0\0\0"]))
}

fn prepared(columns: u8, parameters: u8) -> [u8; 12] {
    [0, 7, 0, 0, 0, columns, 0, parameters, 0, 0, 0, 0]
}

pub fn greeted(capabilities: u32) -> Talk {
    let talk = talk().server(packets(0, &[&join([b"\x0a8.4.0\0", &[7; 40]])]));
    talk.client(packets(1, &[&join([&capabilities.to_le_bytes(), &[0; 28]])]))
}

#[test]
fn the_handshake_and_goodbye_are_no_requests() {
    let talk =
        greeted(0).server(packets(2, &[b"\xfeplugin\0"])).client(packets(3, &[b"\x03hunter"]));
    let talk = talk
        .server(packets(4, &[b"\x01\x03", OK]))
        .client(command(0x0e, ""))
        .server(packets(1, &[OK]));
    talk.client(command(1, "")).close().gives(&["PING => OK 6-7"]);
}

#[test]
fn tls_and_compression_are_timed_by_turns() {
    let mut talk = greeted(1 << 11);
    talk.steps.extend(super::unknown::tls13().steps);
    let record = super::unknown::data;
    talk.client(record(60)).server(record(90)).gives_in_whole_calls(&[":8443 => 7-8"]);
    let talk = greeted(1 << 5)
        .server(packets(2, &[OK]))
        .client("\x0d\0\0\0\0\0\0")
        .client(command(3, "SELECT 1"));
    talk.server("compressed").gives(&[":8443 => 4-6"]);
}

#[test]
fn an_old_compressed_connection_is_timed_by_turns() {
    let talk = talk().client("\x0d\0\0\0\0\0\0").client(command(3, "SELECT 1"));
    talk.server("compressed").gives(&[":8443 => 1-3"]);
}

#[test]
fn a_result_ends_in_any_of_its_shapes_without_the_handshake() {
    let shapes: [&[&[u8]]; 8] = [
        &[OK],
        &[b"\x01", COLUMN, EOF, ROW, b"\0", EOF],
        &[b"\x01", COLUMN, EOF, EOF],
        &[b"\x01", COLUMN, ROW, END],
        &[b"\x01", COLUMN, END],
        // MariaDB leaves out the columns that the client has cached.
        &[b"\x01\0", EOF, ROW, EOF],
        &[b"\x01\0", ROW, END],
        // Progress, and then two results.
        &[
            b"\xff\xff\xff\x01\x01\x02",
            b"\x01",
            COLUMN,
            b"\xfe\0\0\x0a\0\0\0",
            b"\0\0\0\x0a\0\0\0",
            OK,
        ],
    ];
    for shape in shapes {
        let (last, rest) = shape.split_last().unwrap();
        let talk = talk().client(command(3, "SELECT \"x\"")).server(packets(1, rest));
        let talk = talk.server(packets(shape.len() as u8, &[last]));
        let talk = talk.client(command(3, "DO 1")).server(packets(1, &[b"\x01", COLUMN, ERROR]));
        talk.gives(&["SELECT ? => OK 1-3", "DO ? => 1062! 4-5"]);
    }
}

#[test]
fn attributes_are_not_part_of_the_statement() {
    let attributes =
        join([b"\x02\x01\0\x01\x03\0\x01n\xfe\0\x0btraceparent\x09\0\0\0\x37", &TRACEPARENT]);
    for (attributes, trace_id) in [(&b"\0\x01"[..], None), (&attributes, TRACE_ID)] {
        let talk =
            talk().client(command(3, join([&attributes, &"SELECT 1"]))).server(packets(1, &[OK]));
        talk.gives(&["SELECT ? => OK 1-2"]);
        assert_eq!(talk.rows()[0].naming.trace_id, trace_id);
    }
}

#[test]
fn a_prepared_statement_keeps_its_name_until_it_is_closed() {
    let ok = prepared(1, 1);
    for definitions in [
        &[&ok, COLUMN, EOF, COLUMN, EOF][..],
        &[&ok, COLUMN, COLUMN],
        &[&prepared(0, 1), COLUMN, EOF],
    ] {
        let talk = talk().client(command(0x16, "DO ?")).server(packets(1, definitions));
        let talk = talk
            .client(command(0x18, "\x07\0\0\0\0\0x"))
            .client(execute(7))
            .server(packets(1, &[OK]));
        let talk = talk.client(command(0x1a, "\x07\0\0\0")).server(packets(1, &[OK]));
        let talk = talk
            .client(join([&command(0x19, "\x07\0\0\0"), &execute(7)]))
            .server(packets(1, &[ERROR]));
        for size in [1, 4, usize::MAX] {
            let lines = Vec::from_iter(talk.rows_in_calls_of(size).iter().map(super::talk::line));
            let old = "(statement prepared before the recording) => 1062! 8-9";
            assert_eq!(
                lines,
                ["PREPARE DO ? => OK 1-2", "DO ? => OK 4-5", "RESET STATEMENT => OK 6-7", old]
            );
        }
    }
}

#[test]
fn an_execute_can_follow_its_prepare_at_once() {
    let talk = talk().client(join([&command(0x16, "DO ?"), &execute(u32::MAX)]));
    let talk = talk.server(join([&packets(1, &[&prepared(0, 1), COLUMN]), &packets(1, &[OK])]));
    talk.gives(&["PREPARE DO ? => OK 1-2", "DO ? => OK 1-2"]);
}

#[test]
fn a_cursor_is_fetched_in_requests_of_its_own() {
    let talk = talk().client(execute(3)).server(packets(1, &[b"\x01", COLUMN, b"\xfe\0\0\x42\0"]));
    talk.client(command(0x1c, "\x03\0\0\0\x01\0\0\0")).server(packets(1, &[ROW, EOF])).gives(&[
        "(statement prepared before the recording) => OK 1-2",
        "FETCH (statement prepared before the recording) => OK 3-4",
    ]);
}

#[test]
fn a_local_file_belongs_to_its_statement() {
    let talk =
        talk().client(command(3, "LOAD DATA LOCAL INFILE 'a'")).server(packets(1, &[b"\xfba"]));
    let talk = talk.client(packets(2, &[&b"\x03SELECT 1"[..]; 300])).client(packets(46, &[b""]));
    talk.server(packets(47, &[OK])).gives(&["LOAD DATA LOCAL INFILE ? => OK 1-5"]);
}

#[test]
fn a_packet_of_16_megabytes_goes_on_in_the_next() {
    let long = |start: &[u8]| join([&start, &vec![b'x'; 0xff_ffff - start.len()]]);
    let talk = talk().client(packets(0, &[&long(b"\x03SELECT '"), b"\x0e"]));
    let talk =
        talk.server(packets(2, &[b"\x01", COLUMN, &long(b"\xfe"), END])).server(packets(6, &[END]));
    talk.gives_in_whole_calls(&["SELECT ? … => OK 1-3"]);
}

#[test]
fn hidden_rows_end_at_the_last_eof() {
    for end in [EOF, END] {
        let rows = [&[&b"\x01"[..], COLUMN][..], &[ROW; 2000], &[end]].concat();
        talk()
            .client(command(3, "TABLE a"))
            .holed(Server, packets(1, &rows))
            .gives(&["TABLE a => OK 1-2"]);
    }
}

#[test]
fn a_replica_invents_no_rows() {
    let talk = greeted(0)
        .server(packets(2, &[OK]))
        .client(command(0x12, [0; 10]))
        .server(packets(1, &[OK, OK]));
    talk.client(command(0xef, [0; 9])).server(packets(3, &[OK])).close().gives(&[]);
}

#[test]
fn the_login_that_is_the_first_plaintext_in_tls_is_no_request() {
    let login = join([&0xa00_u32.to_le_bytes(), b"\0\0\0\x01\xff", &[0; 23], b"bob\0\x06hunter"]);
    let talk = talk().client(packets(2, &[&login])).server(packets(3, &[b"\x01\x04"]));
    let talk = talk.client(packets(4, &[b"hunter\0"])).server(packets(5, &[OK]));
    talk.client(command(0x0e, "")).server(packets(1, &[OK])).gives(&["PING => OK 5-6"]);
}
