//! Programs are held at random points, and the stacks of those waits are compared, address by
//! address, with an oracle's.
//!
//! gdb is the oracle wherever it can unwind. It cannot unwind musl, so there `stepper.c` follows
//! every call that the CPU makes.

use std::fs;
use std::process::Command;

use crate::go_stacks::build_mixed;
use crate::shapes::*;
use crate::support::*;

tests! {
    glibc_agrees_with_gdb,
    cpp_agrees_with_gdb,
    rust_agrees_with_gdb,
    go_with_cgo_agrees_with_gdb,
    musl_agrees_with_the_calls_that_it_made,
    glibc_without_its_tables_agrees_with_the_calls_that_it_made,
}

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kernel/backtraces.py");
const FLAGS: &str = "--classes sched,wait-stacks --wait-stack-rate 100000";

/// Asserts that each stack begins as the oracle says, and that 99% are whole. A line of `stops` has a
/// time, a thread and its addresses, as far as the oracle knows them.
#[track_caller]
fn assert_agrees(trace: &Trace, stops: &str) {
    let mappings = trace.rows("mappings");
    let mut waits = trace.rows("waits");
    waits.retain(|wait| !wait["stack_id"].is_null());
    let stacks = user_stacks(trace, &waits);
    let mut compared = 0;
    let mut cut = Vec::new();
    for stop in stops.lines() {
        let numbers = Vec::from_iter(stop.split(' ').map(|it| it.parse::<i64>().unwrap()));
        let is_it = |wait: &Row| {
            (wait.int("ts")..wait.end()).contains(&numbers[0])
                && trace.task(wait, "task_id")["tid"] == numbers[1]
        };
        // The kernel can hide the switch that ends a wait.
        let Some(index) = waits.iter().position(is_it) else { continue };
        let (stack, process) =
            (&stacks[index], &trace.task(&waits[index], "task_id")["process_id"]);
        for (depth, (frame, &address)) in stack.frames.iter().zip(&numbers[2..]).enumerate() {
            let address = address - i64::from(depth > 0);
            let holds = |it: &&Row| {
                it["process_id"] == *process
                    && (0..it.int("size")).contains(&(address - it.int("start")))
            };
            let mapping = mappings
                .iter()
                .rfind(holds)
                .unwrap_or_else(|| panic!("{stop}: {:?}", stack.functions));
            let short = address - mapping.int("start") + mapping.int("file_offset")
                - frame.int("file_offset");
            // A system call that is to be restarted has its address moved back after the stop.
            let is_same = frame["module"] == mapping["path"]
                && (short == 0 || depth == 0 && short.abs() == 2);
            assert!(is_same, "frame {depth} of {:?} is off by {short}: {stop}", stack.functions);
        }
        assert!(
            !stack.complete || stack.frames.len() >= numbers.len() - 2,
            "{stop}: {:?}",
            stack.functions
        );
        compared += 1;
        cut.extend((!stack.complete).then(|| {
            (&stack.functions, stack.frames.last().map(|it| &it["file_offset"]), &stack.cut_reason)
        }));
    }
    eprintln!("{} of {compared} stacks are whole", compared - cut.len());
    assert!(compared * 2 > stops.lines().count(), "{compared}");
    assert!(cut.len() <= max_cut(compared), "{cut:?}");
}

/// Compares `./program` with gdb, and under `--full` a stripped copy too. gdb always gets the symbols.
fn compare_with_gdb(arguments: &[&str], stripped_first: bool) {
    need_program("gdb");
    shell("strip -o stripped program");
    let programs =
        if stripped_first { ["./stripped", "./program"] } else { ["./program", "./stripped"] };
    for program in programs.into_iter().take(widened(1, 2) as usize) {
        let _ = fs::remove_dir_all("trace");
        let mut process = Process::spawn(Command::new(program).args(arguments));
        process.facts();
        let recorder = Recorder::attach(&process, FLAGS);
        let mut gdb = Command::new("gdb");
        gdb.args([
            "-nx",
            "-batch",
            "-iex",
            "set debug-file-directory",
            "-iex",
            "set auto-load off",
        ]);
        gdb.args([
            "-iex",
            "set debuginfod enabled off",
            "-iex",
            "set exec-file-mismatch off",
            "-x",
            SCRIPT,
        ]);
        gdb.args(["program", "-p", &process.pid().to_string()])
            .env("STOPS", widened(100, 500).to_string());
        run(&mut gdb).exited(0);
        assert_agrees(&recorder.stop(), &fs::read_to_string("stops").unwrap());
    }
}

fn glibc_agrees_with_gdb() {
    shell(&format!("cc -O2 -o program '{SOURCES}/library.c'"));
    compare_with_gdb(&[], false);
}

fn cpp_agrees_with_gdb() {
    need_program("c++");
    shell(&format!("c++ -O2 -pthread -o program '{SOURCES}/library.cc'"));
    compare_with_gdb(&[], true);
}

fn rust_agrees_with_gdb() {
    need_program("rustc");
    shell(&format!("rustc -O -C strip=debuginfo --edition 2021 -o program '{SOURCES}/busy.rs'"));
    compare_with_gdb(&["forever"], false);
}

fn go_with_cgo_agrees_with_gdb() {
    build_mixed("go", "-o program");
    compare_with_gdb(&["forever"], true);
}

/// Builds `./program` with `script`, and compares it with the calls that it makes.
fn compare_with_steps(script: &str) {
    shell(&script.replace("SOURCE", &format!("-O2 -o program '{SOURCES}/library.c'")));
    let line = format!(
        "record -o trace --overwrite {FLAGS} -- @stepper {} ./program stop",
        widened(200, 1000)
    );
    let stops = run(&mut tracer(&line)).exited(0).stdout;
    assert_agrees(&Trace::complete("trace"), &stops);
}

fn musl_agrees_with_the_calls_that_it_made() {
    need_program("musl-gcc");
    for flags in ["-s", "-static -s", "-static", ""].into_iter().take(widened(2, 4) as usize) {
        compare_with_steps(&format!("musl-gcc {flags} SOURCE"));
    }
}

fn glibc_without_its_tables_agrees_with_the_calls_that_it_made() {
    need_full();
    for flags in ["", "-s"] {
        compare_with_steps(&format!(
            "cc -static {flags} SOURCE; objcopy --rename-section .eh_frame=.hidden program"
        ));
    }
}
