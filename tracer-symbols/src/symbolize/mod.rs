//! Adds files, lines and inlined frames to a trace's stacks, from debug info that is found after
//! the recording.
//!
//! The trace's frames are grouped by `module`. `search` finds each module's files, on this machine or
//! through `debuginfod`. `go` looks up the addresses in Go's table, and `dwarf` in DWARF, of which
//! `split` finds the parts that lie in other files. The trace is not trusted, so a file is used only
//! if it has the recorded build id. Nothing here needs privilege or a live process, and it runs on
//! any Unix.

mod debuginfod;
mod dwarf;
#[cfg(all(target_os = "linux", any(test, fuzzing)))]
pub mod fuzz;
mod go;
mod module;
mod open;
mod search;
mod sections;
mod source_frame;
mod split;
#[cfg(all(target_os = "linux", test))]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
pub use search::Search;

use source_frame::SourceFrame;
use tracer_format::schema::{Frame, FrameId, FrameKind, Name, Rows, Stack};
use tracer_format::store::Trace;
use tracer_format::text::libraries::is_file;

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
    /// The files of split DWARF that were not found, or had another id.
    pub missing_split: BTreeSet<PathBuf>,
}

/// Returns the trace's `frames` and `stacks` tables, completed with what was found.
pub fn symbolize(trace: &Trace, search: &mut Search) -> Result<(Rows, Summary)> {
    let mut frames: Vec<Frame> = trace.rows(None).collect::<Result<_>>()?;
    let mut last_id = frames.iter().map(|frame| frame.frame_id.0).max().unwrap_or(0);
    let mut modules = BTreeMap::<_, Vec<_>>::new();
    // A frame that already has a source file was symbolized by an earlier run.
    for frame in frames.iter_mut().filter(|frame| frame.kind == FrameKind::User) {
        if let Some(module) = frame.module.clone()
            // The vdso and a library in a memfd are no files, but may have debug files.
            && (is_file(&module) || frame.build_id.is_some())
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
        let found =
            build_id.as_ref().and_then(|id| module::look_up(search, &module, id, &mut frames));
        if found.is_none() && !is_file(&module) {
            continue;
        }
        summary.frames += frames.len() as u64;
        let Some(found) = found else {
            summary.missing.push((module, build_id.is_some()));
            continue;
        };
        summary.missing_split.extend(found.missing_split);
        for (frame, mut inline_chain) in frames.into_iter().zip(found.inline_chains) {
            let Some(outer) = inline_chain.pop() else { continue };
            summary.located += u64::from(outer.line.is_some());
            summary.named += u64::from(frame.function.is_none() && outer.function.is_some());
            (frame.file, frame.line) = (outer.file, outer.line);
            frame.function = frame.function.take().or(outer.function);
            frame.nameless_reason.take_if(|_| frame.function.is_some());
            let expansion = expansions.entry(frame.frame_id).or_default();
            for SourceFrame { function, file, line } in inline_chain {
                last_id = last_id.checked_add(1).context("the trace's frame ids are too large")?;
                let frame_id = FrameId(last_id);
                let kind = FrameKind::Inlined;
                expansion.push((frame_id, function.clone()));
                let outer = Frame { nameless_reason: None, ..frame.clone() };
                inlined.push(Frame { frame_id, function, file, line, kind, ..outer });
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
