//! What to probe, and turning the plan for it into what the kernel and the model are told.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytemuck::Zeroable;
use tracer_common::probes::{Arguments, Cookie, MAX_ARGUMENTS, Operand, pairing};

use crate::kernel::{ProbeSite, ProbedFile, Probes, clock};
use crate::model::Probed;
use crate::probes::{self, Exit, Kind, Site, SpanSpec, Spec, Wanted};
use crate::records::Call;
use crate::schema::Nanos;
use crate::symbols::Pid;

/// A function's number has 16 bits, and one is kept for measuring what a hit costs.
const MOST_FUNCTIONS: usize = u16::MAX as usize;

/// Registers by their words in `pt_regs`: those that carry the integer arguments of C and of Go, and
/// the stack pointer, with the distance from it to C's further arguments.
const C_REGISTERS: &[u8] = if X86 { &[14, 13, 12, 11, 9, 8] } else { &[0, 1, 2, 3, 4, 5, 6, 7] };
const GO_REGISTERS: &[u8] =
    if X86 { &[10, 5, 11, 14, 13, 9, 8, 7, 6] } else { &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11] };
const STACK: (u8, i64) = if X86 { (19, 8) } else { (31, 0) };
const X86: bool = cfg!(target_arch = "x86_64");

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
                    let cookies = cookies(site, kind, rows.number(self.arguments(site, kind))?);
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

    fn arguments(&self, site: &Site, kind: Kind) -> Arguments {
        let in_registers =
            |registers: &'static [u8]| registers.iter().copied().map(Operand::register);
        let on_stack = (0..).map(|slot| Operand::memory(STACK.0, STACK.1 + 8 * slot));
        let operands: Vec<_> = match kind {
            Kind::Native => in_registers(C_REGISTERS).chain(on_stack).take(self.args).collect(),
            // Where Go puts the rest depends on their types.
            Kind::Go { .. } => in_registers(GO_REGISTERS).take(self.args).collect(),
            Kind::Span { .. } if !site.entry => site.arguments.iter().copied().take(1).collect(),
            Kind::Mark | Kind::Span { .. } => site.arguments.clone(),
        };
        let mut row = Arguments::zeroed();
        row.count = operands.len().min(MAX_ARGUMENTS) as u32;
        row.operands.iter_mut().zip(operands).for_each(|(slot, operand)| *slot = operand);
        if let Kind::Go { goid_offset } = kind {
            row.goid_offset = goid_offset.unwrap_or(0);
        }
        row
    }
}

#[derive(Default)]
struct Rows {
    rows: Vec<Arguments>,
    numbers: HashMap<Arguments, usize>,
}

impl Rows {
    fn number(&mut self, row: Arguments) -> Result<u16> {
        let number = *self.numbers.entry(row).or_insert_with(|| {
            self.rows.push(row);
            self.rows.len() - 1
        });
        ensure!(number <= u16::MAX.into(), "too many static probes match; use a narrower glob");
        Ok(number as u16)
    }
}

/// One for the site, and another for the return if the kernel is to catch that.
fn cookies(site: &Site, kind: Kind, arguments: u16) -> impl Iterator<Item = Cookie> {
    let (exit, condition) = match site.exit {
        Some(Exit::Return) => (Call::RETURN, Cookie::ALWAYS),
        Some(Exit::TailCall) => (Call::TAIL_CALL, Cookie::ALWAYS),
        Some(Exit::TailCallIf(condition)) => (Call::TAIL_CALL, condition),
        Some(Exit::Uretprobe) | None => (0, Cookie::ALWAYS),
    };
    let uretprobe = site.exit == Some(Exit::Uretprobe);
    let cookie = Cookie {
        function: site.function as u16,
        arguments,
        roles: exit | if site.entry { Call::ENTRY } else { 0 },
        pairing: match kind {
            Kind::Native => pairing::STACK,
            Kind::Go { .. } => pairing::GOROUTINE,
            Kind::Mark => pairing::NONE,
            Kind::Span { by_id: false } => pairing::THREAD,
            Kind::Span { by_id: true } => pairing::ID,
        },
        condition,
        uretprobe: uretprobe.into(),
    };
    std::iter::once(cookie).chain(uretprobe.then_some(Cookie { roles: Call::RETURN, ..cookie }))
}
