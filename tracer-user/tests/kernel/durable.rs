//! What is on the disk itself once a command has exited, and calls to the disk that fail.

use std::fs;
use std::process::Command;

use crate::support::*;

tests! {
    a_power_failure_after_the_exit_loses_nothing,
    an_error_at_writeback_is_an_error,
    a_part_that_cannot_be_compacted_stays_whole,
    a_full_quota_is_a_gap_and_old_parts_go,
    any_limit_on_open_files_is_lived_with_or_named,
}

/// A copy of the image holds what the file system has sent to its disk, and nothing from its cache.
fn a_power_failure_after_the_exit_loses_nothing() {
    need_program("mkfs.ext4");
    run(Command::new("mkfs.ext4").args(["-q", "image", "32M"])).exited(0);
    let _disk = Mount::new("-o loop,commit=3600 image");
    fs::create_dir("after").unwrap();
    let compare = "cp image copy && mount -o loop copy after && diff -r disk after";
    for line in [
        "record -o disk/new/plain --flush-interval 50ms -- sleep 0.3",
        "record -o disk/new/plain --overwrite -- true",
        "record -o disk/parts --rotate 100ms -- sleep 0.5",
        "record -o disk/parts --retain 100ms -- sleep 0.3",
        "record -o disk/flight --flight 1s --trigger blocked:sleep>10ms -- sleep 0.1",
        "compact disk/new/plain -o disk/compact",
        "symbolize disk/new/plain -o disk/lines",
        "export disk/new/plain --format perfetto -o disk/export",
    ] {
        run(&mut tracer(line)).exited(0);
        let compared = run(Command::new("unshare").args(["-m", "sh", "-c", compare]));
        assert!(compared.code == Some(0), "after `{line}`: {compared:#?}");
    }
    assert!(fs::exists("disk/flight/incident-1").unwrap());
}

/// `fault` is in the words of strace's `inject`.
fn failing(fault: &str, line: &str) -> Command {
    need_program("strace");
    let (mut strace, tracer) = (Command::new("strace"), tracer(line));
    let calls = fault.split(':').next().unwrap();
    strace.args(["-f", "--seccomp-bpf", "-o", "/dev/null", "-e", &format!("trace={calls}")]);
    strace
        .args(["-e", &format!("inject={fault}")])
        .arg(tracer.get_program())
        .args(tracer.get_args());
    strace
}

fn an_error_at_writeback_is_an_error() {
    record("-- true");
    for (output, line) in [
        ("plain", "record -o plain -- true"),
        ("parts", "record -o parts --retain 1h -- true"),
        ("", "compact trace -o copy"),
    ] {
        run(&mut failing("fsync:error=EIO", line)).exited(1).says(&["cannot sync", "Input/output"]);
        assert!(output.is_empty() || manifest(output)["state"] == "failed");
    }
    assert!(!fs::exists("copy").unwrap());
}

fn a_part_that_cannot_be_compacted_stays_whole() {
    // On x86-64, only the swap of a part for its copy is made with this call.
    if !cfg!(target_arch = "x86_64") {
        skip("every rename is a renameat2 here");
    }
    let line = "record -o trace --rotate 100ms -- sleep 0.3";
    for error in ["ENOSPC", "EINVAL"] {
        run(&mut failing(&format!("renameat2:error={error}"), line)).exited(0);
    }
    let compact = || {
        Vec::from_iter(
            members("part").iter().map(|it| Trace::complete(it).manifest["compact"] == true),
        )
    };
    assert!(compact().len() >= 2 && !compact().contains(&true));
    assert_eq!(fs::read_dir("trace").unwrap().count(), members("part").len() + 2);

    let puppet = Process::puppet();
    let mut next = Recorder::attach(&puppet, "--rotate 1h");
    let is_compact = |part: &String| manifest(part)["compact"] == true;
    next.wait_for("the next recorder has compacted them", || {
        members("part")[..2].iter().all(is_compact)
    });
}

/// `statfs` shows no quota, so the failed call is all that the recorder has to go by.
fn a_full_quota_is_a_gap_and_old_parts_go() {
    let puppet = Process::puppet();
    let line = format!("record -o trace -p {} --retain 1h --rotate 100ms", puppet.pid());
    // strace counts for each thread, and a part takes some twenty directories.
    let mut recorder = Recorder::spawn(&mut failing("mkdirat:error=EDQUOT:when=70", &line));
    recorder.wait_for("it has gone on", || fs::exists("trace/part-8").unwrap());
    recorder.stop_series().says(&["quota exceeded", "not_recorded"]);
    assert!(!fs::exists("trace/part-1").unwrap());
    run(&mut tracer("check trace")).exited(0);
}

fn any_limit_on_open_files_is_lived_with_or_named() {
    let mut outcomes = Vec::new();
    for limit in [40, 70, 90, 110, 200, 320] {
        let script = format!("ulimit -n {limit} && exec \"$0\" \"$@\"");
        let tracer = tracer("record -o trace --rotate 100ms --classes sched -- sleep 0.3");
        let mut shell = Command::new("sh");
        let output =
            run(shell.args(["-c", &script]).arg(tracer.get_program()).args(tracer.get_args()));
        outcomes.push(output.code);
        if output.code != Some(0) {
            output.exited(1).says(&["ulimit -n"]);
        }
    }
    assert_eq!((outcomes[0], outcomes[outcomes.len() - 1]), (Some(1), Some(0)));
    run(&mut tracer("check trace")).exited(0);
}
