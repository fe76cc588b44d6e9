//! The `settings` and `features` of a manifest, which say how its trace was recorded.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use crate::mask::Argv;
use crate::schema::{Class, Classes, Nanos, OptionalClass};

/// The options that the recorder was given. Most fields are named after the flags of
/// `tracer record`.
///
/// Any key may be missing, since earlier versions wrote fewer and users edit manifests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub scope: Scope,
    /// The launched command and its arguments, which are kept as `argv_mode` says.
    pub command: Vec<String>,
    pub command_pid: Option<i64>,
    /// The recorder's own `tasks.pid`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorder_pid: Option<i64>,
    /// The classes that were enabled at some time. They are strings, so that a copy keeps the
    /// classes of a later version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub classes: Option<Vec<String>>,
    /// The sampled events.
    pub events: Vec<String>,
    pub frequency: Option<u64>,
    pub period: Option<u64>,
    pub wait_threshold: Option<Nanos>,
    pub wait_stack_rate: Option<u64>,
    pub counters: Vec<String>,
    pub probes: Vec<String>,
    pub spans: Vec<String>,
    pub args: usize,
    /// The list that `--args` was given, if it has strings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arg_types: Option<String>,
    pub uretprobe: bool,
    pub min_duration: Option<Nanos>,
    pub max_call_rate: Option<u64>,
    /// Whether arguments were recorded at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub argv: Option<bool>,
    /// How arguments are stored in the files. If this is missing or unknown, readers mask them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub argv_mode: Option<Argv>,
    pub buffer_size: Option<u64>,
    pub flush_interval: Option<Nanos>,
    pub rotate: Option<Nanos>,
    pub retain_dur: Option<Nanos>,
    pub retain_bytes: Option<u64>,
    pub flight: Option<Nanos>,
    pub flight_memory: Option<u64>,
    pub triggers: Vec<String>,
    pub max_overhead: Option<f64>,
    /// The kinds of data that `tracer redact` removed, if this trace is a redacted copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redacted: Option<Vec<String>>,
    /// The keys of later versions, which a copy keeps.
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

/// The tasks that were asked for. With none of these, the scope is the launched command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    pub all: bool,
    pub pids: Vec<u32>,
    pub cgroups: Vec<String>,
    pub containers: Vec<String>,
    pub pods: Vec<String>,
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

/// The optional features of the host, by the names that `tracer doctor` shows.
pub type Features = BTreeMap<String, Feature>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Feature {
    pub available: bool,
    /// What the feature provides, or else why it is missing and what that costs.
    pub detail: String,
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

/// Reads an object, and leaves out each key whose value has the wrong type. An edited setting, or
/// one that a later version has widened, must not cost the rest of the manifest.
pub(super) fn valid_keys<'de, D, T>(from: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned,
{
    let Value::Object(mut keys) = Value::deserialize(from)? else { return Ok(None) };
    if let Ok(all) = T::deserialize(&keys) {
        return Ok(Some(all));
    }
    keys.retain(|key, value| T::deserialize(json!({ key: value })).is_ok());
    Ok(T::deserialize(keys).ok())
}

impl Settings {
    /// Returns whether the recorder was told to record that class, or `None` if the settings do not
    /// say.
    pub fn records(&self, class: Class) -> Option<bool> {
        let classes = self.classes.as_ref()?;
        Some(class == Class::Lifecycle || classes.iter().any(|name| name == class.as_str()))
    }

    /// Returns the settings of a trace that holds only those classes of the same recording.
    pub fn with_only(&self, mut classes: Classes) -> Self {
        if !classes.has(OptionalClass::Sched) {
            classes.set(OptionalClass::WaitStacks, false);
        }
        let names =
            [Class::Lifecycle.as_str()].into_iter().chain(classes.iter().map(OptionalClass::name));
        let mut it = Self { classes: Some(names.map(String::from).collect()), ..self.clone() };
        for class in OptionalClass::ALL.into_iter().filter(|&class| !classes.has(class)) {
            match class {
                OptionalClass::Sched | OptionalClass::Requests | OptionalClass::Async => {}
                OptionalClass::Disk => {}
                OptionalClass::Samples => (it.events, it.frequency, it.period) = Default::default(),
                OptionalClass::WaitStacks => (it.wait_threshold, it.wait_stack_rate) = (None, None),
                OptionalClass::Counters => it.counters.clear(),
                OptionalClass::Calls => {
                    (it.probes, it.spans, it.min_duration, it.max_call_rate) = Default::default();
                }
            }
        }
        it
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copied(settings: &Value) -> Value {
        serde_json::to_value(Settings::deserialize(settings).unwrap()).unwrap()
    }

    #[test]
    fn a_copy_has_the_settings_of_format_1_unchanged() {
        let path = "/../tracer-user/tests/promises/format-1/manifest.json";
        let text = std::fs::read(format!("{}{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let manifest: Value = serde_json::from_slice(&text).unwrap();
        assert_eq!(copied(&manifest["settings"]), manifest["settings"]);
    }

    #[test]
    fn a_copy_keeps_what_a_later_version_added() {
        let later = json!({ "novelty": [1], "classes": ["dreams"], "scope": { "units": ["a"] } });
        let copy = copied(&later);
        for key in ["/novelty", "/classes", "/scope/units"] {
            assert_eq!(copy.pointer(key), later.pointer(key));
        }
    }

    #[test]
    fn a_value_of_the_wrong_type_costs_only_its_key() {
        let edited = json!({ "argv_mode": "hashed", "command": "<removed>", "command_pid": 7 });
        let expected = Settings { command_pid: Some(7), ..Settings::default() };
        assert_eq!(valid_keys(edited).unwrap(), Some(expected));
        assert_eq!(valid_keys::<_, Features>(json!([])).unwrap(), None);
    }
}
