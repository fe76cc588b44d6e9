//! What the model is told once, when a recording starts.

use tracer_format::schema::{Classes, Name, Nanos};

use crate::records::TracepointFormat;

/// With this many threads alive at once, new ones are left out and counted as a `rate_limited` gap.
pub const MAX_THREADS: usize = 1 << 20;

/// The settings of a recording that the model needs.
#[derive(Clone)]
pub struct Config {
    /// Whether every task of the recorder's PID namespace is in the scope.
    pub all: bool,
    /// The classes that are enabled at the start.
    pub on: Classes,
    /// Every new id is above this, so that a recording can continue an earlier one's parts.
    pub last_id: i64,
    /// Whether the kernel reports throttling by CPU quotas.
    pub throttling: bool,
    /// Whether the kernel reports that a Unix socket is closed.
    pub sees_unix_closes: bool,
    /// The kinds of time taken from runs that the kernel reports, as bits of `taken::measured`.
    pub measured: u8,
    pub argv: tracer_format::mask::Argv,
    /// The minimum duration of a wait that gets a stack.
    pub wait_threshold: Nanos,
    pub page_size: u64,
    pub max_threads: usize,
    /// The sampled events, indexed as in sample records.
    pub events: Vec<SampledEvent>,
    /// The counted events, in the order of their readings.
    pub counters: Vec<Name>,
    pub probed: Probed,
}

#[derive(Clone)]
pub struct SampledEvent {
    pub name: Name,
    pub period_unit: PeriodUnit,
}

/// The unit of an event's period, which says how a sample turns into CPU time.
#[derive(Clone, Copy)]
pub enum PeriodUnit {
    None,
    /// The event is a clock. If it runs in `all_modes`, its regular period shows when a sample is
    /// missing.
    Nanos {
        all_modes: bool,
    },
    /// The event counts cycles, and `per_nano` is a first guess at the CPU's speed. If cycles are
    /// counted in `all_modes`, two samples within one run show the real speed.
    Cycles {
        per_nano: f64,
        all_modes: bool,
    },
}

/// What the model must know about the probes.
#[derive(Clone, Default)]
pub struct Probed {
    /// The functions, indexed by the id that their records carry.
    pub functions: Vec<ProbedFunction>,
    /// Calls shorter than this are left out.
    pub min_duration: Nanos,
    pub uretprobe: bool,
    /// Whether the two probes of some span are matched by thread, rather than by an id.
    pub has_thread_spans: bool,
    /// The tracepoints, indexed as in their records.
    pub tracepoints: Vec<TracepointFormat>,
}

#[derive(Clone, Default)]
pub struct ProbedFunction {
    pub name: Name,
    pub module: Name,
    /// The low half of the inode number of a native function's file, or 0 for any other function.
    pub inode: u32,
    /// Whether this function owns the probe sites that see the panics of all Go functions in its
    /// file.
    pub watches_panics: bool,
}
