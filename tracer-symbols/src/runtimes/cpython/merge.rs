//! Makes one list of the Python frames and the native ones.
//!
//! Between two Python frames, the interpreter's own frames are left out and all others stay. Inside the
//! innermost one, those with a name stay too, since they say what it is doing, such as collecting.

use std::ops::Range;

use tracer_format::schema::CutReason;

use super::place::{Call, is_loop, is_nameless, may_be_unlinked};
use crate::runtimes::{NativeFrame, Place, Shown};

/// The beginnings of the names of functions that only pass a call on, or are part of the loop.
const PLUMBING: [&str; 13] = [
    "_TAIL_CALL_",
    "_PyJit_Entry",
    "PyObject_Call",
    "_PyObject_Call",
    "PyObject_Vectorcall",
    "_PyObject_Vectorcall",
    "_PyObject_MakeTpCall",
    "_Py_VectorCall",
    "call_function",
    "do_call_core",
    "cfunction_call",
    "cfunction_vectorcall",
    "method_vectorcall",
];

/// Lists the frames up to the outermost call, and with `is_whole` the native ones beyond it. The list
/// ends early at a call of the loop whose Python frames are missing.
pub(super) fn merge(
    calls: Vec<Call>,
    native: &[NativeFrame],
    is_whole: bool,
    shown: &mut Vec<Shown>,
) -> Result<(), CutReason> {
    if calls.iter().all(|call| call.frames.is_empty()) {
        shown.extend((0..native.len()).map(Shown::Native));
        return if native.iter().any(is_loop) { Err(CutReason::Runtime) } else { Ok(()) };
    }
    let has_frames = |index: usize| is_loop(&native[index]) && !may_be_unlinked(native, index);
    let mut is_missing = Vec::from_iter((0..native.len()).map(has_frames));
    for index in calls.iter().filter_map(|call| call.native) {
        is_missing[index] = false;
    }
    let calls = calls.into_iter().filter(|call| !call.frames.is_empty());
    let show =
        |range: Range<usize>, keeps_own: fn(&NativeFrame) -> bool, shown: &mut Vec<Shown>| {
            for index in range {
                if is_missing[index] {
                    return Err(CutReason::Runtime);
                }
                if native[index].place != Place::Own || keeps_own(&native[index]) {
                    shown.push(Shown::Native(index));
                }
            }
            Ok(())
        };
    let mut start = 0;
    for (depth, call) in calls.enumerate() {
        let end = call.native.unwrap_or(native.len()).max(start);
        let plumbing = native[start..end].iter().rev().take_while(|it| is_plumbing(it)).count();
        show(
            start..end - plumbing,
            if depth == 0 { |it| !is_nameless(it) } else { |_| false },
            shown,
        )?;
        shown.extend(call.frames.into_iter().map(Shown::Runtime));
        // With `-X perf`, the loop is called through a trampoline that is named after the function.
        // It stays, since whoever passes that flag looks for those names.
        let is_trampoline = native.get(end + 1).is_some_and(|it| it.place == Place::Generated);
        shown.extend(is_trampoline.then_some(Shown::Native(end + 1)));
        start = native.len().min(end + 1 + usize::from(is_trampoline));
    }
    if is_whole { show(start..native.len(), |_| true, shown) } else { Ok(()) }
}

/// Generated code that the loop calls directly is the JIT's version of the Python function.
fn is_plumbing(frame: &NativeFrame) -> bool {
    match frame.place {
        Place::Own => {
            is_nameless(frame) || PLUMBING.iter().any(|name| frame.function.starts_with(name))
        }
        Place::Generated => true,
        Place::Other => false,
    }
}
