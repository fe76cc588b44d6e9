//! Debian's servers, as private copies on loopback, against their own counts.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

use crate::support::*;

tests! {
    calls_equal_nginxs_own_count_of_requests,
    spans_equal_the_queries_that_pgbench_sent,
    a_query_on_a_lock_hangs_and_one_that_failed_does_not,
}

pub const PG_BIN: &str = "usr/lib/postgresql/15/bin";

/// Shows the unpacked packages as `./disk`, where any user can reach them.
pub fn servers() -> Mount {
    let dir = concat!(env!("CARGO_TARGET_TMPDIR"), "/../servers");
    let Ok(dir) = fs::canonicalize(dir) else {
        skip("`cargo xtask setup` has not fetched the servers")
    };
    Mount::new(&format!("--bind {}", dir.display()))
}

pub fn as_nobody(line: &str) -> Command {
    let here = env::current_dir().unwrap();
    let line = line.replace("$PWD", here.to_str().unwrap());
    let mut words = line.split_whitespace();
    let mut command = Command::new(here.join("disk").join(words.next().unwrap()));
    command.args(words).uid(NOBODY).gid(NOBODY).env_clear();
    command.env("LD_LIBRARY_PATH", here.join("disk/usr/lib/x86_64-linux-gnu"));
    command
}

pub fn get(port: u16) -> Option<String> {
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    Some(answer)
}

/// The last number on the line after `server accepts handled requests`.
pub fn requests(status: &str) -> usize {
    let mut lines = status.lines().skip_while(|line| !line.contains("handled requests"));
    lines.nth(1).unwrap().split_whitespace().last().unwrap().parse().unwrap()
}

/// Starts the nginx of [`servers`], and returns it with its port.
pub fn nginx() -> (Process, u16) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|name| format!("{name}_temp_path temporary;")).concat();
    let server = format!("server {{ listen 127.0.0.1:{port}; location / {{ stub_status; }} }}");
    let settings = "daemon off; worker_processes 2; pid nginx.pid; events {}";
    fs::write("nginx.conf", format!("{settings} http {{ access_log off; {temporary} {server} }}"))
        .unwrap();
    let mut nginx =
        Process::spawn(&mut as_nobody("usr/sbin/nginx -p $PWD -c nginx.conf -e stderr"));
    wait_until("nginx listens", || {
        assert!(!nginx.has_exited(), "{}", nginx.stderr());
        fs::exists("nginx.pid").unwrap()
    });
    (nginx, port)
}

fn calls_equal_nginxs_own_count_of_requests() {
    let _servers = servers();
    let (mut nginx, port) = nginx();
    let before = requests(&get(port).unwrap());
    let recorder = Recorder::attach(&nginx, "--probe disk/usr/sbin/nginx:ngx_http_process_request");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..500).for_each(|_| _ = get(port).unwrap()));
        }
    });
    let after = requests(&get(port).unwrap());
    nginx.signal(Signal::QUIT);
    nginx.finish().exited(0);
    let calls = recorder.ends().rows("calls");
    let whole = calls.iter().filter(|call| !call["dur"].is_null()).count();
    assert_eq!((whole, after - before), (2001, 2001));
    // The request before the recording may have been answered and not yet over.
    assert!(calls.len() <= whole + 1);
}

/// Starts the PostgreSQL of [`servers`], on a socket in the current directory.
pub fn postgres() -> Process {
    run(&mut as_nobody(&format!("{PG_BIN}/initdb -D data -A trust -U tester --no-sync"))).exited(0);
    let options = "-c listen_addresses= -c autovacuum=off -c jit=off -c fsync=off";
    let mut postgres =
        Process::spawn(&mut as_nobody(&format!("{PG_BIN}/postgres -D data -k $PWD {options}")));
    wait_until("PostgreSQL is ready", || {
        assert!(!postgres.has_exited(), "{}", postgres.stderr());
        postgres.stderr().contains("ready to accept connections")
    });
    postgres
}

fn spans_equal_the_queries_that_pgbench_sent() {
    let _servers = servers();
    let mut postgres = postgres();

    let span = format!("--span usdt:disk/{PG_BIN}/postgres:postgresql:query__start,query__done");
    let recorder = Recorder::attach(&postgres, &span);
    fs::write("script.sql", "SELECT count(*) FROM pg_class;\nSELECT pg_sleep(0.001);\n").unwrap();
    let pgbench =
        format!("{PG_BIN}/pgbench -h $PWD -U tester -n -c 4 -t 250 -f script.sql postgres");
    let report = run(&mut as_nobody(&pgbench)).exited(0).stdout;
    assert!(report.contains("actually processed: 1000/1000"), "{report}");
    postgres.signal(Signal::INT);
    postgres.finish().exited(0);

    let calls = recorder.ends().rows("calls");
    assert!(calls.iter().all(|call| call["ended"] == "return" && call["depth"] == 0), "{calls:?}");
    assert_eq!(calls.len(), 2 * 1000);
    assert!(calls.iter().filter(|call| call.int("dur") >= MS).count() >= 1000);
}

fn a_query_on_a_lock_hangs_and_one_that_failed_does_not() {
    let _servers = servers();
    let postgres = postgres();
    let psql = format!("{PG_BIN}/psql -h $PWD -U tester -XqAt postgres");
    let mut sessions = [(); 3].map(|()| Process::spawn(&mut as_nobody(&psql)));
    let pids = sessions.each_mut().map(|it| it.ask("SELECT 'pid=' || pg_backend_pid();")["pid"]);
    let span = format!("--span usdt:disk/{PG_BIN}/postgres:postgresql:query__start,query__done");
    let mut recorder = Recorder::attach(&postgres, &format!("{span} --flush-interval 50ms"));

    let [holder, failing, blocked] = &mut sessions;
    holder.ask("SELECT pg_advisory_lock(1) || 'locked=1';");
    failing.ask("SELECT 1 / 0; \\echo failed=1");
    let failed = now();
    blocked.tell("SELECT pg_advisory_lock(1);");
    let waiters = "SELECT 'waiters=' || count(*) FROM pg_locks WHERE NOT granted;";
    wait_until("it waits for the lock", || holder.ask(waiters)["waiters"] == 1);
    let later = now() + 500 * MS;
    recorder.wait_for("some time has passed", || {
        manifest("trace")["complete_until"].as_i64() > Some(later)
    });
    let trace = recorder.stop();

    let [failing, blocked] = [pids[1], pids[2]].map(|pid| {
        let mut spans = trace.of("calls", pid);
        spans.retain(|span| span["end_task_id"].is_null());
        assert_eq!(spans.len(), 1, "{spans:?}");
        spans[0].int("ts") + spans[0]["seen_dur"].as_i64().unwrap_or(0)
    });
    assert!(failing < failed + 250 * MS && blocked > later, "{:?}", trace.rows("calls"));
}
