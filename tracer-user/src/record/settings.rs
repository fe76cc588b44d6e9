//! What a manifest says of how it was recorded.

use serde_json::{Value, json};

use super::{Options, Retain};
use crate::kernel::{Rate, Tap, clock};
use crate::mask::{self, Argv};
use crate::schema::{Class, Classes, Switchable};
use crate::store::{Description, Role};
use crate::text::from_bytes;

#[derive(Clone)]
pub struct Settings {
    /// As if every class were on.
    all: Value,
    features: Value,
}

impl Settings {
    /// With what is really sampled and the real size of the rings.
    pub fn new(options: &Options, tap: &Tap, command_pid: Option<u32>) -> Self {
        let Options { scope, probing, wait_stacks, parts, flight, .. } = options;
        let text = |word: &std::ffi::OsStr| from_bytes(word.as_encoded_bytes());
        let mut command = Vec::from_iter(scope.command.iter().map(|word| text(word)));
        if options.argv == Argv::None {
            command.truncate(1);
        }
        if options.argv != Argv::Full {
            mask::arguments(&mut command, false);
        }
        let events = tap.sampling().into_iter().flat_map(|sampling| &sampling.events);
        let (frequency, period) = match tap.sampling().map(|sampling| sampling.rate) {
            Some(Rate::PerSecond(frequency)) => (Some(frequency), None),
            Some(Rate::Period(period)) => (None, Some(period)),
            None => (None, None),
        };
        let (retain_dur, retain_bytes) = match parts.and_then(|parts| parts.retain) {
            Some(Retain::For(dur)) => (Some(clock::nanos(dur)), None),
            Some(Retain::Bytes(bytes)) => (None, Some(bytes)),
            None => (None, None),
        };
        let rules = flight.iter().flat_map(|flight| &flight.rules);
        let all = json!({
            "scope": {
                "all": scope.all,
                "pids": scope.pids,
                "cgroups": Vec::from_iter(scope.cgroups.iter().map(|path| text(path.as_os_str()))),
                "containers": scope.containers,
                "pods": texts(&scope.pods),
            },
            "command": command,
            "command_pid": command_pid,
            "recorder_pid": std::process::id(),
            "events": texts(events),
            "frequency": frequency,
            "period": period,
            "wait_threshold": wait_stacks.map(|wait| clock::nanos(wait.threshold)),
            "wait_stack_rate": wait_stacks.map(|wait| wait.per_second),
            "counters": texts(&options.counters),
            "probes": texts(&probing.probes),
            "spans": texts(&probing.spans),
            "args": probing.args,
            "uretprobe": probing.uretprobe,
            "min_duration": probing.min_duration.map(clock::nanos),
            "max_call_rate": probing.max_call_rate,
            "argv": options.argv != Argv::None,
            "argv_mode": options.argv,
            "buffer_size": tap.ring_size,
            "flush_interval": clock::nanos(options.flush_interval),
            "rotate": parts.map(|parts| clock::nanos(parts.rotate)),
            "retain_dur": retain_dur,
            "retain_bytes": retain_bytes,
            "flight": flight.as_ref().map(|flight| clock::nanos(flight.window)),
            "flight_memory": flight.as_ref().map(|flight| flight.memory),
            "triggers": texts(rules.map(|rule| &rule.text)),
            "max_overhead": options.max_overhead,
        });
        let features = tap.features.iter().map(|(need, feature)| {
            let detail = feature
                .as_ref()
                .err()
                .map_or(need.gives().into(), |cause| format!("{cause}: {}", need.cost()));
            (need.name().to_owned(), json!({ "available": feature.is_ok(), "detail": detail }))
        });
        Self { all, features: features.collect() }
    }

    /// For a trace that has only those classes.
    pub fn of(&self, mut classes: Classes) -> Value {
        if !classes.has(Switchable::Sched) {
            classes.set(Switchable::WaitStacks, false);
        }
        let mut settings = self.all.clone();
        let names = classes.iter().map(Switchable::name);
        settings["classes"] = [Class::Lifecycle.as_str()].into_iter().chain(names).collect();
        for class in Switchable::ALL.into_iter().filter(|&class| !classes.has(class)) {
            let keys: &[&str] = match class {
                Switchable::Sched => &[],
                Switchable::Samples => &["events", "frequency", "period"],
                Switchable::WaitStacks => &["wait_threshold", "wait_stack_rate"],
                Switchable::Counters => &["counters"],
                Switchable::Calls => &["probes", "spans", "min_duration", "max_call_rate"],
            };
            for &key in keys {
                settings[key] = if settings[key].is_array() { json!([]) } else { Value::Null };
            }
        }
        settings
    }

    pub fn describe(&self, classes: Classes, role: Role) -> Description {
        Description { settings: self.of(classes), features: self.features.clone(), role }
    }
}

fn texts(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}
