//! Reads a program's `waitReasonStrings`, since the numbers of the reasons differ between releases.

use tracer_common::async_tasks::park_reason::*;
use tracer_common::goroutines::{GoLayout, MAX_WAIT_REASONS, detail};

use crate::binary::static_data::StaticData;
use crate::binary::{elf, go_runtime};

/// The second and the third string of the array, in every release.
const FIRST: [&str; 2] = ["GC assist marking", "IO wait"];
const MAX_LEN: u64 = 64;

pub(super) fn read(data: StaticData, layout: &mut GoLayout) -> Option<()> {
    let texts = go_runtime::find(data, FIRST[0].as_bytes(), |name| name == b".rodata");
    let is_data = |name: &[u8]| matches!(name, b".data" | b".data.rel.ro" | b".rodata");
    let pointers = texts.into_iter().flat_map(|text| go_runtime::pointers_to(data, text, is_data));
    // A string is a pointer and a length.
    let nth = |array: u64, index: usize| string(data, array.checked_add(16 * index as u64)?);
    let array = pointers.filter_map(|pointer| pointer.checked_sub(16)).find(|&array| {
        FIRST.iter().zip(1..).all(|(&words, index)| nth(array, index).as_deref() == Some(words))
    })?;
    // No goroutine has a reason past the array's end, so it does not matter what is read there.
    for index in 0..MAX_WAIT_REASONS {
        let words = nth(array, index).unwrap_or_default();
        (layout.reasons[index], layout.details[index]) = (reason(&words), detail(&words));
    }
    Some(())
}

fn string(data: StaticData, address: u64) -> Option<String> {
    let (start, len) = (data.pointer(address)?, data.pointer(address.checked_add(8)?)?);
    let (offset, _) = data.elf.locate(&(start..start.checked_add(len.min(MAX_LEN))?))?;
    String::from_utf8(elf::read_at(data.file, offset.0, len.min(MAX_LEN))?).ok()
}

/// The collector's own goroutines, when they have no work, are not held up by it.
fn reason(words: &str) -> u8 {
    match words {
        "IO wait" => NET,
        "sleep" => SLEEP,
        "sync.Mutex.Lock" | "sync.RWMutex.RLock" | "sync.RWMutex.Lock" => MUTEX,
        "GC assist wait" | "wait for GC cycle" | "GC weak to strong wait" | "preempted" => GC,
        _ if words.starts_with("chan ") => CHANNEL,
        _ if words.starts_with("select") => SELECT,
        _ => OTHER,
    }
}
