//! A perf event, and how it is encoded for the PMU of a given CPU.

use std::fmt;

use perf_event_open_sys::bindings::*;

use super::pmu::{Config, Pmu};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub(super) name: String,
    pub(super) kind: EventKind,
    pub(super) user: bool,
    pub(super) kernel: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum EventKind {
    /// One of the kernel's generic event types, which is valid on every CPU.
    Generic(Encoding),
    /// An event of named PMUs, which exists only on the CPUs that one of them covers.
    Named(Vec<(Pmu, Encoding)>),
}

/// The `type` and `config` fields that are passed to `perf_event_open`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Encoding {
    pub kind: u32,
    pub config: Config,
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
    /// The user asked for samples explicitly, so the recording fails if they cannot be taken.
    pub required: bool,
}

impl Encoding {
    pub fn new(kind: u32, config: u64) -> Self {
        Self { kind, config: [config, 0, 0] }
    }

    /// Directs a generic event to one of several core PMUs, in the way that `perf_init_event`
    /// expects.
    pub fn addressed_to(self, pmu: &Pmu) -> Self {
        match self.kind {
            PERF_TYPE_RAW => Self { kind: pmu.kind, ..self },
            kind => Self::new(kind, self.config[0] | u64::from(pmu.kind) << PERF_PMU_TYPE_SHIFT),
        }
    }
}

impl Event {
    pub(super) fn new(name: &str, kind: EventKind) -> Self {
        Self { name: name.into(), kind, user: true, kernel: true }
    }

    fn generic(name: &str, kind: u32, config: u32) -> Self {
        Self::new(name, EventKind::Generic(Encoding::new(kind, config.into())))
    }

    pub fn cycles() -> Self {
        Self::generic("cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES)
    }

    /// Returns the `cpu-clock` event that replaces cycles on a machine without a PMU.
    pub(in crate::kernel) fn as_clock(&self) -> Self {
        let clock = Self::generic("cpu-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);
        Self { user: self.user, kernel: self.kernel, ..clock }
    }

    pub fn is_cycles(&self) -> bool {
        self.kind == Self::cycles().kind
    }

    pub fn is_in_all_modes(&self) -> bool {
        self.user && self.kernel
    }

    /// Returns whether the event counts nanoseconds.
    pub fn is_clock(&self) -> bool {
        matches!(self.kind, EventKind::Generic(Encoding { kind: PERF_TYPE_SOFTWARE, config })
            if config[0] <= PERF_COUNT_SW_TASK_CLOCK.into())
    }

    pub(in crate::kernel) fn needs_pmu(&self) -> bool {
        match &self.kind {
            EventKind::Generic(encoding) => encoding.kind != PERF_TYPE_SOFTWARE,
            EventKind::Named(choices) => choices.iter().any(|(pmu, _)| pmu.core),
        }
    }

    /// Returns the encodings to try on a CPU, or on any CPU, best first. The list is empty if that
    /// type of core lacks the event.
    pub(super) fn encodings(&self, pmus: &[Pmu], cpu: Option<u32>) -> Vec<Encoding> {
        let covers = |pmu: &Pmu| cpu.is_none_or(|cpu| pmu.covers(cpu));
        match &self.kind {
            EventKind::Named(choices) => {
                choices.iter().filter(|(pmu, _)| covers(pmu)).map(|(_, way)| *way).collect()
            }
            EventKind::Generic(plain) => {
                let cores = pmus.iter().filter(|pmu| pmu.core);
                let hybrid = self.needs_pmu() && cores.clone().count() > 1;
                let own = cores.filter(|pmu| hybrid && covers(pmu));
                // The plain event comes last. Before Linux 6.6, arm64 refuses an event that is
                // directed to a PMU, but offers a plain one to each PMU in turn.
                own.map(|pmu| plain.addressed_to(pmu)).chain([*plain]).collect()
            }
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let modifier = match (self.user, self.kernel) {
            (true, false) => "u",
            (false, true) => "k",
            _ => return f.write_str(&self.name),
        };
        let colon = if self.name.ends_with('/') { "" } else { ":" };
        write!(f, "{}{colon}{modifier}", self.name)
    }
}
