//! `-a`, `-p` and `-- COMMAND`: what is traced, and what is not.

use std::process::Command;

use crate::support::*;

tests! {
    the_recorders_own_parent_can_be_followed_to_its_end,
    pids_bring_their_children_and_end_with_them,
    pids_bring_the_children_they_already_have,
    a_command_is_traced_from_its_exec,
    a_command_adds_nothing_to_another_scope,
    all_covers_nested_namespaces_and_the_recorder,
    a_pid_namespace_hides_what_is_outside,
}

fn pids_bring_their_children_and_end_with_them() {
    let [mut first, mut second, mut outsider] = [(); 3].map(|()| Process::puppet());
    let recorder = Recorder::start(&format!("-p {},{}", first.pid(), second.pid()));
    outsider.ask("fork 1");
    second.tell("exit 0");
    second.finish();
    let orphan = first.ask("hand-over")["pid"];
    wait_until("the parent exits", || first.has_exited());
    let napped = first.ask("nap 10 20000");
    first.tell("exit 3");
    let trace = recorder.ends();
    trace.assert_whole();
    assert_eq!(trace.traced_pids(), [first.pid(), second.pid(), orphan].into());
    assert!(trace.of("waits", orphan).iter().any(|wait| wait.during(&napped)));
    assert_eq!(trace.of("exits", orphan)[0]["code"], 3);
}

fn pids_bring_the_children_they_already_have() {
    let mut parent = Process::puppet();
    let child = parent.ask("hand-over 1")["pid"];
    let grandchild = parent.ask("hand-over 1")["pid"];
    let recorder = Recorder::attach(&parent, "");
    parent.close_input();
    let trace = recorder.ends();
    assert_eq!(trace.traced_pids(), [parent.pid(), child, grandchild].into());
    assert_eq!(
        trace.thread(child)[0]["parent_process_id"],
        trace.thread(parent.pid())[0]["process_id"]
    );
}

fn a_command_is_traced_from_its_exec() {
    let mut recorder = Recorder::start("-- @puppet");
    let pid = recorder.facts()["pid"];
    let child = recorder.ask("fork 1")["result"];
    recorder.close_input();
    let trace = recorder.ends();
    trace.assert_whole();
    assert_eq!(trace.traced_pids(), [pid, child].into());
    let exec = &trace.of("execs", pid)[0];
    assert_eq!(exec["filename"], workload("puppet"));
    for row in [trace.of("runs", pid), trace.of("waits", pid)].concat() {
        assert!(row.int("ts") >= exec.int("ts"), "{row:?} is before {exec:?}");
        assert_eq!(trace.task(&row, "task_id")["comm"], "puppet");
    }
}

fn a_command_adds_nothing_to_another_scope() {
    let puppet = Process::puppet();
    let trace = record(&format!("-p {} -- @spawn many 3", puppet.pid()));
    assert_eq!(trace.traced_pids(), [puppet.pid()].into());
    assert_eq!(trace.rows("execs"), []);
}

fn all_covers_nested_namespaces_and_the_recorder() {
    let recorder = Recorder::start("-a");
    let mut confine = Command::new(workload("confine"));
    let mut nested = Process::spawn(confine.args(["pid-namespace", "--", &workload("puppet")]));
    assert_eq!(nested.facts()["pid"], 1);
    let tasks = std::fs::read_dir("/proc").unwrap();
    let mut pids = tasks.filter_map(|entry| entry.unwrap().file_name().to_str()?.parse().ok());
    let pid = pids.find(|&pid| pid > recorder.pid() && procfs::status(pid, "NSpid").len() > 1);
    let (pid, own) = (pid.unwrap(), recorder.pid());
    let trace = recorder.stop();
    trace.assert_whole();

    let task = *trace.thread(pid).last().unwrap();
    assert!(task["comm"] == "puppet" && task["ns_pid"] == 1 && task["ns_tid"] == 1, "{task:?}");
    assert!(trace.traced_pids().is_superset(&[1, own, pid].into()));
}

fn a_pid_namespace_hides_what_is_outside() {
    let mut outsider = Process::puppet();
    outsider.ask("rename");
    let mut recorder =
        Recorder::spawn(&mut confined("pid-namespace", "record -o trace -a -- ./puppet"));
    let pid = recorder.facts()["pid"];
    outsider.ask("fork 3");
    outsider.ask("spin 50");
    for _ in 0..20 {
        recorder.ask("nap 1 1000");
        outsider.ask("nap 1 1000");
    }
    recorder.close_input();
    let trace = recorder.ends();
    trace.assert_whole();

    let (outside, inside): (Vec<_>, Vec<_>) =
        trace.tasks.iter().partition(|task| task["comm"] == "[outside]");
    let [outside] = outside[..] else { panic!("{outside:?}") };
    for column in ["pid", "tid", "ns_pid", "ns_tid", "exe", "uid", "cgroup"] {
        assert!(outside[column].is_null(), "{outside:?}");
    }
    for task in inside {
        assert!((task["pid"] == 1 || task["pid"] == pid) && task["comm"] != "renamed", "{task:?}");
    }
    for table in ["runs", "waits", "samples", "forks", "execs", "exits"] {
        assert!(
            trace.rows(table).iter().all(|row| row["task_id"] != outside["task_id"]),
            "{table}"
        );
    }
    assert!(trace.of("waits", pid).iter().any(|wait| wait["waker_task_id"] == outside["task_id"]));
}

fn the_recorders_own_parent_can_be_followed_to_its_end() {
    let script = r#""$0" record -o trace -p $$ & echo pid=$$; read line"#;
    let mut shell =
        Process::spawn(std::process::Command::new("sh").args(["-c", script, &tracer_path()]));
    let pid = shell.facts()["pid"];
    wait_until("recording is live", || std::path::Path::new("trace/manifest.json").exists());
    shell.close_input();
    wait_until("it is over", || manifest("trace")["state"] == "complete");
    assert_eq!(Trace::complete("trace").traced_pids(), [pid].into());
}
