//! What recording costs real programs that keep every CPU busy, beside perf's scheduler recording.

use std::os::unix::fs::chown;
use std::process::Command;

use anyhow::{Context, Result};

use super::lab::Lab;
use super::pingpong::spread;
use super::recorders;
use super::stats::median;
use crate::command::Run;
use crate::{paths, servers, table};

const NOBODY: u32 = 65534;

/// Scripts for `sh`, run in a directory of their own, in which `disk` holds Debian's servers.
struct Load {
    name: &'static str,
    prepare: &'static str,
    /// Its last line is how much it got done in a second.
    work: &'static str,
}

const AS_NOBODY: &str = r#"pg() {
    program=$1; shift
    LD_LIBRARY_PATH=$PWD/disk/usr/lib/x86_64-linux-gnu setpriv --reuid 65534 --regid 65534 \
        --clear-groups $PWD/disk/usr/lib/postgresql/15/bin/$program "$@"
}
start() { pg pg_ctl -s -D data -l data/log -o "-k $PWD -c listen_addresses= -c fsync=off" start; }"#;

const LOADS: [Load; 3] = [
    Load {
        name: "Redis, requests",
        // One program is both, and goes by its name.
        prepare: "cp $(command -v redis-check-rdb) redis-server",
        work: r#"./redis-server --port 0 --unixsocket socket --save '' > log &
            until redis-cli -s socket ping > /dev/null 2>&1; do sleep 0.01; done
            redis-benchmark -s socket --csv -n 200000 -t get | tail -n 1 | cut -d '"' -f 4
            kill $! && wait"#,
    },
    Load {
        name: "PostgreSQL, transactions",
        prepare: "pg initdb -D data -A trust --no-sync > /dev/null; start
            pg pgbench -h $PWD -i -q postgres 2> /dev/null; pg pg_ctl -s -D data stop",
        work: r"start; pg pgbench -h $PWD -n -S -c 8 -j 2 -T 2 postgres | sed -n 's/^tps = \([0-9]*\).*/\1/p'
            pg pg_ctl -s -D data stop",
    },
    Load {
        name: "A parallel build, files",
        prepare: "true",
        work: r#"began=$(date +%s%N)
            seq 40 | xargs -P $((2 * $(nproc))) -I N cc -O2 -c -o N.o "$SOURCES/pingpong.c"
            awk "BEGIN { print 40e9 / $(($(date +%s%N) - began)) }""#,
    },
];

pub fn run(lab: &Lab, runs: u32) -> Result<()> {
    println!("\nservers: throughput lost in {runs} runs, %; median (quartiles)");
    servers::fetch()?;
    // Where any user can reach them. The benchmarks have a mount namespace of their own.
    let home = tempfile::tempdir()?;
    let disk = home.path().join("disk");
    std::fs::create_dir(&disk)?;
    chown(home.path(), Some(NOBODY), Some(NOBODY))?;
    Command::new("mount").arg("-oro,bind").arg(paths::target().join("servers")).arg(&disk).run()?;
    let shell = |mut command: Command, script: &str| {
        command.args(["sh", "-ec", &format!("{AS_NOBODY}\n{script}")]).current_dir(home.path());
        command.env("SOURCES", paths::root().join("xtask/workloads")).env("LC_ALL", "C").read()
    };
    let outcome = compare(lab, runs, &shell);
    Command::new("umount").arg("-l").arg(&disk).run()?;
    outcome
}

fn compare(lab: &Lab, runs: u32, shell: &dyn Fn(Command, &str) -> Result<String>) -> Result<()> {
    let mut rows =
        vec![["a second", "bare", "tracer", "perf", "tracer / perf"].map(String::from).into()];
    for Load { name, prepare, work } in LOADS {
        shell(Command::new("env"), prepare)?;
        // Each recorder, and then none.
        let mut rates = [const { Vec::<f64>::new() }; recorders::ALL.len() + 1];
        for run in 0..runs as usize {
            for index in (0..rates.len()).map(|place| (run + place) % (recorders::ALL.len() + 1)) {
                let recorder = recorders::ALL.get(index).map(|recorder| (recorder.command)(lab));
                let mut command = recorder.transpose()?.unwrap_or_else(|| Command::new("env"));
                command.arg("--");
                let output = shell(command, work)?;
                let rate = output.lines().last().and_then(|line| line.parse().ok());
                rates[index].push(rate.with_context(|| format!("{name}: no rate in {output:?}"))?);
            }
        }
        let [ours, theirs, bare] = &rates;
        let [ours, theirs] = [ours, theirs].map(|rates| {
            Vec::from_iter(rates.iter().zip(bare).map(|(rate, bare)| 100.0 * (1.0 - rate / bare)))
        });
        let ratio = match [&ours, &theirs].map(|losses| median(losses.iter().copied())) {
            [ours, theirs] if ours > 0.0 && theirs > 0.0 => format!("{:.2}", ours / theirs),
            _ => "-".into(),
        };
        rows.push(vec![name.into(), spread(bare), spread(&ours), spread(&theirs), ratio]);
    }
    print!("{}", table::render(&rows));
    Ok(())
}
