//! Cgroups with a CPU quota.

use std::fs;
use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::{Group, MS, Process, Row, Trace, in_guest, now, procfs, skip, wait_until};

/// A cgroup in the hierarchy that has the CPU controller.
pub struct Limited(pub Group);

impl Limited {
    pub fn new() -> Self {
        Self::with_controller(Group::describing())
    }

    pub fn child(&self, name: &str) -> Self {
        Self::with_controller(self.0.child(name))
    }

    pub fn with_controller(group: Group) -> Self {
        let group = Self(group);
        let parent = group.file("../cgroup.subtree_control");
        // Above the tests' groups, only a guest is ours to change.
        if Path::new(&parent).exists() && (in_guest() || group.0.path.matches('/').count() > 1) {
            let _ = fs::write(parent, "+cpu");
        }
        if !["cpu.max", "cpu.cfs_quota_us"].iter().any(|name| group.has(name)) {
            skip("the tests' cgroup does not pass the CPU controller on");
        }
        group
    }

    fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.0.dir())
    }

    pub fn has(&self, name: &str) -> bool {
        Path::new(&self.file(name)).exists()
    }

    /// Sets the quota and its period, both in milliseconds.
    pub fn limit(&self, quota: i64, period: i64) {
        let (quota, period) = (quota * 1000, period * 1000);
        // The quota's timer runs where this is written. An emulated CPU can take 100 ms to hear from
        // another, so that is the CPU which the puppets stay on.
        let allowed = sched_getaffinity(None).unwrap();
        let mut first = CpuSet::new();
        first.set((0..).find(|&cpu| allowed.is_set(cpu)).unwrap());
        sched_setaffinity(None, &first).unwrap();
        if self.has("cpu.max") {
            fs::write(self.file("cpu.max"), format!("{quota} {period}")).unwrap();
        } else {
            fs::write(self.file("cpu.cfs_period_us"), period.to_string()).unwrap();
            fs::write(self.file("cpu.cfs_quota_us"), quota.to_string()).unwrap();
        }
        sched_setaffinity(None, &allowed).unwrap();
    }

    pub fn lift(&self) {
        let (name, none) =
            if self.has("cpu.max") { ("cpu.max", "max") } else { ("cpu.cfs_quota_us", "-1") };
        fs::write(self.file(name), none).unwrap();
    }

    /// The time of the throttles that are over, summed over CPUs.
    pub fn throttled(&self) -> i64 {
        let stat = fs::read_to_string(self.file("cpu.stat")).unwrap();
        let field = |name| stat.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
        field("throttled_time ").or(field("throttled_usec ").map(|us: i64| us * 1000)).unwrap()
    }

    /// Starts a puppet in this cgroup that stays on the first CPU.
    pub fn puppet(&self) -> Process {
        let mut puppet = self.0.puppet();
        puppet.ask("stay");
        procfs::wait_asleep(puppet.pid());
        puppet
    }

    pub fn rows(&self, trace: &Trace) -> Vec<Row> {
        let mut rows = trace.rows("throttles");
        rows.retain(|row| row["cgroup"] == self.0.path);
        rows
    }

    /// Waits out the throttle that may be going on, which `cpu.stat` does not count yet.
    pub fn settle(&self) {
        let periods = || {
            let stat = fs::read_to_string(self.file("cpu.stat")).unwrap();
            stat.lines().find(|line| line.starts_with("nr_periods")).unwrap().to_owned()
        };
        // The timer stops after a period in which nothing ran.
        let mut latest = (periods(), now());
        wait_until("the quota's timer stops", || {
            if periods() != latest.0 {
                latest = (periods(), now());
            }
            now() - latest.1 > 250 * MS
        });
    }
}
