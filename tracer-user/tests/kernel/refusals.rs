//! Bad requests: one clear message, before the command starts and with nothing left behind.

use std::fs;
use std::os::unix::fs::{lchown, symlink};
use std::path::Path;
use std::process::Command;

use crate::support::*;

tests! {
    wrong_usage_exits_2,
    an_unknown_pid,
    an_unknown_event,
    an_unknown_function_or_binary,
    an_unknown_cgroup,
    an_unknown_user,
    an_unknown_command,
    a_used_output_directory,
    overwrite_deletes_nothing_that_is_not_a_trace,
    overwrite_follows_no_link_inside_a_trace,
    a_planted_link_is_not_followed,
}

/// Adds a command to `tracer`, which must fail with these phrases and change nothing here.
#[track_caller]
pub fn refused(tracer: &mut Command, phrases: &[&str]) -> Output {
    let listing = || run(Command::new("find").arg(".")).exited(0).stdout;
    let before = listing();
    let output = run(tracer.args(["--", "touch", "started"])).exited(1).says(phrases);
    assert_eq!(listing(), before);
    assert!(output.stdout.is_empty() && output.stderr.lines().count() <= 4, "{output:#?}");
    output
}

fn refuses(options: &str, phrases: &[&str]) {
    refused(&mut tracer(&format!("record -o trace {options}")), phrases);
}

fn wrong_usage_exits_2() {
    let bad = ["-p x", "-d soon", "-F 0", "--classes nonsense", "--buffer-size big", "--label x"];
    for options in bad.into_iter().chain(["--probe nocolon", "-F 99 -c 100"]) {
        let flag = options.split(' ').next().unwrap();
        run(&mut tracer(&format!("record {options} -- touch started"))).exited(2).says(&[flag]);
    }
    run(&mut tracer("record")).exited(2);
    assert_eq!(fs::read_dir(".").unwrap().count(), 0);
}

fn an_unknown_pid() {
    refuses("-p 4194303", &["4194303"]);
}

fn an_unknown_event() {
    run(&mut tracer("record -e cylces -- touch started")).exited(2).says(&["cylces", "cycles"]);
    assert_eq!(fs::read_dir(".").unwrap().count(), 0);
}

fn an_unknown_function_or_binary() {
    refuses(&format!("--probe {}:tripel", workload("puppet")), &["tripel", "triple"]);
    refuses("--probe /no/such/binary:main", &["/no/such/binary"]);
}

fn an_unknown_cgroup() {
    refuses("--cgroup /no/such/group", &["/no/such/group"]);
    refuses("--cgroup /etc", &["/etc", "cgroup"]);
}

fn an_unknown_user() {
    refuses("--user no-such-user", &["no-such-user"]);
}

fn an_unknown_command() {
    run(&mut tracer("record -o trace -- no-such-program")).exited(1).says(&["no-such-program"]);
    assert!(!Path::new("trace").exists());
}

fn a_used_output_directory() {
    let before = record("-- true").manifest;
    refuses("", &["trace", "--overwrite"]);
    refuses("--overwrite -p 4194303", &["4194303"]);
    assert_eq!(Trace::complete("trace").manifest, before);
}

fn overwrite_deletes_nothing_that_is_not_a_trace() {
    fs::create_dir("trace").unwrap();
    fs::write("trace/thesis.tex", "").unwrap();
    refuses("--overwrite", &["trace"]);
    fs::write("trace/manifest.json", r#"{"name": "a web application"}"#).unwrap();
    refuses("--overwrite", &["trace"]);
}

fn overwrite_follows_no_link_inside_a_trace() {
    record("-- true");
    fs::rename("trace/runs", "precious").unwrap();
    symlink("../precious", "trace/runs").unwrap();
    let listing = || run(Command::new("ls").args(["-ai", "precious"])).exited(0).stdout;
    let before = listing();
    let output = run(&mut tracer("record -o trace --overwrite -- true"));
    assert!(matches!(output.code, Some(0 | 1)), "{output:?}");
    assert_eq!(listing(), before);
}

fn a_planted_link_is_not_followed() {
    fs::create_dir("roots").unwrap();
    fs::create_dir("theirs").unwrap();
    symlink("../roots", "theirs/link").unwrap();
    for path in ["theirs", "theirs/link"] {
        lchown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    for output in ["theirs/link", "theirs/link/trace"] {
        refused(&mut tracer(&format!("record -o {output}")), &["theirs/link"]);
    }
}
