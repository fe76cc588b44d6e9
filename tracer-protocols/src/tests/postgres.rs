use super::talk::{TRACE_ID, TRACEPARENT, Talk, join, talk};
use crate::party::Party::{Client, Server};

pub const SYNC: &[u8] = b"S\0\0\0\x04";
const FLUSH: &[u8] = b"H\0\0\0\x04";
pub const READY: &[u8] = b"Z\0\0\0\x05I";
const SSL_REQUEST: &[u8] = b"\0\0\0\x08\x04\xd2\x16\x2f";

pub fn message(kind: u8, body: impl AsRef<[u8]>) -> Vec<u8> {
    join([&[kind], &(body.as_ref().len() as u32 + 4).to_be_bytes(), &body])
}

pub fn query(text: &str) -> Vec<u8> {
    message(b'Q', format!("{text}\0"))
}

pub fn parse(name: &str, text: &str) -> Vec<u8> {
    message(b'P', format!("{name}\0{text}\0\0\0"))
}

/// Binds one parameter, describes the portal and executes it.
pub fn execute(name: &str, value: &str) -> Vec<u8> {
    let length = (value.len() as u32).to_be_bytes();
    let bind = join([&"\0", &name, &"\0\0\0\0\x01", &length, &value, &"\0\0"]);
    join([&message(b'B', bind), &message(b'D', "P\0"), &message(b'E', [0; 5])])
}

/// The server's messages of these types.
pub fn replies(kinds: &str) -> Vec<u8> {
    let reply = |kind| match kind {
        b'Z' => READY.into(),
        b'E' => error("23505"),
        b'C' => message(kind, "SELECT 1\0"),
        b'1' | b'2' | b'3' | b'n' | b's' | b'I' | b'c' => message(kind, ""),
        _ => message(kind, "\0\x01\0\0\0\x06hunter"),
    };
    kinds.bytes().flat_map(reply).collect()
}

pub fn error(code: &str) -> Vec<u8> {
    message(b'E', format!("SERROR\0VERROR\0C{code}\0Mhunter is taken\0\0"))
}

fn started() -> Talk {
    let talk = talk().client(b"\0\0\0\x12\0\x03\0\0user\0bob\0\0").server(replies("R"));
    talk.client(message(b'p', "hunter\0")).server(replies("RSSKZ"))
}

#[test]
fn startup_and_authentication_are_no_requests() {
    let mut talk = talk().client(SSL_REQUEST).server("N");
    talk.steps.extend(started().steps);
    let talk = talk.client(query("SELECT * FROM t WHERE id = 5")).server(replies("TDDCZ"));
    let talk = talk.client(message(b'X', "")).close();
    talk.gives(&["SELECT * FROM t WHERE id = ? => 00000 7-8"]);
}

#[test]
fn encryption_is_timed_by_turns() {
    let mut talk = talk().client(SSL_REQUEST).server("S");
    talk.steps.extend(super::unknown::tls13().steps);
    let record = super::unknown::data;
    talk.client(record(60))
        .server(record(90))
        .client(record(22))
        .close()
        .gives_in_whole_calls(&[":8443 => 7-8"]);
}

#[test]
fn a_query_is_one_row_with_its_sqlstate() {
    let talk = talk()
        .client(query("BEGIN; INSERT INTO t VALUES (1)"))
        .server(replies("CN"))
        .server(replies("EZ"));
    let talk = talk.client(query("")).server(replies("IZ"));
    talk.gives(&[
        "BEGIN; INSERT INTO t VALUES (?) => 23505! 1-3",
        "(empty statement) => 00000 4-5",
    ]);
}

#[test]
fn an_execute_begins_at_its_parse() {
    let talk = talk().client(parse("", "SELECT $1")).client(execute("", "x")).client(SYNC);
    let talk = talk.server(replies("12TDC")).server(READY);
    talk.gives(&["SELECT ? => 00000 1-5"]);
    let bytes = join([&parse("", "SELECT $1"), &execute("", "x"), &SYNC]).len();
    assert_eq!(talk.rows()[0].outcome.request_bytes, bytes as u64);
}

#[test]
fn a_named_statement_is_prepared_once_and_may_be_replaced() {
    let run = join([&execute("s", "x"), &SYNC]);
    let talk = talk().client(join([&parse("s", "SELECT $1"), &message(b'D', "Ss\0"), &SYNC]));
    let talk = talk.server(replies("1tTZ")).client(&run).server(replies("2TDCZ"));
    let talk = talk.client(join([&message(b'C', "Ss\0"), &SYNC])).server(replies("3Z"));
    let talk = talk.client(join([&parse("s", "DELETE FROM t"), &FLUSH])).server(replies("1"));
    talk.client(&run).server(replies("2nCZ")).gives(&[
        "PREPARE SELECT ? => 00000 1-2",
        "SELECT ? => 00000 3-4",
        "PREPARE DELETE FROM t => 00000 7-8",
        "DELETE FROM t => 00000 9-10",
    ]);
}

#[test]
fn a_statement_from_before_the_recording_is_timed() {
    let talk = talk().server(replies("DCZ")).client(join([&execute("P_1", "7"), &SYNC]));
    talk.server(replies("2TDCZ"))
        .gives(&["(statement prepared before the recording) => 00000 2-3"]);
}

#[test]
fn a_statement_that_may_have_been_replaced_loses_its_name() {
    let run = join([&execute("s", "x"), &SYNC]);
    let prepare = talk().client(join([&parse("s", "SELECT 1"), &SYNC]));
    let lost = prepare.clone().server(replies("1Z")).lose().client(&run).server(replies("2nCZ"));
    lost.gives(&["PREPARE SELECT ? => 00000 1-2", "(unknown statement) => 00000 4-5"]);
    let refused = prepare.server(replies("EZ")).client(&run).server(replies("2nCZ"));
    refused.gives(&["PREPARE SELECT ? => 23505! 1-2", "(unknown statement) => 00000 3-4"]);
}

#[test]
fn an_error_skips_a_pipeline_up_to_its_sync() {
    let one = |table| join([&parse("", &format!("DELETE FROM {table}")), &execute("", "x")]);
    let talk = talk().client(join([&one("a"), &one("b"), &one("c"), &SYNC, &one("d"), &SYNC]));
    talk.server(replies("12nC"))
        .server(replies("12nE"))
        .server(READY)
        .server(replies("12nCZ"))
        .gives(&[
            "DELETE FROM a => 00000 1-2",
            "DELETE FROM b => 23505! 1-3",
            "DELETE FROM c => SKIPPED! 1-4",
            "DELETE FROM d => 00000 1-5",
        ]);
}

#[test]
fn a_commit_can_fail_after_its_command_is_complete() {
    let talk = talk().client(join([&parse("", "DELETE FROM a"), &execute("", "x"), &SYNC]));
    talk.server(replies("12nCEZ")).gives(&["DELETE FROM a => 23505! 1-2"]);
}

#[test]
fn each_fetch_from_a_portal_is_a_row() {
    let talk = talk()
        .client(join([&parse("", "TABLE a"), &execute("", "x"), &FLUSH]))
        .server(replies("12TDs"));
    let talk = talk.client(join([&message(b'E', [0; 5]), &SYNC])).server(replies("DCZ"));
    talk.gives(&["TABLE a => 00000 1-2", "TABLE a => 00000 3-4"]);
}

#[test]
fn describing_a_cursor_is_a_row() {
    let talk = started().client(join([&message(b'D', "Pc7\0"), &SYNC])).server(replies("TZ"));
    talk.gives(&["PREPARE (cursor) => 00000 5-6"]);
}

#[test]
fn copy_is_one_request() {
    let text = "COPY t FROM STDIN";
    let extended = join([&parse("", text), &execute("", ""), &SYNC]);
    for (start, go_on, sync) in [(query(text), "G", &b""[..]), (extended, "12nG", SYNC)] {
        let talk =
            talk().client(start).server(replies(go_on)).client(message(b'd', query("SELECT 1")));
        let talk = talk.client(join([&message(b'c', ""), &sync])).server(replies("CZ"));
        let talk =
            talk.client(query("COPY t TO STDOUT")).server(replies("Hdd")).server(replies("cCZ"));
        talk.gives(&["COPY t FROM STDIN => 00000 1-5", "COPY t TO STDOUT => 00000 6-8"]);
    }
}

#[test]
fn notifications_answer_nothing() {
    let talk = talk().client(query("LISTEN room7")).server(replies("CZ")).server(replies("AN"));
    let talk = talk
        .client(query("SELECT 1"))
        .server(replies("A"))
        .server(replies("TDCZA"))
        .server(replies("A"));
    talk.gives(&["LISTEN ? => 00000 1-2", "SELECT ? => 00000 4-6"]);
}

#[test]
fn replication_invents_no_rows() {
    let stream = |talk: Talk| {
        let status = message(b'd', [b'r'; 34]);
        talk.server(replies("d"))
            .client(&status)
            .server(replies("d"))
            .client(&status)
            .server(replies("d"))
            .close()
    };
    let start = talk().client(query("START_REPLICATION SLOT a 0/16B")).server(replies("W"));
    stream(start).gives(&["START_REPLICATION SLOT ? ?/? => 00000 1-2"]);
    stream(talk()).gives(&[]);
}

#[test]
fn a_comment_gives_the_trace_id() {
    let talk =
        started().client(query(&format!("SELECT 1 /*route='x',traceparent='{TRACEPARENT}'*/;")));
    let row = talk.rows().remove(0);
    assert_eq!((&*row.naming.name, row.naming.trace_id), ("SELECT ?", TRACE_ID));
}

#[test]
fn hidden_rows_end_at_ready_for_query() {
    let rows = replies(&"D".repeat(900));
    let talk = talk()
        .client(query("TABLE a"))
        .holed(Server, &rows)
        .holed(Server, join([&rows, &replies("CZ")]));
    let talk = talk.client(query("TABLE b")).holed(Server, join([&rows, &replies("EZ")]));
    talk.client(query("TABLE c")).server(replies("CZ")).gives_in_whole_calls(&[
        "TABLE a => 00000 1-3",
        "TABLE b => 4-5",
        "TABLE c => 00000 6-7",
    ]);
}

#[test]
fn a_long_parameter_need_not_be_seen() {
    let request = join([&parse("", "SELECT $1"), &execute("", &"x".repeat(90_000)), &SYNC]);
    talk().holed(Client, request).server(replies("12TDCZ")).gives(&["SELECT ? => 00000 1-2"]);
}

#[test]
fn after_a_loss_a_batch_is_cut_until_ready_for_query() {
    let one = join([&parse("", "TABLE a"), &execute("", "x")]);
    let batch = |talk: Talk| talk.client(join([&one, &one, &SYNC])).server(replies("12nC12nCZ"));
    let talk = batch(talk()).lose().client(join([&one, &SYNC])).server(replies("12nC12nCZ"));
    let whole = |steps| format!("TABLE a => 00000 {steps}");
    batch(talk).gives(&[
        &whole("1-2"),
        &whole("1-2"),
        "TABLE a => 4-cut",
        &whole("6-7"),
        &whole("6-7"),
    ]);
}

#[test]
fn deallocated_statements_make_room_for_others() {
    let mut talk = talk();
    for number in 0..2100 {
        let name = format!("pdo_stmt_{number:08x}");
        talk = talk.client(join([&parse(&name, "TABLE a"), &SYNC])).server(replies("1Z"));
        talk = talk.client(join([&execute(&name, "x"), &SYNC])).server(replies("2nCZ"));
        talk = talk.client(query(&format!("DEALLOCATE {name}"))).server(replies("CZ"));
    }
    let rows = talk.rows();
    assert_eq!(rows.iter().filter(|row| &*row.naming.name == "TABLE a").count(), 2100);
}
