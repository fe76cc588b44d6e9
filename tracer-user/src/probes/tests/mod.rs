//! Sites are checked against `objdump`, and refusals on code written to deserve them.

#[cfg(target_arch = "x86_64")]
mod assembly;
#[cfg(target_arch = "x86_64")]
mod compiled;

use std::cell::Cell;
use std::path::Path;

use anyhow::Result;

use super::instruction::Flow;
use super::*;
use crate::symbols::Pid;
use crate::symbols::fixtures::{MAIN, Program, mutate, tool};

const SHAPES: &str = include_str!("shapes.c");

fn probe(binary: impl AsRef<Path>, functions: &[&str], roots: &[Pid]) -> Result<Plan, String> {
    let specs = functions
        .iter()
        .map(|function| format!("{}:{function}", binary.as_ref().display()).parse().unwrap());
    let wanted = Wanted { probes: &specs.collect::<Vec<_>>(), ..Wanted::default() };
    plan(&wanted, roots).map_err(|error| format!("{error:#}"))
}

#[track_caller]
fn assert_refused(binary: impl AsRef<Path>, function: &str, reason: &str) {
    let error = probe(binary, &[function], &[]).unwrap_err();
    assert!(error.contains(reason), "{function}: {error}");
}

#[test]
fn a_spec_splits_at_its_first_colon() {
    let spec: Spec = "./a:space::f".parse().unwrap();
    assert_eq!(
        (&*spec.binary, &*spec.target.to_string(), &*spec.to_string()),
        ("./a", "space::f", "./a:space::f")
    );
    assert!(["f", ":f", "a:", ""].iter().all(|text| text.parse::<Spec>().is_err()));
}

#[test]
fn two_names_for_a_function_probe_it_once() {
    let library = Program::compile(SHAPES, "-O2 -shared -fPIC");
    let plan = probe(&library.path, &["leaf", "synonym", "empty", "leaf"], &[]).unwrap();
    assert_eq!(
        plan.functions.iter().map(|function| &*function.name).collect::<Vec<_>>(),
        ["leaf", "empty"]
    );
    assert_eq!(plan.files.len(), 1);
    assert_eq!(plan.files[0].sites.iter().filter(|site| site.entry).count(), 2);
}

#[test]
fn a_missing_function_is_explained() {
    let library = Program::compile(SHAPES, "-O2 -shared -fPIC");
    assert_refused(&library.path, "retruns", "Nearest names: returns");
    assert_refused(&library.path, "nothing_like_it", "inlined");
    assert_refused(&library.path, "other", "only imported");
    tool("strip", &library.path);
    assert_refused(&library.path, "local", "stripped");
    assert_refused(library.path.with_file_name("source.c"), "leaf", "not an ELF");
    assert_refused(library.path.with_file_name("absent"), "leaf", "No such file");
    assert_refused(library.path.parent().unwrap(), "leaf", "not a regular file");
    assert_refused("no-such-program", "leaf", "on PATH");
}

#[test]
fn a_running_process_is_probed_in_the_file_that_it_runs() {
    let program = Program::compile(MAIN, "");
    let running = program.start();
    let paths = |binary: &Path, function| {
        let files = probe(binary, &[function], &[running.pid()]).unwrap().files;
        files.into_iter().map(|file| file.path).collect::<Vec<_>>()
    };
    assert_eq!(paths("program".as_ref(), "main"), std::slice::from_ref(&program.path));
    assert_eq!(paths(&program.path, "main"), std::slice::from_ref(&program.path));
    assert_eq!(paths("libc".as_ref(), "getpid"), [running.region("libc.so.6").path]);
    std::fs::remove_file(&program.path).unwrap();
    assert_eq!(paths(&program.path, "main"), std::slice::from_ref(&program.path));
}

#[test]
fn arm64_branches_are_decoded() {
    let expected = [
        (0xd65f_03c0, Flow::Return, true),             // ret
        (0xd65f_0bff, Flow::Return, false),            // retaa
        (0x17ff_fffe, Flow::Jump(0x1000), true),       // b
        (0x9400_0002, Flow::Call(Some(0x1014)), true), // bl
        (0x5400_0041, Flow::Branch(0x1018), true),     // b.ne
        (0xb4ff_ffe0, Flow::Branch(0x1010), true),     // cbz
        (0x3608_0040, Flow::Branch(0x1020), true),     // tbz
        (0xd61f_0200, Flow::Pointer, true),            // br x16
        (0x1000_0061, Flow::Next, true),               // adr x1
        (0x8b20_8820, Flow::Next, true),               // add x0, x1, w0, sxtb #2
        (0xd61f_0000, Flow::Switch, true),             // br x0
        (0xd400_0001, Flow::Next, false),              // svc
        (0xd420_7d00, Flow::Trap, false),              // brk
    ];
    let code: Vec<u8> = expected.iter().flat_map(|(word, ..)| u32::to_le_bytes(*word)).collect();
    for (found, (word, flow, probeable)) in
        arm64::decode(&code, 0x1000).unwrap().into_iter().zip(expected)
    {
        assert_eq!((found.flow, found.probeable), (flow, probeable), "{word:#x}");
    }
}

#[test]
fn mutated_files_are_planned_or_refused() {
    let library = Program::compile(SHAPES, "-O2 -shared -fPIC");
    let planned = Cell::new(0);
    mutate(&library.path, 400, |path| {
        for function in ["cases", "with_cold", "threaded", "tail_fixed"] {
            let Ok(plan) = probe(path, &[function], &[]) else { continue };
            let length = plan.files[0].file.metadata().unwrap().len();
            assert!(plan.files[0].sites.iter().all(|site| site.offset.0 < length));
            planned.set(planned.get() + 1);
        }
    });
    assert!(
        (1..1600).contains(&planned.get()),
        "the mutations should break some files and not all"
    );
}
