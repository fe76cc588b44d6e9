//! Finds the running Docker daemons. Only their flags and their own view of the files say for sure
//! where their state is: it may have been moved, belong to a user, or lie outside the recorder's
//! container.

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::docker_config::DaemonConfig;
use super::files::Files;

/// A search reads the name of every process, so it is repeated at most this often.
const SEARCH_INTERVAL: Duration = Duration::from_secs(10);
const MAX_DAEMONS_OF_USER: usize = 8;
const MAX_PROC_FILE: u64 = 1 << 20;

#[derive(Clone)]
pub struct Daemon {
    /// The daemon's directory in `/proc`.
    process: PathBuf,
    /// The daemon's user, if it is rootless.
    pub user: Option<u32>,
}

pub struct Daemons {
    proc: PathBuf,
    found: Vec<Daemon>,
    searched: Option<Instant>,
}

impl Daemons {
    pub fn new(proc: PathBuf) -> Self {
        Self { proc, found: Vec::new(), searched: None }
    }

    pub fn all(&mut self) -> &[Daemon] {
        if self.searched.is_none_or(|time| time.elapsed() > SEARCH_INTERVAL) {
            let entries = fs::read_dir(&self.proc).into_iter().flatten().flatten();
            let processes = entries.filter(|entry| {
                entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit)
            });
            self.found = processes.filter_map(|entry| Daemon::at(entry.path())).collect();
            self.searched = Some(Instant::now());
        }
        &self.found
    }

    /// Returns the root directory and the configuration of each daemon of this user.
    pub fn of(&mut self, user: Option<u32>) -> Vec<(Files, DaemonConfig)> {
        let own = self.all().iter().filter(|daemon| daemon.user == user);
        own.take(MAX_DAEMONS_OF_USER).filter_map(Daemon::open).collect()
    }
}

impl Daemon {
    fn at(process: PathBuf) -> Option<Self> {
        (fs::read(process.join("comm")).ok()? == b"dockerd\n").then_some(())?;
        let status = fs::read_to_string(process.join("status")).ok()?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
        let uid: u32 = field("Uid:")?.split_whitespace().next()?.parse().ok()?;
        // A root daemon inside a container is ignored, so that it cannot name the host's
        // containers.
        let is_nested = field("NSpid:")?.split_whitespace().count() > 1;
        (uid != 0 || !is_nested).then(|| Self { process, user: (uid != 0).then_some(uid) })
    }

    fn open(&self) -> Option<(Files, DaemonConfig)> {
        // The pid may have been reused by another process.
        Self::at(self.process.clone()).filter(|now| now.user == self.user)?;
        let files = Files::of_process(&self.process.join("root"), self.user)?;
        let arguments = self.words("cmdline");
        let cwd = fs::read_link(self.process.join("cwd"));
        let absolute = |path: String| match &cwd {
            Ok(cwd) if !path.is_empty() => cwd.join(path).to_string_lossy().into_owned(),
            _ => path,
        };
        let environment = if self.user.is_some() { self.words("environ") } else { Vec::new() };
        let variable = |name: &str| {
            let values =
                environment.iter().filter_map(|it| it.strip_prefix(name)?.strip_prefix('='));
            values.into_iter().find(|value| !value.is_empty())
        };
        // These defaults follow Docker's `honorXDG`.
        let usual = |system: &str, name: &str, in_home: &str| match (self.user, variable(name)) {
            (None, _) => format!("{system}/docker"),
            (_, Some(directory)) => format!("{directory}/docker"),
            (_, None) => format!("{}/{in_home}/docker", variable("HOME").unwrap_or_default()),
        };
        let path = flag(&arguments, &["--config-file"]).map(absolute);
        let path =
            path.unwrap_or_else(|| usual("/etc", "XDG_CONFIG_HOME", ".config") + "/daemon.json");
        let written = DaemonConfig::read(&files, &path);
        let data_root = flag(&arguments, &["--data-root", "--graph", "-g"]).or(written.data_root);
        let data_root = data_root.map(absolute);
        let data_root =
            data_root.or_else(|| Some(usual("/var/lib", "XDG_DATA_HOME", ".local/share")));
        let cgroup_parent = flag(&arguments, &["--cgroup-parent"]).or(written.cgroup_parent);
        Some((files, DaemonConfig { data_root, cgroup_parent }))
    }

    fn words(&self, file: &str) -> Vec<String> {
        let mut bytes = Vec::new();
        let file = File::open(self.process.join(file));
        let _ = file.and_then(|file| file.take(MAX_PROC_FILE).read_to_end(&mut bytes));
        bytes.split(|&byte| byte == 0).map(|word| String::from_utf8_lossy(word).into()).collect()
    }
}

/// Returns the last value of the flag that has any of these names.
fn flag(arguments: &[String], names: &[&str]) -> Option<String> {
    let value_at = |index: usize| match arguments[index].split_once('=') {
        Some((name, value)) => names.contains(&name).then_some(value),
        None => {
            arguments.get(index + 1).filter(|_| names.contains(&&*arguments[index])).map(|it| &**it)
        }
    };
    (0..arguments.len()).rev().find_map(value_at).filter(|it| !it.is_empty()).map(String::from)
}
