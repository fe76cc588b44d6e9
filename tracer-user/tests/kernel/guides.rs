//! The commands that the README and the guides show, each run in a scenario where its answer is known.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use crate::containers::Pod;
use crate::explain_requests::slow_server;
use crate::servers::{PG_BIN, as_nobody, postgres, servers};
use crate::support::*;

tests! {
    #[alone] a_slow_request,
    #[alone] a_slow_container,
    a_slow_build,
    always_on,
    #[alone] notebooks,
    #[alone] the_readme,
}

/// Runs the lines that begin with `$ `, in one shell, and returns what they print.
#[track_caller]
fn follow(page: &str) -> String {
    need_program("duckdb");
    let text = fs::read_to_string(format!("{}/../{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let text = text.replace("\\\n", " ");
    let commands = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("$ ")));
    assert!(commands.len() >= 2, "{page} shows no commands");
    // The tests are root already, and have a debug build, which is slow to read binaries.
    let tracer = format!(
        "[ $1 = record ] && shift && set -- record --file-timeout 60s --no-tls-probes \"$@\"; exec '{}' \"$@\"",
        tracer_path()
    );
    fs::create_dir_all("bin").unwrap();
    for (name, script) in [("sudo", "exec \"$@\""), ("tracer", &tracer)] {
        fs::write(format!("bin/{name}"), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(format!("bin/{name}"), Permissions::from_mode(0o755)).unwrap();
    }
    let script = format!("PATH=$PWD/bin:$PATH\n{}\nwait", commands.join("\n"));
    let mut shell = Command::new("bash");
    let output = run(shell.args(["-exc", &script]).env("TRACER_HOST_ROOT", "host")).exited(0);
    // The pages' sample output comes from here.
    if std::env::args().any(|word| word == "--nocapture") {
        println!("\n{}", output.stdout);
    }
    output.stdout
}

#[track_caller]
fn assert_has(text: &str, phrases: &[&str]) {
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    for phrase in phrases {
        assert!(words.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

/// Starts a spinning puppet under another name, so that it can be told from the rest.
fn hog() -> Process {
    fs::copy(workload("puppet"), "hog").unwrap();
    let mut hog = Process::spawn(&mut Command::new("./hog"));
    hog.facts();
    hog.ask("stay");
    hog.tell("spin 1000000");
    hog
}

/// PostgreSQL under `pgbench`, on the CPU of a hog that outranks it.
fn with_postgres(page: &str) -> String {
    let (_servers, hog) = (servers(), hog());
    let mut postgres = postgres();
    let cpus = procfs::status(hog.pid(), "Cpus_allowed_list").remove(0);
    let confine = format!("taskset -pc {cpus} {0} && renice 3 {0}", postgres.pid());
    run(Command::new("sh").args(["-c", &confine])).exited(0);
    fs::write("script.sql", "SELECT count(*) FROM generate_series(1, 50000);\n").unwrap();
    let pgbench = format!("{PG_BIN}/pgbench -h $PWD -U tester -n -T 600 -f script.sql postgres");
    let pgbench = Process::spawn(&mut as_nobody(&pgbench));
    // The link ensures that the name can only mean the private copy.
    fs::create_dir("bin").unwrap();
    symlink(format!("../disk/{PG_BIN}/postgres"), "bin/postgres").unwrap();
    let said = follow(page);
    drop(pgbench);
    postgres.signal(Signal::INT);
    postgres.finish().exited(0);
    said
}

fn a_slow_request() {
    let _shop = slow_server("shop");
    let said = follow("docs/guides/slow-request");
    let phrases = [
        "GET /checkout took",
        "the answer to `GET /price/{id}` from pricing",
        "for reloader",
        "than in a typical request",
    ];
    assert_has(&said, &phrases);
}

fn the_readme() {
    assert_has(&with_postgres("README"), &["WHO USED THE CPU", "queued behind hog"]);
}

fn a_slow_container() {
    let top = Limited::new();
    let kubepods = top.child("kubepods");
    let pods = ["web-0", "batch-0"].map(|name| Pod::new(&kubepods.0, name));
    let groups =
        pods.each_ref().map(|pod| Limited::with_controller(pod.group.child(&pod.create("app"))));
    groups[0].limit(20, 100);
    let mut puppets = groups.each_ref().map(Limited::puppet);
    puppets.iter_mut().for_each(|puppet| puppet.tell("spin 1000000"));
    let said = follow("docs/guides/slow-container");
    assert_has(&said, &["its quota", "a neighbor (prod/batch-0/app)", "spin_leaf"]);
}

fn a_slow_build() {
    need_program("make");
    let function = |n| {
        format!(
            "int f{n}(int *a, int n) {{ int s = 0; while (n--) s += a[n] / (n + {n}); return s; }}\n"
        )
    };
    for (name, functions) in [("parser", 300), ("main", 1), ("lexer", 20), ("util", 20)] {
        fs::write(format!("{name}.c"), String::from_iter((1..=functions).map(function))).unwrap();
    }
    let rules = "CFLAGS ?= -O2\nall: main.o lexer.o util.o parser.o\nclean: ; rm -f *.o\n";
    fs::write("Makefile", rules).unwrap();
    let said = follow("docs/guides/slow-build");
    assert_has(&said, &["`cc1 ", "parser.c", "wall time went from"]);
}

fn always_on() {
    let _hog = hog();
    assert_has(&follow("docs/guides/always-on"), &["incident-1", "deploy 42", "hog"]);
}

fn notebooks() {
    let _hog = hog();
    drop(python(&["duckdb", "pandas"]));
    assert_has(&follow("docs/guides/notebooks"), &["hog", "spin_leaf"]);
}
