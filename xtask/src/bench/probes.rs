//! The cost of a probed call, and of attaching and detaching many probes, beside bpftrace's.

use std::process::Command;

use anyhow::{Result, ensure};

use super::lab::{Figures, Lab};
use super::stats::median;
use crate::{paths, table};

const CALLS: u32 = 200_000;
const RUNS: usize = 7;
/// bpftrace takes this many out one by one, so 2,000 would take minutes.
const PEERS_FUNCTIONS: &str = "idle00*";

const AT_ENTRY: &str = "uprobe:BINARY:probed { @start[tid] = nsecs; }";
const PRINTS: &str =
    r#"uretprobe:BINARY:probed { printf("%d %d %d\n", tid, nsecs - @start[tid], retval); }"#;
const COUNTS: &str = "uretprobe:BINARY:probed { @took = hist(nsecs - @start[tid]); }";

#[derive(Clone, Copy)]
enum Way {
    Bare,
    Tracer(&'static [&'static str]),
    Bpftrace(&'static str),
}

const WAYS: [(&str, Way); 6] = [
    ("not probed", Way::Bare),
    ("bpftrace, printing each call", Way::Bpftrace(PRINTS)),
    ("bpftrace, keeping a histogram", Way::Bpftrace(COUNTS)),
    ("tracer", Way::Tracer(&[])),
    ("tracer --min-duration 1s", Way::Tracer(&["--min-duration", "1s"])),
    ("tracer --uretprobe", Way::Tracer(&["--uretprobe"])),
];

pub fn run(lab: &Lab) -> Result<()> {
    println!("\nprobes: {CALLS} calls of a short function, median of {RUNS} runs");
    let mut times = WAYS.map(|_| Vec::new());
    for _ in 0..RUNS {
        for ((_, way), times) in WAYS.iter().zip(&mut times) {
            times.push(time_per_call(lab, *way)?);
        }
    }
    let medians = times.map(median);
    let mut rows =
        vec![["", "ns a call", "of printing", "of a histogram"].map(String::from).into()];
    for ((title, _), time) in WAYS.iter().zip(medians) {
        let [printing, counting] = [1, 2].map(|peer| format!("{:.2}", time / medians[peer]));
        rows.push(vec![title.to_string(), format!("{time:.0}"), printing, counting]);
    }
    print!("{}", table::render(&rows));
    attach_and_detach(lab)
}

fn time_per_call(lab: &Lab, way: Way) -> Result<f64> {
    let figures = match way {
        Way::Bare => lab.measure(Command::new(lab.program("calls")).arg(CALLS.to_string()))?,
        Way::Bpftrace(at_return) => bpftrace(lab, &format!("{AT_ENTRY} {at_return}"), CALLS)?,
        Way::Tracer(flags) => {
            let figures = tracer(lab, "probed", flags, CALLS)?;
            let accounted = lab.count(
                "SELECT (SELECT count(dur) FROM 'calls/*.parquet') + \
                 (SELECT coalesce(sum(lost), 0) / 2 FROM 'gaps/*.parquet' WHERE reason = 'filtered')",
            )?;
            ensure!(accounted == f64::from(CALLS), "tracer kept {accounted} calls of {CALLS}");
            figures
        }
    };
    Ok(figures.get("took")? as f64 / f64::from(CALLS))
}

fn attach_and_detach(lab: &Lab) -> Result<()> {
    let both_ends = format!(
        "uprobe:BINARY:{PEERS_FUNCTIONS}, uretprobe:BINARY:{PEERS_FUNCTIONS} {{ @n = count(); }}"
    );
    let ways: [(&str, &dyn Fn() -> Result<Figures>); 4] = [
        ("tracer, 1 function", &|| tracer(lab, "probed", &[], 0)),
        ("tracer, 2,000", &|| tracer(lab, "idle*", &[], 0)),
        ("tracer, 2,000, --max-call-rate", &|| {
            tracer(lab, "idle*", &["--max-call-rate", "1000"], 0)
        }),
        ("bpftrace, 100", &|| bpftrace(lab, &both_ends, 0)),
    ];
    let mut times = ways.map(|_| [Vec::new(), Vec::new()]);
    for _ in 0..3 {
        for ((_, way), [start, stop]) in ways.iter().zip(&mut times) {
            let figures = way()?;
            start.push((figures.get("began")? - figures.get("spawned")?) as f64 / 1e6);
            stop.push((figures.get("exited")? - figures.get("ended")?) as f64 / 1e6);
        }
    }
    let mut rows = vec![["", "start, ms", "stop, ms"].map(String::from).into()];
    for ((title, _), times) in ways.iter().zip(times) {
        let [start, stop] = times.map(|times| format!("{:.0}", median(times)));
        rows.push(vec![title.to_string(), start, stop]);
    }
    print!("\n{}", table::render(&rows));
    Ok(())
}

fn tracer(lab: &Lab, functions: &str, flags: &[&str], calls: u32) -> Result<Figures> {
    let (program, mut record) = (lab.program("calls"), lab.record()?);
    record.arg("--probe").arg(format!("{}:{functions}", program.display())).args(flags);
    lab.measure(record.arg("--").arg(program).arg(calls.to_string()))
}

fn bpftrace(lab: &Lab, script: &str, calls: u32) -> Result<Figures> {
    paths::empty(&lab.scratch)?;
    let program = lab.program("calls").display().to_string();
    let mut bpftrace = Command::new("bpftrace");
    bpftrace.args(["-q", "-e", &script.replace("BINARY", &program)]);
    bpftrace.arg("-o").arg(lab.scratch.join("output"));
    bpftrace.args(["-c", &format!("{program} {calls}")]);
    // Without tracefs it complains of each probe that it has removed.
    lab.measure_quietly(&bpftrace)
}
