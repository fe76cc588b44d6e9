//! Stacks of code without frame pointers, against the calls that its source makes.

use crate::shapes::*;
use crate::support::*;

tests! {
    two_hundred_frames_are_unwound,
    past_the_copied_bytes_a_stack_is_cut_and_says_so,
    the_vdso_and_the_kernel_are_joined_to_their_callers,
    a_signal_handler_leads_to_what_it_interrupted,
    threads_realigned_frames_and_generated_code_are_complete,
    a_frame_larger_than_the_copy_keeps_its_callers,
    code_without_a_table_is_unwound_only_if_its_instructions_prove_how,
    a_program_without_any_table_is_complete,
    musl_is_complete_in_samples_waits_threads_and_handlers,
    a_32_bit_program_is_complete,
    debug_frame_serves_in_the_binary_or_its_debug_file,
    a_sample_in_a_probe_belongs_to_the_probed_function,
    any_way_of_linking_gives_the_same_stack,
    no_stack_bytes_reach_the_disk,
}

fn nested(depth: usize) -> Vec<&'static str> {
    [vec!["leaf"], vec!["nest"; depth], vec!["run_command", "main"]].concat()
}

fn two_hundred_frames_are_unwound() {
    let samples = profile(start(&workload("shapes")), "nest 200");
    for sample in assert_chain(&samples, &nested(200), true) {
        assert_eq!(sample.functions.last().unwrap(), "_start");
    }
}

fn past_the_copied_bytes_a_stack_is_cut_and_says_so() {
    let samples = profile(start(&workload("shapes")), "nest 1000");
    for sample in assert_chain(&samples, &nested(1000)[..500], false) {
        assert_eq!(sample.cut_reason.as_deref(), Some("too_deep"));
        assert!(
            sample.functions.iter().skip_while(|name| *name != "nest").all(|name| name == "nest")
        );
    }
}

fn the_vdso_and_the_kernel_are_joined_to_their_callers() {
    let samples = profile(start(&workload("shapes")), "clock 0");
    let whole = assert_chain(&samples, &["read_clock", "run_command", "main"], true);
    let in_vdso = |sample: &Sampled| sample.frames[0]["module"] == "[vdso]";
    let (all, whole) = (
        samples.iter().filter(|s| in_vdso(s)).count(),
        whole.iter().filter(|s| in_vdso(s)).count(),
    );
    assert!(whole >= 5 && whole * 10 >= all * 9, "{whole} of {all}");

    let mut puppet = Process::puppet();
    std::fs::remove_dir_all("trace").unwrap();
    let recorder = attach(&puppet);
    puppet.ask(&format!("syscalls {}", scaled(200, 1500)));
    let trace = recorder.stop();
    let joined = |stack: &Vec<String>| {
        stack.iter().any(|name| name.ends_with("sys_clock_gettime"))
            && stack.last().unwrap() == "_start"
    };
    let stacks = trace.stacks(&trace.rows("samples"));
    assert!(stacks.iter().any(joined), "{stacks:?}");
}

const HANDLED: [&str; 7] =
    ["leaf", "handler", "*", "interrupted", "await_signal", "run_command", "main"];

/// Asserts the chain for the samples and for the waits of a shape.
#[track_caller]
fn assert_running_and_asleep(start: impl Fn() -> Process, shape: &str, chain: &[&str]) {
    assert_chain(&profile(start(), shape), chain, true);
    under_chain(&profile_asleep(start(), shape), chain, true);
}

fn a_signal_handler_leads_to_what_it_interrupted() {
    assert_chain(&profile(start(&workload("shapes")), "signal 0"), &HANDLED, true);
    assert_running_and_asleep(|| start(&workload("shapes")), "signal 1", &HANDLED);
}

fn a_frame_larger_than_the_copy_keeps_its_callers() {
    assert_running_and_asleep(
        || start(&workload("shapes")),
        "wide 0",
        &["leaf", "wide", "run_command", "main"],
    );
}

fn threads_realigned_frames_and_generated_code_are_complete() {
    let shapes = workload("shapes");
    assert_chain(&profile(start(&shapes), "thread 0"), &["leaf", "thread_body", "*", "*"], true);
    assert_chain(
        &profile(start(&shapes), "aligned 99"),
        &["leaf", "aligned", "run_command", "main"],
        true,
    );
    assert_chain(
        &profile(start_jit(":"), "jit 1"),
        &["leaf", "jit_1", "framed", "run_command", "main"],
        true,
    );
}

/// Following the frame pointer would leave `framed` out.
fn code_without_a_table_is_unwound_only_if_its_instructions_prove_how() {
    let chain = |function| ["leaf", function, "framed", "run_command", "main"];
    assert_chain(&profile(start(&workload("shapes")), "bare 0"), &chain("bare"), true);
    std::fs::remove_dir_all("trace").unwrap();
    let mut jit = start_jit(":");
    let mut recorder = attach(&jit);
    let facts = burn(&mut jit, "naked 1");
    recorder.catch_up();
    assert_chain(&sampled(&recorder.stop(), |it| it.during(&facts)), &chain("jit_1"), true);

    let samples = profile(start(&workload("shapes")), "opaque 0");
    for sample in assert_chain(&samples, &["leaf", "opaque"], false) {
        assert_eq!(sample.functions.last().unwrap(), "opaque");
        assert_eq!(sample.cut_reason.as_deref(), Some("no_unwind_table"));
    }
}

fn a_program_without_any_table_is_complete() {
    compile("bare", "-g0 -fno-asynchronous-unwind-tables -fno-unwind-tables");
    assert_chain(&profile(start("./bare"), "nest 3"), &nested(3), true);
    assert_chain(
        &profile(start("./bare"), "aligned 99"),
        &["leaf", "aligned", "run_command", "main"],
        true,
    );
}

fn musl_is_complete_in_samples_waits_threads_and_handlers() {
    need_program("musl-gcc");
    for flags in ["", "-static"].into_iter().take(widened(1, 2) as usize) {
        shell(&format!("musl-gcc -O2 {flags} -o musl '{SOURCES}/shapes.c'"));
        assert_running_and_asleep(
            || start("./musl"),
            "thread 0",
            &["leaf", "thread_body", "*", "*"],
        );
        under_chain(&profile_asleep(start("./musl"), "signal 0"), &HANDLED, true);
    }
}

fn a_32_bit_program_is_complete() {
    need_program("cc");
    // Debian keeps the kernel's headers for 32 bits with those for 64.
    compile("narrow", "-m32 -I/usr/include/x86_64-linux-gnu");
    assert_running_and_asleep(|| start("./narrow"), "nest 3", &nested(3));
    under_chain(&profile_asleep(start("./narrow"), "signal 0"), &HANDLED, true);
    under_chain(&profile_asleep(start("./narrow"), "bare 0"), &["leaf", "bare", "framed"], true);
}

/// Only a table can say how large the frame of `opaque` is.
fn debug_frame_serves_in_the_binary_or_its_debug_file() {
    need_program("cc");
    let table = "s/sub %rax, %rsp; call/.cfi_startproc; sub %rax, %rsp; .cfi_adjust_cfa_offset 8; call/; s/add %rax, %rsp; ret/&; .cfi_endproc/";
    shell(&format!(
        "sed '{table}' '{SOURCES}/shapes.c' > tabled.c
         cc -O2 -g -I'{SOURCES}' -pthread -fno-asynchronous-unwind-tables -fno-unwind-tables -o tabled tabled.c
         objcopy --only-keep-debug --compress-debug-sections tabled tabled.debug
         objcopy --strip-all --add-gnu-debuglink=tabled.debug tabled stripped"
    ));
    for program in ["./tabled", "./stripped"] {
        under_chain(
            &profile_asleep(start(program), "opaque 0"),
            &["leaf", "opaque", "framed", "run_command"],
            true,
        );
    }
}

fn a_sample_in_a_probe_belongs_to_the_probed_function() {
    let mut puppet = Process::puppet();
    let probe = format!(
        "-e cpu-clock -F {} --probe {}:triple --min-duration 1s",
        scaled(999, 49),
        workload("puppet")
    );
    let recorder = Recorder::attach(&puppet, &probe);
    let mut facts = Vec::new();
    while facts.iter().map(|it: &Facts| it["to"] - it["from"]).sum::<i64>() < scaled(500, 4000) * MS
    {
        facts.push(puppet.ask("call 2000"));
    }
    let mut samples = sampled(&recorder.stop(), |sample| facts.iter().any(|it| sample.during(it)));
    let all = samples.len();
    samples.retain(|sample| sample.complete);
    let under = under_chain(&samples, &["triple", "*", "*"], true);
    assert!(under.len() * 2 > all && samples.len() * 20 >= all * 19, "of {all}: {samples:?}");
}

fn any_way_of_linking_gives_the_same_stack() {
    need_program("rustc");
    let lld = "-fuse-ld=lld -B$(rustc --print target-libdir)/../bin/gcc-ld";
    for flags in ["-static", "-static-pie", "-no-pie", lld] {
        compile("linked", flags);
        assert_chain(&profile(start("./linked"), "nest 3"), &nested(3), true);
    }
}

fn no_stack_bytes_reach_the_disk() {
    // The environment lies at the top of the stack, within what each sample copies.
    let secret = "hunter2-hunter2";
    let mut shapes = std::process::Command::new(workload("shapes"));
    let mut process = Process::spawn(shapes.env_clear().env("SECRET", secret));
    process.facts();
    let recorder = attach(&process);
    burn(&mut process, "nest 1");
    let trace = recorder.stop();
    assert!(trace.rows("samples").len() >= 10);
    let rows = Trace::TABLES.map(|table| trace.rows(table));
    assert!(!format!("{rows:?}{}", trace.manifest).contains(secret));
    let others = shell("find trace -type f ! -name '*.parquet' | sort");
    assert_eq!(others, "trace/manifest.json\ntrace/views.sql\n");
}
