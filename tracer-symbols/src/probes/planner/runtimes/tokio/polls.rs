//! Chooses the sites at which a poll begins and ends.
//!
//! Three functions change the state of every task, so three probes serve the whole program. Where
//! those are inlined or have no names, the future's own poll is probed instead. tokio catches
//! panics inside that, so it always returns.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail, ensure};
use tracer_common::tokio::role;

use super::code::Code;
use super::names::Task;
use super::{emulated, find_text};
use crate::probes::decode::instruction::Flow;

const TRANSITIONS: [(&str, u8); 3] = [
    ("tokio::runtime::task::state::State::transition_to_running", role::START),
    ("tokio::runtime::task::state::State::transition_to_idle", role::PENDING),
    ("tokio::runtime::task::state::State::transition_to_terminal", role::FINISHED),
];
const MAX_CALLS: usize = 3;
/// A task asserts this as it completes, before it wakes whoever joins it.
const COMPLETES: &str = "assertion failed: prev.is_running()";

#[derive(Default)]
pub(super) struct Polls {
    /// The role of each site, by its address.
    pub roles: BTreeMap<u64, u8>,
    /// The vtables' polls that have sites of their own.
    pub probed: HashSet<u64>,
}

pub(super) fn find(code: &Code, tasks: &[Task]) -> Result<Polls> {
    // A program can have several versions of tokio.
    let transitions = TRANSITIONS.map(|(name, role)| (code.named(name), role));
    let completes = find_text(code.image.file, &code.image.elf, COMPLETES);
    let (mut polls, mut shared) = (Polls::default(), BTreeMap::new());
    for Task { vtable, .. } in tasks {
        let in_harness = |it| code.is_in(it, "tokio::runtime::task::harness::");
        let reached = code.reach(vtable.poll, MAX_CALLS, in_harness);
        let called = transitions.iter().map(|(functions, role)| {
            functions.iter().find(|it| reached.contains(it)).map(|&function| (function, *role))
        });
        if let Some(called) = called.collect::<Option<Vec<_>>>() {
            shared.extend(called);
        } else if polls.probed.insert(vtable.poll) {
            let poll = unwrapped(code, vtable.poll);
            let exits = exits(code, poll, &completes)?;
            polls.roles.extend(exits.into_iter().map(|exit| (exit, role::RETURN)));
            polls.roles.insert(code.entry_site(poll)?, role::ENTER);
            polls.roles.insert(code.entry_site(vtable.shutdown)?, role::SHUTDOWN);
        }
    }
    for (function, role) in shared {
        // The other two would be met after their change, or more than once.
        let moved = emulated::site(code, function).filter(|_| role == role::PENDING);
        polls.roles.insert(moved.map_or_else(|| code.entry_site(function), Ok)?, role);
    }
    Ok(polls)
}

/// Returns whether tokio's own functions have stayed out of the program's, as they do without LTO.
pub(super) fn has_transitions(code: &Code) -> bool {
    TRANSITIONS.iter().all(|(name, _)| !code.named(name).is_empty())
}

/// Returns the function to which this one jumps at once, or else this one.
fn unwrapped(code: &Code, function: u64) -> u64 {
    let (_, instructions) = code.decode(function).unwrap_or_default();
    let first = instructions.iter().find(|it| it.flow != Flow::Landing && !it.only_moves);
    let jump = first.filter(|it| matches!(it.flow, Flow::Jump(_) | Flow::Pointer));
    jump.and_then(|jump| code.callee(jump)).unwrap_or(function)
}

/// Returns the instructions by which a poll is left. A tail call that completes the task is part
/// of the poll. rustc puts no data among instructions, and splits no function.
fn exits(code: &Code, function: u64, completes: &[u64]) -> Result<Vec<u64>> {
    let (extent, instructions) = code.decode(function)?;
    let mut found = Vec::new();
    for each in &instructions {
        let at = each.address;
        let leaves = match each.flow {
            Flow::Return => true,
            Flow::Jump(target) | Flow::Branch(target) => {
                !extent.contains(&target) && code.is_function(target)
            }
            Flow::Pointer => !code.image.has_frame(at),
            _ => false,
        };
        let callee = code.callee(each).filter(|_| leaves);
        match callee.filter(|&it| !completes.is_empty() && code.uses(it, 1, completes)) {
            Some(callee) => found.extend(exits(code, callee, &[])?),
            None if !leaves => {}
            None if matches!(each.flow, Flow::Branch(_)) => {
                bail!("a poll may end in the conditional jump at {at:#x}")
            }
            None => {
                ensure!(each.probeable, "the kernel cannot probe the end of a poll at {at:#x}");
                found.push(at);
            }
        }
    }
    Ok(found)
}
