//! Counts, for each binary, the stacks that pass through it, are cut in it or lack a name in it.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::Selection;
use tracer_format::schema::{
    CutReason, Frame, FrameKind, Name, NamelessReason, Sample, Stack, StackId,
};
use tracer_format::text::libraries::is_file;
use tracer_format::text::runtimes::is_runtime;

/// How many samples, or how many waits, have each stack.
pub type StackUses = FxHashMap<StackId, u64>;

/// The counts of either samples or waits.
#[derive(Clone, Copy, Default)]
pub struct StackCounts {
    /// Those with a frame in the binary.
    pub all: u64,
    /// Those that are incomplete, and whose last frame is in the binary.
    pub cut: u64,
    /// Those with a nameless frame in the binary.
    pub nameless: u64,
    /// Those in which that frame is the innermost of the kernel's part or of the program's.
    pub nameless_leaf: u64,
}

#[derive(Default)]
pub struct BinaryStacks {
    pub module: Option<Name>,
    pub build_id: Option<Name>,
    pub samples: StackCounts,
    pub waits: StackCounts,
    /// Older traces do not say why a stack was cut.
    pub cut_reasons: BTreeMap<CutReason, u64>,
    pub nameless_reasons: BTreeMap<NamelessReason, u64>,
    pub has_names: bool,
    /// The samples and waits that are nameless here although their runtime's frames are read.
    pub nameless_in_runtime: u64,
}

pub struct Binaries {
    pub binaries: Vec<BinaryStacks>,
    /// The numbers of chosen samples and waits that have a stack.
    pub samples: u64,
    pub waits: u64,
}

struct FrameFacts {
    /// The index of the frame's binary.
    binary: usize,
    is_kernel: bool,
    is_runtime: bool,
    nameless: Option<NamelessReason>,
}

/// `waits` comes from [`super::waits`], so that the longest table is read only once.
pub fn binaries(selection: &Selection, waits: &StackUses) -> Result<Binaries> {
    let samples = sampled_stacks(selection)?;
    let mut totals = Binaries {
        binaries: Vec::new(),
        samples: samples.values().sum(),
        waits: waits.values().sum(),
    };
    if samples.is_empty() && waits.is_empty() {
        return Ok(totals);
    }
    let binaries = &mut totals.binaries;
    let mut indexes = FxHashMap::default();
    let mut frames = FxHashMap::default();
    for frame in selection.trace.rows::<Frame>(None) {
        let frame = frame?;
        let nameless = nameless_reason(&frame);
        let is_runtime = frame.module.as_deref().is_some_and(is_runtime);
        let binary = *indexes.entry((frame.module, frame.build_id)).or_insert_with_key(|key| {
            let (module, build_id) = key.clone();
            binaries.push(BinaryStacks { module, build_id, ..BinaryStacks::default() });
            binaries.len() - 1
        });
        binaries[binary].has_names |= frame.function.is_some();
        let is_kernel = frame.kind == FrameKind::Kernel;
        frames.insert(frame.frame_id, FrameFacts { binary, is_kernel, is_runtime, nameless });
    }
    let mut waits = waits.clone();
    let mut samples = samples;
    for stack in selection.trace.rows::<Stack>(None) {
        let stack = stack?;
        // Each part of a series repeats the stacks that it shares with others.
        let uses = [&mut samples, &mut waits].map(|it| it.remove(&stack.stack_id).unwrap_or(0));
        // A damaged trace can lack frames, and then nothing is known of the stack.
        let facts = stack.frame_ids.iter().map(|id| frames.get(id));
        if uses != [0, 0]
            && let Some(facts) = facts.collect::<Option<Vec<_>>>()
        {
            charge(binaries, &stack, &facts, uses);
        }
    }
    binaries.retain(|binary| binary.samples.all + binary.waits.all > 0);
    Ok(totals)
}

fn sampled_stacks(selection: &Selection) -> Result<StackUses> {
    let mut uses = StackUses::default();
    for sample in selection.rows::<Sample>() {
        let sample = sample?;
        if let Some(stack) = sample.stack_id
            && selection.window.contains(sample.ts)
            && selection.tasks.chosen(sample.task_id)?.is_some()
        {
            *uses.entry(stack).or_default() += 1;
        }
    }
    Ok(uses)
}

/// Older traces do not give the reason, but it follows from the frame's other columns.
fn nameless_reason(frame: &Frame) -> Option<NamelessReason> {
    if frame.function.is_some() || frame.kind == FrameKind::Inlined {
        return None;
    }
    frame.nameless_reason.or(Some(match frame.kind {
        FrameKind::Kernel => NamelessReason::Hidden,
        _ if frame.address.is_some() => NamelessReason::Stripped,
        _ if frame.module.as_deref().is_some_and(is_file) => NamelessReason::Unreadable,
        _ => NamelessReason::Generated,
    }))
}

/// Adds a stack, of which there are so many samples and waits, once to each binary that it has.
fn charge(binaries: &mut [BinaryStacks], stack: &Stack, frames: &[&FrameFacts], uses: [u64; 2]) {
    let user_leaf = frames.iter().position(|frame| !frame.is_kernel);
    // This has each binary's innermost nameless frame, and whether that is a leaf.
    let mut nameless = BTreeMap::new();
    for (depth, frame) in frames.iter().enumerate() {
        let is_leaf = depth == 0 || Some(depth) == user_leaf;
        let first: &mut Option<_> = nameless.entry(frame.binary).or_default();
        *first = first.or(frame.nameless.map(|reason| (reason, is_leaf)));
    }
    let cut_in = frames.last().filter(|_| !stack.complete).map(|frame| frame.binary);
    let in_runtime =
        stack.cut_reason == Some(CutReason::Runtime) || frames.iter().any(|it| it.is_runtime);
    let total: u64 = uses.iter().sum();
    for (index, nameless) in nameless {
        let binary = &mut binaries[index];
        let is_cut = cut_in == Some(index);
        for (counts, uses) in [&mut binary.samples, &mut binary.waits].into_iter().zip(uses) {
            counts.all += uses;
            counts.cut += uses * u64::from(is_cut);
            counts.nameless += uses * u64::from(nameless.is_some());
            counts.nameless_leaf += uses * u64::from(nameless.is_some_and(|(_, is_leaf)| is_leaf));
        }
        if let Some(reason) = stack.cut_reason.filter(|_| is_cut) {
            *binary.cut_reasons.entry(reason).or_default() += total;
        }
        if let Some((reason, _)) = nameless {
            *binary.nameless_reasons.entry(reason).or_default() += total;
            binary.nameless_in_runtime += total * u64::from(in_runtime);
        }
    }
}
