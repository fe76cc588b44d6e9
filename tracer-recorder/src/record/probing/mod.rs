//! Manages the uprobes of `--probe` and `--span`, from the flags to the end of the recording.
//!
//! `plan` resolves the flags to files and sites before anything starts. A [`ProbeManager`] then
//! attaches the probes on its own `thread`, and follows changes to the `files`, the threads of the
//! `scope` and their `mount_views`. While code that should be probed is not, it holds an `Outage`,
//! which becomes a gap.
//!
//! The hits themselves never pass through here: they reach the model as records. Decoding binaries
//! is left to `tracer-symbols`, and system calls to `kernel::uprobes`.

mod burden;
mod files;
mod hazards;
mod keeper;
mod numbers;
mod scope;
mod thread;
mod views;

use std::time::Duration;

use anyhow::{Result, ensure};
pub use burden::{Burden, ExpensiveProbe};
use files::Files;
pub use keeper::Keeper;
use numbers::Numbers;
pub use thread::KeeperThread;

use crate::kernel::{Probes, clock};
use crate::model::{Probed, ProbedFunction};
use tracer_format::schema::Nanos;
use tracer_symbols::probes::{self, Function, Kind, ProbeRequest, SpanSpec, Spec, WatchedPaths};
use tracer_symbols::untrusted::Pid;

/// A function's id has 16 bits, and one id is reserved for measuring what a hit costs.
const MOST_FUNCTIONS: usize = u16::MAX as usize;

#[derive(Clone, Default)]
pub struct Probing {
    pub probes: Vec<Spec>,
    pub spans: Vec<SpanSpec>,
    /// How many arguments are recorded for each call.
    pub args: usize,
    pub uretprobe: bool,
    pub min_duration: Option<Duration>,
    pub max_call_rate: Option<u64>,
}

/// The files and functions to probe, as found before the recording starts.
pub struct Planned {
    probing: Probing,
    files: Files,
    watched: Vec<WatchedPaths>,
    own_is_scope: bool,
    /// The functions, indexed by id.
    functions: Vec<Function>,
    sites: usize,
    /// What was left out, and why.
    pub warnings: Vec<String>,
}

/// Returns the capacity for a map. The kernel's maps are sized once, so they need space for files
/// that are found later.
fn with_room(count: usize) -> usize {
    4 * count + 1024
}

impl Probing {
    pub fn is_empty(&self) -> bool {
        self.probes.is_empty() && self.spans.is_empty()
    }

    fn wanted(&self) -> ProbeRequest<'_> {
        ProbeRequest { probes: &self.probes, spans: &self.spans, uretprobe: self.uretprobe }
    }

    /// Finds the functions to probe. Binaries are looked up as the processes in `roots` see them.
    pub(super) fn plan(&self, roots: &[Pid]) -> Result<(Probes, Planned)> {
        let plan = probes::plan(&self.wanted(), roots)?;
        let count = plan.functions.len();
        ensure!(
            count <= MOST_FUNCTIONS,
            "{count} functions match, and at most {MOST_FUNCTIONS} can be probed; use a narrower glob"
        );
        let numbers = with_room(count).min(MOST_FUNCTIONS) as u16;
        let mut files = Files::new(Numbers::new(numbers, self.args));
        for file in plan.files {
            files.add(file, &plan.functions, None)?;
        }
        plan.left_out.into_iter().for_each(|identity| files.leave_out(identity, None));
        let sites = files.all.iter().map(|file| file.probed.sites.len()).sum();
        let (rows, arguments) = files.numbers.fix_room();
        let probes = Probes {
            functions: numbers.into(),
            first_functions: count,
            sites: 4 * with_room(sites) as u32,
            argument_rows: with_room(rows).min(1 << u16::BITS) as u32,
            arguments,
            min_duration: self.min_duration,
            max_rate: self.max_call_rate,
        };
        let planned = Planned {
            probing: self.clone(),
            functions: (0..numbers).map_while(|it| files.numbers.function(it)).cloned().collect(),
            files,
            watched: plan.watched,
            own_is_scope: roots.is_empty(),
            sites,
            warnings: plan.warnings,
        };
        Ok((probes, planned))
    }
}

impl Planned {
    /// Returns what the model must know about the probes.
    pub fn probed(&self) -> Probed {
        let Probing { min_duration, uretprobe, .. } = self.probing;
        Probed {
            functions: self
                .functions
                .iter()
                .map(|it| ProbedFunction {
                    name: it.name.clone(),
                    module: it.module.clone(),
                    inode: it.inode,
                    watches_panics: it.watches_panics,
                })
                .collect(),
            min_duration: min_duration.map_or(0, clock::nanos).min(Nanos::MAX as u64) as Nanos,
            uretprobe,
            has_thread_spans: self
                .functions
                .iter()
                .any(|it| it.kind == Kind::Span { by_id: false }),
        }
    }
}
