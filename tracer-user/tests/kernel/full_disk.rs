//! A disk that the recorder would fill, or that somebody else does.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use crate::support::*;

tests! {
    #[alone] old_parts_go_before_the_blocks_or_the_inodes_do,
    a_disk_that_is_full_at_the_start_costs_only_what_may_be_deleted,
    a_disk_that_another_fills_costs_old_parts_and_a_gap,
    without_a_limit_nothing_is_deleted_and_recording_goes_on_once_there_is_room,
    old_incidents_make_room_and_a_lost_one_is_told_of,
    no_recording_takes_the_last_of_a_disk,
    parts_whose_deletion_frees_nothing_are_kept,
    no_incident_makes_room_for_a_part_or_for_one_that_cannot_fit,
}

/// `trace` leads to `disk/trace`.
fn small_disk(options: &str) -> Mount {
    let _ = fs::remove_dir("disk").and_then(|()| fs::remove_file("trace"));
    symlink("disk/trace", "trace").unwrap();
    Mount::new(&format!("-t tmpfs -o {options} none"))
}

fn record_on_disk(target: &Process, line: &str) -> Recorder {
    let flushes = if line.contains("--flush-interval") { "" } else { "--flush-interval 50ms" };
    let line = format!("record -o disk/trace -p {} {flushes} {line}", target.pid());
    Recorder::spawn(&mut tracer(&line))
}

fn fill_disk() {
    let mut ballast = File::options().create(true).append(true).open("disk/ballast").unwrap();
    io::copy(&mut io::repeat(0), &mut ballast).unwrap_err();
}

/// Keeps it full until the recorder has said so, since its own work frees blocks too.
fn fill_until(recorder: &mut Recorder, said: &str) {
    wait_until(said, || {
        fill_disk();
        recorder.has_exited() || recorder.stderr().contains(said)
    });
}

fn newest_part() -> u64 {
    members("part").pop().map_or(0, |path| path.rsplit('-').next().unwrap().parse().unwrap())
}

fn rotations(recorder: &mut Recorder, count: u64) {
    let goal = newest_part() + count;
    recorder.wait_for("it has rotated", || newest_part() >= goal);
}

fn old_parts_go_before_the_blocks_or_the_inodes_do() {
    let mut puppet = Process::puppet();
    puppet.tell("nap 100000000 2000");
    for (disk, retain) in [("size=2m", "10G"), ("nr_inodes=600", "1d")] {
        let _disk = small_disk(disk);
        let mut recorder =
            record_on_disk(&puppet, &format!("--retain {retain} --rotate 100ms --classes sched"));
        rotations(&mut recorder, 25);
        recorder.stop_series().says(&["sooner than --retain"]);
        assert!(!fs::exists("trace/part-1").unwrap());
        run(&mut tracer("check trace")).exited(0);
    }
}

fn a_disk_that_is_full_at_the_start_costs_only_what_may_be_deleted() {
    let (_disk, puppet) = (small_disk("size=16m"), Process::puppet());
    let mut recorder = record_on_disk(&puppet, "--rotate 100ms");
    rotations(&mut recorder, 12);
    recorder.stop_series();
    let old = members("part");
    fill_disk();
    for flags in ["--rotate 1h", "--flight 1s"] {
        run(&mut tracer(&format!("record -o disk/trace {flags} -- true")))
            .exited(1)
            .says(&["No space left"]);
        assert_eq!(members("part"), old);
    }
    run(&mut tracer("record -o disk/trace --retain 1d -- true")).exited(0);
    assert!(newest_part() > old.len() as u64 && !fs::exists(&old[0]).unwrap());
    run(&mut tracer("check trace")).exited(0);
}

fn a_disk_that_another_fills_costs_old_parts_and_a_gap() {
    let (_disk, mut puppet) = (small_disk("size=16m"), Process::puppet());
    let mut recorder = record_on_disk(&puppet, "--retain 1d --rotate 100ms");
    rotations(&mut recorder, 12);
    fill_until(&mut recorder, "No space left");
    // The ballast has also taken whatever the recorder freed meanwhile.
    File::options().write(true).open("disk/ballast").unwrap().set_len(14 << 20).unwrap();
    rotations(&mut recorder, 2);
    let child = puppet.ask("fork 1")["result"];
    recorder.stop_series().says(&["gap"]);
    assert!(!fs::exists("trace/part-1").unwrap());
    let report = json("report trace --by process");
    assert!(report.as_array().unwrap().iter().any(|row| row["pid"] == child), "{report}");
    run(&mut tracer("check trace")).exited(0);
}

fn without_a_limit_nothing_is_deleted_and_recording_goes_on_once_there_is_room() {
    let (_disk, mut puppet) = (small_disk("size=64m"), Process::puppet());
    let mut recorder = record_on_disk(
        &puppet,
        &format!("--rotate 300ms --probe {}:spin_outer", workload("puppet")),
    );
    puppet.ask("spin 1");
    rotations(&mut recorder, 2);
    fill_until(&mut recorder, "until there is room");
    run(&mut tracer("ctl trace flush")).exited(1).says(&["no room"]);
    assert_eq!(json("ctl trace status")["state"], "disk_full");
    fs::remove_file("disk/ballast").unwrap();
    rotations(&mut recorder, 3);
    puppet.ask("spin 1");
    recorder.stop_series().says(&["no part covers"]);
    assert_eq!(members("part").len() as u64, newest_part());
    // The wait for the second order lies on both sides of the gap, and must not overlap itself.
    run(&mut tracer("compact trace -o one")).exited(0);
    let one = Trace::complete("one");
    assert_eq!(one.rows("calls").len(), 2);
    assert!(one.rows("gaps").iter().any(|gap| gap["reason"] == "not_recorded"));

    let last = newest_part();
    let mut recorder = record_on_disk(&puppet, "--rotate 300ms");
    recorder.wait_for("its own part is there", || newest_part() > last);
    fill_until(&mut recorder, "until there is room");
    fill_disk();
    recorder.signal(Signal::INT);
    recorder.finish().exited(1).says(&["are in no part"]);
    assert_eq!(manifest("trace")["state"], "failed");
}

fn old_incidents_make_room_and_a_lost_one_is_told_of() {
    let (_disk, puppet) = (small_disk("size=4m"), Process::puppet());
    let recorder = record_on_disk(&puppet, "--flight 1s --flush-interval 1h");
    fill_disk();
    run(&mut tracer("ctl trace snapshot")).exited(1).says(&["no room"]);
    fs::remove_file("disk/ballast").unwrap();
    (0..3).for_each(|_| drop(ctl("snapshot")));
    assert_eq!(manifest("trace/incident-2")["incident"]["lost_before"], 1);

    fill_disk();
    assert!(ctl("snapshot").contains("incident-5"));
    assert!(!fs::exists("trace/incident-2").unwrap());
    Trace::complete("trace/incident-5");
    recorder.stop_series().says(&["incident-1 is lost", "sooner than --max-incidents"]);
}

fn no_recording_takes_the_last_of_a_disk() {
    let mut puppet = Process::puppet();
    puppet.tell("nap 100000000 200");
    for (flags, said) in [("", "ended early"), ("--rotate 100ms", "until there is room")] {
        // The reserve would be 5 MiB, so it takes half of what is free.
        let _disk = small_disk("size=100m");
        fs::write("disk/ballast", vec![0; 96 << 20]).unwrap();
        let mut recorder = record_on_disk(&puppet, &format!("--classes sched {flags}"));
        wait_until(said, || recorder.has_exited() || recorder.stderr().contains("space"));
        if !flags.is_empty() {
            recorder.signal(Signal::INT);
        }
        let output = recorder.finish().says(&["nearly out of space", said]);
        assert!(output.code == Some(1) || !flags.is_empty(), "{output:#?}");
        fs::write("disk/others", vec![0; 1 << 20]).unwrap();
        run(&mut tracer("check trace")).exited(0);
    }
}

fn parts_whose_deletion_frees_nothing_are_kept() {
    let (_disk, puppet) = (small_disk("size=16m"), Process::puppet());
    let mut recorder = record_on_disk(&puppet, "--rotate 100ms");
    rotations(&mut recorder, 6);
    recorder.stop_series();
    let restart = || run(&mut tracer("record -o disk/trace --retain 1d -- true"));

    run(Command::new("cp").args(["-al", "disk/trace", "disk/backup"])).exited(0);
    let mut recorder = record_on_disk(&puppet, "--retain 1d --rotate 100ms");
    rotations(&mut recorder, 2);
    fill_until(&mut recorder, "part-1 is kept");
    fs::remove_file("disk/ballast").unwrap();
    rotations(&mut recorder, 2);
    recorder.stop_series();
    let old = members("part");
    assert_eq!(old.len() as u64, newest_part());
    fill_disk();
    restart().exited(1).says(&["part-1 is kept", "hard links"]);
    assert_eq!(members("part"), old);
    fs::remove_dir_all("disk/backup").unwrap();

    // An open file keeps its blocks, as one in a snapshot does.
    let entries =
        |path: PathBuf| fs::read_dir(path).into_iter().flatten().map(|it| it.unwrap().path());
    let top = Vec::from_iter(old.iter().flat_map(|part| entries(part.into())));
    let all = top.iter().cloned().flat_map(entries).chain(top.iter().cloned());
    let _held = Vec::from_iter(all.map(|path| File::open(path).unwrap()));
    fill_disk();
    restart().exited(1).says(&["sooner than --retain", "freed nothing"]);
    assert_eq!(members("part"), old[1..]);
}

fn no_incident_makes_room_for_a_part_or_for_one_that_cannot_fit() {
    let (_disk, puppet) = (small_disk("size=16m"), Process::puppet());
    let mut recorder = record_on_disk(&puppet, "--flight 1s --rotate 300ms");
    ctl("snapshot");
    ctl("snapshot");
    fill_until(&mut recorder, "until there is room");
    assert_eq!(members("incident").len(), 2);
    fs::remove_file("disk/ballast").unwrap();
    rotations(&mut recorder, 2);
    recorder.stop_series();

    // The one that is left takes less than a new one is reckoned to need.
    fs::remove_dir_all("trace/incident-1").unwrap();
    let mut recorder = record_on_disk(&puppet, "--flight 1s --flush-interval 1h");
    recorder.wait_for("it answers", || run(&mut tracer("ctl trace flush")).code == Some(0));
    fill_disk();
    run(&mut tracer("ctl trace snapshot")).exited(1).says(&["no room"]);
    assert_eq!(members("incident"), ["trace/incident-2"]);
    fs::remove_file("disk/ballast").unwrap();
    ctl("snapshot");
    recorder.stop_series().says(&["whatever is deleted"]);
}
