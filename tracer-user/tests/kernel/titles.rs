//! What processes call themselves. The oracle is `/proc/PID/cmdline`, as `ps` reads it.

use std::fs;
use std::process::Command;

use crate::secrets::assert_lacks;
use crate::servers::{PG_BIN, as_nobody, postgres, servers};
use crate::support::*;

tests! {
    each_long_wait_has_the_title_that_held_then_masked,
    nothing_is_read_under_argv_none,
}

pub mod portable {
    use super::*;

    tests! {
        postgresql_says_who_holds_a_lock_and_who_waits,
        a_title_is_in_each_part_and_leaves_a_redacted_copy,
    }
}

fn shown_by_ps(pid: i64) -> String {
    let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    line.split('\0').next().unwrap().to_owned()
}

fn server() -> Process {
    let mut command = Command::new(workload("titled"));
    command.args(["--password", "hunter2x", "a b"]).env_clear();
    let mut server = Process::spawn(command.env("PLAIN", "environs".repeat(100)));
    server.facts();
    procfs::wait_asleep(server.pid());
    server
}

/// Returns a time in the long wait that follows.
fn retitle(server: &mut Process, title: &str) -> i64 {
    server.ask(title);
    procfs::wait_asleep(server.pid());
    assert_eq!(shown_by_ps(server.pid()), title);
    let asleep = now();
    wait_until("the wait is long", || now() > asleep + 100 * MS);
    asleep + 50 * MS
}

fn title_at(trace: &Trace, pid: i64, ts: i64) -> Vec<String> {
    let rows = trace.of("titles", pid).into_iter();
    let rows = rows.filter(|row| (row.int("ts")..row.end()).contains(&ts));
    rows.map(|row| row["title"].as_str().unwrap().to_owned()).collect()
}

fn each_long_wait_has_the_title_that_held_then_masked() {
    let mut server = server();
    let (pid, recorder) = (server.pid(), Recorder::attach(&server, ""));
    let (longer, longest) =
        (format!("db: {}", "wide ".repeat(40) + "end"), "word ".repeat(60) + "end");
    let titles = [
        ("db: starting", "db: starting".to_owned()),
        ("db: mysql://me:hunter2x@shop", "db: mysql://me:***@shop".into()),
        (&longer, longer.clone()),
        (&longest, format!("{}…", longest[..255].trim_end())),
        ("db: idle", "db: idle".into()),
    ];
    let times = titles.each_ref().map(|(title, _)| retitle(&mut server, title));
    let trace = recorder.stop();
    let command = format!("{} --password *** 'a b'", workload("titled"));
    assert_eq!(trace.thread(pid)[0]["command"], command);
    // A kernel that cannot say when a thread resumes leaves only the wait that is open at the end.
    let first = if trace.has_feature("wait_stacks") { 0 } else { 4 };
    for (ts, (_, expected)) in times.into_iter().zip(titles).skip(first) {
        assert_eq!(title_at(&trace, pid, ts), [expected]);
    }
    assert_lacks("trace", "hunter2x");
    assert_lacks("trace", "environs");
}

fn nothing_is_read_under_argv_none() {
    let mut server = server();
    let recorder = Recorder::attach(&server, "--argv none");
    retitle(&mut server, "db: starting");
    let trace = recorder.stop();
    assert_eq!(trace.rows("titles"), []);
    assert!(trace.thread(server.pid())[0]["command"].is_null());
}

fn a_title_is_in_each_part_and_leaves_a_redacted_copy() {
    let mut server = server();
    let title = "db: mysql://me:hunter2x@shop";
    retitle(&mut server, title);
    let line = "--argv full --rotate 200ms --retain 100M";
    let mut recorder = Recorder::attach(&server, line);
    recorder.wait_for("there are three parts", || members("part").len() >= 3);
    recorder.stop_series();
    let part = Trace::complete("trace/part-2");
    let titles = part.of("titles", server.pid());
    assert!(!titles.is_empty() && titles.iter().all(|row| row["title"] == title), "{titles:?}");
    assert_eq!(json("report trace --by process")[0]["title"], title);

    run(&mut tracer("redact trace -o bare")).exited(0);
    assert_lacks("bare", "shop");
    run(&mut tracer("redact trace -o kept --keep argv")).exited(0);
    assert_lacks("kept", "hunter2x");
    assert_eq!(json("report kept --by process")[0]["title"], "db: mysql://me:***@shop");
}

fn postgresql_says_who_holds_a_lock_and_who_waits() {
    let _servers = servers();
    let mut postgres = postgres();
    let client =
        || Process::spawn(&mut as_nobody(&format!("{PG_BIN}/psql -h $PWD -U tester postgres")));
    let backend = |ending: &str| {
        let children = format!("/proc/{0}/task/{0}/children", postgres.pid());
        let mut found = None;
        wait_until(ending, || {
            let pids = fs::read_to_string(&children).unwrap();
            let mut pids = pids.split_whitespace().map(|pid| pid.parse().unwrap());
            found = pids.find(|&pid| shown_by_ps(pid).ends_with(ending));
            found.is_some()
        });
        found.unwrap()
    };
    let (mut holder, mut waiter) = (client(), client());
    holder.tell("CREATE TABLE t AS SELECT 1 AS n; \n BEGIN; UPDATE t SET n = 2 \\; SELECT 1;");
    backend("idle in transaction");
    let recorder = Recorder::attach(&postgres, "");
    waiter.tell("UPDATE t SET n = 3;");
    let pids = [backend("UPDATE waiting"), backend("idle in transaction")];
    let (titles, since) = (pids.map(shown_by_ps), now());
    wait_until("the wait is long", || now() > since + 300 * MS);
    holder.tell("COMMIT;");
    wait_until("the lock is released", || shown_by_ps(pids[0]).ends_with("idle"));
    let trace = recorder.stop();
    for (pid, title) in pids.into_iter().zip(titles) {
        assert_eq!(title_at(&trace, pid, since + 150 * MS), [title]);
    }
    drop((holder, waiter));
    postgres.signal(Signal::INT);
    postgres.finish().exited(0);
}
