//! Encodes what the eBPF program needs to know of a site: its role in a call, and where its
//! arguments are.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use bytemuck::Zeroable;
use tracer_common::probes::{Arguments, Cookie, MAX_ARGUMENTS, Operand, pairing};
use tracer_common::records::Call;

use super::arg_types::ArgTypes;
use super::site::{Exit, Kind, Site};

/// The registers that carry the integer arguments of C and of Go, as indexes of words in `pt_regs`.
const C_REGISTERS: &[u8] = if X86 { &[14, 13, 12, 11, 9, 8] } else { &[0, 1, 2, 3, 4, 5, 6, 7] };
const GO_REGISTERS: &[u8] =
    if X86 { &[10, 5, 11, 14, 13, 9, 8, 7, 6] } else { &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11] };
/// The stack pointer's index in `pt_regs`, and the distance from it to the arguments that C passes
/// on the stack.
const STACK: (u8, i64) = if X86 { (19, 8) } else { (31, 0) };
const X86: bool = cfg!(target_arch = "x86_64");

/// Returns where the site's arguments are. A function keeps only those that have `types`, and a
/// static probe all.
pub fn arguments(site: &Site, kind: Kind, types: &ArgTypes) -> Arguments {
    let is_go = matches!(kind, Kind::Go { .. });
    let count = types.words(is_go);
    let in_registers = |registers: &'static [u8]| registers.iter().copied().map(Operand::register);
    let on_stack = (0..).map(|slot| Operand::memory(STACK.0, STACK.1 + 8 * slot));
    let operands: Vec<_> = match kind {
        Kind::Native => in_registers(C_REGISTERS).chain(on_stack).take(count).collect(),
        // Where Go puts further arguments depends on their types, so they are not read.
        Kind::Go { .. } => in_registers(GO_REGISTERS).take(count).collect(),
        Kind::Span { .. } if !site.entry => site.arguments.iter().copied().take(1).collect(),
        Kind::Mark | Kind::Span { .. } => site.arguments.clone(),
    };
    let mut row = Arguments::zeroed();
    row.count = operands.len().min(MAX_ARGUMENTS) as u32;
    row.operands.iter_mut().zip(operands).for_each(|(slot, operand)| *slot = operand);
    row.texts.iter_mut().zip(types.texts(is_go)).for_each(|(slot, text)| *slot = text);
    if let Kind::Go { goid_offset } = kind {
        row.goid_offset = goid_offset.unwrap_or(0);
    }
    row
}

/// The distinct layouts of arguments, which become the rows of a map that cookies index.
#[derive(Default)]
pub struct ArgumentLayouts {
    pub rows: Vec<Arguments>,
    numbers: HashMap<Arguments, usize>,
}

impl ArgumentLayouts {
    /// Returns the index of `row`, which is added if it is new.
    pub fn number(&mut self, row: Arguments) -> Result<u16> {
        let number = *self.numbers.entry(row).or_insert_with(|| {
            self.rows.push(row);
            self.rows.len() - 1
        });
        ensure!(number <= u16::MAX.into(), "too many static probes match; use a narrower glob");
        Ok(number as u16)
    }
}

/// Returns the site's cookie, followed by a second one for the return if a uretprobe is to catch
/// that.
pub fn cookies(
    site: &Site,
    kind: Kind,
    function: u16,
    arguments: u16,
) -> impl Iterator<Item = Cookie> {
    let (exit, condition) = match site.exit {
        Some(Exit::Return) => (Call::RETURN, Cookie::ALWAYS),
        Some(Exit::TailCall) => (Call::TAIL_CALL, Cookie::ALWAYS),
        Some(Exit::TailCallIf(condition)) => (Call::TAIL_CALL, condition),
        Some(Exit::Unwinds) => (Call::UNWINDS, Cookie::ALWAYS),
        Some(Exit::Uretprobe) | None => (0, Cookie::ALWAYS),
    };
    let uretprobe = site.exit == Some(Exit::Uretprobe);
    let cookie = Cookie {
        function,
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
