//! Requests of real servers, against their own counts and the times that their clients measured.

use std::fs;
use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::process::Command;
use std::thread;

use crate::secrets::{assert_lacks, read_every_way};
use crate::servers::{PG_BIN, as_nobody, get, nginx, postgres, requests, servers};
use crate::shapes::{SOURCES, shell};
use crate::support::*;

tests! {
    nginx_counts_the_same,
    postgresql_counts_the_same_in_each_mode,
    a_statement_that_was_prepared_earlier_is_timed,
    mariadb_counts_the_same,
    redis_counts_the_same_and_a_subscription_adds_none,
    grpc_counts_the_same_also_on_an_older_connection,
    #[alone] four_languages_have_their_clients_percentiles,
    a_planted_secret_is_in_no_output,
}

const SECRET: &str = "hunter2x";

fn record_all(flags: &str) -> Recorder {
    Recorder::start(&format!("-a --classes sched --buffer-size 32M {REQUESTS} {flags}"))
}

fn count(trace: &Trace, side: &str, line: &str) -> usize {
    trace.outline(side).iter().filter(|it| *it == line).count()
}

/// Has each of so many users send the paths that `path` gives for it and the round, on a connection of
/// its own. Returns how long each request took.
pub fn load(
    port: i64,
    [users, rounds]: [usize; 2],
    path: impl Fn(usize, usize) -> String + Sync,
) -> Vec<i64> {
    let user = |user| {
        let mut stream = BufReader::new(TcpStream::connect(("127.0.0.1", port as u16)).unwrap());
        let time = |round| {
            let request = format!("GET {} HTTP/1.1\r\nHost: test\r\n\r\n", path(user, round));
            let began = now();
            stream.get_mut().write_all(request.as_bytes()).unwrap();
            assert!(read_message(&mut stream).contains(" 200 "));
            now() - began
        };
        Vec::from_iter((0..rounds).map(time))
    };
    thread::scope(|scope| {
        let users = Vec::from_iter((0..users).map(|it| scope.spawn(move || user(it))));
        users.into_iter().flat_map(|user| user.join().unwrap()).collect()
    })
}

/// Starts a program in `workloads/services`, and returns it with its port.
pub fn service(interpreter: &str, file: &str, argument: &str) -> (Process, i64) {
    need_program(interpreter);
    let mut command = Command::new(interpreter);
    let mut process =
        Process::spawn(command.args([&format!("{SOURCES}/services/{file}"), argument]));
    let port = process.facts()["port"];
    (process, port)
}

#[track_caller]
fn assert_percentiles(what: &str, rows: &[Row], mut measured: Vec<i64>, percentiles: &[usize]) {
    let mut found = Vec::from_iter(rows.iter().map(|row| row.int("dur")));
    assert_eq!(found.len(), measured.len(), "{what}");
    found.sort_unstable();
    measured.sort_unstable();
    for percentile in percentiles {
        let rank = found.len() * percentile / 100;
        let (found, measured) = (found[rank], measured[rank]);
        let allowed = (measured / 20).max(MS / 10);
        assert!(
            (found - measured).abs() <= allowed,
            "{what}, p{percentile}: {found}, not {measured}"
        );
    }
}

fn nginx_counts_the_same() {
    let _servers = servers();
    let (_nginx, port) = nginx();
    let recorder = record_all("");
    let before = requests(&get(port).unwrap());
    load(port.into(), [4, 300], |user, round| format!("/users/{user}{round}?page={round}"));
    (0..200).for_each(|_| _ = get(port).unwrap());
    let served = requests(&get(port).unwrap()) - before + 1;
    let trace = recorder.stop();
    assert_eq!((trace.requests("server").len(), served), (1402, 1402));
    assert_eq!(count(&trace, "server", "GET /users/{id} 200 response"), 1200);
    trace.assert_linked();
}

fn pgbench(mode: &str, script: &str, rounds: u32) -> Command {
    fs::write("script.sql", script).unwrap();
    let options = format!("-n -c 3 -t {rounds} -M {mode} -f script.sql -l --log-prefix={mode}");
    as_nobody(&format!("{PG_BIN}/pgbench -h $PWD -U tester {options} postgres"))
}

fn postgresql_counts_the_same_in_each_mode() {
    let _servers = servers();
    let _postgres = postgres();
    let recorder = record_all("");
    for mode in ["simple", "extended", "prepared"] {
        let script = format!(
            "\\set n random(1, 999)\nBEGIN;\nSELECT * FROM pg_class WHERE oid > :n AND relname <> '{SECRET}' LIMIT 90;\nEND;\n"
        );
        let report = run(&mut pgbench(mode, &script, 100)).exited(0).stdout;
        assert!(report.contains("actually processed: 300/300"), "{report}");
    }
    let trace = recorder.stop();
    for name in ["BEGIN", "SELECT * FROM pg_class WHERE oid > ? AND relname <> ? LIMIT ?", "END"] {
        let line = format!("{name} 00000 response");
        assert_eq!(count(&trace, "server", &line), 900, "{:?}", &trace.outline("server")[..9]);
    }
    trace.assert_linked();
    assert_lacks("trace", SECRET);
}

fn a_statement_that_was_prepared_earlier_is_timed() {
    let _servers = servers();
    let _postgres = postgres();
    let mut bench =
        Process::spawn(&mut pgbench("prepared", "SELECT pg_sleep(0.005);\n", 1_000_000));
    let active = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    wait_until("all have prepared it", || {
        let mut psql = as_nobody(&format!("{PG_BIN}/psql -h $PWD -U tester -XAt postgres -c"));
        assert!(!bench.has_exited(), "{}", bench.stderr());
        run(psql.arg(active)).stdout.trim() == "3"
    });
    let trace = record(&format!("-a --classes sched {REQUESTS} -d 1"));
    let mut rows = trace.requests("server");
    rows.retain(|row| row["ended"] == "response");
    assert!(rows.len() > 10);
    for row in rows {
        assert_eq!(row["name"], "(statement prepared before the recording)");
        assert!(row.int("dur") >= 5 * MS, "{row:?}");
    }
}

fn mariadb_counts_the_same() {
    let _servers = servers();
    let port = free_port();
    shell("mkdir -m 777 data");
    let options = format!(
        "--no-defaults --datadir=$PWD/data --lc-messages-dir=$PWD/disk/usr/share/mysql --socket=$PWD/socket \
         --bind-address=127.0.0.1 --port={port} --skip-grant-tables --innodb=OFF --default-storage-engine=MEMORY"
    );
    let mut server = Process::spawn(&mut as_nobody(&format!("usr/sbin/mariadbd {options}")));
    wait_until("MariaDB is ready", || {
        assert!(!server.has_exited(), "{}", server.stderr());
        server.stderr().contains("ready for connections")
    });
    let client =
        format!("usr/bin/mariadb --no-defaults --host=127.0.0.1 --port={port} --skip-ssl -NBfn");
    let mut old = Process::spawn(&mut as_nobody(&client));
    let questions = "SELECT concat('n=', variable_value) FROM information_schema.global_status WHERE variable_name = 'COM_SELECT';";
    let before = old.ask(questions)["n"];

    let recorder = record_all("");
    let mut new = Process::spawn(&mut as_nobody(&client));
    for session in [&mut old, &mut new] {
        for round in 0..100 {
            session.tell(&format!("SELECT 1 / 0 FROM nowhere.t WHERE password = '{SECRET}';"));
            session.ask(&format!("SELECT concat('n=', {round}, repeat(' ', 30000));"));
        }
    }
    let after = old.ask(questions)["n"];
    let trace = recorder.stop();
    let rows = trace.requests("server");
    let selects = rows
        .iter()
        .filter(|row| row["name"].as_str().unwrap().to_uppercase().starts_with("SELECT"));
    assert_eq!(selects.count() as i64, after - before, "{:?}", &trace.outline("server")[..9]);
    assert_eq!(rows.iter().filter(|row| row["failed"] == true).count(), 200);
    assert!(rows.iter().all(|row| row["protocol"] == "mysql" && row["ended"] == "response"));
    trace.assert_linked();
    assert_lacks("trace", SECRET);
}

fn redis_counts_the_same_and_a_subscription_adds_none() {
    need_program("redis-benchmark");
    // Debian's redis-check-rdb is also the server, and chooses by the name that it is run under.
    shell("cp $(command -v redis-check-rdb) redis-server");
    let port = free_port().to_string();
    let mut server = Command::new("./redis-server");
    let _server =
        Process::spawn(server.args(["--port", &port, "--bind", "127.0.0.1", "--save", ""]));
    let ask = |line: &str| {
        run(Command::new("redis-cli").args(["-p", &port]).args(line.split(' '))).stdout
    };
    wait_until("Redis is ready", || ask("ping").contains("PONG"));

    let recorder = record_all("--argv none");
    let _subscriber =
        Process::spawn(Command::new("redis-cli").args(["-p", &port, "subscribe", "news"]));
    wait_until("it has subscribed", || ask(&format!("publish news {SECRET}")).trim() == "1");
    for flags in ["-t set,get -P 1", "-t lpush,lrange_100 -P 50"] {
        shell(&format!("redis-benchmark -p {port} -q -n 1000 -c 5 -r 1000 {flags}"));
    }
    shell(&format!("redis-cli -p {port} -r 50 publish news {SECRET}"));
    let own = ask("info commandstats");
    let trace = recorder.stop();

    let rows = trace.requests("server");
    let mut total = 1;
    for line in own.lines().filter_map(|line| line.strip_prefix("cmdstat_")) {
        let (command, figures) = line.split_once(":calls=").unwrap();
        let (name, calls) =
            (command.replace('|', " ").to_uppercase(), figures.split(',').next().unwrap());
        if name != "PING" {
            let found = rows.iter().filter(|row| row["name"] == name).count();
            assert_eq!(found.to_string(), calls, "{name}");
            total += found;
        }
    }
    assert!(total > 4000);
    assert_eq!(rows.len(), total);
    trace.assert_linked();
    assert_lacks("trace", SECRET);
}

fn grpc_counts_the_same_also_on_an_older_connection() {
    python(&["grpc"]);
    let (mut service, _) = service("python3", "rpc.py", "");
    let recorder = record_all("");
    assert_eq!(service.ask("40")["count"], 200);
    let trace = recorder.stop();
    assert_eq!(
        count(&trace, "server", "/shop.Cart/Total OK response"),
        160,
        "{:?}",
        trace.outline("server")
    );
    assert_eq!(count(&trace, "server", "/shop.Cart/Total NOT_FOUND response"), 40);
    assert_eq!(trace.requests("server").len(), 200);
    trace.assert_linked();
    assert_lacks("trace", SECRET);

    fs::remove_dir_all("trace").unwrap();
    let recorder = record_all("");
    assert_eq!(service.ask("40")["count"], 400);
    let rows = recorder.stop().requests("server");
    assert_eq!(rows.len(), 200, "{rows:?}");
    for row in rows {
        let name = row["name"].as_str().unwrap();
        assert!(
            row.int("dur") > 0 && (name.contains('(') || name == "/shop.Cart/Total"),
            "{row:?}"
        );
    }
}

fn four_languages_have_their_clients_percentiles() {
    need_program("go");
    shell(&format!("HOME=$PWD GOPROXY=off CGO_ENABLED=0 go build '{SOURCES}/services/sleepy.go'"));
    let mut go = Process::spawn(&mut Command::new("./sleepy"));
    let port = go.facts()["port"];
    let others = [("python3", "sleepy.py"), ("java", "Sleepy.java"), ("node", "sleepy.js")];
    let mut services = vec![(go, port)];
    services.extend(others.map(|(interpreter, file)| service(interpreter, file, "")));

    let recorder = record_all("");
    // The users' own waits for a CPU would count as the servers' time.
    run(Command::new("chrt").args(["--fifo", "--pid", "1", &std::process::id().to_string()]));
    let path = |user, round| format!("/sleep/{}", 2 + (user + 7 * round) % 20);
    let times = Vec::from_iter(services.iter().map(|(_, port)| load(*port, [4, 50], path)));
    let trace = recorder.stop();
    trace.assert_linked();
    for ((process, port), times) in services.iter_mut().zip(times) {
        assert_eq!(process.ask("")["count"], 200);
        for (side, column) in [("server", "local"), ("client", "remote")] {
            let mut rows = trace.requests(side);
            rows.retain(|row| row[column] == format!("127.0.0.1:{port}"));
            assert!(rows.iter().all(|row| row["name"] == "GET /sleep/{id}"), "{rows:?}");
            assert_percentiles(&format!("{side} of {port}"), &rows, times.clone(), &[50, 90]);
        }
    }
}

fn a_planted_secret_is_in_no_output() {
    let _servers = servers();
    let (_nginx, port) = nginx();
    let mut recorder = record_all("--stream --debug");
    let token = "Zq8x1Lr0Tk3vB7nWp5YcH2ud";
    for request in [
        format!("GET /login?password={SECRET} HTTP/1.0\r\nAuthorization: Bearer {SECRET}\r\n\r\n"),
        format!("POST /login HTTP/1.0\r\nCookie: id={SECRET}\r\nContent-Length: 8\r\n\r\n{SECRET}"),
        format!("GET /users/{SECRET}@example.com/reset/{token} HTTP/1.0\r\n\r\n"),
        format!("GET http://me:{SECRET}@test/a;session={SECRET}#{SECRET} HTTP/1.0\r\n\r\n"),
        format!("{SECRET} is no method\r\n\r\n"),
    ] {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        read_message(&mut BufReader::new(stream));
    }
    recorder.signal(Signal::INT);
    let output = recorder.finish().exited(0);
    let trace = Trace::complete("trace");
    assert_eq!(count(&trace, "server", "GET /users/{id}/reset/{id} 200 response"), 1);
    assert!(output.stdout.contains("GET /login"));

    let shown = read_every_way("trace", "");
    let report = run(&mut tracer("report trace --by request")).exited(0).stdout;
    fs::write(format!("{shown}/printed"), output.stdout + &output.stderr + &report).unwrap();
    for (path, secret) in [("trace", SECRET), ("trace", token), (&shown, SECRET), (&shown, token)] {
        assert_lacks(path, secret);
    }
}
