//! What happens to each column, and to each string of a manifest.

use Action::*;

use super::DataKind::{self, *};
use crate::schema::{ColumnInfo, Scalar, TableInfo};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Keep,
    Remove,
    /// The alias begins with this word.
    Alias(&'static str),
    /// An alias in hexadecimal.
    Id,
    /// `NAMESPACE/NAME`
    Pod,
    /// An alias for each group in the path, so that the hierarchy stays.
    Cgroup,
    FileName,
    /// The file's name, and a number if another file has that name too.
    Module,
    /// Without the directories and addresses that generated code has in its names.
    Function,
    /// `BINARY:FUNCTION`, without the binary's directory.
    Probe,
    /// As it is, unless it holds a path, an address or a secret.
    ThreadName,
    User,
    Goroutine,
}

/// The action applies unless the user keeps that kind of thing.
pub type Rule = (Option<DataKind>, Action);

const PUBLIC: Option<Rule> = always(Keep);

const fn always(action: Action) -> Option<Rule> {
    Some((None, action))
}

const fn unless(kept: DataKind, action: Action) -> Option<Rule> {
    Some((Some(kept), action))
}

pub fn of_column(table: &TableInfo, column: &ColumnInfo) -> Option<Rule> {
    match (table.name, column.name) {
        // The aliases derive from one of these two.
        ("traces", "boot_id" | "recording_id") => always(Id),
        ("traces", "host") => unless(Hosts, Alias("host")),
        ("traces", "labels") => unless(Labels, Remove),
        ("traces", "kernel" | "arch" | "tracer_version" | "cpus") => PUBLIC,
        ("tasks", "pid" | "tid" | "ns_pid" | "ns_tid" | "since") => PUBLIC,
        ("tasks", "comm") => always(ThreadName),
        ("tasks", "uid") => unless(Users, User),
        ("tasks", "container_id") => unless(Containers, Id),
        ("tasks", "container") => unless(Containers, Alias("container")),
        ("tasks", "image") => unless(Containers, Alias("image")),
        ("tasks", "pod") => unless(Pods, Alias("pod")),
        ("tasks", "namespace") => unless(Pods, Alias("namespace")),
        ("tasks" | "throttles", "cgroup") => unless(Cgroups, Cgroup),
        ("tasks", "exe") | ("execs", "filename") => unless(Paths, Remove),
        ("execs", "argv") | ("tasks", "command") | ("titles", "title") => unless(Argv, Remove),
        ("frames" | "calls", "module") | ("mappings", "path") => unless(Paths, Module),
        ("frames", "file") => unless(Paths, FileName),
        ("frames" | "calls", "function") | ("stacks", "functions") => always(Function),
        // In anonymous memory, an offset is an address.
        ("frames", "address" | "file_offset") | ("mappings", "start" | "file_offset") => {
            unless(Addresses, Remove)
        }
        ("frames" | "mappings", "build_id") | ("frames", "line") | ("mappings", "size") => PUBLIC,
        ("calls" | "marks", "args") | ("calls", "retval") => unless(Values, Remove),
        ("calls", "goroutine") => unless(Addresses, Goroutine),
        // `Redactor::mark` has seen to it.
        ("marks", "text") => PUBLIC,
        ("waits" | "whole_waits", "syscall" | "migrations" | "first_cpu" | "migrated_ts")
        | ("exits", "code" | "signal" | "max_rss")
        | ("samples", "event" | "period")
        | ("counters" | "call_counters", "event" | "value" | "running_ratio")
        | ("calls", "depth")
        | ("gaps", "lost")
        | ("clocks", "realtime" | "boottime") => PUBLIC,
        (_, name) => match column.kind.scalar {
            Scalar::Bool | Scalar::Id(_) | Scalar::Word(_) => PUBLIC,
            Scalar::Text => None,
            _ if matches!(name, "ts" | "dur" | "cpu") || name.ends_with("_dur") => PUBLIC,
            _ => None,
        },
    }
}

/// `path` has the keys that lead to the string. Numbers and booleans are all kept.
pub fn of_manifest(path: &[&str]) -> Option<Rule> {
    match path {
        ["trace_id" | "state"] | ["part", "series_id"] => PUBLIC,
        // These quote the system's errors, which can name anything.
        ["error"] | ["features", _, "detail"] => always(Remove),
        ["settings", "argv_mode" | "classes" | "events" | "counters" | "redacted"] => PUBLIC,
        ["settings", "command"] => unless(Argv, Remove),
        ["settings", "probes" | "spans"] => unless(Paths, Probe),
        ["settings", "scope", "cgroups"] => unless(Cgroups, Cgroup),
        ["settings", "scope", "pods"] => unless(Pods, Pod),
        ["settings", "scope", "containers"] | ["incident", "triggers", "container"] => {
            unless(Containers, Alias("container"))
        }
        ["settings", "triggers"] | ["incident", "triggers", "rule" | "function"] => {
            always(Function)
        }
        ["incident", "triggers", "comm"] => always(ThreadName),
        _ => None,
    }
}
