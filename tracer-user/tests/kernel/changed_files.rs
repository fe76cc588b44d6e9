//! Names for binaries that are rebuilt, rewritten or deleted during a recording.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::shapes::*;
use crate::support::*;

tests! {
    a_program_rebuilt_with_the_same_build_id_has_its_own_names,
    a_library_rewritten_and_loaded_again_does_not_name_the_old_one_s_samples,
    a_library_that_is_linked_elsewhere_as_it_loads_keeps_its_names,
    programs_that_are_deleted_as_they_end_keep_their_names,
    a_program_that_runs_over_and_over_does_not_wake_the_recorder,
}

/// Builds a library for `mapper.c`, which burns CPU in `function` and has a static probe.
pub fn library(output: &str, function: &str) {
    need_program("cc");
    let source = format!(
        r#"#include "{SOURCES}/workload.h"
        #include <sys/sdt.h>
        __attribute__((noipa)) static void {function}(long millis) {{ burn(millis); }}
        void entry(long millis) {{ {function}(millis); DTRACE_PROBE1(library, done, millis); }}"#
    );
    fs::write("library.c", source).unwrap();
    shell(&format!("cc -O2 -shared -fPIC -Wl,--build-id -o {output} library.c"));
}

fn a_program_rebuilt_with_the_same_build_id_has_its_own_names() {
    // Not even the files' sizes and times differ, as in a reproducible build.
    fs::copy(workload("mapper"), "program").unwrap();
    shell("objcopy --redefine-sym movable=earlier program; touch -d @1 program");
    shell("objcopy --redefine-sym earlier=rebuilt program next; touch -d @1 next");
    let described = |path| shell(&format!("readelf -n {path}; stat -c %s {path}"));
    assert_eq!(described("program"), described("next"));
    let mut commands = Process::spawn(&mut Command::new("sh"));
    let mut recorder = attach(&commands);
    let from = now();
    commands.ask("./program 150; echo done=1");
    recorder.catch_up();
    let rebuilt = now();
    commands.ask("mv next program; ./program 150; echo done=1");
    let trace = recorder.stop();
    for (time, name) in [(from..rebuilt, "earlier"), (rebuilt..now(), "rebuilt")] {
        let samples = sampled(&trace, |sample| time.contains(&sample.int("ts")));
        assert_chain(&samples, &[name, "run_command"], true);
    }
}

fn a_library_rewritten_and_loaded_again_does_not_name_the_old_one_s_samples() {
    library("library.so", "older");
    library("newer.so", "newer");
    let mut process = Process::workload("mapper", &[]).0;
    let mut recorder = attach(&process);
    recorder.catch_up();
    recorder.freeze();
    let address = process.ask("load")["result"];
    let old = process.ask("call 60");
    process.ask("unload");
    // The copy keeps an mtime from before the first load.
    shell("cp -p newer.so library.so");
    assert_eq!(process.ask("load")["result"], address);
    recorder.signal(Signal::CONT);
    let new = burn(&mut process, "call");
    let trace = recorder.stop();
    let old = sampled(&trace, |sample| sample.during(&old));
    let is_misnamed = |sample: &Sampled| sample.functions.iter().any(|name| name == "newer");
    assert!(old.len() >= 10 && !old.iter().any(is_misnamed), "{old:?}");
    assert_chain(&sampled(&trace, |sample| sample.during(&new)), &["newer", "entry"], true);
}

fn a_library_that_is_linked_elsewhere_as_it_loads_keeps_its_names() {
    library("library.so", "only");
    let mut process = Process::workload("mapper", &[]).0;
    let mut recorder = attach(&process);
    recorder.catch_up();
    recorder.freeze();
    process.ask("load");
    process.ask("spin 20");
    fs::hard_link("library.so", "another.so").unwrap();
    recorder.signal(Signal::CONT);
    let facts = burn(&mut process, "call");
    let samples = sampled(&recorder.stop(), |sample| sample.during(&facts));
    assert_chain(&samples, &["only", "entry"], true);
}

fn programs_that_are_deleted_as_they_end_keep_their_names() {
    let mapper = workload("mapper");
    let script = format!("for n in $(seq 20); do cp {mapper} job$n; ./job$n 5; rm job$n; done");
    // Polling alone finds about one job in five. A round in which the machine held the recorder up
    // proves nothing, so there are more until one succeeds.
    wait_until("nine jobs in ten have names", || {
        let _ = fs::remove_dir_all("trace");
        let mut commands = Process::spawn(&mut Command::new("sh"));
        let recorder = attach(&commands);
        commands.ask(&format!("{script}; echo done=1"));
        let mut frames = recorder.stop().rows("frames");
        frames.retain(|frame| frame["module"].as_str().is_some_and(|path| path.contains("/job")));
        frames.retain(|frame| frame["function"] == "movable");
        BTreeSet::from_iter(frames.iter().map(|frame| frame["module"].to_string())).len() >= 18
    });
}

fn a_program_that_runs_over_and_over_does_not_wake_the_recorder() {
    let mut commands = Process::spawn(&mut Command::new("sh"));
    let recorder = Recorder::attach(&commands, "");
    let is_capture = |&tid: &i64| procfs::status(tid, "Name") == ["tracer-capture"];
    let mut capture = None;
    wait_until("the capture has begun", || {
        capture = procfs::tids(recorder.pid()).into_iter().find(is_capture);
        capture.is_some()
    });
    let sleeps = || procfs::number(capture.unwrap(), "voluntary_ctxt_switches");
    let (from, before) = (now(), sleeps());
    commands.ask(&format!("for n in $(seq 300); do {} 0; done; echo done=1", workload("mapper")));
    let woken = sleeps() - before;
    // A poll is due every 50 ms, and a flush takes a few more.
    assert!(woken < 100 + (now() - from) / (10 * MS), "{woken} wakeups");
    recorder.stop();
}
