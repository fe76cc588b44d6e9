//! Names for code that the kernel gains and loses during a recording.

use std::collections::BTreeMap;

use crate::shapes::*;
use crate::support::*;

tests! {
    a_bpf_program_that_replaces_another_has_its_own_name,
}

fn a_bpf_program_that_replaces_another_has_its_own_name() {
    if shell("cat /proc/sys/net/core/bpf_jit_enable || true").trim() == "0" {
        skip("this kernel interprets BPF programs");
    }
    let mut process = start(&workload("jitted"));
    let recorder = attach(&process);
    let names = ["first", "second", "third"];
    let phases = names.map(|name| burn(&mut process, name));
    let trace = recorder.stop();

    let stacks = trace.rows("stacks");
    let leaves: BTreeMap<_, _> = (stacks.iter())
        .map(|stack| (stack.int("stack_id"), stack["functions"][0].as_str().unwrap()))
        .collect();
    let samples = trace.rows("samples");
    for (name, phase) in names.into_iter().zip(phases) {
        let during = samples.iter().filter(|sample| sample.during(&phase));
        let leaves = Vec::from_iter(during.filter_map(|it| leaves.get(&it["stack_id"].as_i64()?)));
        let count = |name| {
            let is_it = |leaf: &str| leaf.starts_with("bpf_prog_") && leaf.ends_with(name);
            leaves.iter().filter(|leaf| is_it(leaf)).count()
        };
        assert!(count(name) * 4 > leaves.len(), "{name}: {leaves:?}");
        assert_eq!(names.map(count).iter().sum::<usize>(), count(name), "{name}: {leaves:?}");
    }
}
