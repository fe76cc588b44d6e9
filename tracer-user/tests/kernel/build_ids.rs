//! Mappings get their files' build ids, and perf gets its own records, whichever of the two asks for what.

use std::process::Command;

use crate::samples::assert_spinning;
use crate::shapes::shell;
use crate::support::*;

tests! {
    a_perf_record_at_the_same_time_is_unharmed,
    a_perf_that_asks_for_build_ids_does_no_harm,
    a_process_that_has_gone_has_its_build_id_on_each_file_system,
    a_file_that_is_rewritten_between_runs_never_has_the_wrong_build_id,
}

fn build_id(path: &str) -> String {
    shell(&format!("readelf -n {path} | sed -n 's/.*Build ID: //p'")).trim().into()
}

fn beside_perf(flags: &str) {
    need_program("perf");
    let perf = format!("perf record -q -e cpu-clock -o perf.data {flags}");
    let mut recorder = Recorder::start(&format!("-F 499 -- {perf} @puppet"));
    let pid = recorder.facts()["pid"];
    let spun = recorder.ask("spin 200");
    recorder.close_input();
    let trace = recorder.ends();

    let mut samples = trace.of("samples", pid);
    samples.retain(|sample| sample.during(&spun));
    assert_spinning(&trace, &samples);
    let (puppet, id) = (workload("puppet"), build_id(&workload("puppet")));
    let mappings = trace.rows("mappings");
    let ours = Vec::from_iter(mappings.iter().filter(|row| row["path"] == puppet));
    assert!(!ours.is_empty() && ours.iter().all(|row| row["build_id"] == id), "{ours:?}");

    let perf = |line: &str| run(Command::new("perf").args(line.split(' '))).exited(0).stdout;
    assert!(perf("report -i perf.data --stdio -q --sort sym").contains("spin_leaf"));
    let events = perf("script -i perf.data --show-mmap-events");
    let mapping = events.lines().find(|line| line.contains("MMAP2") && line.ends_with(&puppet));
    assert_eq!(mapping.unwrap().contains(" <"), flags.contains("--buildid-mmap"), "{mapping:?}");
}

fn a_perf_record_at_the_same_time_is_unharmed() {
    beside_perf("--no-buildid-cache");
}

fn a_perf_that_asks_for_build_ids_does_no_harm() {
    beside_perf("--buildid-mmap");
}

fn a_process_that_has_gone_has_its_build_id_on_each_file_system() {
    let _disk = Mount::new("-t tmpfs tmpfs");
    let spawn = workload("spawn");
    shell(&format!(
        "mkdir lower disk/upper disk/work disk/both; cp {spawn} lower; cp {spawn} disk"
    ));
    let layers = "lowerdir=lower,upperdir=disk/upper,workdir=disk/work";
    if run(Command::new("mount").args(["-t", "overlay", "-o", layers, "x", "disk/both"])).code
        != Some(0)
    {
        skip("overlay mounts are refused");
    }
    shell("cp lower/spawn disk/both/above");
    let programs = ["lower/spawn", "disk/spawn", "disk/both/spawn", "disk/both/above"];
    let mut commands = Process::spawn(&mut Command::new("sh"));
    let recorder = Recorder::attach(&commands, "");
    recorder.freeze();
    commands.ask(&(programs.map(|it| format!("{it} child 0; ")).concat() + "echo done=1"));
    recorder.signal(Signal::CONT);
    let mappings = recorder.stop().rows("mappings");
    for program in programs {
        let name = program.strip_prefix("disk/both").unwrap_or(program);
        let rows = mappings.iter().filter(|row| row["path"].as_str().unwrap().ends_with(name));
        let ids = Vec::from_iter(rows.map(|row| &row["build_id"]));
        assert!(
            !ids.is_empty() && ids.iter().all(|id| **id == build_id(&spawn)),
            "{program}: {ids:?}"
        );
    }
}

fn a_file_that_is_rewritten_between_runs_never_has_the_wrong_build_id() {
    shell(
        "for n in 0 1; do echo \"int main() { return $n; }\" | cc -xc -Wl,--build-id -o $n -; done",
    );
    let ids = [build_id("0"), build_id("1")];
    // The script rewrites `x` in place, and as a new file that may get the old one's inode. The
    // last run is beyond doubt.
    let script =
        "for i in $(seq 100); do cp 0 x; ./x; cp 1 x; ./x; rm x; done; cp 0 x; sleep 0.1; ./x";
    run(tracer("record -o trace -- sh -c").arg(script)).exited(0);
    let trace = Trace::complete("trace");
    let mut mappings = trace.rows("mappings");
    mappings.retain(|row| row["path"].as_str().unwrap().ends_with("/x"));
    mappings.sort_by_key(|row| row.int("ts"));
    assert_eq!(mappings.len(), 201);
    for (row, id) in mappings.iter().zip(ids.iter().cycle()) {
        assert!(row["build_id"].is_null() || row["build_id"] == *id, "{row:?} is not {id}");
    }
    assert_eq!(mappings[200]["build_id"], ids[0]);
}
