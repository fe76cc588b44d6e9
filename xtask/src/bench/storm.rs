//! Whether the recorder grows while processes come and go without pause.

use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};

use super::lab::{Figures, Lab, MIB, bytes_below, proc_field};
use super::stats::median;
use crate::table;

const INTERVAL: Duration = Duration::from_millis(250);
/// Growth up to this fraction, from the second quarter to the last, counts as flat.
const FLAT: f64 = 0.05;

struct Sample {
    rss: f64,
    descriptors: f64,
}

pub fn run(lab: &Lab, seconds: u32) -> Result<()> {
    println!("\nstorm: {seconds} s of forks, execs and switches under -a");
    let mut command = lab.record()?;
    command.args(["-a", "--"]).arg(lab.program("storm")).arg(seconds.to_string());
    let mut recorder = command.stdout(Stdio::piped()).spawn()?;
    let start = Instant::now();
    let mut samples = Vec::new();
    while start.elapsed().as_secs() < seconds.into() && recorder.try_wait()?.is_none() {
        samples.extend(sample(recorder.id()));
        thread::sleep(INTERVAL);
    }
    let output = recorder.wait_with_output()?;
    ensure!(output.status.success(), "the recorder failed ({})", output.status);
    ensure!(samples.len() >= 16, "only {} samples of the recorder were taken", samples.len());

    let quarters = |value: fn(&Sample) -> f64| {
        let bound = |quarter| samples.len() * quarter / 4;
        [0, 1, 2, 3].map(|n| median(samples[bound(n)..bound(n + 1)].iter().map(value)))
    };
    let memory = quarters(|sample| sample.rss / MIB);
    let descriptors = quarters(|sample| sample.descriptors);
    let row = |title: &str, cells: [String; 4]| [title.into()].into_iter().chain(cells).collect();
    let rows = [
        row("median in quarter", [1, 2, 3, 4].map(|quarter| quarter.to_string())),
        row("resident memory, MiB", memory.map(|size| format!("{size:.1}"))),
        row("open descriptors", descriptors.map(|count| format!("{count:.0}"))),
    ];
    print!("{}", table::render(&rows));
    // The first quarter is left out: buffers are still being touched for the first time.
    for (name, [_, second, _, last]) in [("memory", memory), ("descriptors", descriptors)] {
        let growth = last / second - 1.0;
        let verdict = if growth <= FLAT { "flat" } else { "NOT FLAT" };
        println!("{name}: {verdict} ({:+.1}% from quarter 2 to 4)", growth * 100.0);
    }

    let forks = Figures::parse(&String::from_utf8_lossy(&output.stdout)).get("forks")?;
    let recorded = lab.count(
        "FROM 'forks/*.parquet' JOIN 'tasks/*.parquet' USING (task_id) \
         SELECT count(*) WHERE comm = 'storm'",
    )?;
    println!(
        "{recorded} of {forks} forks recorded; {} records, {} lost; {:.1} MiB written; \
         recorder CPU {:.1} s, peak memory {:.1} MiB",
        lab.cost("records")?,
        lab.cost("lost")?,
        bytes_below(&lab.trace())? / MIB,
        lab.cost("cpu_dur")? / 1e9,
        lab.cost("max_rss")? / MIB,
    );
    ensure!(recorded == forks as f64 || lab.cost("lost")? > 0.0, "the forks do not add up");
    lab.check()
}

/// `None` once the process has exited.
fn sample(pid: u32) -> Option<Sample> {
    let rss = proc_field(&format!("/proc/{pid}/status"), "VmRSS")?;
    Some(Sample {
        rss: rss.strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0,
        descriptors: fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count() as f64,
    })
}
