//! CPython's frames, against the program's own tracebacks and clocks, and against py-spy.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::shapes::{SOURCES, shell};
use crate::support::*;

tests! {
    a_split_is_found_in_a_container_that_exits,
    stacks_are_those_of_tracebacks,
    reused_code_keeps_its_name_after_the_process_has_gone,
    a_brief_process_has_names,
    calls_in_progress_give_no_false_frame,
    an_embedded_interpreter_has_names,
    a_wait_for_the_gil_is_named,
    a_newer_version_and_garbage_get_native_frames_and_a_notice,
    a_real_program_is_complete,
    py_spy_sees_the_same_frames,
    version_3_9,
    version_3_10,
    version_3_12,
    version_3_13,
    version_3_13_free_threaded,
    version_3_14,
    version_3_14_free_threaded,
    version_3_15,
    perf_trampolines_hide_no_caller,
    the_jit_is_replaced,
}

const DEBIAN: &str = "/usr/bin/python3";
const SPARSE: i64 = 499;
/// On a busy machine a thread runs for half a millisecond at a time, so shares need several samples
/// of each run. The split gets 4,500, so that three points are four standard deviations.
const DENSE: i64 = 4999;
const SHAPES: [&str; 12] = [
    "method",
    "constructor",
    "unicode",
    "generator",
    "coroutine",
    "recursion",
    "abyss",
    "long",
    "extension",
    "thread",
    "fork",
    "crowd",
];

const EXTENSION: &str = "#include <pthread.h>
#include <time.h>
void *PyObject_CallNoArgs(void *);
int calls_back(void *function) { return PyObject_CallNoArgs(function) != 0; }
static void *work(void *function) {
    for (clock_t end = clock() + 20000; clock() < end;) {}
    ((void (*)(void))function)();
    return 0;
}
int in_thread(void *function) {
    pthread_t thread;
    return pthread_create(&thread, 0, work, function) || pthread_join(thread, 0);
}";

const EMBEDDER: &str = "#include <dlfcn.h>
int main(int count, char **words) {
    int (*run)(int, char **) = dlsym(dlopen(LIBRARY, RTLD_NOW | RTLD_GLOBAL), \"Py_BytesMain\");
    return run(count, words) != 0;
}";

/// Every word of its structures points back into them, so its lists never end.
const IMPOSTOR: &str = "#include <stdio.h>
#include <time.h>
const unsigned long Py_Version = VERSION;
void *_PyRuntime[512], *PyCode_Type[64] = {PyCode_Type};
__attribute__((noinline)) void work(void) { for (clock_t end = clock() + 300000; clock() < end;) {} }
__attribute__((noinline)) int _PyEval_EvalFrameDefault(void) { work(); return puts(\"done=1\"); }
int main(void) {
    for (int i = 0; i < 512; i++) _PyRuntime[i] = _PyRuntime;
    _PyRuntime[19] = OWN ? __builtin_thread_pointer() : 0;
    setbuf(stdout, 0);
    puts(\"ready=1\");
    while (getchar() == '\\n') _PyEval_EvalFrameDefault();
}";

/// A sample or a wait, with the user's part of its stack.
#[derive(Debug)]
struct Seen {
    row: Row,
    functions: Vec<String>,
    /// The name, the file and the line of each Python frame, innermost first.
    python: Vec<Value>,
    cut_reason: Value,
}

impl Seen {
    fn depth_of(&self, function: &str) -> Option<usize> {
        self.functions.iter().position(|name| name == function)
    }

    fn has(&self, function: &str) -> bool {
        self.depth_of(function).is_some()
    }
}

fn seen(trace: &Trace, table: &str) -> Vec<Seen> {
    let by_id = |table, id| -> BTreeMap<_, _> {
        trace.rows(table).into_iter().map(|row| (row.int(id), row)).collect()
    };
    let stacks = by_id("stacks", "stack_id");
    let frames = by_id("frames", "frame_id");
    let read = |row: Row| {
        let stack = &stacks[&row["stack_id"].as_i64()?];
        let ids = stack["frame_ids"].as_array().unwrap().iter();
        let user = ids.map(|id| &frames[&id.as_i64().unwrap()]).filter(|it| it["kind"] != "kernel");
        let python = user.clone().filter(|frame| frame["kind"] == "python");
        Some(Seen {
            row,
            functions: user.map(|it| it["function"].as_str().unwrap_or("?").into()).collect(),
            python: python.map(|it| json!([it["function"], it["file"], it["line"]])).collect(),
            cut_reason: stack["cut_reason"].clone(),
        })
    };
    trace.rows(table).into_iter().filter_map(read).collect()
}

fn compile(output: &str, flags: &str, source: &str) {
    need_program("cc");
    fs::write("source.c", source).unwrap();
    shell(&format!("cc -O1 -o {output} source.c {flags}"));
}

/// Starts `cart.py` with a command line, and returns it with Python's minor version.
fn start(python: &str) -> (Process, i64) {
    need_program(DEBIAN);
    let script = format!("exec {python} -B '{SOURCES}/cart.py'");
    let mut process = Process::spawn(Command::new("sh").args(["-c", &script]));
    let minor = process.facts()["minor"];
    (process, minor)
}

/// Returns once the recorder knows the interpreter. A sample loses its functions if the ring is half
/// full, so the ring has room for a recorder that falls behind on a busy machine.
fn attach(process: &Process, rate: i64) -> Recorder {
    let _ = fs::remove_dir_all("trace");
    let flags = format!("-e cpu-clock -F {rate} --flush-interval 100ms --buffer-size 32M");
    let mut recorder = Recorder::attach(process, &flags);
    recorder.catch_up();
    recorder
}

fn written(shape: &str) -> Vec<Value> {
    serde_json::from_slice(&fs::read(format!("{shape}.json")).unwrap()).unwrap()
}

#[track_caller]
fn assert_complete(samples: &[Seen], percent: usize) {
    let cut = Vec::from_iter(samples.iter().filter(|sample| !sample.cut_reason.is_null()));
    let is_enough = cut.len() * 100 <= samples.len() * (100 - percent);
    assert!(samples.len() >= 200 && is_enough, "{} of {}: {cut:?}", cut.len(), samples.len());
}

#[track_caller]
fn assert_split(trace: &Trace, facts: &Facts, percent_complete: usize) {
    let mut samples = seen(trace, "samples");
    samples.retain(|sample| sample.row.during(facts));
    assert_complete(&samples, percent_complete);
    let parts = ["sixty", "thirty", "ten"];
    let total: i64 = parts.iter().map(|part| facts[part]).sum();
    for part in parts {
        let under = Vec::from_iter(samples.iter().filter(|sample| sample.has(part)));
        let share = (1000 * under.len() / samples.len()) as i64;
        assert_near(part, share, 1000 * facts[part] / total, 0, 30);
        for sample in under.iter().filter(|sample| sample.cut_reason != "runtime") {
            let at = sample.depth_of(part).unwrap();
            let callers = sample.functions[at + 1..].iter().filter(|it| !it.starts_with("py::"));
            assert_eq!(Vec::from_iter(callers.take(2)), ["split", "<module>"], "{sample:?}");
            let inner = &sample.python[..sample.python.len() - 3];
            assert!(inner.len() <= 1 && inner.iter().all(|it| it[0] == "burn"), "{sample:?}");
        }
    }
}

fn a_split_is_found_in_a_container_that_exits() {
    // The interpreter exists only in the container's own mounts.
    let script = format!("mount -t tmpfs tmpfs own; cp {DEBIAN} own; exec own/python3 \"$@\"");
    fs::create_dir("own").unwrap();
    fs::write("enter", script).unwrap();
    let (mut process, _) = start("unshare -pfm --kill-child sh -e enter");
    let mut recorder = attach(&process, DENSE);
    let facts = process.ask("split");
    process.close_input();
    process.finish().exited(0);
    recorder.finish().exited(0);
    assert_split(&Trace::complete("trace"), &facts, 99);
}

/// Compares the samples and the waits in each shape with its traceback, and so for a thread that is
/// blocked throughout.
fn assert_shapes(python: &str, shapes: &[&str]) {
    compile("extension.so", "-shared -fPIC", EXTENSION);
    let (mut process, minor) = start(python);
    let stuck = process.ask("block")["tid"];
    procfs::wait_asleep(stuck);
    let mut recorder = attach(&process, SPARSE);
    let times = Vec::from_iter(shapes.iter().map(|shape| process.ask(shape)));
    recorder.catch_up();
    let trace = recorder.stop();
    let samples = seen(&trace, "samples");
    let waits = seen(&trace, "waits");

    let is_stuck = |wait: &&Seen| trace.task(&wait.row, "task_id")["tid"] == stuck;
    let wait = waits.iter().filter(is_stuck).max_by_key(|wait| wait.row.end()).unwrap();
    assert!(wait.python.ends_with(&written("block")) && wait.cut_reason.is_null(), "{wait:?}");
    assert_eq!(wait.python[2][0], "blocked");

    for (&shape, facts) in shapes.iter().zip(&times) {
        let callers = written(shape);
        let is_within = |it: &&Seen| it.row.during(facts) && it.has("leaf");
        let sampled = Vec::from_iter(samples.iter().filter(is_within));
        let waited = Vec::from_iter(waits.iter().filter(is_within));
        assert!(sampled.len() >= 5 && !waited.is_empty(), "{shape}: {sampled:?} {waited:?}");
        for stack in sampled.iter().chain(&waited) {
            let leaf = stack.python.iter().position(|frame| frame[0] == "leaf").unwrap();
            let found = &stack.python[leaf + 1..];
            if shape == "abyss" {
                assert!(found.len() > 1000 && callers.starts_with(found), "{stack:?}");
            } else {
                assert_eq!(found, callers, "{shape}: {stack:?}");
            }
            // Before 3.11, each Python frame takes some hundred bytes of the native stack.
            let is_deep = shape == "abyss" || shape == "recursion" && minor < 11;
            assert!(!is_deep || stack.cut_reason == "too_deep", "{shape}: {:?}", stack.cut_reason);
            if shape == "extension" && stack.cut_reason.is_null() {
                let depths =
                    ["leaf", "calls_back", "ffi_call", shape].map(|it| stack.depth_of(it).unwrap());
                assert!(depths.is_sorted() && depths[1] == depths[0] + 1, "{stack:?}");
            }
        }
        let complete = sampled.iter().chain(&waited).filter(|it| it.cut_reason.is_null()).count();
        let may_be_cut = shape == "abyss" || shape == "recursion" && minor < 11;
        assert!(
            may_be_cut || complete + 1 >= sampled.len() + waited.len(),
            "{shape}: {sampled:?} {waited:?}"
        );
    }
}

fn stacks_are_those_of_tracebacks() {
    assert_shapes(DEBIAN, &SHAPES);
}

/// The recorder stands still until the process has gone, so it can read nothing of it.
fn assert_reuse(python: &str) {
    let (mut process, _) = start(python);
    let recorder = attach(&process, SPARSE);
    recorder.freeze();
    let facts = process.ask("reuse");
    process.close_input();
    process.finish().exited(0);
    recorder.signal(Signal::CONT);
    // A free-threaded build puts off freeing code.
    assert!(facts["addresses"] < 30 || python != DEBIAN, "{facts:?}");
    let mut named = BTreeSet::new();
    for sample in seen(&recorder.ends(), "samples") {
        let Some(burn) = sample.python.iter().position(|it| it[0] == "burn") else { continue };
        let began = |number: &i64| facts[&format!("f{number}")] <= sample.row.int("ts");
        let number = (100..160).rfind(began).unwrap();
        let expected = json!([format!("f{number}"), format!("{number}.py"), 1]);
        assert_eq!(sample.python.get(burn + 1), Some(&expected), "{sample:?}");
        named.insert(number);
    }
    assert!(named.len() >= 40, "{named:?}");
}

fn reused_code_keeps_its_name_after_the_process_has_gone() {
    assert_reuse(DEBIAN);
}

/// Most samples land where a frame is being linked or unlinked, in calls from C and from Python.
fn assert_churn(python: &str, percent_complete: usize) {
    const CALLS: [[&str; 2]; 5] = [
        ["identity", "sorting"],
        ["numbers", "summing"],
        ["__del__", "dropping"],
        ["sorting summing dropping", "churn"],
        ["churn", "<module>"],
    ];
    let (mut process, _) = start(python);
    let recorder = attach(&process, DENSE);
    let facts = process.ask("churn");
    let mut samples = seen(&recorder.stop(), "samples");
    samples.retain(|sample| sample.row.during(&facts));
    assert_complete(&samples, percent_complete);
    for sample in &samples {
        let names =
            sample.python.iter().map(|it| it[0].as_str().unwrap().rsplit('.').next().unwrap());
        for pair in Vec::from_iter(names).windows(2) {
            let is_call = CALLS.iter().any(|call| call[0].contains(pair[0]) && call[1] == pair[1]);
            assert!(is_call, "{sample:?}");
        }
    }
}

fn calls_in_progress_give_no_false_frame() {
    assert_churn(DEBIAN, 99);
}

/// How soon the recorder runs depends on the machine's load, so one of several tries is enough.
fn a_brief_process_has_names() {
    need_program(DEBIAN);
    let script = "import time\ndef brief():\n    while time.thread_time() < 0.1: pass\nbrief()";
    fs::write("brief", format!("#!{DEBIAN} -S\n{script}")).unwrap();
    let each = "chmod +x brief; while read line; do ./brief; echo done=1; done";
    let mut shell = Process::spawn(Command::new("sh").args(["-c", each]));
    let mut recorder = attach(&shell, SPARSE);
    let is_named = (0..20).any(|_| {
        let began = now();
        shell.ask("");
        recorder.catch_up();
        let mut samples = seen(&Trace::open("trace"), "samples");
        samples.retain(|sample| sample.row.int("ts") > began);
        let lacking = samples.iter().filter(|sample| sample.cut_reason == "runtime").count();
        samples.iter().filter(|sample| sample.has("brief")).count() >= 20 && lacking <= 2
    });
    assert!(is_named, "{:?}", seen(&recorder.stop(), "samples"));
}

fn an_embedded_interpreter_has_names() {
    need_program(DEBIAN);
    let library = "import sysconfig; print(sysconfig.get_config_var('INSTSONAME'))";
    let library = shell(&format!("{DEBIAN} -c \"{library}\""));
    compile("embedder", &format!("-DLIBRARY='\"{}\"'", library.trim()), EMBEDDER);
    assert_shapes("./embedder", &["method", "extension", "thread"]);
}

fn assert_gil(python: &str) {
    let (mut process, _) = start(python);
    let recorder = attach(&process, SPARSE);
    let facts = process.ask("gil");
    let trace = recorder.stop();
    let mut waits = seen(&trace, "waits");
    let is_of = |row: &Row, column, tid| {
        !row[column].is_null() && trace.task(row, column)["tid"] == facts[tid]
    };
    waits.retain(|wait| wait.row.during(&facts) && is_of(&wait.row, "task_id", "tid"));
    let (taking, others): (Vec<_>, Vec<_>) = waits.iter().partition(|wait| wait.has("take_gil"));
    assert!(taking.iter().any(|wait| wait.has("starve")), "{waits:?}");
    assert!(taking.iter().all(|wait| {
        wait.functions[wait.depth_of("take_gil").unwrap() - 1].contains("cond_timedwait")
    }));
    for wait in others.iter().filter(|wait| wait.row["reason"] == "futex") {
        assert!(!wait.functions.iter().any(|name| name.contains("cond_timedwait")), "{wait:?}");
    }
}

fn a_wait_for_the_gil_is_named() {
    assert_gil(DEBIAN);
}

fn a_newer_version_and_garbage_get_native_frames_and_a_notice() {
    let cases = [
        ("-DVERSION=0x036300f0 -DOWN=0", "CPython 3.99.0 gets only native frames"),
        ("-DVERSION=0x030b00f0 -DOWN=0", "a process of CPython 3.11.0 gets only native frames"),
        ("-DVERSION=0x030b00f0 -DOWN=1", "a process of CPython 3.11.0 gets only native frames"),
    ];
    for (flags, notice) in cases {
        compile("python-impostor", &format!("-rdynamic {flags}"), IMPOSTOR);
        let mut process = crate::shapes::start("./python-impostor");
        let mut recorder = attach(&process, SPARSE);
        process.ask("");
        recorder.signal(Signal::INT);
        let said = recorder.finish().exited(0).stderr;
        assert_eq!(said.matches(notice).count(), 1, "{said}");
        let samples = seen(&Trace::complete("trace"), "samples");
        assert!(samples.iter().all(|sample| sample.python.is_empty()), "{samples:?}");
        let native =
            samples.iter().filter(|it| it.has("_PyEval_EvalFrameDefault") && it.has("main"));
        assert!(native.count() * 2 > samples.len(), "{samples:?}");
    }
}

/// It imports, tokenizes, parses and compares. Each frame's line must be one of its function's own.
fn assert_real_program(python: &str) {
    let script = "import sys, time
print('ready=1', flush=True)
input()
import ast, difflib, inspect, io, pydoc, tokenize
while time.thread_time() < 1.2:
    source = inspect.getsource(difflib)
    tokens = list(tokenize.generate_tokens(io.StringIO(source).readline))
    list(difflib.unified_diff(source.splitlines(), ast.unparse(ast.parse(source)).splitlines()))
    pydoc.render_doc(tokenize)
print('done=1', flush=True)
input()";
    let mut process = Process::spawn(Command::new(python).args(["-B", "-c", script]));
    process.facts();
    let mut recorder = attach(&process, SPARSE);
    process.ask("");
    recorder.catch_up();
    let samples = seen(&recorder.stop(), "samples");
    assert_complete(&samples, 99);
    let frames = samples.iter().flat_map(|sample| &sample.python);
    let frames = BTreeSet::from_iter(frames.map(|frame| frame.to_string()));
    fs::write("frames", Vec::from_iter(frames).join("\n")).unwrap();
    let check = "import dis, functools, json
def walk(code):
    yield code
    for inner in code.co_consts:
        if hasattr(inner, 'co_code'): yield from walk(inner)
@functools.cache
def places(file):
    codes = walk(compile(open(file).read(), file, 'exec'))
    return {(getattr(code, 'co_qualname', code.co_name), line) for code in codes
        for line in [None, code.co_firstlineno, *dict(dis.findlinestarts(code)).values()]}
frames = [frame for frame in map(json.loads, open('frames')) if str(frame[1]).startswith('/')]
wrong = [frame for frame in frames if (frame[0], frame[2]) not in places(frame[1])]
assert not wrong and sum(frame[2] is not None for frame in frames) > 50, (wrong, frames)";
    run(Command::new(python).args(["-B", "-c", check])).exited(0);
}

fn a_real_program_is_complete() {
    need_program(DEBIAN);
    assert_real_program(DEBIAN);
}

fn py_spy_sees_the_same_frames() {
    need_full();
    let py_spy = format!("{}/py-spy", conda("py-spy"));
    let (mut process, _) = start(DEBIAN);
    procfs::wait_asleep(process.ask("block")["tid"]);
    procfs::wait_asleep(process.pid());
    let dump = shell(&format!("{py_spy} dump --nonblocking --json --pid {}", process.pid()));
    let waits = seen(&attach(&process, SPARSE).stop(), "waits");
    // py-spy leaves a method's class out.
    let short = |it: &Value| json!([it[0].as_str().unwrap().rsplit('.').next(), it[1], it[2]]);
    let ours =
        Vec::from_iter(waits.iter().map(|wait| Vec::from_iter(wait.python.iter().map(short))));
    let threads: Vec<Value> = serde_json::from_str(&dump).unwrap();
    assert_eq!(threads.len(), 2);
    for thread in threads {
        let frames = thread["frames"].as_array().unwrap().iter();
        let theirs =
            Vec::from_iter(frames.map(|it| json!([it["name"], it["filename"], it["line"]])));
        assert!(ours.contains(&theirs), "{theirs:?} is not among {ours:?}");
    }
}

/// Returns the path of a stripped copy of conda-forge's interpreter, which finds the original's library.
fn stripped(packages: &str) -> String {
    need_full();
    let bin = conda(packages);
    shell(&format!(
        "mkdir bin; ln -s {bin}/../lib lib; cp {bin}/python3 bin; strip --remove-section='.rela.debug*' bin/python3"
    ));
    format!("{}/bin/python3", std::env::current_dir().unwrap().display())
}

fn assert_split_in(python: &str, percent_complete: usize) {
    let (mut process, _) = start(python);
    let recorder = attach(&process, DENSE);
    let facts = process.ask("split");
    assert_split(&recorder.stop(), &facts, percent_complete);
}

fn assert_version(packages: &str) {
    let python = stripped(packages);
    assert_split_in(&python, 99);
    assert_shapes(&python, &SHAPES);
    assert_reuse(&python);
    assert_churn(&python, if packages == "python=3.12" { 95 } else { 99 });
    assert_real_program(&python);
    assert_gil(&format!(
        "{python}{}",
        if packages.contains("freethreading") { " -X gil=1" } else { "" }
    ));
}

fn version_3_9() {
    assert_version("python=3.9");
}

fn version_3_10() {
    assert_version("python=3.10");
}

fn version_3_12() {
    assert_version("python=3.12");
}

fn version_3_13() {
    assert_version("python=3.13");
}

fn version_3_13_free_threaded() {
    assert_version("python=3.13 python-freethreading");
}

fn version_3_14() {
    assert_version("python=3.14");
}

fn version_3_14_free_threaded() {
    assert_version("python=3.14 python-freethreading");
}

fn version_3_15() {
    assert_version("python=3.15");
}

fn perf_trampolines_hide_no_caller() {
    need_full();
    for version in ["3.12", "3.15"] {
        let python = format!("{}/python3", conda(&format!("python={version}")));
        fs::write("enter", format!("{}; exec {python} -X perf \"$@\"", crate::shapes::OWN_TMP))
            .unwrap();
        assert_split_in("unshare -m sh -e enter", 99);
    }
}

/// The native unwinder cannot get out of all the JIT's code, but the Python frames are there anyway.
fn the_jit_is_replaced() {
    need_full();
    for version in ["3.13", "3.14", "3.15"] {
        let bin = conda(&format!("python={version}"));
        assert_split_in(&format!("env PYTHON_JIT=1 {bin}/python3"), 50);
    }
}
