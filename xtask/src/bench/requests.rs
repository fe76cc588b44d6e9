//! What the class `requests` adds to a request, beside perf on the same tracepoints.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::bench_env::{BenchEnv, WorkloadOutput, bytes_below, on_path};
use super::recorders::perf_events;
use super::stats::{in_turns, median, ratio, spread};
use crate::table;

const BURST: u32 = 30_000;
const RATE: u32 = 10_000;
/// A paced run lasts for one flush of the recorder.
const PACED: u32 = 3 * RATE;
/// The workload sends this many before it measures.
const WARM_UP: u32 = 1000;

/// Each recorder is compared with the one before it.
#[derive(Clone, Copy, PartialEq)]
enum Recorder {
    Defaults,
    Requests,
    None,
    Perf,
}

pub struct Server {
    pub process: Child,
    pub port: String,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn run(bench: &BenchEnv, runs: u32) -> Result<()> {
    println!("\nrequests: added to a server's request, {runs} runs; median (quartiles)");
    let mut serve = Command::new(bench.program("http"));
    let process = serve.arg("serve").stdout(Stdio::piped()).spawn()?;
    let mut server = Server { process, port: String::new() };
    let output = server.process.stdout.take().context("the server has no output")?;
    BufReader::new(output).read_line(&mut server.port)?;

    let mut recorders = vec![Recorder::Defaults, Recorder::Requests, Recorder::None];
    recorders.extend(on_path("perf").then_some(Recorder::Perf));
    let titles = [
        "ns, at full speed",
        "the programs' CPU at 10,000 a second, % of a core",
        "the recorder's",
        "both",
        "bytes",
    ];
    let mut figures = [(); 4].map(|()| titles.map(|_| Vec::new()));
    for index in in_turns(recorders.len(), runs) {
        let burst = send(bench, &server, recorders[index], BURST, 0)?;
        let paced = send(bench, &server, recorders[index], PACED, RATE)?;
        let share = |name| anyhow::Ok(100.0 * paced.get(name)? as f64 / paced.get("loop")? as f64);
        let is_recorded = recorders[index] != Recorder::None;
        let (programs, own) =
            (share("programs")?, if is_recorded { share("recorder")? } else { 0.0 });
        let bytes = if is_recorded {
            bytes_below(&bench.scratch)? / f64::from(PACED + WARM_UP)
        } else {
            0.0
        };
        let row = [burst.get("undisturbed")? as f64, programs, own, programs + own, bytes];
        figures[index].iter_mut().zip(row).for_each(|(all, figure)| all.push(figure));
    }
    let mut rows = vec![["", "--requests", "perf", "--requests / perf"].map(String::from).to_vec()];
    for (line, title) in titles.into_iter().enumerate() {
        let [ours, theirs] = [0, 2].map(|base| {
            let pairs = figures[base + 1][line].iter().zip(&figures[base][line]);
            Vec::from_iter(pairs.map(|(with, without)| with - without))
        });
        let share = ratio(median(ours.clone()), median(theirs.clone()));
        rows.push(vec![title.into(), spread(&ours), spread(&theirs), share]);
    }
    print!("{}", table::render(&rows));
    println!("a request with no recorder, ns: {}", spread(&figures[2][0]));
    Ok(())
}

/// Records the server while a client that is not recorded sends to it.
fn send(
    bench: &BenchEnv,
    server: &Server,
    recorder: Recorder,
    requests: u32,
    rate: u32,
) -> Result<WorkloadOutput> {
    let pid = server.process.id().to_string();
    let mut command = match recorder {
        Recorder::None => Command::new("env"),
        Recorder::Perf => perf_events(bench, "sock:sock_send_length,sock:sock_recv_length")?,
        _ => bench.record()?,
    };
    if recorder == Recorder::Requests {
        command.args(["--requests", "--no-tls-probes"]);
    }
    if recorder != Recorder::None {
        command.args(["-p", &pid, "--"]);
    }
    command.arg(bench.program("http")).args([server.port.trim(), &pid]);
    let figures = bench.measure(command.args([requests, rate].map(|it| it.to_string())))?;
    if recorder == Recorder::Requests {
        let sql = "FROM 'requests/*.parquet' SELECT count(*) WHERE name = 'GET /items/{id}' AND status = '200'";
        let (rows, sent) = (bench.count(sql)?, f64::from(requests + WARM_UP));
        ensure!(rows == sent, "the trace has {rows} of {sent} requests");
    }
    Ok(figures)
}
