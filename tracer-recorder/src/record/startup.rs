//! Builds the model's configuration and the trace's header when a recording begins.

use anyhow::Result;
use tracer_format::schema::{self, Name, Nanos};

use super::options::Options;
use crate::kernel::proc::Machine;
use crate::kernel::{self, Event, EventSource, clock};
use crate::model::{self, PeriodUnit, Probed, SampledEvent};

pub fn config(
    options: &Options,
    event_source: &EventSource,
    probed: Probed,
    machine: &Machine,
) -> model::Config {
    let events = event_source.sampling().into_iter().flat_map(|sampling| &sampling.events);
    let threshold = options.wait_stacks.map_or(u64::MAX, |wait| clock::nanos(wait.threshold));
    model::Config {
        all: options.scope.all,
        on: event_source.classes(),
        last_id: 0,
        throttling: event_source.sees_throttling(),
        sees_unix_closes: event_source.sees_unix_closes(),
        measured: event_source.measured(),
        argv: options.argv,
        wait_threshold: threshold.min(Nanos::MAX as u64) as Nanos,
        page_size: machine.page_size,
        max_threads: model::MAX_THREADS,
        events: events
            .map(|event| SampledEvent {
                name: event.to_string().into(),
                period_unit: period_unit(event),
            })
            .collect(),
        counters: options.counters.iter().map(|event| event.to_string().into()).collect(),
        probed,
    }
}

fn period_unit(event: &Event) -> PeriodUnit {
    if event.is_clock() {
        return PeriodUnit::Nanos { all_modes: event.is_in_all_modes() };
    }
    let speed = event.is_cycles().then(kernel::cycles_per_nano).flatten();
    speed.map_or(PeriodUnit::None, |per_nano| PeriodUnit::Cycles {
        per_nano,
        all_modes: *event == Event::cycles(),
    })
}

pub fn header(
    options: &Options,
    machine: Machine,
    start: u64,
    cpus: usize,
) -> Result<schema::Trace> {
    Ok(schema::Trace {
        ts: start as Nanos,
        recording_id: tracer_format::store::random_id()?.into(),
        host: machine.host.into(),
        boot_id: machine.boot_id.map(Name::from),
        kernel: machine.kernel.into(),
        arch: std::env::consts::ARCH.into(),
        cpus: cpus as i32,
        labels: options.labels.clone(),
        tracer_version: env!("CARGO_PKG_VERSION").into(),
    })
}
