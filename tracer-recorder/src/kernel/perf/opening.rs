//! Opening an event on the PMU of a given CPU, and saying why that failed.

use std::io;

use anyhow::{Error, Result, anyhow};
use perf_event_open_sys::bindings::perf_event_attr;

use super::sys::{self, Counter, Target};
use super::{Event, pmu};
use crate::kernel::{OptionalFeature, Refusal};

/// Calls `open` with each way to describe the event until one works. `None` if the event belongs
/// to another type of core.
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

/// It counts at once, whoever runs. One that is `pinned` never gives up its slot to another.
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

/// The kernel has a handful of error numbers for all causes, so this tries what else would work.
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
        let need = OptionalFeature::HardwareCounters;
        let found = format!("{what}: this machine has no PMU");
        Refusal { found, needed: need.gives().into(), remedy: need.remedy().into() }.into()
    } else {
        anyhow!("{what}: the PMU of CPU {cpu} has no such event; see `tracer list events`")
    }
}
