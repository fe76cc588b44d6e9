use std::io::{self, ErrorKind, Write};

use serde_json::json;

use super::*;
use crate::Moment;
use crate::script::{By, MS, Script};

const END: i64 = 1000 * MS;
const CLIENT: Question = Question::Thread { tid: 1, at: None };

/// A client waits for a server in all but the first and the last 100 ms.
fn script() -> Script {
    let mut script = Script::new(&["client", "server"]);
    script.waits(1, 100 * MS..900 * MS, "read: query; main", By::Thread(2));
    script
}

#[test]
fn an_explanation_serializes_its_segments_and_only_the_parts_that_were_asked_for() {
    let (_stored, selection) = script().open(END);
    let serialized =
        |question| serde_json::to_value(explain(&selection, question).unwrap()).unwrap();
    let found = serialized(&CLIENT);
    let mut keys = Vec::from_iter(found.as_object().unwrap().keys().map(String::as_str));
    keys.sort_unstable();
    assert_eq!(
        keys.join(" "),
        "async_id at_least call_id deadlock dur function name otel_trace_id pid request_id segments side tid time ts"
    );
    let segments = found["segments"].as_array().unwrap().iter();
    let segments = segments.map(|it| json!([it["comm"], it["dur"], it["via"][0]["comm"]]));
    assert_eq!(
        json!(Vec::from_iter(segments)),
        json!([
            ["client", 100 * MS, null],
            ["server", 800 * MS, "client"],
            ["client", 100 * MS, null]
        ])
    );
    assert_eq!(serialized(&Question::Anything)["stalls"], json!([]));
}

#[test]
fn the_summary_names_the_cause_as_data() {
    let (_stored, selection) = script().open(END);
    let path = explain(&selection, &CLIENT).unwrap().summary().unwrap().path.unwrap();
    let Cause { time, clauses, .. } = &path.headline.causes[0];
    let [Clause { actor: Actor::Subject, .. }, Clause { actor: Actor::Peer { peer, .. }, .. }] =
        &clauses[..]
    else {
        panic!("expected the subject and one peer");
    };
    assert_eq!((*time, &*peer.thread), (800 * MS, "server 2"));
}

#[test]
fn a_time_outside_the_trace_is_a_typed_error() {
    let (_stored, selection) = script().open(END);
    let at = At { moment: Moment::AfterStart(5 * END), is_minute: false };
    let error = explain(&selection, &Question::At(at)).err().unwrap();
    assert!(matches!(error.downcast_ref(), Some(NoSubject::OutsideTrace)), "{error}");
}

#[test]
fn a_pipe_that_closes_among_the_segments_keeps_its_kind_of_error() {
    struct ClosesAtServer;
    impl Write for ClosesAtServer {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            if bytes == b"server" { Err(ErrorKind::BrokenPipe.into()) } else { Ok(bytes.len()) }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let (_stored, selection) = script().open(END);
    let written = serde_json::to_writer(ClosesAtServer, &explain(&selection, &CLIENT).unwrap());
    assert_eq!(written.unwrap_err().io_error_kind(), Some(ErrorKind::BrokenPipe));
}
