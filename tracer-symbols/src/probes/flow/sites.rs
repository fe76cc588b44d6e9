//! Follows control flow through a function, to its entry site and every way out of it.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::body::Body;
use super::{entry, go};
use crate::probes::decode::instruction::{Flow, Instruction};
use crate::probes::image::Image;
use crate::probes::site::{Exit, Site};

/// Returns the sites of the function at `extent`, or the reason why they cannot be trusted.
pub(crate) fn find(image: &Image, extent: Range<u64>) -> Result<Vec<Site>> {
    let body = Body::gather(image, extent)?;
    let reached = reachable_from_entry(image, &body)?;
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

/// Returns the only site of a function whose return a uretprobe will catch.
pub(crate) fn for_uretprobe(image: &Image, extent: Range<u64>) -> Result<Site> {
    Ok(Site { exit: Some(Exit::Uretprobe), ..entry_alone(image, extent)? })
}

/// Returns the entry site and no exits. Only the start of the function has to be understood for
/// that.
pub(crate) fn entry_alone(image: &Image, extent: Range<u64>) -> Result<Site> {
    let followed = Body::gather(image, extent.clone())
        .and_then(|body| Ok((reachable_from_entry(image, &body)?, body)))
        .or_else(|_| {
            let body = Body::start(image, extent)?;
            anyhow::Ok((body.instructions.keys().copied().collect(), body))
        });
    let (reached, body) = followed?;
    let entry = body.instructions.get(&entry::find(image, &body, &reached)?);
    site(image, entry.context("it has no code")?, true, None)
}

/// Creates a site. The planner fills in its `function` later.
fn site(image: &Image, at: &Instruction, entry: bool, exit: Option<Exit>) -> Result<Site> {
    let offset = image.code_offset(&(at.address..at.end))?;
    Ok(Site { offset, function: 0, entry, exit, semaphore: None, arguments: Vec::new() })
}

/// Returns the addresses of the instructions that can run.
fn reachable_from_entry(image: &Image, body: &Body) -> Result<BTreeSet<u64>> {
    let mut pending = vec![body.entry];
    pending.extend(go::recoveries(image, body));
    // Exception handlers and the cases of a `Flow::Switch` are entered through tables that are not
    // read. Only compilers create those, and they keep data out of code, so everything but padding
    // counts as reached.
    if body
        .parts
        .iter()
        .any(|part| image.eh_frame.fde(part.start).is_some_and(|fde| fde.has_handlers))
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
        pending.extend(body.targets(each));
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
                .find(|each| each.flow != Flow::Nop);
            ensure!(
                last.is_some_and(|last| matches!(last.flow, Flow::Call(_))),
                "at {at:#x} it runs past the end of its symbol"
            );
        }
    }
    Ok(reached)
}

fn is_padding(each: &Instruction) -> bool {
    matches!(each.flow, Flow::Nop | Flow::Trap)
}

/// Returns how the instruction leaves the function, if it does. It fails if that cannot be
/// determined.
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
            // Without a name, the target could be a cold part with a return of its own.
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
                None => (image.eh_frame.fde(target).map(|fde| fde.extent.start), &[][..]),
            };
            ensure!(
                start == Some(target) || image.is_stub(target),
                "at {at:#x} it jumps to {target:#x}, which is not known to start a function"
            );
            Some(if name == b"__x86_return_thunk" { Exit::Return } else { Exit::TailCall })
        }
        Flow::JumpTable(_) if body.cases.contains_key(&at) => None,
        Flow::Pointer => Some(Exit::TailCall),
        Flow::JumpTable(ref table) if !table.relative => Some(Exit::TailCall),
        Flow::JumpTable(_) | Flow::Unknown => {
            bail!("where the jump at {at:#x} goes cannot be told")
        }
        _ => None,
    })
}

/// Each indirect jump has been taken for a tail call, or for a switch whose cases are all known.
/// This fails if there are signs that one goes to other places in the function.
fn check_indirect_jumps(image: &Image, body: &Body, reached: &BTreeSet<u64>) -> Result<()> {
    let (running, rest): (Vec<_>, Vec<_>) =
        body.instructions.values().partition(|each| reached.contains(&each.address));
    let indirect =
        running.iter().filter(|each| matches!(each.flow, Flow::Pointer | Flow::JumpTable(_)));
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
        .filter_map(|each| {
            if let Flow::JumpTable(table) = &each.flow { Some(table.address) } else { None }
        })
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
