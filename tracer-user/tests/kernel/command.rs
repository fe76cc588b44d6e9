//! The launched command: its status, its user, its terminal and its end.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use crate::support::*;

tests! {
    its_exit_code_is_passed_on,
    its_fatal_signal_is_passed_on,
    it_is_terminated_after_the_duration,
    it_is_terminated_when_the_recorder_is,
    under_sudo_it_and_the_trace_are_the_callers,
    it_runs_as_the_chosen_user,
    it_inherits_nothing_from_the_recorder,
    it_keeps_the_signals_that_were_ignored_or_blocked,
    it_is_terminated_even_if_stopped,
    an_old_trace_survives_one_that_cannot_run,
}

fn its_exit_code_is_passed_on() {
    run(&mut tracer("record -o trace -- @spawn child 42")).exited(42);
    assert_eq!(Trace::complete("trace").rows("exits")[0]["code"], 42);
}

fn its_fatal_signal_is_passed_on() {
    run(tracer("record -o trace -- sh -c").arg("kill -USR1 $$")).exited(128 + 10);
    assert_eq!(Trace::complete("trace").rows("exits")[0]["signal"], 10);
}

fn assert_gone(pid: i64) {
    wait_until("the command is gone", || !Path::new(&format!("/proc/{pid}")).exists());
}

fn it_is_terminated_after_the_duration() {
    let mut recorder = Recorder::start("-d 200ms -- sleep 1000");
    recorder.finish().exited(0);
    let trace = Trace::complete("trace");
    assert_gone(trace.task(&trace.rows("execs")[0], "task_id").int("pid"));
}

fn it_is_terminated_when_the_recorder_is() {
    let script = "trap 'echo terminated=1; exit 0' TERM; echo pid=$$; while sleep 0.1; do :; done";
    let mut recorder = Recorder::spawn(tracer("record -o trace -- sh -c").arg(script));
    let pid = recorder.facts()["pid"];
    recorder.signal(Signal::HUP);
    assert_eq!(recorder.facts()["terminated"], 1);
    recorder.ends();
    assert_gone(pid);
}

fn assert_is_nobody(pid: i64) {
    let nobody = NOBODY.to_string();
    assert_eq!(procfs::status(pid, "Uid"), [nobody.as_str(); 4]);
    assert_eq!(procfs::status(pid, "Gid"), [nobody.as_str(); 4]);
    assert!(procfs::status(pid, "Groups").iter().all(|group| *group == nobody));
    assert_eq!(procfs::number(pid, "CapPrm"), 0);
}

fn assert_owned_by_nobody(path: &Path) {
    let file = fs::symlink_metadata(path).unwrap();
    assert_eq!((file.uid(), file.gid()), (NOBODY, NOBODY), "{}", path.display());
    for entry in fs::read_dir(path).into_iter().flatten() {
        assert_owned_by_nobody(&entry.unwrap().path());
    }
}

fn under_sudo_it_and_the_trace_are_the_callers() {
    let mut command = confined("terminal", "record -o trace -- ./puppet");
    command.env("SUDO_UID", NOBODY.to_string()).env("SUDO_GID", NOBODY.to_string());
    let mut recorder = Recorder::spawn(command.env("SUDO_USER", "nobody"));
    let pid = recorder.facts()["pid"];
    assert_is_nobody(pid);
    assert_eq!(recorder.ask("foreground")["result"], 1);
    recorder.close_input();
    let trace = recorder.ends();

    assert_eq!(trace.thread(pid).last().unwrap()["uid"], NOBODY);
    assert_eq!(fs::metadata("trace").unwrap().mode() & 0o7777, 0o700);
    assert_owned_by_nobody(Path::new("trace"));
    assert!(run(&mut confined("nobody", "report trace")).exited(0).stdout.contains("puppet"));
}

fn it_runs_as_the_chosen_user() {
    let mut recorder =
        Recorder::spawn(&mut confined("", "record -o trace --user nobody -- ./puppet"));
    assert_is_nobody(recorder.facts()["pid"]);
    recorder.close_input();
    recorder.ends();
}

fn it_inherits_nothing_from_the_recorder() {
    // Only the low signals are compared: the C library keeps 32 and 33 for itself.
    let script = r"ls /proc/$$/fd; ulimit -a; umask; nice; pwd
        exec sed -nE 's/^(SigBlk|SigIgn):.{10}//p; /^Cpus_allowed/p' /proc/self/status";
    let bare = run(Command::new("sh").args(["-c", script])).exited(0);
    let traced = run(tracer("record -o trace -- sh -c").arg(script)).exited(0);
    assert_eq!(traced.stdout, bare.stdout);
}

fn it_keeps_the_signals_that_were_ignored_or_blocked() {
    let show = ["sed", "-nE", "s/^(SigBlk|SigIgn):.{10}//p", "/proc/self/status"];
    let with_signals = |prefix: &[&str]| {
        let mut command = Command::new("env");
        command.args(["--ignore-signal=PIPE", "--block-signal=CHLD"]).args(prefix).args(show);
        run(&mut command).exited(0).stdout
    };
    assert_eq!(with_signals(&[&tracer_path(), "record", "-o", "trace", "--"]), with_signals(&[]));
}

fn it_is_terminated_even_if_stopped() {
    let recorded = run(tracer("record -o trace -d 200ms -- sh -c").arg("kill -STOP $$")).exited(0);
    assert!(!recorded.stderr.contains("still running"), "{}", recorded.stderr);
}

fn an_old_trace_survives_one_that_cannot_run() {
    let old = record("-- true");
    fs::write("script", "#!/no/such/shell\n").unwrap();
    run(Command::new("chmod").args(["+x", "script"])).exited(0);
    run(&mut tracer("record -o trace --overwrite -- ./script")).exited(1).says(&["/no/such/shell"]);
    assert_eq!(Trace::complete("trace").manifest["trace_id"], old.manifest["trace_id"]);
}
