//! The counts that the pipeline publishes for the status line, the summary and `tracer ctl status`.

use tracer_format::schema::{GapReason, Nanos, Rows};
use tracer_format::store::Cost;

use crate::kernel::{clock, proc};

/// The counts of a recording so far.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The time up to which the trace is readable, once it has a manifest.
    pub complete_until: Option<Nanos>,
    pub threads: usize,
    pub records: u64,
    pub switches: u64,
    pub execs: u64,
    /// The count of forks, execs and exits.
    pub changes: u64,
    pub samples: u64,
    pub wait_stacks: u64,
    pub counts: u64,
    pub calls: u64,
    pub marks: u64,
    pub events: u64,
    pub requests: u64,
    pub async_runs: u64,
    pub disk_io: u64,
    /// The calls that were shorter than `--min-duration`. They do not count as lost.
    pub short_calls: u64,
    pub lost: u64,
    /// The count of rows in `gaps`. Some gaps have no count of lost records.
    pub gaps: u64,
    pub bytes: u64,
    /// The number of the part that is being written.
    pub part: Option<u64>,
    /// The first part of this recording. Parts with lower numbers are from earlier recordings.
    pub first_part: u64,
    /// No part is being written, because the disk is full.
    pub is_disk_full: bool,
    pub flight: Option<FlightProgress>,
    /// The rows that were dropped from the stream because its reader was too slow.
    pub unstreamed: u64,
}

#[derive(Clone, Copy)]
pub struct FlightProgress {
    pub incidents: u64,
    pub memory: u64,
    /// How much of the window the pool holds.
    pub covers: Nanos,
}

impl Progress {
    pub(super) fn count(&mut self, rows: &Rows) {
        let switches = rows.runs.iter().filter(|run| run.end_state.is_switch());
        self.switches += switches.count() as u64;
        self.execs += rows.execs.len() as u64;
        self.changes += (rows.forks.len() + rows.execs.len() + rows.exits.len()) as u64;
        self.samples += rows.samples.len() as u64;
        self.wait_stacks += rows.waits.iter().filter(|wait| wait.stack_id.is_some()).count() as u64;
        self.counts += rows.counters.len() as u64;
        self.calls += rows.calls.len() as u64;
        self.marks += rows.marks.len() as u64;
        self.events += rows.events.len() as u64;
        self.requests += rows.requests.len() as u64;
        self.async_runs += rows.async_runs.len() as u64;
        self.disk_io += rows.disk_io.len() as u64;
        for gap in &rows.gaps {
            match gap.reason {
                GapReason::Filtered => self.short_calls += gap.lost.unwrap_or(0) as u64 / 2,
                _ => self.gaps += 1,
            }
        }
    }

    pub fn cost(&self) -> Cost {
        let cpu_dur = clock::process_cpu();
        let max_rss = proc::peak_memory() as i64;
        Cost { cpu_dur, max_rss, records: self.records, lost: self.lost }
    }
}
