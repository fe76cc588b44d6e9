//! What every benchmark needs: the programs, a place for output, and ways to read a trace.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use crate::command::Run;
use crate::paths;

pub const MIB: f64 = (1 << 20) as f64;

pub struct BenchEnv {
    pub tracer: PathBuf,
    programs: PathBuf,
    /// Holds the output of the latest recording.
    pub scratch: PathBuf,
}

impl BenchEnv {
    pub fn new(tracer: PathBuf, programs: PathBuf) -> Result<Self> {
        let scratch = programs.join("scratch");
        paths::empty(&scratch)?;
        Ok(Self { tracer, programs, scratch })
    }

    /// The program made from `xtask/workloads/NAME.c`.
    pub fn program(&self, name: &str) -> PathBuf {
        self.programs.join(name)
    }

    pub fn trace(&self) -> PathBuf {
        self.scratch.join("trace")
    }

    /// Returns `tracer record` with default settings and no scope yet, and discards the previous recording.
    pub fn record(&self) -> Result<Command> {
        paths::empty(&self.scratch)?;
        let mut tracer = Command::new(&self.tracer);
        tracer.args(["record", "-q", "-o"]).arg(self.trace());
        Ok(tracer)
    }

    /// Runs the command under `xtask/workloads/measure.c`.
    pub fn measure(&self, command: &Command) -> Result<WorkloadOutput> {
        let mut measure = Command::new(self.program("measure"));
        measure.arg(command.get_program()).args(command.get_args()).env_remove("DEBUGINFOD_URLS");
        Ok(WorkloadOutput::parse(&measure.read()?))
    }

    /// Measures the command, and shows its standard error only if it fails.
    pub fn measure_quietly(&self, command: &Command) -> Result<WorkloadOutput> {
        let (log, mut quiet) = (self.scratch.join("errors"), Command::new("sh"));
        quiet.args(["-c", r#"exec "$@" 2> "$0""#]).arg(&log);
        quiet.arg(command.get_program()).args(command.get_args());
        self.measure(&quiet).with_context(|| fs::read_to_string(log).unwrap_or_default())
    }

    /// Returns the one number that `sql` selects. A table is written `'NAME/*.parquet'`.
    pub fn count(&self, sql: &str) -> Result<f64> {
        let mut duckdb = Command::new("duckdb");
        duckdb.args(["-init", "/dev/null", "-batch", "-noheader", "-list", "-c", sql]);
        let answer = duckdb.current_dir(self.trace()).read()?;
        answer.trim().parse().with_context(|| format!("`{sql}` gave {answer:?}"))
    }

    /// Returns a figure from the recorder's own account, in the manifest.
    pub fn cost(&self, name: &str) -> Result<f64> {
        let manifest: Value =
            serde_json::from_slice(&fs::read(self.trace().join("manifest.json"))?)?;
        manifest["cost"][name].as_f64().with_context(|| format!("the manifest has no cost.{name}"))
    }

    pub fn check(&self) -> Result<()> {
        Command::new(&self.tracer).arg("check").arg(self.trace()).run()
    }
}

impl Drop for BenchEnv {
    /// The recordings belong to root, and would stop a user's `cargo clean`.
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.scratch);
    }
}

/// What the programs in `xtask/workloads` print: lines of JSON objects, taken together.
pub struct WorkloadOutput(Map<String, Value>);

impl WorkloadOutput {
    pub fn parse(output: &str) -> Self {
        let objects =
            output.lines().filter_map(|line| serde_json::from_str::<Map<_, _>>(line).ok());
        Self(objects.flatten().collect())
    }

    /// Returns what `time_steps` measured of a step: its mean time, and its time when nothing disturbs it.
    pub fn steps(&self, count: u32) -> Result<[f64; 2]> {
        Ok([self.get("loop")? as f64 / f64::from(count.max(1)), self.get("undisturbed")? as f64])
    }

    pub fn get(&self, name: &str) -> Result<i64> {
        self.0.get(name).and_then(Value::as_i64).with_context(|| format!("no {name} was reported"))
    }
}

pub fn on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|directory| directory.join(program).is_file())
}

pub fn bytes_below(dir: &Path) -> Result<f64> {
    paths::files_below(dir)?.iter().map(|file| Ok(file.metadata()?.len() as f64)).sum()
}

/// The value of the first `key: value` line in a file like `/proc/cpuinfo`.
pub fn proc_field(file: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().into())
}

pub fn describe_machine() -> Result<String> {
    let model = proc_field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let cpus = std::thread::available_parallelism()?;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let load = fs::read_to_string("/proc/loadavg")?;
    let load = load.split(' ').next().unwrap_or_default();
    Ok(format!("{model}, {cpus} CPUs, Linux {}, load average {load}", kernel.trim()))
}
