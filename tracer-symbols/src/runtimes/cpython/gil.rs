//! Names the function in which a thread waits for the GIL, whether it is stripped or inlined.

use crate::runtimes::{NativeFrame, Place, Shown};
use crate::unwind::UserStack;

/// The size of `_gil_runtime_state`, which holds two conditions and their mutexes.
const GIL_BYTES: u64 = 208;
/// The C library's frames of a wait take fewer words than this.
const MAX_WORDS: usize = 128;

/// Only `take_gil` waits on a condition of the GIL with a timeout. Only `drop_gil` does without one, until
/// another thread has taken over.
const WAITERS: [(&str, &str); 2] = [("cond_timedwait", "take_gil"), ("cond_wait", "drop_gil")];

pub(super) fn name_wait(
    gil: u64,
    stack: &UserStack,
    native: &[NativeFrame],
    shown: &mut Vec<Shown>,
) -> Option<()> {
    let index = native.iter().position(|frame| frame.place == Place::Own)?;
    let callee = index.checked_sub(1)?;
    let (_, name) = WAITERS.into_iter().find(|(wait, _)| native[callee].function.contains(wait))?;
    let caller = &native[index];
    // glibc waits on a word of the condition. musl waits on one of its own, and keeps the condition's
    // address in a register or on the stack.
    let addresses = (stack.sp()..caller.walked.sp?).step_by(8).take(MAX_WORDS);
    let mut words =
        stack.state.registers.into_iter().chain(addresses.filter_map(|it| stack.word(it)));
    if caller.function == name || gil == 0 || !words.any(|word| word.wrapping_sub(gil) < GIL_BYTES)
    {
        return None;
    }
    let position =
        |index| shown.iter().position(|it| matches!(it, Shown::Native(it) if *it == index));
    let at = position(callee)? + 1;
    // The optimiser adds suffixes to the name, as in `take_gil.lto_priv.0`.
    let is_same = position(index).is_some() && caller.function.starts_with(name);
    shown.splice(at..at + usize::from(is_same), [Shown::Within(index, name)]);
    Some(())
}
