//! Probed files that are touched, overwritten, replaced and unmounted.

use std::fs::{self, File};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::process::Command;

use crate::support::*;

tests! {
    a_touch_changes_nothing,
    a_file_that_is_overwritten_is_probed_anew_before_it_runs,
    a_writer_that_may_not_block_does_not_fail,
    a_replaced_file_is_probed_and_so_is_the_old_one,
    a_link_that_comes_to_lead_elsewhere_is_followed,
    a_new_file_without_the_function_is_a_gap,
    a_probed_file_keeps_no_disk_busy,
    two_recorders_do_not_wait_for_each_other,
    a_deploy_while_the_class_is_off_leaves_the_old_file_probed,
}

/// Records a shell, which runs what it is told.
fn shell() -> Recorder {
    Recorder::start("--probe ./server:triple -- sh")
}

/// Has the shell run `./server` to its end, and returns how many calls that made.
fn run_family(shell: &mut Recorder, before: &str) -> i64 {
    shell.ask(&format!("{before}; ./server 2 > said; cat said"))["calls"]
}

fn finish(mut shell: Recorder) -> Trace {
    shell.close_input();
    shell.ends()
}

fn a_touch_changes_nothing() {
    fs::copy(workload("family"), "server").unwrap();
    let mut shell = shell();
    let made: i64 = ["true", "touch server", "chmod 700 server", "true"]
        .map(|before| {
            let made = run_family(&mut shell, before);
            shell.catch_up();
            made
        })
        .iter()
        .sum();
    let trace = finish(shell);
    assert_eq!(trace.rows("calls").len() as i64, made);
}

fn a_file_that_is_overwritten_is_probed_anew_before_it_runs() {
    fs::copy(workload("puppet"), "server").unwrap();
    let mut shell = shell();
    shell.ask("./server < /dev/null");
    // The other program has other code at the offsets of the first one's breakpoints.
    let made = run_family(&mut shell, &format!("cat {} > server", workload("family")));
    assert_eq!(fs::read("server").unwrap(), fs::read(workload("family")).unwrap());
    let trace = finish(shell);
    let calls = trace.rows("calls");
    assert!(calls.iter().all(|call| call["ended"] == "return" && call.int("retval") % 3 == 1));
    // The file may still have been open for writing when the recorder checked it.
    assert!(calls.len() as i64 == made || !gaps_of(&trace, "file_changed").is_empty());
    assert!(calls.len() as i64 <= made);
}

fn a_writer_that_may_not_block_does_not_fail() {
    fs::copy(workload("family"), "server").unwrap();
    let mut shell = shell();
    run_family(&mut shell, "true");
    let writer = File::options().write(true).custom_flags(libc::O_NONBLOCK).open("server");
    writer.unwrap().set_len(0).unwrap();
    fs::copy(workload("puppet"), "server").unwrap();
    let code = Process::puppet().ask("checksum")["result"];
    let mut outsider = Process::spawn(&mut Command::new("./server"));
    outsider.facts();
    assert_eq!(outsider.ask("call 3")["result"], 12);
    finish(shell);
    assert_eq!(outsider.ask("checksum")["result"], code);
}

/// Starts `./server`, a puppet, in the group again and again until one has breakpoints.
fn probed_server(group: &Group) -> Process {
    let code = Process::puppet().ask("checksum")["result"];
    let mut server = Process::spawn(&mut Command::new("./server"));
    server.facts();
    group.take(&server);
    let mut latest = code;
    wait_until("it has all of its breakpoints", || {
        let before = std::mem::replace(&mut latest, server.ask("checksum")["result"]);
        latest != code && latest == before
    });
    server
}

fn assert_follows(replace: impl FnOnce()) {
    let group = Group::describing();
    let mut recorder =
        Recorder::start(&format!("--cgroup {} --probe ./server:triple", group.dir()));
    let mut old = probed_server(&group);
    let replaced_at = now();
    replace();
    let mut new = probed_server(&group);
    // Three flushes are long enough for the recorder to close a file that is not in use.
    (0..3).for_each(|_| recorder.catch_up());
    old.ask("call 2");
    new.ask("call 3");
    let trace = recorder.stop();
    assert_eq!([&old, &new].map(|server| trace.of("calls", server.pid()).len()), [2, 3]);
    assert!(trace.rows("calls").iter().all(|call| call["function"] == "triple"));
    let gaps = gaps_of(&trace, "file_changed");
    assert!(gaps.iter().any(|gap| gap.end() > replaced_at), "{gaps:?}");
    assert!(gaps.iter().all(|gap| gap.end() < trace.rows("calls")[0].int("ts")), "{gaps:?}");
    run(&mut tracer("report trace")).exited(0).says(&["replaced file had no probes"]);
}

fn a_replaced_file_is_probed_and_so_is_the_old_one() {
    ["server", "next"].iter().for_each(|name| _ = fs::copy(workload("puppet"), name).unwrap());
    assert_follows(|| fs::rename("next", "server").unwrap());
}

fn a_link_that_comes_to_lead_elsewhere_is_followed() {
    ["one", "two"].iter().for_each(|name| _ = fs::copy(workload("puppet"), name).unwrap());
    symlink("one", "server").unwrap();
    symlink("two", "next").unwrap();
    assert_follows(|| fs::rename("next", "server").unwrap());
}

fn a_new_file_without_the_function_is_a_gap() {
    fs::copy(workload("family"), "server").unwrap();
    fs::copy(workload("calls"), "next").unwrap();
    let mut shell = shell();
    fs::rename("next", "server").unwrap();
    wait_until("the warning", || shell.stderr().contains("cannot probe triple"));
    shell.catch_up();
    let late = now();
    assert!(gaps_of(&finish(shell), "file_changed").iter().any(|gap| gap.end() >= late));
}

fn a_probed_file_keeps_no_disk_busy() {
    let _disk = Mount::new("-t tmpfs tmpfs");
    let used = || rustix::fs::statvfs("disk").map(|disk| disk.f_blocks - disk.f_bfree).unwrap();
    ["disk/server", "disk/other"]
        .iter()
        .for_each(|it| _ = fs::copy(workload("family"), it).unwrap());
    let (both, flags) = (used(), "--probe disk/server:triple --probe disk/other:triple");
    let mut shell = Recorder::start(&format!("{flags} --classes calls -- sh"));
    let made = shell.ask("disk/server 1")["calls"];
    fs::remove_file("disk/other").unwrap();
    wait_until("the deleted file's space is free", || used() < both);
    wait_until("it unmounts", || run(Command::new("umount").arg("disk")).code == Some(0));
    assert_eq!(finish(shell).rows("calls").len() as i64, made);
}

fn two_recorders_do_not_wait_for_each_other() {
    fs::copy(workload("puppet"), "server").unwrap();
    let mut first = shell();
    let line = format!("record -o second -p {} --probe ./server:triple", first.pid());
    let mut second = Process::spawn(&mut tracer(&line));
    wait_until("the second is live", || fs::exists("second/manifest.json").unwrap());
    assert!(run_family(&mut first, &format!("cat {} > server", workload("family"))) > 0);
    finish(first);
    second.finish().exited(0);
}

fn a_deploy_while_the_class_is_off_leaves_the_old_file_probed() {
    ["server", "next"].iter().for_each(|name| _ = fs::copy(workload("puppet"), name).unwrap());
    let mut old = Process::spawn(&mut Command::new("./server"));
    old.facts();
    let mut recorder = Recorder::attach(&old, "--probe ./server:triple");
    ctl("disable calls");
    recorder.catch_up();
    fs::rename("next", "server").unwrap();
    recorder.catch_up();
    ctl("enable calls");
    old.ask("call 4");
    assert_eq!(recorder.stop().rows("calls").len(), 4);
}
