//! The options of a recording: what to record, and where the rows go.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crossbeam_channel::Sender;
use tracer_format::mask::Argv;
use tracer_format::pods::PodName;
use tracer_format::schema::Classes;
use tracer_format::store::Trace;

use super::probing::ProbeOptions;
use crate::flight::Rule;
use crate::kernel::command::Streams;
use crate::kernel::{Event, Sampling, WaitStacks};

#[derive(Default)]
pub struct Scope {
    pub all: bool,
    pub pids: Vec<u32>,
    pub cgroups: Vec<PathBuf>,
    pub containers: Vec<String>,
    pub pods: Vec<PodName>,
    pub command: Vec<OsString>,
    pub user: Option<String>,
}

#[derive(Default)]
pub struct Options {
    pub scope: Scope,
    /// The trace's directory, or `None` if nothing is written.
    pub output: Option<PathBuf>,
    pub overwrite: bool,
    pub duration: Option<Duration>,
    /// The classes that are enabled at the start. The settings below apply whenever their class is
    /// enabled.
    pub on: Classes,
    pub sampling: Option<Sampling>,
    pub wait_stacks: Option<WaitStacks>,
    pub counters: Vec<Event>,
    pub probing: ProbeOptions,
    /// Whether the class `requests` probes OpenSSL, to name what is encrypted.
    pub tls_probes: bool,
    pub argv: Argv,
    pub buffer_size: Option<u64>,
    pub flush_interval: Duration,
    pub file_timeout: Option<Duration>,
    pub labels: BTreeMap<String, String>,
    pub parts: Option<PartOptions>,
    pub flight: Option<FlightOptions>,
    pub stream: bool,
    pub view: Option<ViewOptions>,
    /// The limit on the recording's cost, as a share of one CPU.
    pub max_overhead: Option<f64>,
    pub debug: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retain {
    For(Duration),
    Bytes(u64),
}

#[derive(Clone, Copy)]
pub struct PartOptions {
    /// The limit past which the oldest parts are deleted. `None` keeps them all.
    pub retain: Option<Retain>,
    pub rotate: Duration,
    pub classes: Classes,
}

pub struct FlightOptions {
    pub window: Duration,
    pub memory: u64,
    pub rules: Vec<Rule>,
    pub max_incidents: u64,
}

/// The options of a live view, which is sent a trace of each interval unless it is still busy with
/// the last.
pub struct ViewOptions {
    pub interval: Duration,
    pub traces: Sender<Trace>,
    /// Whether the view takes the whole terminal.
    pub full_screen: bool,
}

impl Scope {
    /// Returns whether the recording ends once the scope is empty, which is when no task can enter
    /// it from outside.
    pub(super) fn can_end(&self) -> bool {
        !self.pids.is_empty() && !self.all && !self.names_groups()
    }

    fn names_groups(&self) -> bool {
        !(self.cgroups.is_empty() && self.containers.is_empty() && self.pods.is_empty())
    }

    /// Returns whether the scope names nothing, apart from a command.
    pub fn is_empty(&self) -> bool {
        !self.all && self.pids.is_empty() && !self.names_groups()
    }
}

impl Options {
    /// Returns whether the output is a series: a directory of parts and incidents.
    pub fn is_series(&self) -> bool {
        self.parts.is_some() || self.flight.is_some()
    }

    /// Returns whether the recorder can leave its working directory once it is recording. By then
    /// cgroups have been resolved, and the command has a working directory of its own.
    pub(super) fn needs_no_working_directory(&self) -> bool {
        self.output.as_ref().is_some_and(|path| path.is_absolute())
    }

    pub(super) fn streams(&self) -> Streams {
        match &self.view {
            Some(view) if view.full_screen => Streams::Closed,
            None if !self.stream => Streams::Inherited,
            _ => Streams::OutputToErrors,
        }
    }
}
