//! The PMUs that sysfs describes. The format is in the kernel's
//! `Documentation/ABI/testing/sysfs-bus-event_source-devices-*`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::kernel::cpus;

/// `config`, `config1` and `config2` of `perf_event_attr`.
pub type Config = [u64; 3];

const CONFIG_WORDS: [&str; 3] = ["config", "config1", "config2"];

/// In sysfs, a named event has this value for a field that the user must supply, as in `core=?`.
const USER_SUPPLIED: &str = "?";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pmu {
    pub name: String,
    /// The value of `perf_event_attr.type` that selects this PMU.
    pub kind: u32,
    directory: PathBuf,
    /// Whether this is the PMU of the CPU cores, or of one type of core.
    pub core: bool,
    /// Whether this PMU counts for a whole package or device, regardless of which task runs.
    pub shared: bool,
}

pub fn of_this_machine() -> &'static [Pmu] {
    static PMUS: LazyLock<Vec<Pmu>> =
        LazyLock::new(|| read_all(Path::new("/sys/bus/event_source/devices")));
    &PMUS
}

pub fn read_all(devices: &Path) -> Vec<Pmu> {
    let read = |name: String| {
        let directory = devices.join(&name);
        Some(Pmu {
            kind: fs::read_to_string(directory.join("type")).ok()?.trim().parse().ok()?,
            core: name == "cpu" || directory.join("cpus").exists(),
            shared: directory.join("cpumask").exists(),
            name,
            directory,
        })
    };
    names_in(devices).into_iter().filter_map(read).collect()
}

fn names_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|e| e.file_name().into_string().ok()).collect();
    names.sort();
    names
}

impl Pmu {
    /// Returns whether the PMU counts on this CPU. The list is read each time, because x86 lists
    /// only the CPUs that are online.
    pub fn covers(&self, cpu: u32) -> bool {
        match fs::read_to_string(self.directory.join("cpus")) {
            Ok(list) => cpus::parse(&list).is_some_and(|cpus| cpus.contains(&cpu)),
            Err(_) => true,
        }
    }

    /// Returns the names of the PMU's events.
    pub fn aliases(&self) -> Vec<String> {
        // A file with one of these suffixes describes an event, and is not an event itself.
        let metadata_suffixes = [".scale", ".unit", ".per-pkg", ".snapshot"];
        let mut names = names_in(&self.directory.join("events"));
        names.retain(|name| !metadata_suffixes.iter().any(|suffix| name.ends_with(suffix)));
        names
    }

    /// Returns the terms that one of the PMU's named events expands to.
    pub fn alias(&self, name: &str) -> Option<String> {
        let name = self.aliases().into_iter().find(|own| own.eq_ignore_ascii_case(name))?;
        Some(fs::read_to_string(self.directory.join("events").join(name)).ok()?.trim().into())
    }

    /// Encodes terms such as `event=0x3c`, `edge` or an event's name. A later term overrides an
    /// earlier one.
    pub fn encode(&self, terms: &[&str]) -> Result<Config, String> {
        let expanded: Vec<_> =
            terms.iter().map(|&term| self.alias(term).unwrap_or_else(|| term.into())).collect();
        // A field without a value, such as `edge`, is a flag that is set to 1.
        let assignments: Vec<_> = (expanded.iter().flat_map(|list| list.split(',')))
            .map(|term| term.split_once('=').unwrap_or((term, "1")))
            .collect();
        let mut config = Config::default();
        for &(field, value) in &assignments {
            if value != USER_SUPPLIED {
                self.set(&mut config, field, value)?;
            } else if !assignments
                .iter()
                .any(|&(other, value)| other == field && value != USER_SUPPLIED)
            {
                return Err(format!("this event of {} needs a value; add {field}=N", self.name));
            }
        }
        Ok(config)
    }

    fn set(&self, config: &mut Config, field: &str, text: &str) -> Result<(), String> {
        let fields = names_in(&self.directory.join("format"));
        let format = if fields.iter().any(|own| own == field) {
            fs::read_to_string(self.directory.join("format").join(field)).unwrap_or_default()
        } else if CONFIG_WORDS.contains(&field) {
            format!("{field}:0-63")
        } else if let Some(raw) = raw(field) {
            config[0] = raw;
            return Ok(());
        } else if matches!(field, "period" | "freq") {
            return Err(format!("an event takes no {field} of its own; use -c or -F"));
        } else {
            let known = fields.into_iter().chain(self.aliases()).collect();
            return Err(format!("{} has no {field:?}; {}", self.name, spelling_hint(field, known)));
        };
        let (word, bits) = parse_format(&format).ok_or_else(|| {
            format!("{field} of {} has a format that is not supported", self.name)
        })?;
        let value = match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => text.parse(),
        };
        let mut value = value.map_err(|_| format!("{field}={text} is not a number"))?;
        for bit in &bits {
            config[word] = config[word] & !(1 << bit) | (value & 1) << bit;
            value >>= 1;
        }
        match value {
            0 => Ok(()),
            _ => Err(format!("{field}={text} does not fit in {} bits", bits.len())),
        }
    }
}

/// Parses a format such as `config:0-7,32-35` into the index of a word of [`Config`], and the bits
/// of that word that hold the value, lowest first.
fn parse_format(format: &str) -> Option<(usize, Vec<u32>)> {
    let (word, bits) = format.split_once(':')?;
    // The kernel writes a list of bits in the same syntax as a list of CPUs.
    let bits = cpus::parse(bits).filter(|bits| bits.iter().all(|&bit| bit < u64::BITS))?;
    Some((CONFIG_WORDS.iter().position(|&known| known == word)?, bits))
}

/// Parses a raw event such as `r01c2`.
pub fn raw(text: &str) -> Option<u64> {
    let digits = text.strip_prefix("r0x").or(text.strip_prefix('r'))?;
    // `from_str_radix` accepts a leading plus sign, but `r+1` is not a raw event.
    if digits.starts_with('+') {
        return None;
    }
    u64::from_str_radix(digits, 16).ok()
}

/// Returns the end of an error message about a name that is not among the `known`, with the most
/// similar names.
pub fn spelling_hint(name: &str, mut known: Vec<String>) -> String {
    known.sort_by_cached_key(|known| strsim::levenshtein(known, name));
    known.dedup();
    known.truncate(3);
    match known.is_empty() {
        true => "see `tracer list events`".into(),
        false => format!("the nearest are {}; see `tracer list events`", known.join(", ")),
    }
}
