//! Stacks of code without frame pointers, against the calls that its source makes.

use crate::shapes::*;
use crate::support::*;

tests! {
    two_hundred_frames_are_unwound,
    past_the_copied_bytes_a_stack_is_cut_and_says_so,
    the_vdso_and_the_kernel_are_joined_to_their_callers,
    a_signal_handler_leads_to_what_it_interrupted,
    threads_realigned_frames_and_generated_code_are_complete,
    code_without_a_table_or_a_frame_pointer_ends_the_stack,
    frame_pointers_serve_where_there_is_no_table,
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

fn a_signal_handler_leads_to_what_it_interrupted() {
    let samples = profile(start(&workload("shapes")), "signal 0");
    let chain = ["leaf", "handler", "*", "interrupted", "await_signal", "run_command", "main"];
    assert_chain(&samples, &chain, true);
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
fn code_without_a_table_or_a_frame_pointer_ends_the_stack() {
    let samples = profile(start(&workload("shapes")), "bare 0");
    for sample in assert_chain(&samples, &["leaf", "bare"], false) {
        assert_eq!(sample.functions.last().unwrap(), "bare");
    }
}

fn frame_pointers_serve_where_there_is_no_table() {
    need_program("cc");
    shell(&format!(
        "grep -v 'GCC optimize' '{SOURCES}/shapes.c' > framed.c
         cc -O0 -I'{SOURCES}' -pthread -fno-asynchronous-unwind-tables -fno-unwind-tables -o framed framed.c"
    ));
    let mut samples = profile(start("./framed"), "nest 3");
    // A frame that is being set up or taken down cannot be told from its caller's.
    samples.retain(|sample| sample.functions.len() > 1);
    assert_chain(&samples, &nested(3), true);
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
