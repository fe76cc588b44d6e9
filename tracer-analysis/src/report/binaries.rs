//! `--by binary`: how many stacks are cut or nameless in each binary, and what would fix that.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::view::View;
use crate::totals::{self, Binaries, BinaryStacks, Detail, StackCounts};
use crate::{Grouping, Selection};
use tracer_format::schema::{CutReason, Name, NamelessReason};
use tracer_format::text::libraries::{is_file, is_library_file};

/// A flaw matters if it is in more than one of this many stacks, and in at least the next number.
const NOTABLE_DIVISOR: u64 = 100;
const MIN_NOTABLE_STACKS: u64 = 10;
const MAX_NOTABLE_FLAWS: usize = 2;

/// What a user can do about a binary's stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fix {
    DebugSymbols,
    /// Without a build id, no debug file can be matched to the binary.
    KeepSymbols,
    Symbolize,
    UnwindTables,
    FileTimeout,
    FramePointers,
    PerfMap,
    KernelSymbols,
}

/// `samples` and `waits` count the stacks that have a frame in the binary. The shares are of both.
#[derive(Default, Serialize)]
pub struct BinaryRow {
    pub module: Option<Name>,
    pub build_id: Option<Name>,
    pub samples: u64,
    pub cut_samples: u64,
    pub nameless_samples: u64,
    pub waits: u64,
    pub cut_waits: u64,
    pub nameless_waits: u64,
    pub cut_share: f64,
    pub nameless_share: f64,
    /// These two are the most common reasons.
    pub cut_reason: Option<&'static str>,
    pub nameless_reason: Option<&'static str>,
    pub fix: Option<Fix>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    Cut,
    NamelessLeaf,
}

/// A binary that spoils enough stacks for the summary to say so.
#[derive(Serialize)]
pub struct StackFlaw {
    pub module: Option<Name>,
    pub flaw: Flaw,
    /// This is `samples` or `waits`, and the share is of all those that have a stack.
    pub of: &'static str,
    pub share: f64,
    pub fix: Fix,
}

/// Returns a row for each binary that is in some stack, beginning with those that spoil the most.
pub fn by_binary(selection: &Selection, limit: Option<usize>) -> Result<View<'_, BinaryRow>> {
    let waits = totals::waits(selection, Grouping::Name, Detail::Locks)?;
    let mut binaries = totals::binaries(selection, &waits.stacks)?.binaries;
    binaries.sort_by_cached_key(|binary| {
        let StackCounts { all, cut, nameless, nameless_leaf } = both(binary);
        let rank = Reverse((cut + nameless_leaf, nameless, all));
        (rank, binary.module.clone(), binary.build_id.clone())
    });
    Ok(View::new(binaries, limit, row))
}

fn row(binary: &BinaryStacks) -> BinaryRow {
    let BinaryStacks { samples, waits, .. } = binary;
    let StackCounts { all, cut, nameless, .. } = both(binary);
    // Cuts come first unless they are rare, since they cannot be mended after the recording.
    let cuts_matter = cut >= nameless || [samples, waits].iter().any(|it| matters(it.cut, it.all));
    let fix = match cuts_matter {
        true => cut_fix(binary).or(nameless_fix(binary)),
        false => nameless_fix(binary).or(cut_fix(binary)),
    };
    BinaryRow {
        module: binary.module.clone(),
        build_id: binary.build_id.clone(),
        samples: samples.all,
        cut_samples: samples.cut,
        nameless_samples: samples.nameless,
        waits: waits.all,
        cut_waits: waits.cut,
        nameless_waits: waits.nameless,
        cut_share: cut as f64 / all as f64,
        nameless_share: nameless as f64 / all as f64,
        cut_reason: most_common(&binary.cut_reasons).map(CutReason::as_str),
        nameless_reason: most_common(&binary.nameless_reasons).map(NamelessReason::as_str),
        fix,
    }
}

/// Returns the flaws that spoil the largest shares of stacks, where they matter and have a fix.
pub(super) fn notable_flaws(totals: &Binaries) -> Vec<StackFlaw> {
    let of_binary = |binary| [Flaw::Cut, Flaw::NamelessLeaf].map(|it| notable(totals, binary, it));
    let mut flaws = Vec::from_iter(totals.binaries.iter().flat_map(of_binary).flatten());
    flaws.sort_by(|a, b| b.share.total_cmp(&a.share));
    flaws.truncate(MAX_NOTABLE_FLAWS);
    flaws
}

fn notable(totals: &Binaries, binary: &BinaryStacks, flaw: Flaw) -> Option<StackFlaw> {
    let BinaryStacks { module, samples, waits, .. } = binary;
    let file_name = module.as_deref().and_then(|path| path.rsplit('/').next());
    let (fix, samples, waits) = match flaw {
        Flaw::Cut => (cut_fix(binary), samples.cut, waits.cut),
        // Most waits end in the C library, and it is their callers that tell them apart.
        Flaw::NamelessLeaf if file_name.is_some_and(is_library_file) => {
            (nameless_fix(binary), samples.nameless_leaf, 0)
        }
        Flaw::NamelessLeaf => (nameless_fix(binary), samples.nameless_leaf, waits.nameless_leaf),
    };
    let flawed = |(of, count, all): (&'static str, u64, u64)| {
        let share = count as f64 / all as f64;
        matters(count, all).then_some(StackFlaw {
            module: module.clone(),
            flaw,
            of,
            share,
            fix: fix?,
        })
    };
    let counts = [("waits", waits, totals.waits), ("samples", samples, totals.samples)];
    counts.into_iter().filter_map(flawed).max_by(|a, b| a.share.total_cmp(&b.share))
}

fn matters(count: u64, all: u64) -> bool {
    count >= MIN_NOTABLE_STACKS && count * NOTABLE_DIVISOR > all
}

fn cut_fix(binary: &BinaryStacks) -> Option<Fix> {
    let in_file = binary.module.as_deref().is_some_and(is_file);
    match most_common(&binary.cut_reasons)? {
        CutReason::NoUnwindTable if binary.module.as_deref().is_some_and(has_builtins) => None,
        CutReason::NoUnwindTable if in_file => Some(Fix::UnwindTables),
        CutReason::Unreadable if in_file => Some(Fix::FileTimeout),
        CutReason::Generated => Some(Fix::FramePointers),
        _ => None,
    }
}

/// Returns whether the binary has V8's builtins, to which no compiler flag gives unwind tables.
fn has_builtins(module: &str) -> bool {
    let file_name = module.rsplit('/').next().unwrap_or_default();
    matches!(file_name, "node" | "nodejs") || file_name.starts_with("libnode.")
}

fn nameless_fix(binary: &BinaryStacks) -> Option<Fix> {
    let module = binary.module.as_deref()?;
    let has_id = binary.build_id.is_some();
    match most_common(&binary.nameless_reasons)? {
        // The pages that the kernel maps, such as `[vdso]` and `[uprobes]`, are not the user's to mend.
        NamelessReason::Generated if module.starts_with('[') && !is_own_memory(module) => None,
        // A runtime whose frames are read needs no map. What is left is stubs, and code that was gone.
        NamelessReason::Generated if 2 * binary.nameless_in_runtime > both(binary).nameless => None,
        NamelessReason::Generated => Some(Fix::PerfMap),
        // A kernel that shows its symbols still has none for some code, such as seccomp filters.
        NamelessReason::Hidden => (!binary.has_names).then_some(Fix::KernelSymbols),
        _ if !is_file(module) => None,
        NamelessReason::Stripped => Some(if has_id { Fix::DebugSymbols } else { Fix::KeepSymbols }),
        NamelessReason::Unreadable => Some(if has_id { Fix::Symbolize } else { Fix::FileTimeout }),
        _ => None,
    }
}

fn is_own_memory(module: &str) -> bool {
    ["[anon", "[heap]", "[jit]"].iter().any(|prefix| module.starts_with(prefix))
}

fn most_common<R: Copy>(reasons: &BTreeMap<R, u64>) -> Option<R> {
    reasons.iter().max_by_key(|&(_, count)| count).map(|(&reason, _)| reason)
}

fn both(BinaryStacks { samples, waits, .. }: &BinaryStacks) -> StackCounts {
    StackCounts {
        all: samples.all + waits.all,
        cut: samples.cut + waits.cut,
        nameless: samples.nameless + waits.nameless,
        nameless_leaf: samples.nameless_leaf + waits.nameless_leaf,
    }
}
