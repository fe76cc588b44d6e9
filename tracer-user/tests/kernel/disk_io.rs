//! Disk requests and their blame. The oracles are the device's and the cgroup's own statistics, and
//! what each workload was told to do.

mod device;

use serde_json::Value;

use crate::support::*;
use device::{Disk, IoGroup};

tests! {
    bytes_agree_with_the_kernels_and_writeback_goes_to_the_writer,
    a_commit_charges_the_data_that_it_forces_out_to_its_writer,
    others_are_recorded_only_while_the_scope_uses_their_disk,
    #[alone] a_writer_outside_the_scope_is_blamed_for_slow_commits,
    a_limit_is_named_and_no_neighbor_is,
    a_disk_that_only_serves_the_thread_blames_nobody,
}

const KIB: i64 = 1 << 10;
const MIB: i64 = 1 << 20;

fn bytes<'a>(rows: impl IntoIterator<Item = &'a Row>, op: &str) -> i64 {
    sum(rows.into_iter().filter(|row| row["op"] == op), "bytes")
}

/// Returns the first paragraph of the explanation of one command of a workload, on one line.
fn explanation(trace: &Trace, process: &Process, facts: &Facts) -> String {
    let start = trace.rows("traces")[0].int("ts");
    let [from, to] = ["from", "to"].map(|edge| (facts[edge] - start) / 1000);
    let line = format!("explain trace --tid {} --from {from}us --to {to}us", process.pid());
    let text = run(&mut tracer(&line)).exited(0).stdout;
    eprintln!("{text}");
    Vec::from_iter(text.lines().take_while(|line| !line.is_empty())).join(" ")
}

fn charges(victim: &Process) -> Vec<Value> {
    let line = format!("neighbors trace --resource disk --pid {}", victim.pid());
    eprintln!("{}", run(&mut tracer(&line)).exited(0).stdout);
    json(&line).as_array().unwrap().clone()
}

fn bytes_agree_with_the_kernels_and_writeback_goes_to_the_writer() {
    let (disk, group) = (Disk::new(), IoGroup::new());
    let (mut direct, mut buffered) = (disk.user("direct"), disk.user("buffered"));
    group.take(&direct);
    group.count_on(&disk);
    let recorder = Recorder::start("-a");
    // The first request has the disk watched, and so comes before the counts are read.
    direct.ask("write_direct 1");
    disk.sync();
    let (from, before) = (now(), disk.counts());
    let written = direct.ask("write_direct 32")["result"] + direct.ask("write_large 12")["result"];
    let read = direct.ask("read_direct 64")["result"];
    let dirtied = buffered.ask("write 2048")["result"];
    disk.sync();
    let (after, to) = (disk.counts(), now());
    let trace = recorder.stop();

    let mut rows = disk.rows(&trace);
    let in_group = Vec::from_iter(rows.iter().filter(|row| row["cgroup"] == group.0.path).cloned());
    for (op, counted) in ["read", "write"].into_iter().zip(group.bytes(&disk)) {
        assert_near(&format!("bytes to {op} of the cgroup"), bytes(&in_group, op), counted, 5, 0);
    }
    rows.retain(|row| (from..to).contains(&row.end()));
    for (at, op) in ["read", "write"].into_iter().enumerate() {
        assert_near(&format!("bytes to {op}"), bytes(&rows, op), after[at] - before[at], 2, 0);
    }
    let reads = rows.iter().filter(|row| row["op"] == "read").count() as i64;
    assert_near("reads", reads, after[2] - before[2], 5, 0);
    let mut moving = rows.iter().filter(|row| row.int("bytes") > 0);
    assert!(moving.all(|row| (0..=row.int("dur")).contains(&row.int("queue_dur"))), "{rows:?}");

    // On a host the file behind the loop device is on a disk too, where nobody is charged again.
    let of = |process: &Process| trace.of("disk_io", process.pid());
    assert_near("direct writes", bytes(&of(&direct), "write"), written + 64 * KIB, 2, 0);
    assert_near("direct reads", bytes(&of(&direct), "read"), read, 5, 0);
    assert!(of(&direct).iter().all(|row| row.int("bytes") < 12 * MIB), "nothing was split");
    let mut flushed = of(&buffered);
    flushed.retain(|row| row["origin"] == "writeback");
    assert_near("buffered writes", bytes(&flushed, "write"), dirtied, 2, 0);

    let report = json(&format!("report trace --by disk --pid {}", buffered.pid()));
    assert_eq!((&report[0]["comm"], &report[0]["device"]), (&"buffered".into(), &disk.name()));
    assert_near("the report", report[0]["write_bytes"].as_i64().unwrap(), dirtied, 2, 0);
}

/// ext4 writes a file's data before the commit that gives it blocks, and `jbd2` submits those writes.
fn a_commit_charges_the_data_that_it_forces_out_to_its_writer() {
    let disk = Disk::mounted_with("nodelalloc");
    let (mut writer, mut committer) = (disk.user("writer"), disk.user("committer"));
    let recorder = Recorder::start("-a");
    let dirtied = writer.ask("write 1024")["result"];
    committer.ask("commit 1");
    disk.sync();
    let trace = recorder.stop();
    let of = |process: &Process| bytes(&trace.of("disk_io", process.pid()), "write");
    assert_near("the writer's bytes", of(&writer), dirtied, 2, 0);
    assert!(of(&committer) < 64 * KIB, "{}", of(&committer));
    let mut journal = disk.rows(&trace);
    journal.retain(|row| row["origin"] == "journal");
    assert!((1..dirtied / 4).contains(&bytes(&journal, "write")), "{journal:?}");
    assert!(journal.iter().all(|row| row["task_id"].is_null() && row["cgroup"].is_null()));
}

fn others_are_recorded_only_while_the_scope_uses_their_disk() {
    let disk = Disk::new();
    let (mut inside, mut other) = (disk.user("inside"), disk.user("other"));
    let recorder = Recorder::attach(&inside, "");
    other.ask("write_direct 8");
    ctl("flush");
    assert_eq!(Trace::open("trace").rows("disk_io"), []);
    ctl("disable disk");
    let unseen = inside.ask("write_direct 8");
    ctl("enable disk");
    // A busy machine can keep the two apart for longer than a disk is watched.
    wait_until("the two write one after the other", || {
        let from = inside.ask("write_direct 1")["from"];
        other.ask("write_direct 8")["to"] - from < 2000 * MS
    });
    let trace = recorder.stop();
    assert!(bytes(&trace.of("disk_io", other.pid()), "write") >= 512 * KIB);
    assert!(trace.rows("disk_io").iter().all(|row| row.end() > unseen["to"]));
    let covers = |gap: &Row| gap.int("ts") < unseen["from"] && gap.end() > unseen["to"];
    assert!(trace.rows("gaps").iter().any(|gap| gap["class"] == "disk" && covers(gap)));
}

/// The hog writes directly, and then through a kernel thread. The decoy makes small reads meanwhile.
fn a_writer_outside_the_scope_is_blamed_for_slow_commits() {
    let disk = Disk::mounted_with("defaults");
    let [mut victim, mut hog, mut decoy] = ["victim", "hog", "decoy"].map(|name| disk.user(name));
    decoy.ask("write_direct 2");
    let recorder = Recorder::attach(&victim, "");
    victim.ask("commit 6");
    disk.slow_down();
    let rounds = [1, 0].map(|is_direct| {
        let mut times = Vec::new();
        hog.ask(&format!("flood {is_direct}"));
        wait_until("three commits have met the hog, and hardly waited for a CPU", || {
            let pid = victim.pid();
            let counts = || [disk.counts()[1], procfs::schedstat(pid)[1]];
            decoy.tell("read_direct 2");
            let (before, facts, after) = (counts(), victim.ask("commit 1"), counts());
            decoy.facts();
            let dur = facts["to"] - facts["from"];
            let [written, queued] = [0, 1].map(|at| after[at] - before[at]);
            let is_planted =
                written >= 8 * MIB && queued < dur / 10 && (5 * MS..1000 * MS).contains(&dur);
            times.extend(is_planted.then_some(facts));
            times.len() == 3
        });
        hog.ask("ebb");
        times
    });
    let trace = recorder.stop();
    // The hog's bytes may have been written in a small part of a commit, so one of each round will do.
    let blame = format!("was busy with the traffic of hog {}.", hog.pid());
    for times in &rounds {
        let text = String::from_iter(times.iter().map(|it| explanation(&trace, &victim, it)));
        assert!(text.contains(&blame), "{text}");
        assert!(["decoy", "kworker", "jbd2"].iter().all(|it| !text.contains(it)), "{text}");
    }
    let all = charges(&victim);
    let neighbors = Vec::from_iter(all.iter().filter(|row| row["cause"] == "neighbor"));
    assert!(
        neighbors[0]["culprit"] == "hog" && neighbors[0]["culprit_pid"] == hog.pid(),
        "{all:?}"
    );
    assert!(neighbors[1..].iter().all(|row| row["culprit"] == "decoy"), "{all:?}");
}

fn a_limit_is_named_and_no_neighbor_is() {
    let (disk, group) = (Disk::new(), IoGroup::new());
    let [mut victim, mut decoy] = ["victim", "decoy"].map(|name| disk.user(name));
    group.take(&victim);
    victim.ask("write_direct 8");
    group.limit(&disk, 512 * KIB);
    let recorder = Recorder::attach(&victim, "");
    decoy.tell("write_direct 64");
    let commands = ["write_direct 8", "read_direct 8"];
    let times = commands.map(|command| victim.ask(command));
    decoy.facts();
    let trace = recorder.stop();

    let mut held = disk.rows(&trace);
    held.retain(|row| row["throttled"] == true);
    assert!(bytes(&held, "read") >= 256 * KIB && bytes(&held, "write") >= 256 * KIB, "{held:?}");
    for row in &held {
        assert!(row["cgroup"] == group.0.path && row["limit_cgroup"] == group.0.path, "{row:?}");
        assert!(row["limit_bps"] == 512 * KIB && row["limit_iops"].is_null(), "{row:?}");
    }
    for (facts, what) in times.iter().zip(["writes to", "reads from"]) {
        let text = explanation(&trace, &victim, facts);
        let name = disk.name();
        let limit =
            format!("io.max of {}: {what} {} at 512 KiB/s", group.0.path, name.as_str().unwrap());
        assert!(text.contains(&limit) && !text.contains("decoy"), "{text}");
    }
    assert_eq!(charges(&victim)[0]["culprit"], "[throttled]");
    let report = run(&mut tracer("report trace")).exited(0).stdout;
    let mut findings = report.lines().filter(|line| line.starts_with("* "));
    assert!(findings.any(|it| it.contains("I/O limit held victim")), "{report}");
}

fn a_disk_that_only_serves_the_thread_blames_nobody() {
    let disk = Disk::new();
    let [mut alone, mut decoy] = ["alone", "decoy"].map(|name| disk.user(name));
    let recorder = Recorder::start("-a");
    decoy.ask("write_direct 1");
    disk.slow_down();
    decoy.tell("read_direct 1");
    let facts = alone.ask("write_large 16");
    let trace = recorder.stop();
    let text = explanation(&trace, &alone, &facts);
    assert!(!text.contains("was busy with") && !text.contains("I/O limit"), "{text}");
    let all = charges(&alone);
    let dur = |cause: &str| -> i64 {
        let rows = all.iter().filter(|row| row["cause"] == cause);
        rows.map(|row| row["dur"].as_i64().unwrap()).sum()
    };
    assert!(dur("own") > 10 * dur("neighbor"), "{all:?}");
}
