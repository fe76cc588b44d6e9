//! Go's two stacks, with and without C between them, against the calls that `mixed.go` makes.

use std::process::Command;

use crate::shapes::*;
use crate::support::*;

tests! {
    debians_go_is_whole_and_named_when_stripped,
    so_are_other_releases_and_ways_of_linking,
}

/// Builds `mixed.go` with cgo.
pub fn build_mixed(go: &str, flags: &str) {
    need_program("go");
    let environment =
        "HOME=$PWD GOPROXY=off CGO_ENABLED=1 CC=cc CGO_CFLAGS='-O2 -g -fno-optimize-sibling-calls'";
    shell(&format!("{environment} {go} build {flags} '{SOURCES}/mixed.go'"));
}

fn assert_every_shape() {
    let mut process =
        Process::spawn(Command::new("./mixed").env("GODEBUG", "adaptivestackstart=0"));
    process.facts();
    let recorder = Recorder::attach(&process, "-e cpu-clock -F 1999 --buffer-size 32M");
    let shapes = ["c 150", "callback 200", "clock 300", "grow 500"];
    let [in_c, callback, clock, grow] = shapes.map(|shape| process.ask(shape));
    // The kernel can hide the switch that ends a wait, and with it the stack.
    let [asleep, nested] =
        ["c -10", "callback -10"].map(|shape| [shape; 4].map(|it| process.ask(it)));
    let trace = recorder.stop();
    let samples = |facts: &Facts| sampled(&trace, |sample| sample.during(facts));
    let waits = |all: &[Facts]| Vec::from_iter(all.iter().flat_map(|facts| waited(&trace, facts)));

    // A stripped program's C functions have no names.
    let from_go = ["runtime.asmcgocall", "runtime.cgocall"];
    let to_c = [&from_go[..], &["main._Cfunc_in_c", "main.callsC"]].concat();
    let outermost = ["main.shape", "main.main", "runtime.main", "runtime.goexit"];
    let is_chain = |stack: &Sampled, parts: &[&[&str]]| {
        let mut names = stack.functions.iter();
        stack.complete && parts.concat().iter().all(|wanted| names.any(|name| name == wanted))
    };
    let assert_most = |stacks: Vec<Sampled>, marker: &str, parts: &[&[&str]]| {
        let under = Vec::from_iter(
            stacks.iter().filter(|it| it.functions.iter().any(|name| name == marker)),
        );
        let others =
            Vec::from_iter(under.iter().filter(|it| !is_chain(it, parts)).map(|it| &it.functions));
        assert!(
            !under.is_empty() && others.len() <= under.len() / 10 + usize::from(under.len() > 8),
            "{marker}: {others:?} of {}",
            under.len()
        );
    };
    let from_c = ["main.backInGo", "runtime.cgocallback", "crosscall2"];
    let back = [&from_c[..], &from_go, &["main.callsBack"], &outermost].concat();
    assert_most(samples(&in_c), "runtime.asmcgocall", &[&to_c, &outermost]);
    assert_most(waits(&asleep), "usleep", &[&to_c, &outermost]);
    assert_most(samples(&callback), "main.inGo", &[&back]);
    assert_most(waits(&nested), "usleep", &[&to_c, &back]);
    assert_most(
        samples(&clock),
        "runtime.nanotime1",
        &[&["time.Since", "main.readsClock"], &outermost],
    );
    assert_most(
        samples(&grow),
        "runtime.newstack",
        &[&["runtime.morestack", "main.deep", "runtime.goexit"]],
    );
    assert_nearly_all_whole(&sampled(&trace, |_| true));
    std::fs::remove_dir_all("trace").unwrap();
}

fn debians_go_is_whole_and_named_when_stripped() {
    build_mixed("go", "-ldflags='-s -w'");
    assert_every_shape();
}

fn so_are_other_releases_and_ways_of_linking() {
    need_full();
    let [older, newest] =
        ["1.23", "1.26"].map(|it| format!("{}/go", conda(&format!("go-nocgo={it}"))));
    for (go, mode) in [("go", "pie"), (&older, "pie"), (&newest, "exe"), (&newest, "pie")] {
        build_mixed(go, &format!("-buildmode={mode} -ldflags='-s -w'"));
        assert_every_shape();
    }
}
