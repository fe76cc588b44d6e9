//! Builds the part of a manifest that says how the trace was recorded.

use tracer_format::mask::{self, Argv};
use tracer_format::schema::{Classes, nanos};
use tracer_format::store::{self, Description, Feature, Features, Role};
use tracer_format::text::from_bytes;

use super::options::{Options, Retain};
use crate::kernel::{EventSource, Rate};

/// The settings and kernel features of a recording, from which each of its manifests is made.
#[derive(Clone)]
pub struct ManifestTemplate {
    /// The settings as they would be if every class were enabled.
    all: store::Settings,
    features: Features,
}

impl ManifestTemplate {
    /// Takes the sampled events and the size of the rings from the event source, since they can
    /// differ from the options.
    pub fn new(options: &Options, event_source: &EventSource, command_pid: Option<u32>) -> Self {
        let Options { scope, probing, wait_stacks, parts, flight, .. } = options;
        let text = |word: &std::ffi::OsStr| from_bytes(word.as_encoded_bytes());
        let mut command = Vec::from_iter(scope.command.iter().map(|word| text(word)));
        if options.argv == Argv::None {
            command.truncate(1);
        }
        if options.argv != Argv::Full {
            mask::arguments(&mut command, false);
        }
        let events = event_source.sampling().into_iter().flat_map(|sampling| &sampling.events);
        let (frequency, period) = match event_source.sampling().map(|sampling| sampling.rate) {
            Some(Rate::PerSecond(frequency)) => (Some(frequency), None),
            Some(Rate::Period(period)) => (None, Some(period)),
            None => (None, None),
        };
        let (retain_dur, retain_bytes) = match parts.and_then(|parts| parts.retain) {
            Some(Retain::For(dur)) => (Some(nanos(dur)), None),
            Some(Retain::Bytes(bytes)) => (None, Some(bytes)),
            None => (None, None),
        };
        let rules = flight.iter().flat_map(|flight| &flight.rules);
        let all = store::Settings {
            scope: store::Scope {
                all: scope.all,
                pids: scope.pids.clone(),
                cgroups: scope.cgroups.iter().map(|path| text(path.as_os_str())).collect(),
                containers: scope.containers.clone(),
                pods: texts(&scope.pods),
                ..store::Scope::default()
            },
            command,
            command_pid: command_pid.map(i64::from),
            recorder_pid: Some(std::process::id().into()),
            events: texts(events),
            frequency,
            period,
            wait_threshold: wait_stacks.map(|wait| nanos(wait.threshold)),
            wait_stack_rate: wait_stacks.map(|wait| wait.per_second),
            counters: texts(&options.counters),
            probes: [texts(&probing.probes), texts(&probing.kernel)].concat(),
            spans: texts(&probing.spans),
            args: probing.args.words(false),
            arg_types: probing.args.texts(false).next().map(|_| probing.args.to_string()),
            uretprobe: probing.uretprobe,
            min_duration: probing.min_duration.map(nanos),
            max_call_rate: probing.max_call_rate,
            argv: Some(options.argv != Argv::None),
            argv_mode: Some(options.argv),
            buffer_size: Some(event_source.ring_size.into()),
            flush_interval: Some(nanos(options.flush_interval)),
            rotate: parts.map(|parts| nanos(parts.rotate)),
            retain_dur,
            retain_bytes,
            flight: flight.as_ref().map(|flight| nanos(flight.window)),
            flight_memory: flight.as_ref().map(|flight| flight.memory),
            triggers: texts(rules.map(|rule| &rule.text)),
            max_overhead: options.max_overhead,
            ..store::Settings::default()
        };
        let features = event_source.features.iter().map(|(feature, status)| {
            let detail = status
                .as_ref()
                .err()
                .map_or(feature.gives().into(), |cause| format!("{cause}: {}", feature.cost()));
            (
                feature.name().to_owned(),
                Feature { available: status.is_ok(), detail, ..Feature::default() },
            )
        });
        Self { all, features: features.collect() }
    }

    /// Returns the settings of a trace that has only these classes.
    pub fn settings(&self, classes: Classes) -> store::Settings {
        self.all.with_only(classes)
    }

    pub fn describe(&self, classes: Classes, role: Role) -> Description {
        Description {
            settings: Some(self.settings(classes)),
            features: Some(self.features.clone()),
            role,
        }
    }
}

fn texts(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}
