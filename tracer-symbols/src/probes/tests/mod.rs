//! Sites are checked against `objdump`, and refusals on code that was written to be refused.

#[cfg(target_arch = "x86_64")]
mod assembly;
#[cfg(target_arch = "x86_64")]
mod compiled;
mod coroutines;
mod files;
mod go;
mod names;
mod objdump;
mod self_reading;
mod usdt;

use std::cell::Cell;
use std::path::Path;

use anyhow::Result;

use super::decode::arm64;
use super::decode::instruction::Flow;
use super::*;
use crate::fixtures::{Program, code_bias, hex, mutate, mutations, tool};
use crate::untrusted::Pid;

const SHAPES: &str = include_str!("shapes.c");

fn probe(binary: impl AsRef<Path>, functions: &[&str], roots: &[Pid]) -> Result<Plan, String> {
    let specs = functions
        .iter()
        .map(|function| format!("{}:{function}", binary.as_ref().display()).parse().unwrap());
    let wanted = ProbeRequest { probes: &specs.collect::<Vec<_>>(), ..ProbeRequest::default() };
    plan(&wanted, roots).map_err(|error| format!("{error:#}"))
}

#[track_caller]
fn assert_refused(binary: impl AsRef<Path>, function: &str, reason: &str) {
    let error = probe(binary, &[function], &[]).unwrap_err();
    assert!(error.contains(reason), "{function}: {error}");
}

fn function_names(plan: &Plan) -> Vec<&str> {
    let mut names: Vec<_> = plan.functions.iter().map(|function| &*function.name).collect();
    names.sort_unstable();
    names
}

fn entries(plan: &Plan) -> Vec<u64> {
    let sites = plan.files.iter().flat_map(|file| &file.sites);
    sites.filter(|site| site.entry).map(|site| site.offset.0).collect()
}

/// Returns a function's offset in the file, according to `nm`.
fn offset_of(path: &Path, function: &str) -> u64 {
    let symbols = tool("nm", path);
    let line = symbols.lines().find(|line| line.ends_with(&format!(" {function}"))).unwrap();
    hex(&line[..16]) - code_bias(path)
}

/// Assembles and links a library for arm64.
fn for_arm64(source: &str) -> Program {
    let program = Program::compile("", "-shared");
    let (input, object) = (program.path.with_extension("s"), program.path.with_extension("o"));
    std::fs::write(&input, source).unwrap();
    tool(&format!("aarch64-linux-gnu-as -march=armv8.5-a -o {}", object.display()), &input);
    tool(
        &format!("aarch64-linux-gnu-ld -shared -Bsymbolic -o {}", program.path.display()),
        &object,
    );
    program
}

#[test]
fn specs_are_read_as_people_type_them() {
    for (typed, meant) in [
        ("./a:space::f", "./a:space::f"),
        (" libc: malloc\r", "libc:malloc"),
        ("a:0X1F", "a:0x1f"),
        ("usdt:./a:app:done", "usdt:./a:app:done"),
        ("usdt:./a:b: app:done", "usdt:./a:b:app:done"),
    ] {
        assert_eq!(typed.parse::<Spec>().unwrap().to_string(), meant);
    }
    assert_eq!("./a:space::f".parse::<Spec>().unwrap().binary, "./a");
    for (typed, advice) in [
        ("f", "BINARY:FUNCTION"),
        (":f", "BINARY:FUNCTION"),
        ("a:", "BINARY:FUNCTION"),
        ("a:0xg", "hexadecimal"),
        ("usdt:a:done", "PROVIDER"),
        ("usdt:a::done", "PROVIDER"),
        ("usdt:a:app:begin,end", "--span"),
        ("uprobe:./a:f", "write it as ./a:f"),
    ] {
        assert!(typed.parse::<Spec>().unwrap_err().contains(advice), "{typed}");
    }
    for typed in ["usdt:a:app:begin,end", "usdt:a:app:begin,end:id"] {
        assert_eq!(typed.replace(',', ", ").parse::<SpanSpec>().unwrap().to_string(), typed);
    }
    for typed in
        ["a:f,g", "usdt:a:app:begin", "usdt:a:app:x,x", "usdt:a:app:x,y,z", "usdt:a:p:x,y:tid"]
    {
        assert!(typed.parse::<SpanSpec>().is_err(), "{typed}");
    }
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
        (0x5800_0040, Flow::Next, false),              // ldr x0, literal
        (0xc85f_7c20, Flow::Next, false),              // ldxr
        (0xc802_7c20, Flow::Next, false),              // stxr
        (0xc8df_fc20, Flow::Next, true),               // ldar
        (0xd53b_d040, Flow::Next, true),               // mrs x0, tpidr_el0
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
    let (cases, planned) = (mutations(400), Cell::new(0));
    mutate(&library.path, cases, |path| {
        for function in ["cases", "with_cold", "threaded", "tail_fixed"] {
            let Ok(plan) = probe(path, &[function], &[]) else { continue };
            let length = plan.files[0].file.metadata().unwrap().len();
            assert!(plan.files[0].sites.iter().all(|site| site.offset.0 < length));
            planned.set(planned.get() + 1);
        }
    });
    assert!(
        (1..4 * cases).contains(&planned.get()),
        "the mutations should break some files and not all"
    );
}
