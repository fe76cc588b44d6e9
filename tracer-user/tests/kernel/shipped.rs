//! Programs as distributions and compilers ship them. The outside ones run as private copies.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use crate::servers::{PG_BIN, as_nobody, get, nginx, postgres, servers};
use crate::shapes::*;
use crate::support::*;

tests! {
    python_is_complete,
    redis_is_complete,
    gcc_is_complete,
    rust_is_complete,
    stripped_go_is_complete_and_named,
    nginx_and_postgresql_are_complete,
    dockerd_and_containerd_are_complete_and_named,
    a_real_program_with_musl_is_complete,
    the_top_ten_agree_with_perf,
}

const SCRIPT: &str = "import json, re
print('ready=1', flush=True)
input()
for i in range(300000):
    re.sub('[0-9]+', 'n', str(json.loads(json.dumps({'key': [i, i / 7]}))))
print('done=1', flush=True)
input()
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
    let mut python = Process::spawn(Command::new("./python3").arg("work.py"));
    python.facts();
    let mut recorder = Recorder::attach(&python, "-F 999 --buffer-size 32M --flush-interval 100ms");
    // Until the recorder knows the interpreter, stacks lack their Python frames.
    recorder.catch_up();
    python.ask("");
    recorder.catch_up();
    assert_complete(&recorder.stop(), "PyEval_EvalCode");
}

fn redis_is_complete() {
    need_program("redis-benchmark");
    // Debian's redis-check-rdb is also the server, and chooses by the name that it is run under.
    shell("cp $(command -v redis-check-rdb) redis-server");
    let mut server = Command::new("./redis-server");
    let server =
        Process::spawn(server.args(["--port", "0", "--unixsocket", "socket", "--save", ""]));
    wait_until("redis listens", || fs::exists("socket").unwrap());
    let recorder = Recorder::attach(&server, "-F 999 --buffer-size 32M");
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
        &record("-F 999 --buffer-size 32M -- ./gcc -B. -nostdinc -O2 -S many.c"),
        "toplev::main(int, char**)",
    );
}

fn rust_is_complete() {
    need_program("rustc");
    shell(&format!("rustc -O --edition 2021 '{SOURCES}/busy.rs'"));
    assert_complete(&record("-F 999 --buffer-size 32M -- ./busy"), "busy::work");
}

fn stripped_go_is_complete_and_named() {
    need_program("go");
    shell(&format!("HOME=$PWD GOPROXY=off go build -ldflags='-s -w' '{SOURCES}/busy.go'"));
    let trace = record("-F 999 --buffer-size 32M -- ./busy");
    assert_complete(&trace, "main.work");
    // A function without a frame is where frame pointers would lose its caller.
    for sample in sampled(&trace, |_| true).iter().filter(|sample| sample.complete) {
        for pair in sample.functions.windows(2).filter(|pair| pair[0] == "cmpbody") {
            assert!(pair[1].ends_with(".Less"), "{:?}", sample.functions);
        }
    }
}

/// Returns the stacks of the samples and the waits of the threads of one program.
fn stacks_of(trace: &Trace, program: &str) -> Vec<Sampled> {
    let mut rows = [trace.rows("samples"), trace.rows("waits")].concat();
    let is_of_program = |row: &Row| {
        trace.task(row, "task_id")["exe"].as_str().is_some_and(|it| it.ends_with(program))
    };
    rows.retain(|row| !row["stack_id"].is_null() && is_of_program(row));
    user_stacks(trace, &rows)
}

fn nginx_and_postgresql_are_complete() {
    let _servers = servers();
    let (mut nginx, port) = nginx();
    let postgres = postgres();
    let recorder =
        Recorder::attach(&nginx, &format!("-p {} -F 1999 --buffer-size 32M", postgres.pid()));
    (0..6000).for_each(|_| _ = get(port).unwrap());
    fs::write("script.sql", "SELECT count(*), max(relname::text) FROM pg_class JOIN pg_type ON typrelid = pg_class.oid;").unwrap();
    run(&mut as_nobody(&format!(
        "{PG_BIN}/pgbench -h $PWD -U tester -n -c 2 -t 600 -f script.sql postgres"
    )))
    .exited(0);
    let trace = recorder.stop();
    nginx.signal(Signal::QUIT);
    nginx.finish().exited(0);
    for program in ["/nginx", "/postgres"] {
        assert_nearly_all_whole(&stacks_of(&trace, program));
    }
}

/// Both are stripped Go with cgo. They get a network and directories of their own, can change no
/// setting of the machine, and run no container.
fn dockerd_and_containerd_are_complete_and_named() {
    ["dockerd", "containerd", "docker"].into_iter().for_each(need_program);
    let engine = "--data-root $PWD/data --exec-root $PWD/run --pidfile $PWD/pid --config-file engine.json \
        --bridge none --iptables=false --ip6tables=false --ip-forward=false --storage-driver vfs";
    fs::write(
        "engine.sh",
        format!(
            "mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /opt; mount -t tmpfs tmpfs /sys/kernel
             mount --bind -o ro /proc/sys /proc/sys
             cp $(command -v dockerd containerd) .; echo {{}} > engine.json
             export PATH=$PWD:$PATH DOCKER_HOST=unix://$PWD/socket DOCKER_CONFIG=$PWD
             dockerd -H $DOCKER_HOST {engine} 2> log &
             until docker version; do kill -0 $!; sleep 0.1; done
             tar c -C /usr/include linux | docker import - headers
             docker save headers | wc -c
             kill $!; wait"
        ),
    )
    .unwrap();
    let trace = record("-F 999 --buffer-size 32M -- unshare --net --mount sh -e engine.sh");
    for program in ["/dockerd", "/containerd"] {
        let mut stacks = stacks_of(&trace, program);
        // As they start, they compile patterns some 1,000 calls deep.
        stacks.retain(|it| it.cut_reason.as_deref() != Some("too_deep"));
        assert_nearly_all_whole(&stacks);
        let named =
            stacks.iter().filter(|it| it.functions.iter().any(|name| name.starts_with("runtime.")));
        assert!(named.count() * 2 > stacks.len());
    }
}

/// ruff's makers publish a stripped build for Alpine.
fn a_real_program_with_musl_is_complete() {
    need_full();
    shell(
        "pip install -q --no-deps --only-binary :all: --platform musllinux_1_2_x86_64 --target musl ruff",
    );
    let trace = record(
        "-F 1999 --buffer-size 32M -- musl/bin/ruff check -qe --no-cache --isolated --select ALL /usr/lib/python3.11/email",
    );
    let mut stacks = stacks_of(&trace, "/ruff");
    // A few percent of its stacks are larger than the copy.
    stacks.retain(|it| it.cut_reason.as_deref() != Some("too_deep"));
    assert_nearly_all_whole(&stacks);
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
    let trace = record(&format!("-e cpu-clock -F 1999 --buffer-size 32M -- {perf} ./busy"));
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
