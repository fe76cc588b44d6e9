//! Follows control flow through a function, to its entry site and every way out of it.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::body::Body;
use super::image::Image;
use super::instruction::{Flow, Instruction};
use super::{Exit, Site, entry, go};

/// The sites of the function at `extent`, or why it has none that can be trusted.
pub fn find(image: &Image, extent: Range<u64>) -> Result<Vec<Site>> {
    let body = Body::gather(image, extent)?;
    let reached = reach(image, &body)?;
    let entry = entry::find(image, &body, &reached)?;
    let mut sites = Vec::new();
    for each in body.instructions.values().filter(|each| reached.contains(&each.address)) {
        let at = each.address;
        // Inline data could have been taken for code.
        if let Some(inside) = each.reference.filter(|&address| body.is_label(address))
            && (!each.loads_literal || reached.contains(&inside))
        {
            bail!(
                "the instruction at {at:#x} refers to {inside:#x} inside it, which may be data or a computed jump's target"
            );
        }
        let exit = exit(image, &body, each)?;
        if exit.is_some() {
            ensure!(
                !image.has_frame(at),
                "at {at:#x} it leaves without restoring the stack pointer"
            );
            ensure!(
                each.probeable,
                "the kernel cannot probe the instruction at {at:#x}, by which it leaves"
            );
        }
        if at == entry || exit.is_some() {
            sites.push(site(image, each, at == entry, exit)?);
        }
    }
    check_indirect_jumps(image, &body, &reached)?;
    Ok(sites)
}

/// The one site of a function whose return the kernel is to catch.
pub fn for_uretprobe(image: &Image, extent: Range<u64>) -> Result<Site> {
    Ok(Site { exit: Some(Exit::Uretprobe), ..entry_alone(image, extent)? })
}

/// Only the function's start must make sense.
pub fn entry_alone(image: &Image, extent: Range<u64>) -> Result<Site> {
    let followed = Body::gather(image, extent.clone())
        .and_then(|body| Ok((reach(image, &body)?, body)))
        .or_else(|_| {
            let body = Body::start(image, extent)?;
            anyhow::Ok((body.instructions.keys().copied().collect(), body))
        });
    let (reached, body) = followed?;
    let entry = body.instructions.get(&entry::find(image, &body, &reached)?);
    site(image, entry.context("it has no code")?, true, None)
}

/// Its function is for the planner to fill in.
fn site(image: &Image, at: &Instruction, entry: bool, exit: Option<Exit>) -> Result<Site> {
    let offset = image.code_offset(&(at.address..at.end))?;
    Ok(Site { offset, function: 0, entry, exit, semaphore: None, arguments: Vec::new() })
}

pub fn targets<'a>(body: &'a Body, each: &Instruction) -> impl Iterator<Item = u64> + use<'a> {
    let direct =
        each.flow.target().filter(|&target| body.contains(target) && !body.calls_itself(each));
    direct.into_iter().chain(body.cases.get(&each.address).into_iter().flatten().copied())
}

/// The instructions that can run.
fn reach(image: &Image, body: &Body) -> Result<BTreeSet<u64>> {
    let mut pending = vec![body.entry];
    pending.extend(go::recoveries(image, body));
    // These are entered through tables that are not read. Only compilers make them, and they keep
    // data out of code, so everything but padding counts as reached.
    if body
        .parts
        .iter()
        .any(|part| image.frames.piece(part.start).is_some_and(|piece| piece.has_handlers))
        || body.instructions.values().any(|each| each.flow == Flow::Switch)
    {
        let literals = body.literals();
        let code = body.instructions.values().filter(|each| !is_padding(each));
        pending.extend(code.map(|each| each.address).filter(|at| !literals.contains(at)));
    }
    let mut reached = BTreeSet::new();
    while let Some(at) = pending.pop() {
        if !reached.insert(at) {
            continue;
        }
        let each = body.instructions.get(&at);
        let each =
            each.with_context(|| format!("it jumps to {at:#x}, in the middle of an instruction"))?;
        pending.extend(targets(body, each));
        if !each.flow.falls_through() {
            continue;
        }
        if body.contains(each.end) {
            pending.push(each.end);
        } else {
            // A call at the very end, or before the padding there, does not return.
            let last = body
                .instructions
                .range(..=at)
                .rev()
                .map(|(_, each)| each)
                .find(|each| each.flow != Flow::Nothing);
            ensure!(
                last.is_some_and(|last| matches!(last.flow, Flow::Call(_))),
                "at {at:#x} it runs past the end of its symbol"
            );
        }
    }
    Ok(reached)
}

fn is_padding(each: &Instruction) -> bool {
    matches!(each.flow, Flow::Nothing | Flow::Trap)
}

fn exit(image: &Image, body: &Body, each: &Instruction) -> Result<Option<Exit>> {
    let at = each.address;
    Ok(match each.flow {
        Flow::Return => Some(Exit::Return),
        Flow::Call(Some(target)) if body.is_label(target) => {
            bail!("at {at:#x} it calls into its own middle")
        }
        Flow::Jump(_) if body.calls_itself(each) => Some(Exit::TailCall),
        Flow::Branch(target) if !body.contains(target) || body.calls_itself(each) => {
            // A branch that cannot be taken may point just past the end.
            if body.parts.iter().any(|part| part.end == target) && image.has_frame(at) {
                return Ok(None);
            }
            // Without a name, it could be a cold part with a return of its own.
            let named = image.symbols_at(target).any(|(symbol, _)| symbol.address == target);
            ensure!(
                named || image.is_stub(target),
                "at {at:#x} it jumps to {target:#x}, which is not known to start a function"
            );
            let condition = each.condition.with_context(|| {
                format!(
                    "at {at:#x} it leaves by a conditional jump whose outcome a probe cannot tell"
                )
            })?;
            Some(Exit::TailCallIf(condition))
        }
        Flow::Jump(target) if !body.contains(target) => {
            let (start, name) = match image.symbols_at(target).next() {
                Some((symbol, name)) => (Some(symbol.address), name.as_slice()),
                None => (image.frames.piece(target).map(|piece| piece.extent.start), &[][..]),
            };
            ensure!(
                start == Some(target) || image.is_stub(target),
                "at {at:#x} it jumps to {target:#x}, which is not known to start a function"
            );
            Some(if name == b"__x86_return_thunk" { Exit::Return } else { Exit::TailCall })
        }
        Flow::Table(_) if body.cases.contains_key(&at) => None,
        Flow::Pointer => Some(Exit::TailCall),
        Flow::Table(ref table) if !table.relative => Some(Exit::TailCall),
        Flow::Table(_) | Flow::Unknown => bail!("where the jump at {at:#x} goes cannot be told"),
        _ => None,
    })
}

/// An indirect jump was taken for a tail call, or for a switch with all its cases known. Looks for
/// signs that it goes to other places in the function.
fn check_indirect_jumps(image: &Image, body: &Body, reached: &BTreeSet<u64>) -> Result<()> {
    let (running, rest): (Vec<_>, Vec<_>) =
        body.instructions.values().partition(|each| reached.contains(&each.address));
    let indirect =
        running.iter().filter(|each| matches!(each.flow, Flow::Pointer | Flow::Table(_)));
    let Some(first) = indirect.clone().next() else { return Ok(()) };
    let tail_call = indirect.clone().find(|each| !body.cases.contains_key(&each.address));
    let leaves = |each: &Instruction| !matches!(exit(image, body, each), Ok(None));
    let literals = body.literals();
    let mut rest = rest.iter().filter(|each| !literals.contains(&each.address));
    if let Some(lost) = rest.find(|each| leaves(each) || (tail_call.is_some() && !is_padding(each)))
    {
        let jump = tail_call.unwrap_or(first).address;
        bail!(
            "nothing is seen to reach the code at {:#x}, so the jump at {jump:#x} may",
            lost.address
        );
    }
    let Some(jump) = tail_call else { return Ok(()) };
    let tables: Vec<u64> = indirect
        .filter_map(
            |each| if let Flow::Table(table) = &each.flow { Some(table.address) } else { None },
        )
        .collect();
    let mut data = running
        .iter()
        .filter_map(|each| each.reference)
        .filter(|address| !tables.contains(address));
    ensure!(
        !data.any(|address| image.pointer(address).is_some_and(|target| body.is_label(target))),
        "the jump at {:#x} may be a tail call or a computed goto",
        jump.address
    );
    Ok(())
}
