//! Programs as distributions and compilers ship them. The outside ones run as private copies.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use crate::shapes::*;
use crate::support::*;

tests! {
    python_is_complete,
    redis_is_complete,
    gcc_is_complete,
    rust_is_complete,
    stripped_go_is_complete_and_named,
    the_top_ten_agree_with_perf,
}

const SCRIPT: &str = "import json, re
for i in range(450000):
    re.sub('[0-9]+', 'n', str(json.loads(json.dumps({'key': [i, i / 7]}))))
";

/// Asserts that 99% of the samples are complete, and that many are under a function.
#[track_caller]
fn assert_complete(trace: &Trace, function: &str) {
    let samples = sampled(trace, |_| true);
    let cut: Vec<_> =
        samples.iter().filter(|sample| !sample.complete).map(|sample| &sample.functions).collect();
    eprint!("{} of {} samples are complete ", samples.len() - cut.len(), samples.len());
    assert!(samples.len() >= 500 && cut.len() * 100 <= samples.len(), "{cut:?}");
    let under =
        samples.iter().filter(|sample| sample.functions.iter().any(|name| name == function));
    assert!(under.count() * 2 > samples.len(), "{:?}", samples[samples.len() / 2].functions);
}

fn copy_python() {
    need_program("python3");
    fs::copy("/usr/bin/python3", "python3").unwrap();
    fs::write("work.py", SCRIPT).unwrap();
}

fn python_is_complete() {
    copy_python();
    assert_complete(&record("-F 999 -- ./python3 work.py"), "PyEval_EvalCode");
}

fn redis_is_complete() {
    need_program("redis-benchmark");
    // Debian's redis-check-rdb is also the server, and chooses by the name that it is run under.
    shell("cp $(command -v redis-check-rdb) redis-server");
    let mut server = Command::new("./redis-server");
    let server =
        Process::spawn(server.args(["--port", "0", "--unixsocket", "socket", "--save", ""]));
    wait_until("redis listens", || fs::exists("socket").unwrap());
    let recorder = Recorder::attach(&server, "-F 999");
    shell("redis-benchmark -s socket -q -n 400000 -P 16 -r 100000 -t set,get,zadd,lpush");
    assert_complete(&recorder.stop(), "aeMain");
}

fn gcc_is_complete() {
    need_full();
    need_program("gcc");
    shell("cp $(command -v gcc) gcc; cp $(gcc -print-prog-name=cc1) .");
    let function = |n| {
        format!(
            "int f{n}(int *a, int n) {{ int s = 0; while (n--) s += a[n] * {n} / (n + 1); return s; }}\n"
        )
    };
    fs::write("many.c", (0..2600).map(function).collect::<String>()).unwrap();
    assert_complete(
        &record("-F 999 -- ./gcc -B. -nostdinc -O2 -S many.c"),
        "toplev::main(int, char**)",
    );
}

fn rust_is_complete() {
    need_program("rustc");
    shell(&format!("rustc -O --edition 2021 '{SOURCES}/busy.rs'"));
    assert_complete(&record("-F 999 -- ./busy"), "busy::work");
}

fn stripped_go_is_complete_and_named() {
    need_program("go");
    shell(&format!("HOME=$PWD GOPROXY=off go build -ldflags='-s -w' '{SOURCES}/busy.go'"));
    let trace = record("-F 999 -- ./busy");
    assert_complete(&trace, "main.work");
    // A function without a frame is where frame pointers would lose its caller.
    for sample in sampled(&trace, |_| true).iter().filter(|sample| sample.complete) {
        for pair in sample.functions.windows(2).filter(|pair| pair[0] == "cmpbody") {
            assert!(pair[1].ends_with(".Less"), "{:?}", sample.functions);
        }
    }
}

/// Of the names for one address, tracer and perf may choose different ones.
fn one_alias(name: &str) -> String {
    name.replace("cfree", "free").replace("memmove", "memcpy").replace("usize", "u64")
}

/// tracer and perf sample the same run.
fn the_top_ten_agree_with_perf() {
    need_program("perf");
    need_program("rustc");
    shell(&format!("rustc -O --edition 2021 '{SOURCES}/busy.rs'"));
    let perf = "perf record -q --no-buildid-cache -e cpu-clock -F 2503 -o perf.data";
    let trace = record(&format!("-e cpu-clock -F 1999 -- {perf} ./busy"));
    let report = shell(
        "perf report -i perf.data --stdio -q --sort dso,sym --no-demangle -t , -F overhead,dso,sym",
    );
    let ours = trace.rows("samples").into_iter();
    let ours: Vec<_> =
        ours.filter(|sample| trace.task(sample, "task_id")["comm"] == "busy").collect();
    let mut shares = BTreeMap::<String, f64>::new();
    for stack in trace.stacks(&ours) {
        *shares.entry(one_alias(&stack[0])).or_default() += 100.0 / ours.len() as f64;
    }
    let mut theirs = BTreeMap::<String, f64>::new();
    for line in report.lines().filter(|line| !line.is_empty()) {
        let (share, symbol) =
            (line.split('%').next().unwrap(), line.split("] ").last().unwrap().trim());
        let name = format!("{:#}", rustc_demangle::demangle(symbol.split('@').next().unwrap()));
        *theirs.entry(one_alias(&name)).or_default() += share.trim().parse::<f64>().unwrap();
    }
    // perf writes an address where it has no name.
    let mut theirs: Vec<_> =
        theirs.into_iter().filter(|(name, _)| !name.starts_with("0x")).collect();
    theirs.sort_by(|a, b| b.1.total_cmp(&a.1));
    assert!(theirs.len() >= 10, "{report}");
    for (name, share) in &theirs[..10] {
        let found = shares.get(name).copied().unwrap_or(0.0);
        assert!((found - share).abs() <= 3.0, "{name}: {found}, not {share}; {shares:?}");
    }
}
