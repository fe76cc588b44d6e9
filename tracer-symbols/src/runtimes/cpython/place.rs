//! Finds the native frame that runs each Python frame.
//!
//! That is a call of the interpreter's loop. Its name does not always show that, since a stripped
//! binary has none for the loop's cold part. From 3.10 on, each call has a structure on the C stack.

use tracer_format::schema::CutReason;

use crate::runtimes::{NativeFrame, Place, RuntimeFrame};

pub(super) const LOOP: &str = "_PyEval_EvalFrameDefault";
/// An address this close above the last native frame is taken to be on the same stack.
const MAX_DEPTH: u64 = 64 << 20;

/// The Python frames that one call of the loop runs, innermost first.
#[derive(Default)]
pub(super) struct Call {
    pub frames: Vec<RuntimeFrame>,
    /// An address in the call's native frame, if one was sent.
    pub address: Option<u64>,
    /// The index of that frame, or `None` if the native stack ends before it.
    pub native: Option<usize>,
}

pub(super) fn is_loop(frame: &NativeFrame) -> bool {
    frame.place == Place::Own && frame.function.starts_with(LOOP)
}

/// Returns whether the frame is the loop or one of its usual callers. In a stripped binary, only those
/// show that a nameless frame is the loop's cold part.
pub(super) fn runs_python(frame: &NativeFrame) -> bool {
    const NAMES: [&str; 5] =
        [LOOP, "_TAIL_CALL_", "PyEval_EvalCode", "_PyEval_Vector", "_PyFunction_Vectorcall"];
    frame.place == Place::Own && NAMES.iter().any(|name| frame.function.starts_with(name))
}

/// Returns whether the call of the loop with this index may not have linked its frame yet, or may have
/// unlinked it already.
pub(super) fn may_be_unlinked(native: &[NativeFrame], index: usize) -> bool {
    native[index].walked.interrupted
        || index == 1 && native[0].function == "_Py_CheckFunctionResult"
}

/// Such a frame's text is a file's name and an offset.
pub(super) fn is_nameless(frame: &NativeFrame) -> bool {
    frame.function.contains("+0x")
}

/// Returns how many bytes of the stack the frame with this index takes.
pub(super) fn size(native: &[NativeFrame], index: usize) -> Option<u64> {
    native.get(index + 1)?.walked.sp?.checked_sub(native[index].walked.sp?)
}

/// Returns the index of the interpreter's frame that holds `address`, from `first` on.
fn holder(native: &[NativeFrame], first: usize, address: u64) -> Option<usize> {
    (first..native.len()).find(|&index| {
        let frame = &native[index];
        let Some(within) = frame.walked.sp.and_then(|sp| address.checked_sub(sp)) else {
            return false;
        };
        frame.place == Place::Own
            && size(native, index).map_or(is_loop(frame), |size| within < size)
    })
}

/// Places the calls of 3.11 and later. If one is not on the stack, it and its callers are removed.
pub(super) fn by_address(calls: &mut Vec<Call>, native: &[NativeFrame]) -> Result<(), CutReason> {
    let last_sp = native.last().and_then(|frame| frame.walked.sp).unwrap_or(0);
    let mut first = 0;
    let lost = calls.iter_mut().position(|call| {
        call.native = match call.address {
            Some(address) => holder(native, first, address),
            None => (first..native.len()).find(|&index| is_loop(&native[index])),
        };
        first = call.native.map_or(native.len(), |index| index + 1);
        let is_beyond =
            call.address.is_none_or(|address| address.wrapping_sub(last_sp) < MAX_DEPTH);
        call.native.is_none() && !is_beyond
    });
    // 3.15 ends each list with an entry that is part of the thread's state.
    match lost.map(|lost| calls.split_off(lost)).as_deref() {
        None => Ok(()),
        Some([last]) if last.frames.is_empty() => Ok(()),
        Some(_) => Err(CutReason::Runtime),
    }
}

/// Places the calls of 3.9 and 3.10, which run one frame each. Returns whether there was a native frame
/// for all. 3.10 links a call's structure and its frame at different times, so the addresses show only
/// which frames are the loop's. 3.9 has none, and there a cold part is known by `loop_size`.
pub(super) fn by_count(calls: &mut [Call], native: &[NativeFrame], loop_size: Option<u64>) -> bool {
    let mut is_run = Vec::from_iter(native.iter().map(is_loop));
    let mut first = 0;
    for address in calls.iter().filter_map(|call| call.address) {
        let Some(index) = holder(native, first, address) else { break };
        is_run[index] = true;
        first = index + 1;
    }
    let mut loops = Vec::from_iter((0..native.len()).filter(|&index| is_run[index]));
    if loops.len() < calls.len() && loop_size.is_some() {
        let is_cold = |index: usize| {
            let frame = &native[index];
            frame.place == Place::Own && is_nameless(frame) && size(native, index) == loop_size
        };
        loops = Vec::from_iter((0..native.len()).filter(|&index| is_run[index] || is_cold(index)));
    }
    let skipped = usize::from(loops.len() > calls.len() && may_be_unlinked(native, loops[0]));
    for (call, &index) in calls.iter_mut().zip(&loops[skipped..]) {
        call.native = Some(index);
    }
    loops.len() >= calls.len()
}
