//! Decides which inlined methods a compiled frame is in.
//!
//! At a call or a poll the JVM has recorded that. Between them it has not, and the nearest record may
//! be of a method that the instruction has nothing to do with. So there an inlined method is shown only
//! if the instruction is in one of its loops, or between two of its records.

use rustc_hash::FxHashSet;

use super::blobs::{Blob, Nmethod};
use super::jvm::Jvm;
use super::machine::{self, Answers};
use super::scopes::{ScopeId, Scopes};
use crate::unwind::infer::{Flow, MachineCode};

/// One search follows at most this many instructions.
const MAX_STEPS: usize = 2048;
const MAX_POLLS: usize = 4;

/// A place in a compiled method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Position {
    Exact(ScopeId),
    /// In this scope's method, at an unknown bytecode.
    Within(ScopeId),
    /// In the method that was compiled, or in any that it has inlined.
    Outermost,
}

impl Position {
    /// Returns the address of each method with its bytecode index, innermost first.
    pub(super) fn methods(self, nmethod: &Nmethod) -> Vec<(u64, Option<u16>)> {
        let (Self::Exact(innermost) | Self::Within(innermost)) = self else {
            return vec![(nmethod.method, None)];
        };
        let method = |id| {
            let scope = nmethod.scopes.get(id);
            (scope.method, (self != Self::Within(id)).then_some(scope.bci))
        };
        nmethod.scopes.chain(innermost).map(method).collect()
    }
}

/// For each address, the scope of the innermost loop that it is known to be in.
#[derive(Default)]
pub(super) struct Loops(Answers<Option<ScopeId>>);

impl Loops {
    /// Returns the position of the instruction at `ip`, which has no `PcDesc`.
    pub(super) fn position(&mut self, jvm: &mut Jvm, blob: &Blob, ip: u64) -> Position {
        let Some(nmethod) = blob.nmethod().filter(|it| ip >= it.prologue.end) else {
            return Position::Outermost;
        };
        let scopes = &nmethod.scopes;
        let [before, after] = scopes.around(blob.offset(ip));
        if jvm.vm.has_all_scopes {
            // Such a record describes the instructions that precede it.
            return after.map_or(Position::Outermost, Position::Exact);
        }
        let in_loop = self.0.get(blob, ip, || match scopes.has_inlined() {
            true => {
                Some(innermost_loop(&machine::around(blob, ip, &mut jvm.memory)?, blob, scopes, ip))
            }
            false => Some(None),
        });
        let scope = in_loop.flatten().or_else(|| between(scopes, before?, after?));
        scope.map_or(Position::Outermost, Position::Within)
    }
}

/// Returns the innermost method that goes on from the first scope to the second. If it goes back or
/// stays, any of its callers may have looped in between.
pub(super) fn between(scopes: &Scopes, before: ScopeId, after: ScopeId) -> Option<ScopeId> {
    let [before, after] = [before, after].map(|id| Vec::from_iter(scopes.chain(id)));
    let mut levels = before.into_iter().rev().zip(after.into_iter().rev());
    let (id, other) = levels.find(|(ours, theirs)| ours != theirs)?;
    let [first, second] = [id, other].map(|id| scopes.get(id));
    (first.method == second.method && first.bci < second.bci).then_some(id)
}

/// A loop polls for a safepoint as it goes round, in the scope of its own method. So an instruction
/// that leads to a poll, and that the poll leads back to, is in that method.
fn innermost_loop(code: &MachineCode, blob: &Blob, scopes: &Scopes, ip: u64) -> Option<ScopeId> {
    let scope_at = |address| scopes.at(blob.offset(address));
    let is_recorded = |address| scope_at(address).is_some();
    let ahead = reachable(code, ip, &is_recorded);
    let mut polls = Vec::from_iter(ahead.into_iter().filter(|&address| is_recorded(address)));
    polls.sort_unstable();
    let polls = polls.into_iter().take(MAX_POLLS);
    let loops = polls.filter(|&poll| reachable(code, poll, &is_recorded).contains(&ip));
    loops.filter_map(scope_at).max_by_key(|&id| scopes.get(id).depth)
}

/// Returns the instructions that can follow the one at `start`, up to and with the next polls. A path
/// also ends at a recorded call.
fn reachable(code: &MachineCode, start: u64, is_recorded: &dyn Fn(u64) -> bool) -> FxHashSet<u64> {
    let mut seen = FxHashSet::default();
    let mut open = vec![start];
    while let Some(address) = open.pop().filter(|_| seen.len() < MAX_STEPS) {
        let successors = match code.flow(address) {
            Some((Flow::Call(_), next)) if is_recorded(next) => continue,
            Some((Flow::Next | Flow::Nop | Flow::Call(_), next)) => [Some(next), None],
            Some((Flow::Jump(target), _)) => [Some(target), None],
            Some((Flow::Branch(target), next)) => [Some(target), Some(next)],
            Some((Flow::Indirect | Flow::Return | Flow::Trap, _)) | None => continue,
        };
        let new = successors.into_iter().flatten().filter(|&next| seen.insert(next));
        open.extend(new.filter(|&next| !is_recorded(next)));
    }
    seen
}
