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
    pub cut_reason: Option<String>,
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

/// Records it asleep in one shape, and returns the stacks of its waits.
pub fn profile_asleep(mut process: Process, shape: &str) -> Vec<Sampled> {
    let _ = std::fs::remove_dir_all("trace");
    let recorder = attach(&process);
    // The kernel can hide the switch that ends a wait, and with it the stack.
    let all = [(); 3].map(|()| process.ask(&format!("{shape} -10")));
    let trace = recorder.stop();
    all.iter().flat_map(|facts| waited(&trace, facts)).collect()
}

pub fn sampled(trace: &Trace, wanted: impl Fn(&Row) -> bool) -> Vec<Sampled> {
    user_stacks(trace, &Vec::from_iter(trace.rows("samples").into_iter().filter(wanted)))
}

/// Returns the stacks of the waits that began while the workload ran a command.
pub fn waited(trace: &Trace, facts: &Facts) -> Vec<Sampled> {
    let waits = trace.rows("waits").into_iter();
    user_stacks(
        trace,
        &Vec::from_iter(waits.filter(|it| it.during(facts) && !it["stack_id"].is_null())),
    )
}

/// Returns how many of these stacks may be cut if 1% is, given three standard deviations of chance.
pub fn max_cut(stacks: usize) -> usize {
    stacks / 100 + 1 + 3 * stacks.isqrt() / 10
}

/// Asserts that 99% of the stacks are whole. A thread in an exec or an exit has none to unwind.
#[track_caller]
pub fn assert_nearly_all_whole(stacks: &[Sampled]) {
    let has_none = |it: &&Sampled| it.cut_reason.as_deref() == Some("no_user_stack");
    let cut = stacks.iter().filter(|it| !it.complete && !has_none(it));
    let cut = Vec::from_iter(cut.map(|it| (&it.cut_reason, &it.functions)));
    eprintln!("{} of {} stacks are whole", stacks.len() - cut.len(), stacks.len());
    assert!(
        stacks.len() >= 100 && cut.len() <= max_cut(stacks.len()),
        "of {}: {cut:?}",
        stacks.len()
    );
}

/// Returns the stack of each of these samples or waits.
pub fn user_stacks(trace: &Trace, rows: &[Row]) -> Vec<Sampled> {
    let by_id = |table, id| -> BTreeMap<_, _> {
        trace.rows(table).into_iter().map(|row| (row.int(id), row)).collect()
    };
    let (stacks, frames) = (by_id("stacks", "stack_id"), by_id("frames", "frame_id"));
    let read = |sample: &Row| {
        let Some(id) = sample["stack_id"].as_i64() else {
            return Sampled {
                functions: Vec::new(),
                frames: Vec::new(),
                complete: false,
                cut_reason: None,
            };
        };
        let list = |column: &str| stacks[&id][column].as_array().unwrap();
        let (functions, frames) = (list("functions").iter().zip(list("frame_ids")))
            .map(|(name, id)| {
                (name.as_str().unwrap().into(), frames[&id.as_i64().unwrap()].clone())
            })
            .skip_while(|(_, frame): &(String, Row)| frame["kind"] == "kernel")
            .unzip();
        let cut_reason = stacks[&id]["cut_reason"].as_str().map(String::from);
        Sampled { functions, frames, complete: stacks[&id]["complete"] == true, cut_reason }
    };
    rows.iter().map(read).collect()
}

/// Asserts that most samples were taken under `chain[0]`, and that in every one of those the
/// frames from there on begin with `chain`, in which `*` is any frame. Returns those samples.
#[track_caller]
pub fn assert_chain<'a>(
    samples: &'a [Sampled],
    chain: &[&str],
    complete: bool,
) -> Vec<&'a Sampled> {
    let under = under_chain(samples, chain, complete);
    let stacks: Vec<_> = samples.iter().map(|sample| &sample.functions).collect();
    assert!(under.len() >= 10 && under.len() * 2 > samples.len(), "not {chain:?}: {stacks:?}");
    under
}

/// Like [`assert_chain`], but one stack under `chain[0]` is enough.
#[track_caller]
pub fn under_chain<'a>(samples: &'a [Sampled], chain: &[&str], complete: bool) -> Vec<&'a Sampled> {
    let mut under = Vec::new();
    for sample in samples {
        let Some(at) = sample.functions.iter().position(|name| name == chain[0]) else { continue };
        let found = &sample.functions[at..];
        let agrees = found.iter().zip(chain).all(|(found, name)| found == name || *name == "*");
        assert!(agrees && found.len() >= chain.len(), "not {chain:?}: {:?}", sample.functions);
        assert_eq!(sample.complete, complete, "{:?}", sample.functions);
        under.push(sample);
    }
    assert!(!under.is_empty(), "not {chain:?}: {samples:?}");
    under
}
