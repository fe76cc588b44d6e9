//! What recording costs real programs that keep every CPU busy, beside perf's scheduler recording.

use std::os::unix::fs::chown;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::bench_env::{BenchEnv, WorkloadOutput};
use super::events::timed;
use super::recorders::{self, Recorder};
use super::stats::{in_turns, median, ratio, spread};
use crate::command::Run;
use crate::{paths, servers, table};

const NOBODY: u32 = 65534;

/// Scripts for `sh`, run in a directory of their own, in which `disk` holds Debian's servers.
struct Load {
    name: &'static str,
    prepare: &'static str,
    start: &'static str,
    /// Works for about `$1` seconds, and prints how much it got done in one.
    work: &'static str,
    stop: &'static str,
}

const AS_NOBODY: &str = r#"pg() {
    program=$1; shift
    LD_LIBRARY_PATH=$PWD/disk/usr/lib/x86_64-linux-gnu setpriv --reuid 65534 --regid 65534 \
        --clear-groups $PWD/disk/usr/lib/postgresql/15/bin/$program "$@"
}
start() { pg pg_ctl -s -D data -l data/log -o "-k $PWD -c listen_addresses= -c fsync=off" start; }"#;

/// Measuring starts after a second of work, in which the recorder reads the programs' symbols. The
/// recorder is the shell's parent.
const MEASURE: &str = r#"cpu() { cat /proc/$PPID/task/*/schedstat | awk '{ sum += $1 } END { printf "%.0f", sum }'; }
sh -e work 1 > /dev/null
before=$(cpu) began=$(date +%s%N)
$STOPWATCH sh -ec 'sh -e work 2 > rate'
echo "{\"recorder\": $(($(cpu) - before)), \"wall\": $(($(date +%s%N) - began))}"
awk '{ printf "{\"milli\": %.0f}\n", 1000 * $1 }' rate"#;

const LOADS: [Load; 3] = [
    Load {
        name: "Redis, requests",
        // Debian's redis-check-rdb is also the server, and chooses by the name that it is run under.
        prepare: "cp $(command -v redis-check-rdb) redis-server",
        start: "./redis-server --port 0 --unixsocket socket --save '' > log &
            until redis-cli -s socket ping > /dev/null 2>&1; do sleep 0.01; done",
        work: r#"redis-benchmark -s socket --csv -n ${1}00000 -t get | tail -n 1 | cut -d '"' -f 4"#,
        stop: "kill $! && wait",
    },
    Load {
        name: "PostgreSQL, transactions",
        prepare: "pg initdb -D data -A trust --no-sync > /dev/null; start
            pg pgbench -h $PWD -i -q postgres 2> /dev/null; pg pg_ctl -s -D data stop",
        start: "start",
        work: r"pg pgbench -h $PWD -n -S -c 8 -j 2 -T $1 postgres | sed -n 's/^tps = \([0-9]*\).*/\1/p'",
        stop: "pg pg_ctl -s -D data stop",
    },
    Load {
        name: "A parallel build, files",
        prepare: "",
        start: "",
        work: r#"began=$(date +%s%N)
            seq $((20 * $1)) | xargs -P $((2 * $(nproc))) -I N cc -O2 -c -o N.o "$SOURCES/pingpong.c"
            awk "BEGIN { print 20e9 * $1 / $(($(date +%s%N) - began)) }""#,
        stop: "",
    },
];

pub fn run(bench: &BenchEnv, runs: u32) -> Result<()> {
    println!("\nservers: {runs} runs; median (quartiles)");
    servers::fetch()?;
    // The servers are mounted where any user can reach them. The benchmarks have a mount namespace
    // of their own.
    let home = tempfile::tempdir()?;
    let disk = home.path().join("disk");
    std::fs::create_dir(&disk)?;
    chown(home.path(), Some(NOBODY), Some(NOBODY))?;
    Command::new("mount").arg("-oro,bind").arg(paths::target().join("servers")).arg(&disk).run()?;
    let shell = |mut command: Command, script: &str| {
        command.args(["sh", "-ec", &format!("{AS_NOBODY}\n{script}")]).current_dir(home.path());
        command.env("SOURCES", paths::root().join("xtask/workloads")).env("LC_ALL", "C").read()
    };
    let outcome = compare(bench, runs, home.path(), &shell);
    Command::new("umount").arg("-l").arg(&disk).run()?;
    outcome
}

type Shell<'a> = &'a dyn Fn(Command, &str) -> Result<String>;

fn compare(bench: &BenchEnv, runs: u32, home: &Path, shell: Shell) -> Result<()> {
    let mut recorders = recorders::available();
    // It can be pointed at these loads only by names that others' processes may have too.
    recorders.retain(|recorder| recorder.name != "wprof");
    let titles = ["a second", "bare", "%", "tracer", "perf", "tracer / perf"];
    let mut rows = vec![titles.map(String::from).into()];
    for Load { name, prepare, start, work, stop } in LOADS {
        shell(Command::new("env"), prepare)?;
        std::fs::write(home.join("work"), format!("{AS_NOBODY}\n{work}"))?;
        let measure = |recorder: Option<&&Recorder>, is_timed: bool| {
            let (stopwatch, mut command) = (bench.program("stopwatch"), Command::new("env"));
            if is_timed {
                command.env("STOPWATCH", &stopwatch).arg(&stopwatch).arg("env");
            }
            if let Some(recorder) = recorder.map(|it| (it.command)(bench)).transpose()? {
                command.arg(recorder.get_program()).args(recorder.get_args()).arg("--");
            }
            anyhow::Ok(WorkloadOutput::parse(&shell(
                command,
                &format!("{start}\n{MEASURE}\n{stop}"),
            )?))
        };
        // The load runs under each recorder, and then under none.
        let mut rates = vec![Vec::new(); recorders.len() + 1];
        for index in in_turns(rates.len(), runs) {
            rates[index].push(measure(recorders.get(index), false)?.get("milli")? as f64 / 1e3);
        }
        let bare = rates.pop().unwrap_or_default();
        let lost = rates.iter().map(|rates| {
            rates.iter().zip(&bare).map(|(rate, bare)| 100.0 * (1.0 - rate / bare)).collect()
        });
        rows.push(row([name.into(), spread(&bare), "throughput lost".into()], lost.collect()));

        let (mut taken, own) = (vec![Vec::new(); recorders.len()], timed(&measure(None, true)?)?);
        for index in in_turns(recorders.len(), runs.min(3)) {
            taken[index].push(share_taken(&measure(recorders.get(index), true)?, &own)?);
        }
        rows.push(row([String::new(), String::new(), "CPU taken".into()], taken));
    }
    print!("{}", table::render(&rows));
    Ok(())
}

/// Returns the time in tracepoints and in the recorder's threads, as a percentage of all CPUs.
/// Unlike throughput, it does not drift with the machine's speed. `own` is what the stopwatch
/// itself takes.
fn share_taken(figures: &WorkloadOutput, own: &[(f64, f64)]) -> Result<f64> {
    let inside =
        timed(figures)?.into_iter().zip(own).map(|((time, events), own)| (time - own.0) * events);
    let all = figures.get("wall")? as f64 * std::thread::available_parallelism()?.get() as f64;
    Ok(100.0 * (inside.sum::<f64>() + figures.get("recorder")? as f64) / all)
}

fn row(head: [String; 3], mut values: Vec<Vec<f64>>) -> Vec<String> {
    values.resize(2, Vec::new());
    let [ours, theirs] = [0, 1].map(|index| median(values[index].iter().copied()));
    head.into_iter()
        .chain(values.iter().map(|it| spread(it)))
        .chain([ratio(ours, theirs)])
        .collect()
}
