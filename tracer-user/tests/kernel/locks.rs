//! What long waits were for, who held it, and deadlocks.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::Value;

use crate::support::*;

tests!(
    waits_name_their_objects_holders_and_wakers,
    syncs_and_major_faults_name_their_files,
    a_lock_is_the_same_in_every_process_that_shares_it,
    a_deadlock_from_before_the_recording_leads_the_answers,
    a_deadlock_that_a_signal_ends_is_still_found,
    file_locks_make_a_cycle,
    a_read_write_lock_makes_a_cycle_and_a_timeout_does_not,
);

const CLASSES: &str = "--classes sched,wait-stacks";

fn path(name: &str) -> String {
    std::env::current_dir().unwrap().join(name).display().to_string()
}

fn text(line: &str) -> String {
    run(&mut tracer(line)).exited(0).stdout
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}

fn has(functions: &Value, name: &str) -> bool {
    list(functions).iter().any(|it| it == name)
}

/// Waits until every thread sleeps, and none has run since the previous look. A new thread also
/// sleeps briefly on its way to where it stays.
fn settle(pids: &[i64]) {
    let mut before = Vec::new();
    wait_until("all threads are asleep", || {
        let tids = Vec::from_iter(pids.iter().flat_map(|&pid| procfs::tids(pid)));
        let is_asleep = |&tid: &i64| ["S", "D"].contains(&&*procfs::status(tid, "State")[0]);
        let all_sleep = tids.iter().all(is_asleep);
        let switches = Vec::from_iter(tids.into_iter().map(procfs::switches));
        std::mem::replace(&mut before, switches.clone()) == switches && all_sleep
    });
}

/// Returns the first wait of the thread with this name.
fn wait_of(trace: &Trace, comm: &str) -> Row {
    let waits = trace.rows("waits").into_iter();
    let own = waits.filter(|wait| trace.task(wait, "task_id")["comm"] == comm);
    own.min_by_key(|wait| wait.int("ts")).unwrap_or_else(|| panic!("{comm} has no wait"))
}

/// Returns the kind and the pid of the granted lock on a file, as `/proc/locks` has them.
fn granted(file: &str) -> (String, i64) {
    let inode = format!(":{}", fs::metadata(file).unwrap().ino());
    let locks = fs::read_to_string("/proc/locks").unwrap();
    let mut lines = locks.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let lock = lines.find(|words| words[5].ends_with(&inode)).expect("the file is locked");
    (lock[1].trim_end_matches("LCK").to_lowercase(), lock[4].parse().unwrap())
}

fn waits_name_their_objects_holders_and_wakers() {
    let (mut workload, facts) = Process::workload("blocker", &["objects"]);
    let pid = workload.pid();
    settle(&[pid]);
    workload.ask("replace the descriptor");
    let pipe = fs::read_link(format!("/proc/{pid}/fd/{}", facts["pipe"])).unwrap();
    let peer = format!("127.0.0.1:{}", facts["port"]);
    let expected = [
        ("on_pipe", "io", pipe.display().to_string()),
        ("on_tcp", "io", peer.clone()),
        ("on_poll", "poll", peer),
        ("on_unix", "io", "server.sock".into()),
        ("on_static", "futex", "ledger".into()),
        ("on_malloc", "futex", format!("{:#x}", facts["heap"])),
        ("on_rwlock", "futex", "catalog".into()),
        ("on_work", "futex", "has_work".into()),
        ("on_flock", "file_lock", path("flock")),
        ("on_posix", "file_lock", path("posix")),
        ("on_ofd", "file_lock", path("ofd")),
        ("on_inode", "kernel_lock", path("log")),
    ];
    let check_objects = |trace: &Trace| {
        for (comm, reason, object) in &expected {
            let wait = wait_of(trace, comm);
            assert!(wait["reason"] == *reason && wait["object"] == **object, "{comm}: {wait:?}");
        }
        assert_eq!(wait_of(trace, "on_replaced")["object"], Value::Null);
    };

    let trace = Recorder::attach(&workload, &format!("{CLASSES} -d 50ms")).ends();
    check_objects(&trace);
    let holder = |comm: &str| trace.task(&wait_of(&trace, comm), "holder_task_id").clone();
    for comm in ["on_static", "on_malloc", "on_rwlock"] {
        assert_eq!(holder(comm)["tid"], pid, "{comm}");
    }
    assert_eq!(holder("on_inode")["comm"], "in_write");
    for file in ["flock", "posix", "ofd"] {
        let (comm, (kind, taker)) = (format!("on_{file}"), granted(file));
        assert_eq!(wait_of(&trace, &comm)["detail"], *kind);
        // The kernel shows no pid for the lock of an open file description.
        assert_eq!(holder(&comm)["pid"], if taker == -1 { facts["holder"] } else { taker });
    }
    assert_eq!(json("explain trace")["deadlock"], Value::Null);
    let tid = trace.task(&wait_of(&trace, "on_flock"), "task_id").int("tid");
    assert_eq!(
        json(&format!("explain trace --tid {tid}"))["segments"][0]["object"],
        *path("flock")
    );
    let held = format!("a lock on {}, which locker {}", path("flock"), facts["holder"]);
    assert!(text(&format!("explain trace --tid {tid}")).contains(&held));
    fs::remove_dir_all("trace").unwrap();

    let recorder = Recorder::attach(&workload, CLASSES);
    let began = now();
    wait_until("the waits are long", || now() > began + 5 * MS);
    workload.tell("let go");
    workload.finish().exited(0);
    let trace = recorder.stop();
    check_objects(&trace);
    let locks = json("report trace --by lock -n 0");
    let row = |object: &str| list(&locks).iter().find(|row| row["object"] == object);
    assert!(row("has_work").is_none(), "{locks:#}");
    for (comm, _, object) in
        expected.iter().filter(|it| it.1.ends_with("_lock") || it.0 == "on_static")
    {
        let row = row(object).unwrap_or_else(|| panic!("no {object} in {locks:#}"));
        assert!(has(&row["waiters"][0]["functions"], comm), "{row:#}");
    }
    let [ledger, log] = ["ledger", &path("log")].map(|object| &row(object).unwrap()["holders"][0]);
    assert!(has(&ledger["release_functions"], "let_go"), "{ledger:#}");
    assert!(has(&log["release_functions"], "in_write"), "{log:#}");
}

fn syncs_and_major_faults_name_their_files() {
    let mut recorder =
        Recorder::start(&format!("{CLASSES} --wait-threshold 1us -- @blocker storage"));
    if recorder.facts()["major"] < 10 {
        skip("this file system keeps its files in memory");
    }
    let trace = recorder.ends();
    let files = json("report trace --by file -n 0");
    for (file, column) in [("synced", "sync_dur"), ("mapped", "fault_dur")] {
        let row = list(&files).iter().find(|row| row["object"] == *path(file));
        let row = row.unwrap_or_else(|| panic!("no {file} in {files:#}"));
        assert!(row[column].as_i64() > Some(0), "{row:#}");
    }
    let waits = trace.rows("waits");
    let mut syncs =
        waits.iter().filter(|it| it["syscall"] == "fdatasync" && !it["object"].is_null());
    assert!(syncs.all(|it| it["object"] == *path("synced") || it["reason"] == "kernel_lock"));
}

fn a_lock_is_the_same_in_every_process_that_shares_it() {
    let (workload, facts) = Process::workload("blocker", &["identities"]);
    let pids = ["a", "b", "c", "d"].map(|name| facts[name]);
    wait_until("the threads exist", || pids[2..].iter().all(|&pid| procfs::tids(pid).len() == 2));
    settle(&pids);
    let address = |pid| {
        let call = fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap();
        call.split(' ').nth(1).unwrap().to_owned()
    };
    assert_ne!(address(pids[0]), address(pids[1]));
    Recorder::attach(&workload, &format!("{CLASSES} -d 50ms")).ends();

    let locks = json("report trace --by lock");
    let threads =
        |row: &Value| (row["object"].as_str().unwrap().to_owned(), row["threads"].clone());
    let shared = (format!("{}+0x40", path("shared")), Value::from(2));
    let private = || ("ledger".to_owned(), Value::from(1));
    assert_eq!(Vec::from_iter(list(&locks).iter().map(threads)), [shared, private(), private()]);
    assert_eq!(locks[0]["holders"][0]["tid"], workload.pid());
    // Each of the other two joins a thread that waits for its lock.
    let deadlock = &json(&format!("explain trace --tid {}", pids[2]))["deadlock"];
    assert!(list(deadlock).len() == 2 && deadlock[1]["tid"] == pids[2], "{deadlock:#}");
}

fn start_cycle(kind: &str) -> (Process, i64) {
    let (workload, facts) = Process::workload("blocker", &["cycle", kind]);
    settle(&Vec::from_iter([workload.pid(), facts["other"]].into_iter().filter(|&pid| pid != 0)));
    (workload, facts["other"])
}

/// Returns each thread's name and the object that it waits for, in order of the names.
fn cycle() -> Vec<String> {
    let answer = json("explain trace");
    let threads = answer["deadlock"].as_array().into_iter().flatten();
    let mut links = Vec::from_iter(threads.map(|thread| {
        let [comm, object] = ["comm", "object"].map(|key| thread[key].as_str().unwrap());
        assert!(thread["tid"].is_i64() && (comm == "blocker" || has(&thread["functions"], comm)));
        format!("{comm} {object}")
    }));
    links.sort();
    links
}

fn a_deadlock_from_before_the_recording_leads_the_answers() {
    let (workload, _) = start_cycle("mutexes");
    Recorder::attach(&workload, "-d 50ms").ends();
    assert_eq!(cycle(), ["audit accounts", "transfer ledger"]);
    let answer = text("explain trace");
    let opening = answer.split("\n\n").next().unwrap();
    assert!(opening.starts_with("2 threads are in a deadlock"), "{answer}");
    assert!(["audit", "transfer", "ledger"].iter().all(|it| opening.contains(it)), "{answer}");
    assert!(!opening.contains("on_work"), "{answer}");
    assert_eq!(json("report trace")["findings"][0]["kind"], "deadlock");
}

fn a_deadlock_that_a_signal_ends_is_still_found() {
    let (mut workload, _) = start_cycle("mutexes");
    let recorder = Recorder::attach(&workload, CLASSES);
    workload.signal(Signal::TERM);
    workload.finish();
    recorder.stop();
    assert_eq!(cycle(), ["audit accounts", "transfer ledger"]);
}

fn file_locks_make_a_cycle() {
    let (workload, other) = start_cycle("files");
    assert_eq!(granted("b"), ("flock".into(), other));
    Recorder::attach(&workload, &format!("{CLASSES} -d 50ms")).ends();
    assert_eq!(cycle(), [format!("blocker {}", path("b")), format!("second_file {}", path("a"))]);
}

fn a_read_write_lock_makes_a_cycle_and_a_timeout_does_not() {
    for (kind, expected) in [("rwlock", &["reader catalog", "writer accounts"][..]), ("timed", &[])]
    {
        let (workload, _) = start_cycle(kind);
        Recorder::attach(&workload, &format!("{CLASSES} -d 50ms")).ends();
        assert_eq!(cycle(), expected);
        fs::remove_dir_all("trace").unwrap();
    }
}
