//! The cost of a probed call, and of attaching and detaching many probes, beside bpftrace's.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::bench_env::{BenchEnv, WorkloadOutput, on_path};
use super::stats::{in_turns, median, ratio, spread};
use crate::command::Run;
use crate::{paths, table};

const CALLS: u32 = 200_000;
const RUNS: u32 = 7;
/// bpftrace gets only this many probes. It detaches them one by one, so 2,000 would take minutes.
const PEERS_FUNCTIONS: &str = "idle00*";

const AT_ENTRY: &str = "uprobe:BINARY:probed { @start[tid] = nsecs; }";
const PRINTS: &str =
    r#"uretprobe:BINARY:probed { printf("%d %d %d\n", tid, nsecs - @start[tid], retval); }"#;
const COUNTS: &str = "uretprobe:BINARY:probed { @took = hist(nsecs - @start[tid]); }";

#[derive(Clone, Copy)]
enum ProbeMethod {
    Bare,
    Empty,
    Tracer(&'static [&'static str]),
    Bpftrace(&'static str),
}

const PROBE_METHODS: [(&str, ProbeMethod); 7] = [
    ("not probed", ProbeMethod::Bare),
    ("empty probes at the same sites", ProbeMethod::Empty),
    ("bpftrace, printing each call", ProbeMethod::Bpftrace(PRINTS)),
    ("bpftrace, keeping a histogram", ProbeMethod::Bpftrace(COUNTS)),
    ("tracer", ProbeMethod::Tracer(&[])),
    ("tracer --min-duration 1s", ProbeMethod::Tracer(&["--min-duration", "1s"])),
    ("tracer --uretprobe", ProbeMethod::Tracer(&["--uretprobe"])),
];

pub fn run(bench: &BenchEnv) -> Result<()> {
    println!("\nprobes: {RUNS} runs of {CALLS} calls of a short function; median (quartiles)");
    let mut times = PROBE_METHODS.map(|_| Vec::new());
    for index in in_turns(PROBE_METHODS.len(), RUNS) {
        times[index].push(time_per_call(bench, PROBE_METHODS[index].1)?);
    }
    for (index, title) in ["mean", "undisturbed"].into_iter().enumerate() {
        let times = times.each_ref().map(|runs| Vec::from_iter(runs.iter().map(|run| run[index])));
        let titles = [title, "ns a call", "of empty probes", "of printing", "of a histogram"];
        let mut rows = vec![titles.map(String::from).into()];
        for ((title, _), own) in PROBE_METHODS.iter().zip(&times) {
            let [own_median, peers @ ..] =
                [own, &times[1], &times[2], &times[3]].map(|it| median(it.iter().copied()));
            let ratios = peers.map(|peer| ratio(own_median, peer));
            rows.push([title.to_string(), spread(own)].into_iter().chain(ratios).collect());
        }
        println!("{}", table::render(&rows));
    }
    attach_and_detach(bench)
}

fn time_per_call(bench: &BenchEnv, method: ProbeMethod) -> Result<[f64; 2]> {
    let figures = match method {
        ProbeMethod::Bare => {
            bench.measure(Command::new(bench.program("calls")).arg(CALLS.to_string()))?
        }
        ProbeMethod::Empty => {
            let (program, mut floor) =
                (bench.program("calls"), Command::new(bench.program("floor")));
            floor.arg(&program).args(sites(bench)?).arg("--").arg(&program);
            bench.measure(floor.arg(CALLS.to_string()))?
        }
        ProbeMethod::Bpftrace(_) if !on_path("bpftrace") => return Ok([f64::NAN; 2]),
        ProbeMethod::Bpftrace(at_return) => {
            bpftrace(bench, &format!("{AT_ENTRY} {at_return}"), CALLS)?
        }
        ProbeMethod::Tracer(flags) => {
            let figures = tracer(bench, "probed", flags, CALLS)?;
            let accounted = bench.count(
                "SELECT (SELECT count(dur) FROM 'calls/*.parquet') + \
                 (SELECT coalesce(sum(lost), 0) / 2 FROM 'gaps/*.parquet' WHERE reason = 'filtered')",
            )?;
            ensure!(accounted == f64::from(CALLS), "tracer kept {accounted} calls of {CALLS}");
            figures
        }
    };
    figures.steps(CALLS)
}

/// Returns the offsets in the file of the function's first instruction and of its returns.
fn sites(bench: &BenchEnv) -> Result<Vec<String>> {
    let mut objdump = Command::new("objdump");
    objdump.args(["--disassemble=probed", "--no-show-raw-insn", "--file-offsets"]);
    let listing = objdump.arg(bench.program("calls")).read()?;
    let hex = |text: &str| u64::from_str_radix(text.trim(), 16).ok();
    let sites = || {
        let (offset, code) = listing.split_once("<probed> (File Offset: 0x")?.1.split_once("):")?;
        let code = code.lines().filter_map(|line| line.split_once(":\t"));
        let (offset, entry) = (hex(offset)?, hex(code.clone().next()?.0)?);
        let returns = code.filter(|(_, text)| text.starts_with("ret")).filter_map(|it| hex(it.0));
        Some(
            [entry]
                .into_iter()
                .chain(returns)
                .map(|at| (at - entry + offset).to_string())
                .collect(),
        )
    };
    sites().context("objdump does not show the probed function")
}

fn attach_and_detach(bench: &BenchEnv) -> Result<()> {
    let both_ends = format!(
        "uprobe:BINARY:{PEERS_FUNCTIONS}, uretprobe:BINARY:{PEERS_FUNCTIONS} {{ @n = count(); }}"
    );
    let methods: [(&str, &dyn Fn() -> Result<WorkloadOutput>); 4] = [
        ("tracer, 1 function", &|| tracer(bench, "probed", &[], 0)),
        ("tracer, 2,000", &|| tracer(bench, "idle*", &[], 0)),
        ("tracer, 2,000, --max-call-rate", &|| {
            tracer(bench, "idle*", &["--max-call-rate", "1000"], 0)
        }),
        ("bpftrace, 100", &|| bpftrace(bench, &both_ends, 0)),
    ];
    let methods = &methods[..methods.len() - usize::from(!on_path("bpftrace"))];
    let mut times = vec![[Vec::new(), Vec::new()]; methods.len()];
    for run in 0..3 {
        // The slow ones are far apart in one run.
        for ((_, method), [start, stop]) in
            methods.iter().zip(&mut times).take(if run == 0 { 4 } else { 2 })
        {
            let figures = method()?;
            start.push((figures.get("began")? - figures.get("spawned")?) as f64 / 1e6);
            stop.push((figures.get("exited")? - figures.get("ended")?) as f64 / 1e6);
        }
    }
    let mut rows = vec![["", "start, ms", "stop, ms"].map(String::from).into()];
    for ((title, _), times) in methods.iter().zip(times) {
        let [start, stop] = times.map(|times| format!("{:.0}", median(times)));
        rows.push(vec![title.to_string(), start, stop]);
    }
    print!("{}", table::render(&rows));
    Ok(())
}

fn tracer(bench: &BenchEnv, functions: &str, flags: &[&str], calls: u32) -> Result<WorkloadOutput> {
    let (program, mut record) = (bench.program("calls"), bench.record()?);
    record.arg("--probe").arg(format!("{}:{functions}", program.display())).args(flags);
    bench.measure_quietly(record.arg("--").arg(program).arg(calls.to_string()))
}

fn bpftrace(bench: &BenchEnv, script: &str, calls: u32) -> Result<WorkloadOutput> {
    paths::empty(&bench.scratch)?;
    let program = bench.program("calls").display().to_string();
    let mut bpftrace = Command::new("bpftrace");
    bpftrace.args(["-q", "-e", &script.replace("BINARY", &program)]);
    bpftrace.arg("-o").arg(bench.scratch.join("output"));
    bpftrace.args(["-c", &format!("{program} {calls}")]);
    // Without tracefs it complains of each probe that it has removed.
    bench.measure_quietly(&bpftrace)
}
