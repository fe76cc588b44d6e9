//! The name of the machine, which a recorder in a container does not get from `uname`.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use tracer_format::text::from_bytes;
use tracer_symbols::untrusted::{Found, Pid};

/// Overrides the name. Kubernetes can call a node something else than its host name.
const GIVEN: &str = "TRACER_HOST_NAME";

/// That of the system which has the recorder's PID namespace, whose tasks the trace is about.
pub fn host_name() -> String {
    if let Some(given) = std::env::var(GIVEN).ok().filter(|name| !name.is_empty()) {
        return given;
    }
    // On a host, `kthreadd` is sure to be in the first namespace, and init may be closed to inspection.
    let outer = if super::proc::sees_all_processes() { "/proc/2/ns/uts" } else { "/proc/1/ns/uts" };
    let namespace = |path| fs::metadata(path).ok().map(|found| found.ino());
    let is_apart = namespace(outer).is_some_and(|it| Some(it) != namespace("/proc/self/ns/uts"));
    is_apart.then(|| in_namespace(outer).or_else(configured)).flatten().unwrap_or_else(own)
}

fn own() -> String {
    from_bytes(rustix::system::uname().nodename().to_bytes())
}

/// It takes `CAP_SYS_ADMIN`. Only the thread that asks changes its namespace.
fn in_namespace(path: &str) -> Option<String> {
    let namespace = File::open(path).ok()?;
    let ask = move || {
        let kind = Some(LinkNameSpaceType::HostNameAndNISDomainName);
        move_into_link_name_space(namespace.as_fd(), kind).ok().map(|()| own())
    };
    std::thread::Builder::new().spawn(ask).ok()?.join().ok()?
}

fn configured() -> Option<String> {
    let found = Found::in_root(Some(Pid(1)), Path::new("/etc/hostname")).ok();
    let file = found.filter(|found| found.metadata.len() <= 4096)?.open().ok()?;
    let text = std::io::read_to_string(file).ok()?;
    let mut names = text.lines().map(str::trim);
    names.find(|line| !line.is_empty() && !line.starts_with('#')).map(String::from)
}
