//! JavaScript in Node's stacks. The workload is `workloads/app.js`, and the oracles are its own CPU
//! times, `new Error().stack` and `node --cpu-prof`.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::shapes::{OWN_TMP, SOURCES, Sampled, sampled, shell};
use crate::support::*;

tests! {
    a_planted_split_is_found,
    every_tier_agrees_with_error_stack,
    functions_of_every_shape_are_in_their_place,
    a_name_is_never_stale,
    waits_have_their_functions,
    a_server_in_a_container_is_complete,
    a_brief_process_has_names,
    a_build_that_is_not_understood_gets_a_notice,
    node_18,
    node_20_as_a_library,
    node_22,
    node_24,
    node_25,
    node_26,
    a_stripped_node_is_named,
}

fn system_node() -> &'static str {
    need_program("node");
    "node"
}

fn command(node: &str, flags: &str) -> String {
    format!("{node} --expose-gc --allow-natives-syntax {flags} {SOURCES}/app.js")
}

fn start(script: &str) -> (Process, i64) {
    let mut app = Process::spawn(Command::new("sh").args(["-ec", &format!("exec {script}")]));
    let pid = app.facts()["pid"];
    (app, pid)
}

/// Returns once the recorder knows the runtime of each. A sample loses its functions if the ring is
/// half full, so the ring has room for a recorder that falls behind on a busy machine.
fn record_pids(pids: &[i64], rate: i64, wait_threshold: &str) -> Recorder {
    let pids = Vec::from_iter(pids.iter().map(i64::to_string)).join(",");
    let flags = format!("-e cpu-clock -F {rate} --flush-interval 100ms --buffer-size 32M");
    let mut recorder =
        Recorder::start(&format!("-p {pids} {flags} --wait-threshold {wait_threshold}"));
    recorder.catch_up();
    recorder
}

fn attach(pids: &[i64]) -> Recorder {
    record_pids(pids, 499, "10min")
}

/// Has the app run a command, and waits until the recorder has read all that it needs of that. Code
/// that is collected while the recorder lags is lost, and the first stacks make it lag for seconds.
fn follow(app: &mut Process, recorder: &mut Recorder, line: &str) -> Facts {
    let facts = app.ask(line);
    recorder.catch_up();
    facts
}

/// Returns the names of the JavaScript frames, leaf first.
fn names(sample: &Sampled) -> Vec<&str> {
    javascript(sample).map(|frame| frame["function"].as_str().unwrap()).collect()
}

fn javascript(sample: &Sampled) -> impl Iterator<Item = &Row> {
    sample.frames.iter().filter(|frame| frame["kind"] == "javascript")
}

fn most_common<T: Ord>(values: impl IntoIterator<Item = T>) -> T {
    let mut counts = BTreeMap::new();
    values.into_iter().for_each(|value| *counts.entry(value).or_insert(0) += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).expect("there are samples").0
}

/// A few cut stacks are allowed however few the samples are.
#[track_caller]
fn assert_complete(samples: &[Sampled]) {
    let cut: Vec<_> = samples.iter().filter(|it| !it.complete).map(|it| &it.functions).collect();
    eprint!("{} of {} samples are complete ", samples.len() - cut.len(), samples.len());
    assert!(samples.len() >= 200 && cut.len() <= (samples.len() / 100).max(8), "{cut:#?}");
}

/// Asserts that some samples have `chain[0]`, and that in each the rest of the chain follows it.
#[track_caller]
fn assert_calls(samples: &[Sampled], chain: &[&str]) {
    let stacks: Vec<_> = samples.iter().filter(|sample| sample.complete).map(names).collect();
    let from_first = |stack: &[&str]| stack.iter().position(|name| *name == chain[0]);
    let under: Vec<_> = stacks.iter().filter_map(|it| Some(&it[from_first(it)?..])).collect();
    assert!(under.len() >= 5, "no {chain:?}: {stacks:?}");
    under.iter().for_each(|stack| assert!(stack.starts_with(chain), "not {chain:?}: {stack:?}"));
}

fn a_planted_split_is_found() {
    split(system_node());
}

fn split(node: &str) {
    let (mut app, _) =
        start(&command(node, "--cpu-prof --cpu-prof-name=profile --cpu-prof-interval=5000"));
    app.ask("split 1");
    // With 4,800 samples, three points are over four standard deviations.
    let mut recorder = record_pids(&[app.pid()], 2999, "10min");
    let runs = [(); 8].map(|()| follow(&mut app, &mut recorder, "split 1"));
    app.tell("exit");
    let trace = recorder.ends();
    let samples = sampled(&trace, |sample| runs.iter().any(|run| sample.during(run)));
    assert_complete(&samples);
    let parts = ["sixty", "thirty", "ten"];
    let counts =
        parts.map(|part| samples.iter().filter(|it| names(it).contains(&part)).count() as i64);
    let times = parts.map(|part| runs.iter().map(|run| run[part]).sum());
    for (index, part) in parts.into_iter().enumerate() {
        let [found, expected] = [counts, times].map(|it| 1000 * it[index] / it.iter().sum::<i64>());
        assert_near(part, found, expected, 0, 30);
        assert_calls(&samples, &[part, "burn", "split", "obey"]);
    }

    // The hottest stack is also the hottest in V8's own profile, as far as the workload's file goes.
    let ours = most_common(samples.iter().map(|sample| {
        let in_app =
            |frame: &&Row| frame["file"].as_str().is_some_and(|it| it.ends_with("/app.js"));
        Vec::from_iter(javascript(sample).take_while(in_app).map(|it| it["function"].to_string()))
    }));
    let profile: Value = serde_json::from_slice(&fs::read("profile").unwrap()).unwrap();
    let nodes = profile["nodes"].as_array().unwrap();
    let in_app = |node: &&Value| node["callFrame"]["url"].as_str().unwrap().ends_with("/app.js");
    let parent = |child: &&Value| {
        nodes
            .iter()
            .find(|it| it["children"].as_array().is_some_and(|it| it.contains(&child["id"])))
    };
    let hottest = nodes.iter().filter(in_app).max_by_key(|node| node["hitCount"].as_i64());
    let theirs = std::iter::successors(hottest, parent).take_while(in_app);
    let name = |node: &Value| {
        node["callFrame"]["functionName"].to_string().replace("\"\"", "\"(anonymous)\"")
    };
    assert_eq!(ours, Vec::from_iter(theirs.map(name)));
}

fn every_tier_agrees_with_error_stack() {
    tiers(system_node());
}

fn tiers(node: &str) {
    let options = shell(&format!("{node} --v8-options"));
    let no_maglev = if options.contains("--maglev (") { "--no-maglev" } else { "" };
    let mut tiers = vec![
        (format!("--no-opt --no-sparkplug {no_maglev}"), 0),
        (format!("--no-opt --always-sparkplug {no_maglev}"), 0),
        (no_maglev.into(), 0),
        (no_maglev.into(), 1),
    ];
    if shell(&format!("{node} -p process.config.variables.v8_enable_maglev")).trim() == "1" {
        tiers.push(("--no-turbofan".into(), 1));
    }
    let mut apps = Vec::from_iter(tiers.iter().map(|(flags, _)| start(&command(node, flags)).0));
    let mut recorder = attach(&Vec::from_iter(apps.iter().map(Process::pid)));
    let mut runs = Vec::new();
    for (app, (_, apart)) in apps.iter_mut().zip(&tiers) {
        app.ask(&format!("chain 100 {apart}"));
        runs.push((app.ask("chain 100"), fs::read_to_string("stack.txt").unwrap()));
    }
    recorder.catch_up();
    let trace = recorder.stop();
    for ((run, stack), tier) in runs.iter().zip(&tiers) {
        // A line is like `at Cart.total (/app.js:45:14)`, and the first is that of `note`.
        let expected = stack.lines().skip(2).take(7).map(|line| {
            let (name, place) = line.split_once(" (").unwrap();
            format!(
                "{} {}",
                name.rsplit([' ', '.']).next().unwrap(),
                place.rsplit_once(':').unwrap().0
            )
        });
        let text =
            |it: &Row| format!("{} {}:{}", it["function"], it["file"], it["line"]).replace('"', "");
        let samples = sampled(&trace, |sample| sample.during(run));
        let found = samples.iter().map(|it| Vec::from_iter(javascript(it).take(7).map(text)));
        assert_eq!(
            most_common(found.filter(|it| !it.is_empty())),
            Vec::from_iter(expected),
            "{tier:?}"
        );
    }
    let samples = sampled(&trace, |_| true);
    assert_complete(&samples);
    assert_calls(&samples, &["inner", "middle", "total", "checkout", "burn", "chain"]);
}

fn functions_of_every_shape_are_in_their_place() {
    shapes(system_node());
}

fn shapes(node: &str) {
    let (mut app, _) = start(&command(node, ""));
    let mut recorder = attach(&[app.pid()]);
    let chains: [(_, &[_]); 10] = [
        ("generator 150", &["produce", "next", "consume", "burn"]),
        ("coroutine 150", &["burn", "resumed"]),
        ("unicode 150", &["größe", "合計", "burn"]),
        ("sorted 150", &["compare", "sort", "order", "burn"]),
        ("callback 150", &["toJSON", "encode", "burn"]),
        ("regexp 150", &["test", "matches", "burn"]),
        ("wasm 150", &["count", "burn", "wasm"]),
        ("collect 200", &["allocate", "fill", "burn", "collect"]),
        ("deoptimised 150", &["work", "inlined", "outer", "(anonymous)", "deoptimised"]),
        ("deep 150 200", &["burn", "deep"]),
    ];
    let mut run = |line| follow(&mut app, &mut recorder, line);
    run("collect 100");
    let runs = chains.map(|(line, _)| run(line));
    let [workers, too_deep] = ["workers 200", "deep 150 3000"].map(run);
    let trace = recorder.stop();
    let during = |run: &Facts| sampled(&trace, |sample| sample.during(run));
    runs.iter().zip(chains).for_each(|(run, (_, chain))| assert_calls(&during(run), chain));
    assert_complete(&sampled(&trace, |sample| runs.iter().any(|run| sample.during(run))));

    // `JSON.stringify` is native code, which JavaScript calls and which calls JavaScript.
    for sample in during(&runs[4]).iter().filter(|sample| sample.complete) {
        let at = |name| sample.functions.iter().position(|it| it == name);
        assert!(at("toJSON").is_none_or(|callee| Some(callee + 2) < at("encode")), "{sample:?}");
    }
    let depth = |sample: &Sampled| names(sample).iter().filter(|name| **name == "descend").count();
    assert_eq!(most_common(during(&runs[9]).iter().map(depth).filter(|&it| it != 0)), 201);
    let deep: Vec<_> =
        during(&too_deep).into_iter().filter(|it| names(it).contains(&"spin")).collect();
    assert!(!deep.is_empty() && deep.iter().all(|it| !it.complete && depth(it) > 400), "{deep:?}");

    let mut threads = BTreeMap::new();
    let rows = trace.rows("samples").into_iter().filter(|sample| sample.during(&workers));
    for (row, sample) in rows.zip(during(&workers)) {
        for name in names(&sample).into_iter().filter(|name| ["first", "other"].contains(name)) {
            let thread = trace.task(&row, "task_id").int("thread_id");
            assert_eq!(threads.entry(thread).or_insert(name.to_owned()), name);
        }
    }
    assert!(threads.len() == 2 && threads.values().min() != threads.values().max(), "{threads:?}");
}

fn a_name_is_never_stale() {
    churn(system_node());
}

/// Each round's code is the same but for its names, and takes the place of code that was collected.
/// In the later rounds, the recorder reads the heap only when all that has happened several times.
fn churn(node: &str) {
    let (mut app, _) = start(&command(node, "--stress-compaction"));
    let mut recorder = attach(&[app.pid()]);
    follow(&mut app, &mut recorder, "unicode 20");
    let mut rounds = Vec::new();
    for number in 0..10 {
        rounds.push(app.ask(&format!("fresh 150 {number}")));
        match number {
            ..4 => recorder.catch_up(),
            4 => recorder.freeze(),
            _ => {}
        }
    }
    recorder.signal(Signal::CONT);
    recorder.catch_up();
    let trace = recorder.stop();
    for (number, round) in rounds.iter().enumerate() {
        let samples = sampled(&trace, |sample| sample.during(round));
        let [leaf, root] = ["leaf", "root"].map(|name| format!("{name}{number}"));
        for frame in samples.iter().flat_map(javascript) {
            let name = frame["function"].as_str().unwrap();
            if name.starts_with("leaf") || name.starts_with("root") {
                assert!(name == leaf || name == root, "{name} in round {number}");
                assert_eq!(frame["file"], format!("/fresh{number}.js"));
                assert_eq!(frame["line"], 101 + number);
            }
        }
        if number < 4 {
            assert_calls(&samples, &[&root, "burn", "fresh"]);
        }
    }
}

fn waits_have_their_functions() {
    waits(system_node());
}

fn waits(node: &str) {
    let [(mut hung, _), (mut napping, _)] = [(); 2].map(|()| start(&command(node, "")));
    hung.ask("hang");
    let state = format!("/proc/{}/syscall", hung.pid());
    wait_until("it hangs", || {
        fs::read_to_string(&state)
            .unwrap()
            .split(' ')
            .nth(2)
            .is_some_and(|it| it == "0x189" || it == "0x89")
    });
    let mut recorder = record_pids(&[hung.pid(), napping.pid()], 499, "1ms");
    napping.ask("naps 20");
    recorder.catch_up();
    let trace = recorder.stop();
    let stacks = |app: &Process| trace.stacks(&trace.of("waits", app.pid()));
    let count = |app, chain: &[&str]| {
        let has_chain = |stack: &&Vec<String>| stack.windows(chain.len()).any(|it| it == chain);
        stacks(app).iter().filter(has_chain).filter(|it| it.last().unwrap() == "_start").count()
    };
    assert_eq!(count(&hung, &["waitForever", "obey"]), 1, "{:?}", stacks(&hung));
    assert!(count(&napping, &["nap", "naps", "obey"]) >= 10, "{:?}", stacks(&napping));
    assert!(count(&napping, &["uv_run"]) >= 1, "{:?}", stacks(&napping));
}

fn a_server_in_a_container_is_complete() {
    server(system_node());
}

/// The server began before the recording and ends before it does. It also writes a perf map.
fn server(node: &str) {
    let node = command(node, "--perf-basic-prof");
    let inside = format!("{OWN_TMP}; exec {node}");
    let (mut app, pid) =
        start(&format!("unshare -pfm --mount-proc --kill-child sh -ec '{inside}'"));
    assert_eq!(pid, 1);
    app.ask("serve 200");
    let child = fs::read_to_string(format!("/proc/{0}/task/{0}/children", app.pid())).unwrap();
    let mut recorder = attach(&[child.trim().parse().unwrap()]);
    follow(&mut app, &mut recorder, "serve 500");
    let served = follow(&mut app, &mut recorder, "serve 2500");
    app.close_input();
    app.finish().exited(0);
    let samples = sampled(&recorder.ends(), |sample| sample.during(&served));
    assert_complete(&samples);
    assert_calls(
        &samples,
        &["render", "handle", "emit", "parserOnIncoming", "parserOnHeadersComplete"],
    );
    let in_zlib =
        |sample: &&Sampled| sample.functions.iter().any(|name| name.starts_with("deflate"));
    assert!(samples.iter().filter(in_zlib).any(|sample| names(sample).contains(&"render")));
    let mut frames = samples.iter().flat_map(javascript);
    assert!(frames.any(|it| it["file"] == "node:_http_server" && it["line"].as_i64() > Some(100)));
    let leftovers = samples.iter().filter(|it| it.complete).flat_map(|it| &it.frames);
    let leftovers =
        leftovers.filter(|it| it["module"] == "[jit]" || it["nameless_reason"] == "generated");
    // Before V8 11, the frames of regular expressions cannot be told from those of other JITs.
    assert!(leftovers.count() * 20 < samples.len());
}

/// The recorder must get a CPU while the process lives, so on a busy machine this takes several tries.
fn a_brief_process_has_names() {
    let spin = "const start = process.cpuUsage(); while (process.cpuUsage(start).user < 60000);";
    fs::write("brief.js", format!("(function brief() {{ {spin} }})()")).unwrap();
    let each = format!("while read line; do {} brief.js; echo done=1; done", system_node());
    let mut shell = Process::spawn(Command::new("sh").args(["-c", &each]));
    let mut recorder = attach(&[shell.pid()]);
    let is_named = (0..20).any(|_| {
        let began = now();
        shell.ask("");
        recorder.catch_up();
        let samples = sampled(&Trace::open("trace"), |sample| sample.int("ts") > began);
        let named = samples.iter().filter(|it| it.complete && names(it).contains(&"brief"));
        named.count() >= 20
    });
    assert!(is_named, "{:?}", sampled(&recorder.stop(), |_| true).last());
}

/// Returns the file that holds V8.
fn v8_file(node: &str) -> String {
    let path =
        shell(&format!("n=$(command -v {node}); ldd $n | grep -o '/[^ ]*libnode[^ ]*' || echo $n"));
    path.trim().into()
}

/// The copy of the binary says that a closure's function is where its context is.
fn a_build_that_is_not_understood_gets_a_notice() {
    need_full();
    need_program("readelf");
    let original = v8_file(system_node());
    let name = original.rsplit('/').next().unwrap();
    fs::copy(&original, name).unwrap();
    let symbol = "v8dbg_class_JSFunction__shared__SharedFunctionInfo";
    shell(&format!(
        "[ -e node ] || cp $(command -v node) node
         set -- $(readelf -W --dyn-syms {name} | grep ' {symbol}$')
         set -- $2 $(readelf -WS {name} | sed -n \"s/.*\\[ *$7\\] //p\")
         at=$((0x$1 - 0x$4 + 0x$5))
         printf \"\\\\$(printf %o $(($(od -An -tu1 -j$at -N1 {name}) + 8)))\" | dd of={name} bs=1 seek=$at conv=notrunc"
    ));
    let (mut app, _) = start(&format!("env LD_LIBRARY_PATH=. {}", command("./node", "")));
    let mut recorder = attach(&[app.pid()]);
    let run = app.ask("unicode 200");
    recorder.catch_up();
    assert_eq!(recorder.stderr().matches("JavaScript gets only native frames").count(), 1);
    let samples = sampled(&recorder.stop(), |sample| sample.during(&run));
    assert!(samples.iter().all(|sample| names(sample).is_empty()));
    let reaches_loop = |sample: &&Sampled| sample.functions.iter().any(|name| name == "uv_run");
    assert!(samples.iter().filter(reaches_loop).count() >= 20);
}

fn version(number: u32) {
    need_full();
    let node = format!("{}/node", conda(&format!("nodejs={number}")));
    for test in [split, tiers, shapes, churn, waits, server] {
        test(&node);
        fs::remove_dir_all("trace").unwrap();
    }
}

fn node_18() {
    version(18);
}

fn node_20_as_a_library() {
    version(20);
}

fn node_22() {
    version(22);
}

fn node_24() {
    version(24);
}

fn node_25() {
    version(25);
}

fn node_26() {
    version(26);
}

fn a_stripped_node_is_named() {
    need_full();
    need_program("strip");
    let bin = conda("nodejs=24");
    let library = v8_file(&format!("{bin}/node"));
    shell(&format!("cp {bin}/node .; strip -o $(basename {library}) {library}"));
    shapes(&format!("env LD_LIBRARY_PATH=.:{bin}/../lib ./node"));
}
