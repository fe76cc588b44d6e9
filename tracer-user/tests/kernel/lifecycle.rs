//! Forks, execs, exits and names.

use std::collections::BTreeMap;
use std::fs;

use serde_json::json;

use crate::support::*;

tests! {
    a_process_without_its_leader_has_a_program_and_can_change_user,
    a_task_from_before_is_described,
    a_new_thread_starts_with_a_wait_ended_by_its_creator,
    short_lived_processes_keep_their_arguments_and_codes,
    a_reused_pid_is_two_processes,
    huge_arguments_are_cut,
    a_hostile_name_is_kept_and_printed_escaped,
    an_exec_from_a_thread_keeps_the_process,
    an_exit_has_its_signal_cpu_time_and_peak_memory,
}

fn a_task_from_before_is_described() {
    let puppet = Process::puppet();
    let pid = puppet.pid();
    let trace = Recorder::attach(&puppet, "").stop();
    let [task] = trace.thread(pid)[..] else { panic!("{:?}", trace.tasks) };
    assert_eq!(["pid", "ns_pid", "ns_tid"].map(|column| task.int(column)), [pid; 3]);
    assert!(task["comm"] == "puppet" && task["uid"] == 0 && task["kernel_thread"] == false);
    let exe = fs::read_link(format!("/proc/{pid}/exe")).unwrap();
    assert_eq!(task["exe"].as_str(), exe.to_str());
    let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let mut groups = groups.lines().map(|line| line.splitn(3, ':').nth(2));
    assert!(groups.any(|path| path == task["cgroup"].as_str()), "{task:?}");
}

fn a_new_thread_starts_with_a_wait_ended_by_its_creator() {
    let mut puppet = Process::puppet();
    let recorder = Recorder::attach(&puppet, "");
    let facts = puppet.ask("thread");
    let (pid, tid) = (puppet.pid(), facts["result"]);
    wait_until("the thread is gone", || procfs::tids(pid) == [pid]);
    let trace = recorder.stop();
    trace.assert_whole();

    let forks = trace.of("forks", pid);
    let [fork] = &forks[..] else { panic!("{forks:?}") };
    let child = trace.task(fork, "child_task_id");
    assert!(fork.during(&facts) && child["tid"] == tid && child["pid"] == pid, "{child:?}");
    assert_eq!(child["process_id"], trace.task(fork, "task_id")["process_id"]);
    let first = &trace.of("waits", tid)[0];
    assert_eq!(first["state"], "new");
    assert_eq!(trace.task(first, "waker_task_id")["tid"], pid);
    let exit = &trace.of("exits", tid)[0];
    assert!(exit["process_exit"] == false && exit["max_rss"].is_null(), "{exit:?}");
    assert_eq!(trace.of("runs", tid).last().unwrap()["end_state"], "exited");
}

fn short_lived_processes_keep_their_arguments_and_codes() {
    let count = scaled(1000, 60);
    let trace = record(&format!("-- @spawn many {count}"));
    trace.assert_whole();
    let by_process = |table| -> BTreeMap<_, _> {
        let rows = trace.rows(table).into_iter();
        rows.map(|row| (trace.task(&row, "task_id").int("process_id"), row)).collect()
    };
    let (mut execs, exits) = (by_process("execs"), by_process("exits"));
    let parent = *execs.iter().find(|(_, exec)| exec["argv"][1] == "many").unwrap().0;
    execs.remove(&parent);

    let mut numbers = Vec::new();
    for (process, exec) in &execs {
        let number: i64 = exec["argv"][2].as_str().unwrap().parse().unwrap();
        assert_eq!(exec["argv"], json!(["spawn", "child", number.to_string()]));
        assert!(exec["filename"] == "/proc/self/exe" && exec["truncated"] == false, "{exec:?}");
        assert_eq!(trace.task(exec, "task_id")["parent_process_id"], parent);
        // Some are preempted in the middle of the exec, with half of their new description.
        let rows = trace.thread(trace.task(exec, "task_id").int("tid"));
        assert_eq!(rows.len(), 2, "one from the fork and one from the exec: {rows:?}");
        let exit = &exits[process];
        assert!(exit["code"] == number % 256 && exit["process_exit"] == true, "{exit:?}");
        numbers.push(number);
    }
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..count));
}

fn a_reused_pid_is_two_processes() {
    let mut puppet = Process::puppet();
    let recorder = Recorder::attach(&puppet, "");
    let pid = puppet.ask("fork 1")["result"];
    assert_eq!(puppet.ask(&format!("fork-as {pid}"))["result"], pid);
    let trace = recorder.stop();
    trace.assert_whole();
    let exits = trace.of("exits", pid);
    let [first, second] = &exits[..] else { panic!("{exits:?}") };
    for id in ["process_id", "thread_id"] {
        assert_ne!(trace.task(first, "task_id")[id], trace.task(second, "task_id")[id]);
    }
}

fn huge_arguments_are_cut() {
    let execs = record("-- @spawn huge").rows("execs");
    let exec = execs.iter().find(|exec| exec["argv"][1] == "child").unwrap();
    assert_eq!(exec["truncated"], true);
    let argv: Vec<String> = serde_json::from_value(exec["argv"].clone()).unwrap();
    assert!(argv[3..].iter().all(|word| word.bytes().all(|byte| byte == b'x')));
    let bytes = argv.iter().map(|word| word.len() as i64 + 1).sum();
    assert_near("argument bytes", bytes, 16 << 10, 0, 1);
}

fn a_hostile_name_is_kept_and_printed_escaped() {
    let mut puppet = Process::puppet();
    let mut recorder = Recorder::attach(&puppet, "");
    let renamed = puppet.ask("rename 1");
    puppet.ask("spin 50");
    puppet.ask("fork 1");
    recorder.signal(Signal::INT);
    let mut printed = vec![recorder.finish().exited(0).stderr];
    let trace = Trace::complete("trace");
    trace.assert_whole();

    let [before, after] = trace.thread(puppet.pid())[..] else { panic!("{:?}", trace.tasks) };
    assert_eq!(before["comm"], "puppet");
    assert_eq!(after["comm"], "\\xff\n\"\x1b[31m'\x07");
    assert_eq!(before["thread_id"], after["thread_id"]);
    assert!((renamed["from"]..=renamed["to"]).contains(&after.int("since")));

    for view in ["", "--by process", "--by thread", "--by tree", "--by wait"] {
        let report = run(&mut tracer(&format!("report trace {view}"))).exited(0).stdout;
        assert!(report.contains("\\xff"), "{report}");
        printed.push(report);
    }
    for text in printed {
        assert!(!text.contains(['\x1b', '\x07']) && !text.contains("\\xff\n"), "{text:?}");
    }
}

fn an_exec_from_a_thread_keeps_the_process() {
    let mut puppet = Process::puppet();
    let recorder = Recorder::attach(&puppet, "");
    puppet.ask("exec-from-thread");
    let napped = puppet.ask("nap 3 5000");
    puppet.tell("exit 5");
    let trace = recorder.ends();
    trace.assert_whole();

    let execs = trace.rows("execs");
    let [exec] = &execs[..] else { panic!("{execs:?}") };
    let task = trace.task(exec, "task_id");
    assert_eq!(task["tid"], puppet.pid());
    assert_eq!(task["process_id"], trace.thread(puppet.pid())[0]["process_id"]);
    assert!(trace.of("waits", puppet.pid()).iter().any(|wait| wait.during(&napped)));
    let mut exits = trace.rows("exits");
    exits.retain(|exit| exit["process_exit"] == true);
    assert!(exits.len() == 1 && exits[0]["code"] == 5, "{exits:?}");
}

fn an_exit_has_its_signal_cpu_time_and_peak_memory() {
    let mut puppet = Process::puppet();
    let pid = puppet.pid();
    puppet.ask("spin 100");
    let recorder = Recorder::attach(&puppet, "");
    // More than this program has, which the kernel counts from before the exec.
    puppet.ask("touch 128");
    procfs::wait_asleep(pid);
    let (cpu, peak) = (procfs::schedstat(pid)[0], procfs::number(pid, "VmHWM") << 10);
    puppet.signal(Signal::TERM);
    let trace = recorder.ends();
    // The puppet is a zombie, so its CPU time is final.
    let final_cpu = procfs::schedstat(pid)[0];

    let exit = &trace.of("exits", pid)[0];
    assert!(exit["signal"] == 15 && exit["code"].is_null() && exit["process_exit"] == true);
    for column in ["thread_cpu_dur", "process_cpu_dur"] {
        assert!((cpu..=final_cpu).contains(&exit.int(column)), "{exit:?}: {cpu}..={final_cpu}");
    }
    assert_near("peak memory", exit.int("max_rss"), peak, 5, 0);
}

fn a_process_without_its_leader_has_a_program_and_can_change_user() {
    let (mut changer, _) = Process::workload("changer", &["leaderless"]);
    let pid = changer.pid();
    wait_until("the leader has exited", || procfs::status(pid, "State")[0] == "Z");
    let thread = procfs::tids(pid).into_iter().find(|&tid| tid != pid).unwrap();
    let mut recorder = Recorder::start(&format!("-p {thread} --flush-interval 50ms"));
    recorder.catch_up();
    changer.tell("go");
    let trace = recorder.ends();
    let rows = trace.thread(thread);
    assert_eq!(rows.iter().map(|task| task.int("uid")).collect::<Vec<_>>(), [0, 65534]);
    assert_eq!(rows[0]["exe"], workload("changer"));
}
