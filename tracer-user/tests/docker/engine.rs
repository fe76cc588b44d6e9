//! Images and containers that are removed when their test ends.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::*;

pub fn docker(line: &str) -> Command {
    let mut command = Command::new("docker");
    command.args(line.split_whitespace());
    command
}

#[track_caller]
pub fn ask(line: &str) -> String {
    run(&mut docker(line)).exited(0).stdout.trim().to_owned()
}

pub fn inspect(container: &str, field: &str) -> String {
    ask(&format!("inspect --format {{{{.{field}}}}} {container}"))
}

/// Dropping it also removes its containers, and a cgroup of its name.
pub struct Image {
    pub name: String,
}

impl Image {
    /// The `puppet` workload as `/app/server`, and BusyBox.
    pub fn new() -> Self {
        need_program("busybox");
        let busybox = run(Command::new("sh").args(["-c", "command -v busybox"])).stdout;
        Self::of(&[(&workload("puppet"), "/app/server"), (busybox.trim(), "/bin/busybox")])
    }

    /// These programs at these paths, with their libraries.
    pub fn of(programs: &[(&str, &str)]) -> Self {
        need_program("docker");
        if run(&mut docker("info --format {{.ServerVersion}}")).code != Some(0) {
            skip("no Docker engine answers");
        }
        let root = tempfile::tempdir_in(".").unwrap();
        let install = |from: &str, to: &str| {
            let to = root.path().join(&to[1..]);
            fs::create_dir_all(to.parent().unwrap()).unwrap();
            fs::copy(from, to).unwrap();
        };
        for (from, to) in programs {
            install(from, to);
            let needed = run(Command::new("ldd").arg(from)).stdout;
            let paths = needed.split_whitespace().filter(|word| Path::new(word).is_absolute());
            paths.for_each(|library| install(library, library));
        }
        let name = format!("tracer-test-{}", now());
        // Images with the same contents would share their files, and with them the uprobes.
        fs::write(root.path().join("name"), &name).unwrap();
        let import = format!("tar -c . | docker import - {name}");
        run(Command::new("sh").args(["-c", &import]).current_dir(&root)).exited(0);
        Self { name }
    }

    /// The name of one of its containers.
    pub fn container(&self, role: &str) -> String {
        format!("{}-{role}", self.name)
    }

    /// `verb` is `run`, with any options.
    pub fn command(&self, verb: &str, role: &str, program: &str) -> Command {
        let name = self.container(role);
        docker(&format!("{verb} --network none --name {name} {} {program}", self.name))
    }

    /// Returns when the puppet listens.
    pub fn serve(&self, role: &str) -> Process {
        listening(&mut self.command("run -i", role, "/app/server"))
    }
}

pub fn listening(command: &mut Command) -> Process {
    let mut puppet = Process::spawn(command);
    puppet.facts();
    puppet
}

impl Drop for Image {
    fn drop(&mut self) {
        let left = run(&mut docker(&format!("ps -aq --filter name=^{}-", self.name))).stdout;
        run(&mut docker(&format!("rm -f {left}")));
        run(&mut docker(&format!("rmi -f {}", self.name)));
        let hierarchies = fs::read_dir("/sys/fs/cgroup").into_iter().flatten().flatten();
        for hierarchy in hierarchies.map(|entry| entry.path()).chain(["/sys/fs/cgroup".into()]) {
            let _ = fs::remove_dir(hierarchy.join(&self.name));
        }
    }
}
