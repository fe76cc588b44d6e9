//! The perf events that put breakpoints in place.

use std::ffi::CStr;
use std::io;

use anyhow::{Context, Result};
use perf_event_open_sys::bindings::*;

use super::sys::{Counter, Target};

/// Whether the threads and processes that a thread creates inherit its event, and so its
/// breakpoints.
#[derive(Clone, Copy, PartialEq)]
pub enum Inheritance {
    None,
    Probed,
    /// They inherit it, but no breakpoint is placed until another event is opened. Placing
    /// breakpoints visits every process that maps the file, which is best done only once.
    ProbedLater,
    /// Nobody inherits it, and no breakpoint is placed until another event is opened.
    Later,
    /// They inherit it, and lose it at an exec. The thread itself does not.
    UntilExec,
}

fn attributes(type_: u32, config: u64) -> perf_event_attr {
    let size = size_of::<perf_event_attr>() as u32;
    perf_event_attr { size, type_, config, ..Default::default() }
}

/// Opens a disabled event on a thread. It counts nothing, because the kernel places breakpoints if
/// the event merely exists.
fn on_thread(
    mut attributes: perf_event_attr,
    tid: u32,
    inheritance: Inheritance,
) -> io::Result<Counter> {
    attributes.set_disabled(1);
    attributes.set_inherit((!matches!(inheritance, Inheritance::None | Inheritance::Later)).into());
    attributes.set_enable_on_exec(
        matches!(inheritance, Inheritance::ProbedLater | Inheritance::Later).into(),
    );
    attributes.set_remove_on_exec((inheritance == Inheritance::UntilExec).into());
    // Without `PERF_SAMPLE_READ`, `perf_event_context_sched_out` lets a parent and its child swap
    // their events, and the one that exits first takes the other's breakpoints with it.
    attributes.sample_type = u64::from(PERF_SAMPLE_READ | PERF_SAMPLE_TID);
    Counter::open(&mut attributes, Target::Thread(tid))
}

/// Opens an event on a thread, for the trace event that has this `id` in tracefs.
pub fn trace_event(id: u64, tid: u32, inheritance: Inheritance) -> io::Result<Counter> {
    on_thread(attributes(PERF_TYPE_TRACEPOINT, id), tid, inheritance)
}

/// Works like [`trace_event`], for every process. A perf event without a thread needs a CPU, though
/// this one is disabled and counts on none.
pub fn trace_event_everywhere(id: u64) -> io::Result<Counter> {
    let mut attributes = attributes(PERF_TYPE_TRACEPOINT, id);
    attributes.set_disabled(1);
    Counter::open(&mut attributes, Target::Cpu(rustix::thread::sched_getcpu() as u32))
}

/// Returns whether an inherited event can be made to stay with its thread.
pub fn inherits_in_place() -> bool {
    let attributes = attributes(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into());
    on_thread(attributes, 0, Inheritance::Probed).is_ok()
}

fn uprobe_attributes(config: u64) -> io::Result<perf_event_attr> {
    let kind = std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?;
    Ok(attributes(kind.trim().parse().map_err(io::Error::other)?, config))
}

/// Places one breakpoint in every process that maps the file. `config` is laid out as in
/// `perf_uprobe_event_init`.
pub fn uprobe(
    path: &CStr,
    offset: u64,
    semaphore: u64,
    on_return: bool,
    cpu: u32,
) -> io::Result<Counter> {
    let semaphore = u32::try_from(semaphore).map_err(io::Error::other)?;
    let mut attributes = uprobe_attributes(u64::from(semaphore) << 32 | u64::from(on_return))?;
    attributes.__bindgen_anon_3.config1 = path.as_ptr() as u64;
    attributes.__bindgen_anon_4.config2 = offset;
    Counter::open(&mut attributes, Target::Cpu(cpu))
}

/// Checks that the recorder may create a uprobe. It asks for one without a file, which the kernel
/// refuses with EINVAL only after all permission checks.
pub fn probes() -> Result<()> {
    let mut attributes = uprobe_attributes(0).context("this kernel has no uprobes")?;
    match Counter::open(&mut attributes, Target::ThisThread) {
        Err(error) if error.raw_os_error() != Some(libc::EINVAL) => {
            Err(error).context("cannot make a uprobe")
        }
        _ => Ok(()),
    }
}
