//! Adds files, lines and inlined frames to a trace's stacks, from debug info that is found after
//! the recording.
//!
//! The trace's frames are grouped by module. `search` finds each module's debug file, on this
//! machine or through `debuginfod`, and `dwarf` looks up the addresses in it. The trace is not
//! trusted, so a file is used only if it has the recorded build id. Nothing here needs privilege or
//! a live process, and it runs on any Unix.

mod debuginfod;
mod dwarf;
#[cfg(all(target_os = "linux", any(test, fuzzing)))]
pub mod fuzz;
mod open;
mod search;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
pub use search::Search;

use crate::address::FileOffset;
use crate::binary::demangle::demangle;
use crate::binary::elf::Elf;
use crate::binary::symbol_table::SymbolTable;
use dwarf::{Sections, SourceFrame};
use tracer_format::schema::{Frame, FrameId, FrameKind, MAX_EXACT, Name, Rows, Stack};
use tracer_format::store::Trace;

#[derive(Default)]
pub struct Summary {
    /// How many of `frames` got a line.
    pub located: u64,
    /// How many frames lie in a file and were looked up.
    pub frames: u64,
    /// How many of `frames` got a name that they lacked.
    pub named: u64,
    /// How many inlined frames were added.
    pub inlined: u64,
    /// The modules that nothing was found for, and whether each has a build id.
    pub missing: Vec<(Name, bool)>,
}

/// Returns the trace's `frames` and `stacks` tables, completed with what was found.
pub fn symbolize(trace: &Trace, search: &mut Search) -> Result<(Rows, Summary)> {
    let mut frames: Vec<Frame> = trace.rows(None).collect::<Result<_>>()?;
    let mut last_id = frames.iter().map(|frame| frame.frame_id.0).max().unwrap_or(0);
    let mut modules = BTreeMap::<_, Vec<_>>::new();
    // A frame that already has a source file was symbolized by an earlier run.
    for frame in frames.iter_mut().filter(|frame| frame.kind == FrameKind::User) {
        if let Some(module) = frame.module.clone().filter(|module| !module.starts_with("//"))
            && frame.file_offset.is_some()
            && frame.file.is_none()
        {
            modules.entry((module, frame.build_id.clone())).or_default().push(frame);
        }
    }

    let mut summary = Summary::default();
    let mut inlined = Vec::new();
    // This maps each frame to those that replace it in a stack, leaf first. A name of `None` keeps
    // the one that the stack has.
    let mut expansions = FxHashMap::<FrameId, Vec<(FrameId, Option<Name>)>>::default();
    for ((module, build_id), mut frames) in modules {
        summary.frames += frames.len() as u64;
        let found = build_id.as_ref().and_then(|id| look_up(search, &module, id, &mut frames));
        let Some(found) = found else {
            summary.missing.push((module, build_id.is_some()));
            continue;
        };
        for (frame, mut inline_chain) in frames.into_iter().zip(found) {
            let Some(outer) = inline_chain.pop() else { continue };
            summary.located += u64::from(outer.line.is_some());
            summary.named += u64::from(frame.function.is_none() && outer.function.is_some());
            (frame.file, frame.line) = (outer.file, outer.line);
            frame.function = frame.function.take().or(outer.function);
            let expansion = expansions.entry(frame.frame_id).or_default();
            for SourceFrame { function, file, line } in inline_chain {
                last_id = last_id.checked_add(1).context("the trace's frame ids are too large")?;
                let frame_id = FrameId(last_id);
                let kind = FrameKind::Inlined;
                expansion.push((frame_id, function.clone()));
                inlined.push(Frame { frame_id, function, file, line, kind, ..frame.clone() });
            }
            expansion.push((frame.frame_id, frame.function.clone()));
        }
    }
    summary.inlined = inlined.len() as u64;
    frames.append(&mut inlined);

    let stacks = trace.rows(None).map(|stack| Ok(expand(stack?, &expansions)));
    Ok((Rows { frames, stacks: stacks.collect::<Result<_>>()?, ..Rows::default() }, summary))
}

fn expand(stack: Stack, expansions: &FxHashMap<FrameId, Vec<(FrameId, Option<Name>)>>) -> Stack {
    let mut expanded = Stack { functions: Vec::new(), frame_ids: Vec::new(), ..stack };
    for (&id, shown) in stack.frame_ids.iter().zip(&stack.functions) {
        for (id, function) in expansions.get(&id).map_or(&[(id, None)][..], Vec::as_slice) {
            expanded.frame_ids.push(*id);
            expanded.functions.push(function.as_ref().unwrap_or(shown).clone());
        }
    }
    expanded
}

/// Returns the functions at each of one module's frames, innermost first.
fn look_up(
    search: &mut Search,
    module: &str,
    build_id: &str,
    frames: &mut [&mut Frame],
) -> Option<Vec<Vec<SourceFrame>>> {
    let id = search::parse_build_id(build_id)?;
    let file = search.debug_info(module, &id)?;
    // A frame has no address if the recorder could not read the binary. Only the binary can supply
    // it, since a debug file does not keep the file offsets.
    if frames.iter().any(|frame| frame.address.is_none())
        && let Some(elf) = search.binary(module, &id).as_ref().and_then(Elf::read)
    {
        for frame in frames.iter_mut().filter(|frame| frame.address.is_none()) {
            let address = elf.code_address(FileOffset(frame.file_offset? as u64));
            frame.address = address.filter(|&address| address <= MAX_EXACT).map(|at| at as i64);
        }
    }

    let elf = Elf::read(&file)?;
    let mut table = SymbolTable::default();
    table.add(&file, &elf);
    let shared =
        dwarf::shared_file(&file, &elf).and_then(|(path, id)| search.debug_info(&path, &id));
    let own = Sections::read(&file);
    let shared = shared.as_ref().map(Sections::read);
    let lowest = frames.iter().filter_map(|frame| frame.address).min().unwrap_or(0);
    let lines = own.lines(shared.as_ref(), lowest as u64);
    let inline_chain = |address: u64| {
        let mut inline_chain = lines.as_ref().map(|lines| lines.at(address)).unwrap_or_default();
        // The outermost function is named from the symbol table, as the recorder would have named
        // it.
        if let Some((_, name)) = table.find(address) {
            let outer = inline_chain.pop().unwrap_or_default();
            inline_chain.push(SourceFrame { function: Some(demangle(name).into()), ..outer });
        }
        inline_chain
    };
    Some(
        frames
            .iter()
            .map(|frame| frame.address.map_or(Vec::new(), |at| inline_chain(at as u64)))
            .collect(),
    )
}
