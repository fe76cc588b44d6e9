//! Finds the name of the machine, which `uname` does not give to a recorder in a container.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::pid_namespace::sees_all_processes;
use tracer_format::text::from_bytes;
use tracer_symbols::untrusted::{Pid, UnopenedFile};

/// This environment variable overrides the name. Kubernetes can give a node another name than its
/// host name.
const OVERRIDE_VARIABLE: &str = "TRACER_HOST_NAME";

/// Returns the name of the system that owns the recorder's PID namespace, since the trace is about
/// that system's tasks.
pub fn host_name() -> String {
    if let Some(given) = std::env::var(OVERRIDE_VARIABLE).ok().filter(|name| !name.is_empty()) {
        return given;
    }
    // On a host, pid 2 (`kthreadd`) is sure to be in the initial UTS namespace, whereas access to
    // init may be denied.
    let outer = if sees_all_processes() { "/proc/2/ns/uts" } else { "/proc/1/ns/uts" };
    let namespace = |path| fs::metadata(path).ok().map(|found| found.ino());
    let is_apart = namespace(outer).is_some_and(|it| Some(it) != namespace("/proc/self/ns/uts"));
    is_apart.then(|| in_namespace(outer).or_else(configured)).flatten().unwrap_or_else(own)
}

fn own() -> String {
    from_bytes(rustix::system::uname().nodename().to_bytes())
}

/// Reads the host name in another UTS namespace, which needs `CAP_SYS_ADMIN`. Only a temporary
/// thread enters that namespace.
fn in_namespace(path: &str) -> Option<String> {
    let namespace = File::open(path).ok()?;
    let ask = move || {
        let kind = Some(LinkNameSpaceType::HostNameAndNISDomainName);
        move_into_link_name_space(namespace.as_fd(), kind).ok().map(|()| own())
    };
    std::thread::Builder::new().spawn(ask).ok()?.join().ok()?
}

fn configured() -> Option<String> {
    let found = UnopenedFile::in_root(Some(Pid(1)), Path::new("/etc/hostname")).ok();
    let file = found.filter(|found| found.metadata.len() <= 4096)?.open().ok()?;
    let text = std::io::read_to_string(file).ok()?;
    let mut names = text.lines().map(str::trim);
    names.find(|line| !line.is_empty() && !line.starts_with('#')).map(String::from)
}
