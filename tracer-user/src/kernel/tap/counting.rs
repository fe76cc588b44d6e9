//! The events that are counted, on each CPU.

use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};

use crate::kernel::bpf::{CounterSlots, Programs};
use crate::kernel::{Event, perf};
use crate::records::MAX_COUNTERS;

pub struct Counting {
    events: Vec<Event>,
    slots: CounterSlots,
}

impl Counting {
    /// `None` if nothing is to be counted.
    pub fn new(events: &[Event], programs: &mut Programs, cpus: u32) -> Result<Option<Self>> {
        if events.is_empty() {
            return Ok(None);
        }
        ensure!(events.len() <= MAX_COUNTERS, "--counters takes at most {MAX_COUNTERS} events");
        let slots = programs.counter_slots(cpus, events.len() as u32)?;
        Ok(Some(Self { events: events.to_vec(), slots }))
    }

    pub fn open(&self, cpu: u32) -> Result<()> {
        for (index, event) in (0..).zip(&self.events) {
            if let Some(counter) = perf::counter(event, cpu)? {
                let filled = self.slots.fill(cpu, index, counter.0.as_fd());
                filled.with_context(|| format!("cannot count {event}: eBPF may not read it"))?;
            }
        }
        self.flush(cpu)
    }

    /// The last flush reads nothing, so that no stretch begins on these counters and ends on others.
    pub fn close(&self, cpu: u32) -> Result<()> {
        self.flush(cpu)?;
        self.slots.clear(cpu);
        self.flush(cpu)
    }

    pub fn flush(&self, cpu: u32) -> Result<()> {
        self.slots.flush(cpu).with_context(|| format!("cannot read the counters of CPU {cpu}"))
    }
}
