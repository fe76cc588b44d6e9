//! What recording a context switch costs, where nothing happens but switches.

use std::process::Command;

use anyhow::{Result, ensure};

use super::bench_env::{BenchEnv, MIB, WorkloadOutput};
use super::recorders::{self, Recorder, Recording};
use super::stats::{in_turns, median, ratio, spread};
use crate::command::Run;
use crate::table;

/// The workload and a recorder start and stop counting at slightly different moments.
const SWITCH_TOLERANCE: f64 = 100.0;

/// Times are in nanoseconds.
struct Sample {
    /// These are the mean time, and the time in an undisturbed batch.
    round_trip: [f64; 2],
    switches: f64,
    recorder_cpu: f64,
    max_rss: f64,
    start: f64,
    stop: f64,
    recording: Recording,
}

/// One run under one recorder, with the runs that it is compared with.
struct RecorderRun {
    full: Sample,
    /// This run has no round trips, so it shows what starting and stopping cost.
    empty: Sample,
    bare_round_trip: [f64; 2],
}

type Metric = (&'static str, fn(&RecorderRun) -> f64);

const METRICS: [Metric; 10] = [
    ("added to a round trip, ns", |turn| turn.full.round_trip[0] - turn.bare_round_trip[0]),
    ("to an undisturbed one, ns", |turn| turn.full.round_trip[1] - turn.bare_round_trip[1]),
    ("recorder CPU a switch, ns", |RecorderRun { full, empty, .. }| {
        (full.recorder_cpu - empty.recorder_cpu) / full.switches
    }),
    ("bytes a switch", |turn| turn.full.recording.bytes / turn.full.switches),
    ("peak memory, MiB", |turn| turn.full.max_rss / MIB),
    ("start, ms", |turn| turn.full.start / 1e6),
    ("stop, ms", |turn| turn.full.stop / 1e6),
    ("CPU to start and stop, ms", |turn| turn.empty.recorder_cpu / 1e6),
    ("switches the workload counted", |turn| turn.full.switches),
    ("switches recorded", |turn| turn.full.recording.switches.unwrap_or(f64::NAN)),
];

pub fn run(bench: &BenchEnv, runs: u32, round_trips: u32) -> Result<()> {
    println!("\npingpong: {runs} runs of {round_trips} round trips; median (quartiles)");
    let (recorders, mut bare) = (recorders::available(), Vec::new());
    let mut turns = Vec::from_iter(recorders.iter().map(|_| Vec::new()));
    for index in in_turns(recorders.len(), runs) {
        let empty = sample(bench, Some(recorders[index]), 0)?;
        let bare_round_trip = sample(bench, None, round_trips)?.round_trip;
        let full = sample(bench, Some(recorders[index]), round_trips)?;
        turns[index].push(RecorderRun { full, empty, bare_round_trip });
        bare.push(bare_round_trip[0]);
    }
    let table = table::render(&rows(&recorders, &turns));
    println!("bare round trip, ns: {}\n{table}", spread(&bare));
    Ok(())
}

fn sample(bench: &BenchEnv, recorder: Option<&Recorder>, round_trips: u32) -> Result<Sample> {
    let mut measure = Command::new(bench.program("measure"));
    if let Some(recorder) = recorder {
        let command = (recorder.command)(bench)?;
        measure.arg(command.get_program()).args(command.get_args()).arg("--");
    }
    let output = measure.arg(bench.program("pingpong")).arg(round_trips.to_string()).read()?;
    let figures = WorkloadOutput::parse(&output);
    let difference = |a, b| anyhow::Ok((figures.get(a)? - figures.get(b)?) as f64);

    let switches = figures.get("switches")? as f64;
    let mut recording = Recording::default();
    if let Some(recorder) = recorder.filter(|_| round_trips > 0) {
        recording = (recorder.inspect)(bench)?;
        let recorded = recording.switches.unwrap_or(switches);
        ensure!(
            recorded <= switches + SWITCH_TOLERANCE
                && (recorded >= switches - SWITCH_TOLERANCE || recording.lost > 0.0),
            "the workload made {switches} switches, but {} recorded {recorded} and lost {}",
            recorder.name,
            recording.lost
        );
    }
    Ok(Sample {
        round_trip: figures.steps(round_trips)?,
        switches,
        recorder_cpu: difference("all_cpu", "own_cpu")?,
        max_rss: figures.get("max_rss")? as f64,
        start: difference("began", "spawned")?,
        stop: difference("exited", "ended")?,
        recording,
    })
}

fn rows(recorders: &[&Recorder], turns: &[Vec<RecorderRun>]) -> Vec<Vec<String>> {
    let names = Vec::from_iter(recorders.iter().map(|recorder| recorder.name));
    let mut header = vec![String::new()];
    header.extend(names.iter().map(|name| name.to_string()));
    header.extend(names[1..].iter().map(|peer| format!("{} / {peer}", names[0])));

    let mut rows = vec![header];
    for (title, metric) in METRICS {
        let values: Vec<Vec<f64>> =
            turns.iter().map(|own| own.iter().map(metric).collect()).collect();
        let medians: Vec<f64> = values.iter().map(|own| median(own.iter().copied())).collect();
        let mut row = vec![title.into()];
        row.extend(values.iter().map(|own| spread(own)));
        row.extend(medians[1..].iter().map(|&peer| ratio(medians[0], peer)));
        rows.push(row);
    }
    let lost =
        |own: &Vec<RecorderRun>| own.iter().map(|turn| turn.full.recording.lost).sum::<f64>();
    let lost = turns.iter().map(|own| lost(own).to_string());
    rows.push(["records lost, all runs".into()].into_iter().chain(lost).collect());
    rows
}
