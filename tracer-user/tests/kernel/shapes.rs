//! What the tests of stacks share: building and driving `workloads/shapes.c`, and judging samples.

use std::collections::BTreeMap;
use std::process::Command;

use crate::support::*;

pub const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads");
pub const OWN_TMP: &str = "mount -t tmpfs tmpfs /tmp";

/// The user's part of a sample's stack, leaf first.
#[derive(Debug)]
pub struct Sampled {
    pub functions: Vec<String>,
    pub frames: Vec<Row>,
    pub complete: bool,
}

#[track_caller]
pub fn shell(script: &str) -> String {
    run(Command::new("sh").args(["-ec", script])).exited(0).stdout
}

/// Builds `shapes.c` as `output`.
pub fn compile(output: &str, flags: &str) {
    need_program("cc");
    shell(&format!("cc -O2 -g -pthread -Wl,--build-id {flags} -o {output} '{SOURCES}/shapes.c'"));
}

pub fn start(program: &str) -> Process {
    let mut process = Process::spawn(&mut Command::new(program));
    process.facts();
    process
}

/// Starts the workload with a `/tmp` of its own, after a script in which `$map` is its JIT map.
pub fn start_jit(script: &str) -> Process {
    std::fs::copy(workload("shapes"), "jit").unwrap();
    let script = format!("{OWN_TMP}; map=/tmp/perf-$$.map; {script}; exec ./jit");
    let mut process = Process::spawn(Command::new("unshare").args(["-m", "sh", "-ec", &script]));
    process.facts();
    process
}

pub fn attach(process: &Process) -> Recorder {
    Recorder::attach(process, &format!("-e cpu-clock -F {}", scaled(499, 49)))
}

/// Has it burn CPU in the given shape, long enough for some dozens of samples.
pub fn burn(process: &mut Process, shape: &str) -> Facts {
    process.ask(&format!("{shape} {}", scaled(150, 1500)))
}

/// Records it in one shape.
pub fn profile(mut process: Process, shape: &str) -> Vec<Sampled> {
    let _ = std::fs::remove_dir_all("trace");
    let recorder = attach(&process);
    let facts = burn(&mut process, shape);
    sampled(&recorder.stop(), |sample| sample.during(&facts))
}

pub fn sampled(trace: &Trace, wanted: impl Fn(&Row) -> bool) -> Vec<Sampled> {
    let by_id = |table, id| -> BTreeMap<_, _> {
        trace.rows(table).into_iter().map(|row| (row.int(id), row)).collect()
    };
    let (stacks, frames) = (by_id("stacks", "stack_id"), by_id("frames", "frame_id"));
    let read = |sample: Row| {
        let Some(id) = sample["stack_id"].as_i64() else {
            return Sampled { functions: Vec::new(), frames: Vec::new(), complete: false };
        };
        let list = |column: &str| stacks[&id][column].as_array().unwrap();
        let (functions, frames) = (list("functions").iter().zip(list("frame_ids")))
            .map(|(name, id)| {
                (name.as_str().unwrap().into(), frames[&id.as_i64().unwrap()].clone())
            })
            .skip_while(|(_, frame): &(String, Row)| frame["kind"] == "kernel")
            .unzip();
        Sampled { functions, frames, complete: stacks[&id]["complete"] == true }
    };
    trace.rows("samples").into_iter().filter(wanted).map(read).collect()
}

/// Asserts that most samples were taken under `chain[0]`, and that in every one of those the
/// frames from there on begin with `chain`, in which `*` is any frame. Returns those samples.
#[track_caller]
pub fn assert_chain<'a>(
    samples: &'a [Sampled],
    chain: &[&str],
    complete: bool,
) -> Vec<&'a Sampled> {
    let mut under = Vec::new();
    for sample in samples {
        let Some(at) = sample.functions.iter().position(|name| name == chain[0]) else { continue };
        let found = &sample.functions[at..];
        let agrees = found.iter().zip(chain).all(|(found, name)| found == name || *name == "*");
        assert!(agrees && found.len() >= chain.len(), "not {chain:?}: {:?}", sample.functions);
        assert_eq!(sample.complete, complete, "{:?}", sample.functions);
        under.push(sample);
    }
    let stacks: Vec<_> = samples.iter().map(|sample| &sample.functions).collect();
    assert!(under.len() >= 10 && under.len() * 2 > samples.len(), "not {chain:?}: {stacks:?}");
    under
}
