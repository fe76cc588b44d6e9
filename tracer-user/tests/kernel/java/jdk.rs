//! Builds `workloads/java`, and starts it on one JDK.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::shapes::{SOURCES, shell};
use crate::support::*;

/// These make what is compiled, and when, the same on every machine. Tests have the same pids and
/// share `/tmp`, where a JVM would find its file of counters locked and say so on its output.
const OPTIONS: &str = "-Xbatch -Xmx64m -XX:+PerfDisableSharedMem -XX:CompileCommand=quiet \
    -XX:CompileCommand=dontinline,*::neverInlined* -XX:CompileCommand=dontinline,*::neverCompiled* \
    -XX:CompileCommand=exclude,*::neverCompiled*";

pub struct Jdk {
    home: PathBuf,
}

impl Jdk {
    /// The one that Debian installs.
    pub fn system() -> Self {
        need_program("javac");
        Self::at(shell("command -v javac").trim())
    }

    pub fn from_conda(major: u32) -> Self {
        need_full();
        Self::at(&format!("{}/javac", conda(&format!("openjdk={major}"))))
    }

    fn at(javac: &str) -> Self {
        Self { home: fs::canonicalize(javac).unwrap().ancestors().nth(2).unwrap().into() }
    }

    /// Returns a JDK of links to this one, with a `libjvm.so` of its own that `script` has changed.
    pub fn with_library(&self, script: &str) -> Self {
        let home = self.home.display();
        shell(&format!(
            "cp -rs '{home}' jdk; cd jdk
            for file in bin/java lib/libjli.so lib/server/libjvm.so; do
                cp --remove-destination '{home}'/$file $file
            done
            cp -Lr --remove-destination '{home}'/lib/jvm.cfg* lib 2>/dev/null || true
            cd lib/server; {script}"
        ));
        Self { home: fs::canonicalize("jdk").unwrap() }
    }

    pub fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(self.home.join("bin").join(name));
        // JVMs in different PID namespaces would share a file in /tmp, and warn of it in their output.
        command.arg("-J-XX:+PerfDisableSharedMem");
        command.env("LC_ALL", "C.UTF-8").env_remove("JAVA_TOOL_OPTIONS");
        command
    }

    /// Returns a command that runs a class in the current directory.
    pub fn java(&self, options: &str) -> Command {
        let mut command = Command::new(self.home.join("bin/java"));
        command.args(["-Xmx64m", "-XX:+PerfDisableSharedMem", "-cp", "."]);
        command.args(options.split_whitespace()).env_remove("JAVA_TOOL_OPTIONS");
        command
    }

    /// JDK 8 has its compiler in a file of its own.
    pub fn class_path(&self) -> String {
        format!("{}:{}/lib/tools.jar", classes(), self.home.display())
    }

    /// Returns the command line of the workload.
    pub fn cart(&self, options: &str) -> String {
        let java = self.home.join("bin/java");
        let built = classes();
        let paths = format!("-Dbridge={built}/bridge.so -cp {built}");
        format!("{} {OPTIONS} {options} {paths} com.shop.Cart", java.display())
    }

    /// Starts the workload in PID and mount namespaces of its own, as in a container. Returns it with
    /// the JVM's pid.
    pub fn start_contained(&self, options: &str) -> (Process, i64) {
        let process =
            spawn(&format!("unshare -pf --kill-child --mount-proc {}", self.cart(options)));
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", process.pid()));
        let pid = children.unwrap().trim().parse().unwrap();
        (process, pid)
    }

    pub fn start(&self, options: &str) -> Process {
        spawn(&self.cart(options))
    }
}

fn spawn(line: &str) -> Process {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    let mut process = Process::spawn(command.args(words).env_remove("JAVA_TOOL_OPTIONS"));
    process.facts();
    process
}

/// Returns the directory of the workload's classes and its C library, which all tests share.
fn classes() -> String {
    let sources = format!("{SOURCES}/java");
    let mut hasher = DefaultHasher::new();
    shell(&format!("cat '{sources}'/*")).hash(&mut hasher);
    let built = format!("{}/java/{:x}", env!("CARGO_TARGET_TMPDIR"), hasher.finish());
    fs::create_dir_all(&built).unwrap();
    let lock = fs::File::open(&built).unwrap();
    lock.lock().unwrap();
    if !Path::new(&built).join("bridge.so").exists() {
        let include = Jdk::system().home.join("include");
        shell(&format!(
            "javac -J-XX:TieredStopAtLevel=1 -encoding UTF-8 --release 8 -d '{built}' '{sources}'/*.java
            cc -O2 -shared -fPIC -I'{0}' -I'{0}/linux' -o '{built}/bridge.so' '{sources}/bridge.c'",
            include.display()
        ));
    }
    built
}
