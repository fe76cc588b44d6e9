//! Events, spelled as perf spells them.

use std::fmt;
use std::str::FromStr;

use perf_event_open_sys::bindings::*;

const HARDWARE: u32 = PERF_TYPE_HARDWARE;
const SOFTWARE: u32 = PERF_TYPE_SOFTWARE;

/// An event's names, the usual one first, with its type and its number.
const GENERIC: &[(&[&str], u32, u32)] = &[
    (&["cycles", "cpu-cycles"], HARDWARE, PERF_COUNT_HW_CPU_CYCLES),
    (&["instructions"], HARDWARE, PERF_COUNT_HW_INSTRUCTIONS),
    (&["cache-references"], HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES),
    (&["cache-misses"], HARDWARE, PERF_COUNT_HW_CACHE_MISSES),
    (&["branches", "branch-instructions"], HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    (&["branch-misses"], HARDWARE, PERF_COUNT_HW_BRANCH_MISSES),
    (&["bus-cycles"], HARDWARE, PERF_COUNT_HW_BUS_CYCLES),
    (&["ref-cycles"], HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES),
    (
        &["stalled-cycles-frontend", "idle-cycles-frontend"],
        HARDWARE,
        PERF_COUNT_HW_STALLED_CYCLES_FRONTEND,
    ),
    (
        &["stalled-cycles-backend", "idle-cycles-backend"],
        HARDWARE,
        PERF_COUNT_HW_STALLED_CYCLES_BACKEND,
    ),
    (&["cpu-clock"], SOFTWARE, PERF_COUNT_SW_CPU_CLOCK),
    (&["task-clock"], SOFTWARE, PERF_COUNT_SW_TASK_CLOCK),
    (&["page-faults", "faults"], SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS),
    (&["minor-faults"], SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN),
    (&["major-faults"], SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    (&["context-switches", "cs"], SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES),
    (&["cpu-migrations", "migrations"], SOFTWARE, PERF_COUNT_SW_CPU_MIGRATIONS),
    (&["alignment-faults"], SOFTWARE, PERF_COUNT_SW_ALIGNMENT_FAULTS),
    (&["emulation-faults"], SOFTWARE, PERF_COUNT_SW_EMULATION_FAULTS),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    name: String,
    pub(super) kind: u32,
    pub(super) config: u64,
    pub(super) user: bool,
    pub(super) kernel: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    PerSecond(u64),
    Period(u64),
}

#[derive(Clone, Debug)]
pub struct Sampling {
    pub events: Vec<Event>,
    pub rate: Rate,
    /// The user asked for samples, so recording without them would be no use.
    pub required: bool,
}

impl Event {
    fn generic(name: &str, kind: u32, config: u32) -> Self {
        Self { name: name.into(), kind, config: config.into(), user: true, kernel: true }
    }

    pub fn cycles() -> Self {
        Self::generic("cycles", HARDWARE, PERF_COUNT_HW_CPU_CYCLES)
    }

    /// What stands in for cycles without a PMU.
    pub(in crate::kernel) fn as_clock(&self) -> Self {
        let clock = Self::generic("cpu-clock", SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);
        Self { user: self.user, kernel: self.kernel, ..clock }
    }

    pub fn is_cycles(&self) -> bool {
        (self.kind, self.config) == (HARDWARE, PERF_COUNT_HW_CPU_CYCLES.into())
    }

    /// Whether it counts nanoseconds.
    pub fn is_clock(&self) -> bool {
        self.kind == SOFTWARE && self.config <= PERF_COUNT_SW_TASK_CLOCK.into()
    }

    pub(in crate::kernel) fn needs_pmu(&self) -> bool {
        self.kind != SOFTWARE
    }
}

impl FromStr for Event {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, modifiers) = text.split_once(':').unwrap_or((text, ""));
        let Some((names, kind, config)) = GENERIC.iter().find(|(names, ..)| names.contains(&name))
        else {
            let mut known: Vec<_> = GENERIC.iter().map(|(names, ..)| names[0]).collect();
            known.sort_by_key(|known| strsim::levenshtein(known, name));
            return Err(format!(
                "unknown event {text:?}; the nearest are {}",
                known[..3].join(", ")
            ));
        };
        if let Some(other) = modifiers.chars().find(|modifier| !"uk".contains(*modifier)) {
            return Err(format!("unknown modifier {other:?} in {text:?}; use :u or :k"));
        }
        let has = |modifier| modifiers.is_empty() || modifiers.contains(modifier);
        Ok(Self { user: has('u'), kernel: has('k'), ..Self::generic(names[0], *kind, *config) })
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let modifier = match (self.user, self.kernel) {
            (true, false) => ":u",
            (false, true) => ":k",
            _ => "",
        };
        write!(f, "{}{modifier}", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_normalised_and_mistakes_corrected() {
        assert_eq!("faults:u".parse::<Event>().unwrap().to_string(), "page-faults:u");
        assert_eq!("cpu-cycles:uk".parse::<Event>().unwrap(), Event::cycles());
        assert!("cyles".parse::<Event>().unwrap_err().contains("nearest are cycles"));
        assert!("cycles:x".parse::<Event>().unwrap_err().contains("modifier 'x'"));
    }
}
