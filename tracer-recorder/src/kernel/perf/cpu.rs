//! The perf events of one CPU.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use perf_event_open_sys::bindings::*;

use super::ring::Ring;
use super::sys::{Counter, Target};
use super::translate::Translator;
use super::{Event, Rate, Sampling, opening, user_state};
use crate::kernel::bpf::sys::link_perf_event;
use crate::kernel::privilege;
use crate::kernel::shared::Shared;
use crate::records::synthetic_class;

const MAPPINGS_RING: std::ops::RangeInclusive<usize> = 256 << 10..=4 << 20;
/// `perf_swevent_start_hrtimer` lengthens any shorter period of a clock, and the samples would then
/// understate the time.
const MIN_CLOCK_PERIOD: u64 = 10_000;

/// The eBPF program that drops samples of tasks outside the scope, with the memory in which it
/// counts the others.
pub struct SampleFilter {
    pub program: OwnedFd,
    pub shared: Arc<Shared>,
}

/// What to open on each CPU.
pub struct Plan {
    pub mappings: bool,
    pub mappings_ring: usize,
    pub samples: Option<(Sampling, SampleFilter)>,
    pub samples_ring: usize,
}

/// The open events of one CPU. The kernel stops them permanently when the CPU goes offline.
pub struct CpuEvents {
    pub rings: Vec<Ring>,
}

impl CpuEvents {
    pub fn open(plan: &Plan, cpu: u32) -> Result<Self> {
        let mut rings = Vec::new();
        if plan.mappings {
            rings.push(Self::mappings(cpu, plan.mappings_ring)?);
        }
        if let Some((sampling, filter)) = &plan.samples {
            rings.extend(Self::samples(sampling, filter, cpu, plan.samples_ring)?);
        }
        Ok(Self { rings })
    }

    pub fn mappings(cpu: u32, size: usize) -> Result<Ring> {
        let mut attributes = perf_event_attr {
            size: size_of::<perf_event_attr>() as u32,
            type_: PERF_TYPE_SOFTWARE,
            config: PERF_COUNT_SW_DUMMY.into(),
            ..Default::default()
        };
        attributes.set_mmap(1);
        // `build_id` is not requested. `perf_event_mmap_output` would leave its flag set in the
        // records of every other consumer, and perf 6.1 crashes on those.
        attributes.set_mmap2(1);
        attributes.set_ksymbol(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        let counter = open(attributes, cpu, size).context("cannot follow mappings")?;
        let translator = Translator::new(cpu, synthetic_class::MAPPINGS, Vec::new(), None);
        Ring::new(vec![counter], size, translator, None).context("cannot map a perf ring")
    }

    /// Opens the sampled events on a CPU. Returns `None` if all of them belong to other types of
    /// core.
    pub fn samples(
        sampling: &Sampling,
        filter: &SampleFilter,
        cpu: u32,
        size: usize,
    ) -> Result<Option<Ring>> {
        let mut counters = Vec::new();
        let mut filters = Vec::new();
        let mut ids = Vec::new();
        for event in &sampling.events {
            let how = sampling_attributes(event, sampling.rate, cpu)?;
            let counter =
                opening::on_cpu(event, cpu, how, |attributes| open(attributes, cpu, size))
                    .map_err(|error| opening::explain("sample", event, cpu, error))?;
            let Some(counter) = counter else {
                // No event has the id 0, so this only keeps the indexes of the other events in
                // place.
                ids.push(0);
                continue;
            };
            let link = link_perf_event(filter.program.as_fd(), counter.0.as_fd(), ids.len() as u64);
            filters.push(link.context("cannot filter samples")?);
            ids.push(counter.id()?);
            counters.push(counter);
        }
        if counters.is_empty() {
            return Ok(None);
        }
        let period = match sampling.rate {
            Rate::Period(period) => Some(period),
            Rate::PerSecond(_) => None,
        };
        let translator = Translator::new(cpu, synthetic_class::SAMPLES, ids, period);
        let ring = Ring::new(counters, size, translator, Some(filter.shared.clone()));
        let mut ring = ring.context("cannot map a perf ring; lower --buffer-size")?;
        ring.filters = filters;
        Ok(Some(ring))
    }
}

/// Returns the size of the ring for mappings. The kernel also puts every fork and exit in that
/// ring, at 56 bytes each, so it grows with the BPF ring's `ring_size`.
pub fn mappings_ring(ring_size: u32) -> usize {
    // Without `CAP_IPC_LOCK`, all perf rings share a small allowance of locked memory, which is
    // better spent on samples.
    let size = if privilege::may_lock_memory() { ring_size as usize / 2 } else { 0 };
    size.clamp(*MAPPINGS_RING.start(), *MAPPINGS_RING.end())
}

/// Returns the kernel's limit on the sampling rate.
pub fn max_samples_per_second() -> Option<u64> {
    std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").ok()?.trim().parse().ok()
}

/// Returns a slightly different sampling period for each CPU.
///
/// Clocks with the same period would stay in step. The recorder, woken by one CPU's sample, would
/// then keep running just when another CPU takes its sample, and be counted instead of the task
/// that it displaced. So each period is up to 1% longer, by a multiple of the golden ratio, which
/// keeps neighboring CPUs apart.
fn detuned_period(rate: u64, cpu: u32) -> u64 {
    let period = (1_000_000_000 / rate.max(1)).max(MIN_CLOCK_PERIOD);
    period + period * (u64::from(cpu) * 618 % 1000) / 100_000
}

fn sampling_attributes(event: &Event, rate: Rate, cpu: u32) -> Result<perf_event_attr> {
    let mut attributes = user_state::attributes();
    match rate {
        Rate::PerSecond(rate) => {
            let max_rate = max_samples_per_second().unwrap_or(u64::MAX);
            if rate > max_rate {
                bail!(
                    "this kernel takes at most {max_rate} samples a second; lower -F, or raise \
                     kernel.perf_event_max_sample_rate"
                );
            }
            if event.is_clock() {
                attributes.__bindgen_anon_1.sample_period = detuned_period(rate, cpu);
            } else {
                attributes.set_freq(1);
                attributes.__bindgen_anon_1.sample_freq = rate;
            }
            // The period is not requested with `-c`, because `perf_swevent_event` would then sample
            // every event.
            attributes.sample_type |= u64::from(PERF_SAMPLE_PERIOD);
        }
        Rate::Period(period) if event.is_clock() && period < MIN_CLOCK_PERIOD => {
            bail!("{event} counts nanoseconds; give -c at least {MIN_CLOCK_PERIOD}");
        }
        Rate::Period(period) => attributes.__bindgen_anon_1.sample_period = period,
    }
    Ok(attributes)
}

/// Opens an event with the attributes that all events with a ring share, and that `translate`
/// relies on.
fn open(mut attributes: perf_event_attr, cpu: u32, ring_size: usize) -> io::Result<Counter> {
    attributes.sample_type |=
        u64::from(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME);
    attributes.set_sample_id_all(1);
    attributes.set_disabled(1);
    attributes.set_use_clockid(1);
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes.set_watermark(1);
    attributes.__bindgen_anon_2.wakeup_watermark = (ring_size / 4) as u32;
    attributes.read_format = PERF_FORMAT_LOST.into();
    Counter::open(&mut attributes, Target::Cpu(cpu))
}
