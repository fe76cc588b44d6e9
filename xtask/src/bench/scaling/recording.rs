//! Records one job twice: while it grows, and from when it is fully grown until it ends.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use super::containers::Containers;
use super::{Cost, Dimension};
use crate::bench::bench_env::{BenchEnv, WorkloadOutput};
use crate::command::Run;
use crate::paths;

pub const STAGES: [&str; 3] =
    ["record, as it grows", "  its exit, in wall time", "record, from its full size"];

pub struct Recorded {
    /// The workload's pid.
    pub pid: u32,
    /// The cost of each of the [`STAGES`].
    pub costs: [Cost; 3],
}

/// The workload ends with its input, which is closed when this is dropped.
struct Workload(Child);

impl Drop for Workload {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// Leaves the first of the two recordings in the scratch directory.
pub fn record(bench: &BenchEnv, dimension: Dimension, size: u32) -> Result<Recorded> {
    paths::empty(&bench.scratch)?;
    let fake_root = bench.scratch.join("host");
    fs::create_dir(&fake_root)?;
    let containers = (dimension == Dimension::Containers)
        .then(|| Containers::stage(size, &fake_root))
        .transpose()?;
    let mut workload = Command::new(bench.program("scaling"));
    workload.args([dimension.name(), size.to_string()]);
    workload.arg(containers.as_ref().map_or(&fake_root, |it| &it.parent));
    let mut workload = Workload(workload.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    let pid = workload.0.id();

    let flags: &[_] = if dimension == Dimension::Parts { &["--rotate", "100ms"] } else { &[] };
    let recorder = start(bench, pid, &bench.trace(), &fake_root, flags)?;
    workload.0.stdin.as_mut().context("no pipe")?.write_all(&[0])?;
    let answer = workload.0.stdout.as_mut().context("no pipe")?.read_exact(&mut [0]);
    answer.context("the workload failed")?;
    let asked = SystemTime::UNIX_EPOCH.elapsed()?;
    Command::new(&bench.tracer).arg("ctl").arg(bench.trace()).arg("stop").read()?;
    let growing = finish(recorder)?;
    let exit = growing.get("exited")? as f64 / 1e9 - asked.as_secs_f64();

    let recorder = start(bench, pid, &bench.scratch.join("grown"), &fake_root, &[])?;
    ensure!(workload.0.wait()?.success(), "the workload failed");
    let grown = finish(recorder)?;
    // The exit has no memory figure of its own, and the table shows NaN as a dash.
    let costs = [Cost::of(&growing)?, Cost { seconds: exit, mib: f64::NAN }, Cost::of(&grown)?];
    Ok(Recorded { pid, costs })
}

/// Returns once it is recording.
fn start(
    bench: &BenchEnv,
    pid: u32,
    trace: &Path,
    fake_root: &Path,
    flags: &[&str],
) -> Result<Child> {
    let program = bench.program("scaling");
    let program = program.display();
    let mut recorder = Command::new(bench.program("measure"));
    recorder.arg(&bench.tracer).args(["record", "-q", "-o"]).arg(trace).args(flags);
    recorder.args(["-p", &pid.to_string(), "--counters", "page-faults"]);
    recorder.args(["--probe", &format!("{program}:step")]);
    recorder.args(["--probe", &format!("usdt:{program}:scaling:step")]);
    let log = trace.with_extension("log");
    recorder.env("TRACER_HOST_ROOT", fake_root).stderr(fs::File::create(&log)?);
    let mut recorder = recorder.stdout(Stdio::piped()).spawn()?;
    while !trace.join("manifest.json").exists() {
        ensure!(recorder.try_wait()?.is_none(), "{}", fs::read_to_string(log)?);
        thread::sleep(Duration::from_millis(5));
    }
    Ok(recorder)
}

fn finish(recorder: Child) -> Result<WorkloadOutput> {
    let output = recorder.wait_with_output()?;
    ensure!(output.status.success(), "the recorder failed ({})", output.status);
    Ok(WorkloadOutput::parse(&String::from_utf8_lossy(&output.stdout)))
}
