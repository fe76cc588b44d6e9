//! The recorder with nothing to record, and with every CPU switching as fast as it can.

use std::fs;

use anyhow::Result;

use super::bench_env::BenchEnv;
use super::recorders;
use crate::table;

const IDLE_SECONDS: u32 = 15;
const ROUND_TRIPS: u32 = 500_000;

pub fn run(bench: &BenchEnv) -> Result<()> {
    // The command's parent is the recorder, whose threads' times are read after its start.
    let script = format!(
        "cpu() {{ cat /proc/$PPID/task/*/schedstat | awk '{{ sum += $1 }} END {{ printf \"%d\", sum }}'; }}
        sleep 2; before=$(cpu); sleep {IDLE_SECONDS}; echo \"{{\\\"cpu\\\": $(($(cpu) - before))}}\""
    );
    let cpu = bench.measure(bench.record()?.args(["-a", "--", "sh", "-c", &script]))?.get("cpu")?;
    let share = cpu as f64 / 1e7 / f64::from(IDLE_SECONDS);
    println!(
        "\nextremes: idle for {IDLE_SECONDS} s under -a, the recorder takes {share:.2}% of one CPU"
    );

    let cpus = fs::read_to_string("/proc/stat")?;
    let cpus = cpus.lines().filter_map(|line| line.split(' ').next()?.strip_prefix("cpu"));
    let pingpong = bench.program("pingpong");
    let each = |cpu| format!("taskset -c {cpu} '{}' {ROUND_TRIPS} & ", pingpong.display());
    let cpus = Vec::from_iter(cpus.filter(|cpu| !cpu.is_empty()));
    let (count, script) =
        (cpus.len() as i64, cpus.into_iter().map(each).collect::<String>() + "wait");
    let titles = ["a ping-pong on every CPU", "switches", "a second", "records lost"];
    let mut rows = vec![titles.map(String::from).into()];
    for recorder in recorders::available() {
        let figures =
            bench.measure((recorder.command)(bench)?.args(["--", "sh", "-c", &script]))?;
        let recording = (recorder.inspect)(bench)?;
        let switches = recording.switches.unwrap_or((figures.get("switches")? * count) as f64);
        let rate = switches / (figures.get("loop")? as f64 / 1e9);
        let cells = [switches, rate, recording.lost].map(|it| format!("{it:.0}"));
        rows.push([recorder.name.into()].into_iter().chain(cells).collect());
    }
    print!("{}", table::render(&rows));
    Ok(())
}
