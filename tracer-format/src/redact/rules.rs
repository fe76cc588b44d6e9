//! Assigns an action to each column, and to each string of a manifest.

use Action::*;

use super::kinds::DataKind::{self, *};
use crate::schema::{ColumnInfo, Scalar, TableInfo};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Keep,
    Remove,
    /// Replace it with an alias that begins with this word.
    Alias(&'static str),
    /// Replace it with a hexadecimal alias.
    Id,
    /// Replace both halves of `NAMESPACE/NAME` with aliases.
    Pod,
    /// Replace each name in a cgroup's path with an alias, so that the hierarchy stays.
    Cgroup,
    /// Keep only the file name of a path. Anything but a plain name gets an alias.
    FileName,
    /// Keep only the file name, and add a number if another file has the same name.
    Module,
    /// Remove the directories and addresses that generated code has in its function names.
    Function,
    /// Replace the host and the port of `ADDRESS:PORT`, or else a socket's path, with aliases.
    Socket,
    /// Replace the name in a rule about requests with its alias. Treat other rules as functions.
    TriggerRule,
    /// Remove the binary's directory from `BINARY:FUNCTION`.
    Probe,
    /// Keep a thread's name, unless it holds a path, an address or a secret.
    ThreadName,
    /// Replace a uid with another number.
    User,
    /// Replace a goroutine's id with another number, if it is an address.
    Goroutine,
}

/// A kind of data and an action. The action applies unless the user keeps that kind.
pub(crate) type Rule = (Option<DataKind>, Action);

const PUBLIC: Option<Rule> = always(Keep);

const fn always(action: Action) -> Option<Rule> {
    Some((None, action))
}

const fn unless(kept: DataKind, action: Action) -> Option<Rule> {
    Some((Some(kept), action))
}

pub(crate) fn of_column(table: &TableInfo, column: &ColumnInfo) -> Option<Rule> {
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
        ("runs" | "waits" | "whole_waits", "limit_cgroup") => unless(Cgroups, Cgroup),
        ("waits" | "whole_waits", "object") => unless(Paths, Alias("object")),
        ("waits" | "whole_waits", "object_id" | "detail") => PUBLIC,
        ("disk_io", "cgroup" | "limit_cgroup") => unless(Cgroups, Cgroup),
        ("disk_io", "device" | "bytes" | "limit_bps" | "limit_iops") => PUBLIC,
        ("tasks", "exe") | ("execs", "filename") => unless(Paths, Remove),
        ("execs", "argv") | ("tasks", "command" | "thread_name") | ("titles", "title") => {
            unless(Argv, Remove)
        }
        ("frames" | "calls", "module") | ("mappings", "path") => unless(Paths, Module),
        ("frames", "file") => unless(Paths, FileName),
        ("frames" | "calls", "function")
        | ("stacks", "functions")
        | ("async_runs" | "async_waits", "name") => always(Function),
        (_, "async_id" | "end_async_id" | "waker_async_id") | ("async_waits", "detail") => PUBLIC,
        // In anonymous memory, an offset is an address.
        ("frames", "address" | "file_offset") | ("mappings", "start" | "file_offset") => {
            unless(Addresses, Remove)
        }
        ("frames" | "mappings", "build_id") | ("frames", "line") | ("mappings", "size") => PUBLIC,
        ("calls" | "marks", "args" | "text_args") | ("calls", "retval") => unless(Values, Remove),
        ("events", "name") => PUBLIC,
        ("events", "fields") => unless(Values, Remove),
        ("calls", "goroutine") => unless(Addresses, Goroutine),
        ("requests", "name") => unless(Requests, Alias("request")),
        ("requests", "otel_trace_id") => unless(Requests, Remove),
        ("requests", "local" | "remote") => unless(Addresses, Socket),
        ("requests", "status" | "bytes_in" | "bytes_out" | "connection") => PUBLIC,
        // `Redactor::mark` has already redacted this column.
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

/// Returns the rule for the string that the keys in `path` lead to. Numbers and booleans are always
/// kept.
pub(crate) fn of_manifest(path: &[&str]) -> Option<Rule> {
    match path {
        ["trace_id" | "state"] | ["part", "series_id"] => PUBLIC,
        // These strings quote the system's errors, which can name anything.
        ["error"] | ["features", _, "detail"] => always(Remove),
        ["settings", "argv_mode" | "classes" | "events" | "counters" | "redacted"] => PUBLIC,
        ["settings", "arg_types"] => PUBLIC,
        ["settings", "command"] => unless(Argv, Remove),
        ["settings", "probes" | "spans"] => unless(Paths, Probe),
        ["settings", "scope", "cgroups"] => unless(Cgroups, Cgroup),
        ["settings", "scope", "pods"] => unless(Pods, Pod),
        ["settings", "scope", "containers"] | ["incident", "triggers", "container"] => {
            unless(Containers, Alias("container"))
        }
        ["settings", "triggers"] | ["incident", "triggers", "rule"] => always(TriggerRule),
        ["incident", "triggers", "function"] => always(Function),
        ["incident", "triggers", "request"] => unless(Requests, Alias("request")),
        ["incident", "triggers", "comm"] => always(ThreadName),
        _ => None,
    }
}
