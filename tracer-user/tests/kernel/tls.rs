//! TLS requests, named through private copies of OpenSSL.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use crate::secrets::assert_lacks;
use crate::servers::{PG_BIN, as_nobody, servers};
use crate::shapes::{SOURCES, shell};
use crate::support::*;

tests! {
    nginx_and_a_launched_curl_are_named_and_keep_no_secret,
    postgresql_is_named_at_both_ends,
    python_is_named_with_sockets_and_with_memory_bios,
    node_is_named,
    a_program_that_starts_later_is_found_and_a_disabled_class_has_no_probes,
    a_file_that_is_too_busy_loses_its_probes_and_no_request,
    the_probes_stay_in_the_scope_even_if_those_of_calls_do_not,
    a_tool_that_copies_the_library_through_a_mapping_gets_its_bytes,
    the_brief_clients_of_a_script_are_named,
}

const LIBSSL: &str = "/usr/lib/x86_64-linux-gnu/libssl.so.3";
const FLAGS: &str = "--requests --classes sched --buffer-size 32M";

/// Puts a copy over the system's library, in this test's mount namespace, and makes a certificate.
fn prepare() {
    need_program("openssl");
    if !fs::exists(LIBSSL).unwrap() {
        skip("there is no libssl.so.3");
    }
    shell(&format!(
        "cp {LIBSSL} libssl.so.3 && mount --bind libssl.so.3 {LIBSSL} && \
         openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
         -keyout key.pem -out cert.pem 2>/dev/null && chown {NOBODY} key.pem"
    ));
}

fn tally(trace: &Trace, side: &str) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    trace.outline(side).into_iter().for_each(|line| *counts.entry(line).or_default() += 1);
    counts
}

fn counts<const N: usize>(lines: [(&str, usize); N]) -> BTreeMap<String, usize> {
    lines.map(|(line, count)| (line.into(), count)).into()
}

fn has_breakpoints(process: &Process) -> bool {
    let maps = fs::read_to_string(format!("/proc/{}/maps", process.pid())).unwrap();
    let line = maps.lines().find(|it| it.contains("r-xp") && it.contains("libssl")).unwrap();
    let words = Vec::from_iter(line.split([' ', '-']).filter(|it| !it.is_empty()));
    let [start, end, offset] = [0, 1, 4].map(|at| u64::from_str_radix(words[at], 16).unwrap());
    let mut code = vec![0; (end - start) as usize];
    let memory = fs::File::open(format!("/proc/{}/mem", process.pid())).unwrap();
    std::os::unix::fs::FileExt::read_exact_at(&memory, &mut code, start).unwrap();
    !fs::read(LIBSSL).unwrap()[offset as usize..].starts_with(&code)
}

fn nginx_and_a_launched_curl_are_named_and_keep_no_secret() {
    need_program("curl");
    let _servers = servers();
    prepare();
    let port = free_port();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|name| format!("{name}_temp_path temporary;")).concat();
    let settings = format!(
        "daemon off; pid nginx.pid; events {{}} http {{ access_log off; {temporary} server {{ \
         listen 127.0.0.1:{port} ssl http2; ssl_protocols TLSv1.2 TLSv1.3; ssl_certificate cert.pem; \
         ssl_certificate_key key.pem; location / {{ return 200 hunter2x; }} location /file {{ root .; }} }} }}"
    );
    fs::write("nginx.conf", settings).unwrap();
    fs::write("file", "hunter2x".repeat(50_000)).unwrap();
    let _nginx = Process::spawn(&mut as_nobody("usr/sbin/nginx -p $PWD -c nginx.conf -e stderr"));
    wait_until("nginx listens", || fs::exists("nginx.pid").unwrap());
    let script = format!(
        "for how in '--http1.1' '--http1.1 --tls-max 1.2' '--http2'; do \
         curl -q -sk --noproxy '*' $how -H 'Cookie: hunter2x' \
         'https://127.0.0.1:{port}/users/[1-20]?key=hunter2x' https://127.0.0.1:{port}/file; \
         done >/dev/null"
    );
    fs::write("script", script).unwrap();
    let line = format!("record -o trace -a {FLAGS} --stream --debug -- sh script");
    let output = run(&mut tracer(&line)).exited(0);

    let trace = Trace::complete("trace");
    let expected = counts([("GET /users/{id} 200 response", 60), ("GET /file 200 response", 3)]);
    assert_eq!(tally(&trace, "server"), expected);
    trace.assert_linked();
    let servers = trace.requests("server");
    assert_eq!(servers.iter().filter(|row| row["protocol"] == "http2").count(), 21);
    let address = format!("127.0.0.1:{port}");
    assert!(servers.iter().all(|row| row["local"] == *address && !row["queue_dur"].is_null()));
    assert!(trace.rows("calls").is_empty() && trace.rows("gaps").is_empty());
    assert!(!(output.stdout + &output.stderr).contains("hunter2x"));
    assert_lacks("trace", "hunter2x");
}

fn postgresql_is_named_at_both_ends() {
    let _servers = servers();
    prepare();
    run(&mut as_nobody(&format!("{PG_BIN}/initdb -D data -A trust -U tester --no-sync"))).exited(0);
    let port = free_port();
    let postgres = Process::spawn(&mut as_nobody(&format!(
        "{PG_BIN}/postgres -D data -k $PWD -h 127.0.0.1 -p {port} -c autovacuum=off -c ssl=on \
         -c ssl_cert_file=$PWD/cert.pem -c ssl_key_file=$PWD/key.pem"
    )));
    wait_until("PostgreSQL is ready", || postgres.stderr().contains("ready to accept connections"));
    fs::write("script.sql", "SELECT 'hunter2x' FROM pg_am WHERE oid = 403;\n").unwrap();
    let options = format!("-h 127.0.0.1 -p {port} -U tester -n -c 3 -t 50 -f script.sql postgres");
    let pgbench = |mode| {
        let mut command = as_nobody(&format!("{PG_BIN}/pgbench -M {mode} {options}"));
        command.env("PGSSLMODE", "require").env("PGGSSENCMODE", "disable");
        command
    };
    let recorder = Recorder::start(&format!("-a {FLAGS}"));
    for mode in ["simple", "extended"] {
        run(&mut pgbench(mode)).exited(0);
    }
    let trace = recorder.stop();
    let is_query = |row: &&Row| {
        row["protocol"] == "postgres"
            && row["name"].as_str().unwrap().starts_with("SELECT ? FROM pg_am WHERE oid = ?")
            && row["ended"] == "response"
    };
    let found = trace.requests("server").iter().filter(is_query).count();
    assert_eq!(found, 300, "{:?}", tally(&trace, "server"));
    trace.assert_linked();
}

/// Returns the command for `tls.py` or `tls.js`.
fn service(style: &str) -> Command {
    let (program, file) =
        if style == "node" { ("./node", "js") } else { ("/usr/bin/python3", "py") };
    let mut command = Command::new(program);
    command.args([&format!("{SOURCES}/services/tls.{file}"), style]);
    command
}

fn start(server: &mut Command, client: &mut Command) -> [Process; 2] {
    let mut server = Process::spawn(server);
    let mut client = Process::spawn(client.arg(server.facts()["port"].to_string()));
    client.facts();
    [server, client]
}

/// Records eight connections at once, whose messages all have the same lengths.
fn assert_each_connection_has_its_own_names(server: &str, client: &str) {
    let [_server, mut client] = start(&mut service(server), &mut service(client));
    let recorder = Recorder::start(&format!("-a {FLAGS} --overwrite"));
    let ports = ["/same 20", "/missing 2", "/large 1"].map(|line| client.ask(line));
    let trace = recorder.stop();
    let sides = [("client", "local"), ("server", "remote")];
    for (side, column) in sides {
        let (rows, tally) = (trace.requests(side), tally(&trace, side));
        assert_eq!(rows.len(), 8 * 23, "{server} {side}: {tally:?}");
        for letter in ('a'..='h').map(String::from) {
            let address = format!("127.0.0.1:{}", ports[0][&*letter]);
            let own = rows.iter().zip(trace.outline(side)).filter(|it| it.0[column] == *address);
            let own = Vec::from_iter(own.map(|(_, line)| line));
            let lines = [("same 200", 20), ("missing 404", 2), ("large 200", 1)];
            let expected =
                lines.map(|(it, n)| vec![format!("GET /{letter}/{it} response"); n]).concat();
            // A thread that was in `SSL_read` before the probes came has its first request unnamed.
            let from = usize::from(own[0].starts_with(':'));
            assert_eq!(own[from..], expected[from..], "{server} {side}");
        }
        assert!(rows.iter().all(|row| !row["peer_request_id"].is_null()), "{server} {side}");
    }
    fs::remove_dir_all("trace").unwrap();
}

fn python_is_named_with_sockets_and_with_memory_bios() {
    prepare();
    assert_each_connection_has_its_own_names("threads", "asyncio");
    assert_each_connection_has_its_own_names("asyncio", "threads");
}

fn node_is_named() {
    need_program("node");
    prepare();
    shell("cp \"$(command -v node)\" node");
    if run(Command::new("ldd").arg("node")).stdout.contains("libnode") {
        skip("this node has its code in a library of the system");
    }
    assert_each_connection_has_its_own_names("node", "node");
}

fn a_program_that_starts_later_is_found_and_a_disabled_class_has_no_probes() {
    prepare();
    let recorder = Recorder::start(&format!(
        "-a --requests --classes sched,calls --probe {}:triple",
        workload("puppet")
    ));
    let [server, mut client] = start(&mut service("asyncio"), &mut service("asyncio"));
    // The last breakpoints are in place before the command is answered.
    let await_probes = || {
        wait_until("the probes are in place", || has_breakpoints(&server));
        ["disable", "enable"].map(|verb| ctl(&format!("{verb} calls")))
    };
    await_probes();
    client.ask("/first 2");
    ctl("disable requests");
    wait_until("the probes are gone", || !has_breakpoints(&server));
    client.ask("/unseen 2");
    ctl("enable requests");
    await_probes();
    client.ask("/again 2");
    let trace = recorder.stop();
    let names = trace.outline("server");
    let count =
        |path| names.iter().filter(|it| it.ends_with(&format!("{path} 200 response"))).count();
    assert_eq!((count("first"), count("again"), names.len()), (16, 16, 32), "{names:?}");
    assert!(trace.requests("server").iter().all(|row| !row["peer_request_id"].is_null()));
}

fn a_file_that_is_too_busy_loses_its_probes_and_no_request() {
    prepare();
    shell("mkdir own && cp libssl.so.3 own");
    let [server, mut client] =
        start(&mut service("asyncio"), service("threads").env("LD_LIBRARY_PATH", "own"));
    let recorder = Recorder::start(&format!("-a {FLAGS}"));
    client.ask("/before 2");
    let mut large = 0;
    wait_until("the client's probes are gone", || {
        client.ask("/large bytewise");
        large += 1;
        !has_breakpoints(&client)
    });
    client.ask("/after 2");
    assert!(has_breakpoints(&server));
    assert_eq!(recorder.stderr().matches("so its probes pause").count(), 1);
    let trace = recorder.stop();

    let (clients, servers) = (trace.requests("client"), trace.requests("server"));
    assert_eq!([clients.len(), servers.len()], [32 + large; 2], "{:?}", tally(&trace, "client"));
    assert!(clients[..16].iter().all(|row| row["protocol"] == "http"));
    assert!(clients.iter().all(|row| row["ended"] != "closed"));
    for client in &clients[16 + large..] {
        let peer = servers.iter().find(|it| it["request_id"] == client["peer_request_id"]).unwrap();
        assert!(client["protocol"] == "unknown" && client["ended"] == "response", "{client:?}");
        assert!(
            peer["name"].as_str().unwrap().ends_with("/after") && peer["remote"] == client["local"]
        );
    }
}

fn the_probes_stay_in_the_scope_even_if_those_of_calls_do_not() {
    prepare();
    shell("mkdir other && cp libssl.so.3 other");
    let [server, mut client] = start(&mut service("asyncio"), &mut service("asyncio"));
    // With so many functions and a rate, these probes go into all processes that run their file.
    let calls = "--probe other/libssl.so.3:SSL_CTX_* --max-call-rate 1000";
    let recorder = Recorder::attach(&server, &format!("--requests --classes calls {calls}"));
    client.ask("/a 2");
    assert!(has_breakpoints(&server) && !has_breakpoints(&client));
    let rows = recorder.stop().requests("server");
    assert!(rows.len() == 16 && rows.iter().all(|row| row["protocol"] == "http"), "{rows:?}");
}

/// The copier is the launched command, its child, and the child of a process that has the probes.
fn a_tool_that_copies_the_library_through_a_mapping_gets_its_bytes() {
    prepare();
    let copier = format!("{} {LIBSSL}", workload("copier"));
    let parent = format!(
        "import os, ssl, time\n\
         with open('{LIBSSL}', 'rb') as file, open('/proc/self/mem', 'rb', 0) as memory:\n \
           line = next(it for it in open('/proc/self/maps') if 'r-xp' in it and 'libssl' in it)\n \
           start, end = (int(it, 16) for it in line.split()[0].split('-'))\n \
           code = os.pread(file.fileno(), end - start, int(line.split()[2], 16))\n \
           while os.pread(memory.fileno(), end - start, start) == code: time.sleep(0.01)\n\
         os.system('{copier} spawned')\n\
         os.wait() if os.fork() else os.execv('/bin/sh', ['sh', '-c', 'exec {copier} forked'])\n"
    );
    fs::write("parent.py", parent).unwrap();
    fs::write("script", format!("{copier} scripted; /usr/bin/python3 parent.py")).unwrap();
    for command in [format!("{copier} launched"), "sh script".into()] {
        let line = format!("record -o trace --overwrite {FLAGS} -- {command}");
        run(&mut tracer(&line)).exited(0);
    }
    let differs = |copy: &&str| fs::read(copy).unwrap() != fs::read(LIBSSL).unwrap();
    let wrong =
        Vec::from_iter(["launched", "scripted", "spawned", "forked"].into_iter().filter(differs));
    assert!(wrong.is_empty(), "{wrong:?}");
}

fn the_brief_clients_of_a_script_are_named() {
    need_program("curl");
    prepare();
    let mut server = Process::spawn(&mut service("asyncio"));
    let port = server.facts()["port"];
    let curl = format!("curl -q -sk --noproxy * -o /dev/null https://127.0.0.1:{port}/a/same");
    fs::write("script", format!("set -f; for i in $(seq 20); do {curl}; done")).unwrap();
    let named = |command: &str| {
        let trace = record(&format!("--overwrite {FLAGS} -- {command}"));
        let rows = trace.requests("client");
        (rows.iter().filter(|row| row["protocol"] == "http").count(), rows.len())
    };
    assert_eq!(named(&curl), (1, 1));
    // Each gets its probes just after its exec, which on a busy machine can be too late.
    let (found, all) = named("sh script");
    eprintln!("{found} of {all} are named");
    assert!(found >= 10 && all == 20, "{found} of {all}");
}
