//! Cgroups of the tests' own.

use std::fs;
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Process, now, skip};

#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    V1,
    V2,
}
use Version::*;

/// The cgroup is removed when dropped, so it must outlive its processes.
pub struct Group {
    mount: String,
    /// This is the path that `/proc/PID/cgroup` shows.
    pub path: String,
}

impl Group {
    /// Creates a cgroup under the tests' own. For version 1, it is in the hierarchy of the CPU controller.
    pub fn new(version: Version) -> Self {
        Self::with(version, "cpu")
    }

    /// Creates a cgroup in the hierarchy of that controller.
    pub fn with(version: Version, controller: &str) -> Self {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let has_it = |list: &str| list.split(',').any(|name| name == controller);
        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        let mut mounts = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        let mount = mounts.find(|fields| match version {
            V1 => fields[2] == "cgroup" && has_it(fields[3]),
            V2 => fields[2] == "cgroup2",
        });
        let mount = mount.unwrap_or_else(|| skip("that cgroup version is not mounted"))[1].into();
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let mut own = own.lines().map(|line| line.splitn(3, ':').collect::<Vec<_>>());
        let own = own.find(|f| if version == V1 { has_it(f[1]) } else { f[0] == "0" }).unwrap();
        let name = format!("tracer-test-{}-{}", now(), SERIAL.fetch_add(1, Ordering::Relaxed));
        Self::make(mount, format!("{}/{name}", own[2].trim_end_matches('/')))
    }

    /// Creates a cgroup in the hierarchy whose paths are in the column `tasks.cgroup`.
    pub fn describing() -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        Self::new(if own.split([':', ',']).any(|name| name == "cpu") { V1 } else { V2 })
    }

    fn make(mount: String, path: String) -> Self {
        fs::create_dir(format!("{mount}{path}")).unwrap();
        Self { mount, path }
    }

    pub fn child(&self, name: &str) -> Self {
        Self::make(self.mount.clone(), format!("{}/{name}", self.path))
    }

    pub fn dir(&self) -> String {
        format!("{}{}", self.mount, self.path)
    }

    pub fn take(&self, process: &Process) {
        fs::write(format!("{}/cgroup.procs", self.dir()), process.pid().to_string()).unwrap();
    }

    pub fn puppet(&self) -> Process {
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
