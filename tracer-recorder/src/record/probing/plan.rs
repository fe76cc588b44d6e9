//! Resolves the probe flags to files, functions and sites, before the recording starts.

use std::time::Duration;

use anyhow::{Result, ensure};
use tracer_format::schema::Nanos;
use tracer_symbols::probes::{
    self, ArgTypes, Function, Kind, ProbeRequest, SpanSpec, Spec, WatchedPaths,
};
use tracer_symbols::untrusted::Pid;

use super::automatic::{AutomaticOptions, Purpose};
use super::files::Files;
use super::function_ids::FunctionIds;
use crate::kernel::{KernelProbes, KernelSpec, Probes, clock};
use crate::model::{Probed, ProbedFunction};

/// A function's id has 16 bits, and one id is reserved for measuring what a hit costs.
const MAX_FUNCTIONS: usize = u16::MAX as usize;
/// So many files can have automatic probes at once for each purpose. They have about so many sites
/// on average.
const AUTOMATIC_FILES: usize = 256;
const AUTOMATIC_SITES: usize = 64;

#[derive(Clone, Default)]
pub struct ProbeOptions {
    pub probes: Vec<Spec>,
    pub spans: Vec<SpanSpec>,
    pub kernel: Vec<KernelSpec>,
    /// The arguments that are recorded for each call.
    pub args: ArgTypes,
    pub uretprobe: bool,
    pub min_duration: Option<Duration>,
    pub max_call_rate: Option<u64>,
}

/// The files and functions to probe, as found before the recording starts.
pub struct Planned {
    pub(super) probing: ProbeOptions,
    pub(super) automatic: AutomaticOptions,
    pub(super) files: Files,
    pub(super) watched: Vec<WatchedPaths>,
    pub(super) own_is_scope: bool,
    /// The functions, indexed by id.
    pub(super) functions: Vec<Function>,
    pub(super) sites: usize,
    /// What was left out, and why.
    pub warnings: Vec<String>,
}

/// Returns the capacity for a map. The kernel's maps are sized once, so they need space for files
/// that are found later.
fn with_headroom(count: usize) -> usize {
    4 * count + 1024
}

impl ProbeOptions {
    /// Returns whether nothing in any program is to be probed.
    pub fn is_empty(&self) -> bool {
        self.probes.is_empty() && self.spans.is_empty()
    }

    /// Returns whether anything is to be probed, in a program or in the kernel.
    pub fn has_any(&self) -> bool {
        !(self.is_empty() && self.kernel.is_empty())
    }

    /// Finds what is to be probed in the kernel. Its function ids follow those of the `probes`.
    pub(in crate::record) fn plan_kernel(&self, probes: Option<&Probes>) -> Result<KernelProbes> {
        let first_id = probes.map_or(0, |it| it.functions + it.openssl_files + it.async_files + 1);
        KernelProbes::find(&self.kernel, first_id, &self.args, self.min_duration)
    }

    /// Returns what the model must know about all the probes.
    pub(in crate::record) fn probed(
        &self,
        planned: Option<&Planned>,
        kernel: &KernelProbes,
    ) -> Probed {
        let in_programs = planned.map_or(&[][..], |planned| &planned.functions);
        let mut functions = Vec::from_iter(in_programs.iter().map(|it| ProbedFunction {
            name: it.name.clone(),
            module: it.module.clone(),
            inode: it.inode,
            watches_panics: it.watches_panics,
        }));
        if kernel.has_calls() {
            functions.resize_with(kernel.first_id.into(), Default::default);
        }
        for (module, names) in [("[syscall]", &kernel.syscalls), ("[kernel]", &kernel.functions)] {
            functions.extend(names.iter().map(|name| ProbedFunction {
                name: name.as_str().into(),
                module: module.into(),
                ..Default::default()
            }));
        }
        Probed {
            functions,
            min_duration: self.min_duration.map_or(0, clock::nanos).min(Nanos::MAX as u64) as Nanos,
            uretprobe: self.uretprobe,
            has_thread_spans: in_programs.iter().any(|it| it.kind == Kind::Span { by_id: false }),
            tracepoints: kernel.tracepoints.clone(),
        }
    }

    pub(super) fn wanted(&self) -> ProbeRequest<'_> {
        ProbeRequest { probes: &self.probes, spans: &self.spans, uretprobe: self.uretprobe }
    }

    /// Finds the functions to probe. Binaries are looked up as the processes in `roots` see them.
    pub(in crate::record) fn plan(
        &self,
        roots: &[Pid],
        automatic: AutomaticOptions,
    ) -> Result<(Probes, Planned)> {
        let plan =
            if self.is_empty() { Default::default() } else { probes::plan(&self.wanted(), roots)? };
        let count = plan.functions.len();
        ensure!(
            count <= MAX_FUNCTIONS,
            "{count} functions match, and at most {MAX_FUNCTIONS} can be probed; use a narrower glob"
        );
        let ids = if self.is_empty() { 0 } else { with_headroom(count).min(MAX_FUNCTIONS) as u16 };
        let each = AUTOMATIC_FILES.min((MAX_FUNCTIONS - usize::from(ids)) / 2);
        let [openssl_files, async_files] = [Purpose::OpenSsl, Purpose::Runtimes]
            .map(|purpose| if automatic.purposes.contains(&purpose) { each } else { 0 });
        let mut files = Files::new(FunctionIds::new(ids, self.args.clone()));
        for file in plan.files {
            files.add(file, &plan.functions, None)?;
        }
        plan.left_out.into_iter().for_each(|identity| files.leave_out(identity, None));
        let sites = files.all.iter().map(|file| file.probed.sites.len()).sum();
        let (rows, arguments) = files.ids.freeze_capacity();
        let probes = Probes {
            functions: ids.into(),
            openssl_files: openssl_files as u32,
            async_files: async_files as u32,
            first_functions: count,
            sites: (4 * with_headroom(sites) + AUTOMATIC_SITES * (openssl_files + async_files))
                as u32,
            argument_rows: if ids == 0 {
                0
            } else {
                with_headroom(rows).min(1 << u16::BITS) as u32
            },
            arguments,
            texts: self.args.texts(false).count() as u32,
            min_duration: self.min_duration,
            max_rate: self.max_call_rate,
        };
        let planned = Planned {
            probing: self.clone(),
            automatic,
            functions: (0..ids).map_while(|it| files.ids.function(it)).cloned().collect(),
            files,
            watched: plan.watched,
            own_is_scope: roots.is_empty(),
            sites,
            warnings: plan.warnings,
        };
        Ok((probes, planned))
    }
}
