//! Follows a function's control flow, to its return or from its entry.
//!
//! Compiled code has one frame size at each instruction, whichever way it got there, so any path
//! will do. The hazard is a call that never returns, since unrelated code follows it.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::code::{MachineCode, Returns};
use super::instruction_set::InstructionSet;
use super::state::State;
use super::step::Flow;
use crate::unwind::{Layout, Rule};

/// One search decodes at most this many instructions.
const MAX_STEPS: usize = 8192;
/// This many of the nearest entries are tried, since some are only labels.
const MAX_ENTRIES: usize = 3;
const MAX_FUNCTION_BYTES: u64 = 256 << 10;

/// Returns the rule for a frame whose next instruction is at `ip`. `is_caller` means that it is in a
/// call that returns there. `is_function` says whether a PLT stub, or a function that has an unwind
/// table, begins at an address.
pub(crate) fn rule(
    code: &MachineCode,
    ip: u64,
    is_caller: bool,
    is_function: &dyn Fn(u64) -> bool,
) -> Rule {
    if code.set.is_signal_return(code.bytes_at(ip)) {
        return Rule::SignalReturn;
    }
    let site = ip.wrapping_sub(is_caller.into());
    let entries = || {
        code.entries_before(site)
            .take(MAX_ENTRIES)
            .filter(|entry| site - entry < MAX_FUNCTION_BYTES)
    };
    let mut by_entries =
        entries().filter_map(|entry| from_entry(code, entry, ip, is_caller)).peekable();
    let found = match to_return(code, ip, is_caller, is_function) {
        Some(layout) => {
            // If the two differ, one has passed a call that never returns, or began at a mere label.
            let differs = |rule| matches!(rule, Rule::Inferred(Layout { frame, .. }) if frame.0 == layout.frame.0 && frame != layout.frame);
            (by_entries.peek().is_none() || !by_entries.all(differs))
                .then_some(Rule::Inferred(layout))
        }
        None => by_entries.next(),
    };
    found.unwrap_or_else(|| {
        let likely =
            entries().next().is_some_and(|entry| code.set.sets_frame_pointer(code.bytes_at(entry)));
        Rule::FramePointer { likely }
    })
}

#[derive(Clone)]
struct Path {
    at: u64,
    state: State,
    /// The highest stack pointer at any call that may not return, as an offset from the first.
    highest_call: Option<i32>,
}

/// The paths that are yet to be followed. Those through the fewest calls come first.
struct Search<'a> {
    code: &'a MachineCode,
    paths: VecDeque<Path>,
    seen: FxHashSet<u64>,
}

impl<'a> Search<'a> {
    fn new(code: &'a MachineCode, at: u64) -> Self {
        code.begin_search();
        let path = Path { at, state: State::new(code.set), highest_call: None };
        Self { code, paths: [path].into(), seen: FxHashSet::default() }
    }

    /// Takes a path, and runs its next instruction. Returns it with that instruction's flow. The
    /// caller decides whether it goes on.
    fn advance(&mut self) -> Option<(Path, Flow)> {
        while self.seen.len() < MAX_STEPS {
            let mut path = self.paths.pop_front()?;
            let address = path.at;
            let Some(step) = self.seen.insert(address).then(|| self.code.step(address)).flatten()
            else {
                continue;
            };
            step.effects.into_iter().for_each(|effect| path.state.apply(effect));
            path.at = step.next;
            return Some((path, step.flow));
        }
        None
    }

    /// Lets a path go on after a call, unless another function begins there.
    fn return_from_call(&mut self, mut path: Path, callee: Option<u64>) {
        let returns = callee.map_or(Returns::Maybe, |callee| self.code.returns(callee));
        if returns == Returns::Never || self.code.runs_into_entry(path.at) {
            return;
        }
        path.state.pass_call();
        if returns == Returns::Maybe {
            let sp = path.state.sp().filter(|(base, _)| *base == self.code.set.sp());
            path.highest_call = path.highest_call.max(sp.map(|(_, offset)| offset));
        }
        self.paths.push_back(path);
    }
}

/// Returns the layout at `ip` by a path from there to a return or a tail call.
pub(crate) fn to_return(
    code: &MachineCode,
    ip: u64,
    is_caller: bool,
    is_function: &dyn Fn(u64) -> bool,
) -> Option<Layout> {
    let mut search = Search::new(code, ip);
    if is_caller {
        let callee =
            if let Some(Flow::Call(callee)) = code.call_before(ip) { callee } else { None };
        let path = search.paths.pop_front()?;
        search.return_from_call(path, callee);
    }
    while let Some((mut path, flow)) = search.advance() {
        match flow {
            Flow::Next | Flow::Nop => search.paths.push_front(path),
            Flow::Call(callee) => search.return_from_call(path, callee),
            Flow::Jump(target) if !is_function(target) => {
                path.at = target;
                search.paths.push_front(path);
            }
            Flow::Branch(target) => {
                search.paths.push_front(Path { at: target, ..path.clone() });
                search.paths.push_front(path);
            }
            Flow::Return | Flow::Jump(_) => {
                if let Some(layout) =
                    path.state.layout_at_start().filter(|_| had_frame_at_calls(&path, code.set))
                {
                    return Some(layout);
                }
            }
            Flow::Indirect | Flow::Trap => {}
        }
    }
    None
}

/// Returns whether the function that returns now had a frame at each call on the path. If not, a
/// call never returned, and the path has run on into the next function. The ABI aligns the stack at
/// a call, so a caller needs a frame.
fn had_frame_at_calls(path: &Path, set: InstructionSet) -> bool {
    match (path.highest_call, path.state.sp()) {
        (Some(at_call), Some((base, at_return))) if base == set.sp() => {
            let size = at_return.wrapping_sub(at_call);
            size > 0 && (set == InstructionSet::X86 || size.wrapping_add(set.pushed()) % 16 == 0)
        }
        _ => true,
    }
}

/// Returns the rule at `ip` by a path from `entry`. This serves functions that never return.
fn from_entry(code: &MachineCode, entry: u64, ip: u64, is_caller: bool) -> Option<Rule> {
    let mut search = Search::new(code, entry);
    if entry == ip && !is_caller {
        return search.paths.front()?.state.rule_here();
    }
    while let Some((mut path, flow)) = search.advance() {
        let (falls_through, target) = match flow {
            Flow::Call(_) if path.at == ip => {
                path.state.pass_call();
                return path.state.rule_here();
            }
            Flow::Call(callee) => {
                search.return_from_call(path, callee);
                continue;
            }
            Flow::Next | Flow::Nop => (true, None),
            Flow::Jump(target) => (false, Some(target)),
            Flow::Branch(target) => (true, Some(target)),
            Flow::Return | Flow::Indirect | Flow::Trap => continue,
        };
        let next = falls_through.then_some(path.at);
        for at in target.filter(|&target| !code.is_entry(target)).into_iter().chain(next) {
            if at == ip && !is_caller {
                return path.state.rule_here();
            }
            search.paths.push_front(Path { at, ..path.clone() });
        }
    }
    None
}
