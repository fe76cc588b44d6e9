//! Whether the recorder grows while processes come and go without pause.

use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};

use super::bench_env::{BenchEnv, MIB, WorkloadOutput, bytes_below, proc_field};
use super::stats::median;
use crate::table;

const INTERVAL: Duration = Duration::from_millis(250);
/// Growth up to this fraction, from the second quarter to the last, counts as flat.
const FLAT: f64 = 0.05;

/// The trigger in these flags fires without pause.
const ALWAYS_ON: &str = "--retain 64M --flight 5s --max-incidents 5 --trigger runq>2ms";

struct Sample {
    rss: f64,
    descriptors: f64,
    disk: f64,
}

/// Records the storm with these flags, prints what stayed flat, and returns the number of forks.
fn watch(bench: &BenchEnv, seconds: u32, flags: &str) -> Result<i64> {
    let mut command = bench.record()?;
    command.args(flags.split_whitespace()).args(["-a", "--"]);
    command.arg(bench.program("storm")).arg(seconds.to_string());
    let mut recorder = command.stdout(Stdio::piped()).spawn()?;
    let start = Instant::now();
    let mut samples = Vec::new();
    while start.elapsed().as_secs() < seconds.into() && recorder.try_wait()?.is_none() {
        samples.extend(sample(recorder.id(), bench));
        thread::sleep(INTERVAL);
    }
    let output = recorder.wait_with_output()?;
    ensure!(output.status.success(), "the recorder failed ({})", output.status);
    ensure!(samples.len() >= 16, "only {} samples of the recorder were taken", samples.len());

    let quarters = |value: fn(&Sample) -> f64| {
        let bound = |quarter| samples.len() * quarter / 4;
        [0, 1, 2, 3].map(|n| median(samples[bound(n)..bound(n + 1)].iter().map(value)))
    };
    let mut measures = vec![
        ("resident memory, MiB", quarters(|sample| sample.rss / MIB)),
        ("open descriptors", quarters(|sample| sample.descriptors)),
    ];
    if !flags.is_empty() {
        measures.push(("disk, MiB", quarters(|sample| sample.disk / MIB)));
    }
    let mut rows =
        vec![["median in quarter", "1", "2", "3", "4", "from 2 to 4"].map(String::from).into()];
    for (name, values @ [_, second, _, last]) in measures {
        // The first quarter is left out: buffers are still being touched for the first time.
        let growth = last / second - 1.0;
        let verdict = if growth <= FLAT { "flat" } else { "NOT FLAT" };
        let cells = [name.into()].into_iter().chain(values.map(|value| format!("{value:.1}")));
        rows.push(cells.chain([format!("{verdict} ({:+.1}%)", growth * 100.0)]).collect());
    }
    print!("{}", table::render(&rows));
    WorkloadOutput::parse(&String::from_utf8_lossy(&output.stdout)).get("forks")
}

pub fn always_on(bench: &BenchEnv, seconds: u32) -> Result<()> {
    println!("\nalways-on: {seconds} s of forks, execs and switches under -a {ALWAYS_ON}");
    let forks = watch(bench, seconds, ALWAYS_ON)?;
    println!(
        "{forks} forks; {} records, {} lost; recorder CPU {:.1} s, peak memory {:.1} MiB",
        bench.cost("records")?,
        bench.cost("lost")?,
        bench.cost("cpu_dur")? / 1e9,
        bench.cost("max_rss")? / MIB,
    );
    bench.check()
}

pub fn plain(bench: &BenchEnv, seconds: u32) -> Result<()> {
    println!("\nstorm: {seconds} s of forks, execs and switches under -a");
    let forks = watch(bench, seconds, "")?;
    let recorded = bench.count(
        "FROM 'forks/*.parquet' JOIN 'tasks/*.parquet' USING (task_id) \
         SELECT count(*) WHERE comm = 'storm'",
    )?;
    println!(
        "{recorded} of {forks} forks recorded; {} records, {} lost; {:.1} MiB written; \
         recorder CPU {:.1} s, peak memory {:.1} MiB",
        bench.cost("records")?,
        bench.cost("lost")?,
        bytes_below(&bench.trace())? / MIB,
        bench.cost("cpu_dur")? / 1e9,
        bench.cost("max_rss")? / MIB,
    );
    ensure!(recorded == forks as f64 || bench.cost("lost")? > 0.0, "the forks do not add up");
    bench.check()
}

/// Returns `None` once the process has exited, and if a part is removed while it is measured.
fn sample(pid: u32, bench: &BenchEnv) -> Option<Sample> {
    let rss = proc_field(&format!("/proc/{pid}/status"), "VmRSS")?;
    Some(Sample {
        rss: rss.strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0,
        descriptors: fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count() as f64,
        disk: bytes_below(&bench.trace()).ok()?,
    })
}
