//! `--cgroup`, on each version that is mounted.

use std::fs;
use std::sync::atomic::{AtomicU32, Ordering};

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
    a_thread_that_left_with_its_leader_stays_out,
}

#[derive(Clone, Copy, PartialEq)]
enum Version {
    V1,
    V2,
}
use Version::*;

/// It is removed when dropped, so it must outlive its processes.
struct Group {
    mount: String,
    /// As `/proc/PID/cgroup` shows it.
    path: String,
}

impl Group {
    /// A new group under the tests' own; for version 1, in the hierarchy of the CPU controller.
    fn new(version: Version) -> Self {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let has_cpu = |list: &str| list.split(',').any(|name| name == "cpu");
        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        let mut mounts = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        let mount = mounts.find(|fields| match version {
            V1 => fields[2] == "cgroup" && has_cpu(fields[3]),
            V2 => fields[2] == "cgroup2",
        });
        let mount = mount.unwrap_or_else(|| skip("that cgroup version is not mounted"))[1].into();
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let mut own = own.lines().map(|line| line.splitn(3, ':').collect::<Vec<_>>());
        let own = own.find(|f| if version == V1 { has_cpu(f[1]) } else { f[0] == "0" }).unwrap();
        let name = format!("tracer-test-{}-{}", now(), SERIAL.fetch_add(1, Ordering::Relaxed));
        Self::make(mount, format!("{}/{name}", own[2].trim_end_matches('/')))
    }

    fn make(mount: String, path: String) -> Self {
        fs::create_dir(format!("{mount}{path}")).unwrap();
        Self { mount, path }
    }

    fn child(&self, name: &str) -> Self {
        Self::make(self.mount.clone(), format!("{}/{name}", self.path))
    }

    fn dir(&self) -> String {
        format!("{}{}", self.mount, self.path)
    }

    fn take(&self, process: &Process) {
        fs::write(format!("{}/cgroup.procs", self.dir()), process.pid().to_string()).unwrap();
    }

    fn puppet(&self) -> Process {
        let puppet = Process::puppet();
        self.take(&puppet);
        puppet
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(self.dir()) {
            eprintln!("cannot remove {}: {error}", self.dir());
        }
    }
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
    let mut recorder = Recorder::start(&format!("--flush-interval 50ms --cgroup {}", first.dir()));
    drop(first);
    let second = top.child("service");
    let puppet = second.puppet();
    recorder.catch_up();
    recorder.catch_up();
    let trace = recorder.stop();
    assert_eq!(trace.traced_pids(), [puppet.pid()].into());
    assert!(trace.rows("gaps").iter().any(|gap| gap["class"] == "lifecycle"));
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
