//! Opens an event on the PMU of a given CPU, and explains a failure to do so.

use std::io;

use anyhow::{Error, Result, anyhow};
use perf_event_open_sys::bindings::perf_event_attr;

use super::sys::{self, Counter, Target};
use super::{Event, pmu};
use crate::kernel::{OptionalFeature, Refusal};

/// Calls `open` with each encoding of the event until one works. Returns `None` if the event
/// belongs to another type of core.
pub fn on_cpu(
    event: &Event,
    cpu: u32,
    how: perf_event_attr,
    mut open: impl FnMut(perf_event_attr) -> io::Result<Counter>,
) -> io::Result<Option<Counter>> {
    let mut outcome = Ok(None);
    for encoding in event.encodings(pmu::of_this_machine(), Some(cpu)) {
        outcome = open(sys::attributes(event, encoding, how)).map(Some);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// Opens a counter that starts at once and counts for every task on the CPU. A `pinned` counter is
/// never multiplexed with others.
pub fn counter(event: &Event, cpu: u32, pinned: bool) -> Result<Option<Counter>> {
    if event.is_clock() && !(event.user && event.kernel) {
        return Err(anyhow!("cannot count {event}: a clock runs in all modes; leave out :u or :k"));
    }
    count(event, cpu, pinned).map_err(|error| explain("count", event, cpu, error))
}

fn count(event: &Event, cpu: u32, pinned: bool) -> io::Result<Option<Counter>> {
    let mut how = perf_event_attr::default();
    how.set_pinned(pinned.into());
    on_cpu(event, cpu, how, |mut attributes| Counter::open(&mut attributes, Target::Cpu(cpu)))
}

/// Explains why an event could not be opened. The kernel uses a few error numbers for all causes,
/// so this finds the cause by trying variations of the event.
pub fn explain(verb: &str, event: &Event, cpu: u32, error: io::Error) -> Error {
    let what = format!("cannot {verb} {event}");
    let unsupported = [libc::ENOENT, libc::EINVAL, libc::EOPNOTSUPP, libc::ENODEV, libc::ENXIO];
    if !error.raw_os_error().is_some_and(|code| unsupported.contains(&code)) {
        return Error::new(error).context(format!("{what} on CPU {cpu}"));
    }
    let in_all_modes = Event { user: true, kernel: true, ..event.clone() };
    if verb == "sample" && count(event, cpu, false).is_ok() {
        anyhow!("{what}: it can only be counted here; use --counters")
    } else if in_all_modes != *event && count(&in_all_modes, cpu, false).is_ok() {
        anyhow!("{what}: its PMU cannot tell user code from the kernel; use {in_all_modes}")
    } else if event.needs_pmu() && !pmu::of_this_machine().iter().any(|pmu| pmu.core) {
        let cause = format!("{what}: this machine has no PMU");
        Refusal::missing(OptionalFeature::HardwareCounters, cause)
    } else {
        anyhow!("{what}: the PMU of CPU {cpu} has no such event; see `tracer list events`")
    }
}
