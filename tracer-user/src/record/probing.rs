//! What to probe, and turning the plan for it into what the kernel and the model are told.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::foreign::Pid;
use crate::kernel::{ProbeSite, ProbedFile, Probes, clock};
use crate::model::Probed;
use crate::probes::cookies::{Rows, arguments, cookies};
use crate::probes::{self, Kind, SpanSpec, Spec, Wanted};
use crate::schema::Nanos;

/// A function's number has 16 bits, and one is kept for measuring what a hit costs.
const MOST_FUNCTIONS: usize = u16::MAX as usize;

#[derive(Default)]
pub struct Probing {
    pub probes: Vec<Spec>,
    pub spans: Vec<SpanSpec>,
    /// How many arguments a function's calls keep.
    pub args: usize,
    pub uretprobe: bool,
    pub min_duration: Option<Duration>,
    pub max_call_rate: Option<u64>,
}

#[derive(Default)]
pub struct Planned {
    pub probed: Probed,
    /// By function.
    pub kinds: Vec<Kind>,
    pub sites: usize,
    /// What was left out, and why.
    pub warnings: Vec<String>,
}

impl Probing {
    pub fn is_empty(&self) -> bool {
        self.probes.is_empty() && self.spans.is_empty()
    }

    /// Binaries are looked up as the `roots` processes see them.
    pub(super) fn plan(&self, roots: &[Pid]) -> Result<(Probes, Planned)> {
        let wanted = Wanted { probes: &self.probes, spans: &self.spans, uretprobe: self.uretprobe };
        let plan = probes::plan(&wanted, roots)?;
        let count = plan.functions.len();
        ensure!(
            count <= MOST_FUNCTIONS,
            "{count} functions match, and at most {MOST_FUNCTIONS} can be probed; use a narrower glob"
        );
        let kinds: Vec<_> = plan.functions.iter().map(|function| function.kind).collect();
        let mut rows = Rows::default();
        let mut files = Vec::new();
        for file in plan.files {
            let mut sites = Vec::new();
            // The kernel takes one semaphore for an instruction, whoever probes it.
            for together in file.sites.chunk_by(|a, b| a.offset == b.offset) {
                let semaphore =
                    together.iter().find_map(|site| site.semaphore).map_or(0, |at| at.0);
                for site in together {
                    let kind = kinds[site.function as usize];
                    let cookies =
                        cookies(site, kind, rows.number(arguments(site, kind, self.args))?);
                    let offset = site.offset.0;
                    sites.extend(cookies.map(|cookie| ProbeSite { offset, semaphore, cookie }));
                }
            }
            let modified = file.file.metadata()?.modified()?;
            files.push(ProbedFile { file: file.file, modified, path: file.path, sites });
        }
        let sites = files.iter().map(|file| file.sites.len()).sum();
        let probes = Probes {
            files,
            names: plan.functions.iter().map(|function| function.name.to_string()).collect(),
            arguments: rows.rows,
            min_duration: self.min_duration,
            max_rate: self.max_call_rate,
        };
        let probed = Probed {
            functions: plan.functions.into_iter().map(|found| (found.name, found.module)).collect(),
            min_duration: self.min_duration.map_or(0, clock::nanos).min(Nanos::MAX as u64) as Nanos,
            uretprobe: self.uretprobe,
        };
        Ok((probes, Planned { probed, kinds, sites, warnings: plan.warnings }))
    }
}
