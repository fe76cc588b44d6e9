//! The flags with which `record` and `top` choose what to trace.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;

use tracer_format::pods::PodName;
use tracer_recorder::record::Scope;

const SCOPE: &str = "Scope (they add up)";

/// The flags of the scope. A command that flattens them must define the argument group `scope`.
#[derive(clap::Args)]
#[group(skip)]
pub struct ScopeArgs {
    /// Everything in this PID namespace and those below it: on a host, the whole system
    #[arg(short, long, group = "scope", help_heading = SCOPE)]
    all: bool,

    /// These processes, with their threads and descendants, until all have exited
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', group = "scope", help_heading = SCOPE)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pid: Vec<u32>,

    /// This cgroup and those below it: a directory, or a path as /proc/PID/cgroup shows it
    #[arg(long, value_name = "PATH", group = "scope", help_heading = SCOPE)]
    cgroup: Vec<PathBuf>,

    /// This container, also after it restarts: a name, NAMESPACE/POD/NAME, or an id or its beginning
    #[arg(long, value_name = "NAME_OR_ID", group = "scope", help_heading = SCOPE)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    container: Vec<String>,

    /// This Kubernetes pod, with the containers that it has or will have
    #[arg(long, value_name = "NAMESPACE/NAME", group = "scope", help_heading = SCOPE)]
    pod: Vec<PodName>,

    /// Launch this, and stop when it ends. With no other scope, record it and its descendants
    #[arg(last = true, value_name = "COMMAND", group = "scope", help_heading = SCOPE)]
    command: Vec<OsString>,

    /// Whom COMMAND runs as [default: who called sudo]
    #[arg(long, value_name = "NAME", requires = "command", help_heading = SCOPE)]
    user: Option<String>,
}

impl From<ScopeArgs> for Scope {
    fn from(args: ScopeArgs) -> Self {
        let ScopeArgs { all, pid, cgroup, container, pod, command, user } = args;
        Self { all, pids: pid, cgroups: cgroup, containers: container, pods: pod, command, user }
    }
}
