//! Probes in programs as compilers, linkers and file systems make them.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::shapes::{SOURCES, shell, start};
use crate::support::*;

tests! {
    a_cpp_exception_is_unharmed_and_unwinds,
    a_rust_panic_is_unharmed_and_unwinds,
    an_ifunc_is_probed_once_where_it_runs,
    versions_and_aliases_in_a_library_loaded_later_count_once,
    an_offset_names_a_function_of_a_stripped_binary,
    a_deleted_binary_is_probed_through_its_process,
    one_file_under_two_overlay_mounts_counts_once,
    an_inlined_or_misspelt_function_is_said_so,
    two_thousand_probes_each_see_their_call,
    the_c_example_makes_spans_and_a_gauge,
    the_rust_example_makes_spans_and_a_gauge,
}

fn by_time(trace: &Trace, table: &str) -> Vec<Row> {
    let mut rows = trace.rows(table);
    rows.sort_by_key(|row| row.int("ts"));
    rows
}

fn assert_unwinds(program: &str, outer: &str, inner: &str) {
    let probes = format!("--probe {program}:{outer} --probe {program}:{inner}");
    let output = run(&mut tracer(&format!("record -o trace {probes} -- {program}"))).exited(0);
    assert_eq!(output.stdout, "sum=211\n");
    let calls = by_time(&Trace::complete("trace"), "calls");
    let seen = calls.iter().map(|call| {
        let name = call["function"].as_str().unwrap();
        let name = [outer, inner].into_iter().find(|known| name.starts_with(known)).unwrap();
        (name, call.int("depth"), call["ended"].as_str().unwrap())
    });
    let thrown =
        [(outer, 0, "return"), (inner, 1, "unwound"), (inner, 2, "unwound"), (inner, 3, "unwound")];
    let expected = [thrown.repeat(5), vec![(outer, 0, "return"), (inner, 1, "return")]].concat();
    assert_eq!(seen.collect::<Vec<_>>(), expected);
}

fn a_cpp_exception_is_unharmed_and_unwinds() {
    need_program("c++");
    shell(&format!("c++ -O2 -o thrower '{SOURCES}/thrower.cpp'"));
    assert_unwinds("./thrower", "shop::checkout", "shop::Cart::add");
}

fn a_rust_panic_is_unharmed_and_unwinds() {
    need_program("rustc");
    shell(&format!("rustc -O --edition 2021 '{SOURCES}/panicker.rs'"));
    assert_unwinds("./panicker", "panicker::checkout", "panicker::Cart::add");
}

fn an_ifunc_is_probed_once_where_it_runs() {
    shell("cp $(cc -print-file-name=libc.so.6) .");
    let mut calls = Command::new(workload("calls"));
    let mut process =
        Process::spawn(calls.env("LD_LIBRARY_PATH", std::env::current_dir().unwrap()));
    process.facts();
    let recorder = Recorder::attach(&process, "--probe ./libc.so.6:strlen");
    assert_eq!(process.ask("strlen 50")["result"], 50 * 777);
    let calls = recorder.stop().rows("calls");
    assert_eq!(calls.iter().filter(|call| call["retval"] == 777).count(), 50, "{calls:?}");
    assert!(
        calls.iter().all(|call| call["function"] == "strlen" && call["depth"] == 0),
        "{calls:?}"
    );
}

fn versions_and_aliases_in_a_library_loaded_later_count_once() {
    let source = r#"__attribute__((symver("twice@V1"))) long old(long n) { return n + n + 1000; }
        __attribute__((symver("twice@@V2"))) long new(long n) { return 2 * n; }
        long doubled(long) __attribute__((alias("new")));"#;
    fs::write("plugin.c", source).unwrap();
    fs::write("versions", "V1 { global: twice; local: *; }; V2 { twice; doubled; } V1;").unwrap();
    shell("cc -O2 -s -shared -fPIC -Wl,--version-script=versions -o plugin.so plugin.c");
    let mut process = Process::workload("calls", &[]).0;
    let recorder =
        Recorder::attach(&process, "--probe ./plugin.so:twice --probe ./plugin.so:doubled");
    let results = [process.ask("plugin 4")["result"], process.ask("plugin 1")["result"]];
    let calls = by_time(&recorder.stop(), "calls");
    let returned: Vec<_> = calls.iter().map(|call| call.int("retval")).collect();
    assert_eq!((returned, results), ([2, 4, 1006].repeat(5), [4048, 1012]));
}

fn an_offset_names_a_function_of_a_stripped_binary() {
    let listing = shell(&format!("strip -o calls {0}; objdump -dF {0}", workload("calls")));
    let header =
        listing.lines().find(|line| line.contains("<f_deep> (File Offset") && line.ends_with(':'));
    let offset = header.unwrap().rsplit(' ').next().unwrap().trim_end_matches("):");
    let mut process = start("./calls");
    let recorder = Recorder::attach(&process, &format!("--probe ./calls:{offset}"));
    process.ask("deep 2");
    let calls = by_time(&recorder.stop(), "calls");
    assert_eq!(calls.iter().map(|call| call.int("retval")).collect::<Vec<_>>(), [2, 1, 0]);
}

fn a_deleted_binary_is_probed_through_its_process() {
    let path = std::env::current_dir().unwrap().join("calls").display().to_string();
    fs::copy(workload("calls"), &path).unwrap();
    let mut process = start(&path);
    // A package upgrade replaces a file in this way.
    fs::remove_file(&path).unwrap();
    fs::copy(workload("puppet"), &path).unwrap();
    let recorder = Recorder::attach(&process, &format!("--probe {path}:f_deep"));
    process.ask("deep 2");
    assert_eq!(recorder.stop().rows("calls").len(), 3);
}

fn one_file_under_two_overlay_mounts_counts_once() {
    let _disk = Mount::new("-t tmpfs tmpfs");
    shell(&format!(
        "cd disk; mkdir lower; cp {0} lower; cp -p lower/calls copy",
        workload("calls")
    ));
    for name in ["a", "b"] {
        let layers = format!("lowerdir=lower,upperdir={name}.upper,workdir={name}.work");
        let mount = format!(
            "cd disk; mkdir {name} {name}.upper {name}.work; mount -t overlay -o {layers} overlay {name}"
        );
        if run(Command::new("sh").args(["-ec", &mount])).code != Some(0) {
            skip("overlay mounts are refused");
        }
    }
    // The last is another file, though it looks much the same.
    let programs = ["disk/a/calls", "disk/b/calls", "disk/copy"];
    let mut processes = programs.map(start);
    let flags = programs.iter().zip(&processes);
    let flags = flags.map(|(path, process)| format!("-p {} --probe {path}:f_deep", process.pid()));
    let recorder = Recorder::start(&flags.collect::<Vec<_>>().join(" "));
    processes.iter_mut().for_each(|process| _ = process.ask("deep 1"));
    let trace = recorder.stop();
    for process in &processes {
        let calls: Vec<_> = trace.of("calls", process.pid()).iter().map(Row::outline).collect();
        assert_eq!(calls, ["0 f_deep return 1", "1 f_deep return 0"]);
    }
}

fn an_inlined_or_misspelt_function_is_said_so() {
    let refusal = |function| {
        let probe = format!("--probe {}:{function}", workload("calls"));
        run(&mut tracer(&format!("record -o trace {probe} -- @calls"))).exited(1)
    };
    refusal("confine").says(&["confine", "inlined"]);
    refusal("f_landnig").says(&["f_landnig", "f_landing"]);
    assert!(!fs::exists("trace").unwrap());
}

fn two_thousand_probes_each_see_their_call() {
    let define = (0..2000).map(|n| format!("long f{n}(void) {{ return {n}; }}\n"));
    let call: String = (0..2000).map(|n| format!("f{n}();")).collect();
    fs::write("many.c", define.collect::<String>() + &format!("int main(void) {{ {call} }}"))
        .unwrap();
    shell("cc -o many many.c");
    let calls = by_time(&record("--probe ./many:f[0-9]* -- ./many"), "calls");
    let expected = (0..2000).map(|n| format!("0 f{n} return {n}"));
    assert!(calls.iter().map(Row::outline).eq(expected), "{} calls", calls.len());
}

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/examples");

/// Records `./spans` with the flags that docs/probes.md gives.
fn assert_example() {
    let trace = record(
        "--span usdt:./spans:shop:parse_begin,parse_end --probe usdt:./spans:shop:in_flight \
         --span usdt:./spans:shop:request_begin,request_end:id -- ./spans",
    );
    let args =
        |table| by_time(&trace, table).iter().map(|row| row["args"].clone()).collect::<Vec<_>>();
    assert_eq!(args("calls"), [1, 100, 2, 200, 3, 300].map(|n| json!([n])));
    assert_eq!(args("marks"), [1, 2, 3].map(|n| json!([n])));
    assert!(trace.rows("calls").iter().all(|call| call.int("dur") >= MS));
}

fn the_c_example_makes_spans_and_a_gauge() {
    if run(Command::new("cc").args(["-O2", "-o", "spans", &format!("{EXAMPLES}/spans.c")])).code
        != Some(0)
    {
        shell("! echo '#include <sys/sdt.h>' | cc -E -");
        skip("sys/sdt.h is not installed");
    }
    assert_example();
}

fn the_rust_example_makes_spans_and_a_gauge() {
    need_program("rustc");
    let tests = std::env::current_exe().unwrap();
    let probe =
        format!("$(ls -t '{}'/libprobe-*.rlib | head -1)", tests.parent().unwrap().display());
    shell(&format!("rustc -O --edition 2024 --extern \"probe={probe}\" '{EXAMPLES}/spans.rs'"));
    assert_example();
}
