//! `--cgroup`, on each version that is mounted.

use crate::support::Version::*;
use crate::support::*;

tests! {
    v1_subtree_by_directory,
    v1_subtree_by_path,
    v1_moves_in_and_out,
    v2_subtree_by_directory,
    v2_subtree_by_path,
    v2_moves_in_and_out,
    scopes_add_up,
    a_group_that_is_made_again_is_followed,
    a_group_that_comes_and_goes_with_its_parent_is_followed,
    a_thread_that_left_with_its_leader_stays_out,
    a_thread_that_came_with_its_leader_is_traced,
    a_running_thread_has_its_samples_and_its_exit_from_the_move_on,
    a_thread_that_came_and_went_unseen_leaves_a_gap,
    a_thread_whose_leader_has_exited_is_traced_after_a_gap,
}

fn subtree(version: Version, spell: fn(&Group) -> String) {
    let top = Group::new(version);
    let (scope, sibling) = (top.child("app"), top.child("app2"));
    let old = scope.child("old");
    let (mut resident, mut outsider) = (old.puppet(), sibling.puppet());
    let recorder = Recorder::start(&format!("--cgroup {}", spell(&scope)));
    let new = scope.child("new");
    let mut newcomer = new.puppet();
    let child = newcomer.ask("fork 1")["result"];
    resident.ask("nap 1");
    outsider.ask("fork 1");
    let trace = recorder.stop();
    trace.assert_whole();

    assert_eq!(trace.traced_pids(), [resident.pid(), newcomer.pid(), child].into());
    for (pid, group) in [(resident.pid(), &old), (newcomer.pid(), &new), (child, &new)] {
        assert_eq!(trace.thread(pid).last().unwrap()["cgroup"], group.path);
    }
}

fn moves_in_and_out(version: Version) {
    let top = Group::new(version);
    let (scope, elsewhere) = (top.child("in"), top.child("out"));
    let inner = scope.child("inner");
    let mut puppet = elsewhere.puppet();
    let pid = puppet.pid();
    let recorder = Recorder::start(&format!("--cgroup {}", scope.dir()));
    let naps = [&elsewhere, &scope, &inner, &elsewhere, &scope].map(|group| {
        procfs::wait_asleep(pid);
        group.take(&puppet);
        (group, puppet.ask("nap 3 5000"))
    });
    let trace = recorder.stop();

    let rows = [trace.of("runs", pid), trace.of("waits", pid)].concat();
    for (group, nap) in naps {
        let mut rows =
            rows.iter().filter(|row| row.int("ts") < nap["to"] && row.end() > nap["from"]);
        if group.path == elsewhere.path {
            assert_eq!(rows.next(), None);
        } else {
            let clipped = |row: &Row| row.end().min(nap["to"]) - row.int("ts").max(nap["from"]);
            assert_eq!(rows.clone().map(clipped).sum::<i64>(), nap["to"] - nap["from"]);
            assert!(rows.all(|row| trace.task(row, "task_id")["cgroup"] == group.path));
        }
    }
    let tasks = trace.thread(pid);
    assert!(tasks.iter().all(|task| task["thread_id"] == tasks[0]["thread_id"]), "{tasks:?}");
}

fn v1_subtree_by_directory() {
    subtree(V1, Group::dir);
}

fn v1_subtree_by_path() {
    subtree(V1, |group| group.path.clone());
}

fn v1_moves_in_and_out() {
    moves_in_and_out(V1);
}

fn v2_subtree_by_directory() {
    subtree(V2, Group::dir);
}

fn v2_subtree_by_path() {
    subtree(V2, |group| group.path.clone());
}

fn v2_moves_in_and_out() {
    moves_in_and_out(V2);
}

fn scopes_add_up() {
    let [a, b, c] = [V2; 3].map(Group::new);
    let mut puppets = [a.puppet(), b.puppet(), Process::puppet(), c.puppet()];
    let recorder =
        Recorder::attach(&puppets[2], &format!("--cgroup {} --cgroup {}", a.dir(), b.dir()));
    for puppet in &mut puppets {
        puppet.ask("nap 1");
    }
    assert_eq!(recorder.stop().traced_pids(), puppets[..3].iter().map(Process::pid).collect());
}

fn a_group_that_is_made_again_is_followed() {
    let top = Group::new(V2);
    let first = top.child("service");
    let recorder = Recorder::start(&format!("--cgroup {}", first.dir()));
    // The recorder has no part in it.
    recorder.freeze();
    drop(first);
    let second = top.child("service");
    let mut puppet = second.puppet();
    let child = puppet.ask("fork 1")["result"];
    recorder.signal(Signal::CONT);
    let trace = recorder.stop();
    trace.assert_whole();
    assert_eq!(trace.traced_pids(), [puppet.pid(), child].into());
}

fn a_group_that_comes_and_goes_with_its_parent_is_followed() {
    let top = Group::new(V2);
    let parent = top.child("slice");
    let first = parent.child("service");
    let recorder = Recorder::start(&format!("--cgroup {}", first.dir()));
    recorder.freeze();
    drop((first, parent));
    let [parent, other] = ["slice", "other"].map(|name| top.child(name));
    let groups = [&parent, &other].map(|parent| parent.child("service"));
    let pids = groups.each_ref().map(|group| group.puppet().ask("nap 1")["pid"]);
    drop((groups, parent));
    recorder.signal(Signal::CONT);
    let trace = recorder.stop();
    trace.assert_whole();
    assert_eq!(trace.traced_pids(), [pids[0]].into());
}

fn a_thread_that_left_with_its_leader_stays_out() {
    let top = Group::new(V2);
    let (scope, elsewhere) = (top.child("in"), top.child("out"));
    let (mut changer, _) = Process::workload("changer", &["exec"]);
    scope.take(&changer);
    let recorder = Recorder::start(&format!("--classes lifecycle --cgroup {}", scope.dir()));
    elsewhere.take(&changer);
    changer.tell("go");
    changer.finish().exited(0);
    let execs = recorder.stop().rows("execs");
    assert!(execs.is_empty(), "{execs:?}");
}

fn a_thread_that_came_with_its_leader_is_traced() {
    let scope = Group::new(V2);
    let recorder = Recorder::start(&format!("--cgroup {}", scope.dir()));
    // The workload's second thread holds the lock, and has been seen to switch outside the scope.
    let mut process = Process::workload("planted", &["lock"]).0;
    process.ask("5");
    scope.take(&process);
    let inside = process.ask("50");
    let trace = recorder.stop();
    let mut runs = trace.rows("runs");
    runs.retain(|run| trace.task(run, "task_id")["comm"] == "holder");
    let waits = trace.rows("waits").into_iter().filter(|wait| !wait["waker_task_id"].is_null());
    assert!(waits.into_iter().any(|wait| trace.task(&wait, "task_id")["comm"] == "holder"));
    assert!(sum(&runs, "dur") >= 49 * MS && runs.iter().any(|run| run.end() > inside["from"]));
}

fn a_running_thread_has_its_samples_and_its_exit_from_the_move_on() {
    let (scope, mut tenant) = (Group::new(V2), Process::workload("tenant", &[]).0);
    let tid = tenant.ask("start-spinner")["result"];
    // With no switches recorded and the recorder stopped, nothing but its exit tells of the thread.
    let flags = "--classes samples -e cpu-clock --buffer-size 64M";
    let recorder = Recorder::start(&format!("{flags} --cgroup {}", scope.dir()));
    recorder.freeze();
    scope.take(&tenant);
    let (moved, before) = (now(), procfs::schedstat(tid)[0]);
    wait_until("it has run", || procfs::schedstat(tid)[0] > before + 500 * MS);
    let ended = tenant.ask("end-spinner");
    recorder.signal(Signal::CONT);
    let trace = recorder.stop();
    drop(tenant);
    assert!(trace.thread(tid)[0].int("since") <= moved);
    let samples = trace.of("samples", tid);
    let early = samples.iter().filter(|sample| sample.int("ts") < ended["from"]);
    assert!(early.count() >= 10, "{samples:?}");
    assert_eq!(trace.of("exits", tid).len(), 1);
}

fn a_thread_that_came_and_went_unseen_leaves_a_gap() {
    let [scope, elsewhere] = [V2; 2].map(Group::new);
    let mut tenant = Process::workload("tenant", &[]).0;
    tenant.ask("start-sleeper");
    procfs::wait_asleep(tenant.pid());
    let recorder = Recorder::start(&format!("--cgroup {}", scope.dir()));
    recorder.freeze();
    scope.take(&tenant);
    let inside = now();
    elsewhere.take(&tenant);
    recorder.signal(Signal::CONT);
    assert_gap_at(&recorder.stop(), inside);
}

#[track_caller]
pub fn assert_gap_at(trace: &Trace, ts: i64) {
    let gaps = trace.rows("gaps");
    let covers = |gap: &Row| (gap.int("ts")..gap.end()).contains(&ts);
    assert!(gaps.iter().any(|gap| gap["class"] == "lifecycle" && covers(gap)), "{gaps:?}");
}

fn a_thread_whose_leader_has_exited_is_traced_after_a_gap() {
    let (scope, changer) = (Group::new(V2), Process::workload("changer", &["leaderless"]).0);
    wait_until("its leader has exited", || procfs::status(changer.pid(), "State")[0] == "Z");
    let recorder = Recorder::start(&format!("--cgroup {}", scope.dir()));
    recorder.freeze();
    scope.take(&changer);
    let inside = now();
    recorder.signal(Signal::CONT);
    let trace = recorder.stop();
    assert_gap_at(&trace, inside);
    assert_eq!(trace.traced_pids(), [changer.pid()].into());
}
