//! The kinds of data that `tracer redact --keep` can name.

use serde::Serialize;

/// A kind of data that a redacted copy lacks, unless the user asks to keep it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum DataKind {
    /// Programs' arguments, with their secrets masked
    #[value(alias = "arguments", alias = "args")]
    Argv,
    /// The paths of programs, libraries and sources
    #[value(alias = "path")]
    Paths,
    /// Addresses and offsets of code, and network addresses
    #[value(alias = "address")]
    Addresses,
    /// The arguments, strings too, and return values of what was probed, and the fields of events
    Values,
    /// Requests' names and trace ids
    #[value(alias = "request", alias = "names")]
    Requests,
    /// The host's name
    #[value(alias = "host")]
    Hosts,
    /// User ids
    #[value(alias = "user")]
    Users,
    /// Containers' names, ids and images
    #[value(alias = "container")]
    Containers,
    /// Pods and their namespaces
    #[value(alias = "pod")]
    Pods,
    /// Cgroups' paths, which hold the ids of users, containers and pods
    #[value(alias = "cgroup")]
    Cgroups,
    /// What --label gave
    #[value(alias = "label")]
    Labels,
    /// What `tracer ctl mark` gave
    #[value(alias = "mark")]
    Marks,
}
