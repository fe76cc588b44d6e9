//! The recorder keeps no disk busy, and no deleted file alive, for longer than the scope does.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::samples::assert_spinning;
use crate::shapes::shell;
use crate::support::*;

tests! {
    a_disk_unmounts_after_its_last_process_which_keeps_its_names,
    a_disk_unmounts_after_its_library_is_unmapped,
    a_library_that_is_replaced_in_its_mapping_is_freed,
    a_mount_is_let_go_while_the_file_runs_through_another,
    the_root_and_the_tmp_of_a_container_are_let_go,
    the_working_directory_is_left,
}

/// The recorder has no flush to wake it.
const IDLE: &str = "--flush-interval 1h";

fn unmounts(directory: &str) {
    wait_until("it unmounts", || run(Command::new("umount").arg(directory)).code == Some(0));
}

/// Returns the paths that the recorder's descriptors link to.
fn held_by(recorder: &Recorder) -> Vec<String> {
    let links = fs::read_dir(format!("/proc/{}/fd", recorder.pid())).unwrap().flatten();
    let links = links.filter_map(|entry| fs::read_link(entry.path()).ok());
    links.map(|link| link.display().to_string()).collect()
}

fn wait_until_held(recorder: &Recorder, ending: &str) {
    wait_until("it is held", || held_by(recorder).iter().any(|link| link.ends_with(ending)));
}

fn started_in(group: &Group, command: &str) -> Process {
    let script = format!("echo $$ > {}/cgroup.procs; exec {command}", group.dir());
    let mut process = Process::spawn(Command::new("sh").args(["-c", &script]));
    process.facts();
    process
}

fn a_disk_unmounts_after_its_last_process_which_keeps_its_names() {
    let (_disk, group) = (Mount::new("-t tmpfs tmpfs"), Group::new(Version::V2));
    fs::copy(workload("puppet"), "disk/puppet").unwrap();
    let recorder = Recorder::start(&format!("{IDLE} -F 499 --cgroup {}", group.dir()));
    let mut puppet = started_in(&group, "disk/puppet");
    wait_until_held(&recorder, "disk/puppet");
    fs::remove_file("disk/puppet").unwrap();
    let spun = puppet.ask("spin 100");
    drop(puppet);
    unmounts("disk");
    let trace = recorder.stop();
    let mut samples = trace.rows("samples");
    samples.retain(|sample| sample.during(&spun));
    assert_spinning(&trace, &samples);
}

fn with_a_library() -> (Mount, Process, Recorder) {
    let disk = Mount::new("-t tmpfs tmpfs");
    fs::copy(workload("puppet"), "disk/library").unwrap();
    let mut tenant = Process::workload("tenant", &[]).0;
    let recorder = Recorder::attach(&tenant, IDLE);
    tenant.ask("map");
    wait_until_held(&recorder, "disk/library");
    (disk, tenant, recorder)
}

fn a_disk_unmounts_after_its_library_is_unmapped() {
    let (_disk, mut tenant, recorder) = with_a_library();
    tenant.ask("unmap");
    unmounts("disk");
    recorder.stop();
}

fn a_library_that_is_replaced_in_its_mapping_is_freed() {
    let (_disk, mut tenant, recorder) = with_a_library();
    fs::remove_file("disk/library").unwrap();
    fs::copy(workload("tenant"), "disk/library").unwrap();
    tenant.ask("map");
    wait_until("the old one is closed", || {
        !held_by(&recorder).iter().any(|link| link.ends_with("library (deleted)"))
    });
    wait_until_held(&recorder, "disk/library");
    recorder.stop();
}

fn a_mount_is_let_go_while_the_file_runs_through_another() {
    let group = Group::new(Version::V2);
    shell(&format!("mkdir files disk; cp {} files", workload("puppet")));
    let recorder = Recorder::start(&format!("{IDLE} --cgroup {}", group.dir()));
    // Each process has a mount of its own at the same path, as containers do.
    let own = "unshare --mount sh -c 'mount --bind files disk; exec disk/puppet'";
    let first = started_in(&group, own);
    wait_until_held(&recorder, "disk/puppet");
    let second = started_in(&group, own);
    let mount_of = |process: &Process| {
        let table = fs::read_to_string(format!("/proc/{}/mountinfo", process.pid())).unwrap();
        let line = table.lines().find(|line| line.contains("/disk ")).unwrap();
        format!("mnt_id:\t{}\n", line.split(' ').next().unwrap())
    };
    let holds = |mount: &str| {
        let mut all = fs::read_dir(format!("/proc/{}/fdinfo", recorder.pid())).unwrap().flatten();
        all.any(|it| fs::read_to_string(it.path()).is_ok_and(|text| text.contains(mount)))
    };
    let mounts = [&first, &second].map(mount_of);
    assert!(holds(&mounts[0]));
    drop(first);
    wait_until("only the second mount is held", || !holds(&mounts[0]) && holds(&mounts[1]));
    recorder.stop();
}

fn the_root_and_the_tmp_of_a_container_are_let_go() {
    let (_disk, group) = (Mount::new("-t tmpfs tmpfs"), Group::new(Version::V2));
    let tenant = workload("tenant");
    shell(&format!(
        "mkdir disk/tmp; cp {tenant} disk; cp --parents $(ldd {tenant} | grep -o '/[^ ]*') disk"
    ));
    let recorder = Recorder::start(&format!("{IDLE} --cgroup {}", group.dir()));
    let mut tenant = started_in(&group, "chroot disk /tenant");
    tenant.ask("generate");
    wait_until_held(&recorder, "disk/tmp");
    wait_until_held(&recorder, "disk");
    drop(tenant);
    unmounts("disk");
    recorder.stop();
}

fn the_working_directory_is_left() {
    let (_disk, puppet) = (Mount::new("-t tmpfs tmpfs"), Process::puppet());
    let output = std::path::absolute(Path::new("trace")).unwrap();
    let mut command = tracer(&format!("record -o {} -p {}", output.display(), puppet.pid()));
    let recorder = Recorder::spawn(command.current_dir("disk"));
    unmounts("disk");
    recorder.stop();
}
