//! The ways in which a program can use a socket. The test itself is the client and the server.

use std::fs::{self, File};
use std::io::{BufReader, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

use rustix::net::{self, MMsgHdr, RecvFlags, SendAncillaryBuffer, SendFlags};
use rustix::pipe::{SpliceFlags, splice};

use crate::support::*;

tests! {
    every_kind_of_call_is_followed,
    pipelined_split_and_long_messages_get_one_row_each,
    a_descriptor_is_followed_when_duplicated_inherited_or_reused,
    the_queue_is_timed_from_before_the_accept,
    either_end_may_give_up,
    a_request_on_a_connection_that_was_closed_fails,
    an_answer_with_no_length_is_not_whole_if_it_is_broken_off,
    a_unix_socket_has_its_path_and_its_peer,
    an_answer_that_is_taken_unseen_shifts_no_other,
    a_connection_may_be_older_than_the_recording,
    dns_in_datagrams_is_matched_by_id,
    a_refused_query_fails_at_once,
    a_custom_protocol_is_timed_by_its_turns,
    a_loss_is_a_gap_and_pairs_nothing_wrongly,
    the_class_can_be_enabled_and_disabled_while_recording,
}

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi";

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n")
}

fn record_self(flags: &str) -> Recorder {
    if in_guest()
        && cfg!(target_arch = "aarch64")
        && run(&mut tracer("doctor")).stdout.contains("MISSING requests")
    {
        skip("this kernel has neither the sockets' tracepoints nor fentry");
    }
    Recorder::start(&format!("-p {} --classes sched {flags}", std::process::id()))
}

/// Returns the client's end and the server's.
fn connect(address: &str) -> [TcpStream; 2] {
    let listener = TcpListener::bind(address).unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let ends = [client, listener.accept().unwrap().0];
    ends.iter().for_each(|end| end.set_nodelay(true).unwrap());
    ends
}

fn pass(mut from: impl Write, mut to: impl Read, text: &str) {
    from.write_all(text.as_bytes()).unwrap();
    to.read_exact(&mut vec![0; text.len()]).unwrap();
}

fn exchange<S>([client, server]: &[S; 2], path: &str)
where
    for<'a> &'a S: Read + Write,
{
    pass(client, server, &get(path));
    pass(server, client, OK);
}

fn answered(paths: &[&str]) -> Vec<String> {
    paths.iter().map(|path| format!("GET {path} 200 response")).collect()
}

fn every_kind_of_call_is_followed() {
    let recorder = record_self(REQUESTS);
    let [mut client, mut server] = connect("[::1]:0");
    let pieces = |text: &str| Vec::from_iter(text.as_bytes().chunks(3).map(<[u8]>::to_vec));
    let mut buffers = [[0; 7]; 20];

    let request = pieces(&get("/vectored"));
    let len = client.write_vectored(&Vec::from_iter(request.iter().map(|it| IoSlice::new(it))));
    assert_eq!(server.peek(&mut [0; 9]).unwrap(), 9);
    let read = server.read_vectored(&mut buffers.each_mut().map(|it| IoSliceMut::new(it)));
    assert_eq!(read.unwrap(), len.unwrap());
    pass(&server, &client, OK);

    let request = get("/message");
    let halves = [&request[..8], "", &request[8..]].map(|it| IoSlice::new(it.as_bytes()));
    net::sendmsg(&client, &halves, &mut SendAncillaryBuffer::default(), SendFlags::empty())
        .unwrap();
    let mut into = buffers.each_mut().map(|it| IoSliceMut::new(it));
    net::recvmsg(&server, &mut into, &mut Default::default(), RecvFlags::empty()).unwrap();
    rustix::io::write(&server, OK.as_bytes()).unwrap();
    rustix::io::read(&client, &mut [MaybeUninit::uninit(); 100]).unwrap();

    pass(&client, &server, &get("/file"));
    fs::write("body", [b'x'; 20_000]).unwrap();
    pass(&server, &client, "HTTP/1.1 200 OK\r\nContent-Length: 20000\r\n\r\n");
    let sent = rustix::fs::sendfile(&server, File::open("body").unwrap(), None, 20_000).unwrap();
    client.read_exact(&mut vec![0; sent]).unwrap();

    let trace = recorder.stop();
    assert_eq!(trace.outline("server"), answered(&["/vectored", "/message", "/file"]));
    trace.assert_linked();
    let file = &trace.requests("server")[2];
    assert_eq!((file.int("bytes_in"), file.int("bytes_out")), (get("/file").len() as i64, 20_042));
    assert_eq!(file["local"], server.local_addr().unwrap().to_string());
    assert_eq!(file["remote"], client.local_addr().unwrap().to_string());
}

fn pipelined_split_and_long_messages_get_one_row_each() {
    let recorder = record_self(REQUESTS);
    let ends @ [client, server] = &connect("127.0.0.1:0");
    pass(client, server, &get("/batch").repeat(400));
    pass(server, client, &OK.repeat(400));
    get("/slowly").split_inclusive(|_| true).for_each(|byte| pass(client, server, byte));
    OK.split_inclusive(|_| true).for_each(|byte| pass(server, client, byte));

    pass(client, server, &get("/long"));
    let chunk = format!("186a0\r\n{}\r\n", "x".repeat(100_000));
    let long = format!(
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{}0\r\n\r\n",
        chunk.repeat(30)
    );
    thread::scope(|scope| {
        scope.spawn(|| (&*server).write_all(long.as_bytes()).unwrap());
        (&*client).read_exact(&mut vec![0; long.len()]).unwrap();
    });
    exchange(ends, "/after");

    let trace = recorder.stop();
    let expected = [answered(&["/batch"; 400]), answered(&["/slowly", "/long", "/after"])].concat();
    assert_eq!(trace.outline("server"), expected);
    trace.assert_linked();
    assert_eq!(trace.requests("client")[401]["bytes_in"], long.len());
}

fn a_descriptor_is_followed_when_duplicated_inherited_or_reused() {
    let recorder = record_self(REQUESTS);
    let [client, server] = connect("127.0.0.1:0");
    pass(&client, &server, &get("/first"));
    let copy = server.try_clone().unwrap();
    drop(server);
    // The next connection gets the number that the first one had.
    let other = connect("127.0.0.1:0");
    pass(&other[0], &other[1], &get("/second"));
    fs::write("answer", OK.replace("200", "404")).unwrap();
    let mut worker = Command::new("cat").arg("answer").stdout(OwnedFd::from(copy)).spawn().unwrap();
    assert!(read_message(&mut BufReader::new(&client)).contains("404"));
    worker.wait().unwrap();
    pass(&other[1], &other[0], OK);

    let trace = recorder.stop();
    let first = &trace.requests("server")[0];
    // BusyBox's `cat` uses `sendfile`, which hides the answer.
    if !in_guest() {
        assert_eq!(
            trace.outline("server"),
            ["GET /first 404 response", "GET /second 200 response"]
        );
        assert_eq!(trace.task(first, "end_task_id")["pid"], worker.id());
    }
    assert_eq!(trace.outline("client"), ["GET /first 404 response", "GET /second 200 response"]);
}

fn the_queue_is_timed_from_before_the_accept() {
    let recorder = record_self(REQUESTS);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let before_write = now();
    client.write_all(get("/late").as_bytes()).unwrap();
    // The server is slow to accept.
    thread::sleep(Duration::from_millis(200));
    let server = listener.accept().unwrap().0;
    let before_read = now();
    read_message(&mut BufReader::new(&server));
    let after_read = now();
    pass(&server, &client, OK);

    let row = &recorder.stop().requests("server")[0];
    assert!((before_write..before_read - 100 * MS).contains(&row.int("ts")), "{row:?}");
    assert!((before_read..after_read).contains(&(row.int("ts") + row.int("queue_dur"))), "{row:?}");
}

fn either_end_may_give_up() {
    let recorder = record_self(REQUESTS);
    let [mut client, server] = connect("127.0.0.1:0");
    pass(&client, &server, &get("/dropped"));
    drop(server);
    assert_eq!(client.read(&mut [0]).unwrap(), 0);

    let [client, mut server] = connect("127.0.0.1:0");
    pass(&client, &server, &get("/abandoned"));
    drop(client);
    assert_eq!(server.read(&mut [0]).unwrap(), 0);
    server.write_all(b"HTTP/1.1 200 OK\r\n").unwrap();
    drop(server);

    // To stop writing is not to give up, and an answer may end with its connection.
    let [mut client, mut server] = connect("127.0.0.1:0");
    pass(&client, &server, &get("/patient"));
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(server.read(&mut [0]).unwrap(), 0);
    server.write_all(b"HTTP/1.0 200 OK\r\n\r\nall of it").unwrap();
    drop(server);
    client.read_to_end(&mut Vec::new()).unwrap();

    let trace = recorder.stop();
    for side in ["client", "server"] {
        let rows = trace.requests(side);
        let ends =
            Vec::from_iter(rows.iter().map(|it| format!("{} {}", it["ended"], it["failed"])));
        assert_eq!(ends, ["\"closed\" true", "\"closed\" true", "\"response\" false"], "{rows:?}");
        assert!(rows[..2].iter().all(|row| row["dur"].is_null() && row.int("seen_dur") > 0));
    }
}

fn a_request_on_a_connection_that_was_closed_fails() {
    let recorder = record_self(REQUESTS);
    let ends = connect("127.0.0.1:0");
    exchange(&ends, "/a");
    let [mut client, server] = ends;
    drop(server);
    client.write_all(get("/b").as_bytes()).unwrap();
    assert!(client.read(&mut [0]).is_err() || client.read(&mut [0]).is_ok_and(|len| len == 0));
    drop(client);
    assert_eq!(recorder.stop().outline("client"), ["GET /a 200 response", "GET /b - closed"]);
}

fn an_answer_with_no_length_is_not_whole_if_it_is_broken_off() {
    let recorder = record_self(REQUESTS);
    let [client, mut server] = connect("127.0.0.1:0");
    pass(&client, &server, &get("/a"));
    pass(&server, &client, "HTTP/1.0 200 OK\r\n\r\nsome");
    drop(client);
    while server.write_all(b"more").is_ok() {}
    drop(server);
    let trace = recorder.stop();
    assert_eq!(trace.outline("server"), ["GET /a 200 closed"]);
    trace.assert_linked();
}

fn an_answer_that_is_taken_unseen_shifts_no_other() {
    let recorder = record_self(REQUESTS);
    let listener = UnixListener::bind("service.sock").unwrap();
    let ends @ [client, server] =
        &[UnixStream::connect("service.sock").unwrap(), listener.accept().unwrap().0];
    pass(client, server, &get("/a"));
    (&*server).write_all(OK.replace("200", "404").as_bytes()).unwrap();
    let (_reader, writer) = std::io::pipe().unwrap();
    splice(client, None, writer, None, OK.len(), SpliceFlags::empty()).unwrap();
    // Bytes that have only just gone may be in another thread's read.
    thread::sleep(Duration::from_millis(5));
    ["/b", "/c"].into_iter().for_each(|path| exchange(ends, path));
    let outline = recorder.stop().outline("client");
    assert_eq!(outline[..2], ["GET /a - cut", "GET /b - cut"]);
}

fn a_unix_socket_has_its_path_and_its_peer() {
    let recorder = record_self(REQUESTS);
    let listener = UnixListener::bind("service.sock").unwrap();
    let ends = [UnixStream::connect("service.sock").unwrap(), listener.accept().unwrap().0];
    ["/a", "/b"].into_iter().for_each(|path| exchange(&ends, path));
    // A pair has no server.
    exchange(&UnixStream::pair().unwrap().into(), "/pair");
    let [mut client, server] = ends;
    pass(&client, &server, &get("/c"));
    drop(server);
    assert_eq!(client.read(&mut [0]).unwrap(), 0);

    let trace = recorder.stop();
    assert_eq!(
        trace.outline("server"),
        [answered(&["/a", "/b"]), vec!["GET /c - closed".into()]].concat()
    );
    trace.assert_linked();
    let (server, client) = (&trace.requests("server")[0], &trace.requests("client")[0]);
    assert!(server["local"] == "service.sock" && client["remote"] == "service.sock", "{client:?}");
    assert!(server.int("queue_dur") > 0);
}

fn a_connection_may_be_older_than_the_recording() {
    let ends @ [client, server] = &connect("127.0.0.1:0");
    exchange(ends, "/before");
    pass(client, server, &get("/during"));
    let recorder = record_self(REQUESTS);
    pass(server, client, &OK.replace("200", "500"));
    ["/a", "/b"].into_iter().for_each(|path| exchange(ends, path));
    let trace = recorder.stop();
    assert_eq!(trace.outline("server"), answered(&["/a", "/b"]));
    trace.assert_linked();
}

fn dns_in_datagrams_is_matched_by_id() {
    let recorder = record_self(REQUESTS);
    let [client, server] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    client.connect(server.local_addr().unwrap()).unwrap();
    let query = |id: u8, kind: u8| {
        [&[0, id, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0], &b"\x02db\x04shop\0"[..], &[0, kind, 0, 1]]
            .concat()
    };
    // glibc sends its two queries in one call.
    let (four, six) = (query(1, 1), query(2, 28));
    let (vectors, mut none) = (
        [[IoSlice::new(&four)], [IoSlice::new(&six)]],
        [(); 2].map(|()| SendAncillaryBuffer::default()),
    );
    let mut messages =
        Vec::from_iter(vectors.iter().zip(&mut none).map(|(it, none)| MMsgHdr::new(it, none)));
    assert_eq!(net::sendmmsg(&client, &mut messages, SendFlags::empty()).unwrap(), 2);
    client.send(b"a datagram that is no query at all").unwrap();
    let sources = [(); 3].map(|()| server.recv_from(&mut [0; 512]).unwrap().1);
    for (mut answer, code) in [(six.clone(), 2), (four.clone(), 0)] {
        (answer[2], answer[3]) = (0x81, code);
        server.send_to(&answer, sources[0]).unwrap();
        net::recv(&client, &mut [0; 512], RecvFlags::TRUNC).unwrap();
    }

    let trace = recorder.stop();
    assert_eq!(
        trace.outline("server"),
        ["A db.shop NOERROR response", "AAAA db.shop SERVFAIL response"]
    );
    trace.assert_linked();
    assert_eq!(trace.requests("server")[0]["remote"], sources[0].to_string());
}

fn a_refused_query_fails_at_once() {
    let recorder = record_self(REQUESTS);
    let client = UdpSocket::bind("127.0.0.1:0").unwrap();
    client.connect(UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap()).unwrap();
    client.send(b"\0\x07\x01\0\0\x01\0\0\0\0\0\0\x02db\0\0\x01\0\x01").unwrap();
    client.recv(&mut [0; 512]).unwrap_err();
    let refused = now();
    let row = &recorder.stop().requests("client")[0];
    assert!(row["ended"] == "closed" && row.int("ts") + row.int("seen_dur") < refused, "{row:?}");
}

fn a_custom_protocol_is_timed_by_its_turns() {
    let recorder = record_self(REQUESTS);
    // With no backlog to inherit, the server's end is known only by how it was opened.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    net::listen(&listener, 0).unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let server = listener.accept().unwrap().0;
    let mut ends = Vec::new();
    for _ in 0..3 {
        pass(&client, &server, "\u{7f}what is it?");
        pass(&server, &client, "\u{7f}it is");
        let before = now();
        pass(&server, &client, " this");
        ends.push(before..now());
    }
    let trace = recorder.stop();
    let name = format!(":{} - response", server.local_addr().unwrap().port());
    assert_eq!(trace.outline("server"), [name.as_str(); 3]);
    trace.assert_linked();
    assert!(trace.requests("client").iter().zip(ends).all(|(row, end)| end.contains(&row.end())));
}

fn a_loss_is_a_gap_and_pairs_nothing_wrongly() {
    let mut recorder = record_self(&format!("{REQUESTS} --buffer-size 16K --flush-interval 100ms"));
    let [client, server] = &connect("127.0.0.1:0");
    // A request's length and its status both give its number.
    let send = |number: usize| {
        pass(client, server, &get(&format!("/?{}", "x".repeat(number))));
        pass(server, client, &OK.replace("200", &(400 + number).to_string()));
    };
    for round in 0..3 {
        recorder.freeze();
        (round..100).for_each(send);
        recorder.signal(Signal::CONT);
        recorder.catch_up();
    }
    let last = now();
    send(7);
    let trace = recorder.stop();
    assert!(trace.rows("gaps").iter().any(|gap| gap["class"] == "requests" && gap.int("lost") > 0));
    for (side, length) in [("server", "bytes_in"), ("client", "bytes_out")] {
        let rows = trace.requests(side);
        for row in rows.iter().filter(|row| row["ended"] != "cut") {
            let status = 400 + row.int(length) - get("/?").len() as i64;
            assert_eq!(row["status"], status.to_string(), "{row:?}");
        }
        assert!(rows.last().is_some_and(|row| row.int("ts") > last && row["status"] == "407"));
    }
}

fn the_class_can_be_enabled_and_disabled_while_recording() {
    let recorder = record_self("--no-tls-probes");
    let ends = connect("127.0.0.1:0");
    let links = || {
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", recorder.pid())).unwrap();
        let texts = descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
        texts.filter(|text| text.contains("link_type") && !text.contains("iter")).count()
    };
    let while_off = links();
    for (path, next) in
        [("/off", "enable"), ("/on", "disable"), ("/off", "enable"), ("/again", "disable")]
    {
        exchange(&ends, path);
        ctl(&format!("{next} requests"));
        assert_eq!(links() > while_off, next == "enable");
    }
    let trace = recorder.stop();
    assert_eq!(trace.outline("server"), answered(&["/on", "/again"]));
    let gaps = trace.rows("gaps");
    assert!(gaps.iter().any(|gap| gap["class"] == "requests" && gap["reason"] == "disabled"));
}
