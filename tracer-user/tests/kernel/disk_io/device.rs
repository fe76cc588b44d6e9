//! A disk that only one test uses, and a cgroup of the I/O controller.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags, major, minor};
use serde_json::Value;

use crate::support::*;

/// An ext4 file system with a journal, on `./disk`. On a host it is on a loop device. A guest has
/// none, but its own disk serves.
pub struct Disk {
    _mount: Option<Mount>,
    /// `MAJOR:MINOR`.
    number: String,
}

impl Disk {
    pub fn new() -> Self {
        if in_guest() {
            fs::create_dir("disk").unwrap();
            return Self::open(None);
        }
        Self::mounted_with("defaults")
    }

    pub fn mounted_with(option: &str) -> Self {
        need_program("mkfs.ext4");
        fs::File::create("image").unwrap().set_len(128 << 20).unwrap();
        let options = "-q -b 4096 -J size=4 -E nodiscard,lazy_itable_init=0 -N 64 image";
        run(Command::new("mkfs.ext4").args(options.split(' '))).exited(0);
        // A flush would otherwise wait for the host's disk, which others use.
        Self::open(Some(Mount::new(&format!("-o loop,nobarrier,{option} image"))))
    }

    /// Makes each write to a loop device wait for the host's disk. It otherwise only takes CPU time,
    /// so that nothing would queue on a busy machine.
    pub fn slow_down(&self) {
        if in_guest() {
            return;
        }
        let image = fs::File::open("image").unwrap();
        if ioctl_getflags(&image).and_then(|it| ioctl_setflags(&image, it | IFlags::SYNC)).is_err()
        {
            skip("the tests' directory has no synchronous files");
        }
    }

    fn open(mount: Option<Mount>) -> Self {
        let device = fs::metadata("disk").unwrap().dev();
        Self { _mount: mount, number: format!("{}:{}", major(device), minor(device)) }
    }

    pub fn name(&self) -> Value {
        let path = fs::canonicalize(format!("/sys/dev/block/{}", self.number)).unwrap();
        path.file_name().unwrap().to_str().unwrap().into()
    }

    /// Starts a process with this name, which has a file of its own on the disk.
    pub fn user(&self, name: &str) -> Process {
        Process::workload("storage", &[name, &format!("disk/{name}")]).0
    }

    /// Has a kernel thread write all dirty pages.
    pub fn sync(&self) {
        rustix::fs::syncfs(fs::File::open("disk").unwrap()).unwrap();
    }

    /// Returns the bytes read, the bytes written and the number of reads, as in `/proc/diskstats`.
    pub fn counts(&self) -> [i64; 3] {
        let text = fs::read_to_string(format!("/sys/dev/block/{}/stat", self.number)).unwrap();
        let fields = Vec::from_iter(text.split_whitespace().map(|it| it.parse::<i64>().unwrap()));
        [fields[2] * 512, fields[6] * 512, fields[0]]
    }

    pub fn rows(&self, trace: &Trace) -> Vec<Row> {
        let (mut rows, name) = (trace.rows("disk_io"), self.name());
        rows.retain(|row| row["device"] == name);
        rows
    }
}

/// It must be made before the processes that it takes, so that it outlives them.
pub struct IoGroup(pub Group);

impl IoGroup {
    pub fn new() -> Self {
        let is_v1 = fs::read_to_string("/proc/self/cgroup").unwrap().contains(":blkio:");
        let group = Self(Group::with(if is_v1 { Version::V1 } else { Version::V2 }, "blkio"));
        if in_guest() {
            fs::write(group.file("../cgroup.subtree_control"), "+io").unwrap();
        }
        if !is_v1 && !group.is_v2() {
            skip("the tests' cgroup does not pass the I/O controller on");
        }
        group
    }

    fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.0.dir())
    }

    fn is_v2(&self) -> bool {
        Path::new(&self.file("io.max")).exists()
    }

    pub fn take(&self, process: &Process) {
        self.0.take(process);
    }

    /// Limits reads and writes to so many bytes a second each.
    pub fn limit(&self, Disk { number, .. }: &Disk, bps: i64) {
        if self.is_v2() {
            return fs::write(self.file("io.max"), format!("{number} rbps={bps} wbps={bps}"))
                .unwrap();
        }
        for direction in ["read", "write"] {
            let file = self.file(&format!("blkio.throttle.{direction}_bps_device"));
            fs::write(file, format!("{number} {bps}")).unwrap();
        }
    }

    /// Cgroup v1 keeps statistics only for a device that has a limit.
    pub fn count_on(&self, disk: &Disk) {
        self.limit(disk, 1 << 40);
    }

    /// Returns the bytes that the cgroup has read and written.
    pub fn bytes(&self, disk: &Disk) -> [i64; 2] {
        let (file, keys) = match self.is_v2() {
            true => ("io.stat", ["rbytes=", "wbytes="]),
            false => ("blkio.throttle.io_service_bytes", ["Read ", "Write "]),
        };
        let text = fs::read_to_string(self.file(file)).unwrap();
        let lines =
            || text.lines().filter_map(|line| line.strip_prefix(&format!("{} ", disk.number)));
        keys.map(|key| {
            let value = lines().find_map(|line| line.split_once(key)?.1.split(' ').next());
            value.unwrap_or_else(|| panic!("no {key} in {text}")).parse().unwrap()
        })
    }
}
