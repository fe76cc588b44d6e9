use super::talk::{Talk, line, talk};
use crate::party::Party::{Client, Server};
use crate::queue::MAX_OPEN;
use tracer_format::schema::RequestEnded;

/// Encodes commands that are separated by semicolons.
pub fn commands(text: &str) -> String {
    let command = |command: &str| {
        let words =
            Vec::from_iter(command.split(' ').map(|word| format!("${}\r\n{word}\r\n", word.len())));
        format!("*{}\r\n{}", words.len(), words.concat())
    };
    text.split("; ").map(command).collect()
}

fn push(kind: char, what: &str, last: &str) -> String {
    format!("{kind}3\r\n${}\r\n{what}\r\n$1\r\na\r\n{last}\r\n", what.len())
}

#[test]
fn each_type_of_value_is_one_answer() {
    let values = [
        "+PONG",
        ":5",
        "$-1",
        "*-1",
        "*0",
        "$0\r\n",
        "$6\r\n+a\r\n-b",
        "*2\r\n*1\r\n-ERR x\r\n:1",
        "_",
        "#t",
        ",1.5",
        "(123",
        "=5\r\ntxt:a",
        "%1\r\n+a\r\n~1\r\n:1",
        "|1\r\n+ttl\r\n:1\r\n*1\r\n:2",
        "*3\r\n$7\r\nmessage\r\n:1\r\n:2",
    ];
    for value in values {
        let talk = talk()
            .client(commands("hget a b; TTL a"))
            .server(format!("{value}\r\n"))
            .server(":1\r\n");
        talk.gives(&["HGET => OK 1-2", "TTL => OK 1-3"]);
    }
}

#[test]
fn an_errors_status_is_only_a_plain_code() {
    let talk = talk().client(commands("GET a; GET a; GET a"));
    let talk = talk.server("-WRONGTYPE no\r\n-hunter2 is wrong\r\n!3\r\nabc\r\n");
    talk.gives(&["GET => WRONGTYPE! 1-2", "GET => ERR! 1-2", "GET => ERR! 1-2"]);
}

#[test]
fn names_are_commands_and_nothing_else() {
    let text = "config get dir; CLIENT hunter; json.get a; FROBNICATE a; hunter; B840FC02 a";
    let expected = ["CONFIG GET", "CLIENT", "JSON.GET", "FROBNICATE", "{other}", "{other}"];
    let rows = talk().client(commands(text)).rows();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &*row.naming.name)), expected);
}

#[test]
fn inline_commands_are_recognized_by_their_answers() {
    let redis =
        talk().client("ping\r\n").server("+PONG\r\n").client("\r\nconfig get a\n").server("*0\r\n");
    redis.gives(&["PING => OK 1-2", "CONFIG GET => OK 3-4"]);
    let pipeline = talk().client("PING\r\nPING\r\n").server("+PONG\r\n+PONG\r\n");
    pipeline.gives(&["PING => OK 1-2", "PING => OK 1-2"]);
    talk().client("get memcached\r\n").server("END\r\n").gives(&[":8443 => 1-2"]);
}

#[test]
fn a_transaction_has_a_row_for_each_command() {
    let talk = talk()
        .client(commands("MULTI; INCR a; EXEC"))
        .server("+OK\r\n+QUEUED\r\n")
        .server("*1\r\n:1\r\n");
    talk.gives(&["MULTI => OK 1-2", "INCR => OK 1-2", "EXEC => OK 1-3"]);
}

#[test]
fn blocking_commands_are_open_ended() {
    let talk =
        talk().client(commands("BLPOP a 0; XREAD block 5 STREAMS a $; XREAD STREAMS block $"));
    talk.server("_\r\n".repeat(3)).gives(&[
        "BLPOP => OK ~ 1-2",
        "XREAD => OK ~ 1-2",
        "XREAD => OK 1-2",
    ]);
}

#[test]
fn a_subscriptions_messages_answer_nothing() {
    for kind in ['*', '>'] {
        let message = push(kind, "message", "$1\r\nx");
        let talk = talk().client(commands("SUBSCRIBE a b")).server(push(kind, "subscribe", ":1"));
        let talk = talk.server(push(kind, "subscribe", ":2")).server(&message);
        let talk =
            talk.client(commands("PING")).server(&message).server("*2\r\n$4\r\npong\r\n$0\r\n\r\n");
        let talk = talk.client(commands("UNSUBSCRIBE; LRANGE a 0 2")).server(push(
            kind,
            "unsubscribe",
            ":1",
        ));
        let talk = talk.server(push(kind, "unsubscribe", ":0")).server(push('*', "message", ":1"));
        talk.gives(&[
            "SUBSCRIBE => OK 1-3",
            "PING => OK 5-7",
            "UNSUBSCRIBE => OK 8-9",
            "LRANGE => OK 8-11",
        ]);
    }
}

#[test]
fn invalidations_and_monitored_commands_answer_nothing() {
    for push in
        [">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\na\r\n", "+1700000000.123456 [0 lua] \"get\"\r\n"]
    {
        let talk = talk().client(commands("PING")).server(push).server("+PONG\r\n").server(push);
        talk.gives(&["PING => OK 1-3"]);
    }
}

#[test]
fn commands_that_get_no_reply_get_no_row() {
    let talk = talk().client(commands("CLIENT REPLY SKIP; DEL a; GET a")).server("_\r\n");
    let talk =
        talk.client(commands("client reply off; DEL a; DEL a; CLIENT REPLY ON")).server("+OK\r\n");
    talk.gives(&["GET => OK 1-2", "CLIENT REPLY => OK 3-4"]);
}

#[test]
fn a_replication_link_invents_no_rows() {
    for start in ["PSYNC ? -1", "REPLCONF ACK 5"] {
        let talk = talk().client(commands(start)).server(commands("SET a 1"));
        talk.client(commands("REPLCONF ACK 9")).server(commands("PING")).close().gives(&[]);
    }
}

#[test]
fn a_long_value_need_not_be_seen() {
    let value = "x".repeat(90_000);
    let talk = talk().holed(Client, commands(&format!("SET a {value}; GET a")));
    talk.holed(Server, format!("+OK\r\n$90000\r\n{value}\r\n"))
        .gives(&["SET => OK 1-2", "GET => OK 1-2"]);
}

#[test]
fn a_hidden_array_ends_at_the_next_request_or_in_silence() {
    let talk = talk()
        .client(commands("KEYS *"))
        .holed(Server, format!("*5000\r\n{}", ":1\r\n".repeat(5000)));
    talk.clone().wait(1000).gives(&["KEYS => OK 1-2"]);
    talk.client(commands("GET a")).server("_\r\n").gives(&["KEYS => OK 1-2", "GET => OK 3-4"]);
}

#[test]
fn a_sliding_window_is_cut_after_a_loss_until_it_pauses() {
    let turn = |talk: Talk| talk.client(commands("GET a")).server("_\r\n");
    let talk = turn(talk().client(commands("DEL a; DEL b")).lose().wait(500));
    let talk = turn(turn(talk).server("_\r\n").wait(100));
    talk.gives(&[
        "DEL => 1-cut",
        "DEL => 1-cut",
        "GET => 4-cut",
        "GET => 6-cut",
        "GET => OK 10-11",
    ]);
}

#[test]
fn many_short_pauses_are_as_good_as_a_long_one() {
    let turn = |talk: Talk, [wait, pause]: [i64; 2]| {
        talk.client(commands("GET a; GET b")).wait(wait).server("_\r\n_\r\n").wait(pause)
    };
    let is_trusted = |times| {
        let talk = (0..30).fold(talk().server(":1\r\n"), |talk, _| turn(talk, times));
        let rows = talk.rows();
        [&rows[10], &rows[59]].map(|row| !line(row).ends_with("cut"))
    };
    assert_eq!(is_trusted([0, 5]), [false, true]);
    assert_eq!(is_trusted([5, 5]), [false, false]);
}

#[test]
fn after_a_loss_a_word_of_an_array_is_no_inline_command() {
    let talk = talk().client(commands("PING")).server("+PONG\r\n").lose();
    talk.client("GET\r\n$1\r\na\r\n").server("_\r\n").gives(&["PING => OK 1-2"]);
}

#[test]
fn a_pipeline_that_is_joined_at_an_answer_is_cut() {
    let talk = talk().server(":1\r\n").client(commands("GET a; GET b")).server(":1\r\n_\r\n");
    talk.gives(&["GET => 2-cut", "GET => 2-cut"]);
}

#[test]
fn too_many_open_requests_are_cut() {
    let count = MAX_OPEN + 10;
    let rows = talk().client(commands("GET a").repeat(count)).server("_\r\n".repeat(count)).rows();
    assert_eq!(rows.len(), count);
    assert!(rows.iter().all(|row| row.outcome.ended == RequestEnded::Cut));
}
