//! Opens and flushes the counted perf events on each CPU.

use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};

use crate::kernel::bpf::{CounterSlots, Programs};
use crate::kernel::{Event, Request, perf};
use crate::records::MAX_COUNTERS;
use tracer_format::schema::OptionalClass;

pub struct Counting {
    events: Vec<Event>,
    slots: CounterSlots,
    /// The counters are pinned to the PMU. That is needed if the eBPF programs cannot read for how
    /// long a counter ran.
    pinned: bool,
    sampled: Vec<Event>,
}

impl Counting {
    /// Returns `None` if nothing is to be counted. `times` says whether the eBPF programs can read
    /// a counter's enabled and running times.
    pub fn new(
        request: &Request,
        times: bool,
        programs: &mut Programs,
        cpus: u32,
    ) -> Result<Option<Self>> {
        let events = request.counters.clone();
        if events.is_empty() {
            return Ok(None);
        }
        ensure!(events.len() <= MAX_COUNTERS, "--counters takes at most {MAX_COUNTERS} events");
        let slots = programs.counter_slots(cpus, events.len() as u32)?;
        // Without this program, a switch that the kernel withholds loses one interval, which is
        // reported as a gap.
        if let Err(error) = programs.attach_to("resume_counters", "sched_exit_tp") {
            log::debug!("{error:#}");
        }
        let sampling =
            request.sampling.iter().filter(|_| request.enabled_classes.has(OptionalClass::Samples));
        let sampled = sampling.flat_map(|sampling| sampling.events.clone());
        Ok(Some(Self { events, slots, pinned: !times, sampled: sampled.collect() }))
    }

    pub fn open(&self, cpu: u32) -> Result<()> {
        // Pinned counters would otherwise take the slots that sampling needs.
        let sampled = self.sampled.iter().filter(|_| self.pinned);
        let _reserved: Vec<_> = sampled.map(|event| perf::counter(event, cpu, true)).collect();
        for (index, event) in (0..).zip(&self.events) {
            if let Some(counter) = perf::counter(event, cpu, self.pinned)? {
                // `__perf_read` gives nothing for a pinned event that found no slot.
                ensure!(
                    !self.pinned || counter.is_readable(),
                    "cannot count {event}: the PMU has no slot left, and this kernel lacks \
                     bpf_perf_event_read_value, which sharing slots needs; count or sample fewer events"
                );
                let filled = self.slots.fill(cpu, index, counter.0.as_fd());
                filled.with_context(|| format!("cannot count {event}: eBPF may not read it"))?;
            }
        }
        self.flush(cpu)
    }

    /// Closes a CPU's counters. The second flush reads the empty slots, so that no interval begins
    /// on these counters and ends on their replacements.
    pub fn close(&self, cpu: u32) -> Result<()> {
        self.flush(cpu)?;
        self.slots.clear(cpu);
        self.flush(cpu)
    }

    pub fn flush(&self, cpu: u32) -> Result<()> {
        self.slots.flush(cpu).with_context(|| format!("cannot read the counters of CPU {cpu}"))
    }
}
