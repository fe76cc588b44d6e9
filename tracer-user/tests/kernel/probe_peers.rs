//! Probes beside real programs that change code themselves: a debugger, and Node.js.

use std::fs;
use std::process::Command;

use crate::shapes::shell;
use crate::support::*;

tests! {
    a_debugger_stops_or_the_user_is_told,
    node_lives_on_large_pages,
    a_program_that_copies_the_function_is_refused,
}

fn a_debugger_stops_or_the_user_is_told() {
    need_program("gdb");
    fs::copy(workload("puppet"), "puppet").unwrap();
    let (inside, mut debugged) = (Process::puppet(), Process::spawn(&mut Command::new("./puppet")));
    debugged.facts();
    let recorder = Recorder::attach(&inside, "--probe ./puppet:triple");
    fs::write("commands", "break descend\nshell touch attached\ncontinue\n").unwrap();
    let mut gdb = Command::new("gdb");
    gdb.args(["-nx", "-batch", "-x", "commands", "-p", &debugged.pid().to_string()]);
    let mut gdb = Process::spawn(gdb.env_remove("DEBUGINFOD_URLS"));
    wait_until("gdb is attached", || fs::exists("attached").unwrap());
    wait_until("the warning", || recorder.stderr().contains("a debugger's breakpoint"));
    assert!(recorder.stderr().contains(&format!("attached to puppet {}", debugged.pid())));
    // A breakpoint anywhere else works as ever.
    debugged.ask("descend 0");
    assert!(gdb.finish().stdout.contains("Breakpoint 1, descend"));
}

fn node_lives_on_large_pages() {
    need_program("node");
    let thp = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();
    if thp.is_empty() || thp.contains("[never]") {
        skip("Node.js moves its code only where there are transparent huge pages");
    }
    shell("cp $(readlink -f $(command -v node)) node");
    let function = "--probe ./node:_ZN2v87Isolate10GetCurrentEv --probe ./node:uv_run";
    if run(&mut tracer("list functions ./node uv_run")).code != Some(0) {
        skip("this Node.js has its code in a library");
    }
    fs::write("main.js", "setTimeout(() => console.log('lived'), 1)").unwrap();
    let line =
        format!("record -o trace --classes calls {function} -- ./node --use-largepages=on main.js");
    let output = run(&mut tracer(&line)).exited(0).says(&["runs a copy of the code"]);
    assert_eq!(output.stdout, "lived\n");
}

fn a_program_that_copies_the_function_is_refused() {
    let source = r#"#include <string.h>
        #include <sys/mman.h>
        __attribute__((noipa)) long twice(long n) { return 2 * n; }
        __attribute__((noipa)) long other(long n) { return n + 1; }
        __attribute__((noipa)) void *executable(void) {
            return mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        }
        int main(void) {
            long (*copy)(long) = memcpy(executable(), twice, 64);
            __builtin___clear_cache(copy, copy + 64);
            return other(copy(21)) != 43;
        }"#;
    fs::write("copier.c", source).unwrap();
    shell("cc -O2 -o copier copier.c");
    let refused = run(&mut tracer("record -o trace --probe ./copier:twice -- ./copier"));
    refused.exited(1).says(&["twice", "main", "executable memory"]);
}
