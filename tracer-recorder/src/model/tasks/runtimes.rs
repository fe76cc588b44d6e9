//! Finds the interpreter or the JIT of a process.

use tracer_format::schema::Nanos;
use tracer_symbols::untrusted::Pid;
use tracer_symbols::{Address, FileOffset, Target, runtimes};

use crate::model::host::Host;
use crate::model::state::{Mapping, Process, ProcessRuntime};

/// A process with more binaries that only seem to hold a runtime gets no further tries.
const MAX_REFUSED: usize = 16;

pub fn target(host: &dyn Host, process: &Process, ts: Nanos) -> Target {
    let pid = Pid(process.pid);
    Target { pid, live_thread: host.live_thread(pid), start_stack: process.image.start_stack, ts }
}

/// Attaches to a runtime that a file name gives away. The eBPF programs then know it before the
/// process's first stack, which may be its only one.
pub(super) fn attach_named_runtime(host: &mut dyn Host, process: &mut Process, ts: Nanos) {
    let target = target(host, process, ts);
    let image = &mut process.image;
    let mappings = image.space.iter().flat_map(|space| space.mappings());
    for mapping in mappings.filter(|mapping| runtimes::is_named(&mapping.info.path)) {
        attach_runtime(host, target, &mut image.runtime, mapping);
    }
}

/// Attaches to the runtime in this mapping, unless the process has one already.
pub fn attach_runtime(
    host: &mut dyn Host,
    target: Target,
    known: &mut ProcessRuntime,
    mapping: &Mapping,
) {
    if known.attached.is_some()
        || known.refused.len() >= MAX_REFUSED
        || known.refused.contains(&mapping.module)
    {
        return;
    }
    match host.attach_runtime(
        target,
        mapping.module,
        (Address(mapping.start), FileOffset(mapping.file_offset)),
    ) {
        Some(true) => known.attached = Some(mapping.module),
        Some(false) => known.refused.push(mapping.module),
        None => {}
    }
}
